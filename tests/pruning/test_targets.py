import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import hsrbm_jax as hs

KEY = jax.random.key(0)
ROWS = np.random.default_rng(0).random((32, 6), np.float32)
LABELS = (3 * ROWS[:, 0]).astype(np.int32)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (3.0 * ROWS[:, 0], None),
        (3.0 * ROWS[:, 0].round(), None),
        (3.0 * ROWS[:, 0], 3),
        (np.where(LABELS, LABELS, np.nan), None),
        (LABELS - 2, None),
        (LABELS, 2),
        (LABELS.astype(str), None),
    ],
)
def test_fisher_scores_reject_a_vector_that_is_not_class_indices(labels, classes):
    with pytest.raises(hs.InputError, match="class indices"):
        hs.fisher_scores(ROWS, labels, classes)


def test_fisher_scores_take_class_indices_as_floats_or_as_a_column():
    expected = hs.fisher_scores(ROWS, LABELS)
    assert_allclose(hs.fisher_scores(ROWS, LABELS.astype(float)), expected, rtol=1e-6)
    assert_array_equal(hs.fisher_scores(ROWS, LABELS[:, None], 3), expected)


@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e20])
def test_fisher_scores_of_a_real_target_do_not_depend_on_its_scale(scale):
    targets = ROWS[:, :3].sum(1, keepdims=True)
    squared_correlation = np.corrcoef(targets.T, ROWS.T)[0, 1:] ** 2
    expected = squared_correlation / (1 - squared_correlation)
    assert_allclose(hs.fisher_scores(ROWS, scale * targets), expected, rtol=1e-3)


def test_sparse_rows_and_a_label_column_prune_like_dense_rows_and_a_vector():
    network = hs.init_network(KEY, 6, [hs.make_units("bernoulli", 4)], 3)
    expected, actual = (
        hs.prune(KEY, network, examples, hs.Pruning("fisher", tolerance=0.1), validation=examples).selection
        for examples in (hs.Cases(ROWS, LABELS), hs.Cases(scipy.sparse.csr_matrix(ROWS), LABELS[:, None]))
    )
    assert_allclose(actual.scores, expected.scores, rtol=1e-5)
    assert_array_equal(actual.validation_errors, expected.validation_errors)


def test_laplacian_scores_take_sparse_rows():
    assert_array_equal(hs.laplacian_scores(scipy.sparse.csr_matrix(ROWS)), hs.laplacian_scores(ROWS))
