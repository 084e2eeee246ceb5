"""Binomial visible units in training, deep models and stored runs. `test_units.py` covers the type itself."""

import jax
import numpy as np
import oracles
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose, assert_array_equal
from oracles import make_random_machine, sigmoid

import hsrbm_jax as hs
from hsrbm_jax.data.dataset import Schema
from hsrbm_jax.jobs.sample import SamplingOptions, draw_raw_samples
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.transforms import Scaling

KEY = jax.random.key(0)
RBM = make_random_machine(("binomial", 2), 3, scale=0.5)
STATES, PROBABILITIES = oracles.compute_visible_distribution(RBM)
ROWS = np.float32(STATES)


class Counts(hs.Bernoulli):
    """The same distribution on the integers 0 to 4, without a `state_scale`."""

    def mean(self, inputs):
        return 4 * super().mean(inputs)

    def sample(self, key, inputs):
        return 4 * hs.Binomial(self.bias).sample(key, inputs)


def test_a_centred_update_equals_that_of_integer_states():
    stage = hs.Stage()

    @jax.jit
    def compute_update(model, rows):
        state = hs.init_training(KEY, model, rows, stage, batch_size=len(rows))
        updated = hs.train_step(KEY, state, rows, stage, 0.5, measure=False)[0].model
        return ravel_pytree(updated)[0] - ravel_pytree(model)[0]

    count_model = hs.rbm(RBM.weights[0], Counts(RBM.layers[0].bias), RBM.layers[1])
    actual = compute_update(RBM, ROWS)
    assert stage.centred
    assert actual.all()
    assert_allclose(actual, compute_update(count_model, 4 * ROWS), rtol=1e-3)


def test_unrolling_and_the_dbm_partition_function_include_the_state_scale():
    dbm = make_random_machine(("binomial", 2), 3, 2, scale=0.5)
    assert_allclose(hs.exact_log_partition(dbm), oracles.compute_log_partition(dbm), atol=1e-4)
    expected = sigmoid(4 * STATES @ np.asarray(RBM.weights[0]) + np.asarray(RBM.layers[1].bias))
    assert_allclose(jax.jit(lambda model: hs.unroll(model, 2).forward(ROWS)[0])(RBM), expected, atol=1e-5)


def test_a_stored_model_quantizes_and_imputes_grey_values(tmp_path):
    scaling = Scaling(np.zeros(2, np.float32), np.full(2, 16, np.float32), (0.0, 1.0))
    hs.save(tmp_path / "model", TrainedModel(scaling, (RBM,), (), None, Schema(2)))
    model = hs.load(tmp_path / "model")
    assert_array_equal(model.quantize_examples(None, model.prepare_examples([[5.0, 11.0]])).values(), [[0.25, 0.75]])

    options = SamplingOptions(0, None, steps=20, sampler="pt", replicas=2, of_class=None, means=False)
    samples, _ = draw_raw_samples(model, options, np.tile(np.float32([12, np.nan]), (10_000, 1)))
    conditional = PROBABILITIES * (STATES[:, 0] == 0.75)
    assert oracles.compute_total_variation(samples, 16 * STATES, conditional / conditional.sum()) < 0.02
