"""Reads LIBSVM files."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.datasets import load_svmlight_file

from hsrbm_jax.data.dataset import Dataset, ReadOptions
from hsrbm_jax.data.memory import require_memory
from hsrbm_jax.data.readers.precision import fits_float32
from hsrbm_jax.data.readers.selection import select_columns
from hsrbm_jax.data.readers.streams import open_text
from hsrbm_jax.errors import InputError


def read_libsvm(path: Path, options: ReadOptions) -> Dataset:
    with open_text(path, options.encoding) as text:
        matrix, labels = load_svmlight_file(io.BytesIO(text.read().encode()), zero_based=True)
    if matrix.nnz == 0 or fits_float32(matrix.data[None]):
        matrix = matrix.astype(np.float32)
    # The indices serve as names, so that a later file is aligned regardless of which indices it uses.
    first, last = int(matrix[:, 0].nnz == 0), matrix.shape[1] - 1
    indices: Sequence[int] = range(first, last + 1)
    label_index = None
    if schema := options.schema:
        is_numbered = schema.columns and all(map(str.isdecimal, schema.columns))
        indices = list(map(int, schema.columns or ())) if is_numbered else range(first, first + schema.width)
        excluded = {schema.label_name, *options.ignore}
        for index in np.unique(matrix.indices[matrix.indices > max(indices)]).tolist():
            if str(index) not in excluded:
                raise InputError(f"the file has feature index {index}, but the model's maximum is {max(indices)}")
        label_index = (
            int(schema.label_name) if is_numbered and schema.label_name and schema.label_name.isdecimal() else None
        )
        last = max(last, *indices, label_index or 0)
    require_memory(matrix.dtype.itemsize * matrix.shape[0] * last, f"a matrix of {matrix.shape[0]:,} × {last:,}")
    matrix.resize(matrix.shape[0], last + 1)
    if label_index is not None:
        labels = matrix[:, label_index].toarray().ravel()
    dataset = Dataset(matrix[:, indices].toarray(), labels, columns=tuple(map(str, indices)), notes=("LIBSVM format",))
    return select_columns(dataset, options)
