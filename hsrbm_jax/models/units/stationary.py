"""The real-valued visible units of a convolutional RBM."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hsrbm_jax.models.units.base import States
from hsrbm_jax.models.units.continuous import Gaussian
from hsrbm_jax.numerics import static_field


def _share_values(values: Float[Array, "units"], channels: int) -> Float[Array, "units"]:
    return jnp.tile(values.reshape(-1, channels).mean(0), len(values) // channels)


class StationaryGaussian(Gaussian):
    """Gaussian units with one variance for each channel of an image, so that a filter is the same at every position.

    Attributes:
        channels: The number of channels, which are the fastest axis of the units.
    """

    channels: int = static_field(default=1)

    def matching(self, states: States) -> Self:
        pixels = states.reshape(-1, self.channels)
        matched = Gaussian(pixels[0], pixels[0], self.log_floor[: self.channels]).matching(pixels)
        tiled = jax.tree.map(lambda values: jnp.tile(values, self.size // self.channels), matched)
        return dataclasses.replace(self, bias=tiled.bias, log_variance=tiled.log_variance, log_floor=tiled.log_floor)

    def constrain(self, updated: Self) -> Self:
        log_variance = jnp.maximum(_share_values(updated.log_variance, self.channels), self.log_floor)
        return dataclasses.replace(updated, log_variance=log_variance, log_floor=self.log_floor)


def share_variances(units: Gaussian, channels: int) -> StationaryGaussian:
    """Replaces each variance, and its floor, by the geometric mean over its channel."""
    log_floor = _share_values(jnp.broadcast_to(units.log_floor, units.bias.shape), channels)
    return StationaryGaussian(units.bias, _share_values(units.log_variance, channels), log_floor, channels)
