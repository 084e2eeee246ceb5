"""The dReLU units of Tubiana, Cocco and Monasson (2019)."""

from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from hsrbm_jax.models.units import truncated_normal
from hsrbm_jax.models.units.base import PerExample, States
from hsrbm_jax.models.units.masking import MaskableUnits, zero_masked_units

_BISECTION_STEP_COUNT = 32
_MAX_MATCHED_BIAS = 1000.0


class DoubleRectified(MaskableUnits):
    """Real units with a quadratic potential on each side of zero (dReLU), whose shape is learned.

    The energy is s² / 2σ±² + threshold·|s| − bias·s, with σ₊² = 2·sigmoid(asymmetry) for s > 0 and σ₋² = 2 − σ₊² for
    s < 0. The weights set the scale, so the paper's fourth parameter is not needed. With zero `threshold` and
    `asymmetry`, s | I ~ N(bias + I, 1).

    Attributes:
        bias: The logit at zero input.
        threshold: If positive, the unit stays near zero for small logits. If negative, it is bimodal.
        asymmetry: log(σ₊² / σ₋²).
    """

    threshold: Float[Array, "units"]
    asymmetry: Float[Array, "units"]

    is_continuous = True
    has_learned_shape = True

    @property
    def saturation_means(self) -> tuple[float, float]:
        """The mean has no bounds."""
        return -jnp.inf, jnp.inf

    def _compute_variances(self) -> Float[Array, "2 1 units"]:
        return 2 * jax.nn.sigmoid(jnp.stack([self.asymmetry, -self.asymmetry]))[:, None]

    def _compute_sides(self, inputs: States) -> tuple[Array, Array, Array]:
        """The scale σ of the positive and the negative side, the logit of |s| / σ there, and the side's log mass."""
        scales, logits = jnp.sqrt(self._compute_variances()), zero_masked_units(self, self.logits(inputs))
        side_logits = scales * (jnp.stack([logits, -logits]) - self.threshold[None, None])
        return scales, side_logits, jnp.log(scales) + truncated_normal.compute_log_normalizer(side_logits)

    def mean(self, inputs: States) -> States:
        scales, logits, log_masses = self._compute_sides(inputs)
        magnitudes = scales * truncated_normal.compute_mean(logits)
        positive_probability = jax.nn.sigmoid(log_masses[0] - log_masses[1])
        return zero_masked_units(self, positive_probability * magnitudes.sum(0) - magnitudes[1])

    def sample(self, key: PRNGKeyArray, inputs: States) -> States:
        scales, logits, log_masses = self._compute_sides(inputs)
        uniforms = jax.random.uniform(key, logits.shape, inputs.dtype, minval=truncated_normal.MIN_UNIFORM)
        is_positive = uniforms[0] < jax.nn.sigmoid(log_masses[0] - log_masses[1])
        magnitudes = truncated_normal.invert_survival(jnp.where(is_positive, logits[0], logits[1]), uniforms[1])
        return zero_masked_units(self, jnp.where(is_positive, scales[0], -scales[1]) * magnitudes)

    def energy(self, states: States) -> PerExample:
        variances = self._compute_variances()
        quadratic = jnp.square(states) / (2 * jnp.where(states > 0, variances[0], variances[1]))
        return quadratic.sum(-1) + jnp.abs(states) @ self.threshold - states @ self.bias

    def log_normalizer(self, inputs: States) -> PerExample:
        return zero_masked_units(self, jnp.logaddexp(*self._compute_sides(inputs)[2])).sum(-1)

    def constrain(self, updated: Self) -> Self:
        return updated.mask_units(self.unpruned_mask)

    def matching(self, states: States) -> Self:
        target, unbiased = states.mean(0, keepdims=True), self.with_bias(jnp.zeros_like(self.bias))

        def bisect_bias(step: Array, bias: States) -> States:
            return bias + jnp.sign(target - unbiased.mean(bias)) * _MAX_MATCHED_BIAS * 0.5 ** (step + 1)

        bias = jax.lax.fori_loop(0, _BISECTION_STEP_COUNT, bisect_bias, jnp.zeros_like(target))
        return self._with_unmasked_bias(bias[0])
