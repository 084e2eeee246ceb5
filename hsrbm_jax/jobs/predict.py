"""Predictions and features of a stored run, written to a file."""

import dataclasses
import re
import sys

import numpy as np

from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.data.table_schema import get_column_names
from hsrbm_jax.errors import InputError
from hsrbm_jax.reporting.tables import check_output, write_matrix
from hsrbm_jax.runs.config import ReadingConfig
from hsrbm_jax.runs.directory import read_run_record
from hsrbm_jax.runs.inputs import read_held_out_data
from hsrbm_jax.runs.storage import load_run_model
from hsrbm_jax.runs.stored_run import StoredRun
from hsrbm_jax.runs.trained import TrainedModel

_INT64_PATTERN = re.compile(r"0|-?[1-9]\d{0,17}")
_SUFFIXES = (".npy", ".csv")


def warn_of_unknown_columns(dataset: Dataset) -> None:
    """Names each text column without any of the model's categories, since it probably has another spelling."""
    for index, (name, names) in enumerate(zip(get_column_names(dataset), dataset.categories or ())):
        if names and np.isnan(dataset.inputs[:, index]).all():
            print(f"column {name!r} counts as missing: it has no known category, such as {names[0]!r}", file=sys.stderr)


def read_inference_rows(
    run_path: str, model: TrainedModel, source: str | None, reading: ReadingConfig, missing: bool = False
) -> Dataset:
    """Reads the rows of `source`, or by default the run's held-out rows, without their labels."""
    if source:
        dataset = read_held_out_data(source, reading, model.schema, missing)
        warn_of_unknown_columns(dataset)
    else:
        inputs = StoredRun(run_path, model, read_run_record(run_path)).read_inputs()
        dataset = inputs.get_dataset(inputs.select_held_out_name())
    return dataclasses.replace(dataset, labels=None)


def write_predictions(
    run_path: str | None,
    source: str | None,
    reading: ReadingConfig,
    output_name: str | None,
    overwrite: bool,
    probabilities_only: bool,
) -> str:
    """Writes a prediction for each row, and returns a summary."""
    model = load_run_model(run_path)
    output_path = check_output(output_name, _SUFFIXES, overwrite, source)
    values = model.raw_outputs(read_inference_rows(str(run_path), model, source, reading))
    classes = model.schema.label_names
    columns = [f"p({name})" for name in classes or ()]
    if not classes:
        values, columns = values[:, 0], ["prediction"]
    elif not probabilities_only:
        indices = values.argmax(1)
        if output_path.suffix.lower() == ".csv":
            values, columns = np.column_stack([np.array(classes, object)[indices], values]), ["prediction", *columns]
        else:
            values = np.array(classes).astype(int if all(map(_INT64_PATTERN.fullmatch, classes)) else str)[indices]
    write_matrix(output_path, values, columns, exact=not classes)
    return f"{output_path}: {len(values):,} predictions"


def write_features(
    run_path: str | None,
    source: str | None,
    reading: ReadingConfig,
    output_name: str | None,
    overwrite: bool,
    layer: int,
) -> str:
    """Writes the activations of hidden layer `layer` for each row, and returns a summary."""
    model = load_run_model(run_path)
    if not -len(model.hidden) <= layer < len(model.hidden):
        raise InputError(f"--layer must be from {-len(model.hidden)} to {len(model.hidden) - 1}, not {layer}")
    output_path = check_output(output_name, _SUFFIXES, overwrite, source)
    features = model.transform(read_inference_rows(str(run_path), model, source, reading), layer)
    write_matrix(output_path, features, [f"unit_{index}" for index in range(features.shape[1])])
    return f"{output_path}: {len(features):,} rows of {features.shape[1]:,} features"
