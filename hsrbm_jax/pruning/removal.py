"""Removal of hidden units: masking, which preserves shapes, and shrinking, which changes them."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hsrbm_jax.models.couplings import Convolution, Coupling, Dense
from hsrbm_jax.models.machine import Machine, require_dense
from hsrbm_jax.models.network import Network
from hsrbm_jax.models.pooling import is_convolutional
from hsrbm_jax.models.stack import Stack
from hsrbm_jax.models.units import MaxPooled
from hsrbm_jax.numerics import with_full_precision

Mask = Bool[Array, "units"]
Mean = Float[Array, "units"]

_RIDGE = 1e-4


def _repeat_mask(kept: Mask, size: int) -> Mask:
    return jnp.tile(kept, size // len(kept))


def _mask_outputs(weights: Array, kept: Mask) -> Array:
    return weights * jnp.broadcast_to(kept, weights.shape)


def _split_inputs(weights: Array, feature_count: int) -> Float[Array, "positions features outputs"]:
    return weights.reshape(-1, feature_count, weights.shape[-1])


def _mask_machine(model: Machine, index: int, kept: Mask, mean: Mean) -> Machine:
    """`kept` has an entry per feature. Features are the fastest axis of feature maps, whose `mean` is pooled."""
    if not is_convolutional(model):
        require_dense(model, "pruning")
    layers, weights = list(model.layers), list(model.weights)
    removed_means = jnp.where(_repeat_mask(kept, len(mean)), 0, mean)[None]
    if isinstance(units := layers[index], MaxPooled):
        removed_means = units.repeat_outputs(removed_means) / units.block_size
    if index > 0:
        below = layers[index - 1]
        layers[index - 1] = below.with_bias(below.bias + model.compute_input_from_above(index - 1, removed_means)[0])
        weights[index - 1] = _mask_outputs(weights[index - 1], kept)
    if index < len(weights):
        above = layers[index + 1]
        shift = above.average_features(model.compute_input_from_below(index + 1, removed_means)[0])
        layers[index + 1] = above.with_bias(above.bias + shift)
        weights[index] = (_split_inputs(weights[index], len(kept)) * kept[None, :, None]).reshape(weights[index].shape)
    layers[index] = units.mask_units(_repeat_mask(kept, units.feature_count))
    return model.with_parameters((tuple(layers), tuple(weights)))


@functools.partial(jax.jit, static_argnames="layer")
@with_full_precision
def mask_stack(stack: Stack, layer: int, kept: Mask, mean: Mean) -> Stack:
    """Masks the units of `layer` that are not `kept`, and folds their `mean` into the biases below and above."""
    if stack[0].depth > 1:
        return (_mask_machine(stack[0], layer + 1, kept, mean),)
    sides = {layer: 1, layer + 1: 0}
    return tuple(_mask_machine(rbm, sides[i], kept, mean) if i in sides else rbm for i, rbm in enumerate(stack))


def _refit_next_layer(
    kernel: Array, bias: Array, rows: slice, kept: Mask, mean: Mean, covariance: Array | None
) -> tuple[Array, Array]:
    """Zeroes the removed units' entries in `kernel[rows]`, minimising the change in the layer's inputs."""
    old_weights = kernel[rows]
    new_weights = old_weights * kept[:, None]
    if covariance is not None:
        # Least squares predicts each removed unit from the kept ones, which absorb its weights.
        ridge = _RIDGE * (jnp.diag(covariance) + jnp.diag(covariance).mean()) + 1e-30
        kept_covariance = covariance * jnp.outer(kept, kept) + jnp.diag(jnp.where(kept, ridge, 1))
        new_weights += jnp.linalg.solve(kept_covariance, kept[:, None] * (covariance @ (old_weights - new_weights)))
    return kernel.at[rows].set(new_weights), bias + mean @ (old_weights - new_weights)


def _refit_above_filters(
    kernel: Array, bias: Array, coupling: Coupling, kept: Mask, mean: Mean, covariance: Array | None
) -> tuple[Array, Array]:
    """`_refit_next_layer` at every position of the pooled feature maps, with the filters' common `covariance`."""
    refit = functools.partial(
        _refit_next_layer, bias=bias, rows=slice(None), kept=kept, mean=jnp.zeros(len(kept)), covariance=covariance
    )
    refitted = jax.vmap(refit)(_split_inputs(kernel, len(kept)))[0].reshape(kernel.shape)
    return refitted, bias + coupling.project_up(kernel - refitted, mean[None]).reshape(-1, len(bias)).mean(0)


