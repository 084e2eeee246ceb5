"""Adapts the number of filters of a convolutional RBM.

A filter is one hidden unit of a dense RBM on image patches. `fit_adaptive_width` selects, merges and appends the units
of that view, while each of its rounds trains the convolutional RBM.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from numpy.lib.stride_tricks import sliding_window_view

from hsrbm_jax.batching import BlockSize, compute_batch_values, count_block_rows
from hsrbm_jax.cases import Cases
from hsrbm_jax.dispatch import is_eager
from hsrbm_jax.errors import InputError
from hsrbm_jax.evaluation.features import DUPLICATE_COSINE
from hsrbm_jax.models.couplings import Convolution
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.missing import append_filling
from hsrbm_jax.models.units import Bernoulli
from hsrbm_jax.sparsity.grouping import SimilarityGroups
from hsrbm_jax.subsampling import STATISTICS_ROW_COUNT, subsample_rows
from hsrbm_jax.training.adaptive_width import fit_adaptive_width
from hsrbm_jax.training.fit import Fitted, fit

_MAX_SAMPLED_IMAGES = 1000


def _draw_patches(convolution: Convolution, examples: Cases) -> Cases:
    """A fixed sample of distinct patches, flattened like a filter."""
    image_count = min(_MAX_SAMPLED_IMAGES, count_block_rows(examples.width, BlockSize.DEVICE))
    images = np.asarray(compute_batch_values(subsample_rows(examples, image_count)))
    windows = sliding_window_view(images.reshape(-1, *convolution.image_shape), convolution.filter_shape, (1, 2))
    window_count = math.prod(windows.shape[:3])
    indices = np.random.default_rng(0).choice(window_count, min(window_count, STATISTICS_ROW_COUNT), replace=False)
    patches = windows[np.unravel_index(indices, windows.shape[:3])]
    return Cases(np.moveaxis(patches, 1, 3).reshape(len(indices), -1))


def _build_patch_view(model: Machine, convolution: Convolution) -> Machine:
    """The dense RBM on patches. A shifted duplicate becomes an exact one, so that it is merged."""
    originals = np.asarray(SimilarityGroups(DUPLICATE_COSINE)(jax.random.key(0), model.weights[0]))
    (visible, hidden), (kernel,) = jax.device_get(model.parameters)
    weights, channels = kernel.reshape(-1, len(originals))[:, originals], convolution.image_shape[2]
    patch_units = jax.tree.map(lambda values: np.resize(values[:channels], len(weights)), visible)
    bias = hidden.bias[originals] + math.log(math.prod(convolution.pool_shape))
    return Machine((patch_units, Bernoulli(bias)), (weights,))


def _apply_patch_view(model: Machine, convolution: Convolution, view: Machine) -> Machine:
    """`model` with the filters and hidden biases of `view`."""
    hidden = model.layers[1].with_bias(view.layers[1].bias - math.log(math.prod(convolution.pool_shape)))
    kernel = view.weights[0].reshape(*model.weights[0].shape[:3], -1)
    return jax.device_put(model.with_parameters(((model.layers[0], hidden), (kernel,))))


def fit_adaptive_filters(
    key: PRNGKeyArray,
    model: Machine,
    examples: Cases,
    *arguments: Any,
    fit_model: Callable[..., Fitted] = fit,
    **options: Any,
) -> Fitted:
    """`fit_adaptive_width` for a convolutional RBM. It retains the filters that explain the variance of patches."""
    if not is_eager():
        raise InputError("adapt_width changes shapes, so it cannot be used under jit, vmap or another transformation")
    convolution, models = model.get_coupling(0), [model]
    assert isinstance(convolution, Convolution)

    def fit_view(key: PRNGKeyArray, view: Machine, _: Cases, *arguments: Any, **options: Any) -> Fitted:
        start = model if view is initial_view else _apply_patch_view(models[-1], convolution, view)
        fitted = fit_model(key, start, examples, *arguments, **options)
        models.append(fitted.model)
        return fitted._replace(model=_build_patch_view(fitted.model, convolution))

    initial_view = _build_patch_view(model, convolution)
    patches = _draw_patches(convolution, append_filling(model, dataclasses.replace(examples, mesh=None)))
    options |= {"fit_model": fit_view, "validation": None}
    return fit_adaptive_width(key, initial_view, patches, *arguments, **options)._replace(model=models[-1])
