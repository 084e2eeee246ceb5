"""Placement of rows and pytrees on devices."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.tree_util import Partial
from jaxtyping import Array, Float

from hsrbm_jax.batching import BLOCK_ELEMENTS, BlockSize, copy_aligned
from hsrbm_jax.cases import Cases, get_dense_rows
from hsrbm_jax.dispatch import is_cpu_backend
from hsrbm_jax.host import get_device_dtype


def shard_tree[Result](tree: Result, mesh: Mesh, *axes: str) -> Result:
    """Shards arrays that every host holds over the mesh `axes`, or replicates them if there are none."""
    sharding = NamedSharding(mesh, PartitionSpec(*axes))

    def shard_leaf(leaf: Any) -> Array:
        # `device_put` would send the full array to every other host for comparison.
        array = np.asarray(leaf)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return jax.tree.map(shard_leaf, tree) if mesh.is_multi_process else jax.device_put(tree, sharding)


# `Cases` casts its inputs to float32, so a row index is stored as two digits that stay exact.
_INDEX_BASE = 2**16


def load_rows(examples: Cases) -> Cases:
    """Reads streamed rows into a dense array."""
    return examples.take(slice(None)) if examples.is_streamed else examples


def make_traceable(examples: Cases) -> Cases:
    """The same rows as a valid `jit` argument. Streamed rows are loaded if few, and else read by a host callback."""
    source, width = examples.inputs, examples.inputs.shape[1]
    if not examples.is_streamed or len(examples) * width <= BLOCK_ELEMENTS[BlockSize.DENSE]:
        return load_rows(examples)

    def read_rows(digits: Float[Array, "rows 2"]) -> Float[np.ndarray, "rows width"]:
        high, low = np.asarray(digits).astype(np.int64).T
        return get_dense_rows(source, high * _INDEX_BASE + low).astype(np.float32, copy=False)

    def fetch_rows(digits: Float[Array, "rows 2"]) -> Float[Array, "rows width"]:
        result = jax.ShapeDtypeStruct((len(digits), width), jnp.float32)
        return jax.pure_callback(read_rows, result, digits, vmap_method="sequential")

    digits = np.stack(np.divmod(np.arange(len(examples), dtype=np.int32), _INDEX_BASE), axis=1)
    return dataclasses.replace(examples, inputs=digits, transforms=(Partial(fetch_rows), *examples.transforms))


def put_on_device(examples: Cases) -> Cases:
    """Moves the rows to the device, or to every device of their mesh, unless they are streamed."""
    if examples.is_streamed:
        return examples

    def put_leaf(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray):
            return leaf
        return jax.device_put(leaf) if examples.mesh is None else shard_tree(leaf, examples.mesh)

    inputs = examples.inputs
    if isinstance(inputs, np.ndarray):
        dtype = get_device_dtype(inputs.dtype)
        inputs = copy_aligned(inputs, dtype=dtype) if is_cpu_backend() else get_dense_rows(inputs, ...)
    return jax.tree.map(put_leaf, dataclasses.replace(examples, inputs=inputs))
