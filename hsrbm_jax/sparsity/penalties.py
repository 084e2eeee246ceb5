"""Sparsity penalties: differentiable scalar functions of a layer's `Activity`.

Any such function is a penalty. The built-in penalties are dataclasses so that their hyperparameters are pytree leaves,
which can be traced.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hsrbm_jax.bounds import NON_NEGATIVE, OPEN_UNIT_INTERVAL, POSITIVE_INTEGER, Bounds, require_bounds
from hsrbm_jax.errors import InputError
from hsrbm_jax.models.machine import Weights
from hsrbm_jax.models.units import Rectified, States, Units
from hsrbm_jax.numerics import Hyperparameter, static_field
from hsrbm_jax.sparsity.group_sums import sum_groups
from hsrbm_jax.sparsity.shifts import estimate_pair_sum

# Keeps logarithms, roots and their gradients finite when an activity underflows or a group is empty.
_EPSILON = 1e-30
_RECTIFIED_SMOOTHING = 0.5
_ORDER_BOUNDS = Bounds("finite and at least 1", lambda value: value >= 1)


class Activity(struct.PyTreeNode):
    """The argument of a penalty: one hidden layer on one batch.

    For a convolutional layer, the units are its pooling units, one per filter, and a row is one block of one example.

    Attributes:
        inputs: The inputs to the units, without the bias.
        units: The layer's units, with their bias.
        weights: The weights into the layer: a matrix, or a convolution's kernel.
        groups: The group index of each unit, below the layer's size.
        running_mean: An exponential moving average of each unit's mean activation over batches.
        key: A PRNG key for stochastic penalties, different at each update.
    """

    inputs: States
    units: Units
    weights: Weights
    groups: Int[Array, "units"]
    running_mean: Float[Array, "units"]
    key: PRNGKeyArray

    @property
    def logits(self) -> States:
        """The inputs plus the bias."""
        return self.units.logits(self.inputs)

    @property
    def means(self) -> States:
        """The conditional mean of each unit for each example."""
        return self.units.mean(self.inputs)


type Penalty = Callable[[Activity], Float[Array, ""]]


class _TargetPenalty(struct.PyTreeNode):
    """A penalty that is minimal where each unit's mean activation equals `target`."""

    target: Hyperparameter = 0.1

    def check_bounds(self) -> None:
        """Raises `InputError` unless `target` is in (0, 1)."""
        require_bounds(OPEN_UNIT_INTERVAL, target=self.target)


class SquaredError(_TargetPenalty):
    """The penalty Σ_j (p − q_j)², where q_j is the mean activation of unit j (Lee et al. 2007).

    Its gradient affects only the biases.

    Attributes:
        target: The target mean activation p, in (0, 1).
    """

    def __call__(self, activity: Activity) -> Float[Array, ""]:
        fixed_inputs = dataclasses.replace(activity, inputs=jax.lax.stop_gradient(activity.inputs))
        return jnp.square(self.target - fixed_inputs.means.mean(0)).sum()


class CrossEntropy(_TargetPenalty):
    """The penalty −Σ_j [p log q_j + (1 − p) log(1 − q_j)], where q_j is the mean activation of unit j (Hinton 2010).

    Its gradient vanishes as a unit saturates. The formula applies to Bernoulli units. For rectified units the penalty
    is a smoothed distance between the logits that give means q_j and p, and for other types Σ_j (p − q_j)²/2. Each form
    has its minimum at q_j = p.

    Attributes:
        target: The target mean activation p, in (0, 1).
    """

    def __call__(self, activity: Activity) -> Float[Array, ""]:
        if isinstance(activity.units, Rectified):
            # A mean of p requires a logit near −1/p, which Adam does not reach if the gradient vanishes first.
            distance = Rectified.estimate_logits(activity.means.mean(0)) - Rectified.estimate_logits(self.target)
            return self.target * jnp.hypot(distance, _RECTIFIED_SMOOTHING).sum()
        if not activity.units.has_sigmoid_mean:
            return jnp.square(self.target - activity.means.mean(0)).sum() / 2
        on_probability = jax.nn.sigmoid(activity.logits).mean(0)
        off_probability = jax.nn.sigmoid(-activity.logits).mean(0)  # 1 − on_probability can round to zero
        log_on, log_off = jnp.log(on_probability + _EPSILON), jnp.log(off_probability + _EPSILON)
        return -(self.target * log_on + (1 - self.target) * log_off).sum()


