"""Reads a run's data, splits them and fits their preprocessing."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

from hsrbm_jax.cases import Cases
from hsrbm_jax.data.dataset import Dataset, ReadOptions, Schema
from hsrbm_jax.data.exclusive_columns import add_exclusive_groups
from hsrbm_jax.data.readers.arrays import read_weights
from hsrbm_jax.data.scaling import choose_visible
from hsrbm_jax.data.schema import (
    Preprocessing,
    choose_task,
    fit_preprocessing,
    fit_schema,
    fit_training_ranges,
    prepare_examples,
)
from hsrbm_jax.data.sources import read_data
from hsrbm_jax.data.splits import Splits, count_holdout_candidates, limit_labels
from hsrbm_jax.data.table_schema import count_missing_cells
from hsrbm_jax.runs.alignments import attach_sequence_weights, fill_rare_unknowns, split_similar_rows
from hsrbm_jax.runs.config import Config, ReadingConfig
from hsrbm_jax.runs.convolutions import fit_convolution_preprocessing
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.training.defaults import compute_default_validation_size

SPLIT_NAMES = ("training", "validation", "test")


class Inputs(NamedTuple):
    """The splits, their schema and preprocessing, and the reader's notes for the user.

    `datasets` holds each split's raw rows, under `SPLIT_NAMES`.
    """

    splits: Splits
    schema: Schema
    preprocessing: Preprocessing
    visible: str
    task: str | None
    notes: tuple[str, ...]
    datasets: dict[str, Dataset | None]

    def get_dataset(self, split_name: str) -> Dataset:
        dataset = self.datasets[split_name]
        assert dataset is not None
        return dataset

    def get_examples(self, split_name: str) -> Cases:
        return getattr(self.splits, "train" if split_name == "training" else split_name)

    def select_held_out_name(self) -> str:
        """The split that a run is evaluated on: test, else validation, else training."""
        return next(name for name in reversed(SPLIT_NAMES) if self.datasets[name] is not None)


def build_read_options(config: ReadingConfig, schema: Schema | None = None, symbols: bool = False) -> ReadOptions:
    reading = {field.name: getattr(config, field.name) for field in dataclasses.fields(ReadingConfig)}
    symbols, missing = symbols or bool(schema and schema.symbols), schema.allows_missing if schema else None
    return ReadOptions(**reading, symbols=symbols, missing=missing, schema=schema)


def read_inference_data(source: str, config: ReadingConfig, schema: Schema, missing: bool = False) -> Dataset:
    """All splits of a source, read with an existing model's `schema`. `missing` allows missing values for any model."""
    options = build_read_options(config, schema)
    return read_data(source, dataclasses.replace(options, missing=True) if missing else options)


def select_source_split(dataset: Dataset) -> tuple[str, Dataset]:
    """The name and rows of the test split, else of the validation split, else all rows as test data."""
    if dataset.test is None and dataset.validation is not None:
        return "validation", dataset.validation
    return "test", dataset.test or dataset


def read_held_out_data(source: str, config: ReadingConfig, schema: Schema, missing: bool = False) -> Dataset:
    """The held-out split of `source`, or all its rows, read with an existing model's `schema`."""
    return select_source_split(read_inference_data(source, config, schema, missing))[1]


def attach_weights(config: Config, dataset: Dataset) -> Dataset:
    if config.weights is None:
        return dataset
    return dataclasses.replace(dataset, weights=read_weights(Path(config.weights), len(dataset)))


def read_training_data(config: Config, missing: bool | None = None) -> Dataset:
    options = build_read_options(config, symbols=config.visible == "categorical")
    return attach_weights(
        config, read_data(config.data, dataclasses.replace(options, task=config.task, missing=missing))
    )


def read_inputs(config: Config) -> Inputs:
    return prepare_inputs(config, read_training_data(config))


