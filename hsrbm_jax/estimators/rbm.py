"""A drop-in replacement for scikit-learn's `BernoulliRBM`."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np
from sklearn.neural_network import BernoulliRBM
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from hsrbm_jax.batching import copy_aligned
from hsrbm_jax.cases import Cases
from hsrbm_jax.data.scaling import choose_shift, fit_scaling
from hsrbm_jax.dispatch import jit_entry_point
from hsrbm_jax.errors import DivergenceError, InputError
from hsrbm_jax.estimators.base import (
    INPUT_OPTIONS,
    choose_loop,
    compute_finite_ranges,
    is_mixed_table,
    is_numeric_matrix,
    read_table,
)
from hsrbm_jax.estimators.rbm_inference import RBMInference
from hsrbm_jax.estimators.rbm_settings import collect_settings, resolve_settings
from hsrbm_jax.models.machine import Machine, rbm
from hsrbm_jax.models.units import Bernoulli
from hsrbm_jax.random_bits import derive_subkey
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.table_model import prepare_table_inputs
from hsrbm_jax.training.fit import ContrastivePhase, fit, init_training
from hsrbm_jax.training.initialization import init_rbm
from hsrbm_jax.training.loop import PaddedExamples, compute_batch_shape, pad_examples, run_epoch
from hsrbm_jax.training.pretraining import LayerPlan, pretrain
from hsrbm_jax.training.recipes import Recipe, Stage
from hsrbm_jax.training.step import Metrics, TrainState, regroup_units
from hsrbm_jax.transforms import Scaling

_MIN_TWO_STAGE_EPOCHS = 2

# These take a seed, so that each call of a method is a single dispatch.
_make_key = jax.jit(jax.random.key)


def _train_chunk(
    seed: np.uint32, state: TrainState, data: PaddedExamples, stage: Stage, batch_size: int
) -> tuple[TrainState, Metrics]:
    """Applies the stage's grouping, then `train_step` to each batch of one epoch."""
    key = jax.random.key(seed)
    phase = ContrastivePhase(derive_subkey(key, 0), (0.0, 1.0), 1, batch_size, stage)
    return run_epoch(phase, regroup_units(derive_subkey(key, 1), state, stage), data, 0)


_train_chunk_compiled = jit_entry_point(_train_chunk, static_argnames="batch_size")


