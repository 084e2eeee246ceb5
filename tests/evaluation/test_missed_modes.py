"""AIS on models with a first-order transition. With 8 hidden units, log Z is a sum of 256 closed-form terms."""

import itertools

import jax
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from oracles import UNIT_PAIRS, compute_log_partition, make_random_machine
from scipy.special import logsumexp

import hsrbm_jax as hs
from hsrbm_jax.evaluation.modes import find_modes

KEY = jax.random.key(0)
BUDGET = hs.Annealing(steps=200, most_steps=800)
HIDDEN_STATES = np.array(list(itertools.product([0.0, 1.0], repeat=8)))


def compute_log_z(weights, visible_bias, hidden_bias):
    return logsumexp(HIDDEN_STATES @ hidden_bias + np.logaddexp(0, HIDDEN_STATES @ weights.T + visible_bias).sum(1))


def make_uniform_parameters(hidden_bias):
    """All units are off, or all are on. The two modes have equal mass at a `hidden_bias` of -32."""
    return np.ones((64, 8)), np.full(64, -4.0), np.full(8, hidden_bias)


def recode_units(weights, visible_bias, hidden_bias):
    """Swaps 0 and 1 for a random half of the units, so that no mode is the all-on state."""
    random = np.random.default_rng(0)
    visible, hidden = random.random(64) < 0.5, np.arange(8) % 2 == 0
    visible_sign, hidden_sign = 1 - 2 * visible, 1 - 2 * hidden
    return (
        weights * np.outer(visible_sign, hidden_sign),
        visible_sign * (visible_bias + weights @ hidden),
        hidden_sign * (hidden_bias + visible @ weights),
    )


def make_block_parameters():
    """Two independent halves. The on mode dominates in the first, and is negligible in the second."""
    weights = scipy.linalg.block_diag(*[np.full((32, 4), 3.0)] * 2)
    return weights, np.full(64, -6.0), np.repeat([-44.0, -70.0], 4)


def make_single_pattern():
    """One hidden unit stores a pattern, with a bias that only the complete pattern overcomes."""
    random = np.random.default_rng(1)
    weights, hidden_bias = 0.1 * random.normal(size=(64, 8)), np.zeros(8)
    weights[:, 3] = random.choice([-6.0, 6.0], 64)
    hidden_bias[3] = 10 - np.logaddexp(0, weights[:, 3]).sum() + 64 * np.log(2)
    return weights, np.zeros(64), hidden_bias


FIRST_ORDER = {
    "dominant": make_uniform_parameters(-25.0),
    "equal masses": make_uniform_parameters(-32.0),
    "minor": make_uniform_parameters(-32.4),
    "below one chain": make_uniform_parameters(-32.75),
    "recoded": recode_units(*make_uniform_parameters(-28.0)),
    "blocks": make_block_parameters(),
    "single pattern": make_single_pattern(),
}


@pytest.mark.optimized
@pytest.mark.parametrize("has_data", [False, True], ids=["no data", "data in one mode"])
@pytest.mark.parametrize("name", FIRST_ORDER)
def test_the_interval_contains_log_z_at_a_first_order_transition(name, has_data):
    parameters = FIRST_ORDER[name]
    data = (np.random.default_rng(0).logistic(size=(64, 64)) < parameters[1]).astype(np.float32)
    result = hs.log_partition(KEY, hs.rbm(*parameters), data if has_data else None, BUDGET)
    expected = compute_log_z(*parameters)
    assert result.lower <= expected <= result.upper
    assert result.lower <= result.log_z <= result.upper
    assert abs(result.log_z - expected) < 1


@pytest.mark.optimized
@pytest.mark.parametrize("seed", range(12))
def test_the_interval_contains_log_z_of_random_low_rank_models(seed):
    random, rank = np.random.default_rng(seed), 1 + seed % 3
    patterns = random.choice([-1, 1], (64, rank)) @ random.choice([-1, 1], (rank, 8))
    weights = random.uniform(0.3, 1.5) * patterns + 0.2 * random.normal(size=(64, 8))
    visible_bias = -weights.sum(1) / 2 * random.uniform(0.5, 1.5) + 0.3 * random.normal(size=64)
    hidden_bias = -weights.sum(0) / 2 + random.uniform(0, 8) * random.choice([-1, 1], 8)
    result = hs.log_partition(KEY, hs.rbm(weights, visible_bias, hidden_bias), budget=BUDGET)
    assert result.lower <= compute_log_z(weights, visible_bias, hidden_bias) <= result.upper


@pytest.mark.optimized
def test_a_missed_mode_is_reported_with_the_default_steps():
    result = hs.log_partition(KEY, hs.rbm(*make_uniform_parameters(-25.0)), budget=hs.Annealing(most_steps=2000))
    assert not result.converged
    assert_allclose(result.log_z, 57.16, atol=0.01)


@pytest.mark.optimized
@pytest.mark.parametrize("scale", [0.0, 0.1, 0.3, None], ids=["independent", "weak", "moderate", "negligible mode"])
def test_models_without_a_missed_mode_converge_in_the_first_run(scale):
    random = np.random.default_rng(2)
    if scale is None:
        parameters = make_uniform_parameters(-36.0)
    else:
        parameters = scale * random.normal(size=(64, 8)), random.normal(size=64), random.normal(size=8)
    result = hs.log_partition(KEY, hs.rbm(*parameters), budget=BUDGET)
    assert (result.converged, result.steps) == (True, BUDGET.steps)
    assert result.lower <= compute_log_z(*parameters) <= result.upper


def test_the_search_finds_a_mode_between_the_upper_layers_of_a_dbm():
    weights, middle_bias, top_bias = make_uniform_parameters(-25.0)
    layers = tuple(hs.Bernoulli(np.float32(bias)) for bias in (np.zeros(2), middle_bias, top_bias))
    model = hs.Machine(layers, (np.zeros((2, 64), np.float32), np.float32(weights)))
    expected = compute_log_z(weights, middle_bias, top_bias) + 2 * np.log(2)
    assert_allclose(jax.jit(find_modes)(KEY, model).log_masses.max(), expected, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("layers", UNIT_PAIRS.values(), ids=UNIT_PAIRS)
def test_the_bound_of_a_mode_is_below_log_z_and_near_it(layers):
    model = make_random_machine(*layers, scale=0.4)
    slack = compute_log_partition(model) - jax.jit(find_modes)(KEY, model).log_masses.max()
    assert 0 < slack < 0.5
