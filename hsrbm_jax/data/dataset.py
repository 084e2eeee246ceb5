"""The types that readers accept and return, and their validation."""

import dataclasses
from typing import Any

import numpy as np

from hsrbm_jax.batching import split_matrix
from hsrbm_jax.errors import InputError
from hsrbm_jax.host import map_on_cores, select_rows
from hsrbm_jax.numerics import optional_field

type Categories = tuple[tuple[str, ...] | None, ...]

_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The raw rows that `read_data` returns.

    Attributes:
        inputs: A matrix with one row per example: numbers, or symbols for sequences. A missing value is NaN, or ""
            among symbols.
        labels: The label of each row as stored in the source, or None.
        labelled: A boolean mask of the rows that have a label, or None if all have one.
        weights: The training weight of each row, or None.
        columns: The names of the input columns, if the source has names.
        label_name: The name of the label's column or array.
        label_position: The number of feature columns before the label column.
        image_shape: The shape of one row as an image, or None.
        notes: What the reader inferred about the source, for the user to check.
        validation: The source's validation split, or None.
        test: The source's test split, or None.
        categories: For each input column, its category names, or None if it is numeric. `inputs` holds indices into
            them. None if every column is numeric.
        row_names: The header of each sequence of an alignment, or None.
        residue_numbers: For each site of an alignment, the number of the first sequence's residue, or None at a gap.
        reference_residues: Every residue of an alignment's first sequence, including inserts, by its number.
        source_columns: The index of each input column among the file's columns. None if they are the same.
    """

    inputs: np.ndarray
    labels: np.ndarray | None = None
    labelled: np.ndarray | None = None
    weights: np.ndarray | None = None
    columns: tuple[str, ...] | None = None
    label_name: str | None = None
    label_position: int | None = None
    image_shape: tuple[int, ...] | None = None
    notes: tuple[str, ...] = ()
    validation: "Dataset | None" = None
    test: "Dataset | None" = None
    categories: Categories | None = None
    row_names: np.ndarray | None = None
    residue_numbers: tuple[int | None, ...] | None = None
    reference_residues: dict[int, str] | None = None
    source_columns: tuple[int, ...] | None = None

    def __len__(self) -> int:
        return self.inputs.shape[0]

    def take(self, rows: Any) -> "Dataset":
        """Selects `rows` and drops the other splits. Streamed rows are not loaded."""
        columns = {name: getattr(self, name) for name in ("labels", "labelled", "weights", "row_names")}
        selected = {name: column[rows] for name, column in columns.items() if column is not None}
        return dataclasses.replace(self, inputs=select_rows(self.inputs, rows), **selected, validation=None, test=None)

    def add_notes(self, *notes: str) -> "Dataset":
        """Returns a copy with `notes` appended."""
        return dataclasses.replace(self, notes=(*self.notes, *notes))


@dataclasses.dataclass(frozen=True)
class Schema:
    """Describes a model's training data, so that later files are encoded identically.

    Attributes:
        width: The number of input columns.
        columns: The names of the input columns, if the source has names.
        label_name: The name of the label's column or array.
        label_position: The number of feature columns before the label column.
        label_names: The class names, in the order of the class indices. None without classes.
        image_shape: The shape of one row as an image, or None.
        symbols: The alphabet of categorical inputs, in the order of the category indices.
        column_minima: The minimum of each numeric column in the training rows.
        column_maxima: The maximum of each numeric column in the training rows.
        small_row_magnitude: The threshold of `ranges.require_training_range`. None disables that check.
        input_shift: Subtracted before the model's `Scaling`, if the cast to float32 would erase a column's variation.
        target_shift: Subtracted from real labels, if the cast to float32 would erase their variation.
        target_scale: Divides the shifted labels, if their squares would exceed the range of float32.
        categories: The `Dataset.categories` of the training data.
        allows_missing: Whether the model takes missing values: it is a table's, or was trained with some.
        column_decimals: The decimal places of each column of a table, or None if it has no fixed number.
        exclusive_groups: The `groups` and `is_exhaustive` of the visible units, if those are `Exclusive`.
    """

    width: int
    columns: tuple[str, ...] | None = None
    label_name: str | None = None
    label_position: int | None = None
    label_names: tuple[str, ...] | None = None
    image_shape: tuple[int, ...] | None = None
    symbols: tuple[str, ...] | None = None
    column_minima: tuple[float, ...] | None = optional_field()
    column_maxima: tuple[float, ...] | None = optional_field()
    small_row_magnitude: float | None = optional_field()
    input_shift: tuple[float, ...] | None = optional_field()
    target_shift: float | None = optional_field()
    target_scale: float | None = optional_field()
    categories: tuple[tuple[str, ...] | None, ...] | None = optional_field()
    allows_missing: bool | None = optional_field()
    column_decimals: tuple[int | None, ...] | None = optional_field()
    exclusive_groups: tuple[tuple[tuple[int, ...], ...], tuple[bool, ...]] | None = optional_field()

    def collect_feature_values(self) -> set[str]:
        """The symbols, and the categories of every column."""
        return set().union(*filter(None, (self.symbols, *(self.categories or ()))))

    def scale_targets(self, labels: np.ndarray) -> np.ndarray:
        """Converts real labels to the network's float32 targets: (label − `target_shift`) / `target_scale`."""
        shifted = np.asarray(labels, np.float64) - (self.target_shift or 0.0)
        return (shifted / (self.target_scale or 1.0)).astype(np.float32)

    def restore_targets(self, targets: Any) -> np.ndarray:
        """The inverse of `scale_targets`, in float64 if there is a shift or a scale."""
        if self.target_shift is None and self.target_scale is None:
            return np.asarray(targets)
        return np.asarray(targets, np.float64) * (self.target_scale or 1.0) + (self.target_shift or 0.0)


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """Options of `read_data` that override what it would infer from a file.

    Attributes:
        label: The label's column name, column index or array name. "none" reads no labels, and None infers them.
        ignore: The names or indices of columns to drop.
        header: Whether a table has a header: "auto", "yes" or "no".
        decimal: The decimal mark of a table: "auto", "point" or "comma".
        encoding: The encoding of a text file.
        cases_in: The axis of a MATLAB matrix that indexes examples: "auto", "rows" or "columns".
        symbols: Whether text features are read as symbols of one alphabet, instead of as `Dataset.categories`.
        missing: Whether features may have missing values. None allows them unless the model of `schema` takes none.
        schema: The schema of an existing model, whose columns the file must provide.
        task: "classification" or "regression"; decides whether labels such as 007 and 7 differ. None infers it.
    """

    label: str | None = None
    ignore: tuple[str, ...] = ()
    header: str = "auto"
    decimal: str = "auto"
    encoding: str = "utf-8"
    cases_in: str = "auto"
    symbols: bool = False
    missing: bool | None = None
    schema: Schema | None = None
    task: str | None = None

    @property
    def allows_missing(self) -> bool:
        """`missing`, with None resolved."""
        if self.missing is not None:
            return self.missing
        return self.schema is None or bool(self.schema.allows_missing or self.schema.categories)


