"""The default plan of a convolutional layer, for the functional API."""

import dataclasses
from collections.abc import Sequence

from hsrbm_jax.bounds import POSITIVE_INTEGER, require_bounds
from hsrbm_jax.cases import Data, as_cases
from hsrbm_jax.models.couplings import Convolution
from hsrbm_jax.training.convolution_defaults import compute_convolution_defaults
from hsrbm_jax.training.default_training import build_layer_plan
from hsrbm_jax.training.defaults import DataSummary, Request
from hsrbm_jax.training.pretraining import LayerPlan


def plan_convolution(
    data: Data,
    filters: int,
    filter_size: int,
    pool_size: int = 2,
    *,
    image_shape: Sequence[int],
    visible: str = "bernoulli",
    batch_size: int = 16,
) -> LayerPlan:
    """Chooses the initial bias and recipe that `hsrbm train --filter_size` uses without labels. Only shapes are read.

    Args:
        data: A matrix or `Cases` with one flattened image in each row.
        filters: The number of filters.
        filter_size: The side of a filter, or its length for a signal.
        pool_size: The side of a pooling block.
        image_shape: The shape of a row; see `init_convolutional_rbm`.
        visible: The name of the visible units' type.
        batch_size: The rows in each update, which determine the epochs. Pass the same to `pretrain` or `fit`.

    Returns:
        A plan for `pretrain`. Its `recipe` also suits `fit`.

    Raises:
        InputError: If a size is not a positive integer, the filter is larger than the image, or `data` is no matrix.
    """
    examples, convolution = as_cases(data), Convolution.from_sizes(image_shape, filter_size, pool_size)
    require_bounds(POSITIVE_INTEGER, filters=filters, batch_size=batch_size)
    summary, request = DataSummary(len(examples), examples.width, visible), Request((filters,), batch_size=batch_size)
    plan = build_layer_plan(filters, compute_convolution_defaults(summary, request, convolution))
    return dataclasses.replace(plan, filter_size=filter_size, pool_size=pool_size)
