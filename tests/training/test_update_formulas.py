"""The gradient, centring and the optimiser, against enumeration and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import oracles
import pytest
from numpy.testing import assert_allclose
from oracles import make_random_machine

import hsrbm_jax as hs
from hsrbm_jax.training.gradient import centre_gradient, compute_contrastive_gradient, uncentre_updates

KEY = jax.random.key(0)


def flatten_tree(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


@pytest.mark.parametrize(
    "layers", [(4, 3), (("gaussian", 2), 3), (3, ("rectified", 2))], ids=["bernoulli", "gaussian", "rectified"]
)
def test_gradient_with_long_chains_matches_enumeration(layers):
    model = make_random_machine(*layers, scale=0.6)
    data = np.random.default_rng(0).integers(0, 2, (6, model.sizes[0])).astype(np.float32)
    samples = hs.gibbs_chain(KEY, model, np.zeros((100_000, model.sizes[0])), 15)
    sides = [(visible, hs.hidden_means(model, visible)) for visible in (data, samples)]
    leaves, structure = jax.tree.flatten(model)

    def enumerated_loss(values):
        parts = np.split(values, np.cumsum([leaf.size for leaf in leaves])[:-1])
        weights, (states, _) = oracles.compute_log_weights(
            structure.unflatten(p.reshape(leaf.shape) for p, leaf in zip(parts, leaves))
        )
        rows = (data[:, None] == states).all(-1).argmax(1)
        return np.log(np.exp(weights).sum()) - np.log(np.exp(weights[rows]).sum(1)).mean()

    start = flatten_tree(model).astype(float)
    expected = [
        (enumerated_loss(start + step) - enumerated_loss(start - step)) / 2e-4 for step in 1e-4 * np.eye(len(start))
    ]
    assert_allclose(flatten_tree(compute_contrastive_gradient(model, *sides)), expected, atol=0.02)


def test_dbm_gradient_matches_enumeration():
    model = make_random_machine(4, 3, 2)
    weights, states = oracles.compute_log_weights(model)
    picks = np.random.default_rng(0).choice(
        weights.size, 100_000, p=np.exp(weights.ravel() - oracles.compute_log_partition(model))
    )
    samples = tuple(s[rows] for s, rows in zip(states, np.unravel_index(picks, weights.shape)))
    data = hs.mean_field(model, jnp.eye(4)).means
    joint = np.exp(weights - oracles.compute_log_partition(model))
    expected = states[1].T @ joint.sum(0) @ states[2] - np.asarray(data[1]).T @ np.asarray(data[2]) / 4
    assert_allclose(compute_contrastive_gradient(model, data, samples)[1][1], expected, atol=0.01)


def test_gradient_is_invariant_to_duplicated_rows():
    model, rng = make_random_machine(4, 3), np.random.default_rng(0)
    data, samples = ((rng.random((rows, 4)), rng.random((rows, 3))) for rows in (5, 7))
    doubled = jax.tree.map(lambda states: np.tile(states, (2, 1)), (data, samples))
    assert_allclose(
        flatten_tree(compute_contrastive_gradient(model, *doubled)),
        flatten_tree(compute_contrastive_gradient(model, data, samples)),
        atol=1e-6,
    )


def test_centring_matches_melchior_formulas():
    model, rng = make_random_machine(4, 3), np.random.default_rng(0)
    (v, h), (v_model, h_model) = sides = [(rng.random((5, 4)), rng.random((5, 3))) for _ in range(2)]
    mu, nu = offsets = rng.random(4), rng.random(3)
    gradient = centre_gradient(compute_contrastive_gradient(model, *sides), offsets)
    layers, (weights,) = uncentre_updates(model, jax.tree.map(jnp.negative, gradient), offsets)
    expected = ((v - mu).T @ (h - nu) - (v_model - mu).T @ (h_model - nu)) / 5
    assert_allclose(weights, expected, atol=1e-6)
    assert_allclose(layers[0].bias, (v - v_model).mean(0) - expected @ nu, atol=1e-6)
    assert_allclose(layers[1].bias, (h - h_model).mean(0) - expected.T @ mu, atol=1e-6)


def test_momentum_decay_and_schedules():
    optimizer = hs.Optimizer(0.1, optax.sgd, {"momentum": 0.9}, hs.SCHEDULES["constant"])
    state, steps = optimizer.init(jnp.zeros(1)), []
    for _ in range(3):
        update, state = optimizer.update(jnp.ones(1), state, jnp.zeros(1), 0.0)
        steps.append(-update[0])
    assert_allclose(steps, [0.1, 0.19, 0.271], rtol=1e-6)
    decaying, parameters = (
        hs.Optimizer(0.1, optax.sgd, schedule=hs.SCHEDULES["linear"], weight_decay=0.5),
        (jnp.ones((1, 1)), jnp.ones(1)),
    )
    updates, _ = decaying.update(jax.tree.map(jnp.zeros_like, parameters), decaying.init(parameters), parameters, 0.75)
    assert_allclose(flatten_tree(updates), [-0.0125, 0], rtol=1e-6)


def test_l1_decay_stops_at_zero():
    optimizer = hs.Optimizer(0.1, optax.sgd, schedule=hs.SCHEDULES["constant"], l1_decay=2.0)
    parameters = jnp.array([[1.0, -1.0, 0.15, 0.0]]), jnp.array([1.0])
    gradient = jnp.array([[1.0, 0.0, 0.0, -5.0]]), jnp.zeros(1)
    weights, bias = optax.apply_updates(
        parameters, optimizer.update(gradient, optimizer.init(parameters), parameters, 0.5)[0]
    )
    assert_allclose(weights, [[0.7, -0.8, 0, 0.3]], atol=1e-6)
    assert bias == 1
