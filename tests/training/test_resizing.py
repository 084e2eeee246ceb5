import dataclasses

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import expit

import hsrbm_jax as hs
from hsrbm_jax.training import resizing

GENERATOR = np.random.default_rng(0)
INPUTS = GENERATOR.random((50, 20), np.float32)
FIRST, SECOND = GENERATOR.normal(size=(2, 20))
# Unit 2 duplicates unit 0. Unit 3 has the same filter, but another threshold.
WEIGHTS = np.column_stack([3 * FIRST, SECOND, 3.1 * FIRST, 3 * FIRST])
RBM = hs.attach_labels(hs.rbm(WEIGHTS, np.zeros(20), np.array([0, 0, 0, -6]) - INPUTS.mean(0) @ WEIGHTS), 2)
MODEL = dataclasses.replace(
    RBM, weights=(RBM.weights[0], GENERATOR.normal(size=(4, 2)).astype(np.float32)), gains=(1.0, 2.0, 1.0)
)


def compute_mean_logits(model):
    """Of the visible, hidden and label units."""
    (incoming, outgoing), (visible, hidden, labels) = map(np.asarray, model.weights), model.layers
    logits = 2 * INPUTS @ incoming + np.asarray(hidden.bias)
    means = expit(logits).mean(0)
    return incoming @ means + np.asarray(visible.bias), logits.mean(0), means @ outgoing + np.asarray(labels.bias)


def test_only_units_with_similar_filters_and_activities_are_merged():
    representatives = resizing.find_duplicates(RBM, resizing.compute_activities(RBM, INPUTS))
    assert representatives.tolist() == [0, 1, 0, 3]
    merged = resizing.merge_units(MODEL, representatives, np.array([True, True, False, False]))
    assert_allclose(merged.weights[0], np.column_stack([3.05 * FIRST, SECOND]), rtol=1e-5)
    assert_allclose(merged.layers[1].bias[0], np.asarray(MODEL.layers[1].bias)[[0, 2]].mean(), rtol=1e-5)
    assert_allclose(merged.weights[1], [MODEL.weights[1][[0, 2]].sum(0), MODEL.weights[1][1]], rtol=1e-5)


def test_appended_units_follow_the_residuals_and_mean_logits_are_preserved():
    residuals, units = np.eye(20, dtype=np.float32)[[7, 3]], hs.Bernoulli(np.full(3, -1, np.float32))
    grown = resizing.append_units(np.random.default_rng(0), MODEL, units, INPUTS, residuals)
    grown = resizing.match_mean_inputs(grown, MODEL, INPUTS)
    assert grown.sizes == (20, 7, 2)
    assert grown.weights[0][:, 4:].argmax(0).tolist() == [7, 3, 7]
    assert_allclose(grown.weights[0][:, :4], WEIGHTS * (4 / 7) ** 0.5, rtol=1e-5)
    (visible, hidden, labels), expected = compute_mean_logits(grown), compute_mean_logits(MODEL)
    assert_allclose(visible, expected[0], atol=1e-4)
    assert_allclose(hidden, [*expected[1], -1, -1, -1], atol=1e-4)
    assert_allclose(labels, expected[2], atol=1e-4)
