"""The values for the missing cells of a data set, and their text in the style of each column."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from hsrbm_jax.data.dataset import Dataset, Schema
from hsrbm_jax.data.escaping import unescape_formula
from hsrbm_jax.data.readers.cells import BOOLEANS, MISSING_TEXT
from hsrbm_jax.errors import InputError

_FRACTIONS = {mark: re.compile(rf"[^{mark}eE]*(?:[{mark}](\d*))?") for mark in ".,"}
_MAX_ROUNDED_DECIMALS = 15


class FilledValues:
    """`filled`, a matrix in the coding of `dataset.inputs`, with the mask of the cells that take its values."""

    def __init__(self, dataset: Dataset, filled: np.ndarray, schema: Schema | None) -> None:
        self.dataset, self.filled, self.schema = dataset, np.asarray(filled), schema
        self.is_missing = dataset.inputs == "" if dataset.inputs.dtype.kind == "U" else np.isnan(dataset.inputs)
        if self.filled.shape != dataset.inputs.shape:
            raise InputError(f"the filled values have shape {self.filled.shape}, and the data {dataset.inputs.shape}")
        if self.filled.dtype.kind == "f" and not np.isfinite(self.filled[self.is_missing]).all():
            raise InputError("a missing cell has no finite value to fill it with")

    def iterate_columns(self) -> Iterator[tuple[int, int]]:
        """The feature index and the file's column index of each feature with missing cells."""
        source_columns = self.dataset.source_columns or range(self.filled.shape[1])
        return ((int(feature), source_columns[feature]) for feature in np.flatnonzero(self.is_missing.any(0)))

    def is_categorical(self, feature: int) -> bool:
        return self.filled.dtype.kind == "U" or bool(self.dataset.categories and self.dataset.categories[feature])

    def format_cells(self, feature: int, cells: Sequence[str], decimal: str = ".") -> dict[int, str]:
        """The text for each row that lacks `feature`, given the stripped text of the column's `cells`."""
        if len(cells) != len(self.filled):
            raise InputError(f"the file has {len(cells):,} rows, but {len(self.filled):,} were read from it")
        is_missing = self.is_missing[:, feature]
        rows, known_rows = np.flatnonzero(is_missing).tolist(), np.flatnonzero(~is_missing).tolist()
        known_values = self.dataset.inputs[known_rows, feature].tolist()
        first_rows = dict(zip(known_values[::-1], known_rows[::-1]))
        spellings = {value: unescape_formula(cells[row]) for value, row in first_rows.items()}
        if self.is_categorical(feature):
            rows = [row for row in rows if cells[row] in MISSING_TEXT]  # not an unseen category
        values = self.filled[rows, feature]
        if values.dtype.kind == "U":
            texts = values.tolist()
        elif self.dataset.categories and (names := self.dataset.categories[feature]):
            texts = [spellings.get(code, names[code]) for code in values.astype(int).tolist()]
        elif spellings and all(spelling.lower() in BOOLEANS for spelling in spellings.values()):
            texts = [spellings.get(value, str(value)) for value in (values >= 0.5).tolist()]
        else:
            texts = self._format_numbers(feature, values, {cells[row] for row in known_rows}, decimal)
        return dict(zip(rows, texts))

    def _format_numbers(self, feature: int, values: np.ndarray, examples: set[str], decimal: str) -> list[str]:
        """Rounds to the most decimals in `examples` and in the model's training data, and pads to the fewest."""
        matches = list(map(_FRACTIONS[decimal].fullmatch, examples))
        decimal_counts = [len(match[1] or "") for match in matches if match]
        limits: list[int | None] = [*decimal_counts, *([None] * (not matches or None in matches))]
        if self.schema:
            limits.append(self.schema.column_decimals[feature] if self.schema.column_decimals else None)
        precision = None if None in limits else max(filter(None, limits), default=0)
        if precision is not None and precision <= _MAX_ROUNDED_DECIMALS:
            values = values.astype(np.float64).round(precision) + 0.0  # the sum turns −0 into 0
        min_decimals = min(decimal_counts, default=0)
        texts = (np.format_float_positional(value, trim="-") for value in values.astype(np.result_type(values, "f")))
        parts = (text.partition(".") for text in texts)
        return [f"{whole}{decimal}{fraction.ljust(min_decimals, '0')}".rstrip(decimal) for whole, _, fraction in parts]
