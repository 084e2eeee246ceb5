"""The rules that relate the settings of a `Config` to each other. This module does not import JAX."""

from typing import TYPE_CHECKING

from hsrbm_jax.errors import InputError
from hsrbm_jax.runs.settings import Settings

if TYPE_CHECKING:
    from hsrbm_jax.runs.config import Config

TWO_STAGE_PENALTIES = ("hybrid", "distinct")
SIGNED_REAL_UNITS = ("drelu", "gaussian")
_DENSITY_NAMES = ("exclusive_columns", "select_regularization", "up_down_epochs")


def _check_convolutions(config: "Config") -> None:
    layer_count = len(config.filter_size)
    if not layer_count:
        for name in ("pool_size", "image_shape", "whiten", "upper_learning_rate"):
            if getattr(config, name):
                raise InputError(f"--{name} needs --filter_size")
        return
    if layer_count > len(config.hidden):
        raise InputError(f"--filter_size has {layer_count} layers but --hidden has {len(config.hidden)}")
    if len(config.pool_size) not in (0, layer_count):
        raise InputError(f"--filter_size has {layer_count} layers but --pool_size has {len(config.pool_size)}")
    if config.model == "dbm":
        raise InputError("--filter_size needs --model=dbn: convolutional RBMs do not stack into a DBM")
    if config.hidden_units not in (None, "bernoulli"):
        raise InputError(f"--filter_size needs --hidden_units=bernoulli, not {config.hidden_units}")
    for name in _DENSITY_NAMES:
        if getattr(config, name):
            raise InputError(f"--{name} needs dense layers, so it is incompatible with --filter_size")
    if config.label_units and layer_count == len(config.hidden):
        raise InputError("--label_units needs a dense top layer: add one to --hidden")
    if config.likelihood and max((config.pool_size or (2,) * layer_count)[: len(config.hidden) - 1], default=1) > 1:
        raise InputError("--likelihood is intractable for a DBN with pooling below its top layer")


def check_combinations(config: "Config") -> None:
    """Raises an `InputError` for the first combination of settings that is invalid for any data."""
    if not config.hidden:
        raise InputError("--hidden needs at least one layer")
    if config.model == "dbm" and len(config.hidden) < 2:
        raise InputError("--model=dbm needs at least two layers, as in --hidden=500,200")
    _check_convolutions(config)
    if config.column_types and config.visible not in (None, "mixed"):
        raise InputError(f"--column_types needs --visible=mixed, not --visible={config.visible}")
    continues_dbm = config.init_from and config.model == "dbm" and config.joint_epochs
    if config.epochs == 0 and not (
        config.finetune_epochs or continues_dbm or (config.init_from and config.up_down_epochs)
    ):
        raise InputError("--epochs=0 trains nothing without --finetune_epochs")
    for name in ("for_layer", "prune", "adapt_width", "snapshots", "likelihood", "label_units", *_DENSITY_NAMES):
        if config.epochs == 0 and getattr(config, name) and not config.init_from:
            raise InputError(f"--{name} needs pretraining, which --epochs=0 skips")
    if config.snapshots and (config.model == "dbm" or config.prune):
        raise InputError("--snapshots records a single RBM, so it is incompatible with --model=dbm and --prune")
    if config.adapt_width and config.prune:
        raise InputError("--adapt_width and --prune both set the number of units; pass only one")
    if config.hidden_trials and config.hidden_units != "binomial":
        raise InputError("--hidden_trials needs --hidden_units=binomial")
    if config.up_down_epochs and (config.model == "dbm" or len(config.hidden) < 2 or config.snapshots):
        raise InputError("--up_down_epochs needs a DBN of two or more layers, without --snapshots")
    if config.select_regularization and (config.prune or config.adapt_width or config.resolve_layer(0).l1_decay == 0):
        raise InputError("--select_regularization needs an --l1_decay above 0, and neither --prune nor --adapt_width")
    for index, size in enumerate(config.hidden):
        layer = config.resolve_layer(index)
        Settings.check(layer)
        if (layer.keep or layer.tolerance is not None) and not config.prune:
            raise InputError("--keep and --tolerance need --prune")
        if (layer.keep or 0) > size:
            raise InputError(f"--keep={layer.keep:g} exceeds the {size} units of layer {index}")
        if layer.epochs == 0 and config.epochs != 0:
            raise InputError(f"--for_layer sets the epochs of layer {index} to 0; every layer needs at least 1")
        if layer.penalty in TWO_STAGE_PENALTIES and layer.epochs == 1:
            raise InputError(f"--penalty={layer.penalty} has two stages, so it needs --epochs=2 or more")
        if config.hidden_units == "spin" and layer.penalty != "none":
            raise InputError("--hidden_units=spin has no zero state for a sparsity penalty; pass --penalty=none")
        is_sparse = layer.penalty not in ("none", "distinct") or layer.penalty_weight or layer.group_weight
        if config.hidden_units in SIGNED_REAL_UNITS and is_sparse:
            raise InputError(f"--hidden_units={config.hidden_units} takes no sparsity penalty; pass --penalty=none")
        if config.model == "dbm" and layer.sampler in ("pt", "ptt"):
            raise InputError(
                "DBM pretraining doubles the inputs, so tempering has no energy function; use --sampler=cd or pcd"
            )
