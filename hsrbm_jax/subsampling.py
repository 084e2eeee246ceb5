"""Fixed subsets of the rows, for statistics and plots."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hsrbm_jax.batching import BlockSize, copy_aligned, count_block_rows
from hsrbm_jax.cases import Cases, get_dense_rows
from hsrbm_jax.host import choose_row_indices
from hsrbm_jax.numerics import round_up_to_power_of_two

_MIN_SAMPLE_ROWS = 1000


def resample_rows(rows: Any, weights: Float[Array, "rows"] | None, offset: Array | float) -> Any:
    """Systematic resampling: maps uniformly distributed row indices to indices distributed by `weights`."""
    if weights is None:
        return rows
    edges = jnp.cumsum(weights / weights.mean())
    points = (rows + offset) * (edges[-1] / len(edges))
    return jnp.minimum(jnp.searchsorted(edges, points, side="right"), jnp.argmax(edges))


def _repeat_evenly(row_count: int, count: int) -> Int[np.ndarray, "count"]:
    """Every index below `row_count`, then a stratified sample of them, which sorted or periodic rows do not bias."""
    extra_count = count - row_count
    positions = np.arange(extra_count) + np.random.default_rng(0).random(extra_count)
    return np.concatenate([np.arange(row_count), (positions * row_count / max(extra_count, 1)).astype(int)])


STATISTICS_ROW_COUNT = 10_000
"""The sample size for initialising biases from data."""


def _select_rows(examples: Cases, count: int) -> Any:
    return resample_rows(choose_row_indices(len(examples), count), examples.weights, 0.5)


def subsample_rows(examples: Cases, count: int) -> Cases:
    """A deterministic subset of at most `count` rows. Weighted rows are resampled, and the result is unweighted."""
    return dataclasses.replace(examples.take(_select_rows(examples, count)), weights=None)


def draw_statistics_sample(examples: Cases, count: int) -> Cases:
    """The inputs of at most `count` rows. Few rows are repeated up to a power of two, so that shapes recur."""
    max_count = max(_MIN_SAMPLE_ROWS, count_block_rows(examples.inputs.shape[1], BlockSize.DEVICE))
    count = min(count, round_up_to_power_of_two(len(examples)), max_count)
    rows = _select_rows(examples, count)
    inputs = get_dense_rows(examples.inputs, rows[_repeat_evenly(len(rows), count)])
    return Cases(copy_aligned(inputs) if isinstance(inputs, np.ndarray) else inputs, transforms=examples.transforms)