@functools.partial(jax.jit, static_argnames="layer")
@with_full_precision
def mask_network(
    network: Network,
    layer: int,
    kept: Mask,
    mean: Mean,
    covariance: Float[Array, "units units"] | None = None,
    context_mean: Mean | None = None,
) -> Network:
    """Masks the units of `layer` that are not `kept`, and folds their `mean` into the next layer's biases.

    With the layer's `covariance`, the next layer is refitted by least squares on the units kept.
    A DBM that augments the input loses the same units, whose mean there is `context_mean`.
    """
    kernels = [*network.kernels, network.head["kernel"]]
    biases = [*(units.bias for units in network.layers), network.head["bias"]]
    count, context = len(kept), network.context
    kernels[layer], above = _mask_outputs(kernels[layer], kept), (kernels[layer + 1], biases[layer + 1])
    if isinstance(network.layers[layer], MaxPooled):
        coupling = (*(network.couplings or ()), Dense())[layer + 1]
        kernels[layer + 1], biases[layer + 1] = _refit_above_filters(*above, coupling, kept, mean, covariance)
    else:
        kernels[layer + 1], biases[layer + 1] = _refit_next_layer(*above, slice(count), kept, mean, covariance)
    if context is not None:
        assert context_mean is not None
        context = _mask_machine(context, layer + 1, kept, context_mean)
        if layer > 0:
            below = kernels[layer - 1], biases[layer - 1]
            kernels[layer - 1], biases[layer - 1] = _refit_next_layer(
                *below, slice(-count, None), kept, context_mean, None
            )
    layers = [units.with_bias(bias) for units, bias in zip(network.layers, biases)]
    layers[layer] = layers[layer].mask_units(kept)
    head = {"kernel": kernels[-1], "bias": biases[-1]}
    return dataclasses.replace(network, layers=tuple(layers), kernels=tuple(kernels[:-1]), head=head, context=context)


def select_unpruned(tree: Any, mask: Mask | np.ndarray) -> Any:
    """Indexes the leading axis of every leaf by `mask`."""
    return jax.tree.map(lambda leaf: jnp.asarray(np.asarray(leaf)[np.asarray(mask)]), tree)


def select_unpruned_groups(groups: Int[Array, "units"], mask: Mask | np.ndarray) -> Int[Array, "kept"]:
    """The group indices of the units in `mask`, renumbered to stay below their count."""
    return jnp.asarray(np.unique(select_unpruned(groups, mask), return_inverse=True)[1], jnp.int32)


def _select_submatrix(matrix: Array, row_mask: np.ndarray, column_mask: np.ndarray) -> Array:
    """Also selects the channels and filters of a kernel. `row_mask` is repeated or truncated to the input axis."""
    rows = np.asarray(matrix).compress(np.resize(row_mask, matrix.shape[-2]), -2)
    return jnp.asarray(rows.compress(column_mask, -1))


def _replace_channels[Model: (Machine, Network)](model: Model, kernels: tuple[Array, ...]) -> Model:
    """Sets the channel count of each convolution to that of its kernel."""

    def resize_coupling(coupling: Coupling, kernel: Array) -> Coupling:
        if not isinstance(coupling, Convolution):
            return coupling
        height, width, _ = coupling.image_shape
        return dataclasses.replace(coupling, image_shape=(height, width, kernel.shape[2]))

    couplings = model.couplings and tuple(map(resize_coupling, model.couplings, kernels))
    return dataclasses.replace(model, couplings=couplings)


def shrink(model: Any) -> Any:
    """Deletes the units that `prune` masked under `jit` or `vmap`. Shapes change, so it cannot be traced.

    Args:
        model: A machine, a tuple of machines, or a network.

    Returns:
        An equivalent model of the same type without the masked units.

    Raises:
        InputError: If a machine has both masked units and a coupling that is neither dense nor convolutional.
    """
    if isinstance(model, tuple):
        return tuple(map(shrink, model))
    masks = [np.asarray(units.unpruned_mask) for units in model.layers]
    layers = tuple(units.select_units(mask) for units, mask in zip(model.layers, masks))
    if isinstance(model, Machine):
        if model.couplings is not None and all(mask.all() for mask in masks):
            return model
        if not is_convolutional(model):
            require_dense(model, "shrink")
        weights = tuple(map(_select_submatrix, model.weights, masks, masks[1:]))
        return _replace_channels(model.with_parameters((layers, weights)), weights)
    row_masks = [np.ones(model.input_widths[0], bool), *masks[:-1]]
    if model.context is not None:
        row_masks[:-1] = map(np.append, row_masks[:-1], masks[1:])
    head = model.head | {
        "kernel": select_unpruned(model.head["kernel"], np.resize(masks[-1], len(model.head["kernel"])))
    }
    kernels = tuple(map(_select_submatrix, model.kernels, row_masks, masks))
    return dataclasses.replace(
        _replace_channels(model, kernels),
        layers=layers,
        kernels=kernels,
        head=head,
        context=model.context and shrink(model.context),
    )
