import functools
import itertools
import tracemalloc

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import linregress

from hsrbm_jax.errors import InputError
from hsrbm_jax.evaluation.samples import compute_sample_metrics


def draw_correlated_rows(seed, row_count, column_count):
    loadings = np.random.default_rng(0).normal(size=(2, column_count))
    generator = np.random.default_rng(seed)
    return generator.normal(size=(row_count, 2)) @ loadings + generator.normal(size=(row_count, column_count))


def regress_pair_covariances(samples, data, categories=1):
    pairs = [(i, j) for i, j in itertools.combinations(range(data.shape[1]), 2) if i // categories != j // categories]
    result = linregress(*([covariances[pair] for pair in pairs] for covariances in (np.cov(data.T), np.cov(samples.T))))
    return result.rvalue, result.slope


def get_regression(metrics):
    return metrics["sample_covariance_correlation"], metrics["sample_covariance_slope"]


@pytest.mark.parametrize("column_count", [6, 60])
def test_moments_match_explicit_covariances_with_constant_columns(column_count):
    samples, data = 0.7 * draw_correlated_rows(1, 25, column_count), draw_correlated_rows(2, 40, column_count)
    samples[:, 0], data[:, :2] = 0.1, 0.1
    metrics = compute_sample_metrics(samples + 1e6, data + 1e6)
    assert get_regression(metrics) == pytest.approx(regress_pair_covariances(samples, data))
    expected_error = np.linalg.norm(samples.mean(0) - data.mean(0)) / column_count**0.5
    assert metrics["sample_mean_error"] == pytest.approx(expected_error)


@pytest.mark.parametrize("site_count", [4, 30])
def test_pairs_within_a_one_hot_site_are_excluded(site_count):
    samples, data = (
        np.eye(3, dtype=np.uint8)[np.digitize(draw_correlated_rows(seed, 40, site_count), [-1, 1])].reshape(40, -1)
        for seed in (1, 2)
    )
    metrics = compute_sample_metrics(samples, data, categories=3)
    assert get_regression(metrics) == pytest.approx(regress_pair_covariances(samples, data, 3))


@pytest.mark.parametrize("column_count", [5, 50])
def test_degenerate_covariances_give_zero_for_samples_and_nan_for_data(column_count):
    varying, constant = draw_correlated_rows(1, 21, column_count), np.full((21, column_count), 0.1)
    constant[:, 0] = varying[:, 0]
    assert get_regression(compute_sample_metrics(constant, varying)) == pytest.approx((0, 0))
    assert np.isnan(get_regression(compute_sample_metrics(varying, constant))).all()


@pytest.mark.parametrize("column_count", [1, 2])
def test_fewer_than_two_pairs_have_no_regression(column_count):
    metrics = compute_sample_metrics(*(draw_correlated_rows(seed, 9, column_count) for seed in (1, 2)))
    assert np.isnan(get_regression(metrics)).all()


def test_adversarial_accuracy_matches_its_definition():
    samples, data = draw_correlated_rows(1, 50, 4) + 1, draw_correlated_rows(2, 50, 4)
    expected = np.mean(
        [
            cdist(rows, others).min(1) > np.sort(cdist(rows, rows), axis=1)[:, 1]
            for rows, others in ((samples, data), (data, samples))
        ]
    )
    assert compute_sample_metrics(samples, data)["sample_adversarial_accuracy"] == pytest.approx(expected)
    assert compute_sample_metrics(data, data)["sample_adversarial_accuracy"] == 0
    assert compute_sample_metrics(data + 100, data)["sample_adversarial_accuracy"] == 1


@pytest.mark.parametrize("column_count", [1, 3, 12])
def test_adversarial_accuracy_is_one_half_for_one_discrete_distribution(column_count):
    bits = np.random.default_rng(0).random((2000, column_count)) < 0.2
    metrics = compute_sample_metrics(bits[:600], bits[600:])
    assert metrics["sample_adversarial_accuracy"] == pytest.approx(0.5, abs=0.03)


def test_adversarial_accuracy_detects_other_frequencies_of_the_same_states():
    samples, data = (np.arange(500)[:, None] < count for count in (50, 450))
    expected = 0.9 * 449 / 499 + 0.1 * 49 / 499
    metrics = compute_sample_metrics(samples / 3, data / 3)
    assert metrics["sample_adversarial_accuracy"] == pytest.approx(expected)


def test_memory_is_proportional_to_wide_inputs():
    samples, data = (draw_correlated_rows(seed, 20, 20_000) for seed in (1, 2))
    tracemalloc.start()
    compute_sample_metrics(samples, data)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 4 * (samples.nbytes + data.nbytes)


@pytest.mark.parametrize("column_count", [6, 40])
def test_traced_arguments_give_the_same_metrics(column_count):
    data, *samples = (np.float32(draw_correlated_rows(seed, 20, column_count) > 0) for seed in (1, 2, 3))
    compute_metrics = functools.partial(compute_sample_metrics, data=data, categories=2)
    batched = jax.jit(jax.vmap(compute_metrics))(np.stack(samples))
    assert {name: values[1] for name, values in batched.items()} == pytest.approx(compute_metrics(samples[1]), abs=1e-4)


@pytest.mark.parametrize(
    ("samples", "categories", "message"),
    [
        (np.zeros(4), 1, r"samples must be a matrix .* \(4,\)"),
        (np.zeros((1, 4)), 1, "at least 2 rows"),
        (np.zeros((3, 5)), 1, "samples has 5 columns, but data has 4"),
        (np.full((3, 4), np.nan), 1, "samples must be finite"),
        (np.zeros((3, 4)), 3, "categories=3 must divide"),
        (np.zeros((3, 4)), 0, "categories"),
    ],
)
def test_invalid_arguments_are_rejected(samples, categories, message):
    with pytest.raises(InputError, match=message):
        compute_sample_metrics(samples, np.eye(4), categories=categories)
