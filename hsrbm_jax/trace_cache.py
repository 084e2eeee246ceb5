"""Traced programs on disk. JAX's cache starts after tracing and lowering, which take longer than a small `fit`.

An entry is looked up without running the function, so its key must determine the program: the package's source files,
the libraries' versions, JAX's options, and the arguments' structure, types and static values. A call whose arguments
refer to other code, such as a user's penalty, is traced as usual.
"""

import contextlib
import hashlib
import io
import pickle
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax
import jax
import numpy as np
import optax

from hsrbm_jax.files import write_atomically

_MAX_BYTES = 2**26
_COMPATIBILITY_OPTION = "jax_export_ignore_forward_compatibility"
_VERSIONED_PACKAGES = frozenset({"builtins", "flax", "hsrbm_jax", "jax", "jaxlib", "numpy", "optax"})


class _KeyPickler(pickle.Pickler):
    """Refuses the classes and functions that can change while the key stays the same."""

    def reducer_override(self, value: Any) -> Any:
        is_code = isinstance(value, type | types.FunctionType | types.BuiltinFunctionType)
        if is_code and str(value.__module__).partition(".")[0] not in _VERSIONED_PACKAGES:
            raise pickle.PicklingError(f"{value.__module__} is not a versioned package")
        return NotImplemented


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _describe_code() -> list[Any]:
    statuses = {path: path.stat() for path in sorted(Path(__file__).parent.rglob("*.py"))}
    files = [(str(path), status.st_size, status.st_mtime_ns) for path, status in statuses.items()]
    return [files, sys.version, jax.lib.__version__, *(package.__version__ for package in (flax, jax, np, optax))]


def _export_program(function: Callable[..., Any], structure: Any, leaves: list[Any]) -> tuple[bytearray, Any]:
    """The serialised `function`, and its result's structure. Keys are passed as words, which suits any generator."""
    result_structures = []

    def call_with_arrays(*arrays: jax.Array) -> list[jax.Array]:
        remaining = iter(arrays)

        def restore_leaf(leaf: Any) -> Any:
            if not isinstance(leaf, jax.core.Tracer):
                return leaf
            array = next(remaining)
            return jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf)) if _is_key(leaf) else array

        args, kwargs = structure.unflatten(map(restore_leaf, leaves))
        results, result_structure = jax.tree.flatten(function(*args, **kwargs))
        result_structures.append(result_structure)
        return results

    array_types = map(jax.typeof, _select_arrays(leaves))
    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype, weak_type=each.weak_type) for each in array_types]
    # Operations that are decomposed for older versions of JAX round differently from the uncached program.
    previous = jax.config.values[_COMPATIBILITY_OPTION]
    jax.config.update(_COMPATIBILITY_OPTION, True)
    try:
        return jax.export.export(jax.jit(call_with_arrays))(*shapes).serialize(), result_structures[0]
    finally:
        jax.config.update(_COMPATIBILITY_OPTION, previous)


def _select_arrays(leaves: list[Any]) -> list[jax.Array]:
    tracers = [leaf for leaf in leaves if isinstance(leaf, jax.core.Tracer)]
    return [jax.random.key_data(tracer) if _is_key(tracer) else tracer for tracer in tracers]


class TraceCache:
    """Calls a function inside an outermost `jit` through a stored program. Its results must contain no random key."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._code = directory, repr(_describe_code())

    def __call__(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs))
        if jax.device_count() > 1 or not (path := self._find_path(function, structure, leaves)):
            return function(*args, **kwargs)
        try:
            program, result_structure = pickle.loads(path.read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):  # absent, or truncated by a crash
            try:
                program, result_structure = _export_program(function, structure, leaves)
            except Exception:  # an operation that JAX cannot export, or an error that this call raises again
                return function(*args, **kwargs)
            with contextlib.suppress(OSError):  # a full disk, or another process that writes or evicts
                write_atomically(path, pickle.dumps((program, result_structure)))
                self._evict_entries()
        # A new program is deserialised too, so that JAX's cache sees the same module in every process.
        return result_structure.unflatten(jax.export.deserialize(program).call(*_select_arrays(leaves)))

    def _find_path(self, function: Callable[..., Any], structure: Any, leaves: list[Any]) -> Path | None:
        """None if the arguments do not determine the program."""
        signature = [repr(jax.typeof(leaf)) if isinstance(leaf, jax.core.Tracer) else (leaf,) for leaf in leaves]
        options = repr(sorted(jax.config.values.items()))
        pickler = _KeyPickler(key := io.BytesIO())
        pickler.fast = True  # no memo, which would depend on the identity of equal objects
        try:
            pickler.dump((self._code, jax.default_backend(), options, function.__qualname__, structure, signature))
        except (pickle.PicklingError, AttributeError, TypeError):
            return None
        name = f"{function.__module__}.{function.__name__}-{hashlib.sha256(key.getvalue()).hexdigest()}.trace"
        return self._directory / name

    def _evict_entries(self) -> None:
        """Deletes the oldest entries beyond `_MAX_BYTES`."""
        statuses, byte_count = {path: path.stat() for path in self._directory.glob("*.trace")}, 0
        for path in sorted(statuses, key=lambda path: statuses[path].st_mtime, reverse=True):
            byte_count += statuses[path].st_size
            if byte_count > _MAX_BYTES:
                path.unlink()
