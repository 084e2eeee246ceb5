"""Writes imputed cells into a data frame, with the frame's own values and dtypes."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from hsrbm_jax.data.dataset import Dataset


def collect_category_values(frame: pd.DataFrame, dataset: Dataset) -> dict[int, np.ndarray]:
    """For each column of categories, the cell of `frame` that each category index stands for."""
    category_values = {}
    for index, names in enumerate(dataset.categories or ()):
        if names is not None:
            codes, first_rows = np.unique(dataset.inputs[:, index], return_index=True)
            category_values[index] = frame.iloc[first_rows[~np.isnan(codes)], index].to_numpy(object)
    return category_values


def _convert_numbers(series: pd.Series, numbers: Float[np.ndarray, "cells"]) -> Any:
    """The inverse of `convert_frame` for a column without categories."""
    if series.dtype.kind in "mM":
        durations = pd.to_timedelta(numbers, "s").round(series.dt.unit)
        return durations if series.dtype.kind == "m" else pd.Timestamp(0, tz=series.dt.tz) + durations
    return numbers > 0.5 if pd.api.types.infer_dtype(series) == "boolean" else numbers


def _widen_dtype(series: pd.Series, values: Any) -> pd.Series:
    """`series` with a dtype that can hold `values`, which is its own if possible."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return series.cat.add_categories(pd.Index(values).unique().difference(series.cat.categories, sort=False))
    if series.dtype.kind in "iu" and values.dtype.kind == "f" and (values != values.round()).any():
        return series.astype("Float64")
    has_text = values.dtype.kind == "O" and any(isinstance(value, str) for value in values)
    return series.astype(object) if has_text and series.dtype.kind != "O" else series


def fill_frame(
    frame: pd.DataFrame, cells: Float[np.ndarray, "rows columns"], category_values: dict[int, np.ndarray]
) -> pd.DataFrame:
    """A copy of `frame` with `cells` in place of its nulls and empty strings."""
    filled = frame.copy()
    for index, (_, series) in enumerate(frame.items()):
        if not len(rows := np.flatnonzero(series.isna() | series.isin([""] if series.dtype.kind == "O" else []))):
            continue
        if index in category_values:
            values = category_values[index][cells[rows, index].astype(int)]
        else:
            values = _convert_numbers(series, cells[rows, index])
        series = _widen_dtype(series, values).copy()
        series.iloc[rows] = pd.array(values, series.dtype)
        filled.isetitem(index, series)
    return filled
