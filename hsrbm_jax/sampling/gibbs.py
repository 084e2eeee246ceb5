"""Block Gibbs sampling."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray

from hsrbm_jax.models.directed import require_undirected
from hsrbm_jax.models.machine import LayerStates, Machine
from hsrbm_jax.models.units import States


class Clamp(NamedTuple):
    """Fixes a layer's units at `values` where `is_clamped` is True."""

    values: States
    is_clamped: Bool[Array, "#rows #units"]


type Clamps = Mapping[int, Clamp] | None


class GibbsResult(NamedTuple):
    """The result of a Gibbs update.

    Attributes:
        states: The new states of each layer.
        statistics: `states` with the layers sampled last replaced by their means, which have lower variance.
    """

    states: LayerStates
    statistics: LayerStates


def run_half_sweep(
    key: PRNGKeyArray, model: Machine, states: LayerStates, parity: int, clamps: Clamps = None
) -> GibbsResult:
    """Samples the layers whose index has `parity`, which are conditionally independent given the others."""
    new_states, statistics = list(states), list(states)
    for index in range(parity, len(states), 2):
        layer, inputs = model.layers[index], model.compute_layer_input(index, states)
        if clamp := (clamps or {}).get(index):
            values, is_clamped = clamp
            inputs = layer.condition_inputs(inputs, jnp.where(is_clamped, values, jnp.nan))
        new_states[index] = layer.sample(jax.random.fold_in(key, index), inputs)
        statistics[index] = layer.mean(inputs)
        if clamp:
            new_states[index] = jnp.where(is_clamped, values, new_states[index])
            statistics[index] = jnp.where(is_clamped, values, statistics[index])
    return GibbsResult(tuple(new_states), tuple(statistics))


def gibbs_sweep(key: PRNGKeyArray, model: Machine, states: LayerStates, clamps: Clamps = None) -> GibbsResult:
    """Samples the even layers, including the visible layer, and then the odd layers.

    Args:
        key: A PRNG key.
        model: An RBM or a DBM.
        states: One (chains, units) array per layer.
        clamps: Maps a layer index to `(values, is_clamped)`, which fixes units at `values` where the mask is True.

    Returns:
        A `GibbsResult` with the new `states`, and `statistics`, in which the odd layers are conditional means.
    """
    require_undirected(model, "Gibbs sampling")
    return run_half_sweep(key, model, run_half_sweep(key, model, states, 0, clamps).states, 1, clamps)


def run_gibbs_sweeps(
    key: PRNGKeyArray, model: Machine, states: LayerStates, steps: int, clamps: Clamps = None
) -> GibbsResult:
    """Runs `steps` consecutive sweeps."""

    def run_sweep(step: Array | int, states: LayerStates) -> GibbsResult:
        return gibbs_sweep(jax.random.fold_in(key, step), model, states, clamps)

    if steps > 1:
        states = jax.lax.fori_loop(1, steps, lambda step, states: run_sweep(step, states).states, states)
    return run_sweep(0, states)


def start_chains(key: PRNGKeyArray, model: Machine, visible: States) -> LayerStates:
    """Samples the hidden layers in one bottom-up pass from `visible`."""
    states = [visible]
    for index, layer in enumerate(model.layers[1:], start=1):
        states.append(layer.sample(jax.random.fold_in(key, index), model.compute_input_from_below(index, states[-1])))
    return tuple(states)


def sample_independent_states(key: PRNGKeyArray, model: Machine, count: int) -> LayerStates:
    """Draws `count` exact samples of the model with zero weights."""
    return tuple(
        layer.sample(jax.random.fold_in(key, index), jnp.zeros((count, layer.size), layer.bias.dtype))
        for index, layer in enumerate(model.layers)
    )
