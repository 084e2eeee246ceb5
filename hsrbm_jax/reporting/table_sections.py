"""The parts of a report that describe a table's columns by name."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from hsrbm_jax.batching import compute_batch_values
from hsrbm_jax.cases import Cases
from hsrbm_jax.data.table_schema import restore_cells
from hsrbm_jax.models.column_encoding import ColumnEncoding
from hsrbm_jax.runs.sample_diagnostics import SampleComparison
from hsrbm_jax.runs.table_plots import plot_columns
from hsrbm_jax.runs.trained import TrainedModel

MAX_PLOTTED_COLUMNS = 40
_MAX_LISTED_UNITS = 200
_COLUMNS_PER_UNIT = 3
_MIN_MONOTONIC_CORRELATION = 0.5


class UnitSummary(NamedTuple):
    """A hidden unit's strongest columns, each with the values that raise the unit's input."""

    unit: int
    mean_activation: float
    columns: list[str]


def _get_categorical_mask(model: TrainedModel) -> np.ndarray:
    encoding = model.preprocessing
    if not isinstance(encoding, ColumnEncoding):
        return np.zeros(model.schema.width, bool)
    return np.isin(np.arange(model.schema.width), encoding.categorical_columns)


def plot_column_distributions(model: TrainedModel, comparison: SampleComparison, names: Sequence[str]) -> Figure:
    """The distributions of the first `MAX_PLOTTED_COLUMNS` columns in the data and in the samples."""
    assert comparison.sample_cells is not None
    assert comparison.data_cells is not None
    categories = model.schema.categories or [None] * len(names)
    titles, is_categorical = names[:MAX_PLOTTED_COLUMNS], _get_categorical_mask(model).tolist()
    return plot_columns(comparison.sample_cells, comparison.data_cells, titles, categories, is_categorical)


class ColumnInputs:
    """The input that each column of `examples` gives to each unit of the first hidden layer."""

    def __init__(self, model: TrainedModel, examples: Cases) -> None:
        self._model, self._unit_columns = model, model.unit_columns
        self._cells = restore_cells(np.asarray(examples.inputs), model.schema)
        states = compute_batch_values(model.fill_examples(examples))
        self._states = np.asarray(model.machine.layers[0].scale_states(states) if model.stack else states)
        self._weights = np.asarray(model.filters[0])[: len(self._unit_columns), :_MAX_LISTED_UNITS]
        self.strengths = np.column_stack([self._compute_inputs(column).std(0) for column in range(model.schema.width)])

    def _compute_inputs(self, column: int, units: slice | int = slice(None)) -> Float[np.ndarray, "rows *units"]:
        is_member = self._unit_columns == column
        return self._states[:, is_member] @ self._weights[is_member, units]

    def _describe_direction(self, column: int, unit: int) -> str:
        is_known = ~np.isnan(self._cells[:, column])
        cells, inputs = self._cells[is_known, column], self._compute_inputs(column, unit)[is_known]
        if not len(cells) or np.ptp(cells) == 0 or np.ptp(inputs) == 0:
            return "constant"
        values, codes = np.unique(cells, return_inverse=True)
        # Summed over rows, so that a rare value with a large weight does not describe the unit.
        best = values[np.bincount(codes, inputs - inputs.mean()).argmax()]
        if _get_categorical_mask(self._model)[column]:
            names = (self._model.schema.categories or {column: None})[column]
            return names[int(best)] if names else f"{best:.6g}"
        correlation = np.corrcoef(codes, inputs)[0, 1]
        if abs(correlation) >= _MIN_MONOTONIC_CORRELATION:
            return "high" if correlation > 0 else "low"
        return f"near {np.median(cells[inputs == inputs.max()]):.4g}"

    def summarize_units(self, names: Sequence[str], mean_activations: Sequence[float]) -> list[UnitSummary]:
        """The units in descending order of their strongest column."""
        return [
            UnitSummary(
                unit,
                mean_activations[unit],
                [
                    f"{names[column]}: {self._describe_direction(column, unit)} ({self.strengths[unit, column]:.2f})"
                    for column in np.argsort(-self.strengths[unit], kind="stable")[:_COLUMNS_PER_UNIT]
                ],
            )
            for unit in np.argsort(-self.strengths.max(1), kind="stable").tolist()
        ]
