"""Mean-field inference of missing visible values, which are NaN."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from hsrbm_jax.cases import Cases, has_concrete_nan
from hsrbm_jax.models.machine import LayerStates, Machine
from hsrbm_jax.models.units import Mixed, States, Units

_FILL_ROUNDS = 20


def may_have_missing(units: Units, values: Any) -> bool:
    """Whether to compile the inference of missing values: always for a table, otherwise for concrete data with NaN."""
    return isinstance(units, Mixed) or has_concrete_nan(values)


def copy_from_other_rows(visible: States) -> States:
    """Replaces each NaN by the nearest earlier value in its column, which preserves the columns' distributions.

    It serves statistics of independent units, such as initial biases. A column without any value becomes 0.
    """
    sources = jax.lax.cummax(jnp.where(jnp.isnan(visible), -1, jnp.arange(len(visible))[:, None]))
    return jnp.nan_to_num(jnp.take_along_axis(visible, jnp.where(sources < 0, sources[-1:], sources), axis=0))


def infer_layer_means(model: Machine, visible: States, rounds: int = _FILL_ROUNDS) -> LayerStates:
    """The mean-field means of all layers given the observed values. The visible layer is updated last."""

    def update_means(_: Array, previous: LayerStates) -> LayerStates:
        means = list(previous)
        for index in (*range(1, len(means)), 0):
            layer, inputs = model.layers[index], model.compute_layer_input(index, means)
            means[index] = layer.mean(inputs if index else layer.condition_inputs(inputs, visible))
        return jnp.where(jnp.isnan(visible), means[0], visible), *means[1:]

    start = [model.layers[0].initialize_missing(visible)]
    for index, layer in enumerate(model.layers[1:], start=1):
        start.append(layer.mean(model.compute_input_from_below(index, start[-1])))
    return jax.lax.fori_loop(0, rounds, update_means, tuple(start))


def fill_missing(model: Machine, visible: States) -> States:
    """Replaces each NaN by its mean-field expectation given the rest of its row. It works under `jit` and `vmap`.

    Args:
        model: An RBM or a DBM.
        visible: Visible states, of shape (rows, units). A missing one-hot site or table cell is NaN in all its units.

    Returns:
        `visible`, with means in place of NaN.

    >>> import hsrbm_jax as hs
    >>> model = hs.rbm(jnp.zeros((2, 1)), jnp.zeros(2), jnp.zeros(1))
    >>> hs.fill_missing(model, jnp.array([[1.0, jnp.nan]])).tolist()
    [[1.0, 0.5]]
    """
    return _fill_missing(model, jnp.asarray(visible, model.weights[0].dtype))


@functools.partial(jax.jit, inline=True)
def _fill_missing(model: Machine, visible: States) -> States:
    return jax.lax.cond(jnp.isnan(visible).any(), lambda: infer_layer_means(model, visible)[0], lambda: visible)


def append_filling(model: Machine, examples: Cases) -> Cases:
    """Appends `fill_missing` to the transforms of `examples`, if they may have missing values."""
    if not may_have_missing(model.layers[0], examples.inputs):
        return examples
    return examples.append_transform(jax.tree_util.Partial(fill_missing, model))
