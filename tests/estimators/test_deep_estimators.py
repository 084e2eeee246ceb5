"""The deep estimators and `fisher_score`: parameter errors, offsets, column names and sparse rows."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.feature_selection import f_classif

import hsrbm_jax as hs
from hsrbm_jax.estimators import DBMClassifier, DBNClassifier, DBNRegressor, fisher_score

X = np.random.default_rng(0).normal(size=(128, 4))
OFFSET = np.array([1e9, 0, 0, 0])


def fit_regressor(rows, targets, **settings):
    options = {"epochs": 0, "finetune_epochs": 100, "finetune_learning_rate": 0.05, "random_state": 0}
    return DBNRegressor((4,), settings=settings, **options).fit(rows, targets)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (DBNClassifier((4, 0)), "hidden must be at least 1"),
        (DBNClassifier(epochs=1.5), "epochs must be an integer"),
        (DBMClassifier((4,)), "two layers"),
        (DBNRegressor(epochs=0, finetune_epochs=0), "without finetune_epochs"),
        (DBNClassifier(settings={"finetune_batch_size": 0}), "finetune_batch_size must be at least 1"),
        (DBNClassifier(settings={"patience": 3}), "validation_size"),
        (DBNClassifier(settings={"labels": 1000}), "labels=1000"),
        (DBNClassifier(settings={"drop_out": 0.1}), "no setting named 'drop_out'"),
        (DBNClassifier(settings={"ignore": ("0",)}), "'ignore'] does not apply"),
        (DBNClassifier(settings=["dropout"]), "settings must be a dict"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_parameters_and_no_flag(estimator, message):
    with pytest.raises(hs.InputError, match=message) as caught:
        estimator.fit(X, X[:, 0] > 0)
    assert "--" not in str(caught.value)


def test_predictions_are_invariant_to_column_and_target_offsets():
    targets = 10 * X[:, 0]
    expected = fit_regressor(X, targets).predict(X)
    assert np.std(expected - targets) < 3
    estimator = fit_regressor(X + OFFSET, targets + 1.7e9)
    for convert in (np.asarray, scipy.sparse.csr_array):
        assert_allclose(estimator.predict(convert(X + OFFSET)) - 1.7e9, expected, atol=0.01)
    assert_allclose(fit_regressor(X, 1e20 * targets).predict(X) / 1e20, expected, atol=0.01)


def test_columns_are_checked_by_the_estimator_and_matched_by_its_model():
    frame = pd.DataFrame(X, columns=list("abcd"))
    estimator, reordered = fit_regressor(frame, X[:, 0]), frame[list("dcba")]
    assert_allclose(estimator.model_.predict(reordered), estimator.predict(frame), atol=1e-5)
    with pytest.raises(ValueError, match="same order"):
        estimator.predict(reordered)


@pytest.mark.slow
def test_sparse_rows_with_a_validation_split_train_as_dense_rows_do():
    dense, sparse = (fit_regressor(rows, X[:, 0], validation_size=28) for rows in (X, scipy.sparse.csr_array(X)))
    assert_allclose(sparse.predict(X), dense.predict(X), atol=1e-3)


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, scipy.sparse.csr_array])
def test_fisher_scores_ignore_an_offset_and_reject_a_real_target(convert):
    labels = X[:, 0] + X[:, 1] > 0
    expected = f_classif(X, labels)[0] / (len(X) - 2)
    assert_allclose(fisher_score(convert(X + OFFSET), labels), expected, rtol=1e-3)
    with pytest.raises(hs.InputError, match="y must hold class labels"):
        fisher_score(convert(X), X[:, 0])
