"""Infers the layout of a delimited text file from its first lines."""

import collections
import csv
import dataclasses
import itertools
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from hsrbm_jax.data.escaping import unescape_formula
from hsrbm_jax.data.readers.cells import MISSING_NUMBERS
from hsrbm_jax.errors import InputError

WHITESPACE = " "
_NON_WORDS = MISSING_NUMBERS | {"inf", "-inf", "infinity"}
_NUMBER = re.compile(r"[-+−]?(\d[\d.,．，' \u00a0\u2009\u202f]*|[.,]\d+)([eE][-+]?\d+)?")
_COMMA_NUMBER = re.compile(r"[-+−]?(\d*|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+)?")
_AMBIGUOUS_COMMA_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
_POINT_NUMBER = re.compile(r"[-+−]?[\d,]*\.\d+([eE][-+]?\d+)?|[-+−]?\d{1,3}(,\d{3}){2,}")
COMMENT = re.compile(r"\s*(```|%|#(?!N/A|[A-Z/0]+[!?]))")  # spreadsheet errors such as #DIV/0! are cells

type Row = list[str]


@dataclasses.dataclass(frozen=True)
class Layout:
    """The dialect and header of a delimited file.

    Attributes:
        skipped_line_count: The lines before the first data row, including the header.
        width: The number of cells in a row.
        sampled_columns: The cells of the first data rows, by column.
        text_columns: The columns with text in the sampled rows.
        has_only_integers: Whether every number in the sampled rows is an integer.
        is_na_missing: Whether NA marks missing values: it stands among numbers, or unquoted among quoted text.
        cells_per_byte: The density of the sampled rows.
        comment_prefix: Starts a comment on any line. Without it, only a line that is no full row can be a comment.
    """

    delimiter: str
    decimal: str
    names: tuple[str, ...] | None
    skipped_line_count: int
    width: int
    sampled_columns: Sequence[Sequence[str]] = ()
    text_columns: tuple[int, ...] = ()
    has_only_integers: bool = False
    is_na_missing: bool = False
    cells_per_byte: float = 0.0
    quote: str = '"'
    comment_prefix: str | None = None


def _split_line(line: str, delimiter: str) -> Row:
    line = line.strip().replace("\t", " ") if delimiter == WHITESPACE else line.rstrip("\r\n")
    if '"' not in line and " " not in line:
        return line.split(delimiter) if line else []
    return list(map(str.strip, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])))


