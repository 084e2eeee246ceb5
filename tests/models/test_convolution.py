"""The convolutional RBM against enumeration, and against a dense matrix that is built with loops."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose
from scipy.signal import correlate
from scipy.special import logsumexp, softmax
from scipy.stats import chisquare

import hsrbm_jax as hs
from hsrbm_jax.evaluation.row_sampling import sample_rows
from hsrbm_jax.models import pooling
from hsrbm_jax.models.couplings import convolution
from hsrbm_jax.random_bits import make_fast_key
from hsrbm_jax.sampling.unpooling import unpool_states
from hsrbm_jax.sparsity.penalties import Activity
from hsrbm_jax.training import gradient as gradients

KEY = make_fast_key(jax.random.key(0))


def make_normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def build_basis(coupling, filter_count):
    """The dense matrix of each kernel entry, with shape (*kernel.shape, visible, hidden)."""
    kernel_shape = *coupling.filter_shape, coupling.image_shape[2], filter_count
    basis = np.zeros((*kernel_shape, *coupling.image_shape, *coupling.map_shape, filter_count))
    for i, j, channel, index, row, column in np.ndindex(*kernel_shape, *coupling.map_shape):
        if row + i < coupling.image_shape[0] and column + j < coupling.image_shape[1]:
            basis[i, j, channel, index, row + i, column + j, channel, row, column, index] = 1
    return basis.reshape(*kernel_shape, np.prod(coupling.image_shape), -1)


def build_matrix(model):
    return np.tensordot(model.weights[0], build_basis(model.couplings[0], model.feature_counts[1]), 4)


def build_model(image_shape, filter_size, pool_size, filter_count=2):
    coupling = hs.Convolution.from_sizes(image_shape, filter_size, pool_size)
    hidden = hs.MaxPooled(make_normal(1, filter_count) - 1, coupling.pooled_shape, coupling.pool_shape)
    kernel = make_normal(2, *coupling.filter_shape, coupling.image_shape[2], filter_count)
    return hs.Machine(
        (hs.Bernoulli(make_normal(3, np.prod(image_shape)) / 2), hidden), (kernel,), None, False, (coupling,)
    )


# Maps of 2 × 3 are padded to two blocks of 2 × 2, which have 5⁴ states with two filters.
MODEL = build_model((3, 4), 2, 2)
BLOCKS = np.arange(16).reshape(2, 2, 2, 2).transpose(1, 3, 0, 2).reshape(4, 4)
VISIBLE = np.array(list(itertools.product([0, 1], repeat=12)), np.float32)
HIDDEN = np.array([np.eye(17)[list(on)].sum(0)[:16] for on in itertools.product(*np.c_[BLOCKS, [16] * 4])], np.float32)
POOLED = HIDDEN[:, BLOCKS].sum(2)
LOG_WEIGHTS = (
    (VISIBLE @ MODEL.layers[0].bias)[:, None]
    + HIDDEN @ np.tile(MODEL.layers[1].bias, 8)
    + VISIBLE @ build_matrix(MODEL) @ HIDDEN.T
)
ROWS = [5, 1234, 2900, 4095]


@pytest.mark.parametrize(
    ("image_shape", "filter_size", "pool_size"),
    [((5, 9, 3), 3, 2), ((4, 5, 9), 2, 3), ((13,), 4, 3), ((1, 6, 2), 6, 2)],
    ids=["colour", "many channels", "signal", "one position"],
)
def test_projections_equal_those_of_the_dense_matrix(image_shape, filter_size, pool_size):
    model = build_model(image_shape, filter_size, pool_size)
    (coupling,), (kernel,), matrix = model.couplings, model.weights, build_matrix(model)
    below, above = (make_normal(size, 3, size) for size in model.sizes)
    up, down, statistics = jax.jit(
        lambda: (
            coupling.project_up(kernel, below),
            coupling.project_down(kernel, above),
            coupling.compute_statistics(kernel, below, above),
        )
    )()
    assert_allclose(up, below @ matrix, atol=1e-4)
    assert_allclose(down, above @ matrix.T, atol=1e-4)
    assert_allclose(statistics, np.tensordot(build_basis(coupling, 2), below.T @ above, 2), atol=1e-4)


def test_the_native_convolution_of_accelerators_equals_the_patch_product():
    arguments = make_normal(0, 3, 21, 2, 4), make_normal(1, 2, 5, 33, 2)
    native, patches = (
        jax.jit(each)(*arguments) for each in (convolution._convolve_natively, convolution._convolve_patches)
    )
    assert_allclose(native, patches, atol=1e-4)


def test_conditionals_pooling_and_free_energy_match_enumeration():
    posterior = softmax(LOG_WEIGHTS[ROWS], 1)
    assert_allclose(hs.hidden_means(MODEL, VISIBLE[ROWS]), posterior @ HIDDEN, atol=1e-5)
    assert_allclose(hs.encode(MODEL, VISIBLE[ROWS]), posterior @ POOLED, atol=1e-5)
    assert_allclose(
        hs.compute_activations(jax.jit(lambda: hs.unroll(MODEL, 2))(), VISIBLE[ROWS])[0], posterior @ POOLED, atol=1e-5
    )
    assert_allclose(jax.jit(hs.visible_means)(MODEL, HIDDEN), softmax(LOG_WEIGHTS, 0).T @ VISIBLE, atol=1e-5)
    assert_allclose(hs.free_energy(MODEL, VISIBLE[ROWS]), -logsumexp(LOG_WEIGHTS[ROWS], 1), atol=1e-5)
    assert_allclose(hs.exact_log_partition(MODEL), logsumexp(LOG_WEIGHTS), rtol=1e-5)


def test_extreme_inputs_give_finite_results():
    units, inputs = MODEL.layers[1], 1e4 * make_normal(0, 3, 16)
    assert all(
        np.isfinite(part).all() for part in jax.jit(lambda: (units.mean(inputs), units.log_normalizer(inputs)))()
    )


@pytest.mark.optimized
def test_samples_have_the_enumerated_conditionals():
    units, inputs = MODEL.layers[1], np.tile(np.float32(VISIBLE[ROWS[:1]] @ build_matrix(MODEL)), (40_000, 1))
    samples = np.asarray(jax.jit(units.sample)(KEY, inputs))
    assert samples[:, BLOCKS].sum(2).max() == 1
    sample_codes, state_codes = (np.int32(states @ 2 ** np.arange(16)) for states in (samples, HIDDEN))
    counts = np.bincount(sample_codes, minlength=2**16)[state_codes]
    assert chisquare(counts, len(samples) * softmax(LOG_WEIGHTS[ROWS[0]])).pvalue > 1e-3
    rows = np.array([7, 300])
    assert_allclose(jax.jit(lambda: sample_rows(units.sample, KEY, inputs[rows], rows))(), samples[rows])


@pytest.mark.optimized
def test_unpooling_samples_the_maps_given_the_pooling_units():
    model, outputs = MODEL.replace(weights=(MODEL.weights[0] / 2,)), np.float32([1, 0, 1, 1])
    log_weights = LOG_WEIGHTS - VISIBLE @ build_matrix(model) @ HIDDEN.T
    expected = softmax(np.where((outputs == POOLED).all(1), logsumexp(log_weights, 0), -np.inf)) @ HIDDEN
    assert_allclose(jax.jit(unpool_states)(KEY, model, np.tile(outputs, (4000, 1))).mean(0), expected, atol=0.03)
    assert_allclose(jax.jit(pooling.unpool_means)(model, outputs[None])[0], expected, atol=0.1)


def test_gradient_with_exact_model_statistics_is_that_of_the_log_likelihood():
    data, joint = VISIBLE[ROWS], softmax(LOG_WEIGHTS)
    hidden = softmax(LOG_WEIGHTS[ROWS], 1) @ HIDDEN

    @jax.jit
    def compute_expected_gradient(probabilities):
        def compute_gradient(visible):
            states = (hs.mean_field(MODEL, rows).means for rows in (data, visible[None]))
            return gradients.compute_contrastive_gradient(MODEL, *states)

        return jax.tree.map(lambda leaf: jnp.tensordot(probabilities, leaf, 1), jax.lax.map(compute_gradient, VISIBLE))

    (visible_units, hidden_units), (kernel,) = compute_expected_gradient(joint.sum(1))
    correlations = VISIBLE.T @ joint @ HIDDEN - data.T @ hidden / len(data)
    assert_allclose(kernel, np.tensordot(build_basis(MODEL.couplings[0], 2), correlations, 2), atol=1e-4)
    assert_allclose(visible_units.bias, joint.sum(1) @ VISIBLE - data.mean(0), atol=1e-4)
    assert_allclose(hidden_units.bias, (joint.sum(0) @ HIDDEN - hidden.mean(0)).reshape(-1, 2).sum(0), atol=1e-4)


def test_without_pooling_a_gaussian_machine_equals_the_dense_one():
    model, data = build_model((3, 4, 2), 2, 1), make_normal(0, 5, 24)
    log_variance = np.tile(np.float32([0.3, -0.4]), 12)
    visible = hs.StationaryGaussian(model.layers[0].bias, log_variance, log_variance - 3, 2)
    model = model.replace(layers=(visible, model.layers[1]))
    dense = hs.rbm(build_matrix(model), visible, np.tile(model.layers[1].bias, 6))

    @jax.jit
    def evaluate_model(model):
        features = hs.compute_activations(hs.unroll(model, 2), data)[0]
        return hs.free_energy(model, data), hs.reconstruct(model, data), hs.gibbs_chain(KEY, model, data, 1), features

    assert_allclose(*(ravel_pytree(evaluate_model(each))[0] for each in (model, dense)), atol=1e-4)
    updated = jax.jit(visible.constrain)(dataclasses.replace(visible, log_variance=make_normal(1, 24)))
    assert_allclose(updated.log_variance, np.tile(make_normal(1, 12, 2).mean(0), 12), atol=1e-6)


def test_centring_is_the_transpose_of_uncentring():
    """Centring is a linear reparametrisation, so a gradient's inner product with an update must not change."""
    offsets = tuple(make_normal(size, size) for size in MODEL.sizes)
    flat, unflatten = ravel_pytree(MODEL.parameters)

    @jax.jit
    def compute_products(gradient, update):
        centred = gradients.centre_gradient(unflatten(gradient), offsets, None, MODEL.couplings)
        uncentred = gradients.uncentre_updates(MODEL, unflatten(update), offsets)
        return ravel_pytree(centred)[0] @ update, gradient @ ravel_pytree(uncentred)[0], gradient @ update

    first, second, plain = compute_products(*make_normal(0, 2, len(flat)))
    assert_allclose(first, second, rtol=1e-5)
    assert abs(first - plain) > 0.1


