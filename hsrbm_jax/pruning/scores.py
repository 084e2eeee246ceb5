"""Scores of individual units, and greedy selection conditioned on the units already selected."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from hsrbm_jax.batching import BlockSize, compute_batch_values, count_block_rows
from hsrbm_jax.bounds import make_integer_bounds, require_bounds
from hsrbm_jax.cases import Cases, Data, as_cases
from hsrbm_jax.errors import InputError
from hsrbm_jax.numerics import with_full_precision
from hsrbm_jax.placement import load_rows
from hsrbm_jax.pruning.moments import Moments, compute_moments

Scores = Float[Array, "units"]

# Less than this fraction of a unit's variance is rounding, once other units or the classes are regressed out.
_MIN_RESIDUAL_FRACTION = 1e-5


@jax.jit
def compute_fisher_ratio(between: Float[Array, "classes units"], variance: Scores) -> Scores:
    explained = jnp.square(between).sum(0)
    return jnp.where(variance > 0, explained / jnp.maximum(variance - explained, 1e-7 * variance), 0)


def fisher_scores(activities: Data, labels: ArrayLike | None = None, classes: int | None = None) -> Scores:
    """Computes each column's Fisher ratio, Σ_c N_c (μ_c − μ)² / Σ_c N_c σ_c².

    For a real target it is r² / (1 − r²), where r is the correlation with the target.

    Args:
        activities: A matrix of activations, or `Cases` whose transforms produce one.
        labels: Class indices, with −1 for an unlabelled row, or a real target of shape (rows, 1).
            The default is `activities.targets`.
        classes: The number of classes. It is inferred unless the labels are traced.

    Returns:
        One score per column. Larger is better; a constant column scores 0.

    Raises:
        InputError: If the labels are missing or invalid, or are traced while `classes` is None.

    >>> import hsrbm_jax as hs
    >>> hs.fisher_scores(np.array([[0.0, 7], [2, 7], [4, 7], [6, 7]]), [0, 0, 1, 1]).round(3).tolist()
    [4.0, 0.0]
    """
    examples = as_cases(activities)
    if labels is not None:
        targets = labels if isinstance(labels, jax.Array) else np.asarray(labels)
        examples = as_cases(Cases(examples.inputs, targets, transforms=examples.transforms))
    statistics = compute_moments(examples, classes)
    if statistics.between is None:
        raise InputError("Fisher's ratio needs labels")
    return compute_fisher_ratio(statistics.between, statistics.variance)


def variance_scores(activities: Data) -> Scores:
    """Computes each column's population variance.

    Args:
        activities: A matrix of activations, or `Cases` whose transforms produce one.

    Returns:
        One score per column. Larger is better.

    Raises:
        InputError: If `activities` is not a non-empty matrix.
    """
    examples = as_cases(activities)
    return compute_moments(Cases(examples.inputs, transforms=examples.transforms)).variance


def laplacian_scores(activities: Data, neighbours: int = 5) -> Scores:
    """Computes each column's Laplacian score, fᵀLf / fᵀDf (He, Cai and Niyogi 2005).

    D and L are the degree matrix and the Laplacian of the symmetrised nearest-neighbour graph of the rows, with cosine
    weights; f is the column minus its degree-weighted mean. Memory is linear in the rows, and time quadratic.

    Args:
        activities: A matrix of activations, or `Cases` whose transforms produce one.
        neighbours: The number of nearest neighbours of each row.

    Returns:
        One score per column. Smaller is better; a constant column scores infinity.

    Raises:
        InputError: If `neighbours` is not from 1 to rows − 1.
    """
    values = compute_batch_values(load_rows(as_cases(activities)))
    require_bounds(make_integer_bounds(1, len(values) - 1), neighbours=neighbours)
    return _compute_laplacian_scores(values, neighbours)


@functools.partial(jax.jit, static_argnames="neighbours")
@with_full_precision
def _compute_laplacian_scores(values: Float[Array, "rows units"], neighbours: int) -> Scores:
    count = len(values)
    rows = jnp.arange(count)
    directions = values * jax.lax.rsqrt(jnp.square(values).sum(1, keepdims=True) + 1e-30)

    def find_neighbours(row: Array) -> tuple[Array, Array]:
        return jax.lax.top_k(jnp.where(rows == row, -2, directions @ directions[row]), neighbours)

    cosines, neighbour_indices = jax.lax.map(
        find_neighbours, rows, batch_size=count_block_rows(count, BlockSize.DEVICE)
    )
    is_mutual = (neighbour_indices[neighbour_indices] == rows[:, None, None]).any(-1)
    edges = jnp.maximum(cosines, 0) / (1 + is_mutual)
    degrees = edges.sum(1) + jax.ops.segment_sum(edges.ravel(), neighbour_indices.ravel(), count)
    roughness = jax.lax.map(
        lambda edge: edge[0] @ jnp.square(values - values[edge[1]]), (edges.T, neighbour_indices.T)
    ).sum(0)
    variance = degrees @ jnp.square(values - (degrees @ values / degrees.sum())[None])
    return jnp.where((values.max(0) > values.min(0)) & (variance > 0), roughness / variance, jnp.inf)


@jax.jit
@with_full_precision
def compute_conditional_order(statistics: Moments) -> tuple[Int[Array, "units"], Scores]:
    """Selects the unit with the highest Fisher ratio, regresses it out of all others, and repeats.

    Returns the selection order, and each unit's ratio when selected. A duplicate of an earlier unit scores 0.
    """
    covariance, count = statistics.covariance, len(statistics.variance)
    assert covariance is not None
    assert statistics.between is not None

    def select_unit(carry: Any, step: Array) -> tuple[Any, tuple[Array, Array]]:
        factor, variance, between, is_selected = carry  # factor grows into the pivoted Cholesky factor
        is_informative = variance > _MIN_RESIDUAL_FRACTION * statistics.variance
        scores = jnp.where(is_informative, compute_fisher_ratio(between, variance), 0)
        best = jnp.argmax(jnp.where(is_selected, -1, scores))
        scale = jnp.where(is_informative[best], jax.lax.rsqrt(variance[best]), 0)
        loadings = (covariance[best] - factor[:, best] @ factor) * scale
        between -= jnp.outer(between[:, best] * scale, loadings)
        carry = factor.at[step].set(loadings), variance - loadings**2, between, is_selected.at[best].set(True)
        return carry, (best, scores[best])

    start = jnp.zeros((count, count)), statistics.variance, statistics.between, jnp.zeros(count, bool)
    order, scores = jax.lax.scan(select_unit, start, jnp.arange(count))[1]
    return order, jnp.zeros(count).at[order].set(scores)
