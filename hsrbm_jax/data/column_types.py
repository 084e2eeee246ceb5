"""Infers the type and the levels of each column of a table."""

from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from hsrbm_jax.errors import InputError
from hsrbm_jax.models.column_encoding import CATEGORICAL_TYPES, ColumnEncoding

COLUMN_TYPES = ("binary", "categorical", "count", "continuous", "skewed", "zero_inflated")
MAX_CATEGORY_UNITS = 100

_MAX_LEVELS = 32
_MIN_FEATURE_COUNT, _MAX_FEATURE_COUNT = 4, 8
_MIN_COSINE_SCALE, _MAX_COSINE_SCALE = 0.25, 0.8
_FULL_DETAIL_COLUMN_COUNT = 8
_COSINE_DECAY = 0.3  # weight decay then favours smooth functions of a column
_MIN_SPIKE_FREQUENCY = 0.1
_MAX_SYMMETRIC_SKEWNESS = 2.0
_MAX_STANDARD_SCORE = 8.0
_MIN_SCORE_GAP = 1e-3  # float32 states must tell adjacent levels apart


class _Histogram(NamedTuple):
    """A column's distinct values in increasing order, and their counts."""

    values: Float[np.ndarray, "distinct"]
    counts: Int[np.ndarray, "distinct"]

    @property
    def frequencies(self) -> Float[np.ndarray, "distinct"]:
        return self.counts / self.counts.sum()

    @property
    def is_integer(self) -> bool:
        return bool((self.values == np.round(self.values)).all())


def _count_values(column: np.ndarray) -> _Histogram:
    """A column without a value counts as the constant 0."""
    values = np.asarray(column, np.float32).astype(np.float64)
    return _Histogram(
        *np.unique(values[~np.isnan(values)] if not np.isnan(values).all() else [0.0], return_counts=True)
    )


