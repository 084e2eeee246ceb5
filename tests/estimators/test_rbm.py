"""`RBM`: scores, imports from scikit-learn, parameter errors and column offsets."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neural_network import BernoulliRBM

import hsrbm_jax as hs
from hsrbm_jax.estimators import RBM, device_memory

X = np.random.default_rng(0).integers(2, size=(200, 6)).astype(np.float64)


@pytest.mark.parametrize("random_state", [None, 3, np.random.RandomState(0)], ids=["none", "integer", "generator"])
@pytest.mark.parametrize("rows", [X, X * np.random.default_rng(1).normal(size=X.shape)], ids=["bits", "scaled"])
def test_score_of_a_row_is_independent_of_the_call(random_state, rows, set_block_elements):
    estimator = RBM(4, n_iter=1, random_state=random_state).fit(rows)
    expected = estimator.score_samples(rows)
    assert_array_equal(estimator.score_samples(rows), expected)
    assert_allclose(estimator.score_samples(rows[::-1]), expected[::-1], atol=1e-5)
    assert_allclose(estimator.score_samples(scipy.sparse.csr_array(rows)), expected, atol=1e-5)
    set_block_elements(2 * 16 * 6, "HOST")
    assert_allclose(estimator.score_samples(rows[50:114]), expected[50:114], atol=1e-5)


def test_scores_use_every_unit_equally_often():
    rows = np.random.default_rng(0).integers(2, size=(2000, 30)).astype(np.float32)
    estimator = RBM.from_sklearn(BernoulliRBM(4, n_iter=0).fit(rows))
    estimator.components_[:], estimator.intercept_visible_[:] = 0, np.linspace(0.1, 3, 30)
    # Without weights, a score identifies its unit.
    candidates = -30 * np.logaddexp(0, (1 - 2 * rows) * estimator.intercept_visible_)
    errors = np.abs(candidates - estimator.score_samples(rows)[:, None])
    assert errors.min(1).max() < 1e-3
    assert_allclose(np.bincount(errors.argmin(1), minlength=30), 2000 / 30, rtol=0.5)


def test_an_import_keeps_the_inputs_unscaled_and_checks_column_names():
    frame = pd.DataFrame(3 * X, columns=list("abcdef"))
    original = BernoulliRBM(4, learning_rate=0.01, n_iter=2, random_state=0).fit(frame)
    imported = RBM.from_sklearn(original)
    assert_allclose(imported.transform(frame), original.transform(frame), atol=1e-6)
    assert_array_equal(imported.feature_names_in_, frame.columns)
    assert_array_equal(imported.h_samples_, original.h_samples_)
    with pytest.raises(ValueError, match="feature names"):
        imported.transform(frame[frame.columns[::-1]])
    imported.set_params(learning_rate=1e-12).partial_fit(frame)
    assert_allclose(imported.transform(frame), original.transform(frame), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_components", 0),
        ("n_components", 2.5),
        ("n_components", (4, 3)),
        ("batch_size", 0),
        ("learning_rate", -1.0),
        ("learning_rate", "0.1"),
        ("penalty", "l2"),
        ("target", 2),
    ],
)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_an_error_names_the_parameter(name, value, method):
    with pytest.raises(hs.InputError, match=f"^{name} must"):
        getattr(RBM(**{name: value}), method)(X)


def test_errors_about_epochs_name_n_iter():
    with pytest.raises(hs.InputError, match=r"^n_iter must be at least 0, not -1"):
        RBM(n_iter=-1).fit(X)
    with pytest.raises(hs.InputError, match=r"^penalty=hybrid .* n_iter=2"):
        RBM(n_iter=1, penalty="hybrid").fit(X)


def test_zero_iterations_give_the_initial_model():
    initial = RBM(4, n_iter=0, random_state=0).fit(X)
    unchanged = RBM(4, n_iter=1, learning_rate=1e-30, random_state=0).fit(X)
    assert_array_equal(initial.components_, unchanged.components_)
    assert_array_equal(initial.intercept_hidden_, np.zeros(4))
    assert_allclose(initial.transform(X), 0.5, atol=0.03)
    assert (initial.partial_fit(X).components_ != unchanged.components_).all()


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, scipy.sparse.csr_array])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_results_are_invariant_to_a_column_offset(convert, method):
    results = []
    for offset in (0, 1e9):
        rows = convert(X + offset * (np.arange(6) == 0))
        estimator = getattr(RBM(4, n_iter=1, random_state=0), method)(rows)
        results.append(np.column_stack([estimator.transform(rows), estimator.score_samples(rows)]))
    assert_allclose(*results, atol=1e-5)


def test_scanned_and_verbose_epochs_give_the_same_model_and_divergence_error():
    quiet, verbose = (RBM(4, n_iter=2, verbose=verbose, random_state=0).fit(X[:50]) for verbose in (0, 1))
    assert_array_equal(quiet.components_, verbose.components_)
    for estimator in (quiet, verbose):
        with pytest.raises(hs.DivergenceError, match="epoch 1 of rbm"):
            estimator.set_params(learning_rate=1e38, weight_decay=1e38).fit(X[:50])


@pytest.mark.parametrize("convert", [pd.DataFrame, scipy.sparse.csr_array])
@pytest.mark.filterwarnings("ignore:overflow")
def test_values_beyond_float32_are_rejected(convert):
    estimator = RBM(4, n_iter=0).fit(X)
    for method in (estimator.transform, estimator.score_samples, estimator.partial_fit, estimator.fit):
        with pytest.raises(ValueError, match="too large"):
            method(convert(1e39 * X))


def test_a_new_process_disables_preallocation_before_its_backend_starts():
    program = (
        "import hsrbm_jax.estimators, jax._src.xla_bridge as bridge, jaxlib.xla_client as client\n"
        "print(bridge.backends_are_initialized(), client.generate_pjrt_gpu_plugin_options()['preallocate'])"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("XLA_")}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.split() == ["False", "False"]


@pytest.mark.parametrize("variables", [{"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, {"XLA_CLIENT_MEM_FRACTION": "0.2"}])
def test_configured_allocator_is_unchanged(variables, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(variables))
    device_memory.disable_preallocation()
    assert os.environ == variables


def test_restarted_chains_give_one_hidden_sample_for_each_row_of_a_batch():
    assert RBM(4, n_iter=1, sampler="rpcd", random_state=0).fit(X).h_samples_.shape == (10, 4)
