import json
import re
import signal
import time

import jax
import numpy as np
import pandas as pd
import pytest

import hsrbm_jax as hs
from hsrbm_jax.runs.storage import read_arrays
from hsrbm_jax.runs.stored_run import StoredRun
from hsrbm_jax.training import callbacks

SMALL_MODEL_FLAGS = ("--hidden=12", "--epochs=10")


def read_model_bytes(run):
    return (run / "model.safetensors").read_bytes()


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def run(hsrbm, tmp_path_factory):
    hsrbm("train", *SMALL_MODEL_FLAGS, f"--out={(directory := tmp_path_factory.mktemp('run'))}")
    return directory


def test_run_directory_has_its_files_and_metrics(run):
    assert {"model.safetensors", "flags.txt", "history.csv", "metrics.json", "report.html", "filters.png"} == {
        path.name for path in run.iterdir() if not path.name.startswith(".")
    }
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["hidden"] == [12]
    assert 1 < metrics["groups"][0] < 12
    assert metrics["test_accuracy"] > 0.7
    assert metrics["updates_per_second"] > 0
    assert metrics["similarity"][0] == pytest.approx(float(hs.similarity(hs.load(run).machine.weights[0])), rel=1e-5)
    features = hs.load(run).transform(StoredRun.open(str(run)).read_inputs().get_dataset("training"))
    assert metrics["idle_units"] == [(features.std(0) < 0.05).sum()]
    history = pd.read_csv(run / "history.csv").dropna(subset="reconstruction_error")
    assert history["epoch"].tolist() == [1, 2, 3, 4, 5] * 2
    assert not re.search(r'(src|href)="(?!data:)', (run / "report.html").read_text())


@pytest.mark.slow
def test_flagfile_reproduces_the_model_and_another_seed_changes_it(hsrbm, run, tmp_path):
    hsrbm("train", f"--flagfile={run}/flags.txt", f"--out={tmp_path}/same", "--noreport")
    hsrbm("train", f"--flagfile={run}/flags.txt", "--seed=4294967295", f"--out={tmp_path}/other", "--noreport")
    assert read_model_bytes(tmp_path / "same") == read_model_bytes(run) != read_model_bytes(tmp_path / "other")


def test_occupied_directory_is_rejected_and_unchanged(hsrbm, run, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    for directory, message in ((run, "another run, with --seed=0"), (tmp_path, "not empty")):
        before = read_files(directory)
        with pytest.raises(SystemExit, match=message):
            hsrbm("train", *SMALL_MODEL_FLAGS, "--seed=1", f"--out={directory}")
        assert read_files(directory) == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--hiden=3", "Unknown command line flag 'hiden'"),
        ("--hidden=0", "at least 1"),
        ("--hidden=ten", "must be an integer"),
        ("--hidden=50000,50000,50000,50000,50000,50000,50000,50000", "GB of memory"),
        ("--penalty=l1", "one of none"),
        ("--learning_rate=nan", "finite"),
        ("--target=1", "below 1"),
        ("--seed=4294967296", "below"),
        ("--model=dbm", "two layers"),
        ("--epochs=1", "two stages"),
        ("--for_layer=1:epochs=3", "LAYER:NAME=VALUE"),
        ("--for_layer=0:target=2", "below 1"),
        ("--label=none --finetune_epochs=1", "needs labels"),
        ("--label=none --prune=mdt", "needs labels"),
        ("--labels=5000", "more than"),
        ("--preset=best", "one of paper"),
        ("--flagfile=absent.txt", "absent.txt"),
        ("digits", "unexpected"),
    ],
)
def test_invalid_flags_give_a_one_line_error_and_write_nothing(hsrbm, tmp_path, flags, message):
    with pytest.raises(SystemExit, match=message) as error:
        hsrbm("train", *flags.split(), f"--out={tmp_path}/run")
    assert "\n" not in str(error.value)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_divergence_names_the_epoch_and_the_cause(hsrbm, tmp_path, optimizer):
    with pytest.raises(SystemExit, match=r"diverged in epoch \d+ of layer 1.*learning rate"):
        hsrbm(
            "train",
            *SMALL_MODEL_FLAGS,
            "--visible=gaussian",
            "--learning_rate=10",
            f"--optimizer={optimizer}",
            f"--out={tmp_path}",
        )
    assert not (tmp_path / "model.safetensors").exists()


def inject_epoch_failure(monkeypatch, epoch_count, failure):
    """Passes the result of the `epoch_count`-th epoch through `failure`. Returns the states of the earlier epochs."""
    run_epoch, states = callbacks.run_epoch, []

    def run_patched_epoch(*arguments):
        state, metrics = run_epoch(*arguments)
        if len(states) + 1 == epoch_count:
            return failure(state, metrics)
        states.append([np.array(leaf) for leaf in jax.tree.leaves(state)])
        return state, metrics

    monkeypatch.setattr(callbacks, "run_epoch", run_patched_epoch)
    return states


def test_divergence_keeps_the_checkpoint_of_the_previous_epoch(hsrbm, tmp_path, monkeypatch):
    states = inject_epoch_failure(monkeypatch, 3, lambda state, metrics: (state, metrics | {"diverged": True}))
    with pytest.raises(SystemExit, match="epoch 3"):
        hsrbm("train", *SMALL_MODEL_FLAGS, f"--out={tmp_path}")
    arrays, description = read_arrays(tmp_path / "checkpoints/layer_1_stage_1.safetensors")
    assert len(description["history"]) == len(states) == 2
    np.testing.assert_equal(arrays, {str(index): leaf for index, leaf in enumerate(states[1])})


