"""The CPU fast paths of the RBM estimator equal the direct computation."""

import copy

import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info

from hsrbm_jax import batching
from hsrbm_jax.estimators import RBM

THREADED_ROW_COUNT = 1301  # above five blocks of 256 rows, the minimum for threads
cpu_only = pytest.mark.skipif(jax.default_backend() != "cpu", reason="the fast paths are specific to the CPU")

CONVERSIONS = {
    "float32": np.float32,
    "float64": np.float64,
    "column-major": np.asfortranarray,
    "strided": lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
    "big-endian": lambda rows: rows.astype(">f4"),
    "bool": lambda rows: rows > 0.5,
    "integers": lambda rows: np.rint(rows).astype(np.int64),
    "out of range": lambda rows: 3 * rows - 1,
}


def fit_estimator(rows):
    return RBM(7, n_iter=1, random_state=0).fit(rows)


@pytest.fixture(scope="module")
def estimators(digits):
    """A fitted estimator for each maximum pixel value. Tests modify only copies."""
    return {maximum: fit_estimator(maximum * digits[0][:600]) for maximum in (1, 255)}


@pytest.fixture
def small_blocks(set_block_elements):
    set_block_elements(100 * 64, "FEATURES", "HOST")


@cpu_only
def test_similar_row_counts_reuse_compiled_programs(digits, compilations):
    def run_estimator(rows):
        RBM(13, n_iter=1, random_state=0).fit(rows).partial_fit(rows).transform(rows)

    run_estimator(digits[0][:600, 3:])
    assert compilations
    compilations.clear()
    for row_count in (513, 777, 1000):
        run_estimator(digits[0][:row_count, 3:])
    assert compilations == []


@pytest.mark.parametrize("conversion", CONVERSIONS)
@pytest.mark.parametrize("maximum", [1, 255])
@pytest.mark.parametrize("row_count", [1, THREADED_ROW_COUNT])
def test_features_match_the_formula(conversion, maximum, row_count, estimators, digits, small_blocks):
    estimator, thread_limits = copy.deepcopy(estimators[maximum]), threadpool_info()
    estimator.components_ *= 100  # saturates the sigmoid in both directions
    rows = CONVERSIONS[conversion](maximum * np.resize(digits[0], (row_count, 64)))
    logits = np.clip(rows.astype(float) / maximum, 0, 1) @ estimator.components_.T + estimator.intercept_hidden_
    assert_allclose(estimator.transform(rows), scipy.special.expit(logits), rtol=1e-3, atol=1e-37)
    assert threadpool_info() == thread_limits


@pytest.mark.parametrize("method", ["fit", "partial_fit", "transform", "gibbs", "score_samples"])
@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e39])
@pytest.mark.filterwarnings("ignore:overflow")
def test_non_finite_value_in_the_last_block_is_located(method, value, estimators, digits, small_blocks):
    rows = np.resize(digits[0], (THREADED_ROW_COUNT, 64)).astype(float)
    rows[-1, 5] = value
    with pytest.raises(ValueError, match=r"row 1,?301, column 6"):
        getattr(copy.deepcopy(estimators[1]), method)(rows)


def test_machine_does_not_alias_components(digits):
    estimator = fit_estimator(digits[0][:600])
    machine, expected = estimator.machine_, estimator.components_.T.copy()
    estimator.components_[:] = 0
    assert_array_equal(machine.weights[0], expected)


def test_partial_fit_is_equal_for_sparse_and_dense_chunks(digits):
    def fit_chunks(convert):
        estimator = RBM(7, random_state=0)
        for chunk in digits[0][:90].reshape(3, 30, 64):
            estimator.partial_fit(convert(chunk))
        return estimator.components_

    assert_allclose(fit_chunks(scipy.sparse.csr_matrix), fit_chunks(np.asarray), atol=1e-5)


@cpu_only
def test_accelerator_path_matches_the_cpu_path(digits, monkeypatch):
    def compute_features():
        estimator = fit_estimator(digits[0][:600].astype(float)).partial_fit(digits[0][600:630])
        blocks, compute_values = [], batching.compute_batch_values
        with monkeypatch.context() as patch:
            patch.setattr(batching, "compute_batch_values", lambda block: blocks.append(block) or compute_values(block))
            return estimator.transform(digits[0][:9]), len(blocks)

    expected, cpu_device_calls = compute_features()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    actual, accelerator_device_calls = compute_features()
    assert (cpu_device_calls, accelerator_device_calls) == (0, 1)
    assert_allclose(actual, expected, atol=1e-4)
