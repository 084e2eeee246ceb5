"""Training on rows with NaN, and `Mixed` units in each part of the trainer."""

import jax
import numpy as np
import optax
import oracles
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose, assert_array_equal

import hsrbm_jax as hs
from hsrbm_jax.models.missing import copy_from_other_rows

KEY = jax.random.key(0)
COPY_COUNT = 4000
RATE = 0.01


def compute_observed_log_likelihood(model, rows):
    states, probabilities = oracles.compute_visible_distribution(model)
    return np.log(oracles.match_observed(rows, states) @ probabilities).mean()


def build_incomplete_rows(unit_type):
    """A machine, and three of its states, from which different columns are removed."""
    if unit_type == "mixed":
        model, encoding = oracles.make_random_table_machine(2)
        columns = encoding.unit_columns
    else:
        model = oracles.make_random_machine((unit_type, {"categorical": 4}.get(unit_type, 2), 2), 2)
        columns = np.arange(model.sizes[0]) * 2 // model.sizes[0]
    states, probabilities = oracles.compute_visible_distribution(model)
    rows = states[np.random.default_rng(0).choice(len(states), 3, p=probabilities)]
    is_missing = [columns % 2 == 0, columns % 2 == 1, columns < 0]
    return model, np.where(is_missing, np.nan, rows).astype(np.float32)


@pytest.mark.parametrize("unit_type", ["mixed", "bernoulli", "gaussian", "categorical"])
def test_update_is_the_gradient_of_the_observed_values_likelihood(unit_type):
    model, rows = build_incomplete_rows(unit_type)
    stage = hs.Stage(optimizer=optax.sgd(RATE), sampler=hs.CD(15), centred=False, imputation_steps=15)
    state = hs.TrainState(
        model, stage.optimizer.init(model.parameters), None, tuple(layer.bias for layer in model.layers), (), None
    )
    updated = hs.train_step(KEY, state, np.tile(rows, (COPY_COUNT, 1)), stage, 0.5, measure=False)[0].model
    leaves, structure = jax.tree.flatten_with_path(model)
    values = [np.array(leaf, np.float64) for _, leaf in leaves]
    for (path, _), leaf, new_leaf in zip(leaves, values, jax.tree.leaves(updated)):
        expected = np.zeros_like(leaf)
        is_fixed = jax.tree_util.keystr(path).endswith(("features", "marginal_means", "log_floor"))
        for index in () if is_fixed else np.ndindex(leaf.shape):
            for step in (1e-4, -1e-4):
                leaf[index] += step
                expected[index] += compute_observed_log_likelihood(structure.unflatten(values), rows) / (2 * step)
                leaf[index] -= step
        assert_allclose((np.asarray(new_leaf) - leaf) / RATE, expected, atol=0.035, err_msg=str(path))


def test_fit_detects_missing_values_and_is_not_biased_by_their_pattern():
    # The second column copies the first, and is mostly missing where that is 1. No constant gives its true mean.
    rng = np.random.default_rng(0)
    rows = np.repeat(rng.random((512, 1)) < 0.5, 2, axis=1).astype(np.float32)
    rows[rng.random(512) < 0.2 + 0.6 * rows[:, 0], 1] = np.nan
    stage = hs.Stage(optimizer=hs.Optimizer(0.1), sampler=hs.PCD(5), epochs=100)
    fitted = hs.fit(KEY, hs.init_rbm(KEY, rows, 3, weight_scale=0.5), rows, stage)
    states, probabilities = oracles.compute_visible_distribution(fitted.model)
    assert np.nanmean(rows[:, 1]) < 0.3
    assert probabilities[states[:, 0] == states[:, 1]].sum() > 0.9
    assert_allclose(probabilities @ states, rows[:, 0].mean(), atol=0.08)
    assert np.isfinite(fitted.history["reconstruction_error"]).all()


def test_statistics_samples_take_whole_sites_from_other_rows():
    states = jax.jit(lambda codes: copy_from_other_rows(hs.OneHot(2)(codes)))(
        np.float32([[np.nan], [0], [np.nan], [1]])
    )
    assert_array_equal(states, [[0, 1], [1, 0], [1, 0], [0, 1]])


def test_penalised_dbm_of_a_table_trains_with_tempering_under_vmap():
    model, encoding = oracles.make_random_table_machine(3, 2)
    rows = np.where(np.eye(5, 4), np.nan, oracles.TABLE_ROWS).astype(np.float32)

    def train(rate):
        stage = hs.Stage(hs.CrossEntropy(0.2), 1.0, hs.Optimizer(rate), hs.ParallelTempering(replicas=2), epochs=2)
        return hs.fit(KEY, model, hs.Cases(rows, transforms=(encoding,)), stage, measure=False).model

    models = jax.tree.map(np.asarray, jax.jit(jax.vmap(train))(np.float32([0.0, 0.1])))
    assert np.isfinite(ravel_pytree(models)[0]).all()
    assert_array_equal(models.weights[0][0], model.weights[0])
    assert np.abs(models.weights[0][1] - model.weights[0]).max() > 0.02
    assert_array_equal(models.layers[0].features[1], encoding.features)
