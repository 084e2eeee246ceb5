"""Fills in the missing cells of a table, by Gibbs sampling with the observed cells clamped."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from hsrbm_jax.batching import split_rows
from hsrbm_jax.bounds import POSITIVE_INTEGER, require_bounds
from hsrbm_jax.dispatch import jit_entry_point
from hsrbm_jax.errors import InputError
from hsrbm_jax.evaluation.validation import require_width
from hsrbm_jax.host import map_on_cores
from hsrbm_jax.models.column_encoding import ColumnEncoding
from hsrbm_jax.models.machine import LayerStates, Machine
from hsrbm_jax.models.stack import Stack, as_stack
from hsrbm_jax.models.units import Mixed, States
from hsrbm_jax.models.whitening import Whitening
from hsrbm_jax.random_bits import derive_subkey, make_fast_key
from hsrbm_jax.sampling.completion import clamp_observed, sample_missing
from hsrbm_jax.sampling.gibbs import gibbs_sweep, start_chains
from hsrbm_jax.transforms import OneHot, Scaling

type Encoding = ColumnEncoding | Scaling | OneHot | Whitening | None

BLOCK_ROWS = 256
"""Every compiled call has this many rows, so that a row's rounding errors do not depend on the size of the table."""

_CHAIN_COUNT = 16
_MIN_BURN_IN_SWEEPS = 2
_MIN_AVERAGED_SWEEPS, _MAX_AVERAGED_SWEEPS = 3, 24
_SWEEPS_TIMES_WEIGHTS = 40_000
_DRAW_SWEEPS = 50


def convert_rows(model: Machine, rows: ArrayLike, encoding: Encoding) -> Float[np.ndarray, "rows columns"]:
    """A float64 copy of `rows`, which must suit `encoding` and `model`."""
    cells = np.array(rows, np.float64)
    if cells.ndim != 2:
        raise InputError(f"rows must be a matrix with one row per example, not of shape {cells.shape}")
    if np.isinf(cells).any():
        raise InputError("rows must be finite, or NaN where a value is missing")
    if isinstance(model.layers[0], Mixed) != isinstance(encoding, ColumnEncoding):
        raise InputError("encoding must be a ColumnEncoding if and only if the model has Mixed visible units")
    if not isinstance(encoding, ColumnEncoding):
        require_width(model.layers[0], cells.shape[1] * (encoding.categories if isinstance(encoding, OneHot) else 1))
    elif cells.shape[1] != len(encoding.types):
        raise InputError(f"encoding has {len(encoding.types)} columns but rows has {cells.shape[1]}")
    else:
        require_width(model.layers[0], len(encoding.unit_columns))
    return cells


def map_padded_blocks(function: Callable[[Any, int], Any], cells: np.ndarray, block_rows: int) -> Any:
    """Concatenates `function(block, first_row_index)` over float32 blocks of exactly `block_rows` rows."""

    def compute_block(rows: slice) -> Any:
        with np.errstate(over="ignore"):
            block = np.resize(cells[rows], (block_rows, cells.shape[1])).astype(np.float32)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[: rows.stop - rows.start], function(block, rows.start))

    first, *others = split_rows(len(cells), block_rows)  # the first call compiles
    return jax.tree.map(
        lambda *parts: np.concatenate(parts), compute_block(first), *map_on_cores(compute_block, others)
    )


