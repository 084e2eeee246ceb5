import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from oracles import UNIT_PAIRS, make_random_machine, sigmoid
from scipy import special

import hsrbm_jax as hs

KEY = jax.random.key(0)


@pytest.mark.parametrize("unit_type", UNIT_PAIRS)
def test_likelihood_and_conditionals_match_enumeration(unit_type):
    model = make_random_machine(*UNIT_PAIRS[unit_type], scale=0.7)
    weights, (visible, hidden) = oracles.compute_log_weights(model)
    volume = oracles.enumerate_layer_states(model.layers[0])[1]
    probabilities = oracles.compute_visible_distribution(model)[1]
    rows = np.argsort(-probabilities)[:8]
    assert_allclose(
        jax.jit(hs.exact_log_likelihood)(model, visible[rows]), np.log(probabilities[rows] / volume), atol=1e-3
    )
    posterior = np.exp(weights[rows]) / np.exp(weights[rows]).sum(1, keepdims=True)
    assert_allclose(jax.jit(hs.hidden_means)(model, visible[rows]), posterior @ hidden, atol=1e-3)
    assert_allclose(
        jax.jit(hs.visible_means)(model, hidden[1:2])[0], np.average(visible, 0, np.exp(weights[:, 1])), atol=1e-3
    )


def test_zero_parameters_give_minus_d_ln_2():
    model, visible = hs.rbm(np.zeros((7, 3)), np.zeros(7), np.zeros(3)), np.eye(7)
    assert_allclose(hs.exact_log_likelihood(model, visible), -7 * np.log(2), rtol=1e-6)
    assert_allclose(hs.pseudo_log_likelihood(KEY, model, visible), -7 * np.log(2), rtol=1e-6)


@pytest.mark.parametrize("unit_type", ["bernoulli", "spin"])
def test_pseudo_likelihood_matches_enumeration(unit_type):
    model = make_random_machine(*UNIT_PAIRS[unit_type])
    states, probabilities = oracles.compute_visible_distribution(model)
    neighbours = (states[:, None] != states[None]).sum(-1) == 1
    expected = (neighbours * np.log(probabilities[:, None] / (probabilities[:, None] + probabilities))).sum(1)
    assert_allclose(hs.pseudo_log_likelihood(None, model, states, exact=True), expected, atol=1e-4)
    estimates = hs.pseudo_log_likelihood(KEY, model, np.repeat(states[:1], 20_000, 0))
    assert_allclose(estimates.mean(), expected[0], rtol=0.03)


def test_free_energy_matches_enumeration_for_one_row_a_batch_and_vmapped_models():
    models = [make_random_machine(4, 3, seed=seed) for seed in range(2)]
    visible = oracles.enumerate_layer_states(models[0].layers[0])[0]
    expected = np.array([-special.logsumexp(oracles.compute_log_weights(model)[0], axis=1) for model in models])
    assert_allclose(hs.free_energy(models[0], visible[5]), np.float32(expected[0, 5]), atol=1e-5, strict=True)
    assert_allclose(hs.free_energy(models[0], visible.reshape(2, 8, 4)), expected[0].reshape(2, 8), atol=1e-5)
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *models)
    assert_allclose(jax.vmap(hs.free_energy, (0, None))(stacked, visible), expected, atol=1e-5)


def test_mismatched_shapes_and_intractable_enumeration_are_rejected():
    with pytest.raises(hs.InputError, match="shape"):
        hs.rbm(np.zeros((3, 2)), np.zeros(2), np.zeros(3))
    with pytest.raises(hs.InputError, match="too many states"):
        hs.exact_log_partition(make_random_machine(40, 40))


def test_dbm_conditionals_match_their_closed_forms():
    model = make_random_machine(4, 3, 2)
    (w1, w2), (a, b, c) = map(np.asarray, model.weights), (np.asarray(layer.bias) for layer in model.layers)
    v, h1, h2 = states = np.array([[1.0, 0, 1, 1]]), np.array([[0.0, 1, 1]]), np.array([[1.0, 0]])
    expected = sigmoid(h1 @ w1.T + a), sigmoid(v @ w1 + h2 @ w2.T + b), sigmoid(h1 @ w2 + c)
    for index, layer in enumerate(model.layers):
        assert_allclose(layer.mean(model.compute_layer_input(index, states)), expected[index], atol=1e-6)
    expected_energy = -(v @ a + h1 @ b + h2 @ c + (v @ w1 * h1).sum() + (h1 @ w2 * h2).sum())
    assert_allclose(hs.energy(model, states), expected_energy, atol=1e-5)
    _, mu1, mu2 = hs.mean_field(model, v, rounds=50).means
    assert_allclose(mu1, sigmoid(v @ w1 + np.asarray(mu2) @ w2.T + b), atol=1e-5)


@pytest.mark.parametrize("sizes", [(4, 3, 2), (3, 3, 2, 2)])
def test_dbm_bound_is_below_the_exact_likelihood_and_tight(sizes):
    model = make_random_machine(*sizes, scale=0.6)
    states, probabilities = oracles.compute_visible_distribution(model)
    result = hs.log_likelihood(KEY, model, states)
    assert result.is_bound
    assert_allclose(result.partition.log_z, oracles.compute_log_partition(model), atol=1e-4)
    slack = np.log(probabilities) - result.per_case
    assert slack.min() > -1e-4
    assert 0 < slack.max() < 0.1


def test_feature_statistics_match_closed_forms():
    weights = np.array([[1.0, 1, -1], [0, 1, 0]])
    assert_allclose(hs.similarity(weights), (2 * 0.5**0.5 + 1) / 3, rtol=1e-6)
    assert_allclose(hs.compute_max_cosine(weights), 0.5**0.5, rtol=1e-6)
    random_weights = np.random.default_rng(0).normal(size=(400, 200))
    assert_allclose(hs.similarity(random_weights), (2 / np.pi / 400) ** 0.5, rtol=0.02)
    examples = np.array([[1.0, 0, 0, 0], [0.3, 0.3, 0.3, 0.3], [1, 1, 0, 0], [0, 0, 0, 0]])
    assert_allclose(hs.compute_hoyer_sparseness(examples), [1, 0, 2 - 2**0.5, 1], atol=1e-6)
    statistics = hs.compute_activity_statistics(np.array([[0.01, 0.99, 0.2, 0.0], [0.02, 0.98, 0.9, 0.0]]))
    assert (statistics.dead_units, statistics.always_on_units) == (2, 1)
    assert_allclose(statistics.mean_activation, 3.1 / 8, rtol=1e-6)
