"""Converts Arrow columns, and reads Parquet files."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from hsrbm_jax.data.memory import require_memory
from hsrbm_jax.data.readers.cells import PADDING, Column, Text
from hsrbm_jax.data.readers.table import Table
from hsrbm_jax.errors import InputError

BYTES_PER_CELL = 20
UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def convert_column(column: pa.ChunkedArray) -> Column:
    """Numbers with NaN for null, durations in seconds, or else the stripped text of each cell."""
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column.to_numpy()
    if pa.types.is_duration(column.type):
        return column.cast(pa.int64()).to_numpy() / UNITS_PER_SECOND[column.type.unit]
    if pa.types.is_decimal(column.type) or pa.types.is_null(column.type):
        return column.cast(pa.string()).cast(pa.float64()).to_numpy()  # a direct cast does not round correctly
    if pa.types.is_nested(column.type):
        column = pa.chunked_array([[None if cell is None else str(cell) for cell in column.to_pylist()]], pa.string())
    if not pa.types.is_dictionary(column.type):
        column = column.dictionary_encode(null_encoding="encode")
    encoded = column.combine_chunks()
    cells = encoded.dictionary.to_pylist()
    values = [(cell.decode() if isinstance(cell, bytes) else "" if cell is None else str(cell)) for cell in cells]
    text, values = Text(cells, encoded.indices.to_numpy()), [value.strip(PADDING) for value in values]
    return text if values == cells else text.replace_values(values)


def get_list_length(column: pa.ChunkedArray) -> int | None:
    """The common length of a column of numeric lists. None for any other column."""
    if not isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return None
    if not pa.types.is_primitive(column.type.value_type) or pa.types.is_temporal(column.type.value_type):
        return None
    lengths = column.combine_chunks().value_lengths().drop_null().unique().to_pylist()
    return lengths[0] if len(lengths) == 1 and lengths[0] else None


def list_parquet_columns(table: pa.Table) -> Iterator[tuple[int, int | None]]:
    """The index and `get_list_length` of each column, except those that store a pandas index."""
    index_names = (table.schema.pandas_metadata or {}).get("index_columns", ())
    for index, name in enumerate(table.column_names):
        if name not in index_names:
            yield index, get_list_length(table.column(index))


def unpack_lists(column: pa.ChunkedArray, length: int) -> np.ndarray:
    """A matrix with a row for each list. A null list is a row of NaN."""
    values = column.combine_chunks().flatten().cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    matrix = np.full((len(column), length), np.nan)
    matrix[column.is_valid().to_numpy()] = values.reshape(-1, length)
    return matrix


def load_parquet(path: Path) -> pa.Table:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        metadata = file.metadata
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        cell_count = sum(group.column(index).num_values for group in groups for index in range(group.num_columns))
        require_memory(BYTES_PER_CELL * cell_count, "reading the file")
        return file.read()


def read_parquet(path: Path) -> Table:
    """Reads a Parquet file. A column of equal-length numeric lists gives the columns NAME_0, NAME_1 and so on."""
    if not (table := load_parquet(path)).num_rows:
        raise InputError("the file has no rows of data")
    names: list[str] = []
    columns: list[Column] = []
    for index, length in list_parquet_columns(table):
        name, column = table.field(index).name, table.column(index)
        if length:
            names += [f"{name}_{element}" for element in range(length)]
            columns += list(unpack_lists(column, length).T)
        else:
            names.append(name)
            # A stored dictionary can list categories that no row has.
            is_dictionary = pa.types.is_dictionary(column.type)
            columns.append(convert_column(column.cast(column.type.value_type) if is_dictionary else column))
    return Table(dict(enumerate(columns)), names)
