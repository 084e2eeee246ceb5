"""`--preset=density`, `--up_down_epochs` and `RBMDensity`, on data whose rows can all be enumerated."""

import itertools
import json

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import hsrbm_jax as hs
from hsrbm_jax.runs import checkpoints
from hsrbm_jax.training import selection

pytestmark = pytest.mark.slow

ALL_ROWS = np.array(list(itertools.product([0, 1], repeat=5)))
# A one-hot code of three columns, a copy of its first column and a constant: the entropy is log 3.
ROWS = np.array([[1, 0, 0, 1, 1], [0, 1, 0, 0, 1], [0, 0, 1, 0, 1]], np.uint8)[np.arange(360) % 3]
SETTINGS = {"epochs": 12, "batch_size": 16, "learning_rate": 0.2, "hidden_bias": 0.0, "gibbs_steps": 1}


@pytest.fixture(scope="module", autouse=True)
def search_one_length():
    """Each further length would compile another program."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selection, "_EPOCH_FACTORS", (1,))
        yield


@pytest.fixture(scope="module")
def train(hsrbm, tmp_path_factory):
    directory = tmp_path_factory.mktemp("density")
    test_rows = np.vstack([ROWS[:35], [1, 1, 0, 1, 1]]).astype(np.uint8)
    files = {"data": ROWS[:324], "validation_data": ROWS[324:], "test_data": test_rows}
    for name, rows in files.items():
        np.save(directory / f"{name}.npy", rows)
    flags = [
        f"--{name}={value}" for name, value in (SETTINGS | {name: directory / f"{name}.npy" for name in files}).items()
    ]

    def train_run(name, *overrides):
        hsrbm("train", "--preset=density", "--hidden=5", *flags, *overrides, "--noreport", f"--out={directory / name}")
        return directory / name

    return train_run


@pytest.fixture(scope="module")
def run(train):
    return train("selected")


def read_metrics(run):
    return json.loads((run / "metrics.json").read_text())


def assert_resumes(train, monkeypatch, expected_run, phase_name, *flags):
    """Interrupts the third epoch of a phase, and checks that the same command continues there to the same model."""
    run_epochs, first_epochs = checkpoints.run_epochs, []

    def interrupt_epoch(report):
        if report.name == phase_name and report.epoch == 2 and len(first_epochs) == 1:
            raise KeyboardInterrupt

    def run_interrupted(name, phase, state, examples, callbacks, first_epoch):
        first_epochs.extend([first_epoch] * (name == phase_name))
        return run_epochs(name, phase, state, examples, [interrupt_epoch, *callbacks], first_epoch)

    monkeypatch.setattr(checkpoints, "run_epochs", run_interrupted)
    with pytest.raises(SystemExit):
        train(f"{expected_run.name}-resumed", *flags)
    resumed = hs.load(train(f"{expected_run.name}-resumed", *flags))
    assert first_epochs == [0, 2]
    np.testing.assert_equal(hs.to_numpy(resumed), hs.to_numpy(hs.load(expected_run)))


def test_the_run_keeps_the_best_candidate(run):
    metrics, history = read_metrics(run), pd.read_csv(run / "history.csv").query("phase == 'selection'")
    best = history.loc[history["validation_lower"].idxmax()]
    assert history["validation_lower"].nunique() >= 3
    assert metrics["selected_l1_decay"] == best["l1_decay"]
    assert metrics["validation_log_likelihood"] == pytest.approx(best["validation_lower"], abs=1e-5)
    assert -np.log(3) - 0.2 < metrics["validation_log_likelihood"] < -np.log(3)  # without weights, 0.64 less


def test_a_row_that_violates_a_group_is_counted_and_has_a_finite_likelihood(run):
    metrics = read_metrics(run)
    assert (metrics["validation_group_violations"], metrics["test_group_violations"]) == (0, 1)
    assert -50 < 36 * (metrics["test_log_likelihood"] - metrics["validation_log_likelihood"]) < -10


def test_an_interrupted_search_resumes(run, train, monkeypatch):
    assert_resumes(train, monkeypatch, run, "candidate 2 layer 1")


def test_up_down_training_raises_the_bound_and_resumes(train, monkeypatch):
    flags = "--hidden=5,5", "--noselect_regularization", "--nolikelihood", "--learning_rate=0.002"
    tuning = "--up_down_epochs=12", "--joint_learning_rate=0.2"
    pretrained, tuned = train("pretrained", *flags), train("tuned", *flags, *tuning)
    bounds = [hs.log_likelihood(jax.random.key(0), hs.load(run).stack, ROWS[324:]).mean for run in (pretrained, tuned)]
    assert bounds[0] + 0.3 < bounds[1]
    assert_resumes(train, monkeypatch, tuned, "up-down", *flags, *tuning)


def test_the_estimator_is_normalised_over_all_binary_rows_and_samples_its_columns():
    estimator = hs.estimators.RBMDensity(5, settings=SETTINGS, random_state=0).fit(ROWS)
    assert logsumexp(scores := estimator.score_samples(ALL_ROWS)) == pytest.approx(0, abs=1e-5)
    assert np.isfinite(scores).all()
    assert estimator.score(ROWS) > -np.log(3) - 0.1
    samples = estimator.sample(100, random_state=0)
    assert (samples[:, :3].sum(1) == 1).all()
    assert (samples[:, 3] == samples[:, 0]).mean() > 0.9


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--up_down_epochs=1"], "needs a DBN"),
        (["--l1_decay=0"], "needs an --l1_decay above 0"),
        (["--validation_data=", "--validation_size=0"], "needs validation rows"),
    ],
)
def test_invalid_settings_are_rejected(train, capsys, flags, message):
    with pytest.raises(SystemExit) as error:
        train("invalid", *flags)
    assert message in f"{error.value} {capsys.readouterr().err}"
