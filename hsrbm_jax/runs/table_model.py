"""Trains a model of all columns of a table without a run directory, and imputes raw rows with any trained model."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Float

from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.data.table_schema import restore_cells
from hsrbm_jax.errors import InputError
from hsrbm_jax.evaluation.imputation import impute
from hsrbm_jax.evaluation.outliers import score_outliers
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.inputs import Inputs, prepare_inputs
from hsrbm_jax.runs.memory import put_splits_on_device
from hsrbm_jax.runs.pipeline import train_generative
from hsrbm_jax.runs.plans import build_training_plan
from hsrbm_jax.runs.resolution import resolve_config
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.training.loop import Loop
from hsrbm_jax.training.table_defaults import compute_table_layer_size


def prepare_table_inputs(config: Config, dataset: Dataset) -> Inputs:
    """The training rows of `dataset` without labels or a held-out split. Numbers get mixed units by default."""
    rows = dataclasses.replace(dataset, labels=None, labelled=None, validation=None, test=None)
    visible = config.visible or ("categorical" if rows.inputs.dtype.kind == "U" else "mixed")
    return prepare_inputs(dataclasses.replace(config, visible=visible), rows)


def apply_table_layer_size(config: Config, inputs: Inputs) -> Config:
    """`config` with the default width for a table, if `inputs` are one. A layer that will be pruned starts wider."""
    if inputs.visible != "mixed" or config.prune:
        return config
    train = inputs.splits.train
    return dataclasses.replace(config, hidden=(compute_table_layer_size(len(train), train.width),))


def train_table_model(config: Config, inputs: Inputs, loop: Loop) -> TrainedModel:
    """Trains the generative model of `prepare_table_inputs`. Imputing and scoring need no `base`."""
    plan = build_training_plan(resolve_config(config, inputs))
    splits = put_splits_on_device(inputs.splits)
    return train_generative(dataclasses.replace(plan, fits_base=False), splits, inputs.schema, loop)[
        0
    ].remove_masked_units()


def _encode_rows(model: TrainedModel, dataset: Dataset) -> Float[np.ndarray, "rows columns"]:
    """The argument of `model.preprocessing`: shifted numbers, indices and NaN."""
    if not model.stack:
        raise InputError("this run had no pretraining, so it has no generative model")
    return np.asarray(model.allow_missing().prepare_examples(dataclasses.replace(dataset, labels=None)).inputs)


def impute_rows(model: TrainedModel, dataset: Dataset, seed: int, draw_count: int | None = None) -> np.ndarray:
    """Completions of `dataset.inputs`, of shape (draws, rows, columns): `draw_count` draws, or else the best one."""
    rows, schema = _encode_rows(model, dataset), model.schema
    filled = impute(jax.random.key(np.uint32(seed)), model.stack, rows, model.preprocessing, draws=draw_count)
    filled = filled if draw_count else filled[None]
    if schema.symbols:
        filled = np.array(schema.symbols)[filled.astype(int)].astype(str if dataset.inputs.dtype.kind == "U" else float)
    else:
        filled = restore_cells(filled, schema)
    return np.where(np.isnan(rows), filled, dataset.inputs)


def score_rows(model: TrainedModel, dataset: Dataset) -> Float[np.ndarray, "rows"]:
    """Each row's anomaly score. Rows on another scale are scored, not rejected."""
    rows = _encode_rows(model.without_range_check(), dataset)
    return np.asarray(score_outliers(model.stack, rows, model.preprocessing), np.float64)