def _count_averaged_sweeps(model: Machine) -> int:
    """A table's model is trained on short chains, so a large one gets fewer sweeps, at a similar cost per row."""
    if not isinstance(model.layers[0], Mixed):
        return _MAX_AVERAGED_SWEEPS
    return min(max(_SWEEPS_TIMES_WEIGHTS // model.weights[0].size, _MIN_AVERAGED_SWEEPS), _MAX_AVERAGED_SWEEPS)


def _average_row(key: PRNGKeyArray, model: Machine, encoding: Encoding, row: Float[Array, "units"]) -> Any:
    """Averages the conditional means instead of the states (Rao-Blackwellisation), which has less variance."""
    units, visible = model.layers[0], jnp.broadcast_to(row, (_CHAIN_COUNT, len(row)))
    clamps, sweep_count = clamp_observed(model, visible), _count_averaged_sweeps(model)

    def compute_means(states: LayerStates) -> tuple[Array, Array | None]:
        inputs = units.condition_inputs(model.compute_layer_input(0, states), row[None])
        if not (isinstance(units, Mixed) and isinstance(encoding, ColumnEncoding)):
            return units.mean(inputs).mean(0), None
        numbers = (units.compute_level_probabilities(inputs).mean(0) * encoding.level_means).sum(1)
        return units.mean(inputs).mean(0), numbers

    def run_sweep(states: LayerStates, index: Array) -> tuple[LayerStates, Any]:
        return gibbs_sweep(jax.random.fold_in(key, index), model, states, clamps).states, compute_means(states)

    burn_in_count = max(sweep_count // 3, _MIN_BURN_IN_SWEEPS)
    start = start_chains(jax.random.fold_in(key, 0), model, units.initialize_missing(visible))
    means = jax.lax.scan(run_sweep, start, 1 + jnp.arange(burn_in_count + sweep_count))[1]
    return jax.tree.map(lambda values: values[burn_in_count:].mean(0), means)


def encode_cells(encoding: Encoding, cells: Float[Array, "rows columns"]) -> States:
    return cells if encoding is None else encoding(cells)


@jit_entry_point
def _average_block(key: PRNGKeyArray, model: Machine, encoding: Encoding, cells: Array) -> Any:
    # All rows share the random numbers, so that a row's result does not depend on its index.
    return jax.vmap(functools.partial(_average_row, make_fast_key(key), model, encoding))(encode_cells(encoding, cells))


@jit_entry_point
def _sample_block(key: PRNGKeyArray, model: Machine, encoding: Encoding, cells: Array, index: int) -> States:
    return sample_missing(derive_subkey(key, index), model, encode_cells(encoding, cells), _DRAW_SWEEPS)


def _estimate_cells(key: PRNGKeyArray, model: Machine, encoding: Encoding, cells: np.ndarray) -> np.ndarray:
    means, numbers = map_padded_blocks(
        lambda block, _: _average_block(key, model, encoding, block), cells, BLOCK_ROWS // _CHAIN_COUNT
    )
    if isinstance(encoding, ColumnEncoding):
        return encoding.assemble_cells(numbers, means)
    return np.asarray(means if encoding is None else encoding.restore(means))


def _sample_cells(key: PRNGKeyArray, model: Machine, encoding: Encoding, cells: np.ndarray) -> np.ndarray:
    states = map_padded_blocks(
        lambda block, index: _sample_block(key, model, encoding, block, index), cells, BLOCK_ROWS
    )
    if isinstance(encoding, ColumnEncoding):
        return encoding.restore(states, key)
    return np.asarray(states if encoding is None else encoding.restore(states))


def impute(
    key: PRNGKeyArray, model: Machine | Stack, rows: ArrayLike, encoding: Encoding = None, *, draws: int | None = None
) -> np.ndarray:
    """Fills in missing cells from their distribution given the rest of the row.

    Args:
        key: A PRNG key.
        model: An RBM or a DBM. Of a DBN, the first RBM is used.
        rows: A matrix in the table's own units, with NaN for each missing cell.
        encoding: The transform from `rows` to visible states, such as `TrainedModel.preprocessing`.
        draws: The number of independent samples, for multiple imputation. By default, the result is one estimate:
            the mean of a number, rounded in a column of integers, and the most probable category. A row's estimate
            does not depend on the other rows.

    Returns:
        A float64 copy of `rows` without NaN. With `draws`, that many copies along a leading axis.

    Raises:
        InputError: If `rows`, `encoding` and `model` do not match, a cell is infinite, or `draws` is not positive.

    >>> import hsrbm_jax as hs
    >>> model = hs.rbm(jnp.zeros((2, 1)), jnp.zeros(2), jnp.zeros(1))
    >>> hs.impute(jax.random.key(0), model, [[1.0, np.nan]]).tolist()
    [[1.0, 0.5]]
    """
    require_bounds(POSITIVE_INTEGER, draws=draws)
    machine = as_stack(model)[0]
    cells = convert_rows(machine, rows, encoding)
    is_incomplete = np.isnan(cells).any(1)
    copies, incomplete = np.tile(cells, (draws or 1, 1, 1)), cells[is_incomplete]
    if len(incomplete) and draws is None:
        copies[0, is_incomplete] = _estimate_cells(key, machine, encoding, incomplete)
    elif len(incomplete):
        for index, copy in enumerate(copies):
            copy[is_incomplete] = _sample_cells(derive_subkey(key, index), machine, encoding, incomplete)
    np.copyto(copies, cells, where=~np.isnan(cells))
    return copies if draws else copies[0]
