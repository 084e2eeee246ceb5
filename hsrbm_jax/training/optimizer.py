"""Optax optimisers with traceable hyperparameters, and learning-rate schedules."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Float

from hsrbm_jax.bounds import NON_NEGATIVE, RIGHT_OPEN_UNIT_INTERVAL, UNIT_INTERVAL, require_bounds
from hsrbm_jax.numerics import Hyperparameter, static_field

_WARMUP_FRACTION = 0.02
_L1_WARMUP_FRACTION = 0.15
_OPTION_BOUNDS = {
    **dict.fromkeys(("momentum", "b1", "b2"), RIGHT_OPEN_UNIT_INTERVAL),
    **dict.fromkeys(("decay", "rho"), UNIT_INTERVAL),
    **dict.fromkeys(("eps", "eps_root", "weight_decay"), NON_NEGATIVE),
}


def constant(progress: Hyperparameter) -> Hyperparameter:
    """Returns the factor 1."""
    return 1.0


def linear(progress: Hyperparameter) -> Hyperparameter:
    """Returns a factor that decreases linearly from 1 to 0."""
    return 1 - progress


def cosine(progress: Hyperparameter) -> Float[Array, ""]:
    """Returns a factor with a linear warm-up and a cosine decay to 0."""
    return jnp.minimum(progress / _WARMUP_FRACTION, 1) * (1 + jnp.cos(jnp.pi * progress)) / 2


def settling(progress: Hyperparameter) -> Float[Array, ""]:
    """Returns the cube of `cosine`, whose long tail of small steps lets the relative weights of modes converge."""
    return cosine(progress) ** 3


SCHEDULES: dict[str, Callable] = {"constant": constant, "linear": linear, "cosine": cosine, "settling": settling}
"""The learning-rate schedules by name. Each maps training progress in [0, 1] to a factor on the rate."""


class Optimizer(struct.PyTreeNode):
    """An optax optimiser with a schedule and decoupled weight decay. Its numeric fields can be traced.

    Attributes:
        learning_rate: The peak learning rate.
        make: An optax alias such as `optax.sgd`, called with the current rate and `options`.
        options: Numeric keyword arguments of `make`, such as `{"momentum": 0.9}`.
        schedule: Maps training progress in [0, 1] to a factor on `learning_rate`; see `SCHEDULES`.
        weight_decay: Each update subtracts rate × `weight_decay` × weights. Biases are not decayed.
        l1_decay: Each update also soft-thresholds the weights by rate × `l1_decay`; None disables this. It increases
            linearly over the first 15% of training, so that units that learn slowly are not driven to zero.
    """

    learning_rate: Hyperparameter = 0.01
    make: Callable[..., optax.GradientTransformation] = static_field(default=optax.adam)
    options: dict[str, Hyperparameter] = struct.field(default_factory=dict)
    schedule: Callable[[Hyperparameter], Hyperparameter] = static_field(default=cosine)
    weight_decay: Hyperparameter = 0.0
    l1_decay: Hyperparameter | None = None

    def check_bounds(self) -> None:
        """Raises `InputError` if the rate, a decay or a known option is out of range."""
        require_bounds(
            NON_NEGATIVE, learning_rate=self.learning_rate, weight_decay=self.weight_decay, l1_decay=self.l1_decay
        )
        for name, value in self.options.items():
            if name in _OPTION_BOUNDS:
                require_bounds(_OPTION_BOUNDS[name], **{f"options[{name!r}]": value})

    def init(self, parameters: Any) -> optax.OptState:
        """Creates the optimiser state.

        Args:
            parameters: The pytree to optimise.

        Returns:
            The state of the optax transformation.

        Raises:
            InputError: If a hyperparameter is out of range.
        """
        self.check_bounds()
        return self.make(self.learning_rate, **self.options).init(parameters)

    def update(
        self, gradient: Any, state: optax.OptState, parameters: Any, progress: Hyperparameter, decay_mask: Any = None
    ) -> tuple[Any, optax.OptState]:
        """Computes one update.

        Args:
            gradient: The gradient of the loss, with the structure of `parameters`.
            state: The state from `init` or from the previous update.
            parameters: The current parameters.
            progress: The completed fraction of training, in [0, 1].
            decay_mask: A pytree prefix of `parameters` with True where decay applies, such as `Machine.decay_mask`.
                By default, leaves with more than one axis are decayed.

        Returns:
            The updates to add to `parameters`, and the next state.
        """
        rate = self.learning_rate * self.schedule(progress)
        updates, state = self.make(rate, **self.options).update(gradient, state, parameters)

        def apply_decay(update: Array, value: Array) -> Array:
            update -= rate * self.weight_decay * value
            if self.l1_decay is not None:
                step = rate * self.l1_decay * jnp.minimum(progress / _L1_WARMUP_FRACTION, 1)
                update -= jnp.clip(value + update, -step, step)
            return update

        def decay_subtree(is_decayed: bool, updates: Any, values: Any) -> Any:
            return jax.tree.map(apply_decay, updates, values) if is_decayed else updates

        if decay_mask is None:
            decay_mask = jax.tree.map(lambda value: value.ndim > 1, parameters)
        return jax.tree.map(decay_subtree, decay_mask, updates, parameters), state


@dataclasses.dataclass(frozen=True)
class _FixedTransformation:
    """A constant `make` function. It compares by transformation, so that reusing one does not recompile."""

    transformation: optax.GradientTransformation

    def __call__(self, learning_rate: Hyperparameter) -> optax.GradientTransformation:
        return self.transformation


def as_optimizer(optimizer: Any) -> Any:
    """Wraps an optax transformation without changing its rate or schedule. Other values are returned unchanged."""
    if isinstance(optimizer, optax.GradientTransformation):
        return Optimizer(1.0, _FixedTransformation(optimizer), schedule=constant)
    return optimizer
