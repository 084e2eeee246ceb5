"""Converts the arrays, data frames and data sets that Python callers pass to a model's columns."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import ArrayLike

from hsrbm_jax.data.dataset import Dataset, Schema, convert_arrays, require_finite
from hsrbm_jax.data.table_schema import decode_categories
from hsrbm_jax.errors import InputError


def _match_columns(table: Any, names: tuple[str, ...] | None, schema: Schema) -> Dataset:
    """The model's columns, found by name, or without `names` by position."""
    import pandas as pd  # slow to import

    from hsrbm_jax.data.readers.frames import convert_frame

    frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(np.asarray(table), columns=names)
    return convert_frame(frame, schema)


def convert_to_dataset(data: Dataset | ArrayLike, schema: Schema) -> Dataset:
    """Raw rows in the model's column order and category coding.

    Columns are matched by name if both the data and the model have names. A numeric matrix holds category indices.
    """
    names = getattr(data, "columns", None)
    names = tuple(names) if schema.columns and names is not None else ()
    is_named = bool(names) and all(isinstance(name, str) for name in names)
    if is_named and len(set(names)) < len(names):
        raise InputError(f"two columns are named {max(names, key=names.count)!r}")
    if isinstance(data, Dataset):
        if (not is_named or names == schema.columns) and data.categories in (None, schema.categories):
            return data
        inputs = _match_columns(decode_categories(data.inputs, data.categories), names or None, schema).inputs
        return dataclasses.replace(data, inputs=inputs, columns=schema.columns, categories=schema.categories)
    if is_named or (schema.categories and (hasattr(data, "columns") or np.asarray(data).dtype.kind in "OU")):
        dataset = _match_columns(data, names if is_named else None, schema)
    else:
        dataset = convert_arrays(np.asarray(data))
    require_finite(dataset, allow_nan=bool(schema.allows_missing))
    return dataset
