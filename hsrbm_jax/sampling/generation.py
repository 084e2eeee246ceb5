"""Unconditional, class-conditional and clamped sampling from a trained model."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from hsrbm_jax.bounds import NON_NEGATIVE_INTEGER, POSITIVE_INTEGER, make_integer_bounds, require_bounds
from hsrbm_jax.errors import InputError
from hsrbm_jax.models.machine import LayerStates, Machine
from hsrbm_jax.models.stack import Stack, as_stack
from hsrbm_jax.models.units import Categorical, States, Units
from hsrbm_jax.numerics import is_traced
from hsrbm_jax.random_bits import make_fast_key
from hsrbm_jax.sampling.gibbs import Clamp, Clamps, gibbs_sweep, run_half_sweep, sample_independent_states, start_chains
from hsrbm_jax.sampling.replicas import (
    REPLICA_BOUNDS,
    ReplicaSet,
    broadcast_to_replicas,
    build_temperature_replicas,
    build_trajectory_replicas,
    respace_replicas,
    run_exchange_step,
    temper_model,
)
from hsrbm_jax.sampling.restarts import run_restarted_chains
from hsrbm_jax.sampling.unpooling import unpool_states

TEMPERING_SAMPLERS = ("pt", "ptt")
SAMPLERS = ("gibbs", *TEMPERING_SAMPLERS, "rpcd")
_TUNING_ROUND_COUNT = 6


class Samples(NamedTuple):
    """The result of `sample`.

    Attributes:
        visible: The sampled visible states, one row per chain.
        means: The conditional means from which `visible` was sampled.
        swap_rates: The mean acceptance rate of each adjacent pair of replicas; None without tempering.
    """

    visible: States
    means: States
    swap_rates: Float[Array, "pairs"] | None


class Chains(NamedTuple):
    """The chains of every replica, and the accumulated swap rates."""

    states: LayerStates
    swap_rates: Float[Array, "pairs"]


@jax.jit
def run_chains(
    key: PRNGKeyArray, replica_set: ReplicaSet, states: LayerStates, steps: int, clamps: Clamps = None
) -> Chains:
    """Runs `steps` exchange steps, and returns the final states and the mean swap rates."""

    def run_step(index: Array, chains: Chains) -> Chains:
        step_key = jax.random.fold_in(make_fast_key(key), index)
        sweep, rates = run_exchange_step(step_key, replica_set, chains.states, 1, clamps)
        return Chains(sweep.states, chains.swap_rates + rates / steps)

    return jax.lax.fori_loop(0, steps, run_step, Chains(states, jnp.zeros(replica_set.replica_count - 1)))


def tune_replicas(
    key: PRNGKeyArray,
    model: Machine,
    sampler: str,
    states: LayerStates,
    steps: int,
    base: Machine,
    snapshots: Machine | None,
    replicas: int,
    clamps: Clamps = None,
) -> tuple[ReplicaSet, LayerStates]:
    """Builds the replica set for `sampler` and its chains, using about `steps` steps to equalise the swap rates.

    For Gibbs sampling the model is the only replica.
    """
    if sampler == "gibbs":
        single_replica = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], model)
        return ReplicaSet(single_replica), broadcast_to_replicas(states, 1)
    if sampler == "pt":
        build_replica_set = functools.partial(build_temperature_replicas, model, base)
    elif snapshots is None:
        raise InputError("trajectory tempering needs snapshots of training; train with snapshots=30")
    else:
        trajectory = jax.tree.map(lambda stacked, current: jnp.asarray(stacked).at[-1].set(current), snapshots, model)
        build_replica_set = functools.partial(build_trajectory_replicas, trajectory)

    def run_tuning_round(index: Array, carry: tuple[Array, LayerStates]) -> tuple[Array, LayerStates]:
        positions, states = carry
        round_key = jax.random.fold_in(key, index)
        states, rates = run_chains(
            round_key, build_replica_set(positions), states, steps // _TUNING_ROUND_COUNT + 1, clamps
        )
        return respace_replicas(positions, rates), states

    start = jnp.linspace(0, 1, replicas), broadcast_to_replicas(states, replicas)
    positions, states = jax.lax.fori_loop(0, _TUNING_ROUND_COUNT, run_tuning_round, start)
    return build_replica_set(positions), states


def _anneal_chains(
    key: PRNGKeyArray, model: Machine, base: Machine, count: int, steps: int, clamps: Clamps
) -> LayerStates:
    """Anneals chains from the independent model, which weights the modes better than a random initialisation."""

    def run_step(index: Array, states: LayerStates) -> LayerStates:
        tempered_model = temper_model(model, base, (index + 1) / steps)
        return gibbs_sweep(jax.random.fold_in(key, index), tempered_model, states, clamps).states

    return jax.lax.fori_loop(0, steps, run_step, sample_independent_states(jax.random.fold_in(key, steps), base, count))


def _convert_sequence(value: Any) -> Any:
    return jnp.asarray(value) if isinstance(value, list | tuple) else value


def _check_clamped(clamped: ArrayLike, units: Units) -> None:
    if is_traced(clamped):
        return
    if np.isinf(values := np.asarray(clamped)).any():
        raise InputError("clamped must be finite, or NaN where a unit is to be sampled")
    if isinstance(units, Categorical):
        is_missing = np.isnan(values).reshape(len(values), -1, units.categories)
        if (is_missing.any(-1) != is_missing.all(-1)).any():
            raise InputError(f"clamped must have NaN in all {units.categories} columns of a site, or in none")


def _get_chain_count(count: int, width: int, start: ArrayLike | None, clamped: ArrayLike | None) -> int:
    """Returns the row count of `start`, else of `clamped`, else `count`. One row of `clamped` applies to all chains."""
    for name, rows in (("clamped", clamped), ("start", start)):
        if rows is not None:
            if (shape := np.shape(rows))[1:] != (width,):
                raise InputError(f"{name} must have shape (chains, {width}), not {shape}")
            count = shape[0]
    if clamped is not None and (row_count := np.shape(clamped)[0]) not in (1, count):
        raise InputError(f"clamped has {row_count} rows but start has {count}")
    require_bounds(POSITIVE_INTEGER, count=count)
    return count


def sample(
    key: PRNGKeyArray,
    model: Machine | Stack,
    count: int = 100,
    steps: int = 1000,
    *,
    sampler: str = "gibbs",
    start: ArrayLike | None = None,
    clamped: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    base: tuple[Units, ...] | None = None,
    snapshots: Machine | None = None,
    replicas: int = 16,
) -> Samples:
    """Samples the visible units of an RBM, a DBM or a DBN.

    A DBN is sampled by a Markov chain in its top RBM followed by one top-down pass.

    Args:
        key: A PRNG key.
        model: An RBM, a DBM, or a stack of RBMs.
        count: The number of chains, one per sample. The row count of `start` or `clamped` overrides it.
        steps: The number of sweeps after initialisation.
        sampler: "gibbs", "pt" (parallel tempering), "ptt" (tempering along `snapshots`), or "rpcd" for a model of
            `RestartedPCD`, whose chains start from `base` without annealing and have their own lengths, not `steps`.
        start: Initial visible states, one row per chain. By default chains are annealed from `base`.
        clamped: Visible values to condition on, one row per chain, with NaN for each unit to sample.
        labels: A class index per chain, or one for all chains. The model must have label units.
        base: The top machine's units fitted to the data, as in `TrainedModel.base`; by default its current units.
        snapshots: Stacked training snapshots of the top machine, required for "ptt".
        replicas: The number of replicas for "pt" and "ptt".

    Returns:
        `Samples` with the `visible` states, their conditional `means` and, for tempering, the `swap_rates`.

    Raises:
        InputError: If an argument has an invalid shape or value, if `clamped` is given for a DBN, if `labels` is
            given without label units, or if "ptt" is requested without `snapshots`.

    >>> import jax
    >>> import jax.numpy as jnp
    >>> import hsrbm_jax as hs
    >>> model = hs.rbm(jnp.zeros((3, 2)), jnp.zeros(3), jnp.zeros(2))
    >>> hs.sample(jax.random.key(0), model, count=4, steps=10).visible.shape
    (4, 3)
    """
    stack = as_stack(model)
    start, clamped, labels = map(_convert_sequence, (start, clamped, labels))
    count = _get_chain_count(count, stack[0].sizes[0], start, clamped)
    require_bounds(NON_NEGATIVE_INTEGER, steps=steps)
    if sampler not in SAMPLERS:
        raise InputError(f"the sampler must be one of {', '.join(SAMPLERS)}, not {sampler!r}")
    if sampler in TEMPERING_SAMPLERS:
        require_bounds(REPLICA_BOUNDS, replicas=replicas)
    if clamped is not None:
        if len(stack) > 1:
            raise InputError("a DBN's visible units cannot be clamped; use its first RBM, or a DBM")
        _check_clamped(clamped, stack[0].layers[0])
    if labels is not None:
        if not stack[-1].has_labels:
            raise InputError("sampling a chosen class needs label units; train with label_units, or use attach_labels")
        if np.shape(labels) not in ((), (1,), (count,)):
            raise InputError(f"labels must be one class index, or {count} of them, not of shape {np.shape(labels)}")
        require_bounds(make_integer_bounds(0, stack[-1].sizes[-1] - 1), labels=labels)
    return _draw_samples(key, stack, count, steps, sampler, start, clamped, labels, base, snapshots, replicas)


@functools.partial(jax.jit, static_argnames=("count", "sampler", "replicas"))
def _draw_samples(
    key: PRNGKeyArray,
    stack: Stack,
    count: int,
    steps: int,
    sampler: str,
    start: ArrayLike | None,
    clamped: ArrayLike | None,
    labels: ArrayLike | None,
    base: tuple[Units, ...] | None,
    snapshots: Machine | None,
    replicas: int,
) -> Samples:
    *lower, top = stack
    start_key, tuning_key, chain_key, last_key, down_key = jax.random.split(make_fast_key(key), 5)
    clamps = {}
    if clamped is not None:
        clamps[0] = Clamp(jnp.nan_to_num(jnp.asarray(clamped, jnp.float32)), ~jnp.isnan(clamped))
    if labels is not None:
        one_hot_labels = jax.nn.one_hot(jnp.broadcast_to(labels, (count,)), top.sizes[-1])
        clamps[len(top.weights)] = Clamp(one_hot_labels, jnp.ones((1, 1), bool))
    base_model = Machine(base or top.layers, ())
    if start is not None:
        below = jnp.asarray(start, jnp.float32)
        for index, machine in enumerate([*lower, top]):
            states = start_chains(jax.random.fold_in(start_key, index), machine, below)
            below = machine.layers[1].pool_states(states[1])
    elif sampler == "rpcd":
        visible_key, hidden_key = jax.random.split(start_key)
        states = start_chains(hidden_key, top, sample_independent_states(visible_key, base_model, count)[0])
    else:
        states = _anneal_chains(
            start_key, top, base_model, count, steps if sampler == "gibbs" else steps // 10 + 1, clamps
        )
    states = tuple(
        jnp.where(clamps[index].is_clamped, clamps[index].values, state) if index in clamps else state
        for index, state in enumerate(states)
    )
    if sampler == "rpcd":
        states, swap_rates = run_restarted_chains(chain_key, top, states, clamps), None
    else:
        replica_set, states = tune_replicas(
            tuning_key, top, sampler, states, steps // 4, base_model, snapshots, replicas, clamps
        )
        states, swap_rates = run_chains(chain_key, replica_set, states, steps, clamps)
        states = tuple(layer[-1] for layer in states)
    result = run_half_sweep(last_key, top, states, 0, clamps)
    for index, machine in enumerate(reversed(lower)):
        above = result.states[0]
        layer_key = jax.random.fold_in(down_key, index)
        above = unpool_states(jax.random.fold_in(layer_key, 1), machine, above)
        result = run_half_sweep(layer_key, machine, (above, above), 0)
    return Samples(result.states[0], result.statistics[0], swap_rates if sampler in TEMPERING_SAMPLERS else None)
