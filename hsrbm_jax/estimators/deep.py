"""Deep classifiers and a regressor."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_X_y
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from hsrbm_jax.data.dataset import Dataset, require_finite
from hsrbm_jax.errors import InputError
from hsrbm_jax.estimators.base import (
    INPUT_OPTIONS,
    BaseTransformer,
    choose_loop,
    draw_seed,
    is_mixed_table,
    read_table,
    require_finite_rows,
)
from hsrbm_jax.estimators.parameters import build_config, check_extra_settings, translate_flags
from hsrbm_jax.estimators.sparse import multiply_sparse_rows
from hsrbm_jax.host import subtract_shift
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.inputs import prepare_inputs
from hsrbm_jax.runs.memory import put_splits_on_device
from hsrbm_jax.runs.pipeline import train_model
from hsrbm_jax.runs.plans import build_training_plan
from hsrbm_jax.runs.resolution import resolve_config
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.runs.warm_settings import apply_architecture, select_default_phases
from hsrbm_jax.runs.warm_start import continue_training
from hsrbm_jax.training.defaults import compute_default_epochs
from hsrbm_jax.transforms import Scaling


class _DeepEstimator(BaseTransformer):
    """Greedy pretraining and fine-tuning, by the pipeline of `hsrbm train`."""

    _fixed_settings: ClassVar[dict[str, str]]
    _initial_config: Config

    def __init__(
        self,
        hidden: tuple[int, ...] = (100, 50),
        *,
        penalty: str = "distinct",
        epochs: int | None = None,
        finetune_epochs: int | None = None,
        learning_rate: float | None = None,
        finetune_learning_rate: float = 0.005,
        batch_size: int = 100,
        settings: dict[str, Any] | None = None,
        verbose: int = 0,
        random_state: Any = None,
        adapt_width: bool = False,
        warm_start: bool = False,
        filter_size: int | tuple[int, ...] = (),
        pool_size: int | tuple[int, ...] = (),
        image_shape: tuple[int, ...] = (),
    ) -> None:
        self.hidden, self.penalty, self.epochs, self.finetune_epochs = hidden, penalty, epochs, finetune_epochs
        self.learning_rate, self.finetune_learning_rate = learning_rate, finetune_learning_rate
        self.batch_size, self.settings, self.verbose, self.random_state = batch_size, settings, verbose, random_state
        self.adapt_width, self.warm_start = adapt_width, warm_start
        self.filter_size, self.pool_size, self.image_shape = filter_size, pool_size, image_shape

    @property
    def _n_features_out(self) -> int:
        return self.model_.hidden_layers[-1].output_size

    def _build_config(self, row_count: int) -> Config:
        arguments = {name: value for name, value in self.get_params().items() if name in Config.__dataclass_fields__}
        arguments |= {"seed": draw_seed(self.random_state), "test_size": 0.0, "validation_size": 0.0}
        arguments |= {**self._fixed_settings, **check_extra_settings(self.settings)}
        if arguments["finetune_epochs"] is not None:
            return build_config(arguments)
        config = build_config(arguments | {"finetune_epochs": 1})
        return dataclasses.replace(
            config, finetune_epochs=compute_default_epochs(row_count, config.finetune_batch_size)
        )

    def _get_source_model(self) -> TrainedModel | None:
        """The model that `fit` continues, if any."""
        return getattr(self, "model_", None) if self.warm_start else None

    def _flatten_images(self, X: Any) -> tuple[Any, tuple[int, ...] | None]:
        """For a convolution, converts an array of images to a matrix and the shape of an image."""
        if getattr(X, "ndim", 2) <= 2 or not np.size(self.filter_size):
            return X, None
        return np.reshape(X, (len(X), -1)), X.shape[1:]

    def _validate_training_data(self, X: Any, y: Any, **options: Any) -> tuple[Dataset, np.ndarray]:
        source, (X, image_shape) = self._get_source_model(), self._flatten_images(X)
        if is_mixed_table(X, schema := source.schema if source else None):
            dataset = read_table(self, X, schema)
            require_finite(dataset, allow_nan=schema is None or bool(schema.allows_missing))
            return dataset, check_X_y(dataset.inputs, y, ensure_all_finite=False, estimator=self, **options)[1]
        X, y = validate_data(self, X, y, reset=source is None, **options, **INPUT_OPTIONS)
        require_finite_rows(X)
        return Dataset(X, columns=tuple(getattr(self, "feature_names_in_", ())) or None, image_shape=image_shape), y

    def _fit_model(self, dataset: Dataset, y: np.ndarray | None) -> Self:
        with translate_flags({}):
            config, source = self._build_config(len(dataset)), self._get_source_model()
            if source is not None:
                config = select_default_phases(apply_architecture(config, self._initial_config, source), source)
            inputs = prepare_inputs(config, dataclasses.replace(dataset, labels=y), model=source)
            config, loop = resolve_config(config, inputs), choose_loop(self.verbose)
            plan, splits = build_training_plan(config), put_splits_on_device(inputs.splits)
            if source is None:
                model, self._initial_config = train_model(plan, splits, inputs.schema, loop)[0], config
            else:
                model = continue_training(plan, source, splits, loop)
        # scikit-learn's API requires predictions for rows on any scale.
        self.model_ = model.remove_masked_units().without_range_check()
        return self

    def _prepare_inference(self, X: Any) -> tuple[TrainedModel, Dataset]:
        """Multiplies sparse rows by the first kernel, and returns a model with the identity in its place."""
        if hasattr(self, "model_") and is_mixed_table(X, self.model_.schema):
            return self.model_.allow_missing(), read_table(self, X, self.model_.schema)
        X, image_shape = self._flatten_images(X)
        if image_shape and hasattr(self, "model_"):  # the model checks the size, since `transform` accepts others
            require_finite_rows(rows := check_array(X, **INPUT_OPTIONS))
            return self.model_, Dataset(rows, image_shape=image_shape)
        rows, model = self._validate_rows(X), self.model_
        network, scaling = model.network if model.finetuned and not model.convolution else None, model.preprocessing
        if isinstance(rows, np.ndarray) or not network or network.context or not isinstance(scaling, Scaling):
            return model, Dataset(rows)
        first, *others = network.kernels
        identity = np.eye(first.shape[1], dtype=np.float32)
        remaining_model = dataclasses.replace(
            model,
            preprocessing=Scaling(identity[0] * 0, identity.diagonal()),
            network=dataclasses.replace(network, kernels=(identity, *others)),  # type: ignore[arg-type]
            schema=dataclasses.replace(model.schema, width=len(identity), columns=None, input_shift=None),
        )
        return remaining_model, Dataset(
            multiply_sparse_rows(subtract_shift(rows, model.schema.input_shift), scaling, first)
        )

    def transform(self, X: Any) -> np.ndarray:
        """Computes the activations of the top hidden layer.

        Args:
            X: A dense or sparse matrix, or a data frame, with the training data's columns.

        Returns:
            A float32 matrix with one column for each unit.

        Raises:
            ValueError: If `X` is not finite, or has other columns than the training data.
        """
        model, rows = self._prepare_inference(X)
        return model.transform(rows)


class _Classifier(ClassifierMixin, _DeepEstimator):
    def fit(self, X: Any, y: Any) -> Self:
        """Pretrains the layers, then fine-tunes them to classify.

        Args:
            X: A dense or sparse matrix, or a data frame that may have text, categories and missing cells.
            y: Each row's class label.

        Returns:
            The estimator.

        Raises:
            ValueError: If a parameter or the data are invalid.
            DivergenceError: If training diverges.
        """
        dataset, y = self._validate_training_data(X, y)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if self._get_source_model() is None:
            self.classes_ = classes
        class_indices = {label: index for index, label in enumerate(self.classes_.tolist())}
        if unknown := [label for label in classes.tolist() if label not in class_indices]:
            raise InputError(f"y has the class {unknown[0]!r}, which is not in classes_; warm_start cannot add classes")
        return self._fit_model(dataset, np.array([class_indices[label] for label in classes.tolist()])[codes])

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predicts class probabilities.

        Args:
            X: A dense or sparse matrix, or a data frame, with the training data's columns.

        Returns:
            A matrix with one column for each entry of `classes_`.

        Raises:
            ValueError: If `X` is not finite, or has other columns than the training data.
        """
        model, rows = self._prepare_inference(X)
        return model.raw_outputs(rows)

    def predict(self, X: Any) -> np.ndarray:
        """Predicts the most probable classes.

        Args:
            X: A dense or sparse matrix, or a data frame, with the training data's columns.

        Returns:
            An entry of `classes_` for each row.

        Raises:
            ValueError: If `X` is not finite, or has other columns than the training data.
        """
        class_indices = self.predict_proba(X).argmax(1)
        return self.classes_[class_indices]


