"""Selects the label and the feature columns of a table, or matches them to a model's."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from hsrbm_jax.data.dataset import ReadOptions, Schema
from hsrbm_jax.data.readers.cells import Text, clear_missing_numbers, convert_to_text
from hsrbm_jax.data.readers.labels import find_named_labels, infer_label_column
from hsrbm_jax.data.readers.table import Table, is_empty
from hsrbm_jax.errors import InputError

_SUMMARY_WORDS = {"total", "totals", "sum", "mean", "average", "grand total"}
_SYMBOL = re.compile(r".|\D\D")
_MAX_LONG_FORMAT_COLUMNS = 4


def match_by_name(table: Table, requested: Sequence[str]) -> list[int]:
    """The indices of the columns `requested`. An exact match precedes a case-insensitive one."""
    index_of = {name.casefold(): index for index, name in enumerate(table.names or ())}
    index_of |= {name: index for index, name in enumerate(table.names or ())}
    if missing := [name for name in requested if name not in index_of and name.casefold() not in index_of]:
        raise InputError(
            f"the model needs the column {missing[0]!r}" + f" and {len(missing) - 1} more" * (len(missing) > 1)
        )
    return [index_of[name] if name in index_of else index_of[name.casefold()] for name in requested]


def _find_ignored_columns(table: Table, requested: Sequence[str]) -> set[int]:
    """The flag --ignore splits its value at commas, so consecutive parts that form a column's name are rejoined."""
    parts, indices = [part.strip() for part in requested], set()
    for index, name in enumerate(table.names or ()):
        if "," not in name:
            continue
        name_parts = [part.strip().casefold() for part in name.split(",")]
        for start in range(len(parts)):
            if [part.casefold() for part in parts[start : start + len(name_parts)]] == name_parts:
                del parts[start : start + len(name_parts)]
                indices.add(index)
    return indices.union(map(table.find_column, parts))


def _match_by_position(
    table: Table, candidates: list[int], schema: Schema, label: int | None
) -> tuple[list[int], int | None]:
    if len(candidates) > schema.width:
        # In a short file, the model's own categories are often constant or all different.
        known_names = schema.collect_feature_values().union(schema.label_names or ())
        retained = [
            index
            for index in candidates
            if isinstance(cells := table.cells[index], Text) and not known_names.isdisjoint(cells.values)
        ]
        candidates = _drop_non_features(table, candidates, retained)
    if label is None and len(candidates) == schema.width + 1 and schema.label_position is not None:
        label = candidates.pop(schema.label_position)
    if len(candidates) != schema.width:
        raise InputError(
            f"the model takes {schema.width} columns but there are {len(candidates)}; see --label and --ignore"
        )
    return candidates, label


def _drop_columns(table: Table, candidates: list[int], dropped: list[int], reason: str) -> list[int]:
    if dropped:
        table.notes.append(f"dropped as {reason}: column {table.format_columns(*dropped)}")
    return sorted(set(candidates).difference(dropped))


def _drop_non_features(table: Table, candidates: list[int], retained: Collection[int]) -> list[int]:
    for reason, is_dropped in (("dates", table.is_date), ("identifiers", table.is_identifier)):
        dropped = [index for index in candidates if is_dropped(index) and index not in retained]
        candidates = _drop_columns(table, candidates, dropped, reason)
    return candidates


def _has_no_values(table: Table, index: int) -> bool:
    cells = table.cells[index]
    if isinstance(cells, Text) and not table.is_text(index):
        cells = clear_missing_numbers(cells)
    return is_empty(cells)


def _find_symbol_columns(table: Table, candidates: list[int], options: ReadOptions) -> list[int]:
    """The sites of a table of genotypes or residues. They are features even if constant or all different."""
    if not (options.symbols or all(table.is_text(index) or table.is_identifier(index) for index in candidates)):
        return []
    return [
        index
        for index in candidates
        if isinstance(cells := table.cells[index], Text) and not table.has_identifier_name(index)
        if all(map(_SYMBOL.fullmatch, cells.known_values))
    ]


def _reject_long_format(table: Table, candidates: list[int]) -> None:
    """Rejects a table whose rows are keyed by a pair of IDs, such as a user and an item."""
    if len(candidates) > _MAX_LONG_FORMAT_COLUMNS:
        return
    if len(keys := [index for index in candidates if table.get_name(index) and table.has_identifier_name(index)]) != 2:
        return
    first, second = (convert_to_text(table.cells[index]) for index in keys)
    pair_count = len(np.unique(first.codes.astype(np.int64) * len(second.values) + second.codes))
    if max(len(first.values), len(second.values)) < pair_count == len(first):
        first_name, second_name = map(table.format_columns, keys)
        raise InputError(
            f"the table is in long format, with one row for each {first_name} and {second_name}; pivot it to one row "
            f"for each {first_name} and one column for each {second_name}, or drop both with --ignore"
        )


def require_valid_layout(table: Table) -> None:
    """Rejects duplicate names and a last row of totals."""
    if len(names := [name for name in table.names or () if name]) != len(set(names)):
        raise InputError(f"two columns are named {next(name for name in names if names.count(name) > 1)!r}")
    for index, cells in table.cells.items():
        if isinstance(cells, Text) and not cells.is_nominal:
            value = cells.values[cells.codes[-1]]
            if value.casefold().rstrip(":") in _SUMMARY_WORDS and cells.counts[cells.codes[-1]] == 1 < len(cells):
                raise table.make_cell_error(index, len(cells) - 1, f"holds {value!r}; remove this row of totals")


def choose_columns(table: Table, options: ReadOptions) -> tuple[list[int], int | None]:
    """The indices of the feature columns and of the label column."""
    schema, names = options.schema, table.names
    label = None if options.label in (None, "none") else table.find_column(str(options.label))
    if schema and names and label is None and schema.label_name:
        label = next(
            (index for index, name in enumerate(names) if name.casefold() == schema.label_name.casefold()), None
        )
    if schema and names and schema.columns:
        return match_by_name(table, schema.columns), label
    excluded = {label, *_find_ignored_columns(table, options.ignore)}
    candidates = [index for index in table.cells if index not in excluded]
    if schema:
        return _match_by_position(table, candidates, schema, label)
    if label is None:
        _reject_long_format(table, candidates)
    named_labels = find_named_labels(table, candidates) if options.label is None else []
    empty = [index for index in candidates if _has_no_values(table, index) and index not in named_labels]
    candidates = _drop_columns(table, candidates, empty, "empty")
    candidates = _drop_non_features(
        table, candidates, {*named_labels, *_find_symbol_columns(table, candidates, options)}
    )
    if options.label is None:
        label = infer_label_column(table, candidates, named_labels, options.symbols)
    return [index for index in candidates if index != label], label
