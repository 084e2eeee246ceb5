import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from oracles import make_random_machine, sigmoid
from sklearn.feature_selection import f_classif

import hsrbm_jax as hs

KEY = jax.random.key(0)
VISIBLE = np.random.default_rng(0).random((200, 6)).astype(np.float32)
EXAMPLES = hs.Cases(VISIBLE, (VISIBLE[:, 0] * 3).astype(np.int32))


def make_unit_constant(model, layer):
    """Unit 1 of that hidden layer gets zero weights from below, and in a DBM a saturating bias."""
    if isinstance(model, tuple):
        return tuple(make_unit_constant(rbm, 0) if index == layer else rbm for index, rbm in enumerate(model))
    layers, weights = list(model.layers), list(model.weights)
    weights[layer] = weights[layer].at[:, 1].set(0)
    if model.depth > 1:
        layers[layer + 1] = layers[layer + 1].with_bias(layers[layer + 1].bias.at[1].set(40))
    return model.with_parameters((tuple(layers), tuple(weights)))


def build_network(model):
    network = hs.unroll(model, 3)
    return network.replace(
        head={"kernel": jnp.float32(np.random.default_rng(1).normal(size=(4, 3))), "bias": jnp.zeros(3)}
    )


MODELS = {
    "dbn": (make_random_machine(6, 5), make_random_machine(5, 4, seed=1)),
    "dbm": make_random_machine(6, 5, 4, scale=0.4),
}


@pytest.mark.slow
@pytest.mark.parametrize("layer", [0, 1])
@pytest.mark.parametrize("model_type", MODELS)
def test_removing_a_constant_unit_changes_no_prediction(model_type, layer):
    model = make_unit_constant(MODELS[model_type], layer)
    network, plan = build_network(model), hs.Pruning("fisher", keep=4.0 - layer)
    smaller, selection = hs.prune(KEY, network, EXAMPLES, plan, layer)
    assert np.flatnonzero(~selection.kept).tolist() == [1]
    assert smaller.layers[layer].size == 4 - layer
    assert_allclose(hs.predict(smaller, VISIBLE), hs.predict(network, VISIBLE), atol=1e-4)
    features = np.asarray(hs.encode(model, VISIBLE))
    expected = np.delete(features, 1, axis=1) if layer else features
    assert_allclose(hs.encode(hs.prune(KEY, model, EXAMPLES, plan, layer).model, VISIBLE), expected, atol=1e-4)


def test_conditional_selection_removes_a_duplicate_without_changing_predictions():
    weights = np.random.default_rng(2).normal(size=(6, 4)) * 0.3
    weights[0, :2], weights[1:, :2] = 6, 0
    network = build_network(hs.rbm(weights, np.zeros(6), np.array([-3.0, -3, 0, 0])))
    assert hs.prune(KEY, network, EXAMPLES, hs.Pruning("fisher", keep=3.0)).selection.kept[:2].all()
    smaller, selection = hs.prune(KEY, network, EXAMPLES, hs.Pruning("conditional", keep=3.0))
    assert selection.kept[:2].sum() == 1
    assert_allclose(hs.predict(smaller, VISIBLE), hs.predict(network, VISIBLE), atol=1e-3)


def test_conditional_selection_matches_explicit_regression():
    model = make_random_machine(6, 5)
    residual, order = np.asarray(hs.encode(model, VISIBLE), float), []
    residual -= residual.mean(0)
    for _ in range(5):
        remaining = [unit for unit in range(5) if unit not in order]
        order.append(remaining[f_classif(residual[:, remaining], EXAMPLES.targets)[0].argmax()])
        chosen = residual[:, order[-1]]
        residual = residual - np.outer(chosen, chosen @ residual / (chosen @ chosen))
    assert hs.prune(KEY, model, EXAMPLES, hs.Pruning("conditional", keep=2.0)).selection.order.tolist() == order


