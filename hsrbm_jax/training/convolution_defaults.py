"""The defaults of convolutional layers. Stored runs record their values, so these can change between releases."""

import math
from collections.abc import Sequence

from hsrbm_jax.models.couplings import Convolution
from hsrbm_jax.numerics import ceil_divide
from hsrbm_jax.training.defaults import DataSummary, Defaults, Request

UPPER_LEARNING_RATE = 0.04

_TRAINING_POSITIONS = 2**23
_MIN_UPDATES, _MAX_UPDATES = 300, 1000
_SPARSE_UNIT_ACTIVATION = 0.00125
_MIN_EPOCHS = 2  # one for each stage
_MAX_READOUT_POSITIONS = 36


def choose_pool_sizes(image_shape: Sequence[int], filter_sizes: Sequence[int], has_labels: bool) -> tuple[int, ...]:
    """2 for each layer, except that with labels the top one pools to at most 6 × 6 positions."""
    for filter_size in filter_sizes:
        height, width = Convolution.from_sizes(image_shape, filter_size).map_shape
        image_shape = ceil_divide(height, 2), ceil_divide(width, 2)
    top_size = 2
    while has_labels and math.prod(ceil_divide(size, top_size) for size in (height, width)) > _MAX_READOUT_POSITIONS:
        top_size += 1
    return (2,) * (len(filter_sizes) - 1) + (top_size,)


def compute_convolution_defaults(
    summary: DataSummary, request: Request, convolution: Convolution, has_labels: bool = False
) -> Defaults:
    """The defaults of a stack whose first layer is `convolution`. Each position is an example, so updates are few."""
    update_count = _TRAINING_POSITIONS // (request.batch_size * math.prod(convolution.map_shape))
    update_count = min(max(update_count, _MIN_UPDATES), _MAX_UPDATES)
    defaults = Defaults(
        epochs=max(ceil_divide(update_count, ceil_divide(summary.row_count, request.batch_size)), _MIN_EPOCHS),
        learning_rate=0.03 if summary.visible == "gaussian" else 0.15,
        schedule="cosine",
        hidden_units="bernoulli",
        hidden_bias=-1.0,
        sampler="cd",
        gibbs_steps=1,
        target=0.2,
        penalty_weight=1.0,
        group_weight=0.1,
        cosine_weight=0.01,  # more turns filters into noise, which is unlike every shifted filter
        collapse_weight=1.0 if request.penalty in ("hybrid", "distinct") else 0.0,
        saturation_weight=0.0,
        momentum=0.9,
    )
    if summary.visible != "gaussian" or has_labels or len(request.hidden) > 1:
        return defaults
    # Unless the code of real values is very sparse, filters copy single pixels instead of detecting edges.
    target = min(_SPARSE_UNIT_ACTIVATION * math.prod(convolution.pool_shape), defaults.target)
    return defaults._replace(hidden_bias=-3.0, target=target, penalty_weight=20.0, group_weight=2.0)
