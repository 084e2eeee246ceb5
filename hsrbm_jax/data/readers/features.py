"""Encodes the feature columns of a table, and builds its `Dataset`."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from hsrbm_jax.data.dataset import Categories, Dataset, ReadOptions
from hsrbm_jax.data.readers.cells import (
    Text,
    clear_missing_text,
    convert_to_text,
    encode_text,
    find_categories,
    is_boolean,
    parse_numbers,
)
from hsrbm_jax.data.readers.columns import choose_columns, require_valid_layout
from hsrbm_jax.data.readers.labels import attach_labels
from hsrbm_jax.data.readers.precision import stack_columns
from hsrbm_jax.data.readers.table import Table
from hsrbm_jax.errors import InputError


def _infer_categories(table: Table, features: Sequence[int]) -> Categories | None:
    """None without a text column. Beside one, True and False are categories too, instead of 1 and 0."""
    if not any(map(table.is_text, features)):
        return None

    def find_column_categories(index: int) -> tuple[str, ...] | None:
        if not isinstance(cells := table.cells[index], Text):
            return None
        text = clear_missing_text(cells)
        return find_categories(text) if table.is_text(index) or is_boolean(text) else None

    return tuple(map(find_column_categories, features))


def _read_symbols(table: Table, features: Sequence[int], options: ReadOptions) -> np.ndarray:
    """A matrix of strings, or of numbers if every known cell is one."""
    columns = [table.cells[index] for index in features]
    if options.allows_missing:
        alphabet = (options.schema and options.schema.symbols) or ()
        columns = [clear_missing_text(cells, alphabet) if isinstance(cells, Text) else cells for cells in columns]
    texts = (cells for cells in columns if isinstance(cells, Text))
    if any(np.isnan(parse_numbers(text.known_values, table.decimal)).any() for text in texts):
        return np.array([convert_to_text(cells).to_array() for cells in columns], str).T
    return stack_columns(list(map(table.read_numbers, features)))


def _require_known_cells(table: Table, features: Sequence[int], inputs: np.ndarray, allows_missing: bool) -> list[str]:
    """Rejects infinity and, unless `allows_missing`, missing cells. Returns a note with their count."""
    is_text = inputs.dtype.kind == "U"
    if not is_text and np.isfinite([inputs.min(), inputs.max()]).all():
        return []
    is_missing = inputs == "" if is_text else np.isnan(inputs)
    if not is_text and np.isinf(inputs).any():
        row, column = np.argwhere(np.isinf(inputs))[0].tolist()
        raise table.make_cell_error(features[column], row, "is infinite")
    if not (missing_count := np.count_nonzero(is_missing)):
        return []
    if not allows_missing:
        row, column = np.argwhere(is_missing)[0].tolist()
        raise table.make_cell_error(features[column], row, "is empty or marks a missing value")
    return [f"{missing_count:,} of {inputs.size:,} cells are missing"]


def encode_features(table: Table, features: Sequence[int], options: ReadOptions) -> Dataset:
    """The columns `features`, coded by the categories of `options.schema`, or else by their own."""
    schema, categories = options.schema, None
    if options.symbols:
        inputs = _read_symbols(table, features, options)
    else:
        categories = schema.categories if schema else _infer_categories(table, features)
        inputs = stack_columns(
            [
                table.read_numbers(index) if names is None else encode_text(convert_to_text(table.cells[index]), names)
                for index, names in zip(features, categories or [None] * len(features))
            ]
        )
    return Dataset(
        inputs,
        columns=tuple(map(table.get_name, features)) if table.names else None,
        notes=(*table.notes, *_require_known_cells(table, features, inputs, options.allows_missing)),
        categories=categories,
        source_columns=tuple(features),
    )


def convert_table(table: Table, options: ReadOptions) -> Dataset:
    """Selects and encodes the features and the label of `table`. Ambiguous or invalid columns are rejected."""
    require_valid_layout(table)
    features, label = choose_columns(table, options)
    if not features:
        raise InputError("; ".join(["the file has no feature column", *table.notes]))
    dataset = encode_features(table, features, options)
    if label is None:
        return dataset
    dataset = dataclasses.replace(
        dataset.add_notes(f"labels from column {table.format_columns(label)}"),
        label_name=table.get_name(label) if table.names else None,
        # With columns ignored, one column too many in a later file need not be the label.
        label_position=None if options.ignore else sum(index < label for index in features),
    )
    return attach_labels(dataset, table, label, options)
