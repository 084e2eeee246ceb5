"""The preprocessing and the defaults of a run with `--filter_size`."""

import dataclasses
import math
from typing import Any

from hsrbm_jax.data.dataset import Dataset, Schema
from hsrbm_jax.data.image_preprocessing import fit_image_preprocessing
from hsrbm_jax.data.schema import Preprocessing
from hsrbm_jax.errors import InputError
from hsrbm_jax.models.couplings import Convolution
from hsrbm_jax.models.couplings.convolution import ImageShape, expand_image_shape, format_shape
from hsrbm_jax.models.whitening import Whitening
from hsrbm_jax.runs.config import Config
from hsrbm_jax.training.convolution_defaults import choose_pool_sizes


def _choose_image_shape(config: Config, schema: Schema) -> ImageShape:
    if not (shape := config.image_shape or schema.image_shape):
        raise InputError(
            "--filter_size needs images, but the data have no image shape; "
            "set --image_shape to height,width[,channels], or to the length of a signal"
        )
    if math.prod(shape) != schema.width:
        raise InputError(f"--image_shape of {format_shape(shape)} does not match the data's {schema.width:,} columns")
    return expand_image_shape(shape)


def fit_convolution_preprocessing(
    config: Config, train: Dataset, schema: Schema, visible: str
) -> tuple[Schema, Preprocessing]:
    """The schema and the preprocessing for a convolution of `train`. By default, real-valued images are whitened."""
    if visible in ("mixed", "categorical"):
        raise InputError(
            f"--filter_size needs pixels, but the data get {visible} units; "
            "for numbers, set --visible to bernoulli, binomial or gaussian"
        )
    shape = _choose_image_shape(config, schema)
    is_signal = shape[0] == 1
    if train.image_shape and not is_signal and expand_image_shape(train.image_shape) != shape:
        shapes = format_shape(config.image_shape), format_shape(train.image_shape)
        raise InputError("--image_shape of {} differs from the data's own, {}".format(*shapes))
    can_whiten = visible == "gaussian" and not schema.allows_missing
    if config.whiten and not can_whiten:
        raise InputError("--whiten needs --visible=gaussian, and images without missing values")
    whiten = can_whiten and not is_signal if config.whiten is None else config.whiten
    return fit_image_preprocessing(train.inputs, schema, visible, shape, whiten)


def resolve_geometry(
    config: Config, train: Dataset, schema: Schema, preprocessing: Preprocessing, has_labels: bool
) -> Config:
    """`config` with its image shape, pool sizes and whitening, if it has a convolution."""
    if not config.filter_size:
        return config
    config = dataclasses.replace(
        config, image_shape=config.image_shape or train.image_shape or schema.image_shape or ()
    )
    shape = _choose_image_shape(config, schema)
    values: dict[str, Any] = {
        "pool_size": config.pool_size or choose_pool_sizes(shape, config.filter_size, has_labels),
        "whiten": isinstance(preprocessing, Whitening),
    }
    return dataclasses.replace(config, **values)


def list_convolutions(config: Config) -> list[Convolution]:
    """The coupling of each convolutional layer, after `resolve_geometry`."""
    convolutions, shape = [], config.image_shape
    for filter_count, filter_size, pool_size in zip(config.hidden, config.filter_size, config.pool_size):
        convolutions.append(Convolution.from_sizes(shape, filter_size, pool_size))
        shape = *convolutions[-1].pooled_shape, filter_count
    return convolutions
