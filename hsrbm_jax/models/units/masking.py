"""The mask that pruning applies to a layer."""

from typing import Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from hsrbm_jax.models.units.base import States, Units

MASKED_BIAS = -1e6
"""The bias of a pruned unit, whose mean and gradient are then zero."""


def zero_masked_units(units: Units, values: States) -> States:
    """Zeroes the columns of masked units, for types where no parameter value gives a point mass at zero."""
    return jnp.where(units.unpruned_mask[None], values, 0)


class MaskableUnits(Units):
    """Units that a bias of `MASKED_BIAS` masks. Unless that fixes them at zero, a subclass uses `zero_masked_units`."""

    @property
    def unpruned_mask(self) -> Bool[Array, "units"]:
        return self.bias > MASKED_BIAS / 2

    def mask_units(self, kept: Bool[Array, "units"]) -> Self:
        return self.with_bias(jnp.where(kept, self.bias, MASKED_BIAS))

    def _with_unmasked_bias(self, bias: Float[Array, "units"]) -> Self:
        return self.with_bias(jnp.where(self.unpruned_mask, bias, self.bias))

    def constrain(self, updated: Self) -> Self:
        return self._with_unmasked_bias(updated.bias)
