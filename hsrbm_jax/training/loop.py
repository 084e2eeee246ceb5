"""The epoch loop that all training shares.

A `Phase` defines an update, and a `Loop` runs its epochs. `scan_epochs` does so in one compiled program; the commands
pass a loop that also shows progress and writes checkpoints. Both give the same result.
"""

import abc
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hsrbm_jax.batching import BLOCK_ELEMENTS, BlockSize, count_block_rows, pad_rows, split_rows
from hsrbm_jax.cases import Cases
from hsrbm_jax.dispatch import is_cpu_backend, is_eager, jit_with_trace_cache
from hsrbm_jax.numerics import Hyperparameter, cast_like, ceil_divide, round_up_to_power_of_two
from hsrbm_jax.placement import put_on_device
from hsrbm_jax.random_bits import draw_permutation, make_fast_key
from hsrbm_jax.subsampling import resample_rows
from hsrbm_jax.training.step import Metrics

MESH_AXIS = "devices"


class Phase(struct.PyTreeNode, abc.ABC):
    """`epochs` epochs of one type of update. `span` is the interval of the schedule's progress that they cover."""

    key: PRNGKeyArray
    span: tuple[Hyperparameter, Hyperparameter]
    epochs: int = struct.field(pytree_node=False)
    batch_size: int = struct.field(pytree_node=False)

    @property
    def can_stop_early(self) -> bool:
        """Whether `end_epoch` may report `stop` before the last epoch."""
        return False

    @abc.abstractmethod
    def step(self, key: PRNGKeyArray, state: Any, batch: Cases, progress: Hyperparameter) -> tuple[Any, Metrics]:
        """Returns the state after one update, and metrics to average over the epoch."""

    @abc.abstractmethod
    def end_epoch(self, key: PRNGKeyArray, state: Any, epoch: Int[Array, ""]) -> tuple[Any, Metrics]:
        """Returns the next epoch's state and this epoch's metrics. A loop may end on `diverged` or `stop` in those."""


class Loop(Protocol):
    """Runs a named phase from `state`, and returns the final state and each metric's value at every epoch."""

    def __call__(self, name: str, phase: Phase, state: Any, examples: Cases, /) -> tuple[Any, Metrics]: ...


class PaddedExamples(NamedTuple):
    """Examples whose rows from `row_count` onward are padding. With None, there is no padding."""

    examples: Cases
    row_count: Any = None


def compute_batch_shape(row_count: int, batch_size: int) -> tuple[int, int]:
    """The number of updates in an epoch, and the rows in each."""
    batch_row_count = min(batch_size, row_count)
    return ceil_divide(row_count, batch_row_count), batch_row_count


def _derive_epoch_keys(key: PRNGKeyArray, epoch: Array | int) -> PRNGKeyArray:
    """Keys for the shuffle, for the updates and for `end_epoch`."""
    return jax.random.split(jax.random.fold_in(make_fast_key(key), epoch), 3)


def _compute_progress(phase: Phase, epoch: Array | int, update_index: Array, update_count: Array | int) -> Array:
    start, end = phase.span
    return start + (end - start) * (epoch + (update_index + 0.5) / update_count) / phase.epochs


def shuffle_batches(
    key: PRNGKeyArray,
    row_count: int,
    batch_size: int,
    weights: Float[Array, "rows"] | None = None,
    unpadded_count: Int[Array, ""] | None = None,
) -> Int[Array, "updates rows"]:
    """Every row index in random order. The last batch is completed from the first, so all have the same size.

    `weights` resamples the rows in proportion. With `unpadded_count`, only the indices below it occur.
    """
    order_key, offset_key = jax.random.split(key)
    shape = compute_batch_shape(row_count, batch_size)
    order = draw_permutation(order_key, row_count if unpadded_count is None else unpadded_count, math.prod(shape))
    return resample_rows(order, weights, jax.random.uniform(offset_key)).reshape(shape)


@functools.partial(jit_with_trace_cache, static_argnames=("row_count", "batch_size"))
def _shuffle_epoch(
    key: PRNGKeyArray,
    epoch: Array | int,
    row_count: int,
    batch_size: int,
    weights: Array | None,
    unpadded_count: Array | None,
) -> Int[Array, "updates rows"]:
    return shuffle_batches(_derive_epoch_keys(key, epoch)[0], row_count, batch_size, weights, unpadded_count)


@jax.jit
def _derive_update_arguments(phase: Phase, epoch: Array, index: Array, count: Array) -> tuple[PRNGKeyArray, Array]:
    key = jax.random.fold_in(_derive_epoch_keys(phase.key, epoch)[1], index)
    return key, _compute_progress(phase, epoch, index, count)


def iterate_updates(phase: Phase, examples: Cases) -> Iterator[tuple[PRNGKeyArray, Cases, Float[Array, ""]]]:
    """Yields the key, batch and progress that `run_epoch` passes to each `phase.step`."""
    for epoch in range(phase.epochs):
        batches = np.asarray(_shuffle_epoch(phase.key, epoch, len(examples), phase.batch_size, examples.weights, None))
        for index, rows in enumerate(batches):
            key, progress = _derive_update_arguments(phase, epoch, index, len(batches))
            yield key, examples.take(rows), progress


def should_pad(examples: Cases, batch_size: int) -> bool:
    """Padding makes the update count a traced value, which an accelerator would send to the host at every update."""
    is_supported = examples.weights is None and examples.mesh is None and not examples.is_streamed
    return (
        is_supported
        and is_eager()
        and is_cpu_backend()
        and batch_size <= len(examples)
        and examples.inputs.size <= BLOCK_ELEMENTS[BlockSize.PADDED]
    )


