"""Pseudo-likelihood from one visible unit of each row. A hash of the row alone selects the unit."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float, UInt32

from hsrbm_jax.batching import copy_aligned, map_rows_to_host
from hsrbm_jax.cases import Cases
from hsrbm_jax.dispatch import jit_entry_point
from hsrbm_jax.estimators.sparse import map_scaled_entries, multiply_sparse_rows, scale_elements
from hsrbm_jax.evaluation.exact import compute_log_conditional
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.units import PerExample, States
from hsrbm_jax.numerics import round_up_to_power_of_two, with_full_precision
from hsrbm_jax.transforms import Scaling

_compute_log_conditional = jit_entry_point(compute_log_conditional)


class _RowHash(NamedTuple):
    """Multiply-add-shift hashing. It is linear, so a sparse row is hashed from its stored entries."""

    coefficients: UInt32[np.ndarray, "columns"]
    increment: UInt32[np.ndarray, "1"]

    def select_units(self, products: Any) -> Any:
        """A column index for each row's product of `_quantize(row)` and `coefficients`."""
        return (((products + self.increment) >> 8) % len(self.coefficients)).astype(np.int32)


def _quantize(scaled: Any) -> Any:
    """256 levels, with boundaries away from simple fractions, where NumPy and XLA may round differently."""
    return (scaled * 255 + 0.377).astype(np.int32).astype(np.uint32)


@with_full_precision
def _score_dense_rows(row_hash: _RowHash, model: Machine, visible: States) -> PerExample:
    units = row_hash.select_units((_quantize(visible) * row_hash.coefficients[None]).sum(1))
    values = visible[jnp.arange(len(visible)), units]
    return visible.shape[1] * compute_log_conditional(model, model.compute_input_from_below(1, visible), units, values)


def score_rows(seed: int, model: Machine, rows: Any, scaling: Scaling) -> Float[np.ndarray, "rows"]:
    """The estimate for each dense or CSR row. Its mean over seeds is the exact pseudo-likelihood."""
    row_count, width = rows.shape
    words = np.random.default_rng(seed).integers(2**32, size=width + 1, dtype=np.uint32)
    row_hash = _RowHash(words[:-1], words[-1:])
    if isinstance(rows, np.ndarray):
        return map_rows_to_host(
            Partial(_score_dense_rows, row_hash, model), Cases(rows, transforms=(scaling,)), model.sizes[1]
        )
    differences, zero_levels = map_scaled_entries(_quantize, rows, scaling)
    units = row_hash.select_units(differences @ row_hash.coefficients + zero_levels @ row_hash.coefficients)
    values = scale_elements(scaling, rows[np.arange(row_count), units].astype(np.float32), units)
    arrays = multiply_sparse_rows(rows, scaling, model.weights[0]), units, values
    padded: Any = (copy_aligned(array, round_up_to_power_of_two(row_count)) for array in arrays)
    return width * np.asarray(_compute_log_conditional(model, *padded))[:row_count]
