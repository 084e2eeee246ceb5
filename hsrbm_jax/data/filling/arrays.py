"""Fills the NaNs of array files. Shapes, dtypes and the other arrays are preserved."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hsrbm_jax.data.dataset import ReadOptions
from hsrbm_jax.data.filling.values import FilledValues
from hsrbm_jax.data.memory import require_memory
from hsrbm_jax.data.readers.arrays import (
    is_sparse_archive,
    locate_arrays,
    read_hdf5_arrays,
    read_mat_arrays,
    read_npz_arrays,
)


def _fill_array(array: np.ndarray, values: FilledValues, is_transposed: bool = False) -> np.ndarray:
    """`array`, modified in place."""
    examples = np.moveaxis(array, -1, 0) if is_transposed else array
    for feature, column in values.iterate_columns():
        rows = np.flatnonzero(values.is_missing[:, feature])
        index: tuple[Any, ...] = (rows, *np.unravel_index(column, examples.shape[1:]))
        examples[index] = values.filled[rows, feature]
    return array


def _fill_named_arrays(
    arrays: Mapping[str, np.ndarray], options: ReadOptions, cases_in: str, splits: Mapping[str, FilledValues]
) -> dict[str, np.ndarray]:
    """The inputs of each split by their name, modified in place."""
    roles, is_transposed = locate_arrays(arrays, options, cases_in)
    return {
        names.inputs: _fill_array(arrays[names.inputs], splits[split], is_transposed) for split, names in roles.items()
    }


def fill_array_file(path: Path, file_format: str, options: ReadOptions, splits: Mapping[str, FilledValues]) -> bytes:
    """The content of the filled file. `file_format` is "npy", "npz", "mat" or "hdf5"."""
    require_memory(3 * path.stat().st_size, "filling the file")
    buffer = io.BytesIO()
    if file_format == "npy":
        np.save(buffer, _fill_array(np.load(path, allow_pickle=False), splits["train"]))
    elif file_format == "npz" and is_sparse_archive(arrays := read_npz_arrays(path)):
        import scipy.sparse

        matrix = scipy.sparse.load_npz(path)
        scipy.sparse.save_npz(buffer, type(matrix)(_fill_array(matrix.toarray(), splits["train"])))
    elif file_format == "npz":
        np.savez_compressed(buffer, allow_pickle=False, **arrays | _fill_named_arrays(arrays, options, "rows", splits))
    elif file_format == "mat":
        import scipy.io

        stored = scipy.io.loadmat(path, mat_dtype=True)  # with MATLAB's classes, such as logical and sparse
        arrays = {name: value for name, value in stored.items() if not name.startswith("__")}
        for name, array in _fill_named_arrays(read_mat_arrays(path), options, options.cases_in, splits).items():
            arrays[name] = array.astype(arrays[name].dtype)
        scipy.io.savemat(buffer, arrays, long_field_names=True)
    else:
        import h5py

        buffer.write(path.read_bytes())  # retains the attributes
        with h5py.File(buffer, "r+") as file:
            for name, array in _fill_named_arrays(read_hdf5_arrays(path), options, "rows", splits).items():
                file[name][...] = array
    return buffer.getvalue()
