"""Conditional means and mean-field inference."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int

from hsrbm_jax.bounds import NON_NEGATIVE_INTEGER, require_bounds
from hsrbm_jax.cases import UNLABELLED, require_classes
from hsrbm_jax.errors import InputError
from hsrbm_jax.models.directed import require_undirected
from hsrbm_jax.models.machine import LayerStates, Machine
from hsrbm_jax.models.missing import fill_missing, infer_layer_means, may_have_missing
from hsrbm_jax.models.pooling import compute_layer_outputs, map_image_blocks
from hsrbm_jax.models.units import MaxPooled, PerExample, States
from hsrbm_jax.numerics import with_full_precision

MEAN_FIELD_ROUNDS = 10


class Posterior(NamedTuple):
    """A factorised posterior distribution.

    Attributes:
        means: The means of each layer; the first entry is the visible data.
        inputs: The inputs from which each layer's means were computed; None for the visible layer.
    """

    means: LayerStates
    inputs: tuple[States | None, ...]


def mean_field(
    model: Machine, visible: States, labels: Int[Array, "rows"] | None = None, rounds: int = MEAN_FIELD_ROUNDS
) -> Posterior:
    """Computes the mean-field posterior of all layers given the visible states.

    It iterates μ_i = mean_i(μ_{i−1} W_{i−1} + μ_{i+1} W_iᵀ) from the bottom up. For an RBM one pass is exact.

    Args:
        model: An RBM or a DBM.
        visible: The visible states, of shape (rows, units).
        labels: A class index per row, at which the label layer is clamped. It is inferred for rows with −1, and for
            all rows if this is None.
        rounds: The number of iterations after the initial pass; ignored for a two-layer machine.

    Returns:
        A `Posterior` with the `means` and the `inputs` of each layer.

    Raises:
        InputError: If `rounds` is negative, or `labels` has an invalid shape or class, or the model has no label layer.

    >>> import jax.numpy as jnp
    >>> import hsrbm_jax as hs
    >>> model = hs.rbm(jnp.zeros((3, 2)), jnp.zeros(3), jnp.zeros(2))
    >>> hs.mean_field(model, jnp.ones((1, 3))).means[1].tolist()
    [[0.5, 0.5]]
    """
    require_bounds(NON_NEGATIVE_INTEGER, rounds=rounds)
    if labels is not None:
        if not model.has_labels:
            raise InputError("labels needs a model with label units")
        if (shape := jnp.shape(labels)) not in ((1,), visible.shape[:1]):
            raise InputError(f"labels must have shape {visible.shape[:1]}, one for each row of visible, not {shape}")
        require_classes(labels, model.sizes[-1])
    return _run_mean_field(model, visible, labels, rounds)


@functools.partial(jax.jit, static_argnames="rounds", inline=True)  # caches the loop's compilation
def _run_mean_field(model: Machine, visible: States, labels: Int[Array, "rows"] | None, rounds: int) -> Posterior:
    top_index = len(model.weights)
    visible_input = model.compute_input_from_below(1, visible)

    def compute_means(index: int, inputs: States) -> States:
        means = model.layers[index].mean(inputs)
        if index <= model.depth or labels is None:
            return means
        one_hot_labels = jax.nn.one_hot(labels, means.shape[1], dtype=means.dtype)
        return jnp.where((labels != UNLABELLED)[:, None], one_hot_labels, means)

    def run_upward_pass(previous: Posterior | None) -> Posterior:
        means, inputs = [visible], []
        for index in range(1, top_index + 1):
            layer_input = visible_input if index == 1 else model.compute_input_from_below(index, means[-1])
            if previous is not None and index < top_index:
                layer_input += model.compute_input_from_above(index, previous.means[index + 1])
            elif index < model.depth:
                layer_input *= 2  # approximates the input from the uninitialised layer above
            inputs.append(layer_input)
            means.append(compute_means(index, layer_input))
        return Posterior(tuple(means), (None, *inputs))

    posterior = run_upward_pass(None)
    if top_index == 1:
        return posterior
    return jax.lax.fori_loop(0, rounds, lambda _, previous: run_upward_pass(previous), posterior)


def compute_top_outputs(model: Machine, visible: States) -> States:
    """The mean-field means of the top layer, or of a convolutional RBM's pooling units."""
    if isinstance(units := model.layers[-1], MaxPooled) and len(model.layers) == 2:
        return compute_layer_outputs(units, functools.partial(model.compute_input_from_below, 1), visible)
    return units.pool_states(mean_field(model, visible).means[-1])


@with_full_precision
def visible_means(model: Machine, hidden: ArrayLike) -> States:
    """Computes E[v | h].

    Args:
        model: An RBM or a DBM.
        hidden: States or means of the first hidden layer, of shape (rows, units).

    Returns:
        The visible means of each row.
    """
    return model.layers[0].mean(model.compute_input_from_above(0, jnp.asarray(hidden, model.weights[0].dtype)))


@with_full_precision
def reconstruct(model: Machine, visible: ArrayLike) -> States:
    """Computes the reconstruction E[v | h = μ(v)], where μ is the first hidden layer's posterior mean.

    Args:
        model: An RBM or a DBM.
        visible: The visible states, of shape (rows, units). Any NaN is inferred by `fill_missing`.

    Returns:
        The reconstructed means, in the shape of `visible`.
    """
    values = jnp.asarray(visible, model.weights[0].dtype)
    values = fill_missing(model, values) if may_have_missing(model.layers[0], values) else values
    return map_image_blocks(
        lambda rows: visible_means(model, mean_field(model, rows).means[1]), model.layers[1], values
    )


@with_full_precision
def variational_free_energy(model: Machine, visible: States, rounds: int = MEAN_FIELD_ROUNDS) -> PerExample:
    """Computes E_q[E(v, h)] − entropy(q) for the mean-field posterior q.

    This equals the free energy F(v) for an RBM, and is an upper bound on it for a DBM.

    Args:
        model: An RBM or a DBM.
        visible: The visible states, of shape (rows, units).
        rounds: The number of mean-field iterations.

    Returns:
        The variational free energy of each row.

    Raises:
        InputError: If `rounds` is negative.
    """
    require_undirected(model, "the free energy")
    means, inputs = mean_field(model, visible, rounds=rounds)
    total = model.layers[0].energy(visible)
    for index, (layer, layer_input) in enumerate(zip(model.layers, inputs)):
        if layer_input is not None:
            from_above = layer_input - model.compute_input_from_below(index, means[index - 1])
            total += (layer.scale_states(means[index]) * from_above).sum(-1) - layer.log_normalizer(layer_input)
    return total


@with_full_precision
def compute_observed_free_energy(model: Machine, visible: States, rounds: int = MEAN_FIELD_ROUNDS) -> PerExample:
    """A mean-field upper bound on −log Σ exp(−E) over the hidden units and the missing values.

    For a complete row of an RBM it is the free energy.
    """
    units, means = model.layers[0], infer_layer_means(model, visible)
    inputs = model.compute_input_from_above(0, means[1])
    # The expected energy of the visible layer, less the entropy of its missing values.
    visible_term = (units.scale_states(means[0]) * inputs).sum(-1) - units.log_normalizer(inputs)
    visible_term -= units.compute_observed_log_probability(visible, inputs)
    has_missing = jnp.isnan(visible).any(-1)
    correction = jnp.where(has_missing, visible_term - units.energy(means[0]), 0)
    return variational_free_energy(model, means[0], rounds=rounds) + correction