def test_large_batches_are_encoded_in_blocks(monkeypatch):
    monkeypatch.setattr(pooling, "_MAX_BLOCK_ELEMENTS", 3 * 16)
    assert "scan" in str(jax.make_jaxpr(hs.encode)(MODEL, VISIBLE[:7]))
    assert_allclose(hs.encode(MODEL, VISIBLE[:7]), softmax(LOG_WEIGHTS[:7], 1) @ POOLED, atol=1e-5)


def test_similarity_is_the_largest_cosine_over_shifts():
    kernel = make_normal(0, 4, 5, 2, 4)
    kernel[2:, :, :, 0] = kernel[:, 3:, :, 0] = 0
    kernel[..., 3] = 3 * np.roll(kernel[..., 0], (1, 2), (0, 1))
    filters = np.moveaxis(kernel / np.sqrt(np.square(kernel).sum((0, 1, 2))), 3, 0)
    expected = np.array([[correlate(first, second)[..., 1].max() for second in filters] for first in filters])
    activity = Activity(make_normal(1, 50, 4), hs.Bernoulli(np.zeros(4, np.float32)), kernel, None, None, KEY)
    cosines, groups, cosine_penalty, collapse_penalty = jax.jit(
        lambda: (
            hs.compute_cosines(kernel),
            hs.SimilarityGroups(0.9)(KEY, kernel),
            hs.CosinePenalty()(activity),
            hs.CollapsePenalty()(activity),
        )
    )()
    assert_allclose(cosines, expected, atol=1e-5)
    assert groups.tolist() == [0, 1, 2, 0]
    assert_allclose(cosine_penalty, (np.square(expected).sum() - 4) / 4, rtol=1e-4)
    assert_allclose(collapse_penalty, 2 * 0.25**2, rtol=1e-4)


