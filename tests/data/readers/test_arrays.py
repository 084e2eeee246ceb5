import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file

import hsrbm_jax as hs
from hsrbm_jax.data.readers import arrays
from hsrbm_jax.data.schema import fit_schema

MATRIX = np.arange(1.0, 25).reshape(6, 4)
WRITERS = {
    "data.npy": np.save,
    "data.npz": lambda path, matrix: np.savez(path, x=matrix),
    "data.mat": lambda path, matrix: scipy.io.savemat(path, {"x": matrix}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_label_and_ignore_select_columns(tmp_path, name):
    def read_matrix(matrix, **options):
        WRITERS[name](tmp_path / name, matrix)
        return hs.read_data(tmp_path / name, hs.ReadOptions(cases_in="rows", **options))

    dataset = read_matrix(MATRIX, label="-1")
    assert_array_equal(np.c_[dataset.inputs, dataset.labels], MATRIX)
    assert_array_equal(read_matrix(MATRIX, ignore=("1",)).inputs, MATRIX[:, [0, 2, 3]])
    schema = fit_schema(dataset, "gaussian", "classification")
    assert_array_equal(read_matrix(MATRIX, schema=schema).labels, MATRIX[:, -1])
    for inference_data in (MATRIX, MATRIX[:, :3]):
        assert_array_equal(read_matrix(inference_data, schema=schema).inputs, MATRIX[:, :3])
    for options in ({"label": "colour"}, {"ignore": ("colour",)}):
        with pytest.raises(hs.InputError, match="'colour'"):
            read_matrix(MATRIX, **options)


def test_libsvm_column_selection_applies_at_inference(tmp_path):
    dump_svmlight_file(MATRIX, [1, -1] * 3, str(path := tmp_path / "data"), zero_based=False)
    dataset = hs.read_data(path, hs.ReadOptions("-1", ignore=("2",)))
    inference_data = hs.read_data(path, hs.ReadOptions(schema=fit_schema(dataset, "gaussian", "classification")))
    assert dataset.inputs.tolist() == inference_data.inputs.tolist() == MATRIX[:, [0, 2]].tolist()
    assert dataset.labels.tolist() == inference_data.labels.tolist() == MATRIX[:, 3].tolist()


def test_cell_arrays_and_bytes_are_decoded_to_strings(tmp_path):
    labels = ["cat", "bird", "zèbre"] * 2
    scipy.io.savemat(tmp_path / "cells.mat", {"X": MATRIX, "Y": np.array(labels, object)[:, None]})
    np.savez(tmp_path / "bytes.npz", x=MATRIX, y=[label.encode() for label in labels])
    for path in tmp_path.iterdir():
        assert hs.read_data(path).labels.tolist() == labels


def test_npy_is_streamed_under_the_memory_limit(tmp_path, monkeypatch):
    np.save(tmp_path / "data.npy", MATRIX)
    monkeypatch.setattr(arrays, "get_available_memory", lambda: MATRIX.nbytes)
    assert isinstance(hs.read_data(tmp_path / "data.npy", hs.ReadOptions("0")).inputs, np.memmap)


def test_weights_array_gives_row_weights_unless_it_is_the_label(tmp_path):
    np.savez(path := tmp_path / "data.npz", samples=MATRIX, weights=MATRIX[:, 0])
    assert (hs.read_data(path).labels, hs.read_data(path).weights.tolist()) == (None, MATRIX[:, 0].tolist())
    labelled = hs.read_data(path, hs.ReadOptions("weights"))
    assert (labelled.labels.tolist(), labelled.weights) == (MATRIX[:, 0].tolist(), None)
    np.savez(path, samples=MATRIX, weights=-MATRIX[:, 0])
    with pytest.raises(hs.InputError, match="none negative"):
        hs.read_data(path)


@pytest.mark.parametrize("sparse_type", [scipy.sparse.csr_matrix, scipy.sparse.csc_array, scipy.sparse.coo_array])
def test_sparse_matrix_is_made_dense(tmp_path, sparse_type):
    scipy.sparse.save_npz(tmp_path / "data.npz", sparse_type(MATRIX % 3))
    assert_array_equal(hs.read_data(tmp_path / "data.npz").inputs, MATRIX % 3)


def test_hdf5_groups_are_splits(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file.update({"train/x": MATRIX, "train/y": ["cat", "zèbre"] * 3, "test/x": MATRIX[:2], "seed": 3})
    dataset = hs.read_data(tmp_path / "data.h5")
    assert_array_equal(np.r_[dataset.inputs, dataset.test.inputs], np.r_[MATRIX, MATRIX[:2]])
    assert dataset.labels.tolist() == ["cat", "zèbre"] * 3


def test_nan_is_a_missing_value_or_an_unlabelled_row(tmp_path):
    np.save(path := tmp_path / "data.npy", [[0, np.nan, 1], [2, 3, np.nan]])
    dataset = hs.read_data(path, hs.ReadOptions("-1"))
    assert_array_equal(dataset.inputs, [[0, np.nan], [2, 3]])
    assert dataset.labelled.tolist() == [True, False]
    with pytest.raises(hs.InputError, match="row 1, column 2 holds NaN"):
        hs.read_data(path, hs.ReadOptions(missing=False))
