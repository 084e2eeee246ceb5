"""Operations on CSR matrices in time proportional to their stored entries."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.sparse
from jaxtyping import ArrayLike, Float, Int
from sklearn.utils.sparsefuncs import mean_variance_axis, min_max_axis

from hsrbm_jax.batching import BLOCK_ELEMENTS, BlockSize, split_matrix
from hsrbm_jax.host import map_on_cores
from hsrbm_jax.pruning.moments import VARIANCE_RESOLUTION, Moments
from hsrbm_jax.transforms import Scaling


def _to_canonical_csr(rows: Any, dtype: type) -> scipy.sparse.csr_array:
    """A CSR array without duplicate entries. `rows` is not modified."""
    matrix = scipy.sparse.csr_array(rows, dtype=dtype, copy=not rows.has_canonical_format)
    matrix.sum_duplicates()
    return matrix


def scale_elements(
    scaling: Scaling, values: Any, columns: Int[np.ndarray, "elements"]
) -> Float[np.ndarray, "elements"]:
    """The scaled values of single elements, given the column of each."""
    return jax.tree.map(lambda leaf: np.asarray(leaf)[columns], scaling)(np.asarray(values).reshape(1, -1))[0]


def _scale_zeros(scaling: Scaling, width: int) -> Float[np.ndarray, "columns"]:
    return scale_elements(scaling, np.zeros(width, np.float32), np.arange(width))


def compute_sparse_ranges(rows: Any) -> tuple[Float[np.ndarray, "columns"], Float[np.ndarray, "columns"]]:
    """Each column's minimum and maximum."""
    return min_max_axis(_to_canonical_csr(rows, np.float64), 0)


def map_scaled_entries(
    function: Callable[[np.ndarray], np.ndarray], rows: Any, scaling: Scaling
) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """An elementwise `function(scaling(rows))`, as the sum of a sparse matrix and the result for a row of zeros."""
    matrix, width = _to_canonical_csr(rows, np.float32), rows.shape[1]
    zeros = function(_scale_zeros(scaling, width))
    entries = function(scale_elements(scaling, matrix.data, matrix.indices)) - zeros[matrix.indices]
    return scipy.sparse.csr_array((entries, matrix.indices, matrix.indptr), matrix.shape), zeros


def multiply_sparse_rows(rows: Any, scaling: Scaling, weights: ArrayLike) -> Float[np.ndarray, "rows units"]:
    """`scaling(rows) @ weights`. The product for a row of zeros is computed once and added to every row."""
    matrix, weights = _to_canonical_csr(rows, np.float32), np.ascontiguousarray(weights, np.float32)
    zeros = _scale_zeros(scaling, len(weights))
    zero_product, result = (
        zeros @ weights if zeros.any() else 0,
        np.empty((rows.shape[0], weights.shape[1]), np.float32),
    )

    def fill_block(block: slice) -> None:
        submatrix = matrix[block]
        submatrix.data = scale_elements(scaling, submatrix.data, submatrix.indices) - zeros[submatrix.indices]
        np.add(submatrix @ weights, zero_product, out=result[block])

    max_products = BLOCK_ELEMENTS[BlockSize.SPARSE_PRODUCT]
    max_rows = max_products * len(result) // (weights.shape[1] * (matrix.nnz + len(result))) + 1
    map_on_cores(fill_block, split_matrix(result, max_rows))
    return result


def compute_sparse_moments(rows: Any, classes: Int[np.ndarray, "rows"]) -> Moments:
    """The columns' `Moments`. `classes` must contain every index from 0 to its maximum."""
    matrix, counts = _to_canonical_csr(rows, np.float64), np.bincount(classes)[:, None]
    mean, variance = mean_variance_axis(matrix, 0)
    sums = scipy.sparse.csr_array((np.ones(len(classes)), (classes, np.arange(len(classes))))) @ matrix
    between = np.sqrt(counts / len(classes)) * (sums.toarray() / counts - mean)
    return Moments(mean, variance * (variance > VARIANCE_RESOLUTION * mean**2), None, between)
