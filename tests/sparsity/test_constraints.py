import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hsrbm_jax as hs

RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=(3, 6)).astype(np.float32)
INPUTS = (RNG.normal(size=(50, 6)) * [0.01, 0.1, 0.5, 1, 2, 4]).astype(np.float32)


def evaluate_penalty(penalty, weights, key):
    return penalty(hs.Activity(INPUTS, hs.make_units("bernoulli", 6), weights, np.arange(6), np.zeros(6), key))


def compute_duplicate_term(weights):
    directions = weights / np.linalg.norm(weights, axis=0)
    return (np.maximum(np.abs(directions.T @ directions - np.eye(6)) - 0.75, 0) ** 2).sum()


def test_values_equal_their_formulas():
    deviations = (1 / (1 + np.exp(-INPUTS))).std(0)
    expected = compute_duplicate_term(WEIGHTS) + 0.03 * (np.maximum(np.log(0.08 / deviations), 0) ** 2).sum()
    key = jax.random.key(0)
    assert evaluate_penalty(hs.CollapsePenalty(), WEIGHTS, key) == pytest.approx(expected, rel=1e-3)
    expected = (np.maximum(np.log(INPUTS.std(0) / 1.5), 0) ** 2).sum()
    expected += 1.5 / 6 * ((np.corrcoef(INPUTS.T) - np.eye(6)) ** 2).sum()
    assert evaluate_penalty(hs.SaturationPenalty(), WEIGHTS, key) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("probes", "tolerance"), [(6, 1e-4), (2, 0.01)])
def test_mean_gradient_over_windows_equals_finite_differences(probes, tolerance):
    steps = 1e-5 * np.eye(18).reshape(18, 3, 6)
    expected = [
        (compute_duplicate_term(WEIGHTS + step) - compute_duplicate_term(WEIGHTS - step)) / 2e-5 for step in steps
    ]
    compute_gradients = jax.jit(jax.vmap(jax.grad(evaluate_penalty, 1), (None, None, 0)))
    gradients = compute_gradients(hs.CollapsePenalty(probes=probes), WEIGHTS, jax.random.split(jax.random.key(0), 5000))
    assert np.abs(expected).max() > 0.1
    assert_allclose(np.mean(gradients, 0).ravel(), expected, atol=tolerance)
