"""The columns of a table, independent of its file format."""

import dataclasses
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from hsrbm_jax.data.readers.cells import (
    Column,
    Text,
    clear_missing_numbers,
    clear_missing_text,
    is_numeric,
    parse_numbers,
)
from hsrbm_jax.data.readers.selection import find_column
from hsrbm_jax.errors import InputError

_IDENTIFIER_NAME = re.compile(
    r"(?i:|#|id|idx|index|no\.?|nr\.?|row|unnamed: \d+|level_0|.*[ _.-]id|id[ _.-].*)|.*[a-z](Id|ID)"
)
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_NUMERIC_DAY = r"\d{4}[-/]\d\d?[-/]\d\d?|\d\d?/\d\d?/\d\d(\d\d)?|\d\d?[-.]\d\d?[-.]\d{4}"
_DAY = rf"{_NUMERIC_DAY}|(\d\d?\.?[- ]{_MONTH}|{_MONTH} \d\d?(st|nd|rd|th)?),?[- ]\d\d(\d\d)?"
_TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([AP]M|Z|[-+]\d\d:?\d\d)?"
_DATE = re.compile(rf"({_DAY})([ T]{_TIME})?|\d\d:\d\d:\d\d(\.\d+)?")
_MIN_ROWS_FOR_STATISTICS = 20


@dataclasses.dataclass
class Table:
    """A table's cells, and the notes about how they were read.

    Attributes:
        cells: Each column as the file's parser returned it, by its index in the file.
        names: The header, or None.
        decimal: The decimal mark of numbers in `Text` columns.
        find_line_number: Converts a row index to the number that error messages give.
        missing_classes: Additional cells that mark an unlabelled row.
    """

    cells: Mapping[int, Column]
    names: Sequence[str] | None
    decimal: str = "."
    find_line_number: Callable[[int], int] = lambda row: row + 1
    missing_classes: Collection[str] = ()
    notes: list[str] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        self.names = self.names and [unicodedata.normalize("NFC", name) for name in self.names]
        # A trailing delimiter adds a column with no name and no values.
        self.cells = {
            index: column for index, column in self.cells.items() if self.get_name(index) or not is_empty(column)
        }
        self._inferred: dict[int, Column] = {}

    def get_name(self, index: int) -> str:
        return self.names[index] if self.names else ""

    def format_columns(self, *indices: int) -> str:
        return ", ".join(repr(name) if (name := self.get_name(index)) else str(index + 1) for index in indices)

    def make_cell_error(self, index: int, row: int, problem: str) -> InputError:
        return InputError(f"row {self.find_line_number(row)}, column {self.format_columns(index)} {problem}")

    def find_column(self, requested: str) -> int:
        return find_column(requested, self.names, list(self.cells))

    def infer_column(self, index: int) -> Column:
        """The column as numbers, with NaN for any other cell, or as text with its missing cells emptied."""
        if not isinstance(cells := self.cells[index], Text):
            return cells
        if index not in self._inferred:
            self._inferred[index] = (
                parse_numbers(cells.values, self.decimal)[cells.codes]
                if is_numeric(cells, self.decimal)
                else clear_missing_text(cells)
            )
        return self._inferred[index]

    def is_text(self, index: int) -> bool:
        return isinstance(self.infer_column(index), Text)

    def read_numbers(self, index: int) -> np.ndarray:
        """The column as numbers, with NaN for missing cells. Rejects any other cell."""
        if not isinstance(cells := self.cells[index], Text):
            return cells
        cells = clear_missing_numbers(cells)
        numbers = parse_numbers(cells.values, self.decimal)
        for code in np.flatnonzero(np.isnan(numbers)):
            if value := cells.values[code]:
                problem = f"holds {value!r}, not a number; correct it, or drop the column with --ignore"
                raise self.make_cell_error(index, np.argmax(cells.codes == code).item(), problem)
        return numbers[cells.codes]

    def has_identifier_name(self, index: int) -> bool:
        return self.names is not None and _IDENTIFIER_NAME.fullmatch(self.names[index]) is not None

    def is_identifier(self, index: int) -> bool:
        """Whether a column is named like an ID, holds row numbers, or holds text that is constant or rarely repeats."""
        column, is_named = self.infer_column(index), self.has_identifier_name(index)
        if isinstance(column, Text):
            distinct_count, cell_count = len(column.known_values), column.count_known_cells()
            rarely_repeats = 2 * distinct_count > cell_count >= _MIN_ROWS_FOR_STATISTICS
            return is_named or (not column.is_nominal and (distinct_count in (1, cell_count) or rarely_repeats))
        if is_named:
            return is_integral(column[~np.isnan(column)])
        if index != next(iter(self.cells)) or len(column) < 4 or not is_integral(column):
            return False
        # Row numbers remain distinct integers when rows are shuffled or filtered; measurements rarely do.
        values = column.astype(float)
        is_dense = np.ptp(values) < 2 * len(values) and len(values) >= _MIN_ROWS_FOR_STATISTICS
        return bool((is_dense or (np.diff(values) == 1).all()) and np.diff(np.sort(values)).all())

    def is_date(self, index: int) -> bool:
        column = self.infer_column(index)
        return isinstance(column, Text) and all(map(_DATE.fullmatch, column.known_values))


def is_empty(column: Column) -> bool:
    """Whether every cell is missing."""
    if isinstance(column, Text):
        return not column.known_values
    return column[0] != column[0] and bool(np.isnan(column).all())


def is_integral(values: np.ndarray) -> bool:
    return values.dtype.kind in "biu" or bool((values == np.round(values)).all())
