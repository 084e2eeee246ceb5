"""Vectorised hyperparameter sweeps, over any number of devices and hosts."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, PartitionSpec

from hsrbm_jax.errors import InputError
from hsrbm_jax.numerics import ceil_divide
from hsrbm_jax.placement import shard_tree
from hsrbm_jax.training.executable_cache import compile_cached
from hsrbm_jax.training.loop import MESH_AXIS, device_mesh

type Point = Mapping[str, Any]

_MAX_POINTS_PER_DEVICE = 1024
_WORKING_COPIES = 12


def grid(**axes: Sequence[Any]) -> list[Point]:
    """Builds the Cartesian product of parameter values.

    Args:
        **axes: Each parameter's values.

    Returns:
        One dict for each combination, for `sweep`. The last axis varies fastest.

    Examples:
        >>> grid(rate=[0.1, 0.2], seed=[0])
        [{'rate': 0.1, 'seed': 0}, {'rate': 0.2, 'seed': 0}]
    """
    return [dict(zip(axes, values)) for values in itertools.product(*axes.values())]


@dataclasses.dataclass(frozen=True)
class Range:
    """An interval of floats for `random_search`.

    Attributes:
        low: The lower bound.
        high: The upper bound.
        log: Whether values are log-uniform instead of uniform.
    """

    low: float
    high: float
    log: bool = False

    def interpolate(self, fraction: float) -> float:
        """Interpolates between `low` and `high`.

        Args:
            fraction: The position in the range, from 0 to 1.

        Returns:
            The value at `fraction`, on a logarithmic scale if `log` is set.

        Raises:
            InputError: If `log` is set and a bound is not positive.
        """
        if self.log and min(self.low, self.high) <= 0:
            raise InputError(f"a logarithmic range must be positive, not {self.low} to {self.high}")
        if self.log:
            return self.low * (self.high / self.low) ** fraction
        return self.low + fraction * (self.high - self.low)


def random_search(seed: int, count: int, /, **axes: Range | Sequence[Any]) -> list[Point]:
    """Draws random parameter values.

    Args:
        seed: The seed of NumPy's generator.
        count: The number of points.
        **axes: For each parameter, a `Range` or a sequence to choose from uniformly.

    Returns:
        `count` dicts, for `sweep`.

    Raises:
        InputError: If a logarithmic `Range` is not positive.
    """
    fractions = np.random.default_rng(seed).random((count, len(axes))).tolist()
    return [
        {
            name: axis.interpolate(fraction) if isinstance(axis, Range) else axis[int(fraction * len(axis))]
            for (name, axis), fraction in zip(axes.items(), row)
        }
        for row in fractions
    ]


def group_points(points: Sequence[Point], names: Collection[str]) -> dict[tuple, list[int]]:
    """The indices of the points, grouped by their values of `names`."""
    groups: dict[tuple, list[int]] = {}
    for index, point in enumerate(points):
        groups.setdefault(tuple((name, point[name]) for name in names), []).append(index)
    return groups


def choose_points_per_device(estimate_working_bytes: Callable[[], int]) -> int:
    """The number of points that fit in half of a device's memory. 1 on the CPU, where more only cause cache misses."""
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return int(np.clip(memory // 2 // max(estimate_working_bytes(), 1), 1, _MAX_POINTS_PER_DEVICE)) if memory else 1


def _stack_values(name: str, values: Any) -> np.ndarray:
    if name == "seed" and not 0 <= np.min(values) <= np.max(values) < 2**32:
        raise InputError("a seed must be from 0 to 2³² − 1")
    return np.array(values, np.uint32 if name == "seed" else np.float32)


def run_point_group(
    function: Callable[..., Any],
    points: Sequence[Point],
    shared: Sequence[Any],
    lanes: int | None = None,
    mesh: Mesh | None = None,
    requested_indices: Sequence[int] | None = None,
) -> Iterator[dict[int, Any]]:
    """Runs points that differ only in floats and the seed, in one program. Yields each chunk's results by index.

    Only `requested_indices` run, but all `points` determine which values are traced.
    """
    mesh, requested_indices = mesh or device_mesh(), requested_indices or range(len(points))
    varied = [name for name in points[0] if any(point[name] != points[0][name] for point in points)]
    fixed = {name: value for name, value in points[0].items() if name not in varied}

    def run_point(varied_values: Point, shared: Sequence[Any]) -> Any:
        return function({**fixed, **varied_values}, *shared)

    def estimate_working_bytes() -> int:
        result = jax.eval_shape(run_point, {name: _stack_values(name, points[0][name]) for name in varied}, shared)
        return _WORKING_COPIES * sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(result))

    # As few chunks as `lanes` allows, of nearly equal size.
    max_chunk_size = mesh.size * (lanes or choose_points_per_device(estimate_working_bytes))
    chunk_count = ceil_divide(len(requested_indices), max_chunk_size)
    points_per_device = ceil_divide(len(requested_indices), mesh.size * chunk_count)

    def run_block(columns: dict[str, Any], shared: Sequence[Any]) -> Any:
        if points_per_device == 1:  # matrix products are fastest without a batch axis
            result = run_point({name: column[0] for name, column in columns.items()}, shared)
            return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], result)
        return jax.vmap(run_point, (0, None), axis_size=points_per_device)(columns, shared)

    sharded, replicated = PartitionSpec(MESH_AXIS), PartitionSpec()
    program = jax.shard_map(run_block, mesh=mesh, in_specs=(sharded, replicated), out_specs=sharded, check_vma=False)
    shared, executable = shard_tree(shared, mesh), None
    for start in range(0, len(requested_indices), points_per_device * mesh.size):
        # The last point is repeated as padding, so that every chunk has the same shape.
        indices = [
            requested_indices[min(start + offset, len(requested_indices) - 1)]
            for offset in range(points_per_device * mesh.size)
        ]
        columns = {name: _stack_values(name, [points[index][name] for index in indices]) for name in varied}
        columns = shard_tree(columns, mesh, MESH_AXIS)
        executable = executable or compile_cached(program, mesh, columns, shared)
        results = executable(columns, shared)
        results = (
            multihost_utils.process_allgather(results, tiled=True) if mesh.is_multi_process else jax.device_get(results)
        )
        yield {index: jax.tree.map(lambda leaf, row=row: leaf[row], results) for row, index in enumerate(indices)}


