import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import make_random_machine, sigmoid

import hsrbm_jax as hs
from hsrbm_jax.training.gradient import compute_contrastive_gradient, compute_penalty_gradient

KEY = jax.random.key(0)
GROUPS = np.array([0, 0, 2, 0, 2])
RUNNING_MEANS = np.linspace(0.1, 0.5, 5)
TARGET = 0.2


def compute_group_norm_gradient(h, order):
    norms = (h**order @ (GROUPS[:, None] == GROUPS)) ** (1 / order)
    return h**order * (1 - h) / norms ** (order - 1)


CLOSED_FORMS = {
    "squared_error": (hs.SquaredError(TARGET), lambda h, q: 2 * (q - TARGET) * h * (1 - h)),
    "cross_entropy": (hs.CrossEntropy(TARGET), lambda h, q: (q - TARGET) * h * (1 - h) / (q * (1 - q))),
    "running": (hs.RunningCrossEntropy(TARGET), lambda h, q: RUNNING_MEANS - TARGET + 0 * h),
    "group": (hs.GroupNorm(), lambda h, q: compute_group_norm_gradient(h, 2)),
    "mixed_norm": (hs.MixedNorm(3.0), lambda h, q: compute_group_norm_gradient(h, 3)),
    "mixed_norm_1": (hs.MixedNorm(1.0), lambda h, q: h * (1 - h)),
    "user_defined": (jax.tree_util.Partial(lambda activity: activity.means.sum(1).mean()), lambda h, q: h * (1 - h)),
}


def build_activity(model, visible, key=KEY):
    inputs = model.compute_input_from_below(1, jnp.asarray(visible, jnp.float32))
    return hs.Activity(inputs, model.layers[1], model.weights[0], jnp.asarray(GROUPS), jnp.float32(RUNNING_MEANS), key)


@jax.jit
def evaluate_penalty(penalty, model, visible):
    """Returns the penalty and its gradients. The samples equal the data, so the likelihood gradient is zero."""
    activity = build_activity(model, visible)
    states, penalty_gradients = (visible, activity.means), {1: compute_penalty_gradient(penalty, 1.0, activity)}
    layers, (weights,) = compute_contrastive_gradient(model, states, states, penalty_gradients)
    return penalty(activity), weights, layers[1].bias


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_gradient_matches_the_closed_form(name):
    penalty, closed_form = CLOSED_FORMS[name]
    model, visible = make_random_machine(6, 5), np.random.default_rng(1).random((9, 6))
    h = sigmoid(visible @ np.asarray(model.weights[0]) + np.asarray(model.layers[1].bias))
    expected = closed_form(h, h.mean(0))
    _, weights, bias = evaluate_penalty(penalty, model, visible)
    assert_allclose(bias, expected.mean(0), atol=1e-5)
    assert_allclose(weights, visible.T @ expected / 9 * (name != "squared_error"), atol=1e-5)


@pytest.mark.parametrize(
    "penalty", [*(pair[0] for pair in CLOSED_FORMS.values()), hs.MixedNorm(20.0), hs.CosinePenalty()]
)
def test_extreme_logits_and_empty_columns_stay_finite(penalty):
    weights = np.ones((6, 5)) * [0, 1, -1, 1, 1]
    visible = np.tile([0.0, 1, 0, 1, 0, 1], (9, 1))
    for bias in ([-1000, -1000, 1000, -1000, 50], [-50] * 5, [50] * 5, [1000] * 5, [-1000] * 5):
        for result in evaluate_penalty(penalty, hs.rbm(weights, np.zeros(6), np.array(bias)), visible):
            assert result.dtype == np.float32
            assert np.isfinite(result).all()


def test_cosine_penalty_is_exact_in_small_layers_and_unbiased_in_large():
    model, visible = make_random_machine(6, 5), np.ones((9, 6))
    directions = np.asarray(model.weights[0]) / np.linalg.norm(model.weights[0], axis=0)
    expected = (((directions.T @ directions) ** 2).sum() - 5) / 5
    assert_allclose(evaluate_penalty(hs.CosinePenalty(), model, visible)[0], expected, rtol=1e-5)
    estimate_penalties = jax.jit(jax.vmap(lambda key: hs.CosinePenalty(probes=2)(build_activity(model, visible, key))))
    assert_allclose(estimate_penalties(jax.random.split(KEY, 5000)).mean(), expected, rtol=0.03)


def test_activity_correlation_is_the_mean_over_units_that_vary():
    values = np.random.default_rng(0).random((50, 4)).cumsum(1)
    expected = np.abs(np.corrcoef(values.T))[np.triu_indices(4, 1)].mean()
    assert_allclose(hs.activity_correlation(np.c_[values, np.full(50, 0.3)]), expected, atol=1e-5)
