"""Row-wise maps from stored values to the states of visible units."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float

from hsrbm_jax.numerics import static_field

type Transform = Callable[[Float[Array, "rows inputs"]], Float[Array, "rows outputs"]]


def takes_row_indices[Function](function: Function) -> Function:
    """Marks a random transform. `Cases` passes it `row_indices`, so that its draws do not depend on the chunks."""
    function.takes_row_indices = True  # type: ignore[attr-defined]
    return function


def needs_row_indices(transform: Transform) -> bool:
    return hasattr(getattr(transform, "func", transform), "takes_row_indices")


class Scaling(struct.PyTreeNode):
    """The transform (raw − offset) / scale, optionally clipped.

    Attributes:
        offset: The value subtracted from each column.
        scale: The divisor of each column.
        bounds: The minimum and maximum of the result, or None for no clipping.
    """

    offset: Float[Array | np.ndarray, "columns"]
    scale: Float[Array | np.ndarray, "columns"]
    bounds: tuple[float, float] | None = static_field(default=None)

    def __call__(self, raw: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
        scaled = (raw - self.offset[None]) * (1 / self.scale)[None]
        return scaled if self.bounds is None else scaled.clip(*self.bounds)

    def restore(self, scaled: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
        """Inverts the transform, except for clipping.

        Args:
            scaled: Transformed rows.

        Returns:
            scaled · scale + offset.
        """
        return scaled * self.scale[None] + self.offset[None]


class OneHot(struct.PyTreeNode):
    """The transform that expands each column of category indices into indicator columns, and NaN into NaN.

    Attributes:
        categories: The number of categories. Indices are from 0 to `categories` − 1.
    """

    categories: int = static_field()

    def __call__(self, codes: Float[Array, "rows sites"]) -> Float[Array, "rows units"]:
        indicators = jax.nn.one_hot(codes.astype(jnp.int32), self.categories)
        return jnp.where(jnp.isnan(codes)[..., None], jnp.nan, indicators).reshape(len(codes), -1)

    def restore(self, indicators: Float[Array, "rows units"]) -> Float[Array, "rows sites"]:
        """Inverts the transform.

        Args:
            indicators: Indicators or probabilities, with `categories` columns per site.

        Returns:
            The most probable category index of each site, as float32.
        """
        return indicators.reshape(len(indicators), -1, self.categories).argmax(-1).astype(jnp.float32)
