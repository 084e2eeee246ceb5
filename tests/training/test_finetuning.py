import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracles import make_random_machine

import hsrbm_jax as hs
from hsrbm_jax import placement
from hsrbm_jax.models.network import apply_dropout
from hsrbm_jax.training.finetuning import BackpropPhase

KEY = jax.random.key(0)
ROWS = np.random.default_rng(0).integers(0, 2, (32, 6)).astype(np.float32)
LABELS = (ROWS[:, 0] + ROWS[:, 1]).astype(np.int32)
EXAMPLES = hs.Cases(ROWS, LABELS)
MODEL = make_random_machine(6, 4)
CLASSIFIER, REGRESSOR = hs.unroll(MODEL, 3), hs.unroll(MODEL, 1)


def run_finetuning(data=EXAMPLES, network=CLASSIFIER, rate=0.1, validation=EXAMPLES, unlabelled=None, **settings):
    settings = hs.FineTuning(hs.Optimizer(rate), **{"epochs": 8, "patience": 3, **settings})
    return hs.finetune(KEY, network, data, settings, 8, validation=validation, unlabelled=unlabelled)


def flatten_tree(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


@pytest.mark.parametrize("labels", [LABELS[:, None], LABELS.tolist()], ids=["column", "list"])
def test_class_indices_in_another_shape_train_the_same_classifier(labels):
    network = run_finetuning(hs.Cases(ROWS, labels), validation=hs.Cases(ROWS, labels)).network
    assert network.target_scaling is None
    assert_array_equal(flatten_tree(network), flatten_tree(run_finetuning().network))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": hs.Cases(ROWS, ROWS[:, :2])}, "3 outputs"),
        ({"data": hs.Cases(ROWS, ROWS[:, :1] / 2)}, "class indices"),
        ({"data": hs.Cases(ROWS, ROWS[:, :3])}, "3 outputs"),
        ({"data": hs.Cases(ROWS[:, :5], LABELS)}, "data has 5 columns"),
        ({"validation": hs.Cases(ROWS)}, "validation must have targets"),
        ({"validation": hs.Cases(ROWS, ROWS[:, :3])}, "validation must have class indices"),
    ],
)
def test_data_that_do_not_match_the_network_are_rejected(options, message):
    with pytest.raises(hs.InputError, match=message):
        run_finetuning(**options)


def test_zero_consistency_equals_none_also_when_traced():
    def compute_parameters(consistency):
        unlabelled = hs.Cases(np.vstack([ROWS, 1 - ROWS]))
        return run_finetuning(validation=None, unlabelled=unlabelled, consistency=consistency).network.parameters

    expected = flatten_tree(compute_parameters(None))
    assert_array_equal(flatten_tree(compute_parameters(0.0)), expected)
    swept = jax.vmap(compute_parameters)(np.float32([0, 0.5]))
    at_zero, at_half = (flatten_tree(jax.tree.map(lambda leaf, i=i: leaf[i], swept)) for i in range(2))
    assert_allclose(at_zero, expected, atol=1e-4)
    assert_allclose(at_half, flatten_tree(compute_parameters(0.5)), atol=1e-3)
    assert np.abs(at_half - expected).max() > 0.1


def test_ties_do_not_reset_the_early_stopping_counter():
    assert run_finetuning(rate=0.0).history["stop"].tolist() == [False] * 3 + [True] * 5


def test_the_latest_tie_before_the_stop_is_the_result():
    def run_scripted_epochs(name, phase, state, examples):
        end_epoch = jax.jit(BackpropPhase.end_epoch)
        for epoch in range(phase.epochs):
            # A constant added to all logits identifies the epoch and changes no prediction.
            head = CLASSIFIER.head | {"bias": np.full(3, epoch + 1, np.float32)}
            state, _ = end_epoch(phase, KEY, state._replace(parameters=state.parameters | {"head": head}), epoch)
        return state, {}

    settings = hs.FineTuning(epochs=8, patience=3)
    network = hs.finetune(KEY, CLASSIFIER, EXAMPLES, settings, validation=EXAMPLES, loop=run_scripted_epochs).network
    assert network.head["bias"].tolist() == [4, 4, 4]


def test_the_initial_network_is_the_result_if_training_only_raises_the_error():
    initial = run_finetuning().network
    tuned = run_finetuning(hs.Cases(ROWS, (LABELS + 1) % 3), initial, rate=0.5)
    initial_error = (hs.predict(initial, ROWS).argmax(1) != LABELS).mean()
    assert tuned.history["validation_error"].min() > initial_error
    assert_array_equal(flatten_tree(tuned.network), flatten_tree(initial))


@pytest.mark.parametrize("validation", [None, EXAMPLES], ids=["no validation", "validation"])
def test_an_exploding_loss_is_divergence_although_the_parameters_are_finite(validation):
    tuned = run_finetuning(rate=1e12, validation=validation)
    assert np.isfinite(flatten_tree(tuned.network)).all()
    assert tuned.history["diverged"][0]
    assert not run_finetuning(validation=validation).history["diverged"].any()


def test_further_finetuning_keeps_the_target_scaling():
    targets = 100 * ROWS[:, :1] + 50
    network = run_finetuning(hs.Cases(ROWS, targets), REGRESSOR, validation=None).network
    subset = hs.Cases(ROWS, targets).take(targets[:, 0] == 150)
    for options in ({"data": subset, "epochs": 0}, {"data": hs.Cases(ROWS, 2 * targets[:, 0]), "rate": 0.0}):
        result = run_finetuning(network=network, validation=None, **options).network
        assert_array_equal(hs.predict(result, ROWS), hs.predict(network, ROWS))


