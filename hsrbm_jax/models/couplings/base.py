"""The interface of the operator between two adjacent layers."""

import abc
import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hsrbm_jax.models.units import States, Units

type Weights = Float[Array, "..."]
"""The parameters of a coupling: a (below, above) matrix if it is dense."""


@dataclasses.dataclass(frozen=True)
class Coupling(abc.ABC):
    """A map from the lower layer's states to the upper layer's inputs that is linear in both states and weights.

    A coupling is static: a subclass is a frozen dataclass without arrays. It defines `get_lower_size` and
    `project_up`. The other methods are derived from those two, and may be overridden for speed.
    """

    @abc.abstractmethod
    def get_lower_size(self, weights: Weights) -> int:
        """Returns the number of units in the lower layer."""

    @abc.abstractmethod
    def project_up(self, weights: Weights, below: States) -> States:
        """Computes the upper layer's inputs from the lower layer's scaled states."""

    def project_down(self, weights: Weights, above: States) -> States:
        """Computes the lower layer's inputs from the upper layer's scaled states: the transpose of `project_up`."""
        below = jnp.zeros((above.shape[0], self.get_lower_size(weights)), weights.dtype)
        return jax.vjp(lambda below: self.project_up(weights, below), below)[1](jnp.asarray(above, weights.dtype))[0]

    def compute_statistics(self, weights: Weights, below: States, above: States) -> Weights:
        """Computes ∂/∂weights of Σ project_up(weights, below) ⊙ above."""
        return jax.grad(lambda weights: (self.project_up(weights, below) * above).sum())(weights)

    def compute_interaction(
        self,
        weights: Weights,
        layers: Sequence[Units],
        below: Sequence[States],
        above: Sequence[States],
        input_gradient: States | None = None,
    ) -> Float[Array, ""]:
        """Computes the summed negative interaction energy, which training differentiates in `weights` and `layers`.

        Args:
            weights: The coupling's parameters.
            layers: The lower and the upper layer, for their state scales.
            below: The lower layer's unscaled states for the data and for the samples.
            above: The same for the upper layer, with each row multiplied by its coefficient in the loss.
            input_gradient: A penalty's gradient in the upper layer's inputs on the data. It is not scaled.
        """
        lower, upper = layers
        cotangents = [upper.scale_states(states) for states in above]
        if input_gradient is not None:
            cotangents[0] += input_gradient
        return (
            self.project_up(weights, lower.scale_states(jnp.concatenate(below))) * jnp.concatenate(cotangents)
        ).sum()

    def project_offsets(
        self, weights: Weights, lower: Float[Array, "below"], upper: Float[Array, "above"]
    ) -> tuple[Float[Array, "below"], Float[Array, "above"]]:
        """Computes the inputs of the lower and the upper layer from the other layer's centring offsets."""
        return self.project_down(weights, upper[None])[0], self.project_up(weights, lower[None])[0]

    def count_products(self, weights: Weights) -> int:
        """Returns the multiplications that `project_up` takes for one row."""
        return weights.size

    def to_matrix(self, weights: Weights) -> Float[Array, "below above"]:
        """Computes the equivalent dense weights."""
        return self.project_up(weights, jnp.eye(self.get_lower_size(weights), dtype=weights.dtype))

    def get_filters(self, weights: Weights) -> Float[Array, "*inputs features"]:
        """Returns one column per feature, or a convolution's kernel, for cosines, grouping and plots."""
        return self.to_matrix(weights)
