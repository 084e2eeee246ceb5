"""Contrastive divergence on random subsets of each row, which trains the conditionals that imputation uses."""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from hsrbm_jax.models.inference import Posterior
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.units import States
from hsrbm_jax.numerics import ceil_divide
from hsrbm_jax.sampling.completion import clamp_observed
from hsrbm_jax.sampling.gibbs import run_gibbs_sweeps, start_chains
from hsrbm_jax.sampling.restarts import RestartedChains, RestartedPCD
from hsrbm_jax.sampling.samplers import Draw

_FREE_PROBABILITY = 0.4
_ERASURE_PROBABILITY = 0.3
_ROWS_PER_RESTARTED_CHAIN = 4


class ConditionalCD(RestartedPCD):
    """A chain for each row with 60% of its columns clamped, together with the chains of `RestartedPCD`.

    The clamped chains estimate the gradient of the free columns' conditional likelihood. 70% of them start from the
    row, as in CD, and the others as an imputation does. The restarted chains fit the distribution of whole rows, so
    sample the trained model with `sample(sampler="rpcd")`.

    Attributes:
        steps: The number of Gibbs sweeps per update.
        chains: The number of restarted chains that contribute to the gradient; None for a quarter of the batch size.
    """

    def init(self, key: PRNGKeyArray, model: Machine, batch: States) -> RestartedChains:
        chain_count = self.chains or ceil_divide(len(batch), _ROWS_PER_RESTARTED_CHAIN)
        return RestartedPCD(self.steps, chain_count).init(key, model, batch)

    def draw(self, key: PRNGKeyArray, model: Machine, chains: RestartedChains, data: Posterior) -> Draw:
        mask_key, erasure_key, start_key, sweep_key, restart_key = jax.random.split(key, 5)
        units, batch = model.layers[0], data.means[0]
        is_free = jax.random.bernoulli(mask_key, _FREE_PROBABILITY, (len(batch), units.site_indices[-1] + 1))
        masked = jnp.where(is_free[:, units.site_indices], jnp.nan, batch)
        is_erased = jax.random.bernoulli(erasure_key, _ERASURE_PROBABILITY, (len(batch), 1))
        start = jnp.where(is_erased, units.initialize_missing(masked, chains.data_mean[0]), batch)
        states = start_chains(start_key, model, start)
        clamped = run_gibbs_sweeps(sweep_key, model, states, self.steps, clamp_observed(model, masked))
        restarted = super().draw(restart_key, model, chains, data)
        return Draw(restarted.chains, tuple(map(jnp.concatenate, zip(clamped.statistics, restarted.statistics))), {})
