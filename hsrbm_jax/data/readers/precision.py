"""Chooses between float32 and float64 for parsed numbers."""

import numpy as np
from jaxtyping import Float, Real

from hsrbm_jax.batching import split_matrix
from hsrbm_jax.host import map_on_cores

_FLOAT32_DIGITS = np.finfo(np.float32).precision
_MAX_EXACT_POWER_OF_TEN = 22


def fits_float32(columns: Real[np.ndarray, "columns rows"]) -> bool:
    """Whether float32 preserves every value: exactly, or as a short decimal, such as 0.13, that it prints unchanged."""
    if np.can_cast(columns.dtype, np.float32):
        return True
    if columns.dtype.kind in "iu" and max(-int(columns.min()), int(columns.max())) <= 2**24:
        return True
    with np.errstate(all="ignore"):
        preserved = (columns.astype(np.float32) == columns) | np.isnan(columns)
        if preserved.all():
            return True
        magnitude = np.fmax.reduce(np.abs(columns), axis=1, keepdims=True)
        decimals = _FLOAT32_DIGITS - 1 - np.floor(np.log10(magnitude))
        scale = 10.0 ** np.minimum(decimals, _MAX_EXACT_POWER_OF_TEN)
        return bool((preserved | ((decimals >= 0) & (np.rint(columns * scale) / scale == columns))).all())


def stack_columns(columns: list[Real[np.ndarray, " rows"]]) -> Float[np.ndarray, "rows columns"]:
    """A column-major matrix, as a frame is stored: float32 if `fits_float32` holds, otherwise float64."""
    matrix = np.empty((len(columns), len(columns[0])), np.float32)

    def fill_block(block: slice) -> bool:
        values = np.stack(columns[block])
        if fits := fits_float32(values):
            matrix[block] = values
        return fits

    if all(map_on_cores(fill_block, split_matrix(matrix))):
        return matrix.T
    return np.stack(columns, dtype=np.float64).T
