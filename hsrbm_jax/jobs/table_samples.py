"""Writes the samples of a table's model under the table's own column names and categories."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.data.table_schema import decode_categories
from hsrbm_jax.reporting.tables import write_matrix
from hsrbm_jax.runs.trained import TrainedModel

type _Cells = Float[np.ndarray, "rows columns"]


def draw_classes(model: TrainedModel, cells: _Cells, seed: int, of_class: str | None) -> np.ndarray | None:
    """`of_class`, or draws from the classifier's p(class | row). None if the model has no classes."""
    if not (model.schema.label_names and model.network):
        return None
    if of_class is not None:
        return np.full(len(cells), of_class, object)
    probabilities = model.without_range_check().raw_outputs(Dataset(cells))
    thresholds = np.random.default_rng(seed).random((len(cells), 1))
    return np.array(model.schema.label_names, object)[(probabilities[:, :-1].cumsum(1) < thresholds).sum(1)]


def write_table_samples(path: Path, model: TrainedModel, cells: _Cells, classes: np.ndarray | None) -> None:
    """A `.csv` file has `classes` where the training file had its labels. A `.npy` file has only the input columns."""
    schema, is_csv = model.schema, path.suffix.lower() == ".csv"
    names = list(schema.columns or (f"feature_{index}" for index in range(schema.width)))
    if not (is_csv or schema.categories):
        return write_matrix(path, cells, names)
    # `write_matrix` would round numbers among text to 7 digits.
    rows = [
        [repr(cell).removesuffix(".0") if isinstance(cell, float) else cell for cell in row]
        for row in decode_categories(cells, schema.categories).tolist()
    ]
    table = np.array(rows, object if is_csv else str)
    if is_csv and classes is not None:
        index = schema.width if schema.label_position is None else schema.label_position
        table = np.insert(table, index, classes, axis=1)
        names.insert(index, schema.label_name or "label")
    return write_matrix(path, table, names)
