"""The most discriminating transform (MDT), which selects the number of units to keep."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hsrbm_jax.batching import BlockSize, iterate_chunks, sum_row_blocks
from hsrbm_jax.cases import Cases
from hsrbm_jax.dispatch import is_cpu_backend, is_eager, jit_entry_point
from hsrbm_jax.host import map_on_cores
from hsrbm_jax.models.encoder import Encoder
from hsrbm_jax.models.machine import Machine, require_dense
from hsrbm_jax.models.pooling import is_convolutional, limit_row_count
from hsrbm_jax.models.stack import Stack
from hsrbm_jax.numerics import Hyperparameter, with_full_precision
from hsrbm_jax.pruning.filters import compute_filter_curve
from hsrbm_jax.subsampling import subsample_rows

Curve = Float[Array, "units+1"]

_CHUNKS_PER_BLOCK = 8


def _build_decoder(stack: Stack, layer: int) -> Machine:
    """The RBM that reconstructs a hidden layer's input. Inside a DBM, the input from above is doubled."""
    is_dbm = stack[0].depth > 1
    model = stack[0 if is_dbm else layer].remove_label_layer()
    require_dense(model, "pruning")
    if not is_dbm:
        return model
    layers, weights = model.layers[layer : layer + 2], model.weights[layer : layer + 1]
    gains = (2.0 if layer else 1.0, 1.0)
    return dataclasses.replace(model, layers=layers, weights=weights, gains=gains, couplings=None)


@with_full_precision
def _sum_errors(
    rbm: Machine, below: Cases, hidden: Cases, mean: Float[Array, "units"], order: Int[Array, "units"]
) -> Curve:
    visible, weights = rbm.layers[0], rbm.apply_gain(0, rbm.layers[1].scale_states(rbm.weights[0])).T[order]
    baseline_input, targets, scale = mean[order] @ weights, below.values(), 1 / visible.unpruned_mask.sum()
    activation: Callable[[Array], Array] = visible.mean
    if visible.has_sigmoid_mean:  # σ(x) − t = (tanh(x/2) − (2t − 1))/2, which takes fewer operations
        baseline_input, weights, targets = (baseline_input + visible.bias) / 2, weights / 2, 2 * targets - 1
        activation, scale = jnp.tanh, scale / 4

    def sum_block_errors(row_mask: Array, targets: Array, deviations: Array) -> Curve:
        def compute_error(inputs: Array) -> Array:
            return (row_mask @ jnp.square(activation(inputs) - targets)).sum()

        def add_unit(inputs: Array, unit: tuple[Array, Array]) -> tuple[Array, Array]:
            inputs += jnp.outer(*unit)
            return inputs, compute_error(inputs)

        start = jnp.broadcast_to(baseline_input, targets.shape)
        return jnp.append(compute_error(start), jax.lax.scan(add_unit, start, (deviations.T, weights))[1])

    deviations = (hidden.values() - mean[None])[:, order]
    return sum_row_blocks(sum_block_errors, (targets, deviations), BlockSize.RECONSTRUCTION) * scale


_sum_errors_compiled = jit_entry_point(_sum_errors)


def compute_reconstruction_curve(
    stack: Stack, layer: int, examples: Cases, mean: Float[Array, "units"], order: Int[Array, "units"]
) -> Curve:
    """E(k) for k from 0 to all: the error of reconstructing the layer's input from the first k of `order`.

    Every other unit is fixed at its `mean`.
    """
    if stack[0].depth == 1 and is_convolutional(stack[layer]):
        sample = subsample_rows(examples, limit_row_count(stack, len(examples)))
        below = sample.append_transform(Encoder(stack, layer - 1)) if layer else sample
        return compute_filter_curve(stack[layer].remove_label_layer(), below, order)
    rbm = _build_decoder(stack, layer)

    def sum_chunk_errors(chunk: Cases) -> Curve:
        below = chunk.append_transform(Encoder(stack, layer - 1)) if layer else chunk
        return _sum_errors_compiled(rbm, below, chunk.append_transform(Encoder(stack, layer)), mean, order)

    # Smaller chunks balance the load across cores, but under `jit` each would be compiled separately.
    chunks = iterate_chunks(examples, _CHUNKS_PER_BLOCK * max(rbm.sizes) if is_eager() else len(order))
    if is_eager() and is_cpu_backend():
        sums = map_on_cores(lambda chunk: sum_chunk_errors(chunk).block_until_ready(), chunks)
    else:
        sums = list(map(sum_chunk_errors, chunks))
    return sum(sums[1:], sums[0]) / len(examples)


def compute_mdf(errors: Curve, gamma: Hyperparameter, unit_count: Array | int) -> Curve:
    """MDF(k) = (E(k) − E(M)) / (E(0) − E(M)) + γ·k/M, where M is the unpruned `unit_count`."""
    error_range = jnp.maximum(errors[0] - errors[-1], 1e-30)
    return (errors - errors[-1]) / error_range + gamma * jnp.arange(len(errors)) / unit_count