class DBNClassifier(_Classifier):
    """A deep belief network, fine-tuned to classify.

    Args:
        hidden: The number of units in each hidden layer.
        penalty: The sparsity penalty, as for `hsrbm train --penalty`.
        epochs: The pretraining epochs of each layer. None derives them from the data.
        finetune_epochs: The fine-tuning epochs. None derives them from the data.
        learning_rate: The peak learning rate of pretraining. None derives it from the data.
        finetune_learning_rate: The peak learning rate of fine-tuning.
        batch_size: The rows in each pretraining update.
        settings: Other flags of `hsrbm train` by name, such as `{"dropout": 0.2}`.
        verbose: Nonzero shows progress bars.
        random_state: An integer seed, a `RandomState` or None.
        adapt_width: Whether to shrink or grow each layer from its width in `hidden`, to those of `model_.hidden`.
        warm_start: Whether `fit` continues `model_`, with its widths and scaling. It continues the fine-tuning, or with
            `finetune_epochs=0` the generative model.
        filter_size, pool_size, image_shape: Make the first layers convolutional; see `ConvolutionalRBM`.

    Attributes:
        model_: The `TrainedModel`, for the functional API and for `hsrbm_jax.save`.
        classes_: The class labels.
    """

    _fixed_settings: ClassVar = {"model": "dbn", "task": "classification"}


