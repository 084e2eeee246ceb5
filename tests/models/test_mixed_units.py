"""`Mixed` units and the marginalisation of missing values, against enumeration."""

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import hsrbm_jax as hs

KEY = jax.random.key(0)
SAMPLE_COUNT = 40_000


def remove_units(states, is_missing):
    return np.where(is_missing, np.nan, states).astype(np.float32)


def test_mixed_units_match_enumeration():
    model, encoding = oracles.make_random_table_machine(2)
    units, inputs = model.layers[0], np.random.default_rng(1).normal(0, 0.5, (1, model.sizes[0])).astype(np.float32)
    states, _ = oracles.enumerate_layer_states(units)
    energies, scaled_states = oracles.compute_layer_terms(units, states)
    log_weights = scaled_states @ inputs[0] - energies
    probabilities = special.softmax(log_weights)
    incomplete = remove_units(states[[17]], np.isin(encoding.unit_columns, (1, 3)))

    @jax.jit
    def evaluate_units(units, states):
        samples = units.sample(KEY, jnp.repeat(inputs, SAMPLE_COUNT, 0))
        return {
            "energy": units.energy(states),
            "log_normalizer": units.log_normalizer(inputs),
            "mean": units.mean(inputs),
            "samples": samples,
            "matched_mean": units.matching(samples).mean(0 * inputs),
            "rounded": units.round_to_states(states + 0.01),
            "observed": units.compute_observed_log_probability(incomplete, inputs),
        }

    actual = jax.tree.map(np.asarray, evaluate_units(units, np.float32(states)))
    assert len(states) == 72
    assert_allclose(actual["energy"], energies, atol=1e-5)
    assert_allclose(actual["log_normalizer"], special.logsumexp(log_weights), atol=1e-5)
    assert_allclose(actual["mean"][0], probabilities @ states, atol=1e-5)
    assert oracles.compute_total_variation(actual["samples"], states, probabilities) < 0.025
    assert_allclose(actual["matched_mean"], actual["mean"], atol=0.02)
    assert_array_equal(actual["rounded"], states)
    assert_allclose(actual["observed"], np.log(oracles.match_observed(incomplete, states) @ probabilities), atol=1e-5)


@pytest.mark.parametrize("unit_type", ["bernoulli", "binomial", "categorical", "gaussian"])
def test_observed_log_probability_sums_over_the_missing_values(unit_type):
    units = oracles.make_random_machine((unit_type, 4 if unit_type == "categorical" else 2, 2)).layers[0]
    inputs = np.float32([[0.8, -1.5, 0.3, 0.0]])[:, : units.size]
    states, volume = oracles.enumerate_layer_states(units)
    energies, scaled_states = oracles.compute_layer_terms(units, states)
    row = remove_units(states[[len(states) // 2 + 1]], np.arange(units.size) >= units.size // 2)
    probability = oracles.match_observed(row, states) @ special.softmax(scaled_states @ inputs[0] - energies)
    actual = jax.jit(type(units).compute_observed_log_probability)(units, row, inputs)
    assert_allclose(actual, np.log(probability / np.sqrt(volume)), atol=1e-4)


def test_likelihood_of_a_table_is_exact_for_complete_rows_and_a_close_bound_for_others():
    model, encoding = oracles.make_random_table_machine(3, scale=0.3)
    states, probabilities = oracles.compute_visible_distribution(model)
    rows = oracles.TABLE_ROWS.copy()
    rows[2, 0] = rows[3, 1:3] = rows[4] = np.nan
    examples = hs.Cases(rows, transforms=(encoding,))
    result = hs.log_likelihood(KEY, model, examples)
    gaps = (
        np.log(oracles.match_observed(np.asarray(jax.jit(hs.Cases.values)(examples)), states) @ probabilities)
        - result.per_case
    )
    assert result.is_bound
    assert_allclose(gaps[:2], 0, atol=1e-4)
    assert 0 < gaps[2:].min() <= gaps[2:].max() < 0.3


def test_a_missing_gaussian_column_is_left_out_of_the_density_and_its_jacobian():
    model = oracles.make_random_machine(("gaussian", 2), 2, scale=0.0)
    units, scaling = model.layers[0], hs.Scaling(np.float32([1, 2]), np.float32([3, 5]))
    result = hs.log_likelihood(KEY, model, hs.Cases(np.float32([[0.5, np.nan]]), transforms=(scaling,)))
    expected = stats.norm.logpdf(0.5, 1 + 3 * units.bias[0], 3 * np.exp(units.log_variance[0] / 2))
    assert_allclose(result.per_case, expected, atol=1e-4)


def test_entry_points_infer_missing_bernoulli_values_and_exact_likelihoods_reject_them():
    model, rows = oracles.make_random_machine(4, 3, scale=0.4), np.float32([[1, np.nan, 0, np.nan], [1, 1, 0, 0]])
    states, probabilities = oracles.compute_visible_distribution(model)
    masses = oracles.match_observed(rows, states) * probabilities
    hidden = oracles.sigmoid(states @ np.asarray(model.weights[0]) + np.asarray(model.layers[1].bias))
    assert_allclose(hs.hidden_means(model, rows), masses @ hidden / masses.sum(1, keepdims=True), atol=0.01)
    expected = -np.log(masses.sum(1)) - oracles.compute_log_partition(model)
    assert_allclose(hs.free_energy(model, rows), expected, atol=0.03)
    with pytest.raises(hs.InputError, match="without NaN"):
        hs.exact_log_likelihood(model, rows)
