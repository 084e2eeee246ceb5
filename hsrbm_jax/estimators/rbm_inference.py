"""The methods of the `RBM` estimator that use its fitted parameters."""

import numbers
from typing import Any, cast

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool

from hsrbm_jax.api import gibbs_chain, hidden_means
from hsrbm_jax.batching import copy_aligned, map_rows_to_host
from hsrbm_jax.cases import Cases, get_dense_rows
from hsrbm_jax.data.dataset import Schema
from hsrbm_jax.dispatch import is_cpu_backend, jit_entry_point
from hsrbm_jax.errors import InputError
from hsrbm_jax.estimators.base import (
    BaseTransformer,
    draw_seed,
    read_table,
    require_finite_rows,
)
from hsrbm_jax.estimators.features import apply_sigmoid, compute_host_features
from hsrbm_jax.estimators.pseudo_likelihood import score_rows
from hsrbm_jax.estimators.sparse import multiply_sparse_rows
from hsrbm_jax.evaluation.outliers import score_outliers
from hsrbm_jax.host import Shift, subtract_shift
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.units import Bernoulli, States, Units


# It takes a seed, so that each call of `gibbs` is a single dispatch.
@jit_entry_point
def _run_gibbs_sweep(seed: np.uint32, model: Machine, visible: States) -> Bool[Array, "rows units"]:
    return gibbs_chain(jax.random.key(seed), model, visible, 1) > 0


class RBMInference(BaseTransformer):
    """Features, Gibbs sweeps and scores from the attributes that `RBM` fits."""

    components_: np.ndarray
    intercept_visible_: np.ndarray
    intercept_hidden_: np.ndarray
    input_shift_: Shift | None
    scaling_: Any
    random_state: Any
    random_state_: np.random.RandomState
    # Only a model of a mixed table has these.
    _schema: Schema | None = None
    _table_units: Units | None = None

    @property
    def machine_(self) -> Machine:
        """A copy of the current parameters, for the functional API."""
        # Without the copy, the device would alias `components_`, which users may modify.
        return jax.device_put(jax.tree.map(copy_aligned, self._get_host_machine()))

    def _get_host_machine(self) -> Machine:
        """The model with NumPy leaves, which a compiled call transfers faster than `device_put` does."""
        attributes = self.components_.T, self.intercept_visible_, self.intercept_hidden_
        weights, visible_bias, hidden_bias = (cast(Any, np.asarray(attribute, np.float32)) for attribute in attributes)
        visible = Bernoulli(visible_bias) if self._table_units is None else self._table_units.with_bias(visible_bias)
        return Machine((visible, Bernoulli(hidden_bias)), (weights,))

    def _validate_shape(self, X: Any) -> Any:
        return super()._validate_shape(X) if self._schema is None else read_table(self, X, self._schema).inputs

    def _validate_rows(self, X: Any) -> Any:
        return super()._validate_rows(X) if self._schema is None else self._validate_shape(X)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _draw_seed(self) -> np.uint32:
        return np.uint32(draw_seed(self.random_state_))

    def _make_examples(self, X: Any) -> Cases:
        return Cases(subtract_shift(X, self.input_shift_), transforms=(self.scaling_,))

    def transform(self, X: Any) -> np.ndarray:
        """Computes the hidden units' probabilities P(h = 1 | v).

        Args:
            X: A dense or sparse matrix with the training data's columns.

        Returns:
            A float32 matrix with one column for each hidden unit.

        Raises:
            ValueError: If `X` is not finite, or has other columns than the training data.
        """
        rows = self._validate_shape(X) if is_cpu_backend() else self._validate_rows(X)
        examples = self._make_examples(rows)
        if not isinstance(rows, np.ndarray):
            require_finite_rows(rows)
            return apply_sigmoid(
                multiply_sparse_rows(examples.inputs, self.scaling_, self.components_.T), self.intercept_hidden_
            )
        if is_cpu_backend() and self._schema is None:
            return compute_host_features(examples.inputs, self.scaling_, self.components_.T, self.intercept_hidden_)
        return map_rows_to_host(Partial(hidden_means, self._get_host_machine()), examples, self._n_features_out)

    def gibbs(self, v: Any) -> np.ndarray:
        """Runs one Gibbs sweep.

        Args:
            v: One visible state or a matrix of them, in [0, 1]. `scaling_` is not applied.

        Returns:
            The new visible states as booleans, in the shape of `v`.

        Raises:
            ValueError: If `v` is not finite, or has another width than the training data.
        """
        if self._schema is not None:
            raise InputError("gibbs takes binary states; for a mixed table, use hsrbm_jax.gibbs_chain with machine_")
        visible = get_dense_rows(self._validate_rows(np.atleast_2d(v) if np.ndim(v) == 1 else v), slice(None))
        return np.array(_run_gibbs_sweep(self._draw_seed(), self._get_host_machine(), visible)).reshape(np.shape(v))

    def score_samples(self, X: Any) -> np.ndarray:
        """Estimates each row's log pseudo-likelihood, from one visible unit that a hash of the row selects.

        An integer `random_state` seeds the hash. A row's score is the same in every call and independent of other rows.
        For a mixed table, the result is the negated `score_outliers`.

        Args:
            X: A dense or sparse matrix with the training data's columns.

        Returns:
            The number of visible units × log P(vᵢ | all other visible units), for each row.

        Raises:
            ValueError: If `X` is not finite, or has other columns than the training data.
        """
        rows = subtract_shift(self._validate_rows(X), self.input_shift_)
        if self._schema is not None:
            return -np.asarray(score_outliers(self._get_host_machine(), rows, self.scaling_))
        seed = int(self.random_state) if isinstance(self.random_state, numbers.Integral) else 0
        return score_rows(seed, self._get_host_machine(), rows, self.scaling_)
