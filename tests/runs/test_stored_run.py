"""The binaries repeat a run's split, or fail with one line that names the changed file."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import hsrbm_jax as hs
from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.runs import inputs, memory, pipeline, resolution
from hsrbm_jax.runs.config import Config, ReadingConfig
from hsrbm_jax.runs.stored_run import StoredRun
from hsrbm_jax.training import callbacks

FLAGS = "--hidden=3 --epochs=2 --penalty=none --finetune_epochs=2 --noreadout_start --validation_size=0 --noreport"
TABLE = np.column_stack([np.random.default_rng(0).normal(size=(40, 4)).round(3), np.arange(40) % 2])
FORMAT_1 = Path(__file__).parents[1] / "stored" / "format_1"


def write_table(path, rows):
    np.savetxt(path, rows, "%g", ",", header="a,b,c,d,label", comments="")
    return path


@pytest.fixture
def train(hsrbm, tmp_path):
    def train_run(*flags, name="run"):
        hsrbm("train", *FLAGS.split(), f"--data={tmp_path}/data.csv", *flags, f"--out={tmp_path / name}")
        return tmp_path / name

    write_table(tmp_path / "data.csv", TABLE)
    return train_run


@pytest.fixture
def evaluate(hsrbm, capsys):
    def evaluate_run(run, *flags):
        capsys.readouterr()
        hsrbm("evaluate", f"--run={run}", "--nolikelihood", *flags)
        return json.loads(capsys.readouterr().out)

    return evaluate_run


def test_reordered_training_rows_are_rejected_by_every_binary(hsrbm, train, tmp_path):
    run = train()
    write_table(tmp_path / "data.csv", TABLE[::-1])
    for command in (
        ["evaluate"],
        ["evaluate", f"--data={tmp_path}/data.csv"],
        ["prune", "--keep=2", f"--out={tmp_path}/pruned"],
    ):
        with pytest.raises(SystemExit, match=r"data\.csv differs from the data that .*run was trained with"):
            hsrbm(*command, f"--run={run}")
    with pytest.raises(SystemExit, match=r"another run, with data that differ from .*data\.csv"):
        train()
    assert {path.name for path in tmp_path.iterdir()} == {"data.csv", "run"}


@pytest.fixture
def read_names(monkeypatch):
    """The name of each file that is read from now on."""
    names, read_data = [], inputs.read_data
    monkeypatch.setattr(
        inputs, "read_data", lambda source, options: names.append(Path(source).name) or read_data(source, options)
    )
    return names


def test_changed_test_labels_are_rejected_and_their_file_is_named(train, evaluate, tmp_path, read_names):
    flag = f"--test_data={write_table(tmp_path / 't.csv', TABLE[:8])}"
    write_table(tmp_path / "data.csv", TABLE[8:])
    run = train(flag)
    train(flag)
    read_names.clear()
    assert evaluate(run, f"--data={tmp_path}/t.csv", "--nosamples")["svm_training_cases"] == 32
    assert read_names == ["t.csv", "data.csv"]
    write_table(tmp_path / "t.csv", np.column_stack([TABLE[:8, :4], 1 - TABLE[:8, 4]]))
    for repeat in (lambda: train(flag), lambda: evaluate(run)):
        with pytest.raises(SystemExit, match=r"t\.csv"):
            repeat()


def test_the_training_file_or_its_copy_is_evaluated_on_the_held_out_rows(train, evaluate, tmp_path, read_names):
    run = train()
    read_names.clear()
    expected = evaluate(run)
    assert (expected["cases"], expected["svm_training_cases"]) == (8, 32)
    assert expected["test_accuracy"] == json.loads((run / "metrics.json").read_text())["test_accuracy"]
    assert evaluate(run, f"--data={tmp_path}/data.csv") == expected
    assert evaluate(run, f"--data={(tmp_path / 'data.csv').rename(tmp_path / 'moved.csv')}") == expected
    assert read_names == ["data.csv", "data.csv", "moved.csv"]
    assert evaluate(run, f"--data={write_table(tmp_path / 'other.csv', TABLE[:8])}", "--nosvm")["cases"] == 8


def test_a_source_without_a_test_split_is_evaluated_on_its_validation_split(train, tmp_path):
    path = tmp_path / "splits.npz"
    np.savez(path, x_train=TABLE[8:, :4], y_train=TABLE[8:, 4], x_val=TABLE[:8, :4], y_val=TABLE[:8, 4])
    split_name, examples, _ = StoredRun.open(str(train())).select_evaluation_data(str(path), ReadingConfig())
    assert split_name == "validation"
    np.testing.assert_allclose(examples.inputs, TABLE[:8, :4])


def test_a_model_without_its_flags_needs_explicit_data(train, evaluate, tmp_path):
    run = train()
    renamed = shutil.copy(run / "model.safetensors", run / "other.safetensors")
    with pytest.raises(SystemExit, match=r"flags\.txt.*--data"):
        evaluate(renamed)
    (run / "flags.txt").unlink()
    with pytest.raises(SystemExit, match=r"flags\.txt.*--data"):
        evaluate(run)
    assert evaluate(run, f"--data={write_table(tmp_path / 'other.csv', TABLE[:8])}")["cases"] == 8


def test_a_run_of_format_1_checks_its_training_rows_without_refitting_the_scaling(tmp_path, monkeypatch):
    run = StoredRun.open(str(FORMAT_1 / "finished" / "label_units"))
    monkeypatch.delattr(inputs, "fit_preprocessing")
    assert len(run.read_inputs(str(FORMAT_1 / "data" / "classes.csv")).splits.test) > 0
    header, *rows = (FORMAT_1 / "data" / "classes.csv").read_text().splitlines()
    (tmp_path / "reversed.csv").write_text("\n".join([header, *rows[::-1]]))
    with pytest.raises(hs.InputError, match=r"reversed\.csv differs"):
        run.read_inputs(str(tmp_path / "reversed.csv"))


def test_a_truncated_file_of_a_finished_run_is_named(train):
    run = train()
    for name in ("metrics.json", "flags.txt", "model.safetensors"):
        content = (run / name).read_bytes()
        (run / name).write_bytes(content[: len(content) // 2])
        with pytest.raises(SystemExit, match=rf"{name}.*truncated"):
            train()
        (run / name).write_bytes(content)


@pytest.mark.parametrize(
    ("name", "limit"),
    [("epochs", 10**7), ("finetune_epochs", 10**7), ("gibbs_steps", 2**31 - 1), ("patience", 2**31 - 1)],
)
def test_an_integer_flag_beyond_its_limit_is_rejected_with_that_limit(name, limit, train):
    Config(**{name: limit}).check()
    with pytest.raises(SystemExit, match=f"--{name} must be at most {limit}, not {limit + 1}"):
        train(f"--{name}={limit + 1}")


def test_a_file_name_that_is_not_utf_8_is_stored_and_read_back(train, evaluate, tmp_path):
    try:
        path = write_table(tmp_path / "gr\udcf6\udcdfe.csv", TABLE)
    except (OSError, UnicodeError):
        pytest.skip("the file system requires Unicode names")
    run = train(f"--data={path}")
    assert b"gr\xf6\xdfe.csv\n" in (run / "flags.txt").read_bytes()
    assert evaluate(run, "--nosvm")["cases"] == 8


def test_an_unfinished_run_resumes_with_the_defaults_that_it_started_with(train, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    expected = (train(name="uninterrupted") / "model.safetensors").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "finetune", interrupt)
        with pytest.raises(SystemExit, match="130"):
            train()
    compute = resolution.compute_defaults
    monkeypatch.setattr(
        resolution, "compute_defaults", lambda *arguments: compute(*arguments)._replace(learning_rate=0.005)
    )
    assert (train(name="new") / "model.safetensors").read_bytes() != expected
    assert (train() / "model.safetensors").read_bytes() == expected
    train("--learning_rate=0.03", name="explicit")
    with pytest.raises(SystemExit, match=r"another run, with --learning_rate=0\.03"):
        train(name="explicit")


def test_splits_that_exceed_the_device_memory_are_streamed(train, monkeypatch):
    splits = inputs.prepare_inputs(Config(), Dataset(TABLE[:, :4], TABLE[:, 4])).splits  # 512 and 128 bytes
    for device_bytes, reserved_bytes, expected in [
        (1280, 0, [False, False]),
        (1278, 0, [True, False]),
        (1280, 641, [True, False]),
        (1280, 1153, [True, True]),
    ]:
        monkeypatch.setattr(memory, "get_device_memory", lambda device_bytes=device_bytes: device_bytes)
        result = memory.put_splits_on_device(memory.stream_large_splits(splits, reserved_bytes))
        assert [result.train.is_streamed, result.test.is_streamed] == expected
        assert result.labelled is result.train

    monkeypatch.setattr(memory, "get_device_memory", lambda: None)
    resident, streamed, run_epoch = hs.to_numpy(hs.load(train(name="resident"))), [], callbacks.run_epoch

    def record_epoch(phase, state, data, epoch):
        streamed.append(data.examples.is_streamed)
        return run_epoch(phase, state, data, epoch)

    monkeypatch.setattr(callbacks, "run_epoch", record_epoch)
    monkeypatch.setattr(
        memory, "get_device_memory", lambda: memory.estimate_training_bytes(Config(hidden=(3,)), splits.train) + 1
    )
    for name, tensor in hs.to_numpy(hs.load(train())).items():
        np.testing.assert_allclose(tensor, resident[name], atol=1e-5, err_msg=name)
    assert streamed == [True] * 4


def test_divergent_fine_tuning_raises_a_divergence_error(train, tmp_path):
    with pytest.raises(SystemExit, match="diverged in epoch 1 of fine-tuning"):
        train("--finetune_learning_rate=1e12")
    assert not (tmp_path / "run" / "metrics.json").exists()
