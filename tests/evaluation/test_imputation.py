"""Imputation and outlier scores of a small table's model, against enumeration."""

import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import hsrbm_jax as hs

KEY = jax.random.key(0)
INCOMPLETE = np.array([[np.nan, np.nan, 1, 4], [4.0, 2, np.nan, np.nan], [0.123456789, 0, 1, 9]])


@pytest.fixture(scope="module")
def table_model():
    """The model, its encoding, the cells of every state, and the states' probabilities."""
    model, encoding = oracles.make_random_table_machine(3)
    states, probabilities = oracles.compute_visible_distribution(model)
    return model, encoding, encoding.restore(np.float32(states)), probabilities


def compute_conditional(row, cells, probabilities):
    masses = oracles.match_observed(row[None], cells)[0] * probabilities
    return masses / masses.sum()


def compute_deviances(model):
    """The reconstruction error of each state, whose units 0 and 8 are standard scores and those from 16 one-hot."""
    units, weights = model.layers[0], np.asarray(model.weights[0])
    states, _ = oracles.enumerate_layer_states(units)
    energies, scaled_states = oracles.compute_layer_terms(units, states)
    hidden = oracles.sigmoid(scaled_states @ weights + np.asarray(model.layers[1].bias))
    means = special.softmax(hidden @ weights.T @ scaled_states.T - energies, axis=1) @ states
    squared_errors = (states - means)[:, [0, 8]] ** 2 @ np.exp(np.asarray(units.log_precision))
    return squared_errors - 2 * (states[:, 16:] * np.log(means[:, 16:])).sum(1)


def test_estimates_are_conditional_means_and_modes_whatever_the_other_rows(table_model):
    model, encoding, cells, probabilities = table_model
    imputed = hs.impute(KEY, model, INCOMPLETE, encoding)
    first, second = (compute_conditional(row, cells, probabilities) for row in INCOMPLETE[:2])
    assert_allclose(imputed[0, 0], first @ cells[:, 0], atol=0.1)
    assert imputed[0, 1] == np.bincount(cells[:, 1].astype(int), first).argmax()
    assert_array_equal(imputed[1, 2:], imputed[1, 2:].round())
    assert_allclose(imputed[1, 2:], second @ cells[:, 2:], atol=0.6)  # rounding, and 0.1 of sampling error
    assert_array_equal(np.where(np.isnan(INCOMPLETE), np.nan, imputed), INCOMPLETE)
    assert_array_equal(hs.impute(KEY, model, np.tile(INCOMPLETE[::-1], (40, 1)), encoding)[-3:], imputed[::-1])


def test_draws_follow_the_conditional_distribution(table_model):
    model, encoding, cells, probabilities = table_model
    draws = hs.impute(KEY, model, np.tile(INCOMPLETE[0], (1000, 1)), encoding, draws=3)
    expected = compute_conditional(INCOMPLETE[0], cells, probabilities)
    assert oracles.compute_total_variation(draws.reshape(-1, 4), cells, expected) < 0.04
    assert (draws[0] != draws[1]).any()


def test_scores_follow_their_formula_and_average_over_missing_cells(table_model):
    model, encoding, cells, probabilities = table_model
    scores, rows = hs.score_outliers(model, cells, encoding), oracles.TABLE_ROWS
    frequencies = (cells[:, None] == rows[None]).mean(1)
    kernels = np.exp(-(((cells[:, None] - rows[None]) / (0.2 * rows.std(0))) ** 2) / 2)
    densities = np.where([True, False, False, True], kernels.mean(1), frequencies)
    expected = 1.5 * (np.log(frequencies).sum(1) - np.log(probabilities)) - np.log(densities).sum(1)
    expected += compute_deviances(model)
    assert np.ptp(scores - expected) < 1e-3

    far, near, incomplete = hs.score_outliers(model, [[400, 0, 1, 9], [4, 0, 1, 9], INCOMPLETE[0]], encoding)
    assert far > scores.max() + 100
    assert near in scores
    conditional = compute_conditional(INCOMPLETE[0], cells, probabilities)
    assert abs(incomplete - conditional @ scores) < np.sqrt(np.cov(scores, aweights=conditional))
    assert hs.score_outliers(model, INCOMPLETE[:1], encoding) == incomplete


@pytest.mark.parametrize(
    ("rows", "message"), [([1.0] * 4, "a matrix"), ([[1.0] * 3], "has 4 columns"), ([[np.inf] * 4], "finite")]
)
def test_invalid_rows_are_rejected(table_model, rows, message):
    with pytest.raises(hs.InputError, match=message):
        hs.impute(KEY, table_model[0], rows, table_model[1])
