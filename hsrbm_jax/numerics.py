"""Pytree, precision and integer utilities for pure JAX code."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float

type Hyperparameter = float | Float[Array, ""]
"""A number that may be traced, so that a new value never recompiles."""


def static_field(**options: Any) -> Any:
    """A dataclass field that is static metadata instead of a pytree leaf."""
    return struct.field(pytree_node=False, **options)


def optional_field(*, is_static: bool = False) -> Any:
    """A field added to a stored type after format 1. It defaults to None, and files omit it at that value."""
    return struct.field(pytree_node=not is_static, default=None, metadata={"is_optional": True})


def with_full_precision[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Keeps a function's matrix products in float32, where accelerators would round the operands."""

    @functools.wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return wrapper


def as_pytree(function: Any) -> Any:
    """Wraps a Python callable in `Partial`, so that it is a valid `jit` argument. Pytrees are unchanged."""
    is_leaf = jax.tree_util.all_leaves([function])
    return jax.tree_util.Partial(function) if callable(function) and is_leaf else function


def is_all_finite(tree: Any) -> Bool[Array, ""]:
    """Whether no leaf holds a NaN or an infinity."""
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def cast_like[Result](tree: Result, template: Any) -> Result:
    """Gives each leaf the template's dtype, so that a loop's state keeps its type."""
    return jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), tree, template)


def is_traced(tree: Any) -> bool:
    """Whether any leaf is a tracer, as under `jit` or `vmap`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def round_up_to_power_of_two(count: int) -> int:
    """The smallest power of two that is at least `count`."""
    return 1 << (count - 1).bit_length()


def ceil_divide[Integer: (int, Array)](numerator: Integer, denominator: int) -> Integer:
    return -(-numerator // denominator)
