"""The preprocessing for a convolution, which is the same at every position of an image."""

import dataclasses
from typing import Any

import jax
import numpy as np
import scipy.fft
from jaxtyping import ArrayLike, Float, Shaped

from hsrbm_jax.batching import BlockSize, count_block_rows
from hsrbm_jax.data.dataset import Schema, convert_arrays, require_finite
from hsrbm_jax.data.scaling import choose_shift, fit_scaling
from hsrbm_jax.host import choose_row_indices, read_rows, subtract_shift
from hsrbm_jax.models.couplings.convolution import ImageShape, expand_image_shape
from hsrbm_jax.models.whitening import KNOT_COUNT, Whitening, locate_frequencies
from hsrbm_jax.transforms import Scaling

_MIN_SAMPLE_ROWS = 32
_NOISE_POWER = 0.03  # relative to a channel's variance; it limits the gain of frequencies that hold only noise


def _repeat_channels(values: tuple[float, ...] | None, shape: ImageShape) -> tuple[float, ...] | None:
    return values and values[: shape[2]] * (shape[0] * shape[1])


def resize_schema(schema: Schema, shape: ImageShape) -> Schema:
    """`schema` for images of `shape`, with the ranges and shifts of its first pixel at every position."""
    is_picture = shape[0] > 1 and shape[2] in (1, 3)
    width = shape[0] * shape[1] * shape[2]
    return dataclasses.replace(
        schema,
        width=width,
        columns=schema.columns if width == schema.width else None,
        image_shape=shape[: 2 if shape[2] == 1 else 3] if is_picture else None,
        column_minima=_repeat_channels(schema.column_minima, shape),
        column_maxima=_repeat_channels(schema.column_maxima, shape),
        input_shift=_repeat_channels(schema.input_shift, shape),
    )


def resize_preprocessing(preprocessing: Scaling | Whitening, shape: ImageShape) -> Scaling | Whitening:
    """`preprocessing` for images of `shape`."""
    if isinstance(preprocessing, Whitening):
        return dataclasses.replace(preprocessing, image_shape=shape)
    return jax.tree.map(lambda values: np.tile(np.asarray(values)[: shape[2]], shape[0] * shape[1]), preprocessing)


def _sample_pixels(inputs: Any, channels: int) -> Shaped[np.ndarray, "pixels channels"]:
    row_count = max(count_block_rows(inputs.shape[1], BlockSize.TYPE_SAMPLE), _MIN_SAMPLE_ROWS)
    return read_rows(inputs, choose_row_indices(inputs.shape[0], row_count)).reshape(-1, channels)


def _fit_gains(images: Float[np.ndarray, "rows height width channels"], scaling: Scaling) -> Whitening:
    _, height, width, channels = images.shape
    pixels = (images.reshape(-1, channels) - np.asarray(scaling.offset)) / np.asarray(scaling.scale)
    basis = np.linalg.eigh(pixels.T @ pixels)[1]
    spectra = scipy.fft.dctn((pixels @ basis).reshape(images.shape), axes=(1, 2), norm="ortho")
    powers, positions = np.square(spectra).mean(0).reshape(-1, channels).T, locate_frequencies(height, width).ravel()
    used_knots, bins, counts = np.unique(positions.round(), return_inverse=True, return_counts=True)
    knots = np.arange(KNOT_COUNT)
    binned_powers = [np.interp(knots, used_knots, np.bincount(bins, power) / counts) for power in powers]
    gains = (np.array(binned_powers) + _NOISE_POWER) ** -0.5
    variance = np.mean([power * np.interp(positions, knots, gain) ** 2 for power, gain in zip(powers, gains)])
    gains /= np.sqrt(variance or 1)
    return Whitening(scaling, basis.astype(np.float32), gains.astype(np.float32), (height, width, channels))


def fit_whitening(images: ArrayLike) -> Whitening:
    """Fits the whitening that `hsrbm train --filter_size` applies to real-valued images.

    Args:
        images: An array of shape (rows, length), (rows, height, width) or (rows, height, width, channels).

    Returns:
        A transform of flattened images, whose results have mean 0 and variance 1.

    Raises:
        InputError: If `images` has another number of axes, is empty, or is not finite.
    """
    require_finite(dataset := convert_arrays(np.asarray(images)))
    shape = expand_image_shape(np.shape(images)[1:])
    pixels = _sample_pixels(dataset.inputs, shape[2])
    return _fit_gains(pixels.astype(np.float64).reshape(-1, *shape), fit_scaling(pixels, "gaussian"))


def fit_image_preprocessing(
    inputs: Any, schema: Schema, visible: str, shape: ImageShape, whiten: bool
) -> tuple[Schema, Scaling | Whitening]:
    """`schema`, which has each column's range, with each channel's instead, and the matching preprocessing."""
    channels = shape[2]
    low = np.array(schema.column_minima).reshape(-1, channels).min(0)
    high = np.array(schema.column_maxima).reshape(-1, channels).max(0)
    shift = choose_shift(low, high)
    schema = dataclasses.replace(
        schema, column_minima=tuple(low.tolist()), column_maxima=tuple(high.tolist()), input_shift=shift
    )
    pixels = _sample_pixels(inputs, channels)
    scaling = fit_scaling(pixels, visible, shift, (low, high))
    if not whiten:
        return resize_schema(schema, shape), resize_preprocessing(scaling, shape)
    images = subtract_shift(pixels, shift).astype(np.float64).reshape(-1, *shape)
    return resize_schema(schema, shape), _fit_gains(images, scaling)