def split_dataset(
    config: Config, dataset: Dataset, schema: Schema, validate: bool = False
) -> tuple[Dataset, Dataset | None, Dataset | None]:
    """The training, validation and test rows."""
    train, validation, test, stratify = dataset, dataset.validation, dataset.test, bool(schema.label_names)
    if config.validation_data:
        source = read_inference_data(config.validation_data, config, schema)
        validation = source.validation or source
    if config.test_data:
        test = read_held_out_data(config.test_data, config, schema)
    elif test is not None and test.labels is None and dataset.labels is not None:
        test = None  # a source that withholds its test labels gives no accuracy
    if test is None and dataset.labels is not None:
        train, test = split_similar_rows(config, train, config.test_size, stratify)
    if validation is None:
        size = _choose_validation_size(config, count_holdout_candidates(train), validate)
        train, validation = split_similar_rows(config, train, size, stratify)
    return train, validation, test


def choose_dataset_task(config: Config, dataset: Dataset) -> str | None:
    """`config.task`, or else the task that the labels suggest. None without labels."""
    labels = dataset.labels if dataset.labelled is None or dataset.labels is None else dataset.labels[dataset.labelled]
    return None if labels is None else config.task or choose_task(labels)


def _has_missing_cells(dataset: Dataset) -> bool:
    return any(map(count_missing_cells, (dataset, dataset.validation, dataset.test)))


def is_table(config: Config, dataset: Dataset) -> bool:
    """Whether `dataset` gets mixed units, which by default it does if it has text columns or missing numbers."""
    if config.visible or dataset.inputs.dtype.kind == "U":
        return config.visible == "mixed"
    return bool(dataset.categories or config.column_types or _has_missing_cells(dataset))


def _fit_initial_schema(config: Config, dataset: Dataset, task: str | None) -> tuple[Schema, str]:
    """The schema without its ranges, and the unit type, which is empty if the training rows must decide it."""
    visible = config.visible or ("categorical" if dataset.inputs.dtype.kind == "U" else "")
    has_missing = bool(visible) and _has_missing_cells(dataset)
    visible = "mixed" if is_table(config, dataset) else visible
    # The names of symbols and classes come from all rows, since every split must be encoded with them.
    return fit_schema(dataset, visible, task or "", has_missing), visible


def prepare_inputs(
    config: Config, dataset: Dataset, validate: bool = False, model: TrainedModel | None = None
) -> Inputs:
    """Splits the data. The unit type and preprocessing are fitted to the training split, or taken from `model`."""
    task = choose_dataset_task(config, dataset)
    schema, visible = (model.schema, config.visible) if model else _fit_initial_schema(config, dataset, task)
    train, validation, test = split_dataset(config, attach_sequence_weights(config, dataset), schema, validate)
    visible = visible or choose_visible(train.inputs, config.allow_binomial)
    schema = schema if model else fit_training_ranges(schema, train, visible)
    if config.filter_size and not model:
        schema, preprocessing = fit_convolution_preprocessing(config, train, schema, visible)
    else:
        preprocessing = model.preprocessing if model else fit_preprocessing(train, schema, visible, config.column_types)
    if not model and config.exclusive_columns and visible == "bernoulli":
        train, schema = add_exclusive_groups(train, schema)
    train_examples = fill_rare_unknowns(train, prepare_examples(train, schema, preprocessing))
    held_out = (
        prepare_examples(split, schema, preprocessing, check_range) if split else None
        for split, check_range in ((validation, bool(config.validation_data)), (test, bool(config.test_data)))
    )
    splits = Splits(*limit_labels(train_examples, config.labels, config.split_seed), *held_out)
    datasets = dict(zip(SPLIT_NAMES, (train, validation, test)))
    return Inputs(splits, schema, preprocessing, visible, task, train.notes, datasets)


def _choose_validation_size(config: Config, row_count: int, is_required: bool) -> float:
    """By default 0, unless a sweep, pruning or fine-tuning selects by validation metrics."""
    if config.validation_size is not None:
        return config.validation_size
    # With `config.labels` set, validation labels would exceed that limit.
    is_required = is_required or config.select_regularization
    is_required = is_required or config.tolerance is not None or (config.finetune_epochs > 0 and config.labels is None)
    return float(compute_default_validation_size(row_count)) if is_required else 0.0
