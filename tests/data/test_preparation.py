import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import hsrbm_jax as hs
from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.data.scaling import choose_visible, fit_scaling
from hsrbm_jax.data.schema import fit_preprocessing, fit_schema, fit_training_ranges, prepare_examples
from hsrbm_jax.data.splits import compute_stratified_order, limit_labels, split_holdout
from hsrbm_jax.errors import InputError

NOISE = np.random.default_rng(0).normal(size=(100, 4))
BITS = (NOISE > 0).astype(float)


def fit_and_prepare(dataset, visible, task="classification"):
    schema = fit_training_ranges(fit_schema(dataset, visible, task), dataset)
    return prepare_examples(dataset, schema, fit_preprocessing(dataset, schema, visible)), schema


def compute_values(examples):
    return examples.transforms[0](examples.take(slice(None)).inputs)


def map_to_disk(rows, directory):
    np.save(directory / "rows.npy", rows)
    return np.load(directory / "rows.npy", mmap_mode="r")


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("visible", ["bernoulli", "spin"])
@pytest.mark.parametrize(
    ("low", "high"),
    [([0, 1, 0, 0], [1, 2, 1, 1]), ([0, 0.2, 0, 0], [1, 0.8, 1, 0.5]), ([-1, 1e9, 0, 3], [1, 1e9 + 1, 9, 4])],
)
def test_each_binary_column_maps_its_two_values_to_the_two_states(low, high, visible):
    rows = np.where(BITS, [high], [low])
    assert choose_visible(rows) == "bernoulli"
    expected = BITS if visible == "bernoulli" else 2 * BITS - 1
    assert_allclose(compute_values(fit_and_prepare(Dataset(rows), visible)[0]), expected, atol=1e-6)


@pytest.mark.parametrize("shape", [(30, 1), (300, 2), (300, 4), (2000, 50)])
def test_skewed_measurements_get_gaussian_units(shape):
    for generator in map(np.random.default_rng, range(10)):
        for rows in (generator.lognormal(0, 1.5, shape), generator.exponential(size=shape)):
            assert choose_visible(rows) == "gaussian"
            assert choose_visible(rows / rows.max(0)) == "gaussian"


def test_grey_handwriting_gets_binomial_units_and_nearly_binary_data_bernoulli_units(digits):
    for rows in (digits[0], 16 * digits[0][:20], 1e9 + 16 * digits[0].astype(float)):
        assert choose_visible(rows) == "binomial"
        assert choose_visible(rows, allow_binomial=False) == "bernoulli"
    for rows in (np.abs(BITS - 0.02 * np.abs(NOISE)), 255 * np.clip(3 * digits[0] - 1, 0, 1)):
        assert choose_visible(rows) == "bernoulli"


@pytest.mark.parametrize("storage", ["memory", "disk", "sparse"])
@pytest.mark.parametrize("offset", [0, 1e3, 1e6, 1e9, -1e11])
def test_standardised_values_do_not_depend_on_an_offset(offset, storage, tmp_path):
    rows = NOISE + np.array([[offset, 0, 0, 0]])
    assert choose_visible(rows) == "gaussian"
    rows = {"memory": rows, "disk": map_to_disk(rows, tmp_path), "sparse": scipy.sparse.csr_array(rows)}[storage]
    examples, _ = fit_and_prepare(Dataset(rows), "gaussian")
    assert examples.is_streamed == (storage != "memory")
    assert_allclose(compute_values(examples), (NOISE - NOISE.mean(0)) / NOISE.std(0), atol=2e-4)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1.7e9, 10), (0, 1e20), (0, 1e-30), (1e30, 1e21)])
def test_targets_keep_their_variation_and_a_finite_variance_in_float32(offset, scale):
    labels = offset + scale * NOISE[:, 0]
    examples, schema = fit_and_prepare(Dataset(BITS, labels), "bernoulli", "regression")
    targets = examples.targets[:, 0]
    assert targets.dtype == np.float32
    assert_allclose((targets - targets.mean()) / targets.std(), (labels - labels.mean()) / labels.std(), atol=1e-4)
    assert_allclose(schema.restore_targets(targets), labels, rtol=0, atol=1e-6 * scale)


