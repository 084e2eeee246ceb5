"""Fits a `Schema` and a preprocessing transform to a data set, and encodes rows with them."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from hsrbm_jax.cases import UNLABELLED, Cases, has_concrete_nan
from hsrbm_jax.data.categories import encode_categories, factorize_names, find_class_names
from hsrbm_jax.data.dataset import Dataset, Schema
from hsrbm_jax.data.ranges import compute_small_row_magnitude, require_training_range
from hsrbm_jax.data.scaling import choose_shift, compute_column_ranges, fit_scaling
from hsrbm_jax.data.table_schema import add_column_decimals, find_missing_cells, fit_table_encoding, get_column_names
from hsrbm_jax.errors import InputError
from hsrbm_jax.host import subtract_shift
from hsrbm_jax.models.column_encoding import ColumnEncoding
from hsrbm_jax.models.whitening import Whitening
from hsrbm_jax.transforms import OneHot, Scaling

type Preprocessing = Scaling | OneHot | ColumnEncoding | Whitening

_MAX_SYMBOLS = 256
_MIN_CLASS_LIMIT, _MAX_CLASS_LIMIT = 20, 1000
_MIN_ROWS_PER_CLASS = 5
_MAX_TARGET_EXPONENT = 40  # sums of squares of targets must stay within float32


def choose_task(labels: np.ndarray) -> str:
    """Returns "regression" for non-integers and for integers that rarely repeat, otherwise "classification"."""
    if labels.dtype.kind not in "iuf":
        return "classification"
    distinct = np.unique(labels)
    max_classes = max(_MIN_CLASS_LIMIT, min(len(labels) / _MIN_ROWS_PER_CLASS, _MAX_CLASS_LIMIT))
    return "classification" if len(distinct) <= max_classes and (distinct == np.round(distinct)).all() else "regression"


def _get_known_labels(dataset: Dataset) -> np.ndarray:
    assert dataset.labels is not None
    return dataset.labels if dataset.labelled is None else dataset.labels[dataset.labelled]


def fit_schema(dataset: Dataset, visible: str, task: str, has_missing: bool = False) -> Schema:
    """Collects the column, class and symbol names that later files are matched to."""
    label_names = symbols = None
    if dataset.labels is not None and task == "classification":
        label_names = find_class_names(_get_known_labels(dataset))
    elif dataset.labels is not None and dataset.labels.dtype.kind not in "biuf":
        raise InputError("regression needs numeric labels")
    if dataset.categories and visible != "mixed":
        name = next(name for name, names in zip(get_column_names(dataset), dataset.categories) if names is not None)
        raise InputError(
            f"column {name!r} holds text, which needs --visible=mixed; or name it with --label or --ignore"
        )
    if visible == "categorical":
        cells = dataset.inputs[~find_missing_cells(dataset.inputs[:])] if has_missing else dataset.inputs
        symbols = tuple(factorize_names(cells)[0])
        if len(symbols) > _MAX_SYMBOLS:
            raise InputError(f"categorical units take at most {_MAX_SYMBOLS} symbols, not {len(symbols):,}")
    elif dataset.inputs.dtype.kind == "U":
        raise InputError("the data are symbols, which need --visible=categorical")
    width = dataset.inputs.shape[1]
    side = math.isqrt(width)
    is_square = dataset.columns is None and side >= 8 and side * side == width and symbols is None
    image_shape = None if visible == "mixed" else dataset.image_shape or ((side, side) if is_square else None)
    return Schema(
        *(width, dataset.columns, dataset.label_name, dataset.label_position, label_names, image_shape, symbols),
        categories=dataset.categories,
        allows_missing=has_missing or visible == "mixed" or None,
    )


def fit_training_ranges(schema: Schema, train: Dataset, visible: str = "") -> Schema:
    """Adds the ranges of the training rows to `schema`, and the shifts that they need to pass through float32."""
    if not schema.symbols:
        low, high = compute_column_ranges(train.inputs, skip_nan=bool(schema.allows_missing))
        is_text = np.array([names is not None for names in schema.categories or (None,)])
        schema = dataclasses.replace(
            schema,
            column_minima=tuple(low.tolist()),
            column_maxima=tuple(high.tolist()),
            small_row_magnitude=compute_small_row_magnitude(train.inputs),
            input_shift=choose_shift(np.where(is_text, 0, low), high) if train.inputs.dtype.itemsize > 2 else None,
        )
    if visible == "mixed":
        schema = add_column_decimals(schema, train)
    if train.labels is None or schema.label_names or not len(labels := _get_known_labels(train)):
        return schema
    low, high = np.array([[labels.min()], [labels.max()]], np.float64)
    (shift,), exponent = choose_shift(low, high) or (None,), math.frexp((high - low)[0] or high[0])[1]
    scale = math.ldexp(1, exponent - 1) if abs(exponent) > _MAX_TARGET_EXPONENT else None
    return dataclasses.replace(schema, target_shift=shift, target_scale=scale)


def fit_preprocessing(
    dataset: Dataset, schema: Schema, visible: str, column_types: Sequence[str] = ()
) -> Preprocessing:
    """A table's encoding, one-hot encoding for symbols, or else the scaling for the unit type `visible`."""
    if visible == "mixed":
        return fit_table_encoding(dataset, schema, column_types)
    if schema.symbols:
        return OneHot(len(schema.symbols))
    ranges = (np.array(schema.column_minima), np.array(schema.column_maxima)) if schema.column_minima else None
    return fit_scaling(dataset.inputs, visible, schema.input_shift, ranges)


def _encode_symbols(inputs: np.ndarray, symbols: Sequence[str]) -> np.ndarray:
    """The index of each symbol, as uint8 or, if a symbol is missing, as float16 with NaN."""
    cells = np.asarray(inputs)
    if not (is_missing := find_missing_cells(cells)).any():
        return encode_categories(cells, symbols, is_label=False).astype(np.uint8)
    codes = np.full(cells.shape, np.nan, np.float16)
    codes[~is_missing] = encode_categories(cells[~is_missing], symbols, is_label=False)
    return codes


def prepare_examples(
    dataset: Dataset, schema: Schema, preprocessing: Preprocessing, check_range: bool = False
) -> Cases:
    """Encodes `dataset` for a model. Unshifted inputs retain their dtype, since `preprocessing` runs per batch.

    `check_range` rejects inputs that are on another scale than the training rows.
    """
    inputs = dataset.inputs
    targets: np.ndarray | None = None
    if inputs.shape[1] != schema.width:
        raise InputError(f"the model takes {schema.width} columns but the data have {inputs.shape[1]}")
    if schema.symbols:
        inputs = _encode_symbols(inputs, schema.symbols)
    elif inputs.dtype.kind == "U":
        raise InputError("the model takes numbers but the data are symbols")
    elif check_range:
        require_training_range(inputs, schema)
    if isinstance(preprocessing, Whitening) and schema.allows_missing and has_concrete_nan(inputs):
        raise InputError("missing pixels cannot be inferred in whitened images; train with --nowhiten")
    if dataset.labels is not None:
        is_labelled = np.ones(len(dataset), bool) if dataset.labelled is None else dataset.labelled
        if schema.label_names:
            targets = np.full(len(dataset), UNLABELLED, np.int32)
            targets[is_labelled] = encode_categories(_get_known_labels(dataset), schema.label_names, is_label=True)
        elif dataset.labels.dtype.kind in "biuf":
            targets = schema.scale_targets(np.where(is_labelled, dataset.labels, np.nan))[:, None]
    return Cases(subtract_shift(inputs, schema.input_shift), targets, dataset.weights, (preprocessing,))
