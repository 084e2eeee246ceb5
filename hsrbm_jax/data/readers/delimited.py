"""Parses delimited text with Arrow."""

import codecs
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from hsrbm_jax.data.dataset import ReadOptions
from hsrbm_jax.data.escaping import unescape_formula
from hsrbm_jax.data.memory import require_memory
from hsrbm_jax.data.readers.arrow import BYTES_PER_CELL, convert_column
from hsrbm_jax.data.readers.cells import MISSING_NUMBERS, MISSING_TEXT, Column, Text
from hsrbm_jax.data.readers.layout import WHITESPACE, Layout
from hsrbm_jax.data.readers.records import iterate_records, split_lines
from hsrbm_jax.data.readers.streams import open_binary
from hsrbm_jax.data.readers.table import Table

_NULL_MARKERS = {*MISSING_TEXT, *MISSING_NUMBERS, "None"}  # in numeric columns
_TEXT_TYPE = pa.dictionary(pa.int32(), pa.string())
_MIN_BLOCK_BYTES, _MAX_BLOCK_BYTES = 2**20, 2**30
_BLOCK_BYTES_PER_COLUMN = 2**12  # Arrow allocates an array for each column of each block
_MIN_CHECKED_BYTES = 2**24  # querying the free memory takes milliseconds


def _parse_columns(
    content: bytes, offset: int, layout: Layout, delimiter: str, text_columns: Collection[int], options: ReadOptions
) -> list[Column]:
    """Parses `content[offset:]` with the column types of the sampled rows, or else with the types that Arrow infers."""
    names = list(map(str, range(layout.width)))
    block_bytes = min(max(_MIN_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN * layout.width), _MAX_BLOCK_BYTES)
    is_parallel = len(content) > block_bytes and pa.cpu_count() > 1
    read_options = pyarrow.csv.ReadOptions(use_threads=is_parallel, block_size=block_bytes, column_names=names)
    parse_options = pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=content.find(b'"', offset) >= 0)
    literals = options.schema.collect_feature_values() if options.schema else set()
    null_markers = [""] if options.symbols else sorted(_NULL_MARKERS - literals)

    def parse_with_types(numeric_type: pa.DataType | None) -> list[Column]:
        types = dict.fromkeys(names, numeric_type) if numeric_type else {}
        convert_options = pyarrow.csv.ConvertOptions(
            column_types=types | {names[index]: _TEXT_TYPE for index in text_columns},
            null_values=null_markers,
            true_values=[],
            false_values=[],
            decimal_point=layout.decimal,
        )
        source = pa.BufferReader(pa.py_buffer(content)[offset:])
        table = pyarrow.csv.read_csv(source, read_options, parse_options, convert_options)
        return list(map(convert_column, table.columns))

    with contextlib.suppress(pa.ArrowInvalid):
        return parse_with_types(pa.int32() if layout.has_only_integers else pa.float64())
    return parse_with_types(None)


def _needs_record_scan(columns: list[Column]) -> bool:
    """Whether a row may be blank, or a quote may be unclosed or follow a space. Arrow reports none of these."""
    rows = np.arange(len(columns[0]))
    for column in columns:
        if isinstance(column, Text):
            rows = rows[column.codes[rows] == column.values.index("")] if "" in column.values else rows[:0]
        else:
            rows = rows[np.isnan(column[rows])]
        if not len(rows):
            break
    cells = "".join("\0" + "\0".join(column.values) for column in columns if isinstance(column, Text))
    return len(rows) > 0 or '\0"' in cells or "\n" in cells or "\r" in cells


def _normalize_records(content: bytes, layout: Layout) -> bytes:
    """The data rows as standard CSV."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(record.cells for record in iterate_records(split_lines(content.decode()), layout))
    return buffer.getvalue().encode()


def _read_utf8(path: Path, layout: Layout, encoding: str) -> bytes:
    def require_parsing_memory(byte_count: int) -> None:
        if byte_count > _MIN_CHECKED_BYTES:
            require_memory(byte_count * (1 + BYTES_PER_CELL * layout.cells_per_byte), "parsing the file")

    require_parsing_memory(file_size := path.stat().st_size)
    with open_binary(path) as file:
        content = file.read(file_size)
        while chunk := file.read(len(content)):  # a compressed file does not state its size
            content += chunk
            require_parsing_memory(len(content))
    return (content if encoding == "utf-8" else content.decode(encoding).encode()).removeprefix(codecs.BOM_UTF8)


def _unescape_cells(text: Text) -> Text:
    if "'" not in "".join(text.values):
        return text
    return text.replace_values(unescape_formula(value) if value[:1] == "'" else value for value in text.values)


def parse_delimited(path: Path, layout: Layout, options: ReadOptions, text_columns: Collection[int] = ()) -> Table:
    """Parses the data rows of a file. The columns `text_columns` retain their spelling even if they are numeric."""
    content = _read_utf8(path, layout, options.encoding)
    text_columns = {*text_columns, *layout.text_columns}
    preamble = re.match(rb"(?:[^\r\n]*+(?:\r\n|\r|\n)){%d}+" % layout.skipped_line_count, content)
    body, offset, columns = content, preamble.end() if preamble else len(content), None
    if layout.delimiter == WHITESPACE and content.find(b'"', offset) < 0:
        body, offset = b"\n".join(b" ".join(line.split()) for line in content[offset:].splitlines()), 0
    if layout.quote == '"' and not layout.comment_prefix:
        with contextlib.suppress(pa.ArrowInvalid):
            columns = _parse_columns(body, offset, layout, layout.delimiter, text_columns, options)
    if columns is None or _needs_record_scan(columns):
        columns = _parse_columns(_normalize_records(content, layout), 0, layout, ",", text_columns, options)

    def find_line_number(row: int) -> int:
        records = iterate_records(split_lines(content.decode()), layout)
        return next(itertools.islice(records, row, None)).lines.start + 1

    columns = [_unescape_cells(column) if isinstance(column, Text) else column for column in columns]
    missing_classes = ["NA"] if layout.is_na_missing else []
    return Table(dict(enumerate(columns)), layout.names, layout.decimal, find_line_number, missing_classes)
