"""`Exclusive` units against enumeration of all binary states, including those that violate a group."""

import itertools

import jax
import numpy as np
import pytest
from oracles import compute_total_variation, match_observed
from scipy.special import logsumexp, softmax

import hsrbm_jax as hs
from hsrbm_jax.sampling.gibbs import Clamp, run_half_sweep

STATES = np.array(list(itertools.product([0.0, 1.0], repeat=6)))
BIAS = np.float32([0.3, -0.5, 0.2, 0.8, -0.1, 0.4])
UNITS = hs.Exclusive(BIAS, ((0, 2, 5), (1, 4)), (True, False))
VIOLATIONS = (STATES[:, [0, 2, 5]].sum(1) != 1).astype(int) + (STATES[:, [1, 4]].sum(1) > 1)
# The second row makes two active units probable, and the third no active unit in the exhaustive group.
INPUTS = np.float32([[0.5, 0.2, -1, 0.3, 0.9, 0], [20, 20, 19, -1, 20.5, 0], [-21, 0, -20, 2, 0, -21]])
LOG_WEIGHTS = (INPUTS + BIAS).astype(float) @ STATES.T - 20 * VIOLATIONS
PROBABILITIES = softmax(LOG_WEIGHTS, axis=1)
PARTIAL_ROWS = np.float32(
    [[0, np.nan, np.nan, 1, 1, np.nan], [1, np.nan, np.nan, np.nan, 0, 1], [0, 0, 0, 1, np.nan, 0]]
)
SAMPLE_COUNT = 4000


def test_conditionals_match_enumeration():
    @jax.jit
    def compute_terms(units):
        observed = units.compute_observed_log_probability(PARTIAL_ROWS, INPUTS)
        return units.mean(INPUTS), units.log_normalizer(INPUTS), units.energy(np.float32(STATES)), observed

    means, log_normalizers, energies, observed = compute_terms(UNITS)
    assert ((PROBABILITIES @ (VIOLATIONS > 0))[1:] > 0.3).all()
    np.testing.assert_allclose(means, PROBABILITIES @ STATES, atol=1e-5)
    np.testing.assert_allclose(log_normalizers, logsumexp(LOG_WEIGHTS, axis=1), rtol=1e-6)
    np.testing.assert_allclose(energies, 20 * VIOLATIONS - STATES @ BIAS, atol=1e-5)
    expected = np.log((PROBABILITIES * match_observed(PARTIAL_ROWS, STATES)).sum(1))
    np.testing.assert_allclose(observed, expected, atol=1e-3)


@jax.jit
def sample_visible(inputs, partial_row):
    model, hidden = hs.rbm(inputs[:, None], UNITS, np.zeros(1)), np.ones((SAMPLE_COUNT, 1), np.float32)
    clamps = {0: Clamp(partial_row[None], partial_row[None] == partial_row[None])}
    return run_half_sweep(jax.random.key(0), model, (None, hidden), 0, clamps).states[0]


@pytest.mark.parametrize("is_clamped", [False, True])
@pytest.mark.parametrize("index", range(3))
def test_samples_match_enumeration_also_given_part_of_a_group(index, is_clamped):
    row = PARTIAL_ROWS[index] if is_clamped else np.full(6, np.nan, np.float32)
    expected = PROBABILITIES[index] * match_observed(row[None], STATES)[0]
    assert compute_total_variation(sample_visible(INPUTS[index], row), STATES, expected / expected.sum()) < 0.04


def test_matching_units_have_the_frequencies_of_the_data():
    rows = np.float32(STATES[np.random.default_rng(0).choice(64, 2000, p=PROBABILITIES[0])])
    means = jax.jit(lambda units: units.matching(rows).mean(0 * INPUTS[:1]))(UNITS)
    np.testing.assert_allclose(means[0], rows.mean(0), atol=2e-3)


@pytest.mark.parametrize(
    ("groups", "is_exhaustive"),
    [((), ()), (((0, 1), (1, 2)), (True, True)), (((0, 6),), (True,)), (((0, 1),), ()), (((),), (True,))],
)
def test_invalid_groups_are_rejected(groups, is_exhaustive):
    with pytest.raises(hs.InputError, match="groups must"):
        hs.Exclusive(BIAS, groups, is_exhaustive).check_bounds()


def test_missing_values_are_inferred_given_the_observed_part_of_their_group():
    model = hs.rbm(np.zeros((6, 1)), UNITS.with_bias(BIAS + INPUTS[0]), np.zeros(1))
    posterior = PROBABILITIES[0] * match_observed(PARTIAL_ROWS, STATES)
    expected = posterior @ STATES / posterior.sum(1, keepdims=True)
    np.testing.assert_allclose(hs.fill_missing(model, PARTIAL_ROWS), expected, atol=1e-4)
    np.testing.assert_allclose(hs.impute(jax.random.key(0), model, PARTIAL_ROWS), expected, atol=1e-4)
