"""Reuse of executables between calls that trace the same program.

`jax.jit` looks a program up by function identity, so it ignores a change to a global or closed-over value. Here each
call traces again, and the lookup is by content.
"""

import hashlib
import re
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, subjaxprs
from jax.sharding import Mesh

_MAX_EXECUTABLE_COUNT = 32
_MAX_CONSTANT_BYTES = 2**22  # an executable keeps its constants in device memory
# The text of a program does not identify the Python function of a host callback.
_HOST_CALLBACK = re.compile("callback|is_host_transfer")

_executables: dict[Hashable, jax.stages.Compiled] = {}


def _iterate_constants(jaxpr: Jaxpr) -> Iterator[Any]:
    yield from jaxpr.consts
    for nested_jaxpr in subjaxprs(jaxpr):
        yield from _iterate_constants(nested_jaxpr)


def _compute_digest(text: str, constants: list[Any]) -> bytes:
    """JAX passes large constants as hidden arguments, so `text` lacks their values."""
    digest = hashlib.sha256(text.encode())
    for constant in constants:
        is_key = jax.dtypes.issubdtype(jax.typeof(constant).dtype, jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())
    return digest.digest()


def compile_cached(function: Callable[..., Any], mesh: Mesh, *arguments: Any) -> jax.stages.Compiled:
    """Compiles `function` for `arguments` on `mesh`, or returns a recent executable of an identical program."""
    traced = jax.jit(function, keep_unused=True).trace(*arguments)
    lowered, jaxpr = traced.lower(), traced.jaxpr
    text, constants = lowered.as_text(), list(_iterate_constants(jaxpr))
    constant_bytes = sum(getattr(constant, "nbytes", 0) for constant in constants)
    if jaxpr.effects or _HOST_CALLBACK.search(text) or constant_bytes > _MAX_CONSTANT_BYTES:
        return lowered.compile()
    signature = lowered.in_tree, lowered.out_tree, *jaxpr.in_avals, *jaxpr.out_avals
    key = _compute_digest(text, constants), mesh, signature
    executable = _executables.pop(key) if key in _executables else lowered.compile()
    _executables[key] = executable
    if len(_executables) > _MAX_EXECUTABLE_COUNT:
        del _executables[next(iter(_executables))]  # the least recently used
    return executable
