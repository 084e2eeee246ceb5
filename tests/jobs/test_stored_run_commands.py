import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from sklearn.datasets import load_iris
from sklearn.svm import SVC

import hsrbm_jax as hs
from hsrbm_jax.jobs.prune import choose_default_method
from hsrbm_jax.runs.stored_run import StoredRun

pytestmark = pytest.mark.slow

IRIS, CODES = load_iris(return_X_y=True)
LABELS = np.array(["<b>bold</b>", "=1+1", "菖蒲"])[CODES]
IRIS_TABLE = pd.DataFrame(IRIS, columns=["$a^$", "@b", "c", "d"]).assign(species=LABELS)


@pytest.fixture(scope="module")
def iris_run(hsrbm, tmp_path_factory):
    """A fine-tuned 4-6-4 DBN, whose training data are in the parent directory."""
    directory = tmp_path_factory.mktemp("iris")
    IRIS_TABLE.to_csv(directory / "iris.csv")
    hsrbm(
        "train",
        f"--data={directory}/iris.csv",
        "--hidden=6,4",
        "--penalty=none",
        "--finetune_epochs=300",
        f"--out={directory}/run",
    )
    return directory / "run"


@pytest.fixture(scope="module")
def digits_run(hsrbm, tmp_path_factory):
    run = tmp_path_factory.mktemp("digits")
    hsrbm(
        "train",
        "--hidden=16",
        "--visible=bernoulli",
        "--penalty=none",
        "--sampler=pcd",
        "--epochs=100",
        "--label=none",
        "--snapshots=8",
        "--noreport",
        f"--out={run}",
    )
    return run


def test_predictions_use_class_names_escaped_in_csv_and_html(hsrbm, iris_run, tmp_path):
    IRIS_TABLE[["d", "c", "@b", "$a^$"]].to_csv(tmp_path / "new.csv", sep=";", decimal=",", index=False)
    for name in ("p.csv", "p.npy"):
        hsrbm("predict", f"--run={iris_run}", f"--data={tmp_path}/new.csv", f"--out={tmp_path}/{name}")
    assert (np.load(tmp_path / "p.npy") == LABELS).mean() > 0.85
    header, *rows = csv.reader((tmp_path / "p.csv").read_text("utf-8").splitlines())
    assert header == ["prediction", "p(<b>bold</b>)", "p(=1+1)", "p(菖蒲)"]
    assert {row[0] for row in rows} == {"<b>bold</b>", "'=1+1", "菖蒲"}
    assert_allclose(np.array([row[1:] for row in rows], float).sum(1), 1, atol=1e-5)
    page = (iris_run / "report.html").read_text("utf-8")
    assert "<b>" not in page
    assert "&lt;b&gt;bold" in page


def test_transform_writes_features_and_never_overwrites(hsrbm, iris_run, tmp_path):
    arguments = f"--run={iris_run}", f"--data={iris_run.parent}/iris.csv", f"--out={tmp_path}/f.npy"
    hsrbm("transform", *arguments, "--layer=0")
    with pytest.raises(SystemExit, match="exists"):
        hsrbm("transform", *arguments)
    assert_allclose(np.load(tmp_path / "f.npy"), hs.load(iris_run).transform(IRIS, 0), atol=1e-6)
    with pytest.raises(SystemExit, match="takes 4 columns"):
        hsrbm("transform", f"--run={iris_run}", "--data=digits", f"--out={tmp_path}/g.npy")


def test_stack_decodes_and_samples_on_the_raw_scale(hsrbm, iris_run, tmp_path):
    model = hs.load(iris_run)
    decoded = model.preprocessing.restore(
        hs.decode(model.stack, hs.encode(model.stack, model.prepare_examples(IRIS).values()))
    )
    assert np.square(decoded - IRIS).mean() < 0.3 * IRIS.var(0).mean()
    hsrbm("sample", f"--run={iris_run}", "--count=500", "--steps=200", f"--out={tmp_path}/s.csv")
    samples = pd.read_csv(tmp_path / "s.csv")
    assert list(samples) == ["$a^$", "'@b", "c", "d"]
    assert (np.abs(samples.mean() - IRIS.mean(0)) < 0.7 * IRIS.std(0)).all()


def test_missing_values_are_imputed(hsrbm, iris_run, tmp_path):
    IRIS_TABLE.assign(c=IRIS_TABLE["c"].mask(np.arange(150) % 2 == 0)).to_csv(tmp_path / "missing.csv", index=False)
    hsrbm(
        "sample",
        f"--run={iris_run}",
        f"--data={tmp_path}/missing.csv",
        "--means",
        "--steps=200",
        f"--out={tmp_path}/imputed.npy",
    )
    imputed = np.load(tmp_path / "imputed.npy")
    assert_allclose(imputed[1::2], IRIS[1::2], rtol=1e-6)
    # The median tolerates the few chains of this small model that end in another class's mode.
    assert np.median(np.abs(imputed[::2, 2] - IRIS[::2, 2])) < 0.25 * IRIS[:, 2].std()


def test_evaluate_agrees_with_training_and_with_libsvm(hsrbm, iris_run, capsys):
    capsys.readouterr()
    hsrbm("evaluate", f"--run={iris_run}")
    metrics = json.loads(capsys.readouterr().out)
    assert metrics["test_accuracy"] == json.loads((iris_run / "metrics.json").read_text())["test_accuracy"]
    assert metrics["log_likelihood_is_bound"]
    assert -6 < metrics["test_log_likelihood"] < -1
    run = StoredRun.open(str(iris_run))
    model, (train, _, _, test) = run.model, run.read_inputs().splits
    svm = SVC(gamma="auto").fit(model.transform(train.inputs), train.targets)
    assert metrics["rbf_svm_accuracy"] == pytest.approx(svm.score(model.transform(test.inputs), test.targets))