@pytest.mark.parametrize("scale", [1e-25, 1e20, 1e36])
def test_regression_does_not_depend_on_the_scale_of_the_targets(scale):
    targets = np.where(np.arange(32)[:, None] == 5, np.nan, ROWS[:, :1] + 2.0).astype(float)
    scaled, unscaled = (
        run_finetuning(hs.Cases(ROWS, factor * targets), REGRESSOR, validation=None).network for factor in (scale, 1)
    )
    assert_allclose(scaled.target_scaling.scale, scale * np.nanstd(targets), rtol=1e-5)
    assert_allclose(hs.predict(scaled, ROWS), scale * np.asarray(hs.predict(unscaled, ROWS), float), rtol=1e-3)


def test_sparse_validation_rows_give_the_result_of_dense_rows():
    sparse = dataclasses.replace(EXAMPLES, inputs=scipy.sparse.csr_matrix(ROWS))
    assert_array_equal(flatten_tree(run_finetuning(validation=sparse)), flatten_tree(run_finetuning()))


def test_large_sparse_validation_and_labelled_rows_are_read_in_chunks(monkeypatch, set_block_elements):
    options = {"unlabelled": hs.Cases(np.vstack([ROWS, 1 - ROWS])), "consistency": 0.5}
    expected, row_counts, read_rows = run_finetuning(**options), [], placement.get_dense_rows
    monkeypatch.setattr(placement, "get_dense_rows", lambda x, rows: row_counts.append(len(rows)) or read_rows(x, rows))
    monkeypatch.setattr(placement, "_INDEX_BASE", 5)
    set_block_elements(100, "DENSE")
    set_block_elements(60, "DEVICE")
    sparse = dataclasses.replace(EXAMPLES, inputs=scipy.sparse.csr_matrix(ROWS))
    assert_allclose(
        flatten_tree(run_finetuning(sparse, validation=sparse, **options)), flatten_tree(expected), atol=1e-4
    )
    assert set(row_counts) == {8, 10}  # a batch, and a chunk


def test_sparse_labelled_rows_work_with_consistency():
    options = {"validation": None, "unlabelled": hs.Cases(np.vstack([ROWS, 1 - ROWS])), "consistency": 0.5}
    sparse = dataclasses.replace(EXAMPLES, inputs=scipy.sparse.csr_matrix(ROWS))
    assert_array_equal(flatten_tree(run_finetuning(sparse, **options)), flatten_tree(run_finetuning(**options)))


@pytest.mark.parametrize("labels", [np.arange(9), np.full(9, 0.5), np.full(9, np.nan)])
def test_invalid_class_labels_are_rejected(labels):
    with pytest.raises(hs.InputError, match="class indices"):
        hs.finetune(KEY, CLASSIFIER, hs.Cases(ROWS[:9], labels), hs.FineTuning())


def test_dropout_preserves_the_mean():
    dropped = apply_dropout(KEY, jnp.ones(50_000), 0.3)
    assert_allclose([(dropped == 0).mean(), dropped.mean()], [0.3, 1], atol=0.015)


def init_small_network():
    return hs.init_network(KEY, 64, [hs.make_units("bernoulli", 30)], 10)


@pytest.mark.slow
@pytest.mark.parametrize("regulariser", ["dropout", "input_dropout", "dropconnect", "input_noise", "adversarial"])
def test_each_regulariser_raises_the_loss_and_keeps_the_accuracy(digits, regulariser):
    def run_with(value):
        settings = hs.FineTuning(hs.Optimizer(0.03), 20, **{regulariser: value})
        return hs.finetune(KEY, init_small_network(), hs.Cases(*digits), settings)

    baseline, regularised = run_with(0.0), run_with(0.3)
    assert regularised.history["loss"][-1] > 1.5 * baseline.history["loss"][-1]
    assert (hs.predict(regularised.network, digits[0]).argmax(1) == digits[1]).mean() > 0.93


@pytest.mark.slow
def test_early_stopping_returns_the_network_of_the_best_epoch(digits):
    train, validation = (hs.Cases(*digits), hs.Cases(digits[0], (digits[1] + 1) % 10))  # training raises this error
    settings = hs.FineTuning(hs.Optimizer(0.003, schedule=hs.SCHEDULES["constant"]), 20, patience=2)
    network, history = hs.finetune(KEY, init_small_network(), train, settings, validation=validation)
    stop = int(np.argmax(history["stop"]))
    assert 2 <= stop < 19
    error = (hs.predict(network, digits[0]).argmax(1) != validation.targets).mean()
    initial_error = (hs.predict(init_small_network(), digits[0]).argmax(1) != validation.targets).mean()
    assert_allclose(error, min(initial_error, history["validation_error"][: stop + 1].min()), atol=1e-6)
    assert error < history["validation_error"][-1]


@pytest.mark.slow
def test_consistency_on_unlabelled_rows_raises_the_accuracy(digits):
    labelled_rows = np.concatenate([np.flatnonzero(digits[1] == digit)[:3] for digit in range(10)])
    labelled, settings = hs.Cases(*digits).take(labelled_rows), hs.FineTuning(hs.Optimizer(0.02), 200)

    def compute_accuracy(settings):
        network = hs.finetune(KEY, init_small_network(), labelled, settings, unlabelled=hs.Cases(digits[0])).network
        return (hs.predict(network, digits[0]).argmax(1) == digits[1]).mean()

    assert compute_accuracy(dataclasses.replace(settings, consistency=0.5)) > compute_accuracy(settings) + 0.02