def sweep(
    function: Callable[..., Any],
    points: Sequence[Point],
    *shared: Any,
    static: Collection[str] = (),
    lanes: int | None = None,
    mesh: Mesh | None = None,
) -> list[Any]:
    """Computes `[function(point, *shared) for point in points]`, vectorised and sharded over devices.

    Floats and the value named "seed" are traced. Other values are static: each distinct set of them compiles once.

    Args:
        function: A pure function of a point and `shared` that returns a pytree of arrays.
        points: Dicts with the same keys; see `grid` and `random_search`.
        *shared: Pytrees, such as the data, of which each device holds one copy for all its points.
        static: The names of floats that must not be traced.
        lanes: The maximum number of points that one device runs at once. By default it follows from the device's
            memory and the size of a result.
        mesh: The devices to use; see `device_mesh`. By default, all.

    Returns:
        Each point's result as NumPy arrays, in the order of `points`.

    Raises:
        InputError: If the points have different keys, or a varied seed is outside the range of uint32.

    Examples:
        >>> import hsrbm_jax as hs
        >>> [float(result) for result in hs.sweep(lambda point: 2 * point["rate"], hs.grid(rate=[0.5, 1.5]))]
        [1.0, 3.0]
    """
    if any(point.keys() != points[0].keys() for point in points):
        raise InputError("all points must set the same names")
    names = [
        name
        for name in (points[0] if points else ())
        if name in static
        or (name != "seed" and not all(isinstance(point[name], float | np.floating) for point in points))
    ]
    results: dict[int, Any] = {}
    for indices in group_points(points, names).values():
        for chunk in run_point_group(function, [points[index] for index in indices], shared, lanes, mesh):
            results |= {indices[group_index]: result for group_index, result in chunk.items()}
    return [results[index] for index in range(len(points))]
