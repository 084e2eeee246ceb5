"""The gauge, the scores, the penalty and the temperature, against enumeration and quadrature."""

import collections
import itertools

import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, logsumexp

import hsrbm_jax as hs
from hsrbm_jax import sequences
from hsrbm_jax.sequences.variants import WildType, scan_single_mutants, score_variants

CODES = np.array(list(itertools.product(range(3), repeat=3)))


def make_model(hidden_type):
    size = 1 if hidden_type in ("rectified", "drelu") else 2  # their quadrature grids are fine
    return jax.device_get(oracles.make_random_machine(("categorical", 9, 3), (hidden_type, size), scale=0.4))


def compute_log_probabilities(model):
    """log p of each sequence, with an axis for each site."""
    return np.log(oracles.compute_visible_distribution(model)[1]).reshape(3, 3, 3)


def centre_axes(values):
    return values - values.mean(0, keepdims=True) - values.mean(1, keepdims=True) + values.mean()


@pytest.mark.parametrize("hidden_type", ["bernoulli", "gaussian", "drelu"])
def test_zero_sum_gauge_preserves_the_distribution(hidden_type):
    model = make_model(hidden_type)
    gauged = sequences.apply_zero_sum_gauge(model)
    assert_allclose(gauged.weights[0].reshape(3, 3, -1).sum(1), 0, atol=1e-6)
    assert_allclose(gauged.layers[0].bias.reshape(3, 3).sum(1), 0, atol=1e-6)
    assert_allclose(compute_log_probabilities(gauged), compute_log_probabilities(model), atol=1e-4)


def test_couplings_and_contacts_of_gaussian_units_are_those_of_the_enumerated_potts_model():
    model = make_model("gaussian")
    log_probabilities, couplings = compute_log_probabilities(model), sequences.compute_effective_couplings(model, CODES)
    norms, weights = np.zeros((3, 3)), np.random.default_rng(0).exponential(size=27) ** 3
    roots = np.sqrt([np.bincount(column, weights)[1:] for column in CODES.T])
    # With two residues the weighted norm is their epistasis times a factor for each site.
    site_factors = np.sqrt(roots.prod(1)) / roots.sum(1)
    for first, second in itertools.combinations(range(3), 2):
        expected = centre_axes(log_probabilities.take(0, axis=3 - first - second))
        assert_allclose(couplings[first, :, second], expected, atol=1e-4)
        epistasis = expected[1, 1] + expected[2, 2] - expected[1, 2] - expected[2, 1]
        norms[first, second] = norms[second, first] = abs(epistasis) * site_factors[first] * site_factors[second]
    assert not couplings[1, :, 1].any()
    expected = (norms - np.outer(norms.sum(1) / 2, norms.sum(1) / 2) / (norms.sum() / 6)) * (1 - np.eye(3))
    assert_allclose(sequences.compute_contact_scores(model, CODES, weights, gap_index=0), expected, atol=1e-4)


def test_couplings_of_drelu_units_use_the_conditional_variance_on_the_weighted_sequences():
    model = make_model("drelu")
    log_weights, (_, hidden_states) = oracles.compute_log_weights(model)
    variance = np.cov(hidden_states[:, 0], aweights=np.exp(log_weights[5]), ddof=0)
    filters = model.weights[0].reshape(3, 3) - model.weights[0].reshape(3, 3).mean(1, keepdims=True)
    couplings = sequences.compute_effective_couplings(model, CODES, np.eye(27)[5])
    assert_allclose(couplings[0, :, 2], variance * np.outer(filters[0], filters[2]), rtol=2e-3)


