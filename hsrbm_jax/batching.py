"""Every loop over blocks of rows, and the block sizes that they use."""

import dataclasses
import enum
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from hsrbm_jax.cases import Cases
from hsrbm_jax.dispatch import is_cpu_backend, is_eager, jit_entry_point
from hsrbm_jax.host import get_device_dtype, map_on_cores, read_rows
from hsrbm_jax.numerics import ceil_divide, round_up_to_power_of_two
from hsrbm_jax.transforms import Transform

_XLA_ALIGNMENT = 64
_REDUCTION_GROUP_COUNT = 16  # not the core count, so that every machine adds in the same order
_MIN_SCANNED_ROWS = 256


class BlockSize(enum.Enum):
    """The purpose of a block, which determines its element count in `BLOCK_ELEMENTS`."""

    CSV_TEXT = "formatted as CSV text in one call"
    RECONSTRUCTION = "updated once per unit by the MDT curve; fits a core's cache"
    FEATURES = "multiplied and activated by NumPy on one thread; fits a core's cache"
    RANGE_SAMPLE = "sampled to compare new data with the training range"
    ENUMERATION = "states and activations of one step of the exact partition function"
    TYPE_SAMPLE = "sampled to infer the unit type"
    SPARSE_PRODUCT = "multiplications in one thread's sparse matrix product"
    HOST = "copied or scanned by NumPy; fits the CPU's last-level cache"
    DEVICE = "processed by one compiled call"
    PADDED = "the largest data set that is padded to a recurring shape"
    DENSE = "the largest streamed data set that is loaded as one array"
    MATERIALIZED = "the largest transformed data set that is kept in memory"


BLOCK_ELEMENTS = {
    BlockSize.CSV_TEXT: 2**16,
    BlockSize.RECONSTRUCTION: 2**16,
    BlockSize.FEATURES: 2**18,
    BlockSize.RANGE_SAMPLE: 2**18,
    BlockSize.ENUMERATION: 2**20,
    BlockSize.TYPE_SAMPLE: 2**21,
    BlockSize.SPARSE_PRODUCT: 2**22,
    BlockSize.HOST: 2**21,
    BlockSize.DEVICE: 2**23,
    BlockSize.PADDED: 2**24,
    BlockSize.DENSE: 2**26,
    BlockSize.MATERIALIZED: 2**27,
}

compute_batch_values = jit_entry_point(Cases.values)


