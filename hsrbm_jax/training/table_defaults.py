"""The defaults for a table, whose visible layer is `Mixed`. One model serves imputation, scores and samples."""

from typing import TYPE_CHECKING, Any

from hsrbm_jax.numerics import ceil_divide

if TYPE_CHECKING:
    from hsrbm_jax.training.defaults import DataSummary, Request

_MIN_UPDATES, _MAX_UPDATES = 1500, 4000
_MIN_EPOCHS, _MAX_EPOCHS = 10, 500
_MIN_LAYER_SIZE, _MAX_LAYER_SIZE = 32, 256
_ROWS_PER_HIDDEN_UNIT = 100
_L1_DECAY_FACTOR, _MAX_L1_DECAY = 0.0035, 0.2
_COLLAPSE_WEIGHT = 0.1  # 1 costs accuracy on collinear columns, whose units are rightly similar
_MIN_WEIGHT_DECAY, _MAX_WEIGHT_DECAY = 0.01, 0.1


def compute_table_layer_size(row_count: int, width: int) -> int:
    """The number of hidden units for `width` visible units."""
    return min(max(min(width // 2, row_count // _ROWS_PER_HIDDEN_UNIT), _MIN_LAYER_SIZE), _MAX_LAYER_SIZE)


def _compute_epochs(row_count: int, batch_size: int) -> int:
    update_count = min(max(row_count, _MIN_UPDATES), _MAX_UPDATES)
    return min(max(update_count // ceil_divide(row_count, batch_size), _MIN_EPOCHS), _MAX_EPOCHS)


def compute_table_settings(summary: "DataSummary", request: "Request") -> dict[str, Any]:
    """The fields of `Defaults` that differ for a table."""
    l1_decay = min(_L1_DECAY_FACTOR * summary.width**2 / summary.row_count, _MAX_L1_DECAY)
    settings = {
        "epochs": request.epochs or _compute_epochs(summary.row_count, request.batch_size),
        "schedule": "cosine",
        # Persistent chains alone blur the conditionals of collinear columns, and CD alone misweights the modes.
        "sampler": request.sampler or "ccd",
        "gibbs_steps": 4,
        "momentum": 0.9,
        "l1_decay": round(l1_decay, 4),
        "weight_decay": round(min(_MIN_WEIGHT_DECAY + 2 * l1_decay, _MAX_WEIGHT_DECAY), 4),
    }
    if request.has_sparsity_settings or request.penalty not in ("distinct", "none"):
        return settings
    # Rectified units give the linear terms that collinear columns need. They are normalisable over bounded units only.
    hidden_units = request.hidden_units or ("rectified" if len(request.hidden) == 1 else "bernoulli")
    learning_rate = 0.03 if hidden_units == "bernoulli" else round(min(0.02, 0.2 / summary.width**0.5), 4)
    settings |= dict.fromkeys(("hidden_bias", "penalty_weight", "group_weight", "cosine_weight"), 0.0)
    settings["collapse_weight"] = _COLLAPSE_WEIGHT if request.penalty == "distinct" else 0.0
    return settings | {"hidden_units": hidden_units, "learning_rate": learning_rate}