@pytest.mark.slow
def test_interrupt_in_each_phase_resumes_exactly(hsrbm, tmp_path, monkeypatch):
    flags = "--hidden=8,6 --model=dbm --label_units --sampler=pcd --penalty=hybrid --epochs=4 --joint_epochs=2"
    flags += " --finetune_epochs=4 --dropout=0.2 --noreadout_start --noreport"
    hsrbm("train", *flags.split(), f"--out={tmp_path}/uninterrupted")
    for count in (2, 3, 3, 3, 3, 3):
        with monkeypatch.context() as patch:
            inject_epoch_failure(patch, count, lambda *_: signal.default_int_handler(signal.SIGINT, None))
            with pytest.raises(SystemExit, match="130"):
                hsrbm("train", *flags.split(), f"--out={tmp_path}/interrupted")
    assert (tmp_path / "interrupted/checkpoints/fine-tuning.safetensors").exists()
    hsrbm("train", *flags.split(), f"--out={tmp_path}/interrupted")
    assert read_model_bytes(tmp_path / "interrupted") == read_model_bytes(tmp_path / "uninterrupted")


@pytest.mark.slow
@pytest.mark.optimized
def test_killed_process_resumes_exactly_with_adam_and_pcd(hsrbm, start, tmp_path):
    flags = ["--hidden=12", "--epochs=600", "--sampler=pcd", "--label=none", "--noreport"]
    process = start("train", *flags, f"--out={tmp_path}/killed")
    while not (tmp_path / "killed/checkpoints/layer_1_stage_1.safetensors").exists():
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(SystemExit, match="another process"):
            hsrbm("train", *flags, f"--out={tmp_path}/killed")
    finally:
        process.kill()
        process.communicate()
    assert not (tmp_path / "killed/model.safetensors").exists()
    hsrbm("train", *flags, f"--out={tmp_path}/killed")
    hsrbm("train", *flags, f"--out={tmp_path}/uninterrupted")
    assert read_model_bytes(tmp_path / "killed") == read_model_bytes(tmp_path / "uninterrupted")


@pytest.mark.slow
def test_uint8_pixels_are_scaled_and_changed_data_are_rejected(hsrbm, tmp_path, digits):
    np.save(path := tmp_path / "pixels.npy", pixels := np.round(digits[0] * 255).astype(np.uint8))
    hsrbm("train", f"--data={path}", "--hidden=12", "--noreport", f"--out={tmp_path}/run")
    model = hs.load(tmp_path / "run")
    assert (model.preprocessing.scale == 255).all()
    features = model.transform(pixels)
    assert np.median(features.std(0)) > 0.1
    assert len(np.unique(features, axis=0)) == len(pixels)
    np.save(path, pixels[::-1])
    with pytest.raises(SystemExit, match="another run, with data"):
        hsrbm("train", f"--data={path}", "--hidden=12", f"--out={tmp_path}/run")


@pytest.mark.slow
def test_each_layer_is_trained_on_the_pruned_layer_below(hsrbm, tmp_path):
    flags = (
        "--hidden=30,20 --epochs=100 --penalty=hybrid --prune=mdt --gamma=1 --for_layer=1:keep=8 --finetune_epochs=40"
    )
    hsrbm("train", *flags.split(), "--noreport", f"--out={tmp_path}")
    model, metrics = hs.load(tmp_path), json.loads((tmp_path / "metrics.json").read_text())
    first_width = model.hidden[0]
    assert 3 < first_width < 30
    assert [machine.sizes for machine in model.stack] == [(64, first_width), (first_width, 8)]
    assert [kernel.shape for kernel in model.network.kernels] == [(64, first_width), (first_width, 8)]
    assert metrics["hidden"] == [first_width, 8]
    assert metrics["test_accuracy"] > 0.7


def read_sample_metrics(text):
    return {name: value for name, value in json.loads(text).items() if name.startswith("sample_")}


def test_sample_metrics_are_reported_and_evaluate_repeats_them(run, hsrbm, capsys):
    expected = read_sample_metrics((run / "metrics.json").read_text())
    assert 0 < expected["sample_mean_error"] < 0.1
    assert (expected["sample_reference_split"], expected["sample_reference_row_count"]) == ("training", 1438)
    page = (run / "report.html").read_text()
    assert re.findall(r"<h2>(Sample.*)</h2>", page) == ["Samples", "Sample moments", "Sample projection"]
    assert f"{expected['sample_chain_count']:,} chains" in page
    for flag, expected_metrics in (("--samples", expected), ("--nosamples", {})):
        capsys.readouterr()
        hsrbm("evaluate", f"--run={run}", "--nolikelihood", "--nosvm", flag)
        assert read_sample_metrics(capsys.readouterr().out) == expected_metrics


def test_noreport_omits_only_the_report_files_and_the_sample_metrics(run, hsrbm, tmp_path):
    hsrbm("train", *SMALL_MODEL_FLAGS, "--noreport", f"--out={tmp_path}")
    assert {path.name for path in run.iterdir()} - {path.name for path in tmp_path.iterdir()} == {
        "report.html",
        "filters.png",
    }
    assert read_model_bytes(tmp_path) == read_model_bytes(run)
    assert read_sample_metrics((tmp_path / "metrics.json").read_text()) == {}
