"""`warm_start=True` on the estimators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hsrbm_jax as hs
from hsrbm_jax.estimators import RBM, DBNClassifier

X = np.random.default_rng(0).normal(size=(128, 4))


def test_rbm_continues_its_parameters_with_its_scaling():
    rows = np.random.default_rng(0).normal(size=(200, 6))
    estimator = RBM(4, n_iter=1, random_state=0, warm_start=True).fit(rows)
    weights, features = estimator.components_.copy(), estimator.transform(rows)
    estimator.set_params(learning_rate=1e-9).fit(2 * rows)
    assert_allclose(estimator.transform(rows), features, atol=1e-6)
    assert np.abs(estimator.set_params(learning_rate=0.1).fit(rows).components_ - weights).max() > 1e-3
    with pytest.raises(ValueError, match="expecting 6 features"):
        estimator.fit(rows[:, :3])
    with pytest.raises(hs.InputError, match="n_components=5 conflicts with the fitted model's 4 units"):
        estimator.set_params(n_components=5).fit(rows)


def test_classifier_continues_its_network_with_its_scaling_and_classes():
    labels = np.array(["a", "b", "c"])[X[:, :3].argmax(1)]
    options = {"epochs": 0, "finetune_epochs": 20, "finetune_learning_rate": 0.02, "random_state": 0}
    estimator = DBNClassifier((4,), warm_start=True, **options).fit(X, labels)
    first, second = estimator.predict_proba(X), estimator.fit(X, labels).predict_proba(X)
    losses = [-np.log(outputs[np.arange(len(X)), X[:, :3].argmax(1)]).mean() for outputs in (first, second)]
    assert losses[1] < 0.8 * losses[0]
    estimator.set_params(finetune_learning_rate=1e-9).fit(2 * X, np.where(labels == "a", "c", labels))
    assert_array_equal(estimator.classes_, ["a", "b", "c"])
    with pytest.raises(hs.InputError, match="the class 'd', which is not in classes_"):
        estimator.fit(X, np.where(labels == "a", "d", labels))
    with pytest.raises(hs.InputError, match=r"^hidden=5 conflicts with the model to continue, which has hidden=4"):
        estimator.set_params(hidden=(5,)).fit(X, labels)
    assert_allclose(estimator.predict_proba(X), second, atol=1e-5)


def test_adapt_width_is_rejected_where_it_cannot_apply():
    with pytest.raises(hs.InputError, match="call fit before partial_fit"):
        RBM(3, adapt_width=True).partial_fit(X)
    with pytest.raises(hs.InputError, match=r"^adapt_width needs pretraining"):
        DBNClassifier(epochs=0, adapt_width=True).fit(X, X[:, 0] > 0)
