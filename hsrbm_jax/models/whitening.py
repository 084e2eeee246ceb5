"""The whitening of natural images, which removes the correlations between adjacent pixels."""

import math

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.scipy import fft
from jaxtyping import Array, Float

from hsrbm_jax.models.couplings.convolution import ImageShape
from hsrbm_jax.models.units import States
from hsrbm_jax.numerics import static_field, with_full_precision
from hsrbm_jax.transforms import Scaling

KNOT_COUNT = 16


def locate_frequencies(height: int, width: int) -> Float[np.ndarray, "height width"]:
    """The fractional knot index of each cosine coefficient. Knots are densest at low frequencies."""
    radii = np.hypot(np.arange(height)[:, None] / height, np.arange(width)[None] / width)
    return (KNOT_COUNT - 1) * np.sqrt(radii / math.sqrt(2))


class Whitening(struct.PyTreeNode):
    """An invertible, isotropic filter that flattens the power spectrum of images of any size.

    It standardises each channel, and multiplies the discrete cosine transform of each colour component by a gain.

    Attributes:
        scaling: The standardisation of the channels.
        basis: The principal components of the channels, as columns.
        gains: Each component's gain at 16 spatial frequencies, between which it is interpolated.
        image_shape: The (height, width, channels) of a row.
    """

    scaling: Scaling
    basis: Float[Array | np.ndarray, "channels components"]
    gains: Float[Array | np.ndarray, "components knots"]
    image_shape: ImageShape = static_field()

    def _interpolate_gains(self) -> Float[Array, "height width components"]:
        positions = locate_frequencies(*self.image_shape[:2])
        return jnp.stack([jnp.interp(positions, jnp.arange(KNOT_COUNT), gains) for gains in self.gains], -1)

    @with_full_precision
    def _filter_images(self, pixels: Array, gains: Array) -> Float[Array, "pixels channels"]:
        components = (pixels @ self.basis).reshape(-1, *self.image_shape)
        spectra = fft.dctn(components, axes=(1, 2), norm="ortho") * gains[None]
        return fft.idctn(spectra, axes=(1, 2), norm="ortho").reshape(pixels.shape) @ self.basis.T

    def __call__(self, raw: States) -> States:
        pixels = self.scaling(raw.reshape(-1, self.image_shape[2]))
        return self._filter_images(pixels, self._interpolate_gains()).reshape(raw.shape)

    def restore(self, whitened: States) -> States:
        """Inverts the transform.

        Args:
            whitened: Transformed rows.

        Returns:
            Flattened images on the scale of the training data.
        """
        pixels = self._filter_images(whitened.reshape(-1, self.image_shape[2]), 1 / self._interpolate_gains())
        return self.scaling.restore(pixels).reshape(whitened.shape)

    @property
    def log_jacobian(self) -> Float[Array, ""]:
        """The logarithm of the transform's determinant."""
        return jnp.log(self._interpolate_gains() / self.scaling.scale[None, None]).sum()
