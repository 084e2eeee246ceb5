"""Applies convolutional layers to images of another size than the training images."""

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np

from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.data.image_preprocessing import resize_preprocessing, resize_schema
from hsrbm_jax.data.memory import require_memory
from hsrbm_jax.errors import InputError
from hsrbm_jax.models.couplings import Convolution
from hsrbm_jax.models.couplings.convolution import ImageShape, expand_image_shape, format_shape
from hsrbm_jax.models.network import Network, unroll

if TYPE_CHECKING:
    from hsrbm_jax.runs.trained import TrainedModel

_BYTES_PER_MAP_UNIT = 16


def _find_image_shape(dataset: Dataset, trained_shape: ImageShape) -> ImageShape:
    """The shape of `dataset`'s rows, or `trained_shape` if they do not determine one."""
    height, _, channels = trained_shape
    if height == 1:
        return 1, max(dataset.inputs.shape[1] // channels, 1), channels
    shape = expand_image_shape(dataset.image_shape or trained_shape)
    if shape[2] != channels:
        raise InputError(f"the model takes images with {channels} channels but the data have {shape[2]}")
    return shape


def _resize_network(network: Network, layer_count: int, shape: ImageShape) -> Network:
    """The first `layer_count` layers for images of `shape`, under an empty head."""
    layers, couplings = [], []
    for index, (units, coupling) in enumerate(zip(network.layers[:layer_count], network.couplings or ())):
        if not isinstance(coupling, Convolution):
            raise InputError(
                f"layer {index} is dense, so it takes only images of the training size; choose --layer={index - 1}"
            )
        couplings.append(resized := dataclasses.replace(coupling, image_shape=shape))
        layers.append(units.replace(pooled_shape=resized.pooled_shape))
        shape = *resized.pooled_shape, units.feature_count
    head = {"kernel": np.zeros((math.prod(shape), 1), np.float32), "bias": np.zeros(1, np.float32)}
    return Network(tuple(layers), network.kernels[:layer_count], head, couplings=tuple(couplings))  # type: ignore[arg-type]


def resize_model(model: "TrainedModel", dataset: Dataset, layer: int) -> "TrainedModel":
    """A model whose hidden layer `layer` encodes `dataset`: `model` itself, unless the images have another size."""
    if (convolution := model.convolution) is None:
        return model
    if (shape := _find_image_shape(dataset, convolution.image_shape)) == convolution.image_shape:
        return model
    network = model.network if model.finetuned and model.network else unroll(model.stack, 1)
    network = _resize_network(network, layer + 1, shape)
    map_bytes = _BYTES_PER_MAP_UNIT * max(units.size for units in network.layers)
    output_bytes = 4 * len(dataset) * network.layers[-1].output_size
    require_memory(map_bytes + output_bytes, f"encoding {len(dataset):,} images of {format_shape(shape[:2])}")
    return dataclasses.replace(
        model,
        preprocessing=resize_preprocessing(model.preprocessing, shape),  # type: ignore[arg-type]
        schema=resize_schema(dataclasses.replace(model.schema, allows_missing=None), shape),
        stack=(),
        network=network,
        finetuned=True,
    )
