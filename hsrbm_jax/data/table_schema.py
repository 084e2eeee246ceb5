"""Fits the schema and the encoding of a table whose columns have different types, or missing cells."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from hsrbm_jax.batching import reduce_rows
from hsrbm_jax.data.column_types import fit_column_encoding
from hsrbm_jax.data.dataset import Categories, Dataset, Schema
from hsrbm_jax.errors import InputError
from hsrbm_jax.host import choose_row_indices, read_rows, subtract_shift
from hsrbm_jax.models.column_encoding import ColumnEncoding

_MAX_DECIMALS = 8
_DECIMAL_SAMPLE_ROWS = 10_000


def find_missing_cells(inputs: np.ndarray) -> np.ndarray:
    """A mask of the NaNs of a numeric matrix, or of the empty strings of a matrix of symbols."""
    return inputs == "" if inputs.dtype.kind == "U" else np.isnan(inputs)


def count_missing_cells(dataset: Dataset | None) -> int:
    """The missing cells of one split. Sparse rows have none."""
    if dataset is None or dataset.inputs.dtype.kind not in "fU" or hasattr(dataset.inputs, "toarray"):
        return 0
    return int(reduce_rows(lambda block: np.count_nonzero(find_missing_cells(block)), np.add, dataset.inputs))  # type: ignore[arg-type, return-value]


def get_column_names(dataset: Dataset) -> tuple[str, ...]:
    """The names of the input columns or, without a header, their indices in the file, as flags take them."""
    return dataset.columns or tuple(map(str, dataset.source_columns or range(dataset.inputs.shape[1])))


def _count_decimals(column: Float[np.ndarray, "rows"]) -> int | None:
    values = column[~np.isnan(column)]
    exact = values.astype(np.float64)
    decimal_counts = range(_MAX_DECIMALS + 1)
    return next((count for count in decimal_counts if (exact.round(count).astype(values.dtype) == values).all()), None)


def add_column_decimals(schema: Schema, train: Dataset) -> Schema:
    """Adds the precision of each column in the training rows, to which generated values are rounded."""
    rows = read_rows(train.inputs, choose_row_indices(len(train), _DECIMAL_SAMPLE_ROWS))
    return dataclasses.replace(schema, column_decimals=tuple(map(_count_decimals, rows.T)))


def _parse_column_types(entries: Sequence[str], dataset: Dataset) -> dict[str, str]:
    """The types that `--column_types` sets, by the names of `get_column_names`."""
    file_indices = dataset.source_columns or range(dataset.inputs.shape[1])
    names = get_column_names(dataset)
    name_of = dict(zip(map(str, file_indices), names)) | dict(zip(names, names))
    column_types = {}
    for entry in entries:
        column, _, column_type = entry.rpartition(":")
        if column not in name_of:
            raise InputError(f"--column_types={entry} must be COLUMN:TYPE, with the name or index of an input column")
        column_types[name_of[column]] = column_type
    return column_types


def fit_table_encoding(train: Dataset, schema: Schema, column_types: Sequence[str] = ()) -> ColumnEncoding:
    """Infers each column's type and levels. Entries of `column_types`, such as "age:count", override the types."""
    rows = read_rows(subtract_shift(train.inputs, schema.input_shift), slice(None))
    overrides = _parse_column_types(column_types, train)
    return fit_column_encoding(rows, schema.categories, overrides, get_column_names(train))


def restore_cells(shifted: Float[np.ndarray, "*draws rows columns"], schema: Schema) -> np.ndarray:
    """Undoes `Schema.input_shift` in float64, and rounds to each column's precision."""
    cells = np.asarray(shifted, np.float64) + np.array(schema.input_shift or 0.0)
    for index, decimals in enumerate(schema.column_decimals or ()):
        if decimals is not None:
            cells[..., index] = cells[..., index].round(decimals) + 0.0  # the sum turns −0 into 0
    return cells


def decode_categories(cells: Float[np.ndarray, "rows columns"], categories: Categories | None) -> np.ndarray:
    """`cells` as an object matrix with names in place of category indices, or unchanged without `categories`."""
    if not categories:
        return cells
    decoded = cells.astype(object)
    for index, names in enumerate(categories):
        if names is not None:
            codes = np.nan_to_num(cells[:, index], nan=len(names)).astype(int)
            decoded[:, index] = np.array([*names, np.nan], object)[codes]
    return decoded