def _standardize(values: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    deviations = values - frequencies @ values
    return deviations / (np.sqrt(frequencies @ deviations**2) or 1)


def _is_skewed(histogram: _Histogram) -> bool:
    scores = _standardize(histogram.values, histogram.frequencies)
    return abs(histogram.frequencies @ scores**3) > _MAX_SYMMETRIC_SKEWNESS or abs(scores).max() > _MAX_STANDARD_SCORE


def _infer_type(histogram: _Histogram, is_text: bool) -> str:
    if len(histogram.values) == 2:
        return "binary"
    if is_text:
        return "categorical"
    if len(histogram.values) > _MAX_LEVELS:
        if histogram.frequencies[histogram.values == 0].sum() >= _MIN_SPIKE_FREQUENCY:
            return "zero_inflated"
        if _is_skewed(histogram):
            return "skewed"
    return "count" if histogram.is_integer and histogram.values[0] >= 0 else "continuous"


def _compress_tails(histogram: _Histogram) -> np.ndarray:
    """asinh about the median, which is linear for the bulk of the values and logarithmic beyond it."""

    def compute_median(values: np.ndarray, counts: np.ndarray) -> float:
        return np.quantile(values, 0.5, weights=counts, method="inverted_cdf")

    deviations = histogram.values - compute_median(*histogram)
    if not (is_other := deviations != 0).any():
        return deviations
    return np.arcsinh(deviations / (3 * compute_median(abs(deviations[is_other]), histogram.counts[is_other])))


def _find_level_starts(positions: np.ndarray, frequencies: np.ndarray, is_spike: np.ndarray) -> np.ndarray:
    """Bins between equal frequency and equal width, which resolve both the bulk and the tails. A spike is its own."""
    if len(positions) <= _MAX_LEVELS:
        return np.arange(len(positions))
    pair_frequencies = frequencies[1:] + frequencies[:-1]  # mypy takes a minute for slices nested in a ufunc call
    masses = np.minimum(pair_frequencies, 2 / _MAX_LEVELS)
    gaps = np.minimum(np.diff(positions), 2 * np.ptp(positions) / _MAX_LEVELS)
    distances = np.append(0, np.cumsum(masses / masses.sum() + gaps / gaps.sum())) / 2
    bin_count = _MAX_LEVELS - 2 * is_spike.sum()
    bins = np.minimum(distances * bin_count, bin_count - 1).astype(int)
    is_start = (np.diff(bins) > 0) | is_spike[1:] | is_spike[:-1]
    return np.flatnonzero(np.append(True, is_start))


def _compute_cosine_amplitudes(column_count: int) -> Float[np.ndarray, "orders"]:
    """Many numeric columns get fewer and smaller cosines, which would otherwise overfit and slow the training."""
    factor = min(_FULL_DETAIL_COLUMN_COUNT / max(column_count, 1), 1)
    orders = np.arange(1, max(round(factor * _MAX_FEATURE_COUNT), _MIN_FEATURE_COUNT))
    return max(factor * _MAX_COSINE_SCALE, _MIN_COSINE_SCALE) / orders**_COSINE_DECAY


def _fit_levels(histogram: _Histogram, column_type: str, amplitudes: np.ndarray) -> dict[str, np.ndarray]:
    """The fields of `ColumnEncoding` for one numeric column."""
    values, frequencies = histogram.values, histogram.frequencies
    is_compressed = column_type == "skewed" or (column_type != "continuous" and _is_skewed(histogram))
    positions = _compress_tails(histogram) if is_compressed else values
    is_spike = (frequencies >= _MIN_SPIKE_FREQUENCY) | ((values == 0) & (column_type == "zero_inflated"))
    starts = _find_level_starts(positions, frequencies, is_spike)
    masses = np.add.reduceat(frequencies, starts)
    scores = _standardize(np.add.reduceat(frequencies * positions, starts) / masses, masses)
    # Sums of columns are linear in the values, and other monotone relations in the normal scores.
    normal_scores = np.array([NormalDist().inv_cdf(rank) for rank in np.cumsum(masses) - masses / 2])
    scores = _standardize(scores + _standardize(normal_scores, masses), masses)
    scores = scores.clip(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)
    scores = scores[0] + np.append(0, np.cumsum(np.maximum(np.diff(scores), _MIN_SCORE_GAP)))
    # Square roots of the masses leave room for the levels beside a spike.
    ranks = (np.cumsum(np.sqrt(masses)) - np.sqrt(masses) / 2) / np.sqrt(masses).sum()
    cosines = amplitudes * np.cos(np.pi * ranks[:, None] * np.arange(1, len(amplitudes) + 1))
    return {
        "level_minima": values[starts],
        "level_maxima": np.maximum.reduceat(values, starts),
        "level_means": np.add.reduceat(frequencies * values, starts) / masses,
        "level_frequencies": masses,
        "features": np.column_stack([scores, cosines - masses @ cosines]),
    }


def _stack_levels(columns: list[dict[str, np.ndarray]]) -> dict[str, Any]:
    if not columns:
        placeholder = _stack_levels([_fit_levels(_count_values(np.zeros(1)), "continuous", np.zeros(1))])
        return {name: table[:0] for name, table in placeholder.items()}
    counts = np.array([len(column["features"]) for column in columns])[:, None]
    levels = np.arange(counts.max())
    tables = {
        name: np.float32([column[name].take(levels, axis=0, mode="clip") for column in columns]) for name in columns[0]
    }
    return tables | {"level_frequencies": tables["level_frequencies"] * (levels < counts)}


def _fit_categories(histograms: list[_Histogram]) -> dict[str, Any]:
    """The fields of `ColumnEncoding` for all categorical columns."""
    values, frequencies, counts, pooled_units, pooled_values, pooled_frequencies = (list[Any]() for _ in range(6))
    for histogram in histograms:
        is_pooled = np.zeros(len(histogram.values), bool)
        if len(is_pooled) > MAX_CATEGORY_UNITS:
            is_pooled = histogram.counts == 1
            is_pooled[np.argsort(-histogram.counts, kind="stable")[MAX_CATEGORY_UNITS - 1 :]] = True
        values += [*histogram.values[~is_pooled], *[np.nan] * int(is_pooled.any())]
        frequencies += [*histogram.frequencies[~is_pooled], *[histogram.frequencies @ is_pooled] * int(is_pooled.any())]
        counts.append(len(values) - sum(counts))
        pooled_units += [len(values) - 1] * is_pooled.sum()
        pooled_values += list(histogram.values[is_pooled])
        pooled_frequencies += list(histogram.frequencies[is_pooled] / frequencies[-1])
    return {
        "category_counts": tuple(counts),
        "category_values": np.array(values, np.float32),
        "category_frequencies": np.array(frequencies, np.float32),
        "pooled_units": np.array(pooled_units, np.int32),
        "pooled_values": np.array(pooled_values, np.float32),
        "pooled_frequencies": np.array(pooled_frequencies, np.float32),
    }


def _index_overrides(types: Mapping[Any, str], names: Sequence[str] | None, column_count: int) -> dict[int, str]:
    indices = {key: index for index in range(column_count) for key in (index, str(index))}
    indices |= {name: index for index, name in enumerate(names or ())}
    for column, column_type in types.items():
        if column not in indices:
            raise InputError(f"cannot set the type of {column!r}: no input column has that name or index")
        if column_type not in COLUMN_TYPES:
            raise InputError(f"the type of {column!r} must be one of {', '.join(COLUMN_TYPES)}, not {column_type!r}")
    return {indices[column]: column_type for column, column_type in types.items()}


def _require_type(column_type: str, histogram: _Histogram, is_text: bool, name: str | int) -> None:
    if not np.isfinite(histogram.values).all():
        raise InputError(f"column {name!r} has a value that is infinite or beyond the range of float32")
    if is_text and column_type not in CATEGORICAL_TYPES:
        raise InputError(f"column {name!r} has text, so its type must be binary or categorical, not {column_type}")
    if column_type == "binary" and len(histogram.values) > 2:
        raise InputError(f"column {name!r} cannot be binary: it has {len(histogram.values):,} distinct values")
    if column_type == "count" and not histogram.is_integer:
        raise InputError(f"column {name!r} cannot be a count: it has values that are not integers")


def fit_column_encoding(
    inputs: ArrayLike,
    categories: Sequence[Sequence[str] | None] | None = None,
    types: Mapping[Any, str] | None = None,
    names: Sequence[str] | None = None,
) -> ColumnEncoding:
    """Infers each column's type and levels from the training rows.

    A numeric column gets a level for each distinct value, or at most 32 bins. A value in a tenth of the rows is a
    level of its own. Of more than 100 categories, the 99 most frequent that repeat get a unit each, and the others
    share one.

    Args:
        inputs: A matrix of numbers and category indices, with NaN for missing cells.
        categories: For each column, its category names, or None if it is numeric. By default all are numeric.
        types: Overrides, from a column's name or index to "binary", "categorical", "count", "continuous", "skewed" or
            "zero_inflated".
        names: The name of each column.

    Returns:
        The transform for `Cases`. Its `build_units` gives the visible layer.

    Raises:
        InputError: If `inputs` is not a matrix or has an infinite value, or an override does not suit its column.

    >>> import hsrbm_jax as hs
    >>> rows = np.array([[0, 1.5, 3], [1, np.nan, 0], [2, 0.5, 7], [0, 2.0, 3]])
    >>> hs.fit_column_encoding(rows, categories=[("a", "b", "c"), None, None]).types
    ('categorical', 'continuous', 'count')
    """
    matrix = np.asarray(inputs)
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(f"inputs must be a matrix with one row per example, not of shape {matrix.shape}")
    column_count = matrix.shape[1]
    for name, entries in (("categories", categories), ("names", names)):
        if entries is not None and len(entries) != column_count:
            raise InputError(f"{name} has {len(entries)} entries but inputs has {column_count} columns")
    overrides = _index_overrides(types or {}, names, column_count)
    column_types, numeric, is_integer, categorical = [], [], [], []
    for index in range(column_count):
        with np.errstate(all="ignore"):  # `_require_type` reports an overflow
            histogram, is_text = _count_values(matrix[:, index]), bool(categories and categories[index] is not None)
            column_types.append(overrides.get(index) or _infer_type(histogram, is_text))
        _require_type(column_types[-1], histogram, is_text, names[index] if names else index)
        if column_types[-1] in CATEGORICAL_TYPES:
            categorical.append(histogram)
        else:
            numeric.append((histogram, column_types[-1]))
            is_integer.append(histogram.is_integer and overrides.get(index) != "continuous")
    amplitudes = _compute_cosine_amplitudes(len(numeric))
    return ColumnEncoding(
        tuple(column_types),
        is_integer=np.array(is_integer, bool),
        **_stack_levels([_fit_levels(histogram, column_type, amplitudes) for histogram, column_type in numeric]),
        **_fit_categories(categorical),
    )
