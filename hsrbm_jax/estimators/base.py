"""Input validation, seeding and the epoch loop of all estimators."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from hsrbm_jax.cases import Cases
from hsrbm_jax.data.dataset import Dataset, Schema, require_finite
from hsrbm_jax.data.scaling import Ranges, compute_column_ranges
from hsrbm_jax.errors import DivergenceError
from hsrbm_jax.estimators.sparse import compute_sparse_ranges
from hsrbm_jax.runs.checkpoints import WatchedLoop
from hsrbm_jax.training.loop import Loop, Metrics, Phase, scan_epochs

# Other dtypes become the first. A cast to float32 before the scaling would erase a column with a large offset.
INPUT_OPTIONS = {
    "accept_sparse": "csr",
    "dtype": (np.float64, np.float32, np.int64, np.int32, np.int16, np.int8, np.uint8, bool),
}
_MAX_SCANNED_UPDATES_PER_EPOCH = 10


def run_quiet_epochs(name: str, phase: Phase, state: Any, examples: Cases) -> tuple[Any, Metrics]:
    """A `Loop` that raises on divergence. It scans epochs that are too short to amortise a dispatch from Python."""
    if phase.can_stop_early or len(examples) > _MAX_SCANNED_UPDATES_PER_EPOCH * phase.batch_size:
        return WatchedLoop()(name, phase, state, examples)
    state, history = scan_epochs(name, phase, state, examples)
    if (is_diverged := np.asarray(history["diverged"])).any():
        raise DivergenceError.from_epoch(name, int(is_diverged.argmax()))
    return state, history


def choose_loop(verbose: int) -> Loop:
    return WatchedLoop(progress=True) if verbose else run_quiet_epochs


def draw_seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))


def is_numeric_matrix(X: Any) -> bool:
    """Whether `X` can skip scikit-learn's conversion, which takes longer than a small model's computation."""
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "biuf" and X.dtype.isnative


def is_mixed_table(X: Any, schema: Schema | None = None) -> bool:
    """Whether `X` is a data frame with missing cells or columns that are not numbers, or is read as one.

    An object array with text is read as one, and so is any input of a model whose `schema` has categories.
    """
    if schema and schema.categories:
        return True
    if hasattr(X, "iloc") and X.ndim == 2:
        return any(dtype.kind not in "biuf" for dtype in X.infer_objects().dtypes) or bool(X.isna().any(axis=None))
    if hasattr(X, "columns"):  # a data frame of another library than pandas
        X = np.asarray(X)
    return isinstance(X, np.ndarray) and X.dtype.kind == "O" and any(isinstance(cell, str) for cell in X.flat)


def wrap_frame(X: Any) -> Any:
    """`X` as a pandas data frame."""
    import pandas as pd  # slow to import

    if isinstance(X, pd.DataFrame):
        return X
    cells = check_array(X, dtype=object, ensure_all_finite=False, input_name="X")
    return pd.DataFrame(cells, columns=getattr(X, "columns", None))


def read_table(estimator: BaseEstimator, X: Any, schema: Schema | None = None) -> Dataset:
    """All columns of `X`, coded by `schema`. Without one, this sets the estimator's feature names and count."""
    from hsrbm_jax.data.readers.frames import convert_frame

    frame = wrap_frame(X)
    validate_data(estimator, X, skip_check_array=True, reset=schema is None)
    dataset = convert_frame(frame, schema, missing=True)
    require_finite(dataset, allow_nan=True)
    return dataset


def require_finite_rows(rows: Any) -> None:
    """Rejects dense or CSR rows with a value that is not finite in float32."""
    if isinstance(rows, np.ndarray):
        require_finite(Dataset(rows))
    elif rows.dtype == np.float64:  # scikit-learn has checked sparse rows in their own dtype
        check_array(rows.data, dtype=np.float32, ensure_2d=False, ensure_min_samples=0, input_name="X")


def compute_finite_ranges(rows: Any) -> Ranges:
    """Each column's minimum and maximum. The same pass over dense rows rejects values that are not finite."""
    is_dense = isinstance(rows, np.ndarray)
    ranges = compute_column_ranges(rows) if is_dense else compute_sparse_ranges(rows)
    if not (is_dense and np.isfinite(np.stack(ranges)).all()):
        require_finite_rows(rows)
    return ranges


class BaseTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _validate_shape(self, X: Any) -> Any:
        """`X` as a matrix of the fitted width. The caller must reject non-finite values."""
        if (
            is_numeric_matrix(X)
            and X.shape[1] == getattr(self, "n_features_in_", 0)
            and not hasattr(self, "feature_names_in_")
        ):
            return X
        check_is_fitted(self)
        return validate_data(self, X, reset=False, **INPUT_OPTIONS)

    def _validate_rows(self, X: Any) -> Any:
        """`X` as a finite matrix of the fitted width."""
        rows = self._validate_shape(X)
        require_finite_rows(rows)
        return rows