def test_the_mdt_curve_matches_its_definition(digits):
    examples = hs.Cases(*digits)
    model = hs.fit(KEY, hs.init_rbm(KEY, examples, 10), examples, hs.Stage(epochs=50)).model
    smaller, selection = hs.prune(KEY, model, examples, hs.Pruning("mdt", gamma=1.0))
    hidden, ranks = np.asarray(hs.encode(model, digits[0])), np.argsort(selection.order)
    truncated = [np.where(ranks < k, hidden, hidden.mean(0)) for k in range(11)]
    errors = np.array(
        [
            ((sigmoid(h @ np.asarray(model.weights[0]).T + np.asarray(model.layers[0].bias)) - digits[0]) ** 2).mean()
            for h in truncated
        ]
    )
    expected_mdf = (errors - errors[-1]) / (errors[0] - errors[-1]) + np.arange(11) / 10
    assert_allclose(selection.errors, errors, rtol=1e-4)
    assert_allclose(selection.mdf, expected_mdf, atol=1e-3)
    assert smaller.sizes[1] == 1 + expected_mdf[1:].argmin()
    reconstruction = np.asarray(hs.reconstruct(smaller, digits[0]))
    assert_allclose(((reconstruction - digits[0]) ** 2).mean(), errors[smaller.sizes[1]], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mdt", "conditional", "variance", "laplacian", "random"])
def test_masking_under_vmap_equals_shrinking(method):
    stack, network = MODELS["dbn"], build_network(MODELS["dbn"])

    def prune_network(keep):
        return hs.prune(KEY, network, EXAMPLES, hs.Pruning(method, keep), classes=3, pretrained=stack).model

    masked = jax.device_get(jax.jit(jax.vmap(prune_network))(np.float32([0.4, 3.0])))
    for index, (keep, size) in enumerate([(0.4, 2), (3.0, 3)]):
        masked_network, small = jax.tree.map(lambda leaf, index=index: leaf[index], masked), prune_network(keep)
        assert (masked_network.layers[0].size, hs.shrink(masked_network).layers[0].size, small.layers[0].size) == (
            5,
            size,
            size,
        )
        assert_allclose(hs.predict(masked_network, VISIBLE), hs.predict(small, VISIBLE), atol=1e-5)


@pytest.mark.slow
def test_masked_model_keeps_its_partition_function_and_its_mask_in_training():
    masked = jax.jit(lambda model: hs.prune(KEY, model, VISIBLE, hs.Pruning("variance", 3.0)).model)(
        make_random_machine(6, 5)
    )
    exact = oracles.compute_log_partition(hs.shrink(masked))
    assert_allclose(hs.log_partition(KEY, masked).log_z, exact, atol=1e-4)
    assert_allclose(hs.log_partition(KEY, masked, VISIBLE, hs.Annealing(400, 300)).log_z, exact, atol=0.04)
    assert hs.shrink(hs.fit(KEY, masked, VISIBLE, hs.hybrid_recipe(20)).model).sizes == (6, 3)


@pytest.mark.slow
def test_tolerance_selects_the_minimum_size(digits):
    examples = hs.Cases(*digits)
    network = hs.init_network(KEY, 64, [hs.make_units("bernoulli", 40)], 10)
    network = hs.finetune(KEY, network, examples, hs.FineTuning(hs.Optimizer(0.03), 20)).network

    def compute_error(model):
        return (np.asarray(hs.predict(model, digits[0])).argmax(1) != digits[1]).mean()

    smaller = hs.prune(KEY, network, examples, hs.Pruning("conditional", tolerance=0.02), validation=examples).model
    assert smaller.layers[0].size < 30
    assert compute_error(smaller) <= compute_error(network) + 0.02
    too_small = hs.prune(KEY, network, examples, hs.Pruning("conditional", smaller.layers[0].size - 2.0)).model
    assert compute_error(too_small) > compute_error(network) + 0.02


@pytest.mark.parametrize(
    ("data", "plan", "message"),
    [
        (VISIBLE, hs.Pruning("mdt"), "needs labels"),
        (EXAMPLES, hs.Pruning("fisher", keep=9.0), "keep=9 exceeds the 5 unpruned units of layer 0"),
        (EXAMPLES, hs.Pruning("fisher", tolerance=0.1), "validation data"),
        (EXAMPLES, hs.Pruning("best"), "must be one of"),
    ],
)
def test_invalid_plans_are_rejected(data, plan, message):
    with pytest.raises(hs.InputError, match=message):
        hs.prune(KEY, make_random_machine(6, 5), data, plan)
