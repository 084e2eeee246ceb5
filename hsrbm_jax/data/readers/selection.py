"""Resolves --label and --ignore to columns, and applies them to a matrix."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from hsrbm_jax.data.dataset import Dataset, ReadOptions
from hsrbm_jax.data.memory import require_memory
from hsrbm_jax.errors import InputError


def is_column_index(text: str | None) -> bool:
    return re.fullmatch(r"-?\d+", str(text)) is not None


def find_column(requested: str, names: Sequence[str] | None, indices: Sequence[int]) -> int:
    """Finds a column by its case-insensitive name, or by its index into `indices`."""
    names = list(names or ())
    for spelling, spellings in ((requested, names), (requested.casefold(), [name.casefold() for name in names])):
        if spelling in spellings:
            return spellings.index(spelling)
    if is_column_index(requested) and -len(indices) <= int(requested) < len(indices):
        return indices[int(requested)]
    known = f"the columns are {', '.join(names[:20])}" if names else f"its {len(indices)} columns have no names"
    raise InputError(f"there is no column {requested!r}; {known}")


def select_columns(dataset: Dataset, options: ReadOptions) -> Dataset:
    """Takes the labels from the column `options.label` and drops the columns `options.ignore`, in every split."""
    schema, indices = options.schema, range(dataset.inputs.shape[1])
    if schema and schema.width == len(indices):
        return dataset
    ignored = {find_column(name, dataset.columns, indices) for name in options.ignore}
    label = None if options.label in (None, "none") else find_column(str(options.label), dataset.columns, indices)
    if label is None and schema and not ignored and len(indices) == schema.width + 1:
        label = schema.label_position
    if label is None and not ignored:
        return dataset
    if not (features := [index for index in indices if index != label and index not in ignored]):
        raise InputError("the file has no feature column")

    def select_split(split: Dataset) -> Dataset:
        if split.inputs.shape[1] != len(indices):
            raise InputError(f"one split has {split.inputs.shape[1]} columns but another has {len(indices)}")
        if features[-1] - features[0] == len(features) - 1:  # a view, so a streamed file stays on disk
            inputs = split.inputs[:, features[0] : features[-1] + 1]
        else:
            require_memory(split.inputs.nbytes, "dropping an inner column")
            inputs = np.asarray(split.inputs).take(features, axis=1)
        return dataclasses.replace(
            split,
            inputs=inputs,
            labels=split.labels if label is None else np.array(split.inputs[:, label]),
            columns=split.columns and tuple(split.columns[index] for index in features),
            label_name=split.columns[label] if split.columns and label is not None else split.label_name,
            label_position=None if ignored else label,
            image_shape=None,
            source_columns=tuple(features),
            validation=split.validation and select_split(split.validation),
            test=split.test and select_split(split.test),
        )

    selected = select_split(dataset)
    return selected if label is None else selected.add_notes(f"labels from column {label + 1}")
