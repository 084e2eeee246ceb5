"""Fills the missing cells of a Parquet file. Column types and metadata are preserved."""

import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from hsrbm_jax.data.filling.values import FilledValues
from hsrbm_jax.data.readers.arrow import UNITS_PER_SECOND, list_parquet_columns, load_parquet
from hsrbm_jax.data.readers.cells import PADDING


def _replace_rows(column: pa.ChunkedArray, rows: list[int], replacements: pa.Array) -> pa.Array:
    indices = np.arange(len(column))
    indices[rows] = len(column) + np.arange(len(rows))
    return pa.concat_arrays([*column.chunks, replacements]).take(indices)


def _cast_numbers(numbers: np.ndarray, data_type: pa.DataType) -> pa.Array:
    if pa.types.is_duration(data_type):
        return _cast_numbers(numbers * float(UNITS_PER_SECOND[data_type.unit]), pa.int64()).cast(data_type)
    if pa.types.is_integer(data_type):
        limits = np.iinfo(data_type.to_pandas_dtype())
        numbers = numbers.astype(np.float64).round().clip(limits.min, limits.max)
    return pa.array(numbers >= 0.5 if pa.types.is_boolean(data_type) else numbers).cast(data_type, safe=False)


def _fill_scalars(column: pa.ChunkedArray, values: FilledValues, feature: int) -> tuple[pa.Array, int]:
    if pa.types.is_null(column.type):
        column = column.cast(pa.string() if values.is_categorical(feature) else pa.float64())
    is_dictionary = pa.types.is_dictionary(column.type)
    value_type = column.type.value_type if is_dictionary else column.type
    is_number = pa.types.is_integer(value_type) or pa.types.is_duration(value_type)
    if is_number and not values.is_categorical(feature):
        rows = np.flatnonzero(values.is_missing[:, feature]).tolist()
        replacements = _cast_numbers(values.filled[rows, feature], value_type)
    else:
        cells = [(cell or "").strip(PADDING) for cell in column.cast(value_type).cast(pa.string()).to_pylist()]
        texts = values.format_cells(feature, cells)
        rows, replacements = list(texts), pa.array(texts.values(), pa.string()).cast(value_type, safe=False)
    if is_dictionary:
        replacements = replacements.dictionary_encode().cast(column.type)
    return _replace_rows(column, rows, replacements), len(rows)


def _fill_lists(column: pa.ChunkedArray, length: int, values: FilledValues, features: dict[int, int]) -> pa.Array:
    """`features` maps the index of an element to its feature."""
    rows = np.flatnonzero(values.is_missing[:, list(features.values())].any(1))
    lists = [cell or [None] * length for cell in column.take(rows).to_pylist()]
    for element, feature in features.items():
        numbers = _cast_numbers(np.nan_to_num(values.filled[rows, feature]), column.type.value_type).to_pylist()
        for index in np.flatnonzero(values.is_missing[rows, feature]):
            lists[index][element] = numbers[index]
    return _replace_rows(column, rows.tolist(), pa.array(lists, column.type))


def fill_parquet_file(path: Path, values: FilledValues) -> tuple[bytes, int]:
    """The content of the filled file, and the number of filled cells."""
    table, feature_of = load_parquet(path), {column: feature for feature, column in values.iterate_columns()}
    start = filled_count = 0
    for index, length in list(list_parquet_columns(table)):
        width = length or 1
        features = {element: feature_of[start + element] for element in range(width) if start + element in feature_of}
        start += width
        if not features:
            continue
        if length:
            column = _fill_lists(table.column(index), length, values, features)
            cell_count = int(values.is_missing[:, list(features.values())].sum())
        else:
            column, cell_count = _fill_scalars(table.column(index), values, features[0])
        table = table.set_column(index, table.field(index).with_type(column.type), column)
        filled_count += cell_count
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(table, buffer)
    return buffer.getvalue(), filled_count
