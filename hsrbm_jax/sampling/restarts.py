"""Gibbs chains that start from independent units and stop after a random number of sweeps.

Training matches the distribution of these chains to the data, so they must also generate the samples. That
distribution needs no mixing between modes, unlike the model's equilibrium, from which it can differ.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from hsrbm_jax.models.inference import Posterior
from hsrbm_jax.models.machine import LayerStates, Machine
from hsrbm_jax.models.units import States, Units
from hsrbm_jax.numerics import ceil_divide
from hsrbm_jax.sampling.gibbs import Clamps, gibbs_sweep, run_gibbs_sweeps, start_chains
from hsrbm_jax.sampling.samplers import PCD, Draw

BURN_IN_SWEEPS = 15
MEAN_LIFETIME_SWEEPS = 50
MAX_SWEEPS = BURN_IN_SWEEPS + 4 * MEAN_LIFETIME_SWEEPS
_MEAN_UPDATE_RATE = 0.02


class RestartedChains(NamedTuple):
    """The state of `RestartedPCD`.

    Attributes:
        queue: The chains in burn-in, with a leading axis for their age in updates.
        active: The chains that contribute to the gradient.
        data_mean: The running mean of the visible data.
    """

    queue: LayerStates
    active: LayerStates
    data_mean: Float[Array, "1 units"]


def _split_chains(states: LayerStates, queue_shape: tuple[int, ...]) -> tuple[LayerStates, LayerStates]:
    count = math.prod(queue_shape)
    return tuple(layer[:count].reshape(*queue_shape, -1) for layer in states), tuple(layer[count:] for layer in states)


def _shuffle_sites(key: PRNGKeyArray, units: Units, batch: States, count: int) -> States:
    """`count` rows whose sites each come from a random row of `batch`."""
    row_indices = (jax.random.uniform(key, (count, units.site_indices[-1] + 1)) * len(batch)).astype(jnp.int32)
    return jnp.take_along_axis(batch, row_indices[:, units.site_indices], 0, mode="clip")


class RestartedPCD(PCD):
    """Persistent chains that are replaced at random, so that they cannot stay trapped in one mode.

    A new chain starts from the product of the columns' distributions. After 15 sweeps of burn-in it contributes to the
    gradient, for 50 sweeps on average. Sample the trained model with `sample(sampler="rpcd")`.

    Attributes:
        steps: The number of Gibbs sweeps per update.
        chains: The number of chains that contribute to the gradient; None for the batch size.
    """

    def init(self, key: PRNGKeyArray, model: Machine, batch: States) -> RestartedChains:
        chain_count = self.chains or len(batch)
        queue_shape = (ceil_divide(BURN_IN_SWEEPS, self.steps), math.ceil(self._count_replacements(chain_count)))
        row_indices = jnp.arange(math.prod(queue_shape) + chain_count) % len(batch)
        states = start_chains(key, model, batch[row_indices])
        return RestartedChains(*_split_chains(states, queue_shape), batch.mean(0, keepdims=True))

    def _count_replacements(self, chain_count: int) -> float:
        """The expected number of chains that one update replaces."""
        return chain_count * min(self.steps / MEAN_LIFETIME_SWEEPS, 1)

    def draw(self, key: PRNGKeyArray, model: Machine, chains: RestartedChains, data: Posterior) -> Draw:
        row_key, start_key, slot_key, sweep_key = jax.random.split(key, 4)
        (queue, active, data_mean), batch = chains, data.means[0]
        queue_shape, chain_count = queue[0].shape[:2], len(active[0])
        start_count = queue_shape[1]
        # The batch's own mean would correlate the columns, and the chains would then leave their start too early.
        mean_error = batch.mean(0, keepdims=True) - data_mean
        shuffled = _shuffle_sites(row_key, model.layers[0], batch, start_count)
        started = start_chains(start_key, model, shuffled - mean_error)
        # Each chain that leaves the queue takes a random slot, and is dropped if that is not an active chain's.
        slot_count = chain_count * start_count / self._count_replacements(chain_count)
        slots = (jax.random.uniform(slot_key, (start_count,)) * slot_count).astype(jnp.int32)

        def advance_queue(new: Array, queued: Array, current: Array) -> Array:
            current = current.at[slots].set(queued[-1], mode="drop")
            return jnp.concatenate([new, queued[:-1].reshape(-1, new.shape[1]), current])

        result = run_gibbs_sweeps(sweep_key, model, tuple(map(advance_queue, started, queue, active)), self.steps)
        chains = RestartedChains(*_split_chains(result.states, queue_shape), data_mean + _MEAN_UPDATE_RATE * mean_error)
        return Draw(chains, _split_chains(result.statistics, queue_shape)[1], {})


def run_restarted_chains(key: PRNGKeyArray, model: Machine, states: LayerStates, clamps: Clamps) -> LayerStates:
    """Runs each chain to a random age with the distribution of `RestartedPCD`'s, limited to `MAX_SWEEPS`."""
    age_key, sweep_key = jax.random.split(key)
    ages = BURN_IN_SWEEPS + MEAN_LIFETIME_SWEEPS * jax.random.exponential(age_key, (len(states[0]), 1))

    def run_sweep(index: Array, states: LayerStates) -> LayerStates:
        updated = gibbs_sweep(jax.random.fold_in(sweep_key, index), model, states, clamps).states
        return tuple(jnp.where(index < ages, new, old) for new, old in zip(updated, states))

    return jax.lax.fori_loop(0, MAX_SWEEPS, run_sweep, states)
