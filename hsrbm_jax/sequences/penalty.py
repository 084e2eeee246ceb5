"""The weight penalty of Tubiana, Cocco and Monasson (2019)."""

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float

from hsrbm_jax.models.units import Gaussian
from hsrbm_jax.sparsity.penalties import Activity


class SquaredL1(struct.PyTreeNode):
    """Makes each unit's weights sparse: Σ_j (Σ_i |w_ij|)² / 2n, for n input units.

    The shrinkage of a unit vanishes with its weights, so that, unlike an L1 penalty, it disconnects no unit.
    The weights of a Gaussian unit are divided by its σ, since a smaller σ would otherwise offset the penalty.
    """

    def __call__(self, activity: Activity) -> Float[Array, ""]:
        columns = activity.weights.reshape(-1, activity.units.size)
        squared_norms = jnp.square(jnp.abs(columns).sum(0))
        if isinstance(activity.units, Gaussian):
            squared_norms *= activity.units.state_scale
        return squared_norms.sum() / (2 * len(columns))
