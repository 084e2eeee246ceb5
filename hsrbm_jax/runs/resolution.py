"""Validates a run's settings against its data, and fills in those that the user left unset."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hsrbm_jax.data.memory import require_memory
from hsrbm_jax.data.sources import is_named
from hsrbm_jax.data.table_schema import count_missing_cells
from hsrbm_jax.errors import InputError
from hsrbm_jax.pruning import METHODS_REQUIRING_LABELS
from hsrbm_jax.runs import memory
from hsrbm_jax.runs.alignments import compute_alignment_defaults
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.config_checks import SIGNED_REAL_UNITS
from hsrbm_jax.runs.convolutions import list_convolutions, resolve_geometry
from hsrbm_jax.runs.inputs import Inputs
from hsrbm_jax.training.adaptive_width import NOMINAL_LAYER_SIZE
from hsrbm_jax.training.convolution_defaults import UPPER_LEARNING_RATE, compute_convolution_defaults
from hsrbm_jax.training.defaults import DataSummary, Request, compute_defaults
from hsrbm_jax.training.selection import compute_initial_decay
from hsrbm_jax.training.supervised_defaults import compute_default_prior_precision

SPARSITY_NAMES = ("target", "penalty_weight", "group_weight", "grouping", "threshold", "regroup_every")


def make_absolute(source: str) -> str:
    return source if is_named(source) else str(Path(source).expanduser().resolve())


def fill_unset_settings(config: Config, values: Mapping[str, Any]) -> Config:
    """`config` with `values` for those of its settings that are None."""
    return dataclasses.replace(config, **{name: values[name] for name in values if getattr(config, name, 0) is None})


def unset_settings(config: Config, names: Iterable[str]) -> Config:
    """`config` with None for `names`, which are then derived from the data."""
    values: dict[str, Any] = dict.fromkeys(names)
    return dataclasses.replace(config, **values)


def _require_supported_settings(config: Config, inputs: Inputs) -> None:
    is_supported = dict.fromkeys(("finetune_epochs", "labels"), inputs.task is not None)
    is_supported |= dict.fromkeys(("label_units", "consistency"), inputs.task == "classification")
    for name in is_supported:
        if getattr(config, name) and not is_supported[name]:
            raise InputError(f"--{name} needs {'classes' if inputs.task else 'labels'}; choose them with --label")
    if config.prune in METHODS_REQUIRING_LABELS and not inputs.task:
        raise InputError(f"--prune={config.prune} needs labels; without them use conditional, variance or laplacian")
    if config.tolerance is not None and not (inputs.task and inputs.splits.validation):
        raise InputError("--tolerance needs labels and validation data")
    if config.zero_sum_gauge and (inputs.visible != "categorical" or len(config.hidden) > 1 or config.label_units):
        raise InputError("--zero_sum_gauge needs categorical visible units, one hidden layer and no label units")
    if config.patience and inputs.splits.validation is None:
        raise InputError("--patience needs validation data; set --validation_size")
    if config.select_regularization and inputs.splits.validation is None:
        raise InputError("--select_regularization needs validation rows; set --validation_size or --validation_data")
    if config.up_down_epochs and inputs.schema.allows_missing and count_missing_cells(inputs.get_dataset("training")):
        raise InputError("--up_down_epochs needs training data without missing values")
    required_bytes = memory.estimate_training_bytes(config, inputs.splits.train)
    require_memory(required_bytes, f"a model with --hidden={config.hidden}", memory.get_device_memory())


def build_request(config: Config) -> Request:
    """The settings of `config` on which the defaults depend."""
    has_sparsity_settings = any(
        layer.penalty not in ("distinct", "none") or any(getattr(layer, name) is not None for name in SPARSITY_NAMES)
        for layer in map(config.resolve_layer, range(len(config.hidden)))
    )
    settings = {name: getattr(config, name) for name in Request._fields if name in vars(config)}
    if config.adapt_width:  # defaults that depended on the starting widths would make the final ones depend on them
        settings["hidden"] = (NOMINAL_LAYER_SIZE,) * len(config.hidden)
    if config.hidden_units in SIGNED_REAL_UNITS:  # unbounded too, so they need the same rates and samplers
        settings["hidden_units"] = "rectified"
    return Request(**settings, has_sparsity_settings=has_sparsity_settings)


def resolve_config(config: Config, inputs: Inputs) -> Config:
    """`config` with data-derived defaults and absolute paths. Rejects settings that the data do not support."""
    config = resolve_geometry(
        config, inputs.get_dataset("training"), inputs.schema, inputs.preprocessing, inputs.task is not None
    )
    _require_supported_settings(config, inputs)
    summary = DataSummary(len(inputs.splits.train), inputs.splits.train.width, inputs.visible)
    request = build_request(config)
    defaults = compute_defaults(summary, request)
    if config.select_regularization:
        config = fill_unset_settings(config, {"l1_decay": compute_initial_decay(summary.row_count)})
    if config.filter_size:
        defaults = compute_convolution_defaults(summary, request, list_convolutions(config)[0], bool(inputs.task))
        config = fill_unset_settings(config, {"upper_learning_rate": UPPER_LEARNING_RATE})
    config = fill_unset_settings(
        config, compute_alignment_defaults(config, inputs.get_dataset("training"), summary, request)
    )
    if config.hidden_units in SIGNED_REAL_UNITS:
        config = fill_unset_settings(config, dict.fromkeys(("hidden_bias", "penalty_weight", "group_weight"), 0.0))
    validation_size = float(len(inputs.splits.validation or ()))
    config = fill_unset_settings(
        config,
        defaults._asdict() | {"validation_size": validation_size, "visible": inputs.visible, "task": inputs.task},
    )
    config = fill_unset_settings(config, {"shrink": config.prune is not None})
    if inputs.task:
        class_count = len(inputs.schema.label_names) if inputs.schema.label_names else None
        config = fill_unset_settings(config, {"prior_precision": compute_default_prior_precision(class_count)})
    paths: dict[str, Any] = {
        name: make_absolute(path)
        for name in ("data", "test_data", "validation_data", "weights")
        if (path := getattr(config, name))
    }
    if config.init_from:
        paths["init_from"] = str(Path(config.init_from).expanduser().resolve())
    return dataclasses.replace(config, **paths)