class DBMClassifier(_Classifier):
    """A deep Boltzmann machine, trained jointly and then fine-tuned to classify.

    Args:
        hidden: The number of units in each of at least two hidden layers.
        penalty: The sparsity penalty, as for `hsrbm train --penalty`.
        epochs: The pretraining epochs of each layer. None derives them from the data.
        finetune_epochs: The fine-tuning epochs. None derives them from the data.
        learning_rate: The peak learning rate of pretraining. None derives it from the data.
        finetune_learning_rate: The peak learning rate of fine-tuning.
        batch_size: The rows in each pretraining update.
        settings: Other flags of `hsrbm train` by name, such as `{"dropout": 0.2}`.
        verbose: Nonzero shows progress bars.
        random_state: An integer seed, a `RandomState` or None.
        adapt_width: Whether to shrink or grow each layer from its width in `hidden`, to those of `model_.hidden`.
        warm_start: Whether `fit` continues `model_`, with its widths and scaling. It continues the fine-tuning, or with
            `finetune_epochs=0` the generative model.
        filter_size, pool_size, image_shape: Must be empty, since a DBM has dense layers.

    Attributes:
        model_: The `TrainedModel`, for the functional API and for `hsrbm_jax.save`.
        classes_: The class labels.
    """

    _fixed_settings: ClassVar = {"model": "dbm", "task": "classification"}


class DBNRegressor(RegressorMixin, _DeepEstimator):
    """A deep belief network, fine-tuned to predict one real value.

    Args:
        hidden: The number of units in each hidden layer.
        penalty: The sparsity penalty, as for `hsrbm train --penalty`.
        epochs: The pretraining epochs of each layer. None derives them from the data.
        finetune_epochs: The fine-tuning epochs. None derives them from the data.
        learning_rate: The peak learning rate of pretraining. None derives it from the data.
        finetune_learning_rate: The peak learning rate of fine-tuning.
        batch_size: The rows in each pretraining update.
        settings: Other flags of `hsrbm train` by name, such as `{"dropout": 0.2}`.
        verbose: Nonzero shows progress bars.
        random_state: An integer seed, a `RandomState` or None.
        adapt_width: Whether to shrink or grow each layer from its width in `hidden`, to those of `model_.hidden`.
        warm_start: Whether `fit` continues `model_`, with its widths and scaling. It continues the fine-tuning, or with
            `finetune_epochs=0` the generative model.
        filter_size, pool_size, image_shape: Make the first layers convolutional; see `ConvolutionalRBM`.

    Attributes:
        model_: The `TrainedModel`, for the functional API and for `hsrbm_jax.save`.
    """

    _fixed_settings: ClassVar = {"model": "dbn", "task": "regression"}

    def fit(self, X: Any, y: Any) -> Self:
        """Pretrains the layers, then fine-tunes them to minimise the squared error.

        Args:
            X: A dense or sparse matrix, or a data frame that may have text, categories and missing cells.
            y: Each row's real target.

        Returns:
            The estimator.

        Raises:
            ValueError: If a parameter or the data are invalid.
            DivergenceError: If training diverges.
        """
        return self._fit_model(*self._validate_training_data(X, y, y_numeric=True))

    def predict(self, X: Any) -> np.ndarray:
        """Predicts the targets.

        Args:
            X: A dense or sparse matrix, or a data frame, with the training data's columns.

        Returns:
            One value for each row, on the scale of the training targets.

        Raises:
            ValueError: If `X` is not finite, or has other columns than the training data.
        """
        # In float32 the head's rounding would depend on a row's index in the batch.
        features, network = self.transform(X).astype(np.float64), self.model_.network
        assert network is not None
        assert network.target_scaling is not None
        head, scaling = jax.device_get((network.head, network.target_scaling))
        return self.model_.schema.restore_targets(scaling.restore(features @ head["kernel"] + head["bias"]))[:, 0]
