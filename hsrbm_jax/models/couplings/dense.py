"""The fully connected coupling."""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array, Float

from hsrbm_jax.models.couplings.base import Coupling, Weights
from hsrbm_jax.models.units import States, Units


def _sum_correlations(below: Sequence[States], above: Sequence[States]) -> Weights:
    """Computes Σ belowᵀ·above as one product of stacked rows, unless the copy costs more than a second result."""
    if above[0].shape[1] > len(above[0]):
        return jnp.concatenate(below).T @ jnp.concatenate(above)
    return (above[0].T @ below[0] + above[1].T @ below[1]).T


@dataclasses.dataclass(frozen=True)
class Dense(Coupling):
    """Connects every pair of units through a (below, above) matrix."""

    def get_lower_size(self, weights: Weights) -> int:
        return weights.shape[0]

    def project_up(self, weights: Weights, below: States) -> States:
        return below @ weights

    def project_down(self, weights: Weights, above: States) -> States:
        return above @ weights.T

    def compute_statistics(self, weights: Weights, below: States, above: States) -> Weights:
        return jnp.outer(below, above) if len(below) == 1 else below.T @ above

    def compute_interaction(
        self,
        weights: Weights,
        layers: Sequence[Units],
        below: Sequence[States],
        above: Sequence[States],
        input_gradient: States | None = None,
    ) -> Float[Array, ""]:
        # State scales factor out of the matrix product, so their gradients need no further product.
        lower, upper = layers
        if input_gradient is not None and upper.state_scale is None:
            above, input_gradient = (above[0] + input_gradient, above[1]), None
        statistics = upper.scale_states(_sum_correlations(below, above))
        if input_gradient is not None:
            statistics += below[0].T @ input_gradient
        return (lower.scale_states(weights.T).T * statistics).sum()

    def project_offsets(
        self, weights: Weights, lower: Float[Array, "below"], upper: Float[Array, "above"]
    ) -> tuple[Float[Array, "below"], Float[Array, "above"]]:
        return weights @ upper, lower @ weights

    def to_matrix(self, weights: Weights) -> Float[Array, "below above"]:
        return weights