def convert_arrays(inputs: np.ndarray, labels: np.ndarray | None = None) -> Dataset:
    """Builds a `Dataset` from a matrix or a stack of images. One-hot labels become class indices."""
    if inputs.ndim < 2 or inputs.ndim > 4 or inputs.size == 0:
        raise InputError(f"the data must have one row or image per example, but their shape is {inputs.shape}")
    if inputs.dtype.kind not in "biufU":
        raise InputError(f"the data must be real numbers, not {inputs.dtype}")
    if labels is not None:
        if labels.ndim == 2 and labels.shape[1] > 1 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
            labels = labels.argmax(1)
        if labels.size != len(inputs):
            raise InputError(f"there are {len(inputs)} rows but the labels have shape {labels.shape}")
        labels = labels.ravel()
    shape = inputs.shape[1:]
    if len(shape) == 3 and 1 in (shape[0], shape[2]):
        shape = shape[:2] if shape[2] == 1 else shape[1:]
    is_image = len(shape) == 2 or (len(shape) == 3 and shape[2] == 3)
    return Dataset(inputs.reshape(len(inputs), -1), labels, image_shape=shape if is_image else None)


def require_finite(dataset: Dataset, allow_nan: bool = False) -> None:
    """Rejects infinity, values beyond float32 and, unless `allow_nan`, NaN. Names the row and column of the first."""
    if dataset.inputs.dtype.kind == "f":
        limit = min(_FLOAT32_MAX, float(np.finfo(dataset.inputs.dtype).max))

        def check_block(block: slice) -> None:
            values = dataset.inputs[block]
            if -limit <= values.min() and values.max() <= limit:
                return
            for row, column in np.argwhere(np.abs(values) > limit if allow_nan else ~(np.abs(values) <= limit))[:1]:
                name = repr(dataset.columns[column]) if dataset.columns else column + 1
                location = f"row {block.start + row + 1}, column {name}"
                value = values[row, column]
                problem = (
                    "NaN, which is a missing value" if np.isnan(value) else f"{value}, which is infinite or too large"
                )
                raise InputError(f"{location} holds {problem}")

        map_on_cores(check_block, split_matrix(dataset.inputs))
    if dataset.labels is not None and dataset.labels.dtype.kind == "f":
        for row in np.flatnonzero(~np.isfinite(dataset.labels))[:1]:
            raise InputError(f"the label in row {row + 1} is {dataset.labels[row]}")


def mark_unlabelled(dataset: Dataset, labelled: np.ndarray) -> Dataset:
    """Sets `labelled`. Other rows hold the first known label as a placeholder; without one, there are no labels."""
    if labelled.all() or dataset.labels is None:
        return dataset
    dataset = dataset.add_notes(f"{np.count_nonzero(~labelled):,} of {len(labelled):,} rows are unlabelled")
    if not labelled.any():
        return dataclasses.replace(dataset, labels=None)
    assert dataset.labels is not None
    labels = np.where(labelled, dataset.labels, dataset.labels[labelled][:1])
    return dataclasses.replace(dataset, labels=labels, labelled=labelled)
