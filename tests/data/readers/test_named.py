"""`tfds:NAME` with a mock of TensorFlow Datasets."""

import importlib.machinery
import platform
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import hsrbm_jax as hs


@pytest.fixture
def read_mock(tmp_path, monkeypatch):
    tfds = mock.Mock()
    monkeypatch.setenv("HSRBM_DATA", str(tmp_path))
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", tfds)
    spec = importlib.machinery.ModuleSpec("array_record", None)
    monkeypatch.setitem(sys.modules, "array_record", SimpleNamespace(__spec__=spec))

    def read_splits(labels_by_split, supervised_keys=("image", "label")):
        features = {"image": SimpleNamespace(shape=(2, 3, 1)), "label": SimpleNamespace(shape=(), names=["a", "b"])}
        builder = tfds.builder.return_value
        builder.name, builder.info = "tiny", SimpleNamespace(features=features, supervised_keys=supervised_keys)
        builder.as_data_source.return_value = {
            split: [{"image": np.full((2, 3, 1), row, np.uint8), "label": label} for row, label in enumerate(labels)]
            for split, labels in labels_by_split.items()
        }
        return hs.read_data("tfds:tiny")

    return read_splits


@pytest.mark.parametrize("keys", [("image", "label"), ("label", "image"), None])
def test_the_image_feature_is_the_input(read_mock, keys):
    dataset = read_mock({"train": [1, 0]}, keys)
    assert (dataset.inputs.tolist(), dataset.labels.tolist()) == ([[0] * 6, [1] * 6], ["b", "a"])


@pytest.mark.parametrize("name", ["val", "valid", "validation", "dev"])
def test_validation_split_names(read_mock, name):
    dataset = read_mock({"train": [0, 1, 0], name: [1]})
    assert (len(dataset), dataset.validation.labels.tolist(), dataset.test) == (3, ["b"], None)


def test_only_rows_with_label_minus_one_are_unlabelled(read_mock):
    dataset = read_mock({"train": [0, -1, 1], "test": [-1, -1]})
    assert dataset.labelled.tolist() == [True, False, True]
    assert dataset.labels[dataset.labelled].tolist() == ["a", "b"]
    assert (len(dataset.test), dataset.test.labels) == (2, None)


def test_missing_array_record_is_named_with_the_platform(read_mock, monkeypatch):
    monkeypatch.setitem(sys.modules, "array_record", None)
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    with pytest.raises(hs.InputError, match=r"array_record.*Darwin"):
        read_mock({"train": [0]})


def test_python_3_15_error_gives_the_cause(monkeypatch):
    read_data = hs.read_data
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    monkeypatch.setattr("hsrbm_jax.data.readers.named.sys", SimpleNamespace(version_info=(3, 15, 0)))
    with pytest.raises(hs.InputError, match=r"no build for Python 3\.15; use Python 3\.14"):
        read_data("tfds:mnist")


def test_decoded_arrays_are_cached(read_mock, tmp_path):
    assert read_mock({"train": [1, 0]}).labels.tolist() == read_mock({"train": [0]}).labels.tolist() == ["b", "a"]
    assert not list(tmp_path.glob("tfds/*.partial"))