def test_every_penalty_acts_on_the_pooling_units():
    inputs, groups = np.float32(VISIBLE[ROWS] @ build_matrix(MODEL)), np.zeros(2, np.int32)
    activity = Activity(inputs, MODEL.layers[1], MODEL.weights[0], groups, np.full(16, 0.2, np.float32), KEY)
    penalties = [hs.GroupNorm(), hs.SquaredError(), hs.CrossEntropy(), hs.RunningCrossEntropy(), hs.MixedNorm()]
    penalties += [hs.CosinePenalty(), hs.CollapsePenalty(0.1), hs.SaturationPenalty()]
    results = jax.jit(lambda: [gradients.compute_penalty_gradient(penalty, 1.0, activity) for penalty in penalties])()
    for result in results:
        assert 0 < sum(np.abs(leaf).sum() for leaf in jax.tree.leaves(result)) < np.inf

    def compute_group_norm(values):
        masses = np.exp(values + np.tile(MODEL.layers[1].bias, 8))[:, BLOCKS].sum(2)
        return np.linalg.norm((masses / (1 + masses)).reshape(4, 2, 2), axis=2).sum(1).mean()

    step = 1e-5 * np.float64(make_normal(0, 4, 16))
    expected = (compute_group_norm(inputs + step) - compute_group_norm(inputs - step)) / 2
    assert_allclose((np.asarray(results[0].inputs) * step).sum(), expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 4, 6), {}, "a filter of 5 × 5 is larger than its input of 4 × 6"),
        ((2, 24), {}, "the data have no image shape"),
        ((2, 24), {"image_shape": (6, 6)}, "does not match the data's 24 columns"),
        ((2, 6, 6), {"pool_size": 0}, "pool_size must be"),
    ],
)
def test_invalid_geometry_is_rejected(shape, options, message):
    with pytest.raises(hs.InputError, match=message):
        hs.init_convolutional_rbm(KEY, np.zeros(shape), 2, 5, **options)
