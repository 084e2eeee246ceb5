"""Choices that depend on the back end and on whether a call is traced. Only entry points and drivers make them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state

from hsrbm_jax.numerics import with_full_precision

with jax.core.eval_context():  # the package imports lazily, so this may run inside a trace
    _EAGER = get_opaque_trace_state()
_trace_cache: Callable[..., Any] | None = None


def set_trace_cache(cache: Callable[..., Any] | None) -> None:
    """`cache` is called with a function and its traced arguments, and returns the function's result."""
    global _trace_cache
    _trace_cache = cache


def is_cpu_backend() -> bool:
    return jax.default_backend() == "cpu"


def is_eager() -> bool:
    """Whether a call executes immediately, outside any `jit`, `vmap` or traced loop."""
    return get_opaque_trace_state() == _EAGER


def jit_entry_point[**Arguments, Result](
    function: Callable[Arguments, Result], **options: Any
) -> Callable[Arguments, Result]:
    """`jax.jit` with 512-bit vectors on the CPU. Only an outermost `jit` accepts compiler options."""
    nested = jax.jit(function, **options)
    outermost = jax.jit(function, compiler_options={"xla_cpu_prefer_vector_width": 512}, **options)

    @functools.wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return (outermost if is_eager() and is_cpu_backend() else nested)(*args, **kwargs)

    return wrapper


def jit_with_trace_cache[**Arguments, Result](
    function: Callable[Arguments, Result], **options: Any
) -> Callable[Arguments, Result]:
    """`jit_entry_point` for a function that is slow to trace. A stored program supports no `vmap` or `grad`."""

    @functools.wraps(function)
    def call_cached(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return _trace_cache(function, *args, **kwargs)  # type: ignore[misc]

    traced, cached = jit_entry_point(function, **options), jit_entry_point(call_cached, **options)

    @functools.wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return (cached if _trace_cache and is_eager() else traced)(*args, **kwargs)

    return wrapper


def with_feature_precision[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`with_full_precision`, except for an eager call on the CPU, whose default is float32 and has faster kernels."""
    precise_function = with_full_precision(function)

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        is_default = jax.config.jax_default_matmul_precision is None  # type: ignore[attr-defined]
        return (function if is_default and is_eager() and is_cpu_backend() else precise_function)(*args, **kwargs)

    return call
