"""Pruning of rectified, binomial, spin and Gaussian layers, against SciPy's distributions and enumeration."""

import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import make_random_machine, sigmoid
from scipy import stats
from scipy.special import logsumexp, softmax

import hsrbm_jax as hs
from hsrbm_jax.pruning import METHODS
from hsrbm_jax.pruning.removal import mask_stack

KEY = jax.random.key(0)
VISIBLE = np.random.default_rng(0).integers(0, 5, (60, 2)).astype(np.float32) / 4
EXAMPLES = hs.Cases(VISIBLE, (VISIBLE[:, 0] > 0.5).astype(np.int32))


def make_model(hidden_type):
    return make_random_machine(("binomial", 2), (hidden_type, 3), scale=0.3)


@pytest.mark.parametrize(
    ("hidden_type", "method"),
    [*(("rectified", method) for method in METHODS), *((name, "mdt") for name in ("binomial", "spin", "gaussian"))],
)
def test_removed_units_are_replaced_by_their_mean(hidden_type, method):
    model = make_model(hidden_type)
    weights, visible_bias, hidden_bias = map(np.float64, (model.weights[0], *(units.bias for units in model.layers)))
    logits = 4 * VISIBLE @ weights + hidden_bias
    hidden = {
        "rectified": lambda: stats.truncnorm(-logits, np.inf, logits).mean(),
        "binomial": lambda: 4 * sigmoid(logits),
        "spin": lambda: np.tanh(logits),
        "gaussian": lambda: logits / np.exp(model.layers[1].log_variance),
    }[hidden_type]()

    def compute_visible_means(kept):
        return sigmoid(np.where(kept, hidden, hidden.mean(0)) @ weights.T + visible_bias)

    smaller, selection = hs.prune(KEY, model, EXAMPLES, hs.Pruning(method, keep=2.0))
    assert smaller.sizes == (2, 2)
    assert_allclose(hs.reconstruct(smaller, VISIBLE), compute_visible_means(selection.kept), atol=1e-5)
    if method == "mdt":
        ranks = np.argsort(selection.order)
        errors = [np.square(compute_visible_means(ranks < count) - VISIBLE).mean() for count in range(4)]
        assert_allclose(selection.errors, errors, rtol=1e-4)


@pytest.fixture(scope="module", params=["rectified", "spin", "gaussian"])
def masked_model(request):
    return jax.jit(lambda model: hs.prune(KEY, model, VISIBLE, hs.Pruning("variance", 2.0)).model)(
        make_model(request.param)
    )


def test_masked_model_has_the_partition_function_of_the_shrunk_model(masked_model):
    assert (masked_model.sizes, hs.shrink(masked_model).sizes) == ((2, 3), (2, 2))
    expected = oracles.compute_log_partition(hs.shrink(masked_model))
    assert_allclose(hs.exact_log_partition(masked_model), expected, atol=1e-3)


def test_masked_unit_stays_masked_in_training(masked_model):
    kept = np.asarray(masked_model.layers[1].unpruned_mask)
    trained = hs.fit(KEY, masked_model, VISIBLE, hs.Stage(hs.CrossEntropy(), 0.3, epochs=20)).model
    assert_array_equal(trained.layers[1].unpruned_mask, kept)
    assert_array_equal(np.asarray(trained.weights[0] != masked_model.weights[0]).any(0), kept)
    assert np.isfinite(trained.weights[0]).all()


@pytest.mark.parametrize("hidden_type", ["spin", "gaussian"])
def test_pruning_a_middle_layer_equals_clamping_the_unit_at_its_mean(hidden_type):
    model, kept = make_random_machine(3, (hidden_type, 2), 2, scale=0.5), np.array([True, False])
    log_weights, (_, states, _) = oracles.compute_log_weights(model)
    clamped = log_weights[:, states[:, 1] == 1]
    (masked,) = mask_stack((model,), 0, kept, np.float32([0, 1]))
    shrunk = oracles.compute_log_weights(hs.shrink(masked))[0]
    assert_allclose(softmax(shrunk), softmax(clamped), atol=1e-6)
    assert_allclose(hs.exact_log_partition(masked), logsumexp(shrunk), atol=1e-4)


def test_default_without_labels_selects_greedily_by_explained_variance():
    model = make_random_machine(6, 5)
    model = model.replace(weights=(np.asarray(model.weights[0])[:, [0, 0, 2, 3, 4]],))
    visible = np.random.default_rng(0).integers(0, 2, (200, 6)).astype(np.float32)
    hidden = sigmoid(visible @ model.weights[0] + np.asarray(model.layers[1].bias))
    hidden -= hidden.mean(0)
    expected = []
    for _ in range(3):
        candidates = sorted(set(range(5)) - set(expected))
        expected.append(
            min(candidates, key=lambda unit: np.linalg.lstsq(hidden[:, [*expected, unit]], hidden)[1].sum())
        )
    selection = hs.prune(KEY, model, visible, hs.Pruning(keep=3.0)).selection
    assert selection.order[:3].tolist() == expected
