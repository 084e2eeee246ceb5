import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import check_estimator

from hsrbm_jax.data.readers.frames import convert_frame
from hsrbm_jax.estimators import RBM, DBNClassifier, RBMImputer, RBMOutlierDetector
from hsrbm_jax.estimators.frames import collect_category_values, fill_frame

SETTINGS = {"learning_rate": 0.05, "l1_decay": 0.0}
PARAMETERS = {"n_components": 8, "epochs": 60, "settings": SETTINGS, "random_state": 0}
KINDS = np.random.default_rng(0).integers(3, size=250)
COMPLETE = pd.DataFrame(
    {
        "kind": pd.Categorical(np.array(["oak", "pine", "elm"])[KINDS]),
        "height": 10.0 * KINDS + np.random.default_rng(1).normal(size=250),
        "visits": pd.array(np.random.default_rng(2).poisson(1, 250), "Int64"),
    }
).set_axis([f"tree {index}" for index in range(250)])
PARTIAL = COMPLETE.mask(np.arange(250)[:, None] % 10 == np.arange(3))


@pytest.fixture(scope="module")
def imputer():
    return RBMImputer(**PARAMETERS).fit(PARTIAL)


@pytest.mark.slow
@pytest.mark.parametrize("estimator_type", [RBMImputer, RBMOutlierDetector])
@pytest.mark.parametrize("visible", ["gaussian", pytest.param("mixed", marks=pytest.mark.extended)])
def test_scikit_learn_checks_pass(estimator_type, visible):
    """The checks have 13 shapes of data, and the default mixed units take longer to compile for each."""
    settings = {"penalty": "none", "centred": False, "optimizer": "sgd", "gibbs_steps": 1, "batch_size": 10}
    results = check_estimator(
        estimator_type(4, epochs=2, settings=settings | {"visible": visible}), on_fail=None, on_skip=None
    )
    assert [(result["check_name"], result["exception"]) for result in results if result["status"] == "failed"] == []


def test_the_imputer_keeps_the_index_the_dtypes_and_the_known_cells(imputer):
    imputer = pickle.loads(pickle.dumps(imputer))
    filled = imputer.transform(PARTIAL)
    pd.testing.assert_frame_equal(filled.mask(PARTIAL.isna()), PARTIAL, check_exact=True)
    assert filled.notna().all(axis=None)
    assert (filled["kind"] == COMPLETE["kind"])[::10].mean() > 0.9
    assert np.abs(filled["height"] - COMPLETE["height"])[1::10].mean() < 2  # the mean gives 7
    assert imputer.column_types_ == ("categorical", "continuous", "count")
    pd.testing.assert_frame_equal(imputer.set_output(transform="pandas").transform(PARTIAL), filled)


def test_the_imputer_returns_an_unseen_category_unchanged(imputer):
    rows = pd.DataFrame({"kind": ["birch", None], "height": [np.nan, np.nan], "visits": [1, 1]})
    filled = imputer.transform(rows)
    assert filled["kind"][0] == "birch"
    assert filled["height"][0] == filled["height"][1]
    with pytest.raises(ValueError, match="feature names"):
        imputer.transform(rows.rename(columns={"visits": "calls"}))


def test_draws_differ_only_in_the_missing_cells(imputer):
    first, second = imputer.draw_imputations(PARTIAL, 2)
    assert (first["height"] != second["height"]).tolist() == PARTIAL["height"].isna().tolist()


def test_filled_cells_have_the_values_and_dtypes_of_the_frame():
    frame = pd.DataFrame(
        {
            "text": pd.array(["a", "b", None], "str"),
            "blank": ["a", "b", ""],
            "codes": pd.Categorical([7, 9, None]),
            "flag": pd.array([False, True, None], "boolean"),
            "time": pd.to_datetime(["2020-01-01", "2021-06-01", None]).tz_localize("Europe/Paris"),
            "duration": pd.to_timedelta([1, 2, None], "h"),
            "single": np.float32([0.1, 0.3, np.nan]),
        }
    )
    for columns in (list(frame), ["flag", "single"]):  # without text, a boolean is a number
        dataset = convert_frame(frame[columns])
        filled = fill_frame(frame[columns], dataset.inputs[[0, 1, 1]], collect_category_values(frame[columns], dataset))
        pd.testing.assert_frame_equal(filled, frame[columns].iloc[[0, 1, 1]].reset_index(drop=True))


def test_the_detector_marks_the_contamination_and_an_impossible_combination():
    detector = RBMOutlierDetector(contamination=0.04, **PARAMETERS)
    assert (detector.fit_predict(PARTIAL) == -1).sum() == 10
    rows = pd.DataFrame({"kind": ["oak", "elm"], "height": [20.0, 20.0], "visits": [1, 1]})
    assert detector.predict(rows).tolist() == [-1, 1]
    with pytest.raises(ValueError, match="contamination must be"):
        RBMOutlierDetector(contamination=0.6).fit(PARTIAL)


def test_a_deep_classifier_takes_a_mixed_frame():
    classifier = DBNClassifier((8,), epochs=0, finetune_epochs=60, finetune_learning_rate=0.05, random_state=0)
    assert classifier.fit(PARTIAL, KINDS).score(PARTIAL, KINDS) > 0.95
    assert classifier.feature_names_in_.tolist() == list(PARTIAL)


@pytest.mark.extended
@pytest.mark.parametrize("n_iter", [None, 10])
def test_the_rbm_takes_a_mixed_frame(n_iter):
    estimator = RBM(8, n_iter=n_iter, random_state=0).fit(PARTIAL).partial_fit(PARTIAL)
    features = estimator.transform(PARTIAL)
    centroids = np.array([features[kind == KINDS].mean(0) for kind in range(3)])
    assert (np.square(features[:, None] - centroids).sum(2).argmin(1) == KINDS).mean() > 0.95
    assert estimator.score_samples(COMPLETE).mean() > estimator.score_samples(COMPLETE.assign(height=20.0)).mean()