class RBM(RBMInference):
    """A drop-in replacement for `sklearn.neural_network.BernoulliRBM`, with sparsity penalties.

    By default `fit` derives its settings from the data, as `hsrbm train` does for Bernoulli units. If `learning_rate`,
    `batch_size`, `n_iter` or `optimizer` is set, and in `partial_fit`, unset parameters give the algorithm of
    `BernoulliRBM`: PCD-1 without a penalty, by SGD at a rate of 0.1, for 10 epochs in batches of 10. Rows are always
    shuffled, and data outside [0, 1] are scaled. `penalty` to `adapt_width` are flags of `hsrbm train`.

    A data frame with text, categories or missing cells gets `Mixed` visible units. `scaling_` is then its
    `ColumnEncoding`, and `components_` has a column for each visible unit. It is always trained by Adam with the
    sampler and rate for tables, unless these are set.

    Args:
        n_components: The number of hidden units.
        learning_rate: The peak learning rate.
        batch_size: The rows in each update, and the number of persistent chains.
        n_iter: The number of epochs.
        verbose: Nonzero shows a progress bar.
        random_state: An integer seed, a `RandomState` or None.
        penalty: The name of the sparsity penalty, such as "hybrid" or "distinct".
        penalty_weight: The coefficient of the penalty on the activations.
        target: The mean activation that the penalty targets.
        group_weight: The coefficient of the group penalty in the second stage.
        cosine_weight: The coefficient of the cosine penalty.
        threshold: The cosine above which units are grouped. None uses a quantile of the cosines.
        sampler: The name of the sampler, such as "cd" or "pcd".
        gibbs_steps: The Gibbs sweeps in each update.
        optimizer: The name of the optimiser, such as "sgd" or "adam".
        momentum: The momentum of SGD.
        schedule: The name of the learning-rate schedule, in `SCHEDULES`.
        weight_decay: The coefficient of decoupled weight decay.
        centred: Whether to centre the gradient.
        adapt_width: Whether `fit` shrinks or grows the layer from `n_components` units, to `len(components_)`.
        warm_start: Whether `fit` continues the fitted model, with its width and scaling.

    Attributes:
        components_: The weights, with one row for each hidden unit.
        intercept_hidden_: The hidden biases.
        intercept_visible_: The visible biases.
        h_samples_: The hidden states of the persistent chains.
        machine_: The same model for the functional API.
        input_shift_: Subtracted from raw rows in float64 if a column has a large offset; otherwise None.
        scaling_: The map from the shifted rows to the visible units.
        groups_: Each hidden unit's group index.

    Examples:
        >>> import numpy as np, hsrbm_jax as hs
        >>> hs.estimators.RBM(3, n_iter=1, random_state=0).fit_transform(np.eye(4)).shape
        (4, 3)
    """

    def __init__(
        self,
        n_components: int = 256,
        *,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        n_iter: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
        penalty: str | None = None,
        penalty_weight: float | None = None,
        target: float | None = None,
        group_weight: float | None = None,
        cosine_weight: float | None = None,
        threshold: float | None = None,
        sampler: str | None = None,
        gibbs_steps: int | None = None,
        optimizer: str | None = None,
        momentum: float | None = None,
        schedule: str | None = None,
        weight_decay: float | None = None,
        centred: bool | None = None,
        adapt_width: bool = False,
        warm_start: bool = False,
    ) -> None:
        self.n_components, self.learning_rate, self.batch_size = n_components, learning_rate, batch_size
        self.n_iter, self.verbose, self.random_state = n_iter, verbose, random_state
        self.penalty, self.penalty_weight, self.target = penalty, penalty_weight, target
        self.group_weight, self.cosine_weight, self.threshold = group_weight, cosine_weight, threshold
        self.sampler, self.gibbs_steps, self.optimizer, self.momentum = sampler, gibbs_steps, optimizer, momentum
        self.schedule, self.weight_decay, self.centred = schedule, weight_decay, centred
        self.adapt_width, self.warm_start = adapt_width, warm_start

    @classmethod
    def from_sklearn(cls, fitted: BernoulliRBM) -> Self:
        """Copies a fitted `BernoulliRBM`. Like the original, the copy neither scales nor clips its inputs.

        Args:
            fitted: The estimator to copy.

        Returns:
            A fitted `RBM` with the same parameters.

        Raises:
            NotFittedError: If `fitted` has not been fitted.
        """
        check_is_fitted(fitted)
        estimator, width = cls(**fitted.get_params()), fitted.components_.shape[1]
        estimator._reset_training()
        estimator._set_parameters(rbm(fitted.components_.T, fitted.intercept_visible_, fitted.intercept_hidden_))
        # No chunk exceeds an infinite range, so `partial_fit` keeps this scaling.
        estimator.data_range_ = np.repeat([[-np.inf], [np.inf]], width, axis=1)
        estimator.input_shift_ = None
        estimator.scaling_ = Scaling(np.zeros(width, np.float32), np.ones(width, np.float32))
        estimator.n_features_in_ = width
        for name in vars(fitted).keys() & {"feature_names_in_", "h_samples_"}:
            setattr(estimator, name, getattr(fitted, name).copy())
        return estimator

    def _start_training(self, X: Any) -> None:
        if self._schema is None:
            self._update_scaling(X, None)
        self._reset_training()

    def _reset_training(self) -> None:
        self.random_state_ = check_random_state(self.random_state)
        self._state: TrainState | None = None
        self._initial_width = self.n_components

    def _update_scaling(self, X: Any, previous_range: np.ndarray | None) -> None:
        """Fits the scaling to the columns' ranges in `X` and in earlier chunks."""
        low, high = compute_finite_ranges(X)
        if previous_range is not None:
            if (previous_range[0] <= low).all() and (high <= previous_range[1]).all():
                return
            low, high = np.minimum(low, previous_range[0]), np.maximum(high, previous_range[1])
        self.data_range_ = np.stack([low, high])
        self.input_shift_ = choose_shift(low, high)
        self.scaling_ = fit_scaling(X, "bernoulli", self.input_shift_, (low, high))

    def _set_parameters(self, machine: Machine) -> None:
        if self._schema is not None:
            self._table_units = jax.device_get(machine.layers[0])
        self.components_ = copy_aligned(machine.weights[0]).T
        self.intercept_visible_, self.intercept_hidden_ = (np.array(layer.bias) for layer in machine.layers)

    def _store_state(self, state: TrainState, config: Config) -> Self:
        self._set_parameters(state.model)
        self._state, self.groups_ = state, np.array(state.groups[0])
        if config.sampler in ("pcd", "rpcd", "ccd"):
            self.h_samples_ = np.array((state.chains if config.sampler == "pcd" else state.chains.active)[1])
        return self

    def _init_machine(self, examples: Cases, config: Config) -> Machine:
        hidden = Bernoulli(np.full(self.n_components, config.hidden_bias, np.float32))  # type: ignore[arg-type]
        return init_rbm(_make_key(self._draw_seed()), examples, hidden, self._table_units or "bernoulli")

    def _init_state(self, model: Machine, examples: Cases, stage: Stage, batch_size: int) -> TrainState:
        return init_training(_make_key(self._draw_seed()), model, examples, stage, batch_size=batch_size)

    def _validate_training_rows(self, X: Any) -> Any:
        """For a mixed table, this also fits its encoding, which later chunks do not change."""
        if not is_mixed_table(X):
            self._schema = self._table_units = None
            return validate_data(self, X, skip_check_array=is_numeric_matrix(X), **INPUT_OPTIONS)
        dataset = read_table(self, X)
        inputs = prepare_table_inputs(Config(), dataset)
        self._schema, self.input_shift_, self.scaling_ = inputs.schema, inputs.schema.input_shift, inputs.preprocessing
        self._table_units = jax.device_get(self.scaling_.build_units())
        return dataset.inputs

    def _resolve_settings(self, row_count: int, column_count: int, settings: dict[str, Any]) -> tuple[Config, Recipe]:
        if self._table_units is None:
            return resolve_settings(row_count, column_count, **settings)
        return resolve_settings(row_count, self._table_units.size, **settings, visible="mixed")

    def _collect_settings(self, is_continued: bool, is_incremental: bool = False) -> dict[str, Any]:
        """The settings of a new model, or of one that continues at the fitted width."""
        settings = collect_settings(vars(self), is_incremental, self._table_units is not None)
        if not is_continued:
            return settings
        width = self._n_features_out
        if not is_incremental and self.n_components not in (width, self._initial_width):
            raise InputError(f"n_components={self.n_components} conflicts with the fitted model's {width} units")
        return settings | {"hidden": (width,), "adapt_width": False}

    def _fit_adaptive_width(self, examples: Cases, config: Config, recipe: Recipe) -> Self:
        layer = LayerPlan(self.n_components, recipe, bias=config.hidden_bias or 0.0)
        key, loop = _make_key(self._draw_seed()), choose_loop(self.verbose)
        visible = self._table_units or "bernoulli"
        result = pretrain(key, examples, [layer], visible, config.batch_size, adapt_width=True, loop=loop)
        self._set_parameters(result.stack[0])
        self.groups_ = np.array(result.groups[0])
        self.__dict__.pop("h_samples_", None)  # the chains of an earlier fit
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        """Trains a new model, or with `warm_start` the fitted one, for `n_iter` epochs. With 0, it is not updated.

        Args:
            X: A dense or sparse matrix with one row for each sample.
            y: Ignored.

        Returns:
            The estimator.

        Raises:
            ValueError: If a parameter or the data are invalid.
            DivergenceError: If training diverges.
        """
        is_continued = bool(self.warm_start) and hasattr(self, "components_")
        X = self._validate_rows(X) if is_continued else self._validate_training_rows(X)
        settings = self._collect_settings(is_continued)
        if self.n_iter == 0:
            settings["epochs"] = _MIN_TWO_STAGE_EPOCHS
        config, recipe = self._resolve_settings(X.shape[0], X.shape[1], settings)
        if not is_continued:
            self._start_training(X)
        examples = self._make_examples(X)
        if config.adapt_width and self.n_iter != 0:
            return self._fit_adaptive_width(examples, config, recipe)
        if is_continued and self.n_iter == 0:
            return self
        model = self.machine_ if is_continued else self._init_machine(examples, config)
        if self.n_iter == 0:
            return self._store_state(self._init_state(model, examples, recipe[0], config.batch_size), config)
        key, loop = _make_key(self._draw_seed()), choose_loop(self.verbose)
        groups: Any = (self.groups_,) if is_continued and hasattr(self, "groups_") else ()
        options: dict[str, Any] = {"groups": groups, "resume": self._state, "measure": bool(self.verbose), "loop": loop}
        fitted = fit(key, model, examples, recipe, config.batch_size, **options)
        self._store_state(fitted.state, config)
        if "optimizer" not in settings:  # `partial_fit` has another optimiser and other chains
            self._state = None
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Trains for one epoch on a chunk of any size, at a constant learning rate, with the existing chains.

        The number of chunks is unknown, so a two-stage penalty stays in its current stage.

        Args:
            X: A dense or sparse matrix with one row for each sample.
            y: Ignored.

        Returns:
            The estimator.

        Raises:
            ValueError: If a parameter or the data are invalid.
            DivergenceError: If training diverges.
        """
        is_first = not hasattr(self, "components_")
        X = self._validate_training_rows(X) if is_first else self._validate_shape(X)
        if is_first and self.adapt_width:
            raise InputError("adapt_width=True needs all rows; call fit before partial_fit")
        settings = self._collect_settings(not is_first, is_incremental=True)
        settings |= {"schedule": "constant", "epochs": _MIN_TWO_STAGE_EPOCHS}
        batch_size = self._resolve_settings(1, X.shape[1], settings)[0].batch_size  # also validates the rate
        # Scale the rate so that each row contributes as much as in `fit`, for any chunk size.
        update_count, _ = compute_batch_shape(X.shape[0], batch_size)
        settings["learning_rate"] = settings["learning_rate"] * X.shape[0] / (update_count * batch_size)
        config, stages = self._resolve_settings(1, X.shape[1], settings)
        if is_first:
            self._start_training(X)
        elif self._schema is None:
            self._update_scaling(X, self.data_range_)
        is_grouped = hasattr(self, "groups_") and len(set(self.groups_.tolist())) < len(self.groups_)
        stage = dataclasses.replace(stages[-1], grouping=None) if is_grouped else stages[0]
        examples = self._make_examples(X)
        model = self._init_machine(examples, config) if is_first else self._get_host_machine()
        state = dataclasses.replace(self._state or self._init_state(model, examples, stage, batch_size), model=model)
        train_chunk = _train_chunk if examples.is_streamed else _train_chunk_compiled
        state, metrics = train_chunk(self._draw_seed(), state, pad_examples(examples, batch_size), stage, batch_size)
        if np.asarray(metrics["diverged"]):
            raise DivergenceError.from_epoch("partial_fit", 0)
        return self._store_state(state, config)
