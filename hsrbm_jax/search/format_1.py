"""The data-derived defaults of format 1, whose sweeps store only a digest of them. Never change these values."""

from collections.abc import Callable
from typing import Any

from hsrbm_jax.numerics import ceil_divide
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.inputs import Inputs
from hsrbm_jax.runs.resolution import fill_unset_settings


def compute_format_1_defaults(config: Config, split_data: Callable[[Config], Inputs]) -> dict[str, Any]:
    """The values that a sweep of format 1 derived for a point's `config`."""
    splits = split_data(fill_unset_settings(config, {"validation_size": 0.0})).splits
    validation_size = float(len(splits.validation or ()) or min(int(0.1 * len(splits.train)), 10_000))
    inputs = split_data(fill_unset_settings(config, {"validation_size": validation_size}))
    width, layer_size, is_gaussian = inputs.splits.train.width, max(config.hidden), inputs.visible == "gaussian"

    batch_count = ceil_divide(len(inputs.splits.train), config.batch_size)
    epochs = config.epochs or min(max(20, 3000 // batch_count), 500)
    max_rate = 0.3 / width**0.5 if is_gaussian or config.hidden_units == "rectified" else 0.02
    width_factor = width / (128 if is_gaussian else 1024)
    size_factor = min(1.0, layer_size / 150) if config.penalty == "distinct" else 1.0
    unrounded = {
        "learning_rate": min(0.02, 0.14 * (layer_size / (epochs * batch_count)) ** 0.5, max_rate),
        "penalty_weight": max(size_factor * max(min(width / 260, 3.0), width_factor), 0.3),
        "group_weight": 0.01 * max(width_factor, 1),
        "cosine_weight": 0.3 * max(width_factor, 1),
        "hidden_bias": 0.0 if config.hidden_units == "spin" else -3.0,
    }
    rounded = {name: float(f"{value:.2g}") for name, value in unrounded.items()}
    return rounded | {"epochs": epochs, "validation_size": validation_size}
