"""Range checks for the arguments of the functional API.

Entry points call them. Constructors do not, since JAX also builds pytrees from placeholders such as `in_axes`.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hsrbm_jax.errors import InputError
from hsrbm_jax.numerics import is_traced

_MAX_INT32 = 2**31 - 1


class Bounds(NamedTuple):
    """A set of finite numbers: its description, an elementwise membership test, and the allowed `dtype.kind` codes."""

    description: str
    contains: Callable[[np.ndarray], Any]
    dtype_kinds: str = "iuf"


def make_integer_bounds(minimum: int, maximum: int = _MAX_INT32) -> Bounds:
    """The integers from `minimum` to `maximum`, inclusive."""
    return Bounds(f"from {minimum} to {maximum}", lambda value: (minimum <= value) & (value <= maximum), "iu")


FINITE = Bounds("finite", np.isfinite)
POSITIVE = Bounds("finite and above 0", lambda value: value > 0)
NON_NEGATIVE = Bounds("finite and at least 0", lambda value: value >= 0)
UNIT_INTERVAL = Bounds("in [0, 1]", lambda value: (value >= 0) & (value <= 1))
OPEN_UNIT_INTERVAL = Bounds("in (0, 1)", lambda value: (value > 0) & (value < 1))
RIGHT_OPEN_UNIT_INTERVAL = Bounds("in [0, 1)", lambda value: (value >= 0) & (value < 1))
POSITIVE_INTEGER = make_integer_bounds(1)
NON_NEGATIVE_INTEGER = make_integer_bounds(0)


def require_bounds(bounds: Bounds, /, **arguments: Any) -> None:
    """Raises an `InputError` that names the first argument outside `bounds`. Skips None and traced values."""
    for name, value in arguments.items():
        if value is None or is_traced(value):
            continue
        array = np.asarray(value)
        if array.dtype.kind not in bounds.dtype_kinds:
            expected = "a number" if "f" in bounds.dtype_kinds else "an integer"
            actual = repr(value) if np.isscalar(value) else array.dtype if array.ndim else type(value).__name__
            raise InputError(f"{name} must be {expected}, {bounds.description}, not {actual}")
        is_valid = np.isfinite(array) & bounds.contains(array)
        if not is_valid.all():
            raise InputError(f"{name} must be {bounds.description}, not {array[~is_valid][0]}")


def check_hyperparameters(tree: Any) -> None:
    """Calls `check_bounds` on every dataclass that defines it, in nested dataclasses, tuples and lists."""
    if isinstance(tree, tuple | list):
        for child in tree:
            check_hyperparameters(child)
    elif dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        if hasattr(tree, "check_bounds"):
            tree.check_bounds()
        check_hyperparameters([getattr(tree, field.name) for field in dataclasses.fields(tree)])
