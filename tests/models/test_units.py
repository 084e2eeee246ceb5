"""The contract of `Units`, against enumeration or quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import make_random_machine
from scipy import special, stats

import hsrbm_jax as hs
from hsrbm_jax.models.units import UNIT_TYPES

KEY = jax.random.key(0)
INPUTS = np.array([[0.0, 0.0], [0.8, -1.5]], np.float32)
SAMPLE_COUNT = 100_000
ROWS = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)


class Counts(hs.Bernoulli):
    """A user-defined discrete type that cannot be enumerated."""

    state_count = None

    def mean(self, inputs):
        return 4 * super().mean(inputs)


@pytest.mark.parametrize("unit_type", UNIT_TYPES)
def test_units_match_enumeration_or_quadrature(unit_type):
    units = make_random_machine((unit_type, 2, 2)).layers[0]
    states, volume = oracles.enumerate_layer_states(units)
    energies, scaled_states = oracles.compute_layer_terms(units, states)
    log_weights = INPUTS @ scaled_states.T - energies
    probabilities = special.softmax(log_weights, axis=1)
    means = probabilities @ states
    variances = probabilities @ states**2 - means**2

    @jax.jit
    def evaluate_units(units, states):
        samples = units.sample(KEY, jnp.repeat(INPUTS, SAMPLE_COUNT, 0)).reshape(2, SAMPLE_COUNT, 2)
        return {
            "energy": units.energy(states),
            "scaled_states": units.scale_states(states),
            "log_normalizer": units.log_normalizer(INPUTS),
            "mean": units.mean(INPUTS),
            "samples": samples,
            "matched_mean": units.matching(samples[1]).mean(INPUTS)[0],
        }

    actual = jax.tree.map(np.asarray, evaluate_units(units, np.float32(states)))
    assert_allclose(actual["energy"], energies, rtol=1e-5, atol=1e-5)
    assert_allclose(actual["scaled_states"], scaled_states, rtol=1e-5)
    assert_allclose(actual["log_normalizer"], special.logsumexp(log_weights, axis=1) + np.log(volume), atol=1e-3)
    assert_allclose(actual["mean"], means, atol=1e-3)
    assert_allclose(actual["samples"].mean(1), means, atol=0.03)
    assert_allclose(actual["samples"].var(1), variances, rtol=0.07)
    # Rectified.matching inverts the mean only approximately.
    assert_allclose(actual["matched_mean"], means[1], atol=0.03, rtol=0.25 * (unit_type == "rectified"))

    assert units.is_continuous == (volume != 1)
    assert units.is_binary == (unit_type in ("bernoulli", "spin"))
    assert units.has_sigmoid_mean == (unit_type in ("bernoulli", "binomial"))
    if not units.is_continuous:
        assert sorted(units.states(np.arange(units.state_count)).tolist()) == sorted(states.tolist())
    if units.is_binary:
        assert_array_equal(states + units.compute_flip_delta(states), states[::-1])


@pytest.mark.parametrize("trials", [1, 3, 8, 64])
def test_binomial_samples_have_the_probabilities_of_scipy(trials):
    logits = np.float32([-1e6, -2, 0.3, 4, 100])
    samples = jax.jit(hs.Binomial.sample)(hs.Binomial(logits, trials), KEY, np.zeros((SAMPLE_COUNT, 5), np.float32))
    counts = np.round(trials * np.asarray(samples)).astype(int)
    frequencies = [np.bincount(column, minlength=trials + 1) / SAMPLE_COUNT for column in counts.T]
    expected = stats.binom.pmf(np.arange(trials + 1)[None], trials, special.expit(logits.astype(float))[:, None])
    assert_allclose(frequencies, expected, atol=0.006)


@pytest.mark.parametrize("trials", [0, 2.5, 257])
def test_invalid_trials_are_rejected(trials):
    with pytest.raises(hs.InputError, match="trials must be"):
        hs.rbm(np.zeros((2, 1)), hs.Binomial(np.zeros(2), trials), np.zeros(1))


def test_a_discrete_subclass_without_enumeration_is_neither_continuous_nor_binary():
    units = Counts(np.zeros(2))
    assert (units.is_continuous, units.is_binary, units.has_sigmoid_mean) == (False, False, False)


@pytest.mark.parametrize("unit_type", [hs.Bernoulli, hs.Binomial, hs.Rectified, hs.Spin, hs.gaussian])
def test_a_masked_unit_is_a_point_mass_at_zero(unit_type):
    units, kept = unit_type(np.zeros(2, np.float32)), np.array([True, False])

    @jax.jit
    def evaluate_masked(units):
        masked = units.mask_units(kept)
        masks = masked.constrain(units).unpruned_mask, masked.matching(masked.mean(INPUTS)).unpruned_mask
        remaining = unit_type(units.bias[:1])
        normalizers = masked.log_normalizer(INPUTS), remaining.log_normalizer(INPUTS[:, :1])
        return masked.mean(INPUTS), masked.sample(KEY, INPUTS), units.mean(INPUTS), masks, normalizers

    means, samples, unmasked_means, masks, normalizers = jax.device_get(evaluate_masked(units))
    assert_allclose(means, unmasked_means * kept, rtol=1e-6)
    assert not samples[:, 1].any()
    assert_array_equal(masks, [kept, kept])
    assert_allclose(*normalizers, rtol=1e-6)


def test_categorical_units_cannot_be_masked():
    with pytest.raises(hs.InputError, match="Categorical units cannot be pruned"):
        hs.Categorical(np.zeros(2), 2).mask_units(np.array([True, False]))


def test_select_units_slices_only_the_per_unit_parameters():
    units = hs.Gaussian(np.arange(3.0), np.arange(3.0) + 3, log_floor=np.array(-1.0))
    selected = units.select_units(np.array([True, False, True]))
    assert [leaf.tolist() for leaf in jax.tree.leaves(selected)] == [[0, 2], [3, 5], -1]


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning:scipy")  # from the unused skewness
def test_rectified_units_are_truncated_normals_at_extreme_logits():
    logits = np.array([-1000, -30, -10.01, -9.99, -3, 0, 3, 1000], np.float32)
    units, expected = hs.Rectified(logits), stats.truncnorm(-logits.astype(float), np.inf, logits).mean()
    inputs = np.zeros((1, 8), np.float32)
    assert_allclose(jax.jit(hs.Rectified.mean)(units, inputs)[0], expected, rtol=5e-3)
    samples = jax.jit(hs.Rectified.sample)(units, KEY, np.zeros((40_000, 8), np.float32))
    assert_allclose(np.asarray(samples).mean(0), expected, rtol=0.03)
    gradient = jax.jit(jax.grad(lambda inputs: units.mean(inputs).sum() + units.log_normalizer(inputs).sum()))(inputs)
    assert np.isfinite(gradient).all()


def test_drelu_units_learn_their_shape_and_can_be_masked():
    units = hs.make_units("drelu", 2).mask_units(np.array([True, False]))
    updated = units.constrain(jax.tree.map(np.ones_like, units))
    assert (updated.threshold[0], updated.asymmetry[0], updated.unpruned_mask.tolist()) == (1, 1, [True, False])
    means, log_normalizers = jax.jit(lambda units: (units.mean(INPUTS), units.log_normalizer(INPUTS)))(units)
    assert_allclose(means, INPUTS * [[1, 0]], atol=1e-5)  # the unit starts as N(I, 1)
    assert_allclose(log_normalizers, INPUTS[:, 0] ** 2 / 2 + np.log(2 * np.pi) / 2, atol=1e-5)


def test_rectified_saturation_means_are_those_of_the_normal_quantiles():
    logits = stats.norm.ppf([0.05, 0.95])
    expected = stats.truncnorm(-logits, np.inf, logits).mean()
    assert_allclose(hs.Rectified(np.zeros(1)).saturation_means, expected, atol=1e-3)


def test_a_gaussian_unit_with_a_large_negative_mean_is_not_masked():
    offset_model, model = (hs.init_rbm(KEY, ROWS + offset, 4, "gaussian") for offset in ([0, -1e6, 0], 0.0))
    assert offset_model.layers[0].unpruned_mask.all()
    assert (offset_model.weights[0] == model.weights[0]).all()
    assert hs.shrink(offset_model).sizes == (3, 4)


def test_gaussian_samples_have_the_variance_of_their_units():
    model = hs.rbm(np.zeros((2, 3)), hs.gaussian(jnp.zeros(2), variance=4.0), np.zeros(3))
    assert_allclose(np.var(np.asarray(hs.gibbs_chain(KEY, model, np.zeros((SAMPLE_COUNT, 2)), 1)), 0), 4, rtol=0.04)