def count_block_rows(row_width: int, size: BlockSize) -> int:
    """The rows of `row_width` elements that fit in one block; at least 1."""
    return max(1, BLOCK_ELEMENTS[size] // max(1, row_width))


def split_rows(row_count: int, max_rows: int) -> list[slice]:
    """Consecutive slices of `max_rows` rows. The last may be shorter."""
    return [slice(start, min(start + max_rows, row_count)) for start in range(0, row_count, max_rows)]


def split_matrix(matrix: Any, max_rows: int | None = None) -> list[slice]:
    """Slices that cover the rows of a dense, sparse or streamed matrix, by default in host blocks."""
    return split_rows(matrix.shape[0], max_rows or count_block_rows(math.prod(matrix.shape[1:]), BlockSize.HOST))


def reduce_rows(function: Callable[[np.ndarray], np.ndarray], combine: np.ufunc, matrix: Any) -> np.ndarray:
    """Combines `function` of each dense block of `matrix`, in a fixed order and in constant memory."""

    def reduce_group(group: list[slice]) -> np.ndarray:
        return functools.reduce(combine, (function(read_rows(matrix, rows)) for rows in group))

    blocks = split_matrix(matrix)
    groups = [blocks[first::_REDUCTION_GROUP_COUNT] for first in range(min(_REDUCTION_GROUP_COUNT, len(blocks)))]
    return functools.reduce(combine, map_on_cores(reduce_group, groups))


def copy_aligned(array: Any, row_count: int | None = None, dtype: Any = None) -> Shaped[np.ndarray, "rows ..."]:
    """A writable copy that the CPU back end uses without copying, padded with zeros to `row_count` rows."""
    source = np.asarray(array)
    shape, dtype = (row_count or len(source), *source.shape[1:]), np.dtype(dtype or source.dtype)
    byte_count = math.prod(shape) * dtype.itemsize
    memory = (np.zeros if shape[0] > len(source) else np.empty)(byte_count + _XLA_ALIGNMENT, np.uint8)
    copy = np.ndarray(shape, dtype, memory, offset=-memory.ctypes.data % _XLA_ALIGNMENT)
    map_on_cores(lambda block: np.copyto(copy[block], source[block], "unsafe"), split_matrix(source))
    return copy


def pad_rows(examples: Cases, row_count: int) -> Cases:
    """Pads the inputs, targets and row indices with zeros to `row_count` rows, on the host."""
    if len(examples) == row_count and isinstance(examples.inputs, jax.Array):
        return examples
    inputs = copy_aligned(examples.inputs, row_count, get_device_dtype(examples.inputs.dtype))
    targets, row_indices = (
        None if array is None else copy_aligned(array, row_count) for array in (examples.targets, examples.row_indices)
    )
    return dataclasses.replace(examples, inputs=inputs, targets=targets, row_indices=row_indices)


def _choose_block_size(examples: Cases) -> BlockSize:
    is_copied_to_cpu = is_cpu_backend() and not isinstance(examples.inputs, jax.Array) and is_eager()
    return BlockSize.HOST if is_copied_to_cpu else BlockSize.DEVICE


def iterate_chunks(examples: Cases, row_width: int = 0) -> Iterator[Cases]:
    """Consecutive chunks that fit in a block when each row grows to `row_width` elements."""
    row_count = len(examples)
    min_count = ceil_divide(row_count, count_block_rows(max(row_width, examples.width), _choose_block_size(examples)))
    # Equal chunks compile once, so prefer a chunk count that divides the row count.
    chunk_count = next((count for count in range(min_count, 2 * min_count) if row_count % count == 0), min_count)
    return map(examples.take, split_rows(row_count, ceil_divide(row_count, chunk_count)))


def _transform_inputs(examples: Cases, transform: Transform) -> Cases:
    return dataclasses.replace(examples, targets=None, weights=None, mesh=None).append_transform(transform)


def map_rows(transform: Transform, examples: Cases, row_width: int = 0) -> Any:
    """`transform` of every row, computed in chunks. `row_width` is its widest intermediate result."""
    chunks = iterate_chunks(_transform_inputs(examples, transform), max(row_width, examples.width))
    results = list(map(compute_batch_values, chunks))
    return results[0] if len(results) == 1 else jnp.concatenate(results)


def map_rows_to_host(transform: Transform, examples: Cases, row_width: int = 0) -> np.ndarray:
    """`map_rows` into a NumPy array. Blocks are padded to a few shapes, so a new row count seldom compiles."""
    mapped, row_width = _transform_inputs(examples, transform), max(row_width, examples.inputs.shape[1])
    max_rows = round_up_to_power_of_two(count_block_rows(2 * row_width, _choose_block_size(examples)))

    def compute_block(block: slice) -> np.ndarray:
        rows = mapped.take(block)
        # XLA's kernel for one row is slow.
        padded_count = max(round_up_to_power_of_two(len(rows)), min(block.start, max_rows // 4), 2)
        return np.asarray(compute_batch_values(pad_rows(rows, padded_count)))[: len(rows)]

    first, *others = split_rows(len(examples), max_rows)
    values = compute_block(first)
    result = np.empty((len(examples), *values.shape[1:]), values.dtype)
    result[first] = values
    map_on_cores(lambda block: np.copyto(result[block], compute_block(block)), others)
    return result


def materialize_transform(examples: Cases, transform: Transform) -> Cases:
    """Appends `transform`, and stores its results as the inputs unless they are streamed or too large."""
    mapped = examples.append_transform(transform)
    if examples.is_streamed or len(examples) * mapped.width > BLOCK_ELEMENTS[BlockSize.MATERIALIZED]:
        return mapped
    return dataclasses.replace(examples, inputs=map_rows(transform, examples), transforms=(), row_indices=None)


def map_traceable_rows(function: Callable[[Array], Array], examples: Cases) -> Float[Array, "rows outputs"]:
    """A row-wise function inside a compiled program. Above `BlockSize.DENSE`, rows are gathered in chunks."""
    row_count, width = len(examples), examples.width
    if row_count * width <= BLOCK_ELEMENTS[BlockSize.DENSE]:
        return function(examples.values())
    chunk_size = count_block_rows(width, BlockSize.DEVICE)
    indices = jnp.arange(ceil_divide(row_count, chunk_size) * chunk_size).reshape(-1, chunk_size) % row_count
    outputs = jax.lax.map(lambda rows: function(examples.take(rows).values()), indices)
    return outputs.reshape(indices.size, -1)[:row_count]


def scan_row_blocks(function: Callable[[Array], Array], rows: Float[Array, "rows columns"], row_width: int) -> Array:
    """A row-wise function inside a compiled program. On the CPU, blocks keep its intermediate results in the cache."""
    if not is_cpu_backend() or jax.export.is_symbolic_dim(rows.shape[0]):
        return function(rows)
    element_count, max_elements = len(rows) * row_width, BLOCK_ELEMENTS[BlockSize.DEVICE]
    if element_count < max_elements or 4 * row_width < rows.shape[1]:
        return function(rows)
    block_count = max(1, min(8 * element_count // max_elements, len(rows) // _MIN_SCANNED_ROWS))
    block_rows = ceil_divide(len(rows), block_count)

    def fill_block(index: Array, result: Array) -> Array:
        # Dynamic slices are clamped, so the last block overlaps the previous one.
        block = jax.lax.dynamic_slice_in_dim(rows, index * block_rows, block_rows)
        return jax.lax.dynamic_update_slice_in_dim(result, function(block), index * block_rows, 0)

    return jax.lax.fori_loop(0, block_count, fill_block, jnp.empty_like(jax.eval_shape(function, rows)))


def sum_row_blocks(function: Callable[..., Array], matrices: Sequence[Array], size: BlockSize) -> Array:
    """Sums `function(row_mask, *blocks)` over equal blocks inside a compiled program. Padding rows have mask 0."""
    row_count, row_width = matrices[0].shape
    block_rows = ceil_divide(row_count, ceil_divide(row_count * row_width, BLOCK_ELEMENTS[size]))
    *blocks, row_masks = (
        jnp.pad(matrix, ((0, -row_count % block_rows), (0, 0))).reshape(-1, block_rows, matrix.shape[1])
        for matrix in (*matrices, jnp.ones((row_count, 1)))
    )
    return jax.lax.map(lambda block: function(block[-1][:, 0], *block[:-1]), (*blocks, row_masks)).sum(0)
