"""The passes between a convolutional RBM's visible units and its pooling units, in bounded memory."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array

from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.units import MaxPooled, States, Units
from hsrbm_jax.numerics import ceil_divide

_MAX_BLOCK_ELEMENTS = 2**22
_MIN_SAMPLE_ROWS = 16
UNPOOLING_ROUNDS = 20


def is_convolutional(machine: Machine) -> bool:
    """Whether the first hidden layer consists of feature maps."""
    return isinstance(machine.layers[1], MaxPooled)


def limit_row_count(machines: Sequence[Machine], row_count: int) -> int:
    """Reduces the size of a sample for statistics, if the feature maps of that many rows would be large."""
    sizes = [machine.sizes[1] for machine in machines if is_convolutional(machine)]
    return min([row_count, *(max(_MAX_BLOCK_ELEMENTS // size, _MIN_SAMPLE_ROWS) for size in sizes)])


def map_image_blocks(function: Callable[[States], States], units: Units, below: States) -> States:
    """A row-wise function of `below`. If `units` are feature maps, which are large, it sees few rows at a time."""
    row_count = below.shape[0]
    has_feature_maps = isinstance(units, MaxPooled) and not jax.export.is_symbolic_dim(row_count)
    if not has_feature_maps or row_count * units.size <= _MAX_BLOCK_ELEMENTS:
        return function(below)
    block_rows = ceil_divide(row_count, ceil_divide(row_count * units.size, _MAX_BLOCK_ELEMENTS))
    blocks = jnp.pad(below, ((0, -row_count % block_rows), (0, 0))).reshape(-1, block_rows, below.shape[1])
    results = jax.lax.map(function, blocks)
    return results.reshape(-1, results.shape[-1])[:row_count]


def compute_layer_outputs(units: Units, compute_inputs: Callable[[States], States], below: States) -> States:
    """The means of `units`, or of their pooling units."""
    return map_image_blocks(lambda block: units.compute_outputs(compute_inputs(block)), units, below)


def unpool_means(machine: Machine, outputs: States) -> States:
    """The mean-field means of the feature maps, given the means of the pooling units and no visible values."""
    visible, hidden = machine.layers[:2]
    assert isinstance(hidden, MaxPooled)
    totals = hidden.repeat_outputs(outputs)

    def update_means(_: Array, means: States) -> States:
        inputs = machine.compute_input_from_below(1, visible.mean(machine.compute_input_from_above(0, means)))
        return totals * hidden.mean(hidden.clamp_outputs(inputs, jnp.ones_like(outputs)))

    return jax.lax.fori_loop(0, UNPOOLING_ROUNDS * (hidden.block_size > 1), update_means, totals / hidden.block_size)
