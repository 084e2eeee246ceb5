"""The training settings of the `RBM` estimator: derived from the data, or those of `BernoulliRBM`."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from hsrbm_jax.estimators.parameters import build_config, translate_flags
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.plans import build_recipe
from hsrbm_jax.runs.resolution import build_request, fill_unset_settings
from hsrbm_jax.training.defaults import DataSummary, compute_defaults
from hsrbm_jax.training.recipes import Recipe

_PARAMETER_NAMES = {"hidden": "n_components", "epochs": "n_iter", "chains": "batch_size"}
_SKLEARN_SELECTORS = ("learning_rate", "batch_size", "epochs", "optimizer")
_SKLEARN_SETTINGS = {
    **{"learning_rate": 0.1, "batch_size": 10, "epochs": 10, "optimizer": "sgd", "momentum": 0.0},
    **{"schedule": "constant", "weight_decay": 0.0, "centred": False, "hidden_bias": 0.0, "sampler": "pcd"},
    **{"penalty": "none", "penalty_weight": 1.0, "group_weight": 0.01, "cosine_weight": 0.3},
}
# `BernoulliRBM` accepts no mixed table, and its SGD learns little of one. Its small batches suit few epochs.
_TABLE_SETTINGS = {"batch_size": 10, "epochs": 10, "optimizer": "adam"}
# The decays would be derived from the number of rows, which `partial_fit` does not know.
_INCREMENTAL_TABLE_SETTINGS = {"learning_rate": 0.02, "l1_decay": 0.0, "weight_decay": 0.01}


def collect_settings(
    parameters: Mapping[str, Any], is_incremental: bool = False, is_table: bool = False
) -> dict[str, Any]:
    """The parameters that are set, named like flags, with `BernoulliRBM`'s values if its algorithm applies."""
    given = {name: parameters[name] for name in parameters.keys() & Config.__dataclass_fields__.keys()}
    given["epochs"] = parameters["n_iter"]
    given = {name: value for name, value in sorted(given.items()) if value is not None}
    if is_incremental or given.keys() & _SKLEARN_SELECTORS:
        table_settings = _TABLE_SETTINGS | (_INCREMENTAL_TABLE_SETTINGS if is_incremental else {})
        given = (table_settings if is_table else _SKLEARN_SETTINGS) | given
    return given | {"hidden": (parameters["n_components"],), "hidden_units": "bernoulli"}


@functools.lru_cache(typed=True)
def resolve_settings(row_count: int, width: int, visible: str = "bernoulli", **settings: Any) -> tuple[Config, Recipe]:
    """The validated settings, completed for data of this shape, and their recipe."""
    with translate_flags(_PARAMETER_NAMES):
        config = build_config(settings)
    defaults = compute_defaults(DataSummary(row_count, width, visible), build_request(config))
    config = fill_unset_settings(config, defaults._asdict())
    config = config if config.sampler == "ccd" else dataclasses.replace(config, chains=config.batch_size)
    return config, build_recipe(config)
