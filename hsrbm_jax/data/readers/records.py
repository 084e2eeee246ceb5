"""Splits delimited text into records with their line numbers. This is slower than Arrow, but takes every dialect."""

import csv
import io
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hsrbm_jax.data.readers.cells import PADDING
from hsrbm_jax.data.readers.layout import COMMENT, WHITESPACE, Layout
from hsrbm_jax.errors import InputError

_MAX_QUOTED_LENGTH = 40


class Record(NamedTuple):
    """One data row: the indices of its lines, and its unquoted cells."""

    lines: slice
    cells: list[str]


def split_lines(text: str) -> list[str]:
    """The lines with their line ends. Unlike `str.splitlines`, only CR and LF end a line."""
    return io.StringIO(text, newline="").readlines()


def iterate_records(lines: Sequence[str], layout: Layout) -> Iterator[Record]:
    """The data rows, without blank rows and comments. Rejects a row with another number of cells."""
    offset = start = layout.skipped_line_count
    source: Iterator[str] = itertools.islice(lines, offset, None)
    if layout.delimiter == WHITESPACE:
        source = (line.replace("\t", " ").strip(" \r\n") + "\n" for line in source)
    if prefix := layout.comment_prefix:
        source = ("\n" if line.startswith(prefix) else line for line in source)
    # Only a quote that is never closed consumes the appended line.
    source = itertools.chain(source, ["\n"])
    reader = csv.reader(source, delimiter=layout.delimiter, quotechar=layout.quote, skipinitialspace=True)
    for cells in reader:
        record = Record(slice(start, offset + reader.line_num), cells[: layout.width])
        line_number, start = start + 1, record.lines.stop
        if cells and start > len(lines):
            raise InputError(f"line {line_number} opens a quote that is never closed")
        if not any(cell.strip(PADDING + "\x1a") for cell in cells):
            continue
        if len(cells) >= layout.width and not any(cells[layout.width :]):
            yield record
        elif not COMMENT.match(line := lines[line_number - 1]):
            raise InputError(
                f"line {line_number} has {len(cells)} cells where the others have {layout.width}; "
                f"it starts with {line.strip()[:_MAX_QUOTED_LENGTH]!r}"
            )
