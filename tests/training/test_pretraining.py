"""Stacks of RBMs, their composition into a DBM, and label units."""

import jax
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose
from oracles import make_random_machine, sigmoid

import hsrbm_jax as hs
from hsrbm_jax.models.stack import double_layer_inputs

KEY = jax.random.key(0)
VISIBLE = np.random.default_rng(0).random((9, 6)).astype(np.float32)


def test_dbn_encodes_layer_by_layer():
    bottom, top = make_random_machine(("gaussian", 6), 4), make_random_machine(4, 2)
    assert (hs.encode((bottom,), VISIBLE) == hs.hidden_means(bottom, VISIBLE)).all()
    first = sigmoid(
        VISIBLE / np.exp(np.asarray(bottom.layers[0].log_variance)) @ np.asarray(bottom.weights[0])
        + np.asarray(bottom.layers[1].bias)
    )
    assert_allclose(
        hs.encode((bottom, top), VISIBLE),
        sigmoid(first @ np.asarray(top.weights[0]) + np.asarray(top.layers[1].bias)),
        atol=1e-6,
    )


@pytest.mark.parametrize(
    "model",
    [
        (make_random_machine(("gaussian", 6), 4), make_random_machine(4, 2)),
        make_random_machine(6, 4, 2, scale=0.5),
        make_random_machine(6, 4, 3, 2, scale=0.5),
    ],
    ids=["dbn", "dbm", "deeper dbm"],
)
def test_unrolled_network_has_the_pretrained_activations(model):
    tuned = hs.finetune(KEY, hs.unroll(model, 3), hs.Cases(VISIBLE, np.arange(9) % 3), hs.FineTuning(epochs=0))
    assert_allclose(hs.compute_activations(tuned.network, VISIBLE)[-2], hs.encode(model, VISIBLE), atol=1e-5)


def test_doubled_inputs_and_their_composition():
    stack = [
        double_layer_inputs(make_random_machine(a, b, seed=a), i, 3)
        for i, (a, b) in enumerate([(6, 4), (4, 3), (3, 2)])
    ]
    assert [machine.gains for machine in stack] == [(1, 2), (2, 2), (2, 1)]
    weights, bias = np.asarray(stack[0].weights[0]), np.asarray(stack[0].layers[1].bias)
    assert_allclose(hs.hidden_means(stack[0], VISIBLE), sigmoid(2 * VISIBLE @ weights + bias), atol=1e-6)
    dbm = hs.compose_dbm(tuple(stack))
    assert (dbm.sizes, dbm.gains) == ((6, 4, 3, 2), None)
    assert (dbm.weights[0] == weights).all()
    assert_allclose(dbm.layers[1].bias, (bias + stack[1].layers[0].bias) / 2)


def test_known_labels_are_clamped_and_missing_labels_reach_the_softmax_fixed_point():
    model = jax.device_get(make_random_machine(6, 4, ("categorical", 3, 3), has_labels=True))
    (_, hidden_units, label_units), (lower, upper) = model.parameters
    labels = np.array([[0, 0, 1], [1 / 3] * 3])
    for _ in range(200):
        hidden = sigmoid(VISIBLE[:2] @ lower + labels @ upper.T + hidden_units.bias)
        labels[1] = scipy.special.softmax(hidden[1] @ upper + label_units.bias)
    means = hs.mean_field(model, VISIBLE[:2], np.array([2, -1]), rounds=50).means
    assert means[2][0].tolist() == [0, 0, 1]
    assert_allclose(means[2], labels, atol=1e-5)
    assert_allclose(means[1], hidden, atol=1e-5)


@pytest.mark.slow
def test_joint_training_raises_the_dbm_bound_and_samples_match_their_class(digits):
    examples = hs.Cases((digits[0] > 0.5).astype(np.float32), digits[1])
    plans = [hs.LayerPlan(size, hs.Stage(optimizer=hs.Optimizer(0.02), epochs=60)) for size in (16, 10)]
    composed = hs.compose_dbm(hs.pretrain(KEY, examples, plans, for_dbm=True, classes=10).stack)
    stage = hs.Stage(hs.RunningCrossEntropy(0.2), 0.001, sampler=hs.PCD(5), epochs=100)
    joint = hs.fit(KEY, composed, examples, stage).model
    assert hs.log_likelihood(KEY, joint, examples).mean > hs.log_likelihood(KEY, composed, examples).mean + 0.5
    centres = np.array([examples.inputs[examples.targets == digit].mean(0) for digit in range(10)])
    drawn = hs.sample(KEY, joint, 1000, 200, labels=np.arange(1000) // 100).means.reshape(10, 100, 64).mean(1)
    assert (((np.asarray(drawn)[:, None] - centres) ** 2).sum(-1).argmin(1) == np.arange(10)).sum() >= 9
