"""Score functions for `SelectKBest`."""

from typing import Any

import numpy as np
from sklearn.utils import check_array, check_X_y

from hsrbm_jax.cases import Cases
from hsrbm_jax.data.scaling import choose_shift
from hsrbm_jax.errors import InputError
from hsrbm_jax.estimators.base import INPUT_OPTIONS, compute_finite_ranges, is_numeric_matrix, require_finite_rows
from hsrbm_jax.estimators.sparse import compute_sparse_moments
from hsrbm_jax.host import subtract_shift
from hsrbm_jax.pruning.scores import compute_fisher_ratio, fisher_scores, laplacian_scores


def fisher_score(X: Any, y: Any) -> np.ndarray:
    """Computes each column's Fisher ratio, between-class over within-class variance, for `SelectKBest`.

    Args:
        X: A dense or sparse matrix with one row for each sample.
        y: Each row's class label.

    Returns:
        One score for each column. Higher is more discriminative.

    Raises:
        ValueError: If `X` is not a finite matrix, or `y` has a value that is not a class label.
    """
    if not (is_numeric_matrix(X) and type(y) is np.ndarray and y.ndim == 1):
        X, y = check_X_y(X, y, **INPUT_OPTIONS)
    if y.dtype.kind == "f":
        for index in np.flatnonzero(~np.isfinite(y) | (y != np.round(y)))[:1]:
            raise InputError(f"y must hold class labels, but y[{index}] is {y[index]}")
    X = subtract_shift(X, choose_shift(*compute_finite_ranges(X)))
    classes = np.unique(y, return_inverse=True)[1]
    if isinstance(X, np.ndarray):
        return np.array(fisher_scores(X, classes))
    moments = compute_sparse_moments(X, classes)
    return np.array(compute_fisher_ratio(moments.between, moments.variance))


def laplacian_score(X: Any, y: Any = None, neighbours: int = 5) -> np.ndarray:
    """Computes each column's negated Laplacian score, since `SelectKBest` keeps the highest scores.

    Args:
        X: A dense or sparse matrix with one row for each sample.
        y: Ignored.
        neighbours: The number of nearest neighbours of each row in the graph.

    Returns:
        One score for each column. Higher is smoother on the graph.

    Raises:
        ValueError: If `X` is not a finite matrix, or `neighbours` is out of range.
    """
    require_finite_rows(rows := check_array(X, **INPUT_OPTIONS))
    return -np.array(laplacian_scores(Cases(rows).take(slice(None)), neighbours))