class RunningCrossEntropy(_TargetPenalty):
    """The penalty Σ_j (q̄_j − p) x_j, where x_j is the mean logit of unit j and q̄_j its running mean (Hinton 2010).

    q̄_j is treated as a constant, so the gradient q̄_j − p does not vanish when a unit saturates.

    Attributes:
        target: The target mean activation p, in (0, 1).
    """

    def __call__(self, activity: Activity) -> Float[Array, ""]:
        excess = jax.lax.stop_gradient(activity.running_mean) - self.target
        return (excess * activity.logits.mean(0)).sum()


class GroupNorm(struct.PyTreeNode):
    """The penalty Σ_k ‖h_k‖₂, averaged over examples, where h_k holds the means of group k (Luo et al. 2011)."""

    def __call__(self, activity: Activity) -> Float[Array, ""]:
        squares = sum_groups(jnp.square(activity.means).T, activity.groups)
        return jnp.sqrt(squares + _EPSILON).sum(0).mean()


class MixedNorm(struct.PyTreeNode):
    """The penalty Σ_k ‖h_k‖_r, averaged over examples, where h_k holds the means of group k.

    Attributes:
        order: The order r of the norm, at least 1.
    """

    order: Hyperparameter = 3.0

    def check_bounds(self) -> None:
        """Raises `InputError` unless `order` is finite and at least 1."""
        require_bounds(_ORDER_BOUNDS, order=self.order)

    def __call__(self, activity: Activity) -> Float[Array, ""]:
        magnitudes = jnp.abs(activity.means).T + _EPSILON**0.5
        groups, unit_count = activity.groups, activity.units.size
        # Dividing by each group's maximum prevents underflow at high orders.
        maxima = jnp.maximum(jax.ops.segment_max(jax.lax.stop_gradient(magnitudes), groups, unit_count), 0)
        powers = sum_groups((magnitudes / maxima[groups]) ** self.order, groups)
        return (maxima * jnp.where(powers > 0, powers, 1) ** (1 / self.order)).sum(0).mean()


class CosinePenalty(struct.PyTreeNode):
    """The penalty Σ_{i ≠ j} cos²(w_i, w_j) / n on the weight vectors of a layer's n units.

    The full cosine matrix costs more than the rest of an update, so for n > `probes` the sum is replaced by an unbiased
    estimate from random sign vectors (Hutchinson 1990). Convolutional filters use the largest cosine over shifts.

    Attributes:
        probes: The number of sign vectors.
    """

    probes: int = static_field(default=16)

    def check_bounds(self) -> None:
        """Raises `InputError` unless `probes` is a positive integer."""
        require_bounds(POSITIVE_INTEGER, probes=self.probes)

    def __call__(self, activity: Activity) -> Float[Array, ""]:
        weights, unit_count = activity.weights, activity.units.size
        if weights.ndim == 4:
            return estimate_pair_sum(activity.key, weights, lambda cosines: jnp.square(cosines).sum()) / unit_count
        probes = jnp.eye(unit_count)
        if unit_count > self.probes:
            probes = jax.random.rademacher(activity.key, (unit_count, self.probes), weights.dtype) / self.probes**0.5
        squared_norms = jnp.square(weights).sum(0)[:, None]
        inverse_norms = jax.lax.rsqrt(squared_norms + 1e-12)
        scaled = inverse_norms * probes
        return jnp.square(inverse_norms * (weights.T @ (weights @ scaled) - squared_norms * scaled)).sum() / unit_count


class Combined(struct.PyTreeNode):
    """A weighted sum of penalties.

    Attributes:
        terms: `(weight, penalty)` pairs. Wrap a function in `jax.tree_util.Partial` to use it as a term.
    """

    terms: tuple[tuple[Hyperparameter, Penalty], ...]

    def check_bounds(self) -> None:
        """Raises `InputError` if `terms` is empty or has a negative weight."""
        if not self.terms:
            raise InputError("terms must have at least one (weight, penalty) pair")
        for weight, _ in self.terms:
            require_bounds(NON_NEGATIVE, weight=weight)

    def __call__(self, activity: Activity) -> Float[Array, ""]:
        return jnp.stack([weight * penalty(activity) for weight, penalty in self.terms]).sum()
