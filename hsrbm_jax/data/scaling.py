"""Chooses the visible unit type, and fits the scaling of the columns to that type's domain."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from hsrbm_jax.batching import BlockSize, count_block_rows, reduce_rows, split_matrix
from hsrbm_jax.data.ranges import has_common_scale
from hsrbm_jax.host import Shift, choose_row_indices, get_device_dtype, read_rows, subtract_shift
from hsrbm_jax.transforms import Scaling

type Ranges = tuple[Float[np.ndarray, "columns"], Float[np.ndarray, "columns"]]

_FLOAT32 = np.finfo(np.float32)
_MAX_MAGNITUDE_TO_SPAN = 2**12  # above it, float32 resolves fewer than 12 bits of a column's range
_MIN_SATURATED_FRACTION = 0.05
_TAIL_VALUE_COUNT = 3  # any distribution has a few values near its maximum
_MIN_BINARY_VARIANCE_RATIO = 0.63  # 8×8 digits have 0.51 and MNIST 0.78, or 0.73 within a class


def compute_column_ranges(inputs: np.ndarray, skip_nan: bool = False) -> Ranges:
    """Each column's minimum and maximum, in float64. A value beyond the range of float32 counts as infinite.

    With `skip_nan`, a column without a value has the range from 0 to 0.
    """
    minimum: np.ufunc = np.fmin if skip_nan else np.minimum
    maximum: np.ufunc = np.fmax if skip_nan else np.maximum

    def compute_extremes(block: np.ndarray) -> np.ndarray:
        return np.array([-minimum.reduce(block).astype(np.float64), maximum.reduce(block)])

    extremes = reduce_rows(compute_extremes, maximum, inputs)
    extremes[np.isnan(extremes) & skip_nan] = 0
    negated_minima, maxima = np.where(np.abs(extremes) > _FLOAT32.max, np.copysign(np.inf, extremes), extremes)
    return -negated_minima, maxima


def _is_two_valued(inputs: np.ndarray, low: Float[np.ndarray, "columns"], high: Float[np.ndarray, "columns"]) -> bool:
    """Whether every known value is its column's minimum or maximum. For most other data the first rows decide."""
    blocks = (read_rows(inputs, rows) for rows in (slice(16), *split_matrix(inputs)))
    return all(((block == low) | (block == high) | np.isnan(block)).all() for block in blocks)


def _is_grey(sample: Float[np.ndarray, "rows columns"], ranges: Ranges) -> bool:
    """Whether the scaled columns have much less variance than binary columns with the same means."""
    shift = choose_shift(*ranges)
    scaling = fit_scaling(sample, "bernoulli", shift, ranges)
    scaled = (subtract_shift(sample, shift) - np.asarray(scaling.offset)) / np.asarray(scaling.scale)
    means = scaled.mean(0)
    return bool(scaled.var(0).sum() < _MIN_BINARY_VARIANCE_RATIO * (means * (1 - means)).sum())


def choose_visible(inputs: np.ndarray, allow_binomial: bool = True) -> str:
    """Categorical for text, and Gaussian for numbers unless most are at the ends of a common scale.

    Those get Bernoulli units or, if they are substantially grey and `allow_binomial` is set, binomial units.
    """
    if inputs.dtype.kind == "U":
        return "categorical"
    low, high = compute_column_ranges(inputs)
    indices = choose_row_indices(inputs.shape[0], max(100, count_block_rows(inputs.shape[1], BlockSize.TYPE_SAMPLE)))
    sample = read_rows(inputs, indices).astype(np.float64)
    if _is_two_valued(sample, low, high):
        return "bernoulli"
    relative = (sample - low.min()) / (high.max() - low.min())
    low_count, high_count = np.count_nonzero(relative < 0.1), np.count_nonzero(relative > 0.9)
    # Skewed measurements are also mostly near their minimum, but they do not saturate at their maximum.
    is_saturated = high_count - _TAIL_VALUE_COUNT >= _MIN_SATURATED_FRACTION * (sample.size - low_count)
    is_bimodal = is_saturated and low_count + high_count > sample.size / 2
    if not (is_bimodal and low.min() >= 0 and has_common_scale(low, high)):
        return "gaussian"
    return "binomial" if allow_binomial and _is_grey(sample, (low, high)) else "bernoulli"


