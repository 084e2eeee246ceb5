"""The up-down algorithm and the untied DBN, against enumeration."""

import itertools

import jax
import numpy as np
import optax
import pytest
from oracles import compute_total_variation, compute_visible_distribution, make_random_machine, sigmoid

import hsrbm_jax as hs

KEY = jax.random.key(0)
STATES = np.array(list(itertools.product([0.0, 1.0], repeat=3)))
ROWS = np.float32(np.repeat(STATES[[1, 6, 7]], [6000, 6000, 4000], axis=0))
TOP, TIED = make_random_machine(3, 2, seed=1), make_random_machine(3, 3, seed=2)
LAYER = hs.DirectedLayer(TIED.layers, TIED.weights, generative_weights=make_random_machine(3, 3, seed=3).weights[0])


def compute_conditionals(weights, bias):
    """The matrix of p(target | source), and the target's means, for each source state."""
    means = sigmoid(STATES @ np.asarray(weights) + np.asarray(bias))
    return np.where(STATES[None] == 1, means[:, None], 1 - means[:, None]).prod(-1), means


def enumerate_network(layer, top):
    """p(h), then the results of `compute_conditionals` for p(v | h) and q(h | v)."""
    down = compute_conditionals(np.transpose(layer.generative_weights), layer.layers[0].bias)
    return compute_visible_distribution(top)[1], down, compute_conditionals(layer.weights[0], layer.layers[1].bias)


def test_one_update_has_the_expected_wake_sleep_and_contrastive_gradients():
    stage = hs.Stage(optimizer=optax.sgd(1.0), sampler=hs.PCD(20), epochs=1, centred=False)
    (layer, top), history = jax.device_get(
        jax.jit(hs.fit_up_down, static_argnums=4)(KEY, (LAYER, TOP), ROWS, stage, len(ROWS))
    )
    prior, (down, visible_means), (up, hidden_means) = enumerate_network(LAYER, TOP)
    wake = np.array([0, 6, 0, 0, 0, 0, 6, 4])[:, None] / 16 * up  # joint probabilities of (v, h)
    sleep = down.T * prior
    visible_errors, hidden_errors = STATES[:, None] - visible_means[None], STATES[None] - hidden_means[:, None]
    top_means = sigmoid(STATES @ np.asarray(TOP.weights[0]) + np.asarray(TOP.layers[1].bias))
    for updated, initial, gradient in [
        (layer.generative_weights, LAYER.generative_weights, np.einsum("vh,vhi,hj->ij", wake, visible_errors, STATES)),
        (layer.layers[0].bias, LAYER.layers[0].bias, np.einsum("vh,vhi->i", wake, visible_errors)),
        (layer.weights[0], LAYER.weights[0], np.einsum("vh,vi,vhj->ij", sleep, STATES, hidden_errors)),
        (layer.layers[1].bias, LAYER.layers[1].bias, np.einsum("vh,vhj->j", sleep, hidden_errors)),
        (top.weights[0], TOP.weights[0], np.einsum("h,hi,hj->ij", wake.sum(0) - prior, STATES, top_means)),
    ]:
        assert np.abs(gradient).max() > 0.06
        np.testing.assert_allclose(updated - np.asarray(initial), gradient, atol=0.015)
    assert history["wake_loss"][0] == pytest.approx(-(wake * np.log(down.T)).sum(), abs=0.04)


def test_the_likelihood_is_the_variational_bound_and_converges_with_more_draws():
    prior, (down, _), (up, _) = enumerate_network(LAYER, TOP)
    bound, exact = (up * np.log(down.T * prior / up)).sum(1), np.log(prior @ down)
    assert (exact - bound).mean() > 0.5
    rows = np.tile(STATES, (200, 1))
    for draws, expected in ((1, bound), (100, exact)):
        result = hs.log_likelihood(KEY, (LAYER, TOP), rows, draws=draws)
        assert result.is_bound
        assert np.mean(np.asarray(result.per_case)) == pytest.approx(expected.mean(), abs=0.1)


def test_a_stored_network_samples_by_generative_weights_and_encodes_by_recognition_weights(tmp_path):
    hs.save(tmp_path / "dbn.safetensors", (LAYER, TOP))
    stack = hs.load(tmp_path / "dbn.safetensors")
    prior, (down, _), (_, hidden_means) = enumerate_network(LAYER, TOP)
    assert compute_total_variation(hs.sample(KEY, stack, 4000, 20).visible, STATES, prior @ down) < 0.03
    np.testing.assert_allclose(hs.hidden_means(stack[0], STATES), hidden_means, atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hs.free_energy(LAYER, STATES), "untied"),
        (lambda: hs.log_partition(KEY, LAYER), "untied"),
        (lambda: hs.gibbs_sweep(KEY, LAYER, (STATES, STATES)), "untied"),
        (lambda: hs.prune(KEY, (LAYER, TOP), STATES, hs.Pruning("variance", keep=2)), "untied"),
        (lambda: hs.fit_up_down(KEY, TOP, STATES, hs.Stage()), "must be a DBN"),
        (lambda: hs.fit_up_down(KEY, (TIED, TOP), STATES * np.nan, hs.Stage()), "missing values"),
        (lambda: hs.fit_up_down(KEY, (TIED, TOP), STATES[:, :2], hs.Stage()), "2 columns"),
    ],
)
def test_unsupported_operations_are_rejected(call, message):
    with pytest.raises(hs.InputError, match=message):
        call()
