"""Training samplers that mix between modes by replica exchange."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from hsrbm_jax.bounds import require_bounds
from hsrbm_jax.models.inference import Posterior
from hsrbm_jax.models.machine import LayerStates, Machine
from hsrbm_jax.models.units import States
from hsrbm_jax.numerics import static_field
from hsrbm_jax.sampling.replicas import (
    REPLICA_BOUNDS,
    ReplicaSet,
    broadcast_to_replicas,
    build_independent_model,
    build_temperature_replicas,
    interpolate_models,
    run_exchange_step,
    zero_weights,
)
from hsrbm_jax.sampling.samplers import PCD, Draw

_TARGET_SWAP_RATE = 0.5
_SWAP_RATE_STEP_SIZE = 0.2
_INTERPOLATION_RATE = 0.2


class _TemperingState(NamedTuple):
    states: LayerStates
    reference_models: Any
    swap_rates: Float[Array, "pairs"]


class _Tempering(PCD):
    """Persistent chains on every member of a replica set whose last replica is the model."""

    replicas: int = static_field(default=8)

    def check_bounds(self) -> None:
        super().check_bounds()
        require_bounds(REPLICA_BOUNDS, replicas=self.replicas)

    @abc.abstractmethod
    def _init_reference_models(self, model: Machine, batch: States) -> Any:
        """Returns the parameters from which the lower replicas are built."""

    @abc.abstractmethod
    def _build_replica_set(self, model: Machine, chains: _TemperingState) -> tuple[ReplicaSet, Any]:
        """Returns the current replica set and the reference models for the next update."""

    def init(self, key: PRNGKeyArray, model: Machine, batch: States) -> _TemperingState:
        states = broadcast_to_replicas(super().init(key, model, batch), self.replicas)
        return _TemperingState(states, self._init_reference_models(model, batch), jnp.ones(self.replicas - 1))

    def draw(self, key: PRNGKeyArray, model: Machine, chains: _TemperingState, data: Posterior) -> Draw:
        replica_set, reference_models = self._build_replica_set(model, chains)
        sweep, swap_rates = run_exchange_step(key, replica_set, chains.states, self.steps)
        metrics = {"swap_rate": swap_rates.mean(), "lowest_swap_rate": swap_rates.min()}
        statistics = tuple(layer[-1] for layer in sweep.statistics)
        running_rates = interpolate_models(chains.swap_rates, swap_rates, _SWAP_RATE_STEP_SIZE)
        return Draw(_TemperingState(sweep.states, reference_models, running_rates), statistics, metrics)


class ParallelTempering(_Tempering):
    """Parallel tempering (Desjardins et al. 2010) over evenly spaced inverse temperatures from 0 to 1.

    Attributes:
        steps: The number of Gibbs sweeps per update.
        chains: The number of chains per replica; None for the batch size.
        replicas: The number of temperatures, at least 2.
    """

    def _init_reference_models(self, model: Machine, batch: States) -> Any:
        return build_independent_model(model, batch).layers

    def _build_replica_set(self, model: Machine, chains: _TemperingState) -> tuple[ReplicaSet, Any]:
        base, betas = Machine(chains.reference_models, ()), jnp.linspace(0, 1, self.replicas)
        return build_temperature_replicas(model, base, betas), chains.reference_models


class TrajectoryTempering(_Tempering):
    """Tempering along the training trajectory (after Béreux et al. 2025), with a fixed number of replicas.

    The last replica is the model. The others start as the independent model, and the first is never updated. Each
    intermediate replica is interpolated towards the next while its swap rate with that one is below both 0.5 and its
    swap rate with the previous one.

    Attributes:
        steps: The number of Gibbs sweeps per update.
        chains: The number of chains per replica; None for the batch size.
        replicas: The number of replicas including the model, at least 2.
    """

    def _init_reference_models(self, model: Machine, batch: States) -> Any:
        base = zero_weights(build_independent_model(model, batch))
        return jax.tree.map(lambda leaf: jnp.stack([leaf] * (self.replicas - 1)), base)

    def _build_replica_set(self, model: Machine, chains: _TemperingState) -> tuple[ReplicaSet, Any]:
        references = chains.reference_models
        replicas = jax.tree.map(lambda stacked, current: jnp.concatenate([stacked, current[None]]), references, model)
        below, above = chains.swap_rates[:-1], chains.swap_rates[1:]
        fractions = jnp.append(0, _INTERPOLATION_RATE * jnp.maximum(jnp.minimum(below, _TARGET_SWAP_RATE) - above, 0))
        successors = jax.tree.map(lambda leaf: leaf[1:], replicas)
        return ReplicaSet(replicas), jax.vmap(interpolate_models)(references, successors, fractions)
