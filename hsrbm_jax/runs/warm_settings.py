"""The settings of a warm start: which the source model fixes, and which default to the source run's."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from hsrbm_jax.errors import InputError
from hsrbm_jax.models.directed import DirectedLayer
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.resolution import SPARSITY_NAMES, unset_settings
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.training.adaptive_width import FINAL_RATE_FACTOR

# These chose the source model's widths, and are not applied again.
_WIDTH_NAMES = ("prune", "keep", "tolerance", "adapt_width")
_ARCHITECTURE_NAMES = (
    "model",
    "visible",
    "hidden_units",
    "hidden_trials",
    "label_units",
    "column_types",
    "exclusive_columns",
)
_CONVOLUTION_NAMES = ("filter_size", "pool_size", "image_shape", "whiten")
_NO_PRETRAINING_MESSAGE = "the model to continue had no pretraining, so only --finetune_epochs can train it"


def _get_fixed_settings(source: Config, model: TrainedModel) -> dict[str, Any]:
    names = [*_ARCHITECTURE_NAMES, *_CONVOLUTION_NAMES, *(["task"] if source.task else [])]
    if model.finetuned and source.model == "dbm":
        names.append("augmented")
    return (
        {name: getattr(source, name) for name in names}
        | {name: Config.get_field(name).default for name in _WIDTH_NAMES}
        | {"hidden": model.hidden}
    )


def _is_untied(model: TrainedModel) -> bool:
    return any(isinstance(machine, DirectedLayer) for machine in model.stack)


def _remove_layer_overrides(entries: Collection[str], names: Collection[str]) -> tuple[str, ...]:
    return tuple(entry for entry in entries if entry.partition(":")[2].partition("=")[0] not in names)


def apply_architecture(config: Config, source: Config, model: TrainedModel) -> Config:
    """`config` with the architecture of `model`, which `source` trained. Rejects a setting that asks for another."""
    fixed = _get_fixed_settings(source, model)
    for name, value in fixed.items():
        if getattr(config, name) in (value, getattr(source, name), None, ()):
            continue
        if name in _WIDTH_NAMES:
            raise InputError(f"{config.format_flag(name)} changes the widths, which a warm start keeps; omit it")
        expected = dataclasses.replace(source, **fixed).format_flag(name)
        raise InputError(f"{config.format_flag(name)} conflicts with the model to continue, which has {expected}")
    applied = set(source.for_layer).difference(_remove_layer_overrides(source.for_layer, _WIDTH_NAMES))
    for_layer = tuple(entry for entry in config.for_layer if entry not in applied)
    return dataclasses.replace(config, **fixed, for_layer=for_layer)


def select_default_phases(config: Config, model: TrainedModel) -> Config:
    """`config` with no epochs for the phases that a warm start omits by default.

    A composed DBM or an untied DBN has no greedy pretraining, and a fine-tuned network no longer depends on the
    generative model.
    """
    if not (model.stack or config.finetune_epochs):
        raise InputError(_NO_PRETRAINING_MESSAGE)
    if model.finetuned and config.finetune_epochs:
        return dataclasses.replace(config, epochs=0, joint_epochs=0, up_down_epochs=0)
    return dataclasses.replace(config, epochs=0) if config.model == "dbm" or _is_untied(model) else config


def inherit_settings(
    given: Mapping[str, Any], source: Config, model: TrainedModel, derived_names: Collection[str]
) -> Config:
    """The settings `given`, and otherwise those of `source`, whose `derived_names` were derived from its data."""
    config = dataclasses.replace(source, for_layer=_remove_layer_overrides(source.for_layer, given))
    if given.get("select_regularization"):
        raise InputError("--select_regularization trains new models, so it is incompatible with --init_from")
    config = dataclasses.replace(config, select_regularization=False)
    # Derived values, such as a dense layer's penalty weight of 0, would override a change of the objective.
    if any(given[name] != getattr(source, name) for name in given.keys() & {"penalty", *SPARSITY_NAMES}):
        config = unset_settings(config, set(derived_names) - {"validation_size"})
    if source.adapt_width and config.learning_rate and "learning_rate" in derived_names:
        config = dataclasses.replace(config, learning_rate=FINAL_RATE_FACTOR * config.learning_rate)
    config = apply_architecture(dataclasses.replace(config, **given), source, model)
    epoch_counts = {
        name: given[name] for name in ("epochs", "joint_epochs", "up_down_epochs") if given.get(name) is not None
    }
    if model.finetuned and not (config.finetune_epochs or epoch_counts):
        raise InputError("the run to continue is fine-tuned; pass --finetune_epochs, or --epochs for its RBMs")
    if not model.stack and epoch_counts.get("epochs"):
        raise InputError(_NO_PRETRAINING_MESSAGE)
    if config.model == "dbm" and "epochs" in epoch_counts:  # more epochs of a DBM are joint epochs
        epoch_counts = {"joint_epochs": epoch_counts.get("joint_epochs", epoch_counts["epochs"])}
    config = dataclasses.replace(select_default_phases(config, model), **epoch_counts)
    config.check()
    return config