def test_mutation_scores_and_pseudo_likelihoods_match_enumeration():
    model = make_model("drelu")
    log_probabilities = compute_log_probabilities(model)
    ratios = log_probabilities - log_probabilities[1, 0, 2]
    wild_type = WildType(np.array([1, 0, 2]), (24, None, 26), {24: "A", 25: "W", 26: "C"}, "-AC")
    expected = {"A24C": ratios[2, 0, 2], "C26A": ratios[1, 0, 1]}
    assert scan_single_mutants(model, wild_type, wild_type.codes[None]) == pytest.approx(expected, abs=1e-3)
    scores = score_variants(model, wild_type, wild_type.codes[None], ["W25A", "A24C:C26A", "A24*", "wt", "a24-"])
    assert_allclose(scores, [np.nan, ratios[2, 0, 1], np.nan, 0, ratios[0, 0, 2]], atol=1e-3)
    for name, message in (("C24A", "which is A"), ("A9C", "absent"), ("A24C:A24-", "twice"), ("24", "the form")):
        with pytest.raises(hs.InputError, match=message):
            score_variants(model, wild_type, wild_type.codes[None], [name])
    expected = sum(log_softmax(log_probabilities, axis) for axis in range(3)).ravel()
    assert_allclose(sequences.compute_pseudo_likelihoods(model, CODES), expected, atol=1e-3)


def test_scores_in_backgrounds_are_mean_log_ratios_with_the_wild_type_residues_restored():
    model = make_model("drelu")
    log_probabilities, backgrounds = compute_log_probabilities(model), np.array([[2, 1, 0], [0, 2, 1]])
    wild_type = WildType(np.array([1, 0, 2]), (24, None, 26), {24: "A", 26: "C"}, "-AC")
    single = (log_probabilities[2] - log_probabilities[1])[[1, 2], [0, 1]].mean()
    double = (log_probabilities[2, :, 1] - log_probabilities[1, :, 2])[[1, 2]].mean()
    assert scan_single_mutants(model, wild_type, backgrounds)["A24C"] == pytest.approx(single, abs=1e-3)
    assert_allclose(score_variants(model, wild_type, backgrounds, ["A24C", "A24C:C26A"]), [single, double], atol=1e-3)


def test_backgrounds_are_the_nearest_sequences_in_proportion_to_their_weights():
    wild_type, family = np.zeros(3, np.uint8), np.array([[2, 2, 2], [1, np.nan, 0], [0, 0, 1], [0, 0, 2]])

    def count_backgrounds(homolog_count):
        rows = sequences.select_backgrounds(wild_type, family, [8, 8, 2, 6], homolog_count)
        return collections.Counter("".join(map(str, row)) for row in rows)

    assert count_backgrounds(0) == {"000": 1}
    assert count_backgrounds(1) == {"000": 16, "001": 4, "002": 12}
    assert count_backgrounds(99) == {"000": 8, "001": 2, "002": 6, "100": 8, "222": 8}
    with pytest.raises(hs.InputError, match="do not match a wild_type"):
        sequences.select_backgrounds(wild_type, family[:, :2])


@pytest.mark.parametrize("hidden_type", ["bernoulli", "spin", "gaussian", "rectified", "drelu"])
def test_temperature_divides_the_joint_energy(hidden_type):
    model = make_model(hidden_type)
    expected = log_softmax(logsumexp(oracles.compute_log_weights(model)[0] / 0.7, axis=1))
    assert_allclose(compute_log_probabilities(sequences.apply_temperature(model, 0.7)).ravel(), expected, atol=3e-3)


def test_squared_l1_has_its_closed_form():
    weights = np.float32([[1, -2], [-3, 0], [0, 1]])
    for units, expected in ((hs.make_units("drelu", 2), (16 + 9) / 6), (hs.gaussian(np.zeros(2), 4.0), (4 + 2.25) / 6)):
        assert sequences.SquaredL1()(hs.Activity(None, units, weights, None, None, None)) == pytest.approx(expected)


def test_other_models_and_invalid_codes_are_rejected():
    with pytest.raises(hs.InputError, match="needs categorical visible units"):
        sequences.apply_zero_sum_gauge(oracles.make_random_machine(4, 2))
    for wild_type, message in (([0, 1, 3], "indices from 0 to 2"), ([0, 1], r"shape \(3,\)")):
        with pytest.raises(hs.InputError, match=message):
            sequences.compute_mutation_scores(make_model("drelu"), wild_type)
