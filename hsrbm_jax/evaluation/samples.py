"""Statistics that compare a model's samples with the data.

Concrete arrays are processed by NumPy in float64, which compiles nothing, and traced arrays by JAX.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from hsrbm_jax.bounds import POSITIVE_INTEGER, require_bounds
from hsrbm_jax.errors import InputError
from hsrbm_jax.host import choose_row_indices
from hsrbm_jax.numerics import is_traced, with_full_precision

type Matrix = Float[Array | np.ndarray, "rows columns"]
type Scalar = Float[Array, ""] | float

_MAX_NEIGHBOR_ROWS = 2000
_ROUNDING_ULPS = 16  # bounds the relative rounding error of a sum of products, in units of the dtype's epsilon


class _PairMoments(NamedTuple):
    """Means over pairs of columns, of the samples' covariance s and the data's covariance d."""

    sample_mean: Scalar
    data_mean: Scalar
    sample_square: Scalar
    data_square: Scalar
    product: Scalar


def _get_array_module(*arrays: Any) -> Any:
    return jnp if is_traced(arrays) else np


def _compute_deviations(values: Matrix) -> Matrix:
    """The matrix D for which DᵀD is the unbiased covariance matrix."""
    deviations = values.astype(float)
    deviations -= values[:1]  # makes constant columns exactly zero
    deviations -= deviations.mean(0, keepdims=True)
    deviations /= max(len(values) - 1, 1) ** 0.5
    return deviations


def compute_pair_covariances(values: Matrix, categories: int = 1) -> Float[Array | np.ndarray, "pairs"]:
    """The covariance of each pair of columns of different sites. A site is `categories` consecutive columns."""
    deviations, site_indices = _compute_deviations(values), np.arange(values.shape[1]) // categories
    return (deviations.T @ deviations)[site_indices[:, None] < site_indices[None]]


def _compute_moments_from_columns(samples: Matrix, data: Matrix, categories: int) -> _PairMoments:
    sample_pairs, data_pairs = (compute_pair_covariances(values, categories) for values in (samples, data))
    terms = sample_pairs, data_pairs, sample_pairs**2, data_pairs**2, sample_pairs * data_pairs
    return _PairMoments(*(term.mean() for term in terms))


def _compute_moments_from_rows(samples: Matrix, data: Matrix, categories: int) -> _PairMoments:
    """Avoids (columns, columns) matrices through ⟨XᵀX, YᵀY⟩ = ‖XYᵀ‖², and subtracts the pairs within each site."""
    column_count = data.shape[1]
    deviations = [_compute_deviations(values) for values in (samples, data)]
    sites = [matrix.T.reshape(-1, categories, len(matrix)) for matrix in deviations]
    site_covariances = [blocks @ blocks.swapaxes(1, 2) for blocks in sites]
    sums = [(matrix.sum(1) ** 2).sum() - blocks.sum() for matrix, blocks in zip(deviations, site_covariances)]
    for left, right in ((0, 0), (1, 1), (0, 1)):
        total = ((deviations[left] @ deviations[right].T) ** 2).sum()
        difference = total - (site_covariances[left] * site_covariances[right]).sum()
        sums.append(difference * (abs(difference) > _get_tolerance(total) * total))
    return _PairMoments(*(value / float(column_count * (column_count - categories)) for value in sums))


def _get_tolerance(values: Any) -> float:
    return _ROUNDING_ULPS * float(np.finfo(values.dtype).eps)


def _regress_covariances(samples: Matrix, data: Matrix, categories: int) -> tuple[Scalar, Scalar]:
    """The correlation and the least-squares slope of the samples' pair covariances against the data's."""
    xp = _get_array_module(samples, data)
    if data.shape[1] == categories:
        return xp.nan, xp.nan
    # Either way, no intermediate matrix is larger than the larger input.
    is_wide = data.shape[1] > max(len(samples), len(data))
    moments = (_compute_moments_from_rows if is_wide else _compute_moments_from_columns)(samples, data, categories)
    sample_variance = moments.sample_square - moments.sample_mean**2
    data_variance = moments.data_square - moments.data_mean**2
    covariance, tolerance = moments.product - moments.sample_mean * moments.data_mean, _get_tolerance(data_variance)
    sample_variance = xp.where(sample_variance > tolerance * moments.sample_square, sample_variance, xp.inf)
    data_variance = xp.where(data_variance > tolerance * moments.data_square, data_variance, xp.nan)
    correlation = covariance / xp.sqrt(sample_variance) / xp.sqrt(data_variance)
    return xp.clip(correlation, -1, 1), covariance / data_variance


def compute_moment_metrics(samples: Matrix, data: Matrix, categories: int) -> dict[str, Scalar]:
    """The entries of `compute_sample_metrics` that compare means and covariances. Arguments are not checked."""
    mean_differences = samples.mean(0, dtype=float) - data.mean(0, dtype=float)
    correlation, slope = _regress_covariances(samples, data, categories)
    return {
        "sample_mean_error": (mean_differences**2).mean() ** 0.5,
        "sample_covariance_correlation": correlation,
        "sample_covariance_slope": slope,
    }


def compute_adversarial_accuracy(samples: Matrix, data: Matrix) -> Scalar:
    """The leave-one-out accuracy of a nearest-neighbour classifier, in expectation over random tie-breaking."""
    xp, row_count = _get_array_module(samples, data), min(len(samples), len(data), _MAX_NEIGHBOR_ROWS)
    rows = xp.concatenate([values[choose_row_indices(len(values), row_count)] for values in (samples, data)])
    rows = rows.astype(float)
    rows -= rows.mean(0, keepdims=True)
    distances = rows @ rows.T
    squared_norms = distances.diagonal().copy()[:, None]
    distances *= -2
    distances += squared_norms
    distances += squared_norms.T
    distances = xp.where(xp.eye(len(rows), dtype=bool), xp.inf, distances)
    minima = distances.min(1, keepdims=True)
    is_nearest = distances <= minima + 4 * _get_tolerance(distances) * (squared_norms + abs(minima))
    sample_fractions = is_nearest[:, :row_count].sum(1) / is_nearest.sum(1)
    return (sample_fractions[:row_count].mean() + 1 - sample_fractions[row_count:].mean()) / 2


def check_sample_arguments(samples: Matrix, data: Matrix, categories: int = 1) -> None:
    """Rejects matrices that cannot be compared. The values of traced matrices are not checked."""
    require_bounds(POSITIVE_INTEGER, categories=categories)
    for name, values in (("samples", samples), ("data", data)):
        if values.ndim != 2 or len(values) < 2 or not values.size:
            raise InputError(f"{name} must be a matrix with at least 2 rows and 1 column, not of shape {values.shape}")
        if not is_traced(values) and not np.isfinite(np.asarray(values)).all():
            raise InputError(f"{name} must be finite, but contains NaN or infinity")
    if samples.shape[1] != data.shape[1]:
        raise InputError(f"samples has {samples.shape[1]} columns, but data has {data.shape[1]}")
    if data.shape[1] % categories:
        raise InputError(f"categories={categories} must divide the column count, {data.shape[1]}")


@with_full_precision
def compute_sample_metrics(samples: ArrayLike, data: ArrayLike, *, categories: int = 1) -> dict[str, Scalar]:
    """Compares samples with data by their means, their pairwise covariances and their nearest neighbours.

    Sampling noise lowers the correlation, and noise in `data` also lowers the slope. Two halves of the data show
    the attainable values. Memory is proportional to the inputs, however many columns they have.

    Args:
        samples: The generated rows, of shape (samples, columns).
        data: The reference rows, of shape (rows, columns), on the same scale.
        categories: The number of consecutive columns of each one-hot site. Pairs within a site are excluded,
            because the means determine their covariances. It is static under `jit`.

    Returns:
        A dictionary of scalars. `sample_mean_error` is the root mean square difference of the column means.
        `sample_covariance_correlation` is the Pearson correlation of the covariances over pairs of distinct columns,
        and `sample_covariance_slope` the least-squares slope of the samples' covariances on the data's. Both are
        ideally 1. They are NaN if the data's covariances are all equal, as with fewer than three columns, and
        otherwise 0 if the samples' are. `sample_adversarial_accuracy` (Yale et al.) is the fraction of rows whose
        Euclidean nearest neighbour is in their own set, among equally many rows of each set, at most 2,000. Tied
        neighbours count equally. It is ideally 0.5, higher if the sets are distinguishable, and lower if the samples
        copy the data.

    Raises:
        InputError: If `samples` or `data` is not a finite matrix with at least two rows, if their column counts
            differ, or if `categories` does not divide the column count.

    >>> import hsrbm_jax as hs
    >>> data = np.array([[0, 0, 1], [1, 1, 0], [1, 1, 1], [0, 1, 0]])
    >>> round(hs.compute_sample_metrics(2 * data, data)["sample_covariance_slope"], 6)
    4.0
    """
    xp = _get_array_module(samples, data)
    sample_rows, data_rows = xp.asarray(samples), xp.asarray(data)
    check_sample_arguments(sample_rows, data_rows, categories)
    metrics = compute_moment_metrics(sample_rows, data_rows, categories)
    metrics["sample_adversarial_accuracy"] = compute_adversarial_accuracy(sample_rows, data_rows)
    return metrics if xp is jnp else {name: float(value) for name, value in metrics.items()}