def test_evaluate_reports_binarisation_and_snapshot_likelihoods(hsrbm, digits_run, capsys):
    capsys.readouterr()
    hsrbm("evaluate", f"--run={digits_run}", "--data=digits", "--binarize=threshold")
    metrics = json.loads(capsys.readouterr().out)
    exact = hs.exact_log_likelihood(hs.load(digits_run).machine, hs.read_data("digits").inputs > 8).mean()
    assert (metrics["binarized"], metrics["log_z_is_exact"]) == ("threshold", True)
    assert metrics["test_log_likelihood"] == pytest.approx(float(exact), abs=1e-3)
    curve = metrics["along_training"]["test_log_likelihood"]
    assert curve[0] + 2 < curve[-1] == pytest.approx(float(exact), abs=0.15)


def test_images_are_completed_with_trajectory_tempering(hsrbm, digits_run, tmp_path, capsys):
    arguments = (
        f"--run={digits_run}",
        "--data=digits",
        "--erase=top",
        "--count=40",
        "--steps=50",
        "--sampler=ptt",
        "--means",
    )
    for name in ("completed.npy", "completed.png"):
        hsrbm("sample", *arguments, f"--out={tmp_path}/{name}")
    assert "swap rates" in capsys.readouterr().out
    completed, expected = np.load(tmp_path / "completed.npy"), hs.read_data("digits").inputs[:40]
    assert (completed[:, 32:] == expected[:, 32:]).all()
    assert np.corrcoef(completed[:, :32].ravel(), expected[:, :32].ravel())[0, 1] > 0.6
    assert Image.open(tmp_path / "completed.png").width > 500


def test_prune_writes_a_smaller_run_and_preserves_the_source(hsrbm, iris_run, tmp_path, capsys):
    before = {path: path.read_bytes() for path in iris_run.iterdir()}
    hsrbm("prune", f"--run={iris_run}", "--method=conditional", "--keep=3", f"--out={tmp_path}/small")
    assert "inference_microseconds" in capsys.readouterr().out
    assert {path: path.read_bytes() for path in iris_run.iterdir()} == before
    metrics = json.loads((tmp_path / "small/metrics.json").read_text())
    assert (metrics["before"]["hidden"], metrics["hidden"]) == ([6, 4], [3, 4])
    assert metrics["test_accuracy"] > 0.8
    assert pd.read_csv(tmp_path / "small/history.csv")["phase"].tolist() == ["fine-tuning"] * 300
    assert hs.load(tmp_path / "small").stack[1].sizes == (3, 4)
    with pytest.raises(SystemExit, match="another run"):
        hsrbm("prune", f"--run={iris_run}", "--method=conditional", "--keep=3", f"--out={iris_run}")


def test_supervised_commands_reject_an_unlabelled_run(hsrbm, digits_run, tmp_path):
    with pytest.raises(SystemExit, match="needs labels"):
        hsrbm("prune", f"--run={digits_run}", "--method=mdt", f"--out={tmp_path}/small")
    with pytest.raises(SystemExit, match="without labels"):
        hsrbm("predict", f"--run={digits_run}", f"--out={tmp_path}/p.csv")
    hsrbm("prune", f"--run={digits_run}", "--keep=0.5", f"--out={tmp_path}/small")
    assert hs.load(tmp_path / "small").hidden == (8,)


def test_sequence_model_samples_symbols(hsrbm, tmp_path):
    (tmp_path / "family.fasta").write_text(">a\nACGTAC\n>b\nTTGACA\n" * 50)
    flags = "--visible=categorical --hidden=4 --penalty=none --sampler=pt --replicas=4 --learning_rate=0.1 --noreport"
    hsrbm("train", f"--data={tmp_path}/family.fasta", *flags.split(), f"--out={tmp_path}/run")
    hsrbm("sample", f"--run={tmp_path}/run", "--sampler=pt", "--steps=200", f"--out={tmp_path}/s.npy")
    sequences = ["".join(row) for row in np.load(tmp_path / "s.npy")]
    counts = sequences.count("ACGTAC"), sequences.count("TTGACA")
    assert sum(counts) > 90
    model = hs.load(tmp_path / "run")
    states = model.prepare_examples(np.array([list("ACGTAC"), list("TTGACA")])).values()
    assert_allclose(np.divide(counts, 100), np.exp(hs.exact_log_likelihood(model.machine, states)), atol=0.15)
    assert pd.read_csv(tmp_path / "run/history.csv")["swap_rate"].between(0, 1).all()
    hsrbm("sample", f"--run={tmp_path}/run", "--sampler=pt", "--steps=200", f"--out={tmp_path}/s.csv")
    hsrbm("transform", f"--run={tmp_path}/run", f"--data={tmp_path}/s.csv", f"--out={tmp_path}/features.npy")
    assert_allclose(np.load(tmp_path / "features.npy"), model.transform(np.load(tmp_path / "s.npy")), atol=1e-6)


def test_default_pruning_method_is_conditional_except_in_a_directory_of_an_earlier_release(tmp_path):
    assert choose_default_method(tmp_path) == "conditional"
    assert choose_default_method(Path(__file__).parents[1] / "stored/format_1/finished/pruned") == "mdt"
