"""Models, data and arguments that have no likelihood are rejected."""

import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hsrbm_jax as hs

KEY = jax.random.key(0)
MODEL = hs.rbm(np.full((6, 4), 0.2), np.zeros(6), np.zeros(4))
ROWS = np.ones((1, 6), np.float32)
LIKELIHOODS = {
    "exact": hs.exact_log_likelihood,
    "pseudo": lambda model, rows: hs.pseudo_log_likelihood(KEY, model, rows),
    "general": lambda model, rows: hs.log_likelihood(KEY, model, rows).per_case,
}
each_likelihood = pytest.mark.parametrize("compute_likelihood", LIKELIHOODS.values(), ids=LIKELIHOODS)


@each_likelihood
def test_invalid_states_are_rejected(compute_likelihood):
    for value in (255, 0.5, -1, np.inf):
        with pytest.raises(hs.InputError, match="cannot take"):
            compute_likelihood(MODEL, np.where(np.arange(6) == 2, value, ROWS))
    with pytest.raises(hs.InputError, match="6 visible units but the data have 5 columns"):
        compute_likelihood(MODEL, ROWS[:, :5])


@each_likelihood
def test_the_checks_allow_jit_with_constant_data(compute_likelihood):
    assert_allclose(jax.jit(lambda: compute_likelihood(MODEL, ROWS))(), compute_likelihood(MODEL, ROWS), rtol=1e-5)


def test_a_tie_between_categories_is_rejected():
    model = dataclasses.replace(MODEL, layers=(hs.make_units("categorical", 6, 3), MODEL.layers[1]))
    assert hs.exact_log_likelihood(model, [1, 0, 0, 0, 0, 1]) < 0
    with pytest.raises(hs.InputError, match="cannot take"):
        hs.exact_log_likelihood(model, [0.5, 0.5, 0, 0, 0, 1])


@pytest.mark.parametrize(
    "compute",
    [
        *LIKELIHOODS.values(),
        lambda model, rows: hs.exact_log_partition(model),
        lambda model, rows: hs.log_likelihood(KEY, (model, hs.rbm(np.zeros((4, 2)), np.zeros(4), np.zeros(2))), rows),
        lambda model, rows: hs.estimate_snapshot_log_partitions(KEY, model, 10),
    ],
    ids=[*LIKELIHOODS, "partition", "lower layer", "snapshots"],
)
def test_doubled_inputs_are_rejected(compute):
    with pytest.raises(hs.InputError, match="doubled inputs"):
        compute(dataclasses.replace(MODEL, gains=(1.0, 2.0)), ROWS)


@pytest.mark.parametrize(
    ("name", "value"),
    [("chains", 1), ("steps", 0), ("steps", 2.5), ("most_steps", -1), ("tolerance", -1.0), ("tolerance", np.nan)],
)
def test_annealing_fields_out_of_range_are_named(name, value):
    with pytest.raises(hs.InputError, match=f"^{name} must be"):
        hs.log_partition(KEY, MODEL, budget=hs.Annealing(**{name: value}))


def test_other_invalid_arguments_are_named():
    snapshots = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), MODEL)
    calls = {
        "^base must": lambda: hs.log_partition(KEY, MODEL, base=MODEL.layers[::-1]),
        "5 columns": lambda: hs.log_partition(KEY, MODEL, ROWS[:, :5]),
        "^steps must": lambda: hs.estimate_snapshot_log_partitions(KEY, snapshots, 0),
        "^chains must": lambda: hs.estimate_snapshot_log_partitions(KEY, snapshots, 5, 0),
        "leading axis": lambda: hs.estimate_snapshot_log_partitions(KEY, MODEL, 5),
        "zero weights": lambda: hs.estimate_snapshot_log_partitions(KEY, snapshots, 5),
        "^low must": lambda: hs.binarize(KEY, ROWS, low=1.0),
        "^visible must be from 0 to 1": lambda: hs.binarize(KEY, 255 * ROWS),
    }
    for message, call in calls.items():
        with pytest.raises(hs.InputError, match=message):
            call()
