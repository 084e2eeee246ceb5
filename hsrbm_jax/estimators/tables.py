"""An imputer and an outlier detector, which model all columns of a table jointly."""

import numbers
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, OutlierMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from hsrbm_jax.bounds import POSITIVE_INTEGER, require_bounds
from hsrbm_jax.data.dataset import Dataset, Schema, require_finite
from hsrbm_jax.errors import InputError
from hsrbm_jax.estimators.base import choose_loop, draw_seed, is_mixed_table, read_table, wrap_frame
from hsrbm_jax.estimators.parameters import build_config, check_extra_settings, translate_flags
from hsrbm_jax.runs.table_model import (
    apply_table_layer_size,
    impute_rows,
    prepare_table_inputs,
    score_rows,
    train_table_model,
)


class _TableEstimator(BaseEstimator):
    """Trains as `hsrbm impute` and `hsrbm score` do without `--run`."""

    def __init__(
        self,
        n_components: int | None = None,
        *,
        epochs: int | None = None,
        column_types: dict[Any, str] | None = None,
        settings: dict[str, Any] | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.n_components, self.epochs, self.column_types = n_components, epochs, column_types
        self.settings, self.verbose, self.random_state = settings, verbose, random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _read_rows(self, X: Any, schema: Schema | None = None) -> Dataset:
        if is_mixed_table(X, schema):
            return read_table(self, X, schema)
        rows = validate_data(
            self, X, reset=schema is None, dtype=(np.float64, np.float32), ensure_all_finite="allow-nan"
        )
        dataset = Dataset(rows, columns=tuple(getattr(self, "feature_names_in_", ())) or None)
        require_finite(dataset, allow_nan=True)
        return dataset

    def _read_new_rows(self, X: Any) -> Dataset:
        check_is_fitted(self)
        return self._read_rows(X, self.model_.schema)

    def _fit_model(self, X: Any) -> Dataset:
        dataset = self._read_rows(X)
        with translate_flags({"hidden": "n_components"}):
            arguments = {"epochs": self.epochs, "column_types": self.column_types or ()}
            arguments |= {"seed": draw_seed(self.random_state)}
            arguments |= {} if self.n_components is None else {"hidden": self.n_components}
            config = build_config(arguments := arguments | check_extra_settings(self.settings))
            inputs = prepare_table_inputs(config, dataset)
            config = config if "hidden" in arguments else apply_table_layer_size(config, inputs)
            model = train_table_model(config, inputs, choose_loop(self.verbose))
        # scikit-learn's API requires results for rows on any scale.
        self.model_, self._seed = model.allow_missing().without_range_check(), config.seed
        self.column_types_ = getattr(model.preprocessing, "types", None)
        return dataset


class RBMImputer(OneToOneFeatureMixin, TransformerMixin, _TableEstimator):
    """Fills in the missing cells of a table from an RBM of all its columns.

    Args:
        n_components: The number of hidden units. None derives it from the data.
        epochs: The training epochs. None derives them from the data.
        column_types: Overrides of the inferred types, from a column's name or index to a type such as "categorical".
        settings: Other flags of `hsrbm train` by name, such as `{"gibbs_steps": 10}`.
        verbose: Nonzero shows a progress bar.
        random_state: An integer seed, a `RandomState` or None.

    Attributes:
        model_: The `TrainedModel`, for the functional API and for `hsrbm_jax.save`.
        column_types_: The type of each column.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Trains on the known cells.

        Args:
            X: A matrix with NaN for missing values, or a data frame of numbers, text, categories and timestamps.
            y: Ignored.

        Returns:
            The estimator.

        Raises:
            ValueError: If a parameter or the data are invalid.
            DivergenceError: If training diverges.
        """
        dataset = self._fit_model(X)
        self._category_values = {}
        if dataset.categories:
            from hsrbm_jax.estimators.frames import collect_category_values  # pandas is slow to import

            self._category_values = collect_category_values(wrap_frame(X), dataset)
        return self

    def _complete_rows(self, X: Any, seed: int | None, draw_count: int | None) -> list[Any]:
        dataset = self._read_new_rows(X)
        completions = impute_rows(self.model_, dataset, self._seed if seed is None else seed, draw_count)
        if not is_mixed_table(X, self.model_.schema):
            return list(completions.astype(dataset.inputs.dtype))
        from hsrbm_jax.estimators.frames import fill_frame

        frame = wrap_frame(X)
        frames = [fill_frame(frame, cells, self._category_values) for cells in completions]
        if frame is X and any(dtype.kind != "f" for dtype in frame.dtypes):
            return frames
        return [filled.infer_objects().to_numpy() for filled in frames]

    def transform(self, X: Any) -> Any:
        """Replaces each missing number by its conditional mean, and each missing category by its mode.

        Args:
            X: Rows with the training data's columns. An unseen category is returned as it is, but informs nothing.

        Returns:
            A copy of `X` without missing cells: a data frame with the same index and dtypes if an array could not
            hold those, and otherwise an array.

        Raises:
            ValueError: If `X` has an infinite value, or other columns than the training data.
        """
        return self._complete_rows(X, None, None)[0]

    def draw_imputations(self, X: Any, draw_count: int = 5, random_state: Any = None) -> list[Any]:
        """Samples the missing cells from their conditional distribution, for multiple imputation.

        Args:
            X: Rows with the training data's columns.
            draw_count: The number of completed copies.
            random_state: An integer seed or a `RandomState`. None uses the seed of `fit`.

        Returns:
            Independent completions, each in the form of the result of `transform`.

        Raises:
            ValueError: If `draw_count` is not positive, or `transform` rejects `X`.
        """
        require_bounds(POSITIVE_INTEGER, draw_count=draw_count)
        return self._complete_rows(X, None if random_state is None else draw_seed(random_state), draw_count)


class RBMOutlierDetector(OutlierMixin, _TableEstimator):
    """Detects rows that are unusual under an RBM of all columns. The training rows may include outliers.

    Args:
        n_components: The number of hidden units. None derives it from the data.
        contamination: The fraction of the training rows that `predict` marks as outliers, at most 0.5.
        epochs: The training epochs. None derives them from the data.
        column_types: Overrides of the inferred types, from a column's name or index to a type such as "categorical".
        settings: Other flags of `hsrbm train` by name, such as `{"gibbs_steps": 10}`.
        verbose: Nonzero shows a progress bar.
        random_state: An integer seed, a `RandomState` or None.

    Attributes:
        model_: The `TrainedModel`, for the functional API and for `hsrbm_jax.save`.
        column_types_: The type of each column.
        offset_: The `contamination` quantile of the training rows' `score_samples`.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        contamination: float = 0.1,
        epochs: int | None = None,
        column_types: dict[Any, str] | None = None,
        settings: dict[str, Any] | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            n_components,
            epochs=epochs,
            column_types=column_types,
            settings=settings,
            verbose=verbose,
            random_state=random_state,
        )
        self.contamination = contamination

    def fit(self, X: Any, y: Any = None) -> Self:
        """Trains the model, and sets `offset_`.

        Args:
            X: A matrix with NaN for missing values, or a data frame of numbers, text, categories and timestamps.
            y: Ignored.

        Returns:
            The estimator.

        Raises:
            ValueError: If a parameter or the data are invalid.
            DivergenceError: If training diverges.
        """
        if not (isinstance(self.contamination, numbers.Real) and 0 < float(self.contamination) <= 0.5):
            raise InputError(f"contamination must be a number above 0 and at most 0.5, not {self.contamination!r}")
        dataset = self._fit_model(X)
        self.offset_: float = float(np.quantile(-score_rows(self.model_, dataset), self.contamination))
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """Computes the negated anomaly score of `hsrbm score`. It is deterministic, and independent of other rows.

        Args:
            X: Rows with the training data's columns. An unseen category is a missing value.

        Returns:
            A score for each row. Lower is more unusual.

        Raises:
            ValueError: If `X` has an infinite value, or other columns than the training data.
        """
        dataset = self._read_new_rows(X)
        return -score_rows(self.model_, dataset)

    def decision_function(self, X: Any) -> np.ndarray:
        """Computes `score_samples` − `offset_`.

        Args:
            X: Rows with the training data's columns.

        Returns:
            A value for each row, which is negative for an outlier.

        Raises:
            ValueError: If `score_samples` rejects `X`.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """Classifies the rows.

        Args:
            X: Rows with the training data's columns.

        Returns:
            −1 for each outlier, and 1 for each other row.

        Raises:
            ValueError: If `score_samples` rejects `X`.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)
