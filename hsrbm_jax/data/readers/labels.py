"""Chooses the label column of a table, and reads its values."""

import dataclasses
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from hsrbm_jax.data.dataset import Dataset, ReadOptions, mark_unlabelled
from hsrbm_jax.data.readers.cells import Text, is_boolean, parse_numbers
from hsrbm_jax.data.readers.layout import Layout
from hsrbm_jax.data.readers.selection import is_column_index
from hsrbm_jax.data.readers.table import Table, is_integral
from hsrbm_jax.data.schema import choose_task
from hsrbm_jax.errors import InputError

_LABEL_NAMES = {"label", "labels", "class", "classes", "target", "y", "species", "category", "digit", "outcome"}
_ZERO_PADDED = re.compile(r"[-+]?(0\d.*|\d*[.,]\d*[1-9]0+)")
_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")
_MAX_SUSPECTED_CLASSES = 50
_MAX_COMPARED_ROWS = 1000
_MAX_LISTED_COLUMNS = 5
_MISSING_CLASSES = ("?", "#N/A")
_MISSING_TARGETS = ("?", "#n/a", "na", "n/a", "nan", "null")


def find_named_labels(table: Table, candidates: list[int]) -> list[int]:
    """The candidates with a conventional label name. Beside a column x, y is a coordinate."""
    names = list(map(str.casefold, table.names or ()))
    label_names = _LABEL_NAMES - {"y"} if "x" in names else _LABEL_NAMES
    return [index for index in candidates if names and names[index] in label_names]


def infer_label_column(table: Table, candidates: list[int], named_labels: list[int], symbols: bool) -> int | None:
    """The only column of `named_labels`, or else the only text column. If there are several, there is no label."""
    found = named_labels or ([] if symbols else [index for index in candidates if table.is_text(index)])
    if len(found) > 1:
        listed = table.format_columns(*found[:_MAX_LISTED_COLUMNS]) + ", …" * (len(found) > _MAX_LISTED_COLUMNS)
        table.notes.append(f"no label; to predict one of the columns {listed}, name it with --label")
        return None
    if found or symbols or len(candidates) < 2:
        return found[0] if found else None
    for index, flag_value in ((candidates[-1], -1), (candidates[0], candidates[0])):
        if _is_suspected_label(table, index, candidates):
            hint = f"column {table.format_columns(index)} looks like a label; pass --label={flag_value}"
            # A table with missing cells is modelled with a unit type for each column, so a discrete one is a feature.
            if not any(np.isnan(table.read_numbers(other)).any() for other in candidates):
                raise InputError(f"{hint}, or --label=none if it is a feature")
            table.notes.append(f"no label, but {hint} to predict it")
            break
    return None


def _is_suspected_label(table: Table, index: int, candidates: list[int]) -> bool:
    """Whether a column has a few integer values, none dominant, that differ from the values of the other columns."""
    if not is_integral(values := table.read_numbers(index)):
        return False
    classes, counts = np.unique(values, return_counts=True)
    if not 2 <= len(classes) <= min(_MAX_SUSPECTED_CLASSES, max(len(values) // 2, 3), len(values) - 1):
        return False
    others = np.concatenate([table.read_numbers(other)[:_MAX_COMPARED_ROWS] for other in candidates if other != index])
    others = np.sort(others)
    is_first = np.r_[True, others[1:] > others[:-1]]
    others = others[is_first]  # distinct, without NaN
    return not np.array_equal(classes, others) and bool(counts.max() < 0.8 * len(values) or not is_integral(others))


def find_label_candidates(layout: Layout, options: ReadOptions) -> set[int]:
    """The columns that can become numeric class labels. They are parsed as text, to retain each label's spelling."""
    if options.label == "none":
        return set()
    schema, sample = options.schema, layout.sampled_columns
    columns = [index for index, cells in enumerate(sample) if any(cells) or (layout.names and layout.names[index])]
    requested = options.label or (schema and schema.label_name)
    names = {unicodedata.normalize("NFC", str(requested)).casefold()} if requested else _LABEL_NAMES
    indices = {
        index for index, name in enumerate(layout.names or ()) if unicodedata.normalize("NFC", name).casefold() in names
    }
    if is_column_index(options.label):
        indices.update(columns[int(str(options.label)) :][:1])
    elif schema and schema.label_position is not None and not (layout.names and schema.columns):
        indices.update(columns[schema.label_position :][: max(len(columns) - schema.width, 0)])
    if options.task == "classification" or (schema and schema.label_names):
        return indices
    return {
        index
        for index in indices
        if is_integral(np.nan_to_num(parse_numbers(sample[index], layout.decimal), posinf=0, neginf=0))
    }


def _is_spelling_significant(spellings: list[str], numbers: np.ndarray, options: ReadOptions) -> bool:
    """Whether numeric labels are class codes, such as 007 or 1.10, that conversion to numbers would alter."""
    if options.schema:
        classes = options.schema.label_names or ()
        return set(spellings) <= set(classes) and _has_padded_codes(classes, numbers)
    return (options.task or choose_task(numbers)) == "classification" and _has_padded_codes(spellings, numbers)


def _has_padded_codes(spellings: Sequence[str], numbers: np.ndarray) -> bool:
    """Zero padding, or more digits than float64 holds."""
    is_inexact = numbers.dtype.kind == "f" and 2**53 < np.abs(numbers).max() < np.inf
    return is_inexact or any(map(_ZERO_PADDED.fullmatch, spellings))


def _parse_labels(text: Text, table: Table, options: ReadOptions) -> tuple[np.ndarray, np.ndarray]:
    """The labels, and the mask of rows that have one. NA marks a missing number, but can be the name of a class."""
    class_names = set((options.schema and options.schema.label_names) or ())
    markers = {value for value in text.values if value.lower() in _MISSING_TARGETS} - class_names
    numeric = text.clear_values(markers)
    numbers, is_known = parse_numbers(numeric.values, table.decimal), np.array(list(map(bool, numeric.values)))
    if np.isnan(numbers[is_known]).any():  # even a mixture such as 1, 2 and "other" is read as class names
        text = text.clear_values({*_MISSING_CLASSES, *table.missing_classes} - class_names)
        return text.to_array(), np.array(list(map(bool, text.values)))[text.codes]
    if is_boolean(numeric):
        numbers = numbers == 1
    elif all(map(_INTEGER.fullmatch, numeric.known_values)):
        numbers = np.array([int(value or 0) for value in numeric.values])
    labels, labelled = numbers[numeric.codes], is_known[numeric.codes]
    if labelled.any() and _is_spelling_significant(numeric.known_values, labels[labelled], options):
        labels = numeric.to_array()
    return labels, labelled


def attach_labels(dataset: Dataset, table: Table, index: int, options: ReadOptions) -> Dataset:
    """`dataset` with the labels of column `index`. A row whose label is missing is unlabelled."""
    cells = table.cells[index]
    labels, labelled = _parse_labels(cells, table, options) if isinstance(cells, Text) else (cells, ~np.isnan(cells))
    if labels.dtype.kind == "f" and np.isinf(labels).any():
        raise table.make_cell_error(index, np.isinf(labels).argmax().item(), "is infinite")
    return mark_unlabelled(dataclasses.replace(dataset, labels=np.array(labels)), labelled)