def pad_examples(examples: Cases, batch_size: int) -> PaddedExamples:
    """Pads small data to a power of two of rows, so that cross-validation or a stream of chunks compiles once."""
    if not should_pad(examples, batch_size):
        return PaddedExamples(put_on_device(examples))
    return PaddedExamples(pad_rows(examples, round_up_to_power_of_two(len(examples))), np.int32(len(examples)))


def device_mesh(devices: Sequence[jax.Device] | None = None) -> Mesh:
    """Creates a one-dimensional mesh, over which `sweep` shards its points and `Cases(mesh=)` each batch's rows.

    Args:
        devices: The devices to use. By default, all devices of all hosts.

    Returns:
        A mesh with one automatic axis, named "devices".
    """
    return Mesh(np.array(devices or jax.devices()), (MESH_AXIS,), axis_types=(AxisType.Auto,))


def _constrain_sharding(tree: Any, mesh: Mesh | None, *axes: str) -> Any:
    """Shards the leading axis over the named mesh axis, or replicates if none is named."""
    return tree if mesh is None else jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, PartitionSpec(*axes)))


@jit_with_trace_cache
def _run_batches(
    phase: Phase,
    state: Any,
    data: PaddedExamples,
    rows: Int[Array | np.ndarray, "updates rows"],
    epoch: Array | int,
    first_update: Array | int,
    updates_per_epoch: Array | int,
) -> tuple[Any, Metrics]:
    """Returns the state after these updates, and their contribution to each metric's mean over the epoch."""
    key, (examples, unpadded_count) = _derive_epoch_keys(phase.key, epoch)[1], data
    update_count: Any = np.int32(len(rows))
    if unpadded_count is not None:
        update_count = updates_per_epoch = ceil_divide(unpadded_count, rows.shape[1])

    @functools.partial(jax.jit, inline=True)  # traced once for both of its uses
    def run_update(index: Array, state: Any) -> tuple[Any, Metrics]:
        update_index = first_update + index
        progress = _compute_progress(phase, epoch, update_index, updates_per_epoch)
        batch = examples.take(_constrain_sharding(rows[index], examples.mesh, MESH_AXIS))
        updated, metrics = phase.step(jax.random.fold_in(key, update_index), state, batch, progress)
        return cast_like(updated, state), metrics

    def accumulate_metrics(index: Array, carry: tuple[Any, Metrics]) -> tuple[Any, Metrics]:
        state, metrics = run_update(index, carry[0])
        return state, {name: total + metrics[name] / updates_per_epoch for name, total in carry[1].items()}

    zeros = jax.tree.map(jnp.zeros_like, run_update.eval_shape(jnp.int32(0), state)[1])
    result = jax.lax.fori_loop(np.int32(0), update_count, accumulate_metrics, (state, zeros))
    return _constrain_sharding(result, examples.mesh)


@jit_with_trace_cache
def _end_epoch(phase: Phase, state: Any, epoch: Array | int, chunk_metrics: list[Metrics]) -> tuple[Any, Metrics]:
    means = jax.tree.map(lambda *contributions: sum(contributions), *chunk_metrics)
    updated, metrics = phase.end_epoch(_derive_epoch_keys(phase.key, epoch)[2], state, jnp.asarray(epoch))
    return cast_like(updated, state), means | metrics


def run_epoch(phase: Phase, state: Any, data: PaddedExamples, epoch: Array | int) -> tuple[Any, Metrics]:
    """One pass over the examples. Streamed rows are read in chunks, in the same order as resident rows."""
    examples = data.examples
    rows = _shuffle_epoch(phase.key, epoch, len(examples), phase.batch_size, examples.weights, data.row_count)
    if not examples.is_streamed:
        state, metrics = _run_batches(phase, state, data, rows, epoch, 0, len(rows))
        return _end_epoch(phase, state, epoch, [metrics])
    chunk_metrics = []
    for updates in split_rows(len(rows), count_block_rows(rows.shape[1] * examples.inputs.shape[1], BlockSize.DEVICE)):
        indices = np.asarray(rows)[updates]
        chunk = PaddedExamples(examples.take(indices.ravel()))
        jax.block_until_ready(state)  # limits reading to one chunk ahead of the device
        positions = np.arange(indices.size).reshape(indices.shape)
        state, metrics = _run_batches(phase, state, chunk, positions, epoch, updates.start, len(rows))
        chunk_metrics.append(metrics)
    return _end_epoch(phase, state, epoch, chunk_metrics)


@jit_with_trace_cache
def _scan_epochs(phase: Phase, state: Any, data: PaddedExamples) -> tuple[Any, Metrics]:
    return jax.lax.scan(lambda state, epoch: run_epoch(phase, state, data, epoch), state, jnp.arange(phase.epochs))


def scan_epochs(name: str, phase: Phase, state: Any, examples: Cases) -> tuple[Any, Metrics]:
    """The pure `Loop`, which works under `jit` and `vmap`."""
    data = pad_examples(examples, phase.batch_size)
    if not examples.is_streamed:
        return _scan_epochs(phase, state, data)
    rows = []
    for epoch in range(phase.epochs):
        state, metrics = run_epoch(phase, state, data, epoch)
        rows.append(metrics)
    return state, jax.tree.map(lambda *values: jnp.stack(values), *rows)