def choose_shift(low: Float[np.ndarray, "columns"], high: Float[np.ndarray, "columns"]) -> Shift | None:
    """The minimum of each column whose variation float32 would erase and 0 for the others, or None if there is none."""
    is_shifted = (high > low) & (np.abs(low) > _MAX_MAGNITUDE_TO_SPAN * (high - low))
    return tuple(np.where(is_shifted, low, 0.0).tolist()) if is_shifted.any() else None


def fit_scaling(inputs: np.ndarray, visible: str, shift: Shift | None = None, ranges: Ranges | None = None) -> Scaling:
    """Standardises for Gaussian units; otherwise maps onto the units' range, if the data are not in it.

    The result applies to `subtract_shift(inputs, shift)`. `ranges` avoids calling `compute_column_ranges`.
    """
    ranges = ranges or compute_column_ranges(inputs)
    origin = np.array(shift or 0.0)
    # The statistics are those of the values that reach the device.
    low, high = (np.float32(extreme - origin).astype(np.float64) + origin for extreme in ranges)
    if visible == "gaussian":
        mean, deviation = _compute_moments(inputs, shift)
        return _build_scaling(mean, np.where(high > low, deviation, 1), None)
    lower_bound = -1.0 if visible == "spin" else 0.0
    start, end = low, high
    if low.min() >= lower_bound and high.max() <= 1 and (visible != "spin" or low.min() < 0):
        start, end = np.full_like(low, lower_bound), np.ones_like(high)
    elif has_common_scale(low, high):
        start, end = np.full_like(low, low.min()), np.full_like(high, high.max())
    # The two values of a binary column must map to the unit's two states. Any 2 rows are two-valued.
    has_inner_extreme = any(((extreme != start) & (extreme != end)).any() for extreme in (low, high))
    if has_inner_extreme and inputs.shape[0] > 2 and _is_two_valued(inputs, *ranges):
        start, end = low, high
    scale = np.where(end > start, end - start, 1) / (1 - lower_bound)
    return _build_scaling(start - origin - lower_bound * scale, scale, (lower_bound, 1.0))


def _compute_moments(inputs: np.ndarray, shift: Shift | None) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of each shifted column."""

    def convert_block(block: np.ndarray) -> np.ndarray:
        shifted = subtract_shift(block, shift)
        return shifted.astype(get_device_dtype(shifted.dtype), copy=False)

    def compute_means(function: Callable[[np.ndarray], np.ndarray], add_rows: Callable, counts: Any) -> np.ndarray:
        return reduce_rows(lambda block: add_rows(function(block), 0, np.float64), np.add, inputs) / counts

    add_rows: Callable = np.sum
    counts = inputs.shape[0]
    if np.isnan(mean := compute_means(convert_block, add_rows, counts)).any():  # the slower sums skip missing values
        add_rows, counts = np.nansum, reduce_rows(lambda block: (~np.isnan(block)).sum(0), np.add, inputs).clip(1)
        mean = compute_means(convert_block, add_rows, counts)
    return mean, np.sqrt(compute_means(lambda block: np.square(convert_block(block) - mean), add_rows, counts))


def _build_scaling(offset: np.ndarray, scale: np.ndarray, bounds: tuple[float, float] | None) -> Scaling:
    scale = np.where(scale < _FLOAT32.tiny, 1, scale)  # a smaller scale has no reciprocal in float32
    return Scaling(offset.astype(np.float32), scale.astype(np.float32), bounds)
