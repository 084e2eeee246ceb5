"""Detects data that are on another scale than a model's training rows."""

import numpy as np
from jaxtyping import Float, Shaped

from hsrbm_jax.batching import BlockSize, count_block_rows, split_matrix
from hsrbm_jax.data.dataset import Schema
from hsrbm_jax.errors import InputError
from hsrbm_jax.host import choose_row_indices, read_rows

_SAMPLED_ROWS = 1000
_MIN_CHECKED_ROWS = 8  # fewer rows can all be outliers
_MARGIN = 0.5  # as a fraction of the training range
_SMALL_ROW_QUANTILE = 0.01
_TOLERATED_COLUMN_FRACTION = 0.01  # among many columns and few training rows, some ranges are narrow by chance


def has_common_scale(low: Float[np.ndarray, "columns"], high: Float[np.ndarray, "columns"]) -> bool:
    """Whether the columns share a scale, as pixels do: the median one spans at least half of the total range."""
    spans = (high - low)[high > low]
    return len(spans) == 0 or bool(np.median(spans) >= 0.5 * (high.max() - low.min()))


def _sample_rows(inputs: Shaped[np.ndarray, "rows columns"]) -> Float[np.ndarray, "sampled columns"]:
    count = min(_SAMPLED_ROWS, max(4 * _MIN_CHECKED_ROWS, count_block_rows(inputs.shape[1], BlockSize.RANGE_SAMPLE)))
    return read_rows(inputs, choose_row_indices(inputs.shape[0], count)).astype(np.float64)


def _compute_magnitudes(rows: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "counted"]:
    """Each row's largest absolute value. Rows of zeros and rows with missing values do not show their scale."""
    magnitudes = np.abs(rows).max(1)
    return magnitudes[magnitudes > 0]


def compute_small_row_magnitude(inputs: Shaped[np.ndarray, "rows columns"]) -> float:
    """The first percentile of the rows' largest absolute values."""
    magnitudes = _compute_magnitudes(_sample_rows(inputs))
    return float(np.quantile(magnitudes, _SMALL_ROW_QUANTILE)) if len(magnitudes) else 0.0


def require_training_range(inputs: Shaped[np.ndarray, "rows columns"], schema: Schema) -> None:
    """Rejects numeric rows of which most are far outside the training range, or far smaller than the training rows."""
    if schema.small_row_magnitude is None or inputs.shape[0] < _MIN_CHECKED_ROWS:
        return
    rows, low, high = _sample_rows(inputs), np.array(schema.column_minima), np.array(schema.column_maxima)
    is_table = schema.column_decimals is not None
    is_shared = not is_table and has_common_scale(low, high)
    if is_shared:
        low, high = np.full_like(low, low.min()), np.full_like(high, high.max())
    is_numeric = np.array([names is None for names in schema.categories or (None,)])
    margin = np.where((high > low) & is_numeric, _MARGIN * (high - low), np.inf)
    is_outside = (rows < low - margin) | (rows > high + margin)
    magnitudes = _compute_magnitudes(rows)
    is_small = len(magnitudes) >= _MIN_CHECKED_ROWS and np.median(magnitudes) < schema.small_row_magnitude / 2
    if (is_small and not is_table) or (is_shared and is_outside.any(1).mean() > 0.5):
        raise _make_range_error(inputs, slice(None), "the data range", low, high)
    known_counts = np.count_nonzero(~np.isnan(rows), axis=0)
    is_column_outside = (is_outside.sum(0) > known_counts / 2) & (known_counts >= _MIN_CHECKED_ROWS)
    if is_column_outside.mean() > _TOLERATED_COLUMN_FRACTION:
        index = int(is_column_outside.argmax())
        name = repr(schema.columns[index]) if schema.columns else index + 1
        raise _make_range_error(inputs, slice(index, index + 1), f"column {name} ranges", low, high)


def _make_range_error(
    inputs: Shaped[np.ndarray, "rows columns"],
    columns: slice,
    subject: str,
    low: Float[np.ndarray, "columns"],
    high: Float[np.ndarray, "columns"],
) -> InputError:
    blocks = (read_rows(inputs, block)[:, columns] for block in split_matrix(inputs))
    extremes = np.array([[reduce.reduce(block, None) for reduce in (np.fmin, np.fmax)] for block in blocks], float)
    return InputError(
        f"{subject} from {np.nanmin(extremes):.10g} to {np.nanmax(extremes):.10g}, but the training data from "
        f"{low[columns].min():.10g} to {high[columns].max():.10g}; convert the data to the scale of the training data"
    )
