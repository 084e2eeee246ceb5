"""Parses the cells of one column as numbers or as categories. Each distinct text is examined once."""

import contextlib
import dataclasses
import functools
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from jaxtyping import Float, Int

from hsrbm_jax.data.categories import factorize_names, match_categories, merge_spellings

# Among text, "None", "-" and "." are categories.
MISSING_NUMBERS = {"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "none", "-", "--", "."}
MISSING_TEXT = {"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"}
PADDING = " \t\r\n\0\u00a0\u3000\u200b\ufeff"
BOOLEANS = {"false": 0.0, "true": 1.0}
_TWO_LETTER_CODE = re.compile("[A-Z]{2}")
_GROUPED_NUMBERS = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,' ]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.' ]\d{3})+(,\d*)?"),
}
_QUANTITY = re.compile(r"(?:([$€£])\s*[-+]?\d[\d.,]*|[-+]?\d[\d.,]*\s*(%|[$€£]|°?[a-zA-Z]{1,3}))")
_MAX_SAMPLED_VALUES = 1000
_MAX_LEVEL_COUNT = 12
_MIN_CODE_COUNT = 20
_MAX_FIXED_WIDTH_LENGTH = 64


@dataclasses.dataclass(frozen=True)
class Text:
    """A dictionary-encoded column.

    Attributes:
        values: The distinct cells. An empty cell is "".
        codes: For each row, the index of its cell in `values`.
        is_nominal: Whether the source declares the column categorical, so that its cells are taken literally.
    """

    values: list[str]
    codes: Int[np.ndarray, " rows"]
    is_nominal: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    @functools.cached_property
    def counts(self) -> Int[np.ndarray, " values"]:
        return np.bincount(self.codes, minlength=len(self.values))

    @functools.cached_property
    def known_values(self) -> list[str]:
        return [value for value in self.values if value]

    def count_known_cells(self) -> int:
        return len(self) - (int(self.counts[self.values.index("")]) if "" in self.values else 0)

    def replace_values(self, values: Iterable[str]) -> "Text":
        """The column with a new text for each of `self.values`. Equal texts are merged."""
        if len(distinct := dict.fromkeys(values := list(values))) == len(values):
            return Text(values, self.codes, self.is_nominal)
        index_of = {value: index for index, value in enumerate(distinct)}
        return Text(list(distinct), np.array([index_of[value] for value in values])[self.codes], self.is_nominal)

    def clear_values(self, markers: Collection[str]) -> "Text":
        """The column with the cells in `markers` emptied."""
        return self.replace_values("" if value in markers else value for value in self.values) if markers else self

    def to_array(self) -> np.ndarray:
        """Python strings if any cell is long, since a fixed-width array pads every cell to the longest."""
        is_long = max(map(len, self.values)) > _MAX_FIXED_WIDTH_LENGTH
        return np.array(self.values, object if is_long else str)[self.codes]


type Column = np.ndarray | Text


def convert_to_text(column: Column) -> Text:
    """`column` as text. The text of 1.0 is "1", and that of NaN is empty."""
    return column if isinstance(column, Text) else Text(*factorize_names(column)).clear_values({"nan"})


def parse_number(text: str, decimal: str) -> float:
    """Parses a number with thousands separators, full-width digits or U+2212 as minus, or a boolean. Otherwise NaN."""
    if not text.isascii():
        # NFKC also turns the superscript in 10² into a digit.
        if any(character.isnumeric() and not character.isdecimal() for character in text):
            return math.nan
        text = unicodedata.normalize("NFKC", text).replace("−", "-")
    if _GROUPED_NUMBERS[decimal].fullmatch(text):
        text = re.sub(rf"[^-\d{decimal}]", "", text)
    if "_" in text or (decimal == "," and "." in text):
        return math.nan
    try:
        return float(text.replace(decimal, "."))
    except ValueError:
        return BOOLEANS.get(text.lower(), math.nan)


def parse_numbers(values: Sequence[str], decimal: str) -> Float[np.ndarray, " values"]:
    """`parse_number` for each of `values`."""
    if decimal == "." and "_" not in "".join(values):
        with contextlib.suppress(ValueError):
            return np.array([float(value or "nan") for value in values])
    return np.array([parse_number(value, decimal) for value in values])


def is_boolean(column: Column) -> bool:
    return isinstance(column, Text) and all(value.lower() in BOOLEANS for value in column.known_values)


def clear_missing_text(text: Text, categories: Collection[str] = ()) -> Text:
    """Empties the cells that mark a missing category, unless they are in `categories`."""
    if text.is_nominal or not (markers := MISSING_TEXT.intersection(text.known_values).difference(categories)):
        return text
    others = [value for value in text.values if value not in MISSING_TEXT]
    # Among EU and AS, NA is a region. Genotypes such as AG are no such codes.
    if all(map(_TWO_LETTER_CODE.fullmatch, others)) and not set("".join(others)) <= set("ABCGT"):
        markers.discard("NA")
    return text.clear_values(markers)


def clear_missing_numbers(text: Text) -> Text:
    return text.clear_values({value for value in text.known_values if value.lower() in MISSING_NUMBERS})


def _has_common_unit(values: Sequence[str]) -> bool:
    """Whether the cells are quantities such as 5% or $3, unlike the categories 1st and 2nd."""
    units = [match and (match[1] or match[2]) for match in map(_QUANTITY.fullmatch, values)]
    return bool(units[0]) and units[0] != "th" and units.count(units[0]) > 0.9 * len(units)


def is_numeric(text: Text, decimal: str) -> bool:
    """Whether a column is meant as numbers, so that any other cell is an error rather than a category."""
    if text.is_nominal:
        return False
    step = math.ceil(len(text.values) / _MAX_SAMPLED_VALUES)
    sample = [pair for pair in zip(text.values[::step], text.counts[::step]) if pair[0].lower() not in MISSING_NUMBERS]
    if not sample:
        return True
    values, counts = zip(*sample)
    numbers = parse_numbers(values, decimal)
    word_counts = np.array(counts)[np.isnan(numbers)]
    if not len(word_counts):
        return True
    has_levels = len(values) <= _MAX_LEVEL_COUNT and word_counts.min() > 1  # 0, 1, 2 and 3+, or 2wd and 4wd
    if 2 * word_counts.sum() >= sum(counts):
        return not has_levels and _has_common_unit(values)
    has_codes = len(word_counts) >= max(_MIN_CODE_COUNT, len(values) / 10)  # 113803 and PC 17599
    return not (has_codes or (has_levels and not (numbers > np.floor(numbers)).any()))


def find_categories(text: Text) -> tuple[str, ...]:
    """The sorted category names. Spellings are merged as those of classes are, unless the column is nominal."""
    pairs = sorted((unicodedata.normalize("NFC", value), count) for value, count in zip(text.values, text.counts))
    names, counts = [name for name, _ in pairs if name], [count for name, count in pairs if name]
    return tuple(dict.fromkeys(names)) if text.is_nominal else merge_spellings(names, counts)


def encode_text(text: Text, categories: Sequence[str]) -> Float[np.ndarray, " rows"]:
    """Each cell's index in `categories`. An empty cell or an unseen category is NaN."""
    names = [unicodedata.normalize("NFC", value) for value in text.known_values]
    index_of = dict(zip(text.known_values, match_categories(names, categories, normalize=True)))
    indices = np.array([index_of.get(value, -1) for value in text.values], np.float32)
    return np.where(indices < 0, np.nan, indices)[text.codes]
