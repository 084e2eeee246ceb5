"""The code path for sparse rows agrees with that for dense rows."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import f_classif

import hsrbm_jax as hs
from hsrbm_jax.estimators import RBM, DBMClassifier, DBNClassifier, DBNRegressor, fisher_score


def duplicate_entries(rows):
    """A non-canonical CSR matrix that stores each element as two duplicate entries."""
    matrix = scipy.sparse.csr_matrix(rows)
    return scipy.sparse.csr_matrix((matrix.data.repeat(2) / 2, matrix.indices.repeat(2), 2 * matrix.indptr), rows.shape)


@pytest.fixture(autouse=True)
def set_small_blocks(set_block_elements):
    set_block_elements(5000, "SPARSE_PRODUCT")


@pytest.mark.parametrize("convert", [scipy.sparse.csr_array, scipy.sparse.csc_matrix, duplicate_entries])
@pytest.mark.parametrize("shift", [0, 0.25], ids=["zero stays zero", "zero is scaled"])
def test_features_equal_those_of_dense_rows(convert, shift, digits):
    rows = np.where(digits[0][:600] > 0, 4 * (digits[0][:600] - shift), 0)
    estimator, test_rows = RBM(7, n_iter=1, random_state=0).fit(rows), 2 * rows[:101]
    matrix = convert(test_rows)
    stored = matrix.data.copy()
    assert_allclose(estimator.transform(matrix), estimator.transform(test_rows), atol=1e-5)
    assert_array_equal(matrix.data, stored)


def test_scores_average_over_seeds_to_the_exact_pseudo_likelihood(digits):
    rows = (digits[0][:600] > 0.5).astype(np.float32)
    estimator = RBM(7, n_iter=1, random_state=0).fit(rows)
    exact = hs.pseudo_log_likelihood(None, estimator.machine_, rows[:2], exact=True)
    matrix = scipy.sparse.csr_matrix(rows[:2])
    scores = np.array([estimator.set_params(random_state=seed).score_samples(matrix) for seed in range(1000)])
    assert (np.abs(scores.mean(0) - exact) < 4 * scores.std(0) / len(scores) ** 0.5).all()


def test_fisher_scores_are_scaled_f_statistics_and_a_constant_scores_zero(digits):
    rows, labels = np.column_stack([np.full(1000, 0.1), digits[0]]), digits[1]
    scores, varies = fisher_score(duplicate_entries(rows), labels), np.ptp(rows, axis=0) > 0
    assert_allclose(scores[varies], f_classif(rows[:, varies], labels)[0] * 9 / 990, rtol=1e-3)
    assert not scores[~varies].any()


@pytest.mark.slow
@pytest.mark.parametrize("estimator_type", [DBNClassifier, DBNRegressor, DBMClassifier])
def test_deep_models_give_the_outputs_of_dense_rows(estimator_type, digits):
    rows, settings = digits[0][:200], {"visible": "gaussian", "readout_start": False, "joint_epochs": 1}
    estimator = estimator_type((8, 8), penalty="none", epochs=1, finetune_epochs=2, settings=settings, random_state=0)
    estimator.fit(rows, digits[1][:200])
    for method in (estimator.transform, getattr(estimator, "predict_proba", estimator.predict)):
        assert_allclose(method(scipy.sparse.csr_array(rows)), method(rows), atol=1e-4)
