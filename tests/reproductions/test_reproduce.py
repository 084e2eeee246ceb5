import functools

import numpy as np
import pandas as pd
import pytest
from hsrbm_jax.experiments.reproduce import EXPERIMENTS
from numpy.testing import assert_allclose
from PIL import Image

from hsrbm_jax.reproductions import findings, methods
from hsrbm_jax.reproductions import study as study_module
from hsrbm_jax.reproductions.study import Study
from hsrbm_jax.search import runner

# For each experiment: its row count, one claim, that claim's metric, and the rows that it says are larger and smaller.
EXPECTED = {
    "penalties": (6, "M = 16: cross entropy has a lower Sim(W) than none", "similarity", 0, 2),
    "grouping": (5, "batch 20: HSRBM has a lower Sim(W) than none", "similarity", 0, 4),
    "ablation": (6, "plain training, against random groups: similarity lowers Sim(W)", "similarity", 1, 0),
    "faces": (3, "cross entropy has a lower Sim(W) than none", "similarity", 0, 1),
    "hsdbm": (2, "hsdbm is more accurate than dbm", "test_error", 1, 0),
    "structure": (2, "20-40 is more accurate than 10-10", "test_error", 0, 1),
    "mdt": (4, "removing 4 units is more accurate than dropout", "test_error", 1, 3),
}
EXTENDED = ("ablation", "faces", "hsdbm", "mdt", "penalties")


def make_parameter(name):
    return pytest.param(name, marks=[pytest.mark.extended] * (name in EXTENDED))


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("reproduce")


@pytest.fixture(autouse=True)
def unbatched_sweeps(monkeypatch):
    """With one point per call, tuning and the remaining seeds share one compiled program."""
    monkeypatch.setattr(study_module, "SweepRunner", functools.partial(runner.SweepRunner, lanes=1))


@pytest.fixture
def trials(monkeypatch):
    """Records each `Trial` that a study returns."""
    recorded, run_trial = [], Study.run_trial

    def record_trial(*arguments, **options):
        recorded.append(run_trial(*arguments, **options))
        return recorded[-1]

    monkeypatch.setattr(Study, "run_trial", record_trial)
    return recorded


def forbid_training(monkeypatch):
    monkeypatch.setattr(runner, "run_point_group", lambda *_, **__: pytest.fail("a completed point ran again"))


def recompute_metric(metric, model, test_data):
    if metric == "test_error":
        return 100 * np.mean(model.predict(test_data) != test_data.labels.astype(str))
    weights = np.asarray(model.filters[0], np.float64)
    directions = weights / np.linalg.norm(weights, axis=0)
    return np.abs(directions.T @ directions)[np.triu_indices(weights.shape[1], 1)].mean()


@pytest.mark.slow
@pytest.mark.parametrize("name", [make_parameter(name) for name in EXPECTED])
def test_experiment_reports_the_metrics_of_its_models(name, hsrbm, output_directory, trials, capsys, monkeypatch):
    # These trials compile a program for each width; test_start_width.py tests their verdicts.
    monkeypatch.setattr(
        "hsrbm_jax.reproductions.pruning.compare_starting_widths", lambda _: findings.Findings("", [], [], {})
    )
    row_count, claim, metric, larger_row, smaller_row = EXPECTED[name]
    hsrbm("reproduce", name, "--quick", f"--out={output_directory}")
    table = pd.read_csv(output_directory / f"{name}-quick.csv")
    assert table["seeds"].tolist() == [2] * row_count
    accuracy = 100 - table["test_error"] if "test_error" in table else table["linear_svm"]
    assert accuracy.median() > 60

    sweep = trials[0].sweep
    test_data = sweep.prepare_point(sweep.points[0])[1].datasets["test"]
    values = [recompute_metric(metric, model, test_data) for model in trials[0].load_models()]
    assert_allclose(table[metric][0], np.mean(values), rtol=1e-4)

    claims = pd.read_csv(output_directory / f"{name}-quick-claims.csv", index_col="claim")
    difference, margin = claims["difference"], claims["difference_ci95"]
    assert_allclose(difference[claim], table[metric][larger_row] - table[metric][smaller_row], rtol=1e-3, atol=1e-5)
    assert ((claims["verdict"] == findings.HOLDS) == (difference > margin)).all()
    assert ((claims["verdict"] == findings.FAILS) == (difference < -margin)).all()
    assert claim in capsys.readouterr().out

    plots = [np.asarray(Image.open(path).convert("L")) for path in output_directory.glob(f"{name}-quick-*.png")]
    assert min(np.mean(pixels < 250) for pixels in plots) > 0.01


def test_every_experiment_is_tested():
    assert EXPERIMENTS.keys() == {*EXPECTED, "iris", "tau"}


@pytest.mark.slow
def test_tuning_maximises_validation_accuracy_and_resumes(output_directory, monkeypatch):
    study = Study(output_directory, quick=True)
    method = methods.configure_single_layer(study, methods.CROSS_ENTROPY)
    trial = study.run_trial(method, 2)
    scores = {weight: metrics["validation_svm"] for weight, metrics in trial.tuning.items()}
    assert len(set(scores.values())) == 2
    assert trial.penalty_weight == max(scores, key=scores.get)
    assert [trial.sweep.points[index] for index in trial.metrics] == [
        {"penalty_weight": trial.penalty_weight, "seed": seed} for seed in (0, 1)
    ]
    (trial.sweep.directory / "chunks" / f"{max(trial.metrics):06d}.json").unlink()
    assert study.run_trial(method, 2).metrics == trial.metrics
    forbid_training(monkeypatch)
    assert study.run_trial(method, 2).metrics == trial.metrics


def test_iris_scores_and_verdicts(hsrbm, tmp_path):
    hsrbm("reproduce", "iris", f"--out={tmp_path}")
    table = pd.read_csv(tmp_path / "iris.csv", index_col="score")
    assert_allclose(table.loc["Fisher"][:4].astype(float), [1.6226, 0.6688, 16.0566, 13.0613], atol=1e-3)
    assert pd.read_csv(tmp_path / "iris-claims.csv")["verdict"].tolist() == ["does not hold", "holds", "holds"]


def test_tau_follows_its_formula(hsrbm, tmp_path):
    hsrbm("reproduce", "tau", f"--out={tmp_path}")
    table = pd.read_csv(tmp_path / "tau.csv")
    activity = table["activity"]
    assert_allclose(table["τ, mate at 0.3"], activity**2 * (1 - activity) / np.hypot(activity, 0.3), atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "name an experiment"),
        ("table9", "must be one of"),
        ("faces", "--data=TFD"),
        ("iris --data=digits", "takes no --data"),
        ("grouping --quick --label=none", "classes"),
        ("mdt --data=absent.csv", "absent.csv"),
    ],
)
def test_invalid_input_is_rejected_before_writing(arguments, cause, hsrbm, tmp_path):
    with pytest.raises(SystemExit, match=cause):
        hsrbm("reproduce", *arguments.split(), f"--out={tmp_path}/new")
    assert not (tmp_path / "new").exists()


def test_directory_with_other_files_is_rejected(hsrbm, tmp_path):
    (tmp_path / "tau.csv").write_text("mine")
    with pytest.raises(SystemExit, match="not empty"):
        hsrbm("reproduce", "tau", f"--out={tmp_path}")
    assert (tmp_path / "tau.csv").read_text() == "mine"
