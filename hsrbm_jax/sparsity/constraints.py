"""Penalties that are zero for a healthy layer, so that they constrain training without biasing it."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float

from hsrbm_jax.bounds import NON_NEGATIVE, POSITIVE, POSITIVE_INTEGER, UNIT_INTERVAL, require_bounds
from hsrbm_jax.models.units import States
from hsrbm_jax.numerics import Hyperparameter, static_field
from hsrbm_jax.sparsity.penalties import Activity
from hsrbm_jax.sparsity.shifts import estimate_pair_sum


def _compute_log_deviations(values: States) -> Float[Array, "units"]:
    return jnp.log(values.var(0) + 1e-8) / 2


def _sum_squared_excess(excess: Array) -> Float[Array, ""]:
    return jnp.square(jnp.maximum(excess, 0)).sum()


def _sum_squared_correlations(values: States) -> Float[Array, ""]:
    centred = values - values.mean(0, keepdims=True)
    columns = centred * jax.lax.rsqrt(jnp.square(centred).sum(0, keepdims=True) + 1e-8)
    gram = min(columns, columns.T, key=len)  # both Gram matrices have the same norm
    return jnp.square(gram @ gram.T).sum() - jnp.square(jnp.square(columns).sum(0)).sum()


class CollapsePenalty(struct.PyTreeNode):
    """Prevents duplicate and idle units: Σ_{i ≠ j} (|cos(w_i, w_j)| − c)₊² + β Σ_j (log(s / s_j))₊².

    s_j is the standard deviation of unit j's activation over the batch. In a layer of more than `probes` units, each
    update compares every unit with a random window of `probes` units, which gives an unbiased gradient.
    Convolutional filters use their largest signed cosine over shifts, and a window of 8.

    Attributes:
        max_cosine: c, the cosine above which a pair of filters is penalised.
        min_deviation: s, the standard deviation below which a unit is penalised.
        deviation_weight: β.
        probes: The number of units in the window.
    """

    max_cosine: Hyperparameter = 0.75
    min_deviation: Hyperparameter = 0.08
    deviation_weight: Hyperparameter = 0.03
    probes: int = static_field(default=32)

    def check_bounds(self) -> None:
        """Raises `InputError` if an attribute is out of range."""
        require_bounds(UNIT_INTERVAL, max_cosine=self.max_cosine)
        require_bounds(POSITIVE, min_deviation=self.min_deviation)
        require_bounds(NON_NEGATIVE, deviation_weight=self.deviation_weight)
        require_bounds(POSITIVE_INTEGER, probes=self.probes)

    def _penalize_duplicates(self, activity: Activity) -> Float[Array, ""]:
        weights, unit_count = activity.weights, activity.units.size
        if weights.ndim == 4:
            return estimate_pair_sum(
                activity.key, weights, lambda cosines: _sum_squared_excess(cosines - self.max_cosine)
            )
        probe_count = min(self.probes, unit_count)
        window = (jax.random.bits(activity.key) % unit_count + jnp.arange(probe_count, dtype=jnp.uint32)) % unit_count
        inverse_norms = jax.lax.rsqrt(jnp.square(weights).sum(0, keepdims=True) + 1e-12)
        # A differentiable window would need a scatter-add. By symmetry, half the gradient is doubled instead.
        probes = jax.lax.stop_gradient(weights[:, window] * inverse_norms[:, window])
        is_same_unit = window[:, None] == jnp.arange(unit_count, dtype=jnp.uint32)[None]
        cosines = jnp.where(is_same_unit, 0, (probes.T @ weights) * inverse_norms)
        estimate = unit_count / probe_count * _sum_squared_excess(jnp.abs(cosines) - self.max_cosine)
        return 2 * estimate - jax.lax.stop_gradient(estimate)

    def __call__(self, activity: Activity) -> Float[Array, ""]:
        deficits = jnp.log(self.min_deviation) - _compute_log_deviations(activity.means)
        return self._penalize_duplicates(activity) + self.deviation_weight * _sum_squared_excess(deficits)


class SaturationPenalty(struct.PyTreeNode):
    """Keeps sigmoid units nearly linear: Σ_j (log(x_j / x))₊² + β/M Σ_{i ≠ j} r_ij².

    x_j is the standard deviation of unit j's input, and r_ij the correlation of two inputs, among M units. Many
    correlated real-valued inputs otherwise saturate every unit, which then carries one bit. Without the second term,
    the weakly coupled units all follow the first principal components.

    Attributes:
        max_deviation: x, the standard deviation over the batch above which a unit is penalised.
        correlation_weight: β.
    """

    max_deviation: Hyperparameter = 1.5
    correlation_weight: Hyperparameter = 1.5

    def check_bounds(self) -> None:
        """Raises `InputError` if an attribute is out of range."""
        require_bounds(NON_NEGATIVE, correlation_weight=self.correlation_weight)
        require_bounds(POSITIVE, max_deviation=self.max_deviation)

    def __call__(self, activity: Activity) -> Float[Array, ""]:
        saturation = _sum_squared_excess(_compute_log_deviations(activity.inputs) - jnp.log(self.max_deviation))
        return saturation + self.correlation_weight / activity.units.size * _sum_squared_correlations(activity.inputs)
