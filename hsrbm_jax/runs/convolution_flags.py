"""The defaults that `--filter_size` changes before any data are read. This module does not import JAX."""

from typing import Any

BATCH_SIZE = 16
FILTER_COUNT = 64


def add_convolution_defaults(given: dict[str, Any]) -> dict[str, Any]:
    """`given` with a filter count for each convolutional layer and a batch size, unless it has them."""
    if not (layer_count := len(given.get("filter_size", ()))) or given.get("init_from"):
        return given
    return {"hidden": (FILTER_COUNT // 2,) * (layer_count - 1) + (FILTER_COUNT,), "batch_size": BATCH_SIZE} | given
