import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import hsrbm_jax as hs
from hsrbm_jax.estimators import RBM, DBMClassifier, DBNClassifier, DBNRegressor, fisher_score, laplacian_score

# The checks use many row counts. Data with at least one full batch are padded, and so share compiled programs.
CHECK_PARAMETERS = {
    "settings": {
        "readout_start": False,
        "joint_epochs": 0,
        "finetune_batch_size": 10,
        "centred": False,
        "prior_precision": 0.0,
        "optimizer": "sgd",
    },
    "batch_size": 10,
    "penalty": "none",
    "epochs": 2,
    "finetune_epochs": 100,
    "finetune_learning_rate": 0.05,
    "random_state": 0,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [
        RBM(4, n_iter=2),
        DBNClassifier((8,), **CHECK_PARAMETERS),
        pytest.param(DBMClassifier((8, 8), **CHECK_PARAMETERS), marks=pytest.mark.extended),
        DBNRegressor((8,), **CHECK_PARAMETERS | {"epochs": 0}),  # its pretraining is that of DBNClassifier
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_scikit_learn_checks_pass(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert [(result["check_name"], result["exception"]) for result in results if result["status"] == "failed"] == []


def test_an_imported_bernoulli_rbm_gives_the_same_features(digits):
    original = BernoulliRBM(8, n_iter=2, random_state=0).fit(digits[0])
    imported = RBM.from_sklearn(original)
    assert_allclose(imported.transform(digits[0]), original.transform(digits[0]), atol=1e-5)
    assert_allclose(hs.free_energy(imported.machine_, digits[0]), original._free_energy(digits[0]), atol=1e-3)
    assert original.get_params().items() <= imported.get_params().items()


def test_gibbs_on_an_imported_rbm_has_the_enumerated_transition_probabilities():
    original, rng = BernoulliRBM(2, n_iter=0, random_state=0).fit(np.eye(3)), np.random.default_rng(0)
    weights, visible_bias, hidden_bias = (rng.normal(0, 1.5, shape) for shape in ((2, 3), 3, 2))
    original.components_, original.intercept_visible_, original.intercept_hidden_ = weights, visible_bias, hidden_bias
    hidden, visible = (np.array(list(itertools.product([0, 1], repeat=size))) for size in (2, 3))

    def compute_probabilities(states, logits):
        return scipy.special.softmax(logits @ states.T, axis=-1)

    start = np.array([1.0, 0, 1])
    expected = compute_probabilities(hidden, weights @ start + hidden_bias) @ compute_probabilities(
        visible, hidden @ weights + visible_bias
    )
    samples = RBM.from_sklearn(original).gibbs(np.tile(start, (40_000, 1)))
    assert_allclose(np.bincount(samples @ [4, 2, 1], minlength=8) / len(samples), expected, atol=0.01)


@pytest.mark.slow
def test_partial_fit_reaches_the_likelihood_of_fit_at_any_chunk_size(digits):
    rows = (digits[0] > 0.5).astype(np.float32)

    def compute_likelihood(estimator):
        return hs.exact_log_likelihood(estimator.machine_, rows).mean()

    fitted = RBM(n_iter=8, random_state=0).set_params(n_components=8).fit(rows)
    assert (fitted.components_.shape, fitted.h_samples_.shape) == ((8, 64), (10, 8))
    assert (
        compute_likelihood(fitted)
        > compute_likelihood(RBM.from_sklearn(BernoulliRBM(8, n_iter=8, random_state=0).fit(rows))) - 0.5
    )
    for size in (2, 125):
        streamed = RBM(8, random_state=0)
        for chunk in np.tile(rows, (8, 1)).reshape(-1, size, 64):
            streamed.partial_fit(chunk)
        assert compute_likelihood(streamed) > compute_likelihood(fitted) - 0.5


@pytest.mark.slow
def test_pixels_frames_and_sparse_matrices_give_the_same_features(digits):
    pixels = digits[0] * 255
    formats = digits[0], pixels, pd.DataFrame(pixels).add_prefix("p"), scipy.sparse.csr_matrix(pixels)
    features = [RBM(8, n_iter=2, penalty="hybrid", random_state=0).fit_transform(rows) for rows in formats]
    assert features[0].std(0).min() > 0.01
    for other in features[1:]:
        assert_allclose(other, features[0], atol=1e-3)


@pytest.mark.slow
def test_grid_search_runs_in_two_processes(digits):
    pipeline = make_pipeline(RBM(16, n_iter=5, random_state=0), LogisticRegression(alpha=0.01, max_iter=500))
    search = GridSearchCV(pipeline, {"rbm__learning_rate": [1e-6, 0.1]}, cv=2, n_jobs=2).fit(*digits)
    assert search.best_params_ == {"rbm__learning_rate": 0.1}
    assert search.best_score_ > 0.7


@pytest.mark.slow
def test_default_regressor_fits_a_linear_target():
    rows = np.random.default_rng(0).random((400, 5))
    targets = 100 * rows[:, 0] + 50
    assert DBNRegressor(random_state=0).fit(rows[:300], targets[:300]).score(rows[300:], targets[300:]) > 0.9


def test_scores_select_the_petal_columns_of_iris():
    rows, species = load_iris(return_X_y=True)
    for score in (fisher_score, laplacian_score):
        assert SelectKBest(score, k=2).fit(rows, species.astype(str)).get_support(indices=True).tolist() == [2, 3]


def test_partial_fit_widens_the_scaling_and_keeps_the_model_on_divergence(digits):
    estimator = RBM(8, random_state=0).partial_fit(digits[0][:30])
    estimator.partial_fit(16 * digits[0][30:60])
    assert_allclose(estimator.scaling_.scale, 16)
    expected = estimator.components_.copy()
    with pytest.raises(hs.DivergenceError):
        estimator.set_params(learning_rate=1e38, weight_decay=1e38).partial_fit(digits[0][60:90])
    assert_allclose(estimator.components_, expected)
