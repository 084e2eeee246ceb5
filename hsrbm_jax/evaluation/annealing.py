"""Annealed importance sampling (Neal 2001), forward and in reverse (Burda et al. 2015)."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from hsrbm_jax.bounds import POSITIVE_INTEGER, make_integer_bounds, require_bounds
from hsrbm_jax.dispatch import jit_entry_point
from hsrbm_jax.errors import InputError
from hsrbm_jax.evaluation.validation import require_energy
from hsrbm_jax.models.energy import compute_marginal_energy
from hsrbm_jax.models.machine import LayerStates, Machine
from hsrbm_jax.numerics import is_traced, with_full_precision
from hsrbm_jax.random_bits import make_fast_key
from hsrbm_jax.sampling.gibbs import gibbs_sweep, sample_independent_states
from hsrbm_jax.sampling.replicas import interpolate_models, temper_model

CHAIN_COUNT_BOUNDS = make_integer_bounds(2)
"""One chain has no variance, so its standard error would be 0."""


class AnnealedChains(NamedTuple):
    """Each chain's log importance weight and final state."""

    log_weights: Float[Array, "chains"]
    states: LayerStates


class Estimate(NamedTuple):
    """An AIS estimate of log Z.

    Attributes:
        log_z: The estimate.
        standard_error: Its standard error.
        effective_sample_size: (Σ w)² / Σ w² of the importance weights w.
    """

    log_z: Float[Array, ""]
    standard_error: Float[Array, ""]
    effective_sample_size: Float[Array, ""]


def compute_independent_log_partition(base: Machine) -> Float[Array, ""]:
    """log Z of a machine with zero weights."""
    return jnp.stack([layer.log_normalizer(jnp.zeros((1, layer.size)))[0] for layer in base.layers]).sum()


@with_full_precision
def _anneal_along_path(
    key: PRNGKeyArray,
    get_model: Callable[[Array], Machine],
    states: LayerStates,
    start: Array,
    end: Array,
    steps: Array,
) -> AnnealedChains:
    """Anneals chains from `get_model(start)` to `get_model(end)` in equal steps, accumulating log weights."""

    def anneal_step(index: Array, chains: AnnealedChains) -> AnnealedChains:
        current, following = (get_model(start + (end - start) * (index + offset) / steps) for offset in (0, 1))
        # A sweep starts from the odd layers, so keeping them lets XLA reuse this product.
        increment = compute_marginal_energy(current, chains.states, 1) - compute_marginal_energy(
            following, chains.states, 1
        )
        states = gibbs_sweep(jax.random.fold_in(key, index), following, chains.states).states
        return AnnealedChains(chains.log_weights + increment, states)

    return jax.lax.fori_loop(0, steps, anneal_step, AnnealedChains(jnp.zeros(len(states[0])), states))


def _compute_beta(position: Array) -> Array:
    """The inverse temperature schedule. It is denser near β = 1, where trained models change fastest."""
    return position * (1.6 - 0.6 * position)


@jit_entry_point
def anneal_chains(
    key: PRNGKeyArray, model: Machine, base: Machine, states: LayerStates, steps: Array | int, reverse: bool = False
) -> AnnealedChains:
    """Anneals chains from the independent `base` to `model`, or in reverse. `steps` and `reverse` are traced."""
    start = jnp.asarray(reverse, jnp.float32)
    path = lambda position: temper_model(model, base, _compute_beta(position))  # noqa: E731
    return _anneal_along_path(make_fast_key(key), path, states, start, 1 - start, jnp.asarray(steps))


@functools.partial(jax.jit, static_argnames="chains")
def sample_base_states(key: PRNGKeyArray, base: Machine, chains: int) -> LayerStates:
    """Exact samples of an independent model, as initial states for annealing."""
    return sample_independent_states(make_fast_key(key), base, chains)


def _compute_effective_sample_size(log_weights: Float[Array, "chains"]) -> Float[Array, ""]:
    return 1 / jnp.square(jax.nn.softmax(log_weights)).sum()


def compute_forward_estimate(base: Machine, log_weights: Float[Array, "chains"]) -> Estimate:
    """For chains that start at `base`. Z is unbiased, so log Z is underestimated in expectation."""
    count, effective_size = len(log_weights), _compute_effective_sample_size(log_weights)
    log_ratio = jax.nn.logsumexp(log_weights) - jnp.log(count)
    error = jnp.sqrt(jnp.maximum(count / effective_size - 1, 0) / max(count - 1, 1))
    return Estimate(compute_independent_log_partition(base) + log_ratio, error, effective_size)


def compute_reverse_estimate(base: Machine, log_weights: Float[Array, "chains"]) -> Estimate:
    """For chains that end at `base`. Overestimates log Z, so the log-likelihood is underestimated."""
    error = log_weights.std() / max(len(log_weights) - 1, 1) ** 0.5
    return Estimate(
        compute_independent_log_partition(base) - log_weights.mean(), error, _compute_effective_sample_size(log_weights)
    )


def estimate_snapshot_log_partitions(key: PRNGKeyArray, snapshots: Machine, steps: int, chains: int = 100) -> Estimate:
    """Estimates log Z along a training trajectory, by annealing from each snapshot to the next.

    Args:
        key: A PRNG key.
        snapshots: Machines stacked on a leading axis, as `fit` returns them. The first must have zero weights.
        steps: The number of annealing steps between consecutive snapshots.
        chains: The number of AIS chains; at least 2.

    Returns:
        An `Estimate` whose fields have one entry for each snapshot after the first.

    Raises:
        InputError: If `steps` or `chains` is out of range, there are fewer than two snapshots, the first has
            non-zero weights, or the machines have gains.
    """
    require_bounds(POSITIVE_INTEGER, steps=steps)
    require_bounds(CHAIN_COUNT_BOUNDS, chains=chains)
    require_energy(snapshots)
    if (shape := snapshots.weights[0].shape)[0] < 2 or snapshots.layers[0].bias.ndim != 2:
        raise InputError(f"snapshots must have a leading axis of 2 or more models, not weights of shape {shape}")
    first_weights = jax.tree.map(lambda weights: weights[0], snapshots.weights)
    if not is_traced(first_weights) and any(np.any(np.asarray(weights)) for weights in first_weights):
        raise InputError("the first of snapshots must have zero weights")
    return _anneal_snapshots(key, snapshots, steps, chains)


@functools.partial(jax.jit, static_argnames="chains")
def _anneal_snapshots(key: PRNGKeyArray, snapshots: Machine, steps: int, chains: int) -> Estimate:
    start_key, key = jax.random.split(make_fast_key(key))
    base = jax.tree.map(lambda leaf: leaf[0], snapshots)

    def anneal_segment(previous: AnnealedChains, index: Array) -> tuple[AnnealedChains, Estimate]:
        ends = (jax.tree.map(lambda leaf, row=row: leaf[row], snapshots) for row in (index, index + 1))
        path, span = functools.partial(interpolate_models, *ends), map(jnp.asarray, (0.0, 1.0, steps))
        log_weights, states = _anneal_along_path(jax.random.fold_in(key, index), path, previous.states, *span)
        log_weights += previous.log_weights
        return AnnealedChains(log_weights, states), compute_forward_estimate(base, log_weights)

    start = AnnealedChains(jnp.zeros(chains), sample_independent_states(start_key, base, chains))
    return jax.lax.scan(anneal_segment, start, jnp.arange(len(snapshots.weights[0]) - 1))[1]
