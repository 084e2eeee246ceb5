"""Converts pandas DataFrames to data sets."""

import numpy as np
import pandas as pd

from hsrbm_jax.data.dataset import Dataset, ReadOptions, Schema
from hsrbm_jax.data.readers.cells import Column, Text
from hsrbm_jax.data.readers.columns import match_by_name
from hsrbm_jax.data.readers.features import encode_features
from hsrbm_jax.data.readers.table import Table
from hsrbm_jax.errors import InputError

_NUMERIC_OBJECTS = ("integer", "floating", "mixed-integer-float", "decimal", "empty")


def _convert_series(series: pd.Series) -> Column:
    if series.dtype.kind == "M":
        series = series - pd.Timestamp(0, tz=series.dt.tz)
    if series.dtype.kind == "m":
        return series.dt.total_seconds().to_numpy(float, na_value=np.nan)
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iuf":
        return series.to_numpy()
    inferred_type = pd.api.types.infer_dtype(series)
    if inferred_type in _NUMERIC_OBJECTS:
        return series.to_numpy(float, na_value=np.nan)
    codes, distinct = pd.factorize(series, use_na_sentinel=False)
    values = ["" if is_missing else str(value) for value, is_missing in zip(distinct, pd.isna(distinct))]
    return Text(values, codes, is_nominal=inferred_type != "boolean").replace_values(values)


def convert_frame(frame: pd.DataFrame, schema: Schema | None = None, missing: bool | None = None) -> Dataset:
    """Every column of `frame` as a feature, or the columns of `schema`, by name if both have names.

    Text and the dtype "category" are categorical, with `str(value)` as a category's name. Timestamps and durations are
    seconds. Only nulls and empty strings are missing; `missing` is that of `ReadOptions`.
    """
    if frame.empty:
        raise InputError(f"the data must have rows and columns, but their shape is {frame.shape}")
    names = list(frame.columns) if all(isinstance(name, str) for name in frame.columns) else None
    if names and frame.columns.has_duplicates:
        raise InputError(f"two columns are named {frame.columns[frame.columns.duplicated()][0]!r}")
    table = Table({}, names)
    features = match_by_name(table, schema.columns) if schema and schema.columns and names else range(frame.shape[1])
    if schema and len(features) != schema.width:
        raise InputError(f"the model takes {schema.width} columns but the data have {len(features)}")
    table.cells = {index: _convert_series(frame.iloc[:, index]) for index in features}
    options = ReadOptions(symbols=bool(schema and schema.symbols), missing=missing, schema=schema)
    return encode_features(table, features, options)
