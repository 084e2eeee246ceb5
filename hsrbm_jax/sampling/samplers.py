"""Samplers that estimate the model expectation in the gradient."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from hsrbm_jax.bounds import POSITIVE_INTEGER, require_bounds
from hsrbm_jax.models.inference import Posterior
from hsrbm_jax.models.machine import LayerStates, Machine
from hsrbm_jax.models.units import States
from hsrbm_jax.numerics import static_field
from hsrbm_jax.sampling.gibbs import run_gibbs_sweeps, start_chains


class Draw(NamedTuple):
    """The result of `Sampler.draw`.

    Attributes:
        chains: The sampler's state for the next update.
        statistics: One array per layer: states for the even layers, and states or conditional means for the odd.
        metrics: Named scalars for the training history.
    """

    chains: Any
    statistics: LayerStates
    metrics: dict[str, Float[Array, ""]]


class Sampler(struct.PyTreeNode, abc.ABC):
    """The interface of a training sampler. Subclass this to add one.

    Attributes:
        steps: The number of Gibbs sweeps per update.
    """

    steps: int = static_field(default=1)

    def check_bounds(self) -> None:
        """Raises `InputError` if a field is out of range."""
        require_bounds(POSITIVE_INTEGER, steps=self.steps)

    @abc.abstractmethod
    def init(self, key: PRNGKeyArray, model: Machine, batch: States) -> Any:
        """Creates the sampler's state.

        Args:
            key: A PRNG key.
            model: The machine before training.
            batch: A batch of visible data.

        Returns:
            The pytree that is carried between updates.
        """

    @abc.abstractmethod
    def draw(self, key: PRNGKeyArray, model: Machine, chains: Any, data: Posterior) -> Draw:
        """Samples the model's statistics for one update.

        Args:
            key: A PRNG key.
            model: The current machine.
            chains: The state from `init` or from the previous draw.
            data: The posterior of the current batch.

        Returns:
            The next state, the statistics and any metrics.
        """


class CD(Sampler):
    """Contrastive divergence (Hinton 2002): chains that restart from the batch at each update.

    Attributes:
        steps: The number of Gibbs sweeps per update, the k of CD-k.
    """

    def init(self, key: PRNGKeyArray, model: Machine, batch: States) -> None:
        return None

    def draw(self, key: PRNGKeyArray, model: Machine, chains: None, data: Posterior) -> Draw:
        start_key, sweep_key = jax.random.split(key)
        states = tuple(
            # A sweep resamples the even layers first, so only the odd layers need sampled states.
            layer.sample(jax.random.fold_in(start_key, index), inputs) if index % 2 and inputs is not None else means
            for index, (layer, means, inputs) in enumerate(zip(model.layers, *data))
        )
        return Draw(None, run_gibbs_sweeps(sweep_key, model, states, self.steps).statistics, {})


class PCD(Sampler):
    """Persistent contrastive divergence (Tieleman 2008): chains that continue across updates.

    Attributes:
        steps: The number of Gibbs sweeps per update.
        chains: The number of chains; None for the batch size.
    """

    chains: int | None = static_field(default=None)

    def check_bounds(self) -> None:
        super().check_bounds()
        require_bounds(POSITIVE_INTEGER, chains=self.chains)

    def init(self, key: PRNGKeyArray, model: Machine, batch: States) -> Any:
        return start_chains(key, model, batch[jnp.arange(self.chains or len(batch)) % len(batch)])

    def draw(self, key: PRNGKeyArray, model: Machine, chains: Any, data: Posterior) -> Draw:
        return Draw(*run_gibbs_sweeps(key, model, chains, self.steps), {})
