"""Checks that a model and data have a likelihood."""

import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Bool

from hsrbm_jax.batching import map_rows
from hsrbm_jax.cases import Cases, has_concrete_nan
from hsrbm_jax.errors import InputError
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.units import Binomial, States, Units
from hsrbm_jax.numerics import is_traced


def require_energy(model: Machine) -> None:
    """Rejects a machine with `gains`, whose conditionals belong to no joint distribution."""
    if model.gains is not None:
        raise InputError("a machine with doubled inputs (gains) has no energy; compose it into a DBM first")


def require_width(units: Units, column_count: int) -> None:
    """Rejects data that do not have a column for each visible unit."""
    if column_count != units.size:
        raise InputError(f"the model has {units.size} visible units but the data have {column_count} columns")


def require_complete(visible: States, operation: str) -> None:
    """Rejects concrete rows with missing values."""
    if has_concrete_nan(visible):
        raise InputError(f"{operation} requires rows without NaN; log_likelihood marginalises missing values")


def _find_invalid_rows(units: Units, visible: States) -> Bool[Array, "rows"]:
    is_state = jnp.abs(units.round_to_states(jnp.nan_to_num(visible)) - visible) <= 1e-4
    return ~(is_state | jnp.isnan(visible)).all(1)


def _has_invalid_rows(units: Units, examples: Cases) -> Bool[Array, ""]:
    return map_rows(Partial(_find_invalid_rows, units), examples).any()


def is_discrete_data(units: Units, examples: Cases) -> bool:
    """Whether every row is a state that these discrete units can take, apart from its missing values."""
    return not _has_invalid_rows(units, examples)


def require_valid_states(units: Units, examples: Cases) -> None:
    """Rejects rows of the wrong width and, unless they are traced, invalid states of discrete `units`."""
    require_width(units, examples.width)
    if not units.is_continuous and not is_traced((examples, units)):
        has_invalid_rows = _has_invalid_rows(units, examples)  # inside `jit` this is a tracer even for constants
        if not is_traced(has_invalid_rows) and has_invalid_rows:
            remedy = "binarise them first"
            if isinstance(units, Binomial):
                remedy = f"quantise them first with binarize(key, rows, trials={units.trials})"
            raise InputError(f"the data have values that the visible units cannot take; {remedy}")
