"""The defaults for one hidden layer on an alignment, chosen by held-out pseudo-likelihood and sample statistics."""

from typing import Any

from hsrbm_jax.numerics import ceil_divide
from hsrbm_jax.training.defaults import DataSummary, Request

_UPDATE_COUNT = 4000
_FULL_UPDATE_WIDTH = 1700  # about 80 sites of a protein; longer sequences get fewer updates
_MIN_EPOCHS, _MAX_EPOCHS = 2, 500
_MAX_LEARNING_RATE = 0.025
_RATE_TIMES_WIDTH = 35.0  # a step changes a unit's input in proportion to the number of sites
_NOISE_FACTOR = 0.14  # a lower one has a higher pseudo-likelihood, but its samples are closer to the data
_MEMORISATION_FACTOR = 0.25
_SMALL_FAMILY_COUNT = 1000  # below it, spare units would each memorise a sequence


def _compute_squared_l1_weight(width: int, effective_count: float) -> float:
    """The sampling noise of the correlations grows as √ratio, and the gain from memorising a sequence as ratio."""
    ratio, small_family_factor = width / effective_count, max(_SMALL_FAMILY_COUNT / effective_count, 1) ** 0.5
    return max(_NOISE_FACTOR * ratio**0.5, _MEMORISATION_FACTOR * small_family_factor * ratio)


def compute_sequence_defaults(summary: DataSummary, request: Request, effective_count: float) -> dict[str, Any]:
    """The values that replace those of `compute_defaults`, by flag name, for `effective_count` sequences."""
    update_count = round(_UPDATE_COUNT * min(_FULL_UPDATE_WIDTH / summary.width, 1) ** 0.5)
    epochs = ceil_divide(update_count, ceil_divide(summary.row_count, request.batch_size))
    defaults = {
        "epochs": min(max(epochs, _MIN_EPOCHS), _MAX_EPOCHS),
        "hidden_units": "bernoulli" if request.has_sparsity_settings else "drelu",
        "learning_rate": float(f"{min(_RATE_TIMES_WIDTH / summary.width, _MAX_LEARNING_RATE):.2g}"),
        "schedule": "settling",
        "momentum": 0.0,
        "sampler": "rpcd",  # persistent chains misjudge the frequency of long gaps, which mix slowly
        "gibbs_steps": 2,
        "squared_l1_weight": float(f"{_compute_squared_l1_weight(summary.width, effective_count):.2g}"),
    }
    if request.has_sparsity_settings:
        return defaults
    return defaults | dict.fromkeys(("hidden_bias", "penalty_weight", "group_weight", "cosine_weight"), 0.0)