def _count_record_lines(lines: list[str], delimiter: str) -> int:
    """How many lines the first record spans. A quote that is never closed is literal text."""
    if lines[0].count('"') % 2 == 0:
        return 1
    spaced = (line.replace("\t", " ") for line in lines) if delimiter == WHITESPACE else lines
    reader = csv.reader(spaced, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        next(reader)
    except csv.Error:
        return 1
    return reader.line_num


def _split_records(lines: list[str], delimiter: str) -> list[Row]:
    """A row for each line. A record with quoted line breaks is followed by an empty row for each further line."""
    if not any('"' in line for line in lines):
        return [_split_line(line, delimiter) for line in lines]
    rows: list[Row] = []
    while remaining := lines[len(rows) :]:
        line_count = _count_record_lines(remaining, delimiter)
        rows += [_split_line("".join(remaining[:line_count]), delimiter), *([] for _ in range(line_count - 1))]
    return rows


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _find_modal_width(rows: list[Row]) -> int:
    """The most frequent cell count. A tie goes to the later rows, since titles come first."""
    return collections.Counter(len(row) for row in reversed(rows) if any(row)).most_common(1)[0][0]


class _DelimiterScore(NamedTuple):
    """Whether most rows have one cell count, the fraction of their cells that are numeric, and their number."""

    is_regular: bool
    numeric_fraction: float
    row_count: int


def _score_delimiter(lines: list[str], delimiter: str) -> _DelimiterScore:
    rows = [row for row in _split_records(lines, delimiter) if any(row)]
    if not rows:
        return _DelimiterScore(False, 0, 0)
    width = _find_modal_width(rows)
    modal_rows = [row for row in rows if len(row) == width]
    cells = [cell for row in modal_rows[-10:] for cell in row[:200] if cell]
    # A comma at a cell's end is an undetected delimiter, not a decimal mark.
    numeric_fraction = sum(_is_number(cell) and cell[-1] != "," for cell in cells) / max(len(cells), 1)
    return _DelimiterScore(width > 1 and 2 * len(modal_rows) >= len(rows), numeric_fraction, len(modal_rows))


def _choose_delimiter(lines: list[str]) -> str:
    text = "".join(lines[len(lines) // 2 :])
    if not (candidates := [delimiter for delimiter in "\t;|" if delimiter in text]) and " " not in text:
        return ","
    comma = _score_delimiter(lines, ",")
    for delimiter in candidates:
        score = _score_delimiter(lines, delimiter)
        # A cell of a comma-separated file may hold a list, such as a|b.
        is_within_cells = (
            comma.is_regular and comma.row_count > score.row_count and comma.numeric_fraction >= score.numeric_fraction
        )
        if score.is_regular and not is_within_cells:
            return delimiter
    spaces = _score_delimiter(lines, WHITESPACE)
    has_spaced_numbers = spaces[:2] == comma[:2] and any(re.search(r"\d +\d", line) for line in lines[-3:])
    return WHITESPACE if spaces.is_regular and (spaces[:2] > comma[:2] or has_spaced_numbers) else ","


def _is_index_header(row: Row) -> bool:
    """Whether a row is 0, 1, 2, … as pandas names the columns of an array, optionally with a label name."""
    if not {"2", "3"}.intersection(row[:6]):
        return False
    numbers = [cell for cell in row if _is_number(cell)]
    is_consecutive = any(numbers == [str(start + step) for step in range(len(numbers))] for start in (0, 1))
    return is_consecutive and len(numbers) >= max(3 if numbers[:1] == ["0"] else 5, len(row) - 2)


def _choose_decimal(cells: Collection[str]) -> str:
    commas = sorted(cell for cell in cells if "," in cell and _COMMA_NUMBER.fullmatch(cell))
    if any(not _AMBIGUOUS_COMMA_NUMBER.fullmatch(cell) for cell in commas):
        return ","
    if commas and not any(_POINT_NUMBER.fullmatch(cell) for cell in cells):
        raise InputError(f"the comma in {commas[0]!r} could mark decimals or thousands; pass --decimal=comma or point")
    return "."


def count_comment_lines(lines: list[str]) -> int:
    """The number of leading lines that are comments or blank."""
    return len(list(itertools.takewhile(lambda line: line.isspace() or COMMENT.match(line), lines)))


def _starts_with_names(lines: list[str], names: Sequence[str] | None) -> bool:
    if not (names and lines):
        return False
    first_record = _split_line("".join(lines[: _count_record_lines(lines, ",")]), ",")
    return list(map(unescape_formula, first_record)) == list(names)


class _Sample:
    """The first rows of a file, one for each line. The later rows show which columns are numeric."""

    def __init__(self, rows: list[Row], comment_count: int) -> None:
        self.rows, self.comment_count = rows, comment_count
        self.width = _find_modal_width(rows[comment_count:])
        full_rows = [row for row in rows[comment_count:] if len(row) == self.width and any(row)]
        self.last_rows = full_rows[len(full_rows) // 2 :]
        cells = set(itertools.chain.from_iterable(rows))
        self.numbers = set(filter(_NUMBER.fullmatch, cells))
        self.words = {cell for cell in cells - self.numbers if cell.lower() not in _NON_WORDS}
        self.numeric_columns = [
            column
            for column, cells in enumerate(zip(*self.last_rows))
            if self.numbers.issuperset(cells)
            or sum(map(self.numbers.__contains__, cells)) > sum(map(self.words.__contains__, cells))
        ]

    def list_numeric_cells(self, row: Row) -> Row:
        return [row[column] for column in self.numeric_columns if column < len(row) and row[column]]

    def is_annotation(self, row: Row) -> bool:
        """Whether a row has names or units where the others have numbers."""
        cells = self.list_numeric_cells(row)
        return self.numbers.isdisjoint(cells) and (not self.words.isdisjoint(cells) or set(row) - {""} == {"-"})

    def is_typical(self, row: Row) -> bool:
        """Whether a row is certainly data, or in a table without numbers, whether it is no title."""
        if not self.numeric_columns:
            return len(row) == self.width and _count_cells(row) >= min(2, max(map(_count_cells, self.last_rows)))
        if self.numbers.isdisjoint(row):
            return False
        cells = self.list_numeric_cells(row)
        word_count = sum(map(self.words.__contains__, cells))
        return 2 * word_count < len(cells) or (len(row) > 1 and self.numbers.issuperset(row))

    def has_repeated_word(self, index: int) -> bool:
        """Whether a word of row `index` occurs again in its column, as a category does."""
        pairs = (pair for row in self.rows[index + 1 :] for pair in zip(self.rows[index], row))
        return any(cell == other and cell in self.words for cell, other in pairs)

    def find_header(self, stop: int) -> int | None:
        """The index of the header among the rows before `stop`."""
        min_cell_count = max(max(map(_count_cells, self.last_rows)) - 1, min(2, self.width))
        candidates = [
            index
            for index, row in enumerate(self.rows[:stop])
            if abs(len(row) - self.width) <= 1 and _count_cells(row) >= min_cell_count
            # A comment may list parameters, and a data row may lack its numbers.
            if (not any("=" in cell for cell in row) if index < self.comment_count else self._has_names(row))
        ]
        # Rows of units and group titles repeat values.
        return max(candidates, key=lambda index: len(set(self.rows[index]) - {""}), default=None)

    def _has_names(self, row: Row) -> bool:
        return len(row) != self.width or not self.words.isdisjoint(self.list_numeric_cells(row))

    def find_first_row(self, header: int | None, typical: int) -> int:
        """The index of the first data row. Rows with missing or invalid numbers can precede the `typical` one."""
        for index in range(max(self.comment_count, 0 if header is None else header + 1), typical):
            row = self.rows[index]
            is_title = header is None and _count_cells(row) < 2 and (not any(row) or row[0] in self.words)
            is_data = not (is_title or self.is_annotation(row)) or self.has_repeated_word(index)
            if len(row) == self.width and any(row) and is_data:
                return index
        return typical

    def is_text_header(self, index: int) -> bool:
        """Whether the table has only text, and row `index` has other cells than the later rows."""
        row, later_rows = self.rows[index], [row for row in self.rows[index + 1 :] if len(row) == self.width]
        if self.numeric_columns or len(row) < 2:
            return False
        # One name may also be a category of its column.
        is_new = [cell not in cells for cell, cells in zip(row, zip(*later_rows)) if len(set(cells)) < len(cells) / 2]
        has_names = len(set(row)) == len(row) and 2 * sum(is_new) > len(is_new) > 2
        return has_names or (set(row) - {""}).isdisjoint(itertools.chain.from_iterable(later_rows))


def _count_cells(row: Row) -> int:
    return len(row) - row.count("")


def _find_names_and_first_row(sample: _Sample, header: str) -> tuple[Row | None, int]:
    rows = sample.rows
    indices = range(sample.comment_count, len(rows))
    typical = next((index for index in indices if sample.is_typical(rows[index])), rows.index(sample.last_rows[0]))
    header_index = sample.find_header(typical)
    first = sample.find_first_row(header_index, typical)
    if header == "no":
        return None, first if header_index is None or header_index < sample.comment_count else header_index
    if header_index is not None:
        return rows[header_index], first
    if header == "yes" or _is_index_header(rows[first]) or sample.is_text_header(first):
        return rows[first], first + 1
    if word := next(filter(sample.words.__contains__, sample.list_numeric_cells(rows[first])), None):
        raise InputError(f"line {first + 1} has {word!r} among numbers; if it is the header, pass --header=yes")
    return None, first


def find_layout(
    lines: list[str], header: str = "auto", decimal: str = "auto", expected_names: Sequence[str] | None = None
) -> Layout:
    """Finds the delimiter, the decimal mark, the header, and any titles or comments above it.

    A first record equal to `expected_names` is the header, even if it looks like data or a comment.
    """
    is_expected_header = header != "no" and _starts_with_names(lines, expected_names)
    comment_count = 0 if is_expected_header else count_comment_lines(lines)
    body = [line for line in lines[comment_count:] if line.strip()]
    delimiter = "," if is_expected_header else _choose_delimiter(body)
    rows = [_split_line(line.lstrip("#% "), delimiter) for line in lines[:comment_count]]
    rows += _split_records(lines[comment_count:], delimiter)
    if not any(map(any, rows[comment_count:])):
        raise InputError("the file has no rows of data")
    sample = _Sample(rows, comment_count)
    names, first = (rows[0], 1) if is_expected_header else _find_names_and_first_row(sample, header)
    width = sample.width
    while first < len(rows) and not any(rows[first]):
        first += 1
    if first == len(rows):
        raise InputError("the file has a header but no rows of data")
    if len(rows[first]) != width:
        raise InputError(f"line {first + 1} has {len(rows[first])} cells where the others have {width}")
    if names is not None and len(names) < width:
        # R leaves the row names' column out of the header; other writers end each row with a delimiter.
        names = ["", *names] if any(row[-1] for row in sample.last_rows) else [*names, ""]
    if names is not None and any(names[width:]):
        raise InputError(f"the header names {len(names)} columns but line {first + 1} has {width}")
    data_rows, data_text = [row for row in rows[first:] if len(row) == width], "".join(lines[first:])
    columns, numbers = list(zip(*data_rows)), sample.numbers.intersection(itertools.chain.from_iterable(data_rows))
    quotes_text = lines[0].startswith('"') and '"' in data_text and '"NA"' not in data_text  # as R does
    return Layout(
        delimiter,
        {"point": ".", "comma": ","}.get(decimal) or _choose_decimal(numbers),
        None if names is None else tuple(unescape_formula(name) if name[:1] == "'" else name for name in names[:width]),
        first,
        width,
        sampled_columns=columns,
        text_columns=tuple(index for index, cells in enumerate(columns) if not sample.words.isdisjoint(cells)),
        has_only_integers=all(number.removeprefix("-").isdecimal() and len(number) < 10 for number in numbers),
        is_na_missing=quotes_text or any("NA" in columns[index] for index in sample.numeric_columns),
        cells_per_byte=width * len(data_rows) / len(data_text),
    )
