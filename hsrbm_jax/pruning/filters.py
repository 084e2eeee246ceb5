"""The statistics by which whole filters of a convolutional layer are ranked and counted."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hsrbm_jax.batching import iterate_chunks
from hsrbm_jax.cases import Cases, has_target
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.units import MaxPooled, States
from hsrbm_jax.numerics import with_full_precision
from hsrbm_jax.pruning.moments import Moments, compute_moments


def average_positions(units: MaxPooled, outputs: States) -> Float[Array, "rows filters"]:
    return outputs.reshape(len(outputs), -1, units.feature_count).mean(1)


@functools.partial(jax.jit, static_argnames="filter_count")
@with_full_precision
def _sum_products(chunk: Cases, mean: Float[Array, "outputs"], filter_count: int) -> tuple[Array, Array]:
    is_counted = jnp.ones(len(chunk), bool) if chunk.targets is None else has_target(chunk.targets)
    deviations = ((chunk.values() - mean[None]) * is_counted[:, None]).reshape(-1, filter_count)
    return deviations.T @ deviations, is_counted.sum()


def compute_filter_moments(activities: Cases, units: MaxPooled, classes: int | None, covariance: bool) -> Moments:
    """`compute_moments` of the pooling units, averaged over positions except for the `mean`.

    A filter's Fisher ratio then compares the variance that the targets explain at all positions with the rest.
    """
    statistics, filter_count, matrix = compute_moments(activities, classes), units.feature_count, None
    if covariance:
        sums = [_sum_products(chunk, statistics.mean, filter_count) for chunk in iterate_chunks(activities)]
        products, row_count = (sum(parts[1:], parts[0]) for parts in zip(*sums))
        matrix = products / row_count / units.block_count
    between = None if statistics.between is None else statistics.between.reshape(-1, filter_count)
    between = None if between is None else between / units.block_count**0.5
    return Moments(statistics.mean, units.average_features(statistics.variance), matrix, between)


@jax.jit
@with_full_precision
def compute_filter_curve(rbm: Machine, below: Cases, order: Int[Array, "filters"]) -> Float[Array, "filters+1"]:
    """The error of reconstructing `below` from the first k filters of `order`, with the other maps at their means."""
    (visible, hidden), targets = rbm.layers, below.values()
    maps = hidden.mean(rbm.compute_input_from_below(1, targets))
    mean_maps = maps.mean(0, keepdims=True)
    deviations = (maps - mean_maps).reshape(len(maps), -1, hidden.feature_count)

    def compute_error(inputs: States) -> Float[Array, ""]:
        return jnp.square(visible.mean(inputs) - targets).mean(0).sum() / visible.unpruned_mask.sum()

    def add_filter(inputs: States, index: Array) -> tuple[States, Array]:
        inputs += rbm.get_coupling(0).project_down(rbm.weights[0][..., index, None], deviations[..., index])
        return inputs, compute_error(inputs)

    start = jnp.broadcast_to(rbm.compute_input_from_above(0, mean_maps), targets.shape)
    return jnp.append(compute_error(start), jax.lax.scan(add_filter, start, order)[1])
