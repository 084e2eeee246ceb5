"""Similarity and sparseness statistics of a layer's features."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hsrbm_jax.batching import compute_batch_values, iterate_chunks
from hsrbm_jax.cases import Cases, Data, as_cases
from hsrbm_jax.models.inference import reconstruct
from hsrbm_jax.models.machine import Machine, Weights
from hsrbm_jax.models.units import PerExample, States
from hsrbm_jax.sparsity.grouping import compute_cosines

IDLE_STANDARD_DEVIATION = 0.05
DUPLICATE_COSINE = 0.9


def _find_nonzero_filters(weights: Weights) -> Bool[Array, "units"]:
    return weights.reshape(-1, weights.shape[-1]).any(0)


@jax.jit
def similarity(weights: Weights) -> Float[Array, ""]:
    """Computes Sim(W), the mean of |cos(w_i, w_j)| over pairs of columns.

    Random columns of length T give √(2/πT). Zero columns, which belong to masked units, are excluded.

    Args:
        weights: A matrix with one column per hidden unit, or a convolution's kernel; see `compute_cosines`.

    Returns:
        A scalar in [0, 1].

    >>> import hsrbm_jax as hs
    >>> float(hs.similarity(jnp.array([[1.0, 0.0], [0.0, 2.0]])))
    0.0
    """
    count = _find_nonzero_filters(weights).sum()
    return jnp.triu(jnp.abs(compute_cosines(weights)), 1).sum() / jnp.maximum(count * (count - 1) / 2, 1)


@jax.jit
def compute_max_cosine(weights: Weights) -> Float[Array, ""]:
    """Computes the maximum signed cosine over pairs of non-zero columns.

    Args:
        weights: A matrix with one column per hidden unit, or a convolution's kernel; see `compute_cosines`.

    Returns:
        A scalar in [−1, 1]; 0 if there are fewer than two non-zero columns.
    """
    is_nonzero = _find_nonzero_filters(weights)
    pairs = jnp.triu(is_nonzero[:, None] & is_nonzero[None], 1)
    return jnp.where(pairs.any(), compute_cosines(weights).max(where=pairs, initial=-1), 0)


def count_duplicate_units(weights: Weights) -> Int[Array, ""]:
    """The number of columns with a signed cosine above 0.9 with an earlier column. Masked units' columns are zero."""
    return jnp.triu(compute_cosines(weights) > DUPLICATE_COSINE, 1).any(0).sum()


@jax.jit
def compute_hoyer_sparseness(activities: States, units: Array | None = None) -> PerExample:
    """Computes Hoyer's sparseness, (√M − ‖h‖₁/‖h‖₂) / (√M − 1), for each row h.

    Args:
        activities: Hidden activations, of shape (rows, units).
        units: M, the number of unmasked units. The default is the number of columns.

    Returns:
        One value per row: 0 if all units are equal, and 1 if at most one is active.
    """
    root = (activities.shape[1] if units is None else units) ** 0.5
    max_magnitude = jnp.abs(activities).max(1, keepdims=True)
    relative = jnp.abs(activities) / jnp.where(max_magnitude > 0, max_magnitude, 1)
    ratio = relative.sum(1) / jnp.maximum(jnp.linalg.norm(relative, axis=1), 1)
    return jnp.clip((root - ratio) / jnp.maximum(root - 1, 1e-9), 0, 1)


class ActivityStatistics(NamedTuple):
    """Statistics of a layer's activations on a data set.

    Attributes:
        mean_activation: The mean over rows and units.
        sparseness: The mean of Hoyer's sparseness over rows.
        dead_units: The number of units whose activation is always below the lower of `saturation_means`.
        always_on_units: The number of units whose activation is always above the upper of `saturation_means`.
        idle_units: The number of units whose activation has a standard deviation below 0.05.
    """

    mean_activation: Float[Array, ""]
    sparseness: Float[Array, ""]
    dead_units: Int[Array, ""]
    always_on_units: Int[Array, ""]
    idle_units: Int[Array, ""]


@jax.jit
def _summarize_chunk(chunk: Cases, unit_mask: Bool[Array, "units"]) -> tuple[Array, ...]:
    values, unit_count = chunk.values().reshape(-1, len(unit_mask)), unit_mask.sum()
    totals = values.sum() / unit_count, compute_hoyer_sparseness(values, unit_count).sum(), jnp.array([len(values)])
    return *totals, values.min(0), values.max(0), values.mean(0), values.var(0)


def compute_activity_statistics(
    activities: Data, live: Bool[Array, "units"] | None = None, saturation_means: tuple[float, float] = (0.05, 0.95)
) -> ActivityStatistics:
    """Summarises a layer's activations, one chunk of rows at a time.

    Args:
        activities: A matrix of activations, or `Cases` whose transforms produce one.
        live: False for each masked unit, whose activations are zero. By default all units are included. With an
            entry for each filter of a convolutional layer, each position of each example counts as a row.
        saturation_means: The activations below which a unit is off and above which it is on, as in
            `Units.saturation_means`.

    Returns:
        An `ActivityStatistics`, with `mean_activation`, `sparseness`, `dead_units`, `always_on_units` and `idle_units`.

    Raises:
        InputError: If `activities` is not a non-empty matrix.
    """
    examples = as_cases(activities)
    unit_mask = np.ones(examples.width, bool) if live is None else live
    return _combine_summaries(
        [_summarize_chunk(chunk, unit_mask) for chunk in iterate_chunks(examples)],
        len(examples) * (examples.width // len(unit_mask)),
        unit_mask,
        saturation_means,
    )


@jax.jit
def _combine_summaries(
    summaries: list[tuple[Array, ...]], row_count: int, unit_mask: Array, saturation_means: tuple[float, float]
) -> ActivityStatistics:
    activation, sparseness, chunk_sizes, minima, maxima, means, variances = map(jnp.stack, zip(*summaries))
    chunk_fractions = chunk_sizes / row_count
    mean = (chunk_fractions * means).sum(0, keepdims=True)
    variance = (chunk_fractions * (variances + jnp.square(means - mean))).sum(0)
    return ActivityStatistics(
        activation.sum() / row_count,
        sparseness.sum() / row_count,
        (unit_mask & (maxima.max(0) < saturation_means[0])).sum(),
        (minima.min(0) > saturation_means[1]).sum(),
        (unit_mask & (variance < IDLE_STANDARD_DEVIATION**2)).sum(),
    )


def activity_correlation(activities: Data) -> Float[Array, ""]:
    """Computes the mean absolute Pearson correlation over pairs of non-constant units.

    Unlike `similarity`, it is unaffected by weights on inputs that do not vary in the data.

    Args:
        activities: A matrix of activations, or `Cases` whose transforms produce one.

    Returns:
        A scalar in [0, 1].

    Raises:
        InputError: If `activities` is not a non-empty matrix.
    """
    values = compute_batch_values(as_cases(activities))
    return similarity(jnp.where(jnp.ptp(values, axis=0, keepdims=True) > 0, values - values.mean(0, keepdims=True), 0))


def compute_reconstruction_error(model: Machine, visible: States) -> PerExample:
    """Computes the mean squared difference between each row and its `reconstruct` output.

    Args:
        model: An RBM or a DBM.
        visible: Visible states, of shape (rows, visible units).

    Returns:
        One error per row.
    """
    return jnp.square(visible - reconstruct(model, visible)).mean(-1)
