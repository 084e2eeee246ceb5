import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, Ridge

import hsrbm_jax as hs
from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.models.network import Network
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.inputs import prepare_inputs
from hsrbm_jax.runs.pipeline import train_supervised
from hsrbm_jax.runs.plans import build_training_plan
from hsrbm_jax.runs.resolution import resolve_config
from hsrbm_jax.training.loop import scan_epochs
from hsrbm_jax.training.ridge import fit_ridge

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(60, 8)).astype(np.float32)
VALUES = (FEATURES @ RNG.normal(size=(8, 1)) + 2 * RNG.normal(size=(60, 1)) + 5).astype(np.float32)
CLASSES = (VALUES[:, 0] > 5).astype(np.int32)


def make_linear_network(output_count):
    return Network((), (), {"kernel": jnp.zeros((8, output_count)), "bias": jnp.zeros(output_count)})


def compute_outputs(network, rows=FEATURES):
    outputs = rows @ np.float64(network.head["kernel"]) + np.float64(network.head["bias"])
    return (
        np.asarray(network.target_scaling.restore(outputs))
        if network.target_scaling
        else scipy.special.softmax(outputs, 1)
    )


@pytest.mark.parametrize("row_count", [60, 7], ids=["tall", "wide"])
def test_ridge_equals_scikit_learn_at_its_penalty(row_count):
    rows, targets, weights = FEATURES[:row_count], VALUES[:row_count], np.float32(np.arange(row_count) % 3)
    ridge = jax.jit(fit_ridge)(rows, targets, weights)
    expected = Ridge(float(ridge.penalty)).fit(rows, targets[:, 0], weights / weights[weights > 0].mean())
    assert_allclose(ridge.kernel[:, 0], expected.coef_, rtol=1e-3, atol=1e-5)
    assert_allclose(ridge.bias, expected.intercept_, rtol=1e-3)


def test_ridge_penalty_is_near_the_maximum_of_the_marginal_likelihood():
    basis = scipy.linalg.null_space(np.ones((1, 60)))  # a flat prior on the bias removes this direction
    rows, targets = basis.T @ FEATURES, basis.T @ VALUES[:, 0]

    def compute_log_evidence(penalty):
        covariance = np.eye(59) + rows @ rows.T / penalty
        variance = targets @ np.linalg.solve(covariance, targets) / 59
        return scipy.stats.multivariate_normal.logpdf(targets, cov=variance * covariance)

    expected = max(np.geomspace(0.1, 100, 100), key=compute_log_evidence)
    assert jax.jit(fit_ridge)(FEATURES, VALUES, np.ones(60, np.float32)).penalty == pytest.approx(expected, rel=0.15)


def test_readout_of_random_labels_predicts_the_class_frequencies():
    labels = np.arange(60, dtype=np.int32) % 2
    network = hs.fit_readout(KEY, make_linear_network(2), hs.Cases(FEATURES, labels))
    assert np.abs(LogisticRegression().fit(FEATURES, labels).predict_proba(FEATURES) - 0.5).max() > 0.2
    assert_allclose(compute_outputs(network), 0.5, atol=0.05)


def test_readout_ignores_missing_targets_also_under_jit():
    targets = np.where(np.arange(60)[:, None] < 50, VALUES, np.nan)
    expected = Ridge(5.0).fit(FEATURES[:50], VALUES[:50, 0]).predict(FEATURES)
    network = jax.jit(hs.fit_readout)(KEY, make_linear_network(1), hs.Cases(FEATURES, targets))
    assert_allclose(compute_outputs(network)[:, 0], expected, atol=0.5)


def test_max_norm_limits_the_head_of_nearly_constant_features():
    examples = hs.Cases(0.5 + 1e-4 * FEATURES, CLASSES)
    unlimited = hs.fit_readout(KEY, make_linear_network(2), examples)
    limited = hs.fit_readout(KEY, make_linear_network(2), examples, max_norm=10.0)
    assert np.linalg.norm(unlimited.head["kernel"], axis=0).max() > 1000
    assert np.linalg.norm(limited.head["kernel"], axis=0).max() == pytest.approx(10, rel=1e-4)
    assert_allclose(compute_outputs(limited, examples.inputs), 0.5, atol=0.1)
    with pytest.raises(hs.InputError, match="max_norm"):
        hs.fit_readout(KEY, make_linear_network(2), examples, max_norm=0.0)


@pytest.mark.parametrize(("precision", "expected_precision"), [(None, 1.0), (20.0, 20.0)])
def test_finetuning_a_linear_classifier_reaches_the_posterior_mode(precision, expected_precision):
    labels = np.where(np.arange(60) < 30, CLASSES, -1)
    settings = hs.FineTuning(hs.Optimizer(0.05), 300, prior_precision=precision)
    network = hs.finetune(KEY, make_linear_network(2), hs.Cases(FEATURES, labels), settings).network
    # The two columns of the kernel are each half of scikit-learn's coefficients.
    # Scaling the rows scales its default precision of 1 by the inverse square.
    scaled = FEATURES * (2 / expected_precision) ** 0.5
    expected = LogisticRegression().fit(scaled[:30], CLASSES[:30])
    assert_allclose(compute_outputs(network), expected.predict_proba(scaled), atol=0.005)


def test_finetuning_a_linear_regressor_scales_the_prior_by_the_squared_error():
    settings = hs.FineTuning(hs.Optimizer(0.05), 300, prior_precision=40.0)
    predictions = compute_outputs(
        hs.finetune(KEY, make_linear_network(1), hs.Cases(FEATURES, VALUES), settings).network
    )
    penalty = 40 * np.mean(np.square(predictions - VALUES)) / VALUES.var()
    assert_allclose(predictions[:, 0], Ridge(penalty).fit(FEATURES, VALUES[:, 0]).predict(FEATURES), atol=0.01)


def test_pipeline_finetunes_nearly_constant_features_without_diverging():
    config = Config(hidden=(8,), finetune_epochs=3, dropout=0.1, test_size=0.0, validation_size=0.0)
    inputs = prepare_inputs(config, Dataset(FEATURES, CLASSES))
    machine = hs.rbm(1e-4 * jnp.eye(8), jnp.zeros(8), jnp.zeros(8))
    model = hs.TrainedModel(inputs.preprocessing, (machine,), (), None, inputs.schema)
    plan = build_training_plan(resolve_config(config, inputs))
    _, histories = train_supervised(plan, model, inputs.splits, scan_epochs)
    assert len(histories["read-out"]["loss"]) == 100
    assert not histories["fine-tuning"]["diverged"].any()
    assert histories["fine-tuning"]["loss"].max() < 5
