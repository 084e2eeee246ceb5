"""Unit types with real-valued states."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from hsrbm_jax.bounds import POSITIVE, require_bounds
from hsrbm_jax.models.units import truncated_normal
from hsrbm_jax.models.units.base import PerExample, States, Units
from hsrbm_jax.models.units.masking import MASKED_BIAS, MaskableUnits, zero_masked_units

_VARIANCE_FLOOR = 0.05
# Any bias can be the mean of a data column, so a masked Gaussian unit is marked by a variance floor that none can have.
_MASKED_LOG_FLOOR = -MASKED_BIAS


class Gaussian(Units):
    """Real units with a learned variance (Cho et al. 2011): s | I ~ N(bias + I, σ²).

    The energy is (s − bias)² / 2σ², and `state_scale` is 1 / σ². `gaussian` constructs a layer from a variance.

    Attributes:
        bias: The mean at zero input.
        log_variance: log σ² per unit.
        log_floor: The lower bound that training enforces on `log_variance`.
    """

    log_variance: Float[Array, "units"]
    log_floor: Float[Array, "units"]

    is_continuous = True

    @property
    def state_scale(self) -> Float[Array, "units"]:
        return jnp.exp(-self.log_variance)

    @property
    def unpruned_mask(self) -> Bool[Array, "units"]:
        is_unpruned = self.log_floor < _MASKED_LOG_FLOOR / 2
        return is_unpruned & np.ones(self.bias.shape, bool)  # the floor may be a scalar

    def mask_units(self, kept: Bool[Array, "units"]) -> Self:
        bias, log_variance = jnp.where(kept, self.bias, 0), jnp.where(kept, self.log_variance, 0)
        return type(self)(bias, log_variance, jnp.where(kept, self.log_floor, _MASKED_LOG_FLOOR))

    def mean(self, inputs: States) -> States:
        return zero_masked_units(self, self.logits(inputs))

    def sample(self, key: PRNGKeyArray, inputs: States) -> States:
        noise = jax.random.normal(key, inputs.shape, inputs.dtype)
        return self.mean(inputs) + noise * (self.unpruned_mask * jnp.exp(self.log_variance / 2))[None]

    def energy(self, states: States) -> PerExample:
        return jnp.square(states - self.bias[None]) @ self.state_scale / 2

    def compute_expected_energy(self, means: States) -> PerExample:
        return self.energy(means) + (jax.lax.stop_gradient(jnp.exp(self.log_variance)) * self.state_scale).sum() / 2

    def log_normalizer(self, inputs: States) -> PerExample:
        log_volume = (self.unpruned_mask * (self.log_variance / 2 + truncated_normal.HALF_LOG_TWO_PI)).sum()
        return (inputs * (self.bias[None] + inputs / 2)) @ (self.unpruned_mask * self.state_scale) + log_volume

    def matching(self, states: States) -> Self:
        is_constant = states.max(0) == states.min(0)
        log_variance = jnp.log(jnp.where(is_constant, 1, states.var(0)))
        matched = type(self)(states.mean(0), log_variance, log_variance + jnp.log(_VARIANCE_FLOOR))
        return matched.mask_units(self.unpruned_mask)

    def constrain(self, updated: Self) -> Self:
        masked = updated.mask_units(self.unpruned_mask)
        log_variance = jnp.maximum(masked.log_variance, jnp.where(self.unpruned_mask, self.log_floor, 0))
        return type(self)(masked.bias, log_variance, self.log_floor)


def gaussian(bias: Float[Array, "units"], variance: Float[Array, "units"] | float = 1.0) -> Gaussian:
    """Creates Gaussian units whose variance floor is `variance` / 20.

    Args:
        bias: The mean of each unit.
        variance: The initial variance, as a scalar or per unit.

    Returns:
        The layer.

    Raises:
        InputError: If `variance` is not finite and positive.
    """
    require_bounds(POSITIVE, variance=variance)
    bias = jnp.asarray(bias, jnp.float32)
    log_variance = jnp.broadcast_to(jnp.log(jnp.asarray(variance, jnp.float32)), bias.shape)
    return Gaussian(bias, log_variance, log_variance + jnp.log(_VARIANCE_FLOOR))


class Rectified(MaskableUnits):
    """Non-negative units with energy s²/2 − bias·s: s | I ~ N(bias + I, 1) truncated at zero.

    The conditional mean is a smooth approximation of the ReLU.

    Attributes:
        bias: The mean of the untruncated normal distribution at zero input.
    """

    is_continuous = True

    @property
    def saturation_means(self) -> tuple[float, float]:
        """The means at which N(bias + I, 1) is positive with probability 0.05 and 0.95."""
        return 0.418, 1.753

    def mean(self, inputs: States) -> States:
        return zero_masked_units(self, truncated_normal.compute_mean(self.logits(inputs)))

    def sample(self, key: PRNGKeyArray, inputs: States) -> States:
        uniform = jax.random.uniform(key, inputs.shape, inputs.dtype, minval=truncated_normal.MIN_UNIFORM)
        return zero_masked_units(self, truncated_normal.invert_survival(self.logits(inputs), uniform))

    def energy(self, states: States) -> PerExample:
        return jnp.square(states).sum(-1) / 2 - states @ self.bias

    def log_normalizer(self, inputs: States) -> PerExample:
        return zero_masked_units(self, truncated_normal.compute_log_normalizer(self.logits(inputs))).sum(-1)

    @staticmethod
    def estimate_logits(means: Array | float) -> Array | float:
        """Approximately inverts `mean`.

        Args:
            means: Conditional means. A masked unit's 0 gives a finite result.

        Returns:
            means − 1 / means, which is increasing and is exact in the limits of small and large means.
        """
        return means - 1 / jnp.maximum(means, -1 / MASKED_BIAS)

    def matching(self, states: States) -> Self:
        return self._with_unmasked_bias(jnp.asarray(self.estimate_logits(jnp.maximum(states.mean(0), 1e-3))))
