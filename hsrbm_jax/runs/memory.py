"""The accelerator memory that a run needs, and which of its splits must be streamed to stay within it."""

import dataclasses
import math

import jax
import numpy as np
from jax.sharding import Mesh

from hsrbm_jax.cases import Cases
from hsrbm_jax.data.splits import Splits
from hsrbm_jax.host import get_device_dtype
from hsrbm_jax.placement import put_on_device
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.convolutions import list_convolutions


def get_device_memory() -> int | None:
    """An accelerator's memory in bytes, or None on the CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def estimate_training_bytes(config: Config, train: Cases) -> int:
    """The approximate memory for training one model, excluding the data."""
    sizes, input_sizes = [train.width, *config.hidden], [train.width, *config.hidden]
    for index, (convolution, filter_count) in enumerate(zip(list_convolutions(config), config.hidden)):
        sizes[index + 1] = filter_count * math.prod(convolution.map_shape)
        input_sizes[index] = math.prod(convolution.filter_shape) * convolution.image_shape[2]
        input_sizes[index + 1] = filter_count * math.prod(convolution.pooled_shape)
    layers = [config.resolve_layer(index) for index in range(len(config.hidden))]
    replica_count = max(layer.replicas if layer.sampler in ("pt", "ptt") else 1 for layer in layers)
    row_count = min(config.batch_size, len(train))
    weight_count = sum(below * above for below, above in zip(input_sizes, config.hidden))
    has_reference_models = any(layer.sampler == "ptt" for layer in layers)
    copy_count = 8 + 2 * config.snapshots + (3 * replica_count if has_reference_models else 0)
    state_count = (row_count + max(layer.chains or row_count for layer in layers) * replica_count) * sum(sizes)
    return 4 * (copy_count * weight_count + 3 * max(config.hidden) ** 2 + 6 * state_count)


def _get_distinct_splits(splits: Splits) -> dict[int, Cases]:
    return {id(examples): examples for examples in splits if examples is not None}


def count_device_bytes(examples: Cases) -> int:
    """The device memory that a split's inputs occupy."""
    return 0 if examples.is_streamed else examples.inputs.size * get_device_dtype(examples.inputs.dtype).itemsize


def stream_large_splits(splits: Splits, reserved_bytes: int = 0) -> Splits:
    """Marks splits as streamed, the largest first, until the rest fit on an accelerator beside `reserved_bytes`."""
    if (memory := get_device_memory()) is None:
        return splits
    distinct = _get_distinct_splits(splits)
    # Half of the memory is reserved for activations and for the vectorised points of a sweep.
    excess_bytes = sum(map(count_device_bytes, distinct.values())) - min(memory // 2, memory - reserved_bytes)
    for key, examples in sorted(distinct.items(), key=lambda item: -count_device_bytes(item[1])):
        if excess_bytes > 0 and not examples.is_streamed:
            excess_bytes -= count_device_bytes(examples)
            distinct[key] = dataclasses.replace(examples, inputs=np.asarray(examples.inputs).view(np.memmap))
    return Splits(*(distinct.get(id(examples)) for examples in splits))  # type: ignore[arg-type]


def put_splits_on_device(splits: Splits, mesh: Mesh | None = None) -> Splits:
    """Transfers each distinct split to the device, unless it must be streamed."""
    splits = stream_large_splits(splits)
    transferred = {
        key: put_on_device(dataclasses.replace(examples, mesh=mesh))
        for key, examples in _get_distinct_splits(splits).items()
    }
    return Splits(*(transferred.get(id(examples)) for examples in splits))  # type: ignore[arg-type]
