import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_svmlight_file
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hsrbm_jax as hs
from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.inputs import prepare_inputs
from hsrbm_jax.runs.plans import build_training_plan
from hsrbm_jax.runs.resolution import resolve_config

KEY = jax.random.key(0)


def resolve_settings(width, **settings):
    rows = np.random.default_rng(0).integers(2, size=(30, width), dtype=np.uint8)
    config = Config(**{"visible": "bernoulli"} | settings)
    return rows, resolve_config(config, prepare_inputs(config, Dataset(rows)))


@pytest.mark.parametrize(
    ("width", "hidden", "visible"),
    [(10, 16, "bernoulli"), (64, 16, "binomial"), (784, 500, "bernoulli"), (1024, 16, "gaussian")],
)
def test_function_and_binary_have_one_plan(width, hidden, visible):
    rows, config = resolve_settings(width, hidden=(hidden,), visible=visible)
    plan = hs.plan_layer(rows, hidden, visible)
    assert jax.tree.flatten(plan) == jax.tree.flatten(build_training_plan(config).layers[0])


@pytest.mark.parametrize(
    "settings", [{"target": 0.05}, {"penalty": "hybrid"}, {"threshold": 0.5}, {"for_layer": ("0:penalty=group",)}]
)
def test_a_sparsity_setting_takes_effect_in_a_small_layer(settings):
    dense, sparse = (resolve_settings(64, hidden=(8,), **changes)[1] for changes in ({}, settings))
    assert (dense.penalty_weight, dense.group_weight, dense.hidden_units) == (0, 0, "binomial")
    assert (sparse.penalty_weight, sparse.group_weight, sparse.hidden_units) == (0.3, 0.01, "bernoulli")


@pytest.mark.slow
@pytest.mark.optimized
def test_narrow_default_features_are_distinct_and_as_accurate_as_pca(digits):
    images, labels = digits
    model = hs.fit_rbm(KEY, images, 16, "binomial").model
    features = np.asarray(hs.encode(model, images))
    assert hs.compute_max_cosine(model.weights[0]) < 0.9
    assert features.std(0).min() > 0.05
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300))
    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    accuracy, baseline = (
        cross_val_score(probe, values, labels, cv=folds).mean() for values in (features, PCA(16).fit_transform(images))
    )
    assert accuracy >= baseline - 0.005


@pytest.mark.slow
@pytest.mark.optimized
def test_default_samples_keep_covariances_and_cluster_weights_under_vmap():
    rng = np.random.default_rng(0)
    prototypes, is_large = rng.random((2, 40)) < 0.5, rng.random(1000) < 0.81
    rows = (prototypes[is_large.astype(int)] ^ (rng.random((1000, 40)) < 0.1)).astype(np.float32)

    def draw_samples(key, rows):
        return hs.sample_rbm(key, hs.fit_rbm(key, rows, 16).model, rows, 2000).visible

    for samples in np.asarray(jax.jit(jax.vmap(draw_samples, (0, None)))(jax.random.split(KEY), rows)):
        assert hs.compute_sample_metrics(samples, rows)["sample_covariance_correlation"] > 0.98
        distances = (samples[:, None] != prototypes[None]).sum(2)
        assert distances.argmin(1).mean() == pytest.approx(is_large.mean(), abs=0.05)


@pytest.mark.slow
def test_default_estimator_learns_useful_features_of_a_small_table(shared_data):
    rows, labels = load_svmlight_file(shared_data / "user_files" / "heart_scale")
    features = hs.estimators.RBM(16, random_state=0).fit_transform(rows.toarray())
    assert LogisticRegression().fit(features[:180], labels[:180]).score(features[180:], labels[180:]) > 0.78


@pytest.mark.slow
@pytest.mark.optimized
def test_default_filters_and_samples_of_wide_clustered_data(shared_data):
    path = shared_data / "user_files" / "805_SNP_1000G_real.hapt.zip"
    rows = pd.read_csv(path, sep=" ", header=None).iloc[:, 2:807].to_numpy(np.uint8)
    model = hs.fit_rbm(KEY, rows, 16).model
    assert hs.compute_max_cosine(model.weights[0]) < 0.9
    metrics = hs.compute_sample_metrics(np.asarray(hs.sample_rbm(KEY, model, rows, 1000).means), rows[::2])
    assert metrics["sample_covariance_correlation"] > 0.98
    assert metrics["sample_covariance_slope"] == pytest.approx(1, abs=0.15)


@pytest.mark.slow
@pytest.mark.optimized
def test_default_run_on_many_real_columns_keeps_weak_factors_and_samples_the_covariances(hsrbm, tmp_path):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(400, 4))
    rows = factors * [3, 2, 1, 0.6] @ rng.normal(size=(4, 144)) + 2 * rng.normal(size=(400, 144))
    np.save(data_path := tmp_path / "rows.npy", rows)
    hsrbm("train", f"--data={data_path}", "--hidden=8", "--noreport", f"--out={tmp_path / 'run'}")
    hsrbm("sample", f"--run={tmp_path / 'run'}", "--count=1000", f"--out={tmp_path / 'samples.npy'}")
    samples, model = np.load(tmp_path / "samples.npy"), hs.load(tmp_path / "run" / "model.safetensors")
    metrics = hs.compute_sample_metrics(samples, rows)
    assert metrics["sample_covariance_correlation"] > 0.95
    assert metrics["sample_covariance_slope"] == pytest.approx(1, abs=0.2)
    features = np.asarray(model.transform(rows))
    assert LinearRegression().fit(features, factors[:, 3]).score(features, factors[:, 3]) > 0.8


def test_an_adaptive_layer_on_many_real_columns_has_bernoulli_units():
    rows, config = resolve_settings(1024, hidden=(16,), visible="gaussian", adapt_width=True)
    assert config.hidden_units == hs.plan_layer(rows, 16, "gaussian", adapt_width=True).units == "bernoulli"
    assert hs.plan_layer(rows, 16, "gaussian").units == "binomial"
