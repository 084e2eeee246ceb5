"""A Bernoulli RBM's features on the CPU, where BLAS reads the caller's rows in place and nothing is compiled."""

import functools
import threading

import numpy as np
import threadpoolctl
from jaxtyping import Float, Shaped

from hsrbm_jax.batching import BlockSize, count_block_rows, split_matrix
from hsrbm_jax.data.dataset import Dataset, require_finite
from hsrbm_jax.host import get_core_count, map_on_cores
from hsrbm_jax.numerics import ceil_divide
from hsrbm_jax.transforms import Scaling

_MIN_BLOCK_ROWS = 256  # BLAS repacks the weights for each block
_MIN_BLOCK_COUNT = 5
_ONE_AS_BITS = np.float32(1).view(np.uint32)

_get_blas_controller = functools.cache(threadpoolctl.ThreadpoolController)
_blas_lock = threading.Lock()  # the thread limit is process-wide, and overlapping contexts would not restore it


@np.errstate(over="ignore", under="ignore")
def apply_sigmoid(inputs: Float[np.ndarray, "rows hidden"], bias: Float[np.ndarray, "hidden"]) -> np.ndarray:
    """The sigmoid, in place: scipy's `expit` takes as long as the product before it."""
    np.subtract(-bias, inputs, out=inputs)
    np.exp(inputs, out=inputs)
    inputs += 1
    return np.divide(1, inputs, out=inputs)


def compute_host_features(
    rows: Shaped[np.ndarray, "rows visible"],
    scaling: Scaling,
    weights: Float[np.ndarray, "visible hidden"],
    bias: Float[np.ndarray, "hidden"],
) -> Float[np.ndarray, "rows hidden"]:
    """`hidden_means` of the scaled rows. Raises an `InputError` for non-finite rows."""
    result = np.empty((len(rows), len(bias)), np.float32)
    is_rescaled = np.count_nonzero(scaling.offset) or np.count_nonzero(scaling.scale - 1)

    def fill_block(block: slice) -> None:
        values, features = rows[block].astype(np.float32, copy=False), result[block]
        # As integers, only the floats from 0 to 1 are at most 1.0, so one pass checks both ends and NaN.
        if is_rescaled or values.view(np.uint32).max() > _ONE_AS_BITS:
            if not np.isfinite(values).all():
                require_finite(Dataset(rows))
            values = scaling(values)  # type: ignore[arg-type, assignment]
        apply_sigmoid(np.matmul(values, weights, out=features), bias)

    block_count = len(rows) // max(_MIN_BLOCK_ROWS, count_block_rows(max(weights.shape), BlockSize.FEATURES))
    if block_count < _MIN_BLOCK_COUNT:
        fill_block(slice(None))
        return result
    block_count += -block_count % get_core_count()
    with _blas_lock, _get_blas_controller().limit(limits=1, user_api="blas"):
        map_on_cores(fill_block, split_matrix(rows, ceil_divide(len(rows), block_count)))
    return result