@pytest.mark.parametrize("stratify", [False, True])
def test_streamed_rows_get_the_split_of_rows_in_memory_and_are_not_copied(stratify, tmp_path):
    rows, labels = np.random.default_rng(0).random((400, 2000)), np.arange(400) % 3

    def build_splits(inputs):
        remaining, test = split_holdout(Dataset(inputs, labels), 0.2, stratify, 0)
        train, validation = split_holdout(remaining, 5, stratify, 0)
        schema = fit_schema(train, "gaussian", "classification")
        train, validation, test = (prepare_examples(split, schema, None) for split in (train, validation, test))
        return *limit_labels(train, 200, 0), validation, test

    on_disk = map_to_disk(rows, tmp_path)
    streamed, peak_bytes = measure_peak_bytes(lambda: build_splits(on_disk))
    assert peak_bytes < rows.nbytes / 10
    for actual, expected in zip(streamed, build_splits(rows), strict=True):
        assert actual.is_streamed
        assert_array_equal(actual.take(slice(None)).inputs, np.float32(expected.inputs))
        assert_array_equal(actual.targets, expected.targets)


@pytest.mark.parametrize("dtype", [str, object])
def test_long_labels_are_encoded_without_padded_copies(dtype):
    labels = np.array(["b", "a"] * 1000 + ["y" * 1000, "x" * 1000], dtype)
    dataset = Dataset(np.zeros((len(labels), 1)), labels)
    (examples, schema), peak_bytes = measure_peak_bytes(lambda: fit_and_prepare(dataset, "gaussian"))
    assert peak_bytes < 2e6  # one padded copy takes 8 MB
    assert schema.label_names == ("a", "b", "x" * 1000, "y" * 1000)
    assert examples.targets.tolist() == [1, 0] * 1000 + [3, 2]
    assert_array_equal(compute_stratified_order(2002, labels, 0), compute_stratified_order(2002, examples.targets, 0))


def test_numeric_label_matches_another_spelling_only_if_that_is_unique():
    examples, schema = fit_and_prepare(Dataset(BITS[:3], np.array(["1", "007", "7"])), "bernoulli")
    inference = prepare_examples(Dataset(BITS[:2], np.array(["01", "7"])), schema, None)
    assert inference.targets.tolist() == [examples.targets[0], examples.targets[2]]
    for label in ("07", "x"):
        with pytest.raises(InputError, match=f"{label}' does not occur"):
            prepare_examples(Dataset(BITS[:1], np.array([label])), schema, None)


@pytest.mark.parametrize(
    ("rows", "visible", "expected"),
    [
        ([[0, 255], [51, 0], [255, 0]], "bernoulli", [[0, 1], [0.2, 0], [1, 0]]),
        ([[0.0, 0.5], [0.25, 0.5]], "bernoulli", [[0, 0.5], [0.25, 0.5]]),
        ([[1, 1000, 5], [2, 3000, 6]], "bernoulli", [[0, 0, 0], [1, 1, 1]]),
        ([[0, 1], [1, 0]], "spin", [[-1, 1], [1, -1]]),
        ([[1, 7], [3, 7]], "gaussian", [[-1, 0], [1, 0]]),
    ],
)
def test_scalings_and_their_inverses(rows, visible, expected):
    scaling = fit_scaling(np.array(rows), visible)
    assert_allclose(scaling(np.float32(rows)), expected, atol=1e-6)
    assert_allclose(scaling.restore(np.float32(expected)), rows, atol=1e-4)


def test_holdout_and_label_limit_are_stratified():
    labels = np.repeat([0, 1, 2], [60, 30, 10]).astype(np.int32)
    remaining, held_out = split_holdout(Dataset(np.c_[:100], labels), 0.2, True, 0)
    assert np.bincount(held_out.labels).tolist() == [12, 6, 2]
    assert sorted([*remaining.inputs.ravel(), *held_out.inputs.ravel()]) == list(range(100))
    masked, labelled = limit_labels(hs.Cases(np.c_[:100], labels), 10, 0)
    assert np.bincount(labelled.targets).tolist() == [6, 3, 1]
    assert (masked.targets == -1).sum() == 90
