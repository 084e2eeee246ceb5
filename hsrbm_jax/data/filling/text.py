"""Fills the missing cells of delimited text and ARFF. Every other character is preserved."""

import codecs
import re
from pathlib import Path

from hsrbm_jax.data.dataset import ReadOptions
from hsrbm_jax.data.escaping import escape_formula
from hsrbm_jax.data.filling.values import FilledValues
from hsrbm_jax.data.readers.arff import read_arff_header
from hsrbm_jax.data.readers.cells import PADDING
from hsrbm_jax.data.readers.layout import WHITESPACE, Layout
from hsrbm_jax.data.readers.records import iterate_records, split_lines
from hsrbm_jax.data.readers.streams import open_binary
from hsrbm_jax.data.readers.text import detect_layout, read_first_lines
from hsrbm_jax.errors import InputError

_BYTE_ORDER_MARK = "\ufeff"


def _compile_cell_pattern(layout: Layout) -> re.Pattern[str]:
    """Matches each cell of a record. Group 1 is the cell with its quotes, without leading spaces."""
    quote, delimiter = layout.quote, re.escape(layout.delimiter)
    quoted = f"{quote}(?:[^{quote}]|{quote}{quote})*+{quote}"
    if layout.delimiter == WHITESPACE:
        return re.compile(rf"({quoted}[^ \t\r\n]*|[^ \t\r\n]+)")
    return re.compile(rf" *((?:{quoted})?[^{delimiter}\r\n]*)(?:{delimiter}|[\r\n]*\Z)")


def _needs_quotes(text: str, layout: Layout) -> bool:
    reserved = " %{}" if layout.comment_prefix else ""  # in ARFF
    return not {layout.delimiter, layout.quote, "\r", "\n", *reserved}.isdisjoint(text)


def _quote_cell(text: str, layout: Layout, is_forced: bool) -> str:
    quote = layout.quote
    return quote + text.replace(quote, 2 * quote) + quote if is_forced or _needs_quotes(text, layout) else text


def fill_text_file(path: Path, file_format: str, options: ReadOptions, values: FilledValues) -> tuple[bytes, int]:
    """The uncompressed content of the filled file, and the number of filled cells."""
    with open_binary(path) as file:
        content = file.read()
    is_big_endian = codecs.lookup(options.encoding).name == "utf-16" and content.startswith(codecs.BOM_UTF16_BE)
    encoding = "utf-16-be" if is_big_endian else options.encoding
    text = content.decode(encoding)
    lines = split_lines(text.removeprefix(_BYTE_ORDER_MARK))
    is_arff = file_format == "arff"
    if is_arff:
        layout, _ = read_arff_header(path, options.encoding)
    else:
        layout = detect_layout(read_first_lines(path, options.encoding), options)
    records = list(iterate_records(lines, layout))
    pattern = _compile_cell_pattern(layout)

    def find_cells(row: int) -> list[re.Match[str]]:
        return list(pattern.finditer("".join(lines[records[row].lines])))

    replacements: dict[int, dict[int, str]] = {}
    for feature, column in values.iterate_columns():
        cells = [record.cells[column].strip(PADDING) for record in records]
        texts = values.format_cells(feature, cells, layout.decimal)
        known_row = int(values.is_missing[:, feature].argmin())
        # A needless quote shows that the file quotes every cell of the column.
        is_quoted = find_cells(known_row)[column][1][:1] == layout.quote and not _needs_quotes(cells[known_row], layout)
        is_escaped = values.is_categorical(feature) and not is_arff
        for row, cell in texts.items():
            quoted_cell = _quote_cell(escape_formula(cell) if is_escaped else cell, layout, is_quoted)
            replacements.setdefault(row, {})[column] = quoted_cell
    for row, new_cells in replacements.items():
        matches, span = find_cells(row), records[row].lines
        record_text = matches[0].string
        for column in sorted(new_cells, reverse=True):
            start, stop = matches[column].span(1)
            record_text = record_text[:start] + new_cells[column] + record_text[stop:]
        lines[span] = [record_text] + [""] * (span.stop - span.start - 1)
    try:
        filled = (_BYTE_ORDER_MARK * text.startswith(_BYTE_ORDER_MARK) + "".join(lines)).encode(encoding)
    except UnicodeEncodeError as error:
        raise InputError(f"a filled cell has {error.object[error.start]!r}, which {encoding} cannot encode") from error
    return filled, sum(map(len, replacements.values()))
