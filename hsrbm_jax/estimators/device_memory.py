"""Lets the worker processes of `n_jobs` share a GPU."""

import os

_ALLOCATOR_VARIABLES = (
    "XLA_PYTHON_CLIENT_PREALLOCATE",
    "XLA_PYTHON_CLIENT_ALLOCATOR",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "XLA_CLIENT_MEM_FRACTION",
)


def disable_preallocation() -> None:
    """By default each JAX process reserves 75% of a GPU's memory. JAX reads the variables when its backend starts."""
    if not any(name in os.environ for name in _ALLOCATOR_VARIABLES):
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
