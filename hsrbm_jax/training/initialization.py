"""The initial parameters of an RBM, and the independent units from which its chains start."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from hsrbm_jax.batching import BlockSize, count_block_rows
from hsrbm_jax.bounds import FINITE, NON_NEGATIVE, POSITIVE_INTEGER, check_hyperparameters, require_bounds
from hsrbm_jax.cases import Cases, Data, as_cases
from hsrbm_jax.dispatch import jit_with_trace_cache
from hsrbm_jax.errors import InputError
from hsrbm_jax.evaluation.likelihood import sample_top_inputs
from hsrbm_jax.host import choose_row_indices
from hsrbm_jax.models.couplings import Convolution
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.missing import copy_from_other_rows, may_have_missing
from hsrbm_jax.models.pooling import limit_row_count
from hsrbm_jax.models.stack import Stack
from hsrbm_jax.models.units import Gaussian, MaxPooled, Units, make_units
from hsrbm_jax.models.units.stationary import share_variances
from hsrbm_jax.numerics import Hyperparameter
from hsrbm_jax.random_bits import make_fast_key
from hsrbm_jax.sampling.replicas import build_independent_model
from hsrbm_jax.subsampling import STATISTICS_ROW_COUNT, draw_statistics_sample


def init_rbm(
    key: PRNGKeyArray,
    data: Data,
    hidden: int | Units,
    visible: str | Units = "bernoulli",
    weight_scale: Hyperparameter = 0.01,
    match_visible: bool = True,
) -> Machine:
    """Creates an RBM to train, with small random weights and visible units that match the data.

    Args:
        key: The random key.
        data: A matrix with one row for each example, or `Cases`. It determines the number of visible units.
        hidden: The number of Bernoulli hidden units, or the hidden layer itself.
        visible: The name of a unit type in `UNIT_TYPES`, or the visible layer itself.
        weight_scale: The standard deviation of the normally distributed weights.
        match_visible: Whether to fit the visible units' parameters to at most 10,000 rows of `data`.

    Returns:
        A machine with two layers.

    Raises:
        InputError: If an argument is out of range, or `visible` does not have the width of `data`.

    Examples:
        >>> import jax, numpy as np, hsrbm_jax as hs
        >>> hs.init_rbm(jax.random.key(0), np.eye(4), 3).sizes
        (4, 3)
    """
    examples = as_cases(data)
    require_bounds(POSITIVE_INTEGER, hidden=hidden.size if isinstance(hidden, Units) else hidden)
    hidden_units = hidden if isinstance(hidden, Units) else make_units("bernoulli", hidden)
    return _init_machine(key, examples, visible, hidden_units, weight_scale, match_visible)


def build_feature_maps(convolution: Convolution, filter_count: int, bias: Hyperparameter) -> MaxPooled:
    """The upper layer of `convolution`, whose pooling units have the log-odds `bias` at zero input."""
    biases = jnp.full(filter_count, bias - math.log(math.prod(convolution.pool_shape)), jnp.float32)
    return MaxPooled(biases, convolution.pooled_shape, convolution.pool_shape)


def init_convolutional_rbm(
    key: PRNGKeyArray,
    data: Data,
    filters: int,
    filter_size: int,
    pool_size: int = 2,
    *,
    image_shape: Sequence[int] | None = None,
    visible: str | Units = "bernoulli",
    bias: Hyperparameter = -3.0,
    weight_scale: Hyperparameter = 0.01,
    match_visible: bool = True,
) -> Machine:
    """Creates a convolutional RBM with probabilistic max pooling, to train with `fit` on flattened images.

    Args:
        key: The random key.
        data: A matrix or `Cases` with one flattened image in each row, or an array of shape (rows, *`image_shape`).
        filters: The number of filters.
        filter_size: The side of a filter, or its length for a signal.
        pool_size: The side of a pooling block; 1 for no pooling.
        image_shape: (height, width) or (height, width, channels); for signals, (length,) or (1, length, channels).
            By default, the shape of a row of `data`, which must then have three or four axes.
        visible: The name of a unit type in `UNIT_TYPES`, or the visible layer itself. Gaussian units become
            `StationaryGaussian`.
        bias: The initial log-odds of the pooling units.
        weight_scale: The standard deviation of the normally distributed weights.
        match_visible: Whether to fit the visible units' parameters to at most 10,000 rows of `data`.

    Returns:
        A machine with a `Convolution` and a hidden layer of `MaxPooled` units.

    Raises:
        InputError: If an argument is out of range, the image shape is unknown or does not match `data`, or the
            filter is larger than the image.

    Examples:
        >>> import jax, numpy as np, hsrbm_jax as hs
        >>> model = hs.init_convolutional_rbm(jax.random.key(0), np.zeros((5, 8, 10)), filters=4, filter_size=3)
        >>> model.weights[0].shape, model.layers[1].output_shape
        ((3, 3, 1, 4), (3, 4, 4))
    """
    if not isinstance(data, Cases) and len(shape := np.shape(data)) > 2:
        data, image_shape = np.reshape(data, (shape[0], -1)), image_shape or shape[1:]
    examples = as_cases(data)
    if image_shape is None:
        raise InputError("the data have no image shape, which a convolution needs; pass image_shape")
    require_bounds(POSITIVE_INTEGER, filters=filters)
    require_bounds(FINITE, bias=bias)
    convolution = Convolution.from_sizes(image_shape, filter_size, pool_size)
    if math.prod(image_shape) != examples.width:
        raise InputError(f"image_shape={tuple(image_shape)} does not match the data's {examples.width} columns")
    visible = make_units(visible, examples.width) if isinstance(visible, str) else visible
    if type(visible) is Gaussian and visible.size == examples.width:
        visible = share_variances(visible, convolution.image_shape[2])
    hidden = build_feature_maps(convolution, filters, bias)
    return _init_machine(key, examples, visible, hidden, weight_scale, match_visible, convolution)


def _init_machine(
    key: PRNGKeyArray,
    examples: Cases,
    visible: str | Units,
    hidden: Units,
    weight_scale: Hyperparameter,
    match_visible: bool,
    convolution: Convolution | None = None,
) -> Machine:
    require_bounds(NON_NEGATIVE, weight_scale=weight_scale)
    check_hyperparameters((visible, hidden))
    if isinstance(visible, Units) and visible.size != examples.width:
        raise InputError(f"visible has {visible.size} units but the data have {examples.width} columns")
    visible_units = make_units(visible, examples.width) if isinstance(visible, str) else visible
    row_count = STATISTICS_ROW_COUNT if convolution is None else count_block_rows(examples.width, BlockSize.DEVICE)
    sample = draw_statistics_sample(examples, min(row_count, STATISTICS_ROW_COUNT)) if match_visible else None
    if sample is not None and may_have_missing(visible_units, sample.inputs):
        sample = sample.append_transform(copy_from_other_rows)
    return _init_parameters(key, sample, visible_units, hidden, weight_scale, convolution)


@functools.partial(jit_with_trace_cache, static_argnames="convolution")
def _init_parameters(
    key: PRNGKeyArray,
    sample: Cases | None,
    visible: Units,
    hidden: Units,
    weight_scale: Hyperparameter,
    convolution: Convolution | None,
) -> Machine:
    shape = (visible.size,) if convolution is None else (*convolution.filter_shape, convolution.image_shape[2])
    weights = weight_scale * jax.random.normal(make_fast_key(key), (*shape, hidden.feature_count), jnp.float32)
    visible = visible if sample is None else visible.matching(sample.values())
    weights *= visible.unpruned_mask[: shape[-1]].reshape(*(1,) * (len(shape) - 1), -1, 1)
    return Machine((visible, hidden), (weights,), couplings=None if convolution is None else (convolution,))


@jax.jit
def fit_base_layers(key: PRNGKeyArray, stack: Stack, visible: Cases) -> tuple[Units, ...]:
    """The top machine's layers without weights, fitted to their activity on `visible`."""
    row_count = limit_row_count(stack, len(visible))
    rows = visible if row_count == len(visible) else visible.take(choose_row_indices(len(visible), row_count))
    return build_independent_model(stack[-1], sample_top_inputs(key, stack, rows.values())).layers
