"""Sets of models between an independent model and a target model, and replica exchange between them."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from hsrbm_jax.bounds import make_integer_bounds
from hsrbm_jax.models.energy import compute_marginal_energy, energy
from hsrbm_jax.models.inference import mean_field
from hsrbm_jax.models.machine import LayerStates, Machine
from hsrbm_jax.models.missing import copy_from_other_rows, may_have_missing
from hsrbm_jax.models.units import PerExample, States
from hsrbm_jax.numerics import Hyperparameter, static_field, with_full_precision
from hsrbm_jax.sampling.gibbs import Clamps, GibbsResult, run_gibbs_sweeps

REPLICA_BOUNDS = make_integer_bounds(2)


def build_independent_model(model: Machine, visible: States | None = None) -> Machine:
    """Returns the model with zero gains and, given `visible`, with its units fitted to their means on that data."""
    layers = model.layers
    if visible is not None:
        visible = copy_from_other_rows(visible) if may_have_missing(layers[0], visible) else visible
        layers = tuple(layer.matching(means) for layer, means in zip(layers, mean_field(model, visible).means))
    return dataclasses.replace(model, layers=layers, gains=(0.0,) * len(layers))


def interpolate_models(start: Any, end: Any, fraction: Hyperparameter) -> Any:
    """Interpolates linearly between two pytrees."""
    return jax.tree.map(lambda first, last: (1 - fraction) * first + fraction * last, start, end)


def temper_model(model: Machine, base: Machine, beta: Hyperparameter) -> Machine:
    """Returns the model at inverse temperature β: `base` at 0 and `model` at 1. The weights are not copied."""
    layers = interpolate_models(base.layers, model.layers, beta)
    return dataclasses.replace(model, layers=layers, gains=(beta,) * len(layers))


def zero_weights(base: Machine) -> Machine:
    """Represents an independent model by zero weights, so that it has the pytree structure of a training snapshot."""
    return dataclasses.replace(base, weights=jax.tree.map(jnp.zeros_like, base.weights), gains=None)


class ReplicaSet(struct.PyTreeNode):
    """Machines in order from the independent model to the target.

    Attributes:
        replicas: A machine whose leaves have a leading replica axis.
        has_shared_weights: Whether all replicas use the same weights, which then have no replica axis.
    """

    replicas: Machine
    has_shared_weights: bool = static_field(default=False)

    @property
    def replica_count(self) -> int:
        return len(self.replicas.layers[0].bias)

    @property
    def in_axes(self) -> Machine:
        """The `vmap` axes of `replicas`."""
        axes = jax.tree.map(lambda _: 0, self.replicas)
        return dataclasses.replace(axes, weights=(None,) * len(axes.weights)) if self.has_shared_weights else axes


def build_temperature_replicas(model: Machine, base: Machine, betas: Float[Array, "replicas"]) -> ReplicaSet:
    """Builds one replica per inverse temperature."""
    replicas = jax.vmap(lambda beta: temper_model(model, base, beta))(betas)
    return ReplicaSet(dataclasses.replace(replicas, weights=model.weights), has_shared_weights=True)


def build_trajectory_replicas(snapshots: Machine, positions: Float[Array, "replicas"]) -> ReplicaSet:
    """Builds replicas by interpolating stacked snapshots, the first at position 0 and the last at 1."""
    last_index = len(snapshots.weights[0]) - 1

    def interpolate_snapshots(position: Array) -> Machine:
        index = jnp.minimum(position * last_index, last_index - 1).astype(jnp.int32)
        return jax.tree.map(
            lambda leaf: interpolate_models(leaf[index], leaf[index + 1], position * last_index - index), snapshots
        )

    return ReplicaSet(jax.vmap(interpolate_snapshots)(positions))


def respace_replicas(
    positions: Float[Array, "replicas"], swap_rates: Float[Array, "pairs"]
) -> Float[Array, "replicas"]:
    """Computes positions that equalise the rejection rates of adjacent pairs (Syed et al. 2022)."""
    barrier = jnp.append(0, jnp.cumsum(1.01 - swap_rates))
    return jnp.interp(jnp.linspace(0, barrier[-1], len(positions)), barrier, positions).at[-1].set(1)


def broadcast_to_replicas(states: LayerStates, count: int) -> LayerStates:
    return tuple(jnp.broadcast_to(layer, (count, *layer.shape)) for layer in states)


class ExchangeResult(NamedTuple):
    """Every replica's chains after a step, and the fraction of accepted swaps for each adjacent pair."""

    sweep: GibbsResult
    swap_rates: Float[Array, "pairs"]


def _compute_odd_energy(model: Machine, states: LayerStates) -> PerExample:
    return compute_marginal_energy(model, states, kept_parity=1)


@with_full_precision
def run_exchange_step(
    key: PRNGKeyArray, replica_set: ReplicaSet, states: LayerStates, steps: int = 1, clamps: Clamps = None
) -> ExchangeResult:
    """Proposes a swap for each pair of adjacent replicas, then runs `steps` Gibbs sweeps on every replica.

    A sweep depends only on the odd layers' states, so the Metropolis test marginalises the even layers.
    Clamped units cannot be marginalised, so with `clamps` it uses the joint energy.
    """
    replicas, replica_count = replica_set.replicas, replica_set.replica_count
    indices = jnp.arange(replica_count)
    compute_energies = jax.vmap(energy if clamps else _compute_odd_energy, in_axes=(replica_set.in_axes, 0))
    energies, swap_rates = compute_energies(replicas, states), jnp.zeros(replica_count)
    for parity in range(min(2, replica_count - 1)):
        is_lower = indices % 2 == parity
        partners = jnp.clip(jnp.where(is_lower, indices + 1, indices - 1), 0, replica_count - 1)
        proposals = tuple(layer[partners] for layer in states)
        proposal_energies = compute_energies(replicas, proposals)
        log_ratio = (energies - proposal_energies) + (energies - proposal_energies)[partners]
        noise = jax.random.uniform(jax.random.fold_in(key, parity), energies.shape)[jnp.minimum(indices, partners)]
        is_accepted = jnp.log(noise) < log_ratio
        states = tuple(jnp.where(is_accepted[..., None], new, old) for new, old in zip(proposals, states))
        energies = jnp.where(is_accepted, proposal_energies, energies)
        swap_rates = jnp.where(is_lower, is_accepted.mean(1), swap_rates)
    run_sweeps = jax.vmap(
        lambda key, replica, chains: run_gibbs_sweeps(key, replica, chains, steps, clamps), (0, replica_set.in_axes, 0)
    )
    keys = jax.random.split(jax.random.fold_in(key, 2), replica_count)
    return ExchangeResult(run_sweeps(keys, replicas, states), swap_rates[:-1])
