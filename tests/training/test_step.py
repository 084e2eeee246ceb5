"""A custom loop: `init_training`, `iterate_batches` and `train_step`."""

import dataclasses

import jax
import numpy as np
import optax
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracles import make_random_machine, sigmoid

import hsrbm_jax as hs

KEY = jax.random.key(0)
ROWS = np.random.default_rng(0).integers(0, 2, (50, 6)).astype(np.float32)
MODEL = make_random_machine(6, 4)
LABEL_MODEL = make_random_machine(6, 4, ("categorical", 3, 3), has_labels=True)
STAGE = hs.Stage(sampler=hs.PCD(), epochs=2)
BATCH_SIZE = 20


def assert_trees_close(actual, expected):
    jax.tree.map(lambda first, second: assert_allclose(first, second, atol=1e-5), actual, expected)


def run_custom_loop(model, data, recipe, state=None):
    for index, stage in enumerate(recipe):
        state = hs.init_training(KEY, model, data, stage, batch_size=BATCH_SIZE, resume=state, stage_index=index)
        for key, batch, progress in hs.iterate_batches(KEY, data, recipe, BATCH_SIZE, stage_index=index):
            state, _ = hs.train_step(key, state, batch, stage, progress)
        model = state.model
    return state


@pytest.mark.parametrize(
    ("model", "data", "recipe"),
    [
        (MODEL, ROWS, (STAGE,)),
        (MODEL, ROWS, hs.hybrid_stages(STAGE, 0.1, hs.RandomGroups(hs.SimilarityGroups(0.0)))),
        (LABEL_MODEL, hs.Cases(ROWS, np.arange(50.0)[:, None] % 4 - 1, np.arange(50.0) % 3), (STAGE,)),
    ],
    ids=["one stage", "two stages", "labels and weights"],
)
def test_loop_over_train_step_equals_fit(model, data, recipe):
    expected = hs.fit(KEY, model, data, recipe, BATCH_SIZE).state
    assert np.abs(expected.model.weights[0] - np.asarray(model.weights[0])).max() > 0.005
    assert_trees_close(run_custom_loop(model, data, recipe), expected)


def test_resumed_fit_equals_train_step_from_the_earlier_state():
    first = hs.fit(KEY, MODEL, ROWS, STAGE, BATCH_SIZE)
    state = first.state
    for key, batch, progress in hs.iterate_batches(KEY, ROWS, STAGE, BATCH_SIZE):
        state, _ = hs.train_step(key, state, batch, STAGE, progress)
    assert optax.tree.get(state.optimizer_state, "count") == 12
    assert_trees_close(hs.fit(KEY, first.model, ROWS, STAGE, BATCH_SIZE, resume=first.state).state, state)


@pytest.fixture(scope="module")
def state():
    return hs.init_training(KEY, MODEL, ROWS, STAGE, batch_size=BATCH_SIZE)


def test_metrics_describe_the_updated_model_on_the_batch(state):
    batch = ROWS[:BATCH_SIZE]
    updated, metrics = jax.device_get(hs.train_step(KEY, state, batch, STAGE, 0.5))
    (visible_units, hidden_units), (weights,) = updated.model.parameters
    hidden = sigmoid(batch @ weights + hidden_units.bias)
    error = np.square(batch - sigmoid(hidden @ weights.T + visible_units.bias)).mean()
    assert_trees_close(metrics, {"reconstruction_error": error, "mean_activation": hidden.mean(), "diverged": False})


@pytest.mark.parametrize("convert", [np.ndarray.tolist, scipy.sparse.csr_array, jax.device_put, hs.Cases])
def test_batch_format_does_not_change_the_update(state, convert):
    batch = ROWS[:BATCH_SIZE]
    assert_trees_close(*(hs.train_step(KEY, state, rows, STAGE, 0.5) for rows in (convert(batch), batch)))


def test_init_and_step_work_under_jit_and_scan():
    batches = ROWS[:40].reshape(2, BATCH_SIZE, 6)

    def run_step(state, batch):
        return hs.train_step(KEY, state, batch, STAGE, 0.5)

    def run_steps(batches):
        return jax.lax.scan(run_step, hs.init_training(KEY, MODEL, batches[0], STAGE), batches)[0]

    expected = hs.init_training(KEY, MODEL, batches[0], STAGE)
    for batch in batches:
        expected, _ = run_step(expected, batch)
    assert_trees_close(jax.jit(run_steps)(batches), expected)


@pytest.mark.parametrize(
    ("sampler", "batch_size", "expected_shape"),
    [
        (hs.PCD(chains=7), BATCH_SIZE, (7, 6)),
        (hs.PCD(), 10, (10, 6)),
        (hs.ParallelTempering(replicas=3), BATCH_SIZE, (3, BATCH_SIZE, 6)),
        (hs.CD(), BATCH_SIZE, None),
    ],
    ids=["chain count", "batch size", "tempering", "no chains"],
)
def test_resume_reinitialises_only_the_incompatible_chains(sampler, batch_size, expected_shape):
    earlier = hs.fit(KEY, MODEL, ROWS, STAGE, BATCH_SIZE).state
    stage = dataclasses.replace(STAGE, sampler=sampler)
    resumed = hs.fit(KEY, MODEL, ROWS, stage, batch_size, resume=earlier, loop=skip_epochs).state
    assert next((leaf.shape for leaf in jax.tree.leaves(resumed.chains)), None) == expected_shape
    jax.tree.map(assert_array_equal, resumed.optimizer_state, earlier.optimizer_state)


def skip_epochs(name, phase, state, examples):
    return state, {}


def test_resume_keeps_chains_for_a_short_chunk_and_reinitialises_another_optimizer(state):
    stage = dataclasses.replace(STAGE, optimizer=hs.Optimizer(0.1, optax.sgd, {"momentum": 0.9}))
    resumed = hs.init_training(KEY, MODEL, ROWS[:5], stage, batch_size=BATCH_SIZE, resume=state)
    jax.tree.map(assert_array_equal, resumed.chains, state.chains)
    assert isinstance(resumed.optimizer_state[0], optax.TraceState)


def test_invalid_arguments_are_rejected(state):
    label_state = dataclasses.replace(state, model=LABEL_MODEL)
    calls = {
        "6 visible units but the data have 5": lambda: hs.train_step(KEY, state, ROWS[:, :5], STAGE, 0.5),
        "class indices": lambda: hs.train_step(KEY, label_state, hs.Cases(ROWS, np.arange(50)), STAGE, 0.5),
        "the data have 5 columns": lambda: hs.init_training(KEY, MODEL, ROWS[:, :5], STAGE),
        "stage must be one Stage": lambda: hs.init_training(KEY, MODEL, ROWS, (STAGE,)),
        "resume has layers of sizes": lambda: hs.init_training(KEY, LABEL_MODEL, ROWS, STAGE, resume=state),
        "stage_index must be from 0 to 0": lambda: hs.iterate_batches(KEY, ROWS, STAGE, stage_index=1),
    }
    for message, call in calls.items():
        with pytest.raises(hs.InputError, match=message):
            call()
