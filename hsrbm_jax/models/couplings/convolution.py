"""The convolutional coupling, for images and one-dimensional signals."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hsrbm_jax.bounds import POSITIVE_INTEGER, require_bounds
from hsrbm_jax.errors import InputError
from hsrbm_jax.models.couplings.base import Coupling
from hsrbm_jax.models.units import States
from hsrbm_jax.numerics import ceil_divide

type ImageShape = tuple[int, int, int]
type Kernel = Float[Array, "height width channels filters"]
type Images = Float[Array, "rows height width channels"]

_TILE_WIDTH = 4


def _convolve_natively(kernel: Kernel, images: Images) -> Images:
    return jax.lax.conv_general_dilated(images, kernel, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC"))


@jax.custom_jvp
def _multiply_patches(patches: Float[Array, "rows tiles inputs"], matrix: Float[Array, "inputs outputs"]) -> Array:
    return (patches.reshape(-1, len(matrix)) @ matrix).reshape(*patches.shape[:2], -1)


@_multiply_patches.defjvp
def _differentiate_product(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (patches, matrix), (patch_tangent, matrix_tangent) = primals, tangents
    tangent = _multiply_patches.fun(patch_tangent, matrix)
    if patches.shape[1] < len(matrix):
        return _multiply_patches(*primals), tangent + _multiply_patches.fun(patches, matrix_tangent)
    # In reverse mode this is a product for each image and then their sum, which takes half the time of one product.
    copies = jax.lax.optimization_barrier(jnp.broadcast_to(matrix_tangent, (len(patches), *matrix.shape)))
    return _multiply_patches(*primals), tangent + patches @ copies


def _convolve_patches(kernel: Kernel, images: Images) -> Images:
    """One matrix product. Inside a loop, XLA's CPU convolution has gradients that are 20 times slower.

    A patch covers a tile of adjacent outputs, so that there are fewer patches to copy and the product is wider.
    """
    (filter_height, filter_width, channels, filter_count), (row_count, height, width, _) = kernel.shape, images.shape
    map_height, map_width = height - filter_height + 1, width - filter_width + 1
    tile_width = min(max(_TILE_WIDTH, filter_width // 4), filter_width, map_width)
    patch_width = filter_width + tile_width - 1
    tile_count, patch_tile_count = ceil_divide(map_width, tile_width), ceil_divide(patch_width, tile_width)
    padding = (tile_count + patch_tile_count - 1) * tile_width - width
    tiles = jnp.pad(images, ((0, 0), (0, 0), (0, padding), (0, 0))).reshape(
        row_count, height, -1, tile_width * channels
    )
    lines = jnp.concatenate([tiles[:, :, left : left + tile_count] for left in range(patch_tile_count)], -1)
    lines = lines[..., : patch_width * channels]
    patches = jnp.concatenate([lines[:, top : top + map_height] for top in range(filter_height)], -1)
    shifted = [jnp.pad(kernel, ((0, 0), (left, tile_width - 1 - left), (0, 0), (0, 0))) for left in range(tile_width)]
    matrix = jnp.concatenate(shifted, -1).reshape(-1, tile_width * filter_count)
    maps = _multiply_patches(patches.reshape(row_count, map_height * tile_count, -1), matrix)
    return maps.reshape(row_count, map_height, -1, filter_count)[:, :, :map_width]


@jax.jit  # traced once for all uses in a program
def convolve_images(kernel: Kernel, images: Images) -> Images:
    """The inner product of each filter with `images` at every position where it fits."""
    return jax.lax.platform_dependent(kernel, images, cpu=_convolve_patches, default=_convolve_natively)


def expand_image_shape(shape: Sequence[int]) -> ImageShape:
    """Converts (length,), (height, width) or (height, width, channels) to the last. A signal has height 1."""
    if not 1 <= len(shape) <= 3:
        raise InputError(f"image_shape must be (length,), (height, width) or (height, width, channels), not {shape}")
    for size in shape:
        require_bounds(POSITIVE_INTEGER, image_shape=size)
    height, width, channels = (1, *shape, 1) if len(shape) == 1 else (*shape, 1)[:3]
    return int(height), int(width), int(channels)


def format_shape(shape: Sequence[int]) -> str:
    return " × ".join(map(str, shape))


@dataclasses.dataclass(frozen=True)
class Convolution(Coupling):
    """Applies each filter at every position of an image. The weights have shape (height, width, channels, filters).

    Both layers are flattened from (height, width, channels). The image is padded with zeros at the bottom and on the
    right, until the feature maps consist of whole pooling blocks.

    Attributes:
        image_shape: The (height, width, channels) of the lower layer. A signal has height 1.
        filter_shape: The (height, width) of a filter.
        pool_shape: The (height, width) of a pooling block of the upper layer.
    """

    image_shape: ImageShape
    filter_shape: tuple[int, int]
    pool_shape: tuple[int, int] = (1, 1)

    def __post_init__(self) -> None:
        if any(size > limit for size, limit in zip(self.filter_shape, self.image_shape)):
            sizes = format_shape(self.filter_shape), format_shape(self.image_shape[:2])
            raise InputError("a filter of {} is larger than its input of {}".format(*sizes))

    @classmethod
    def from_sizes(cls, image_shape: Sequence[int], filter_size: int, pool_size: int = 1) -> Self:
        """Creates a convolution with square filters and blocks, or for a signal with ones of height 1.

        Args:
            image_shape: (length,), (height, width) or (height, width, channels).
            filter_size: The side of a filter.
            pool_size: The side of a pooling block. A block is at most as large as a feature map.

        Returns:
            The coupling.

        Raises:
            InputError: If a size is not a positive integer, or the filter is larger than the image.
        """
        require_bounds(POSITIVE_INTEGER, filter_size=filter_size, pool_size=pool_size)
        height, width, channels = expand_image_shape(image_shape)
        filter_height = 1 if height == 1 else filter_size
        pool_shape = min(pool_size, height - filter_height + 1), min(pool_size, width - filter_size + 1)
        return cls((height, width, channels), (filter_height, filter_size), pool_shape)

    @property
    def pooled_shape(self) -> tuple[int, int]:
        """The number of pooling blocks along each axis."""
        sizes = zip(self.image_shape, self.filter_shape, self.pool_shape)
        height, width = (ceil_divide(image - kernel + 1, pool) for image, kernel, pool in sizes)
        return height, width

    @property
    def map_shape(self) -> tuple[int, int]:
        """The (height, width) of a feature map before pooling."""
        return self.pooled_shape[0] * self.pool_shape[0], self.pooled_shape[1] * self.pool_shape[1]

    def get_lower_size(self, weights: Kernel) -> int:
        return math.prod(self.image_shape)

    def count_products(self, weights: Kernel) -> int:
        return math.prod(self.map_shape) * weights.size

    def project_up(self, weights: Kernel, below: States) -> States:
        sizes = zip(self.map_shape, self.filter_shape, self.image_shape)
        padding = [(0, map_size + filter_size - 1 - image_size) for map_size, filter_size, image_size in sizes]
        images = jnp.asarray(below, weights.dtype).reshape(-1, *self.image_shape)
        maps = convolve_images(weights, jnp.pad(images, ((0, 0), *padding, (0, 0))))
        return maps.reshape(-1, math.prod(maps.shape[1:]))

    def get_filters(self, weights: Kernel) -> Kernel:
        return weights
