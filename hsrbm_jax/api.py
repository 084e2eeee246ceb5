"""The row-wise entry points: each converts its input, and selects blocking, precision and compiler options."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, DTypeLike, Float, PRNGKeyArray

from hsrbm_jax.batching import scan_row_blocks
from hsrbm_jax.bounds import NON_NEGATIVE_INTEGER, require_bounds
from hsrbm_jax.cases import has_concrete_nan
from hsrbm_jax.dispatch import jit_entry_point, with_feature_precision
from hsrbm_jax.errors import InputError
from hsrbm_jax.models.energy import compute_marginal_energy
from hsrbm_jax.models.inference import compute_observed_free_energy, compute_top_outputs, mean_field
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.missing import fill_missing
from hsrbm_jax.models.network import Network, augment_inputs
from hsrbm_jax.models.pooling import is_convolutional
from hsrbm_jax.models.stack import Stack, as_stack
from hsrbm_jax.models.units import Mixed, States
from hsrbm_jax.random_bits import make_fast_key
from hsrbm_jax.sampling.gibbs import run_gibbs_sweeps, start_chains


def _as_array(values: ArrayLike, dtype: DTypeLike) -> Array:
    """`jnp.asarray` takes longer than a small model's computation, even if it has nothing to convert."""
    return values if isinstance(values, jax.Array) and values.dtype == dtype else jnp.asarray(values, dtype)


def _call_with_missing(function: Callable[[Machine, Array, bool], Array], model: Machine, visible: ArrayLike) -> Array:
    """Calls `function`, whose last argument enables missing values. A NaN in a row reaches its smaller result."""
    values = _as_array(visible, model.weights[0].dtype)
    if not isinstance(model.layers[0], Mixed) and not has_concrete_nan(result := function(model, values, False)):
        return result
    return function(model, values, True)


def free_energy(model: Machine, visible: ArrayLike) -> Float[Array, "*rows"]:
    """Computes the free energy of an RBM, F(v) = −log Σ_h exp(−E(v, h)).

    Args:
        model: An RBM.
        visible: One visible state, or an array of them with any leading axes. NaN marks a missing value.

    Returns:
        F(v), with the leading axes of `visible`. Missing values are marginalised by mean field: an upper bound.

    Raises:
        InputError: If `model` has more than two layers.

    >>> import hsrbm_jax as hs
    >>> model = hs.rbm(jnp.zeros((3, 2)), jnp.zeros(3), jnp.zeros(2))
    >>> round(float(hs.free_energy(model, jnp.ones(3))), 4)
    -1.3863
    """
    if len(model.layers) != 2:
        raise InputError("only an RBM has a closed-form free energy; see log_likelihood for deeper models")
    return _call_with_missing(_compute_free_energy, model, visible)


@with_feature_precision
@functools.partial(jit_entry_point, static_argnums=2)
def _compute_free_energy(
    model: Machine, visible: Float[Array, "*rows units"], has_missing: bool
) -> Float[Array, "*rows"]:
    def compute_block(block: States) -> Array:
        return compute_observed_free_energy(model, block) if has_missing else compute_marginal_energy(model, [block])

    rows = visible.reshape(-1, visible.shape[-1])
    energies = scan_row_blocks(compute_block, rows, model.sizes[1])
    return energies.reshape(visible.shape[:-1])


@with_feature_precision
@functools.partial(jit_entry_point, static_argnums=2)
def _compute_top_means(model: Machine, visible: States, has_missing: bool) -> States:
    def compute_block(block: States) -> States:
        return mean_field(model.remove_label_layer(), fill_missing(model, block) if has_missing else block).means[-1]

    return scan_row_blocks(compute_block, visible, max(model.sizes[1:]))


@with_feature_precision
@functools.partial(jit_entry_point, static_argnums=2)
def _compute_pooled_means(model: Machine, visible: States, has_missing: bool) -> States:
    return compute_top_outputs(model.remove_label_layer(), fill_missing(model, visible) if has_missing else visible)


def hidden_means(model: Machine, visible: ArrayLike) -> States:
    """Computes E[h | v] of the top hidden layer, by mean field for a DBM. A label layer is ignored.

    Args:
        model: An RBM or a DBM.
        visible: Visible states, of shape (rows, visible units). Any NaN is inferred by `fill_missing`.

    Returns:
        The means, of shape (rows, top hidden units).

    >>> import hsrbm_jax as hs
    >>> model = hs.rbm(jnp.zeros((3, 2)), jnp.zeros(3), jnp.zeros(2))
    >>> hs.hidden_means(model, jnp.ones((1, 3))).tolist()
    [[0.5, 0.5]]
    """
    return _call_with_missing(_compute_top_means, model, visible)


def encode(model: Machine | Stack, visible: ArrayLike) -> States:
    """Computes the top layer's features by applying `hidden_means` through each machine.

    The features of a convolutional RBM are the means of its pooling units, flattened from (height, width, filters).

    Args:
        model: An RBM, a DBM, or a DBN as a tuple of RBMs.
        visible: Visible states, of shape (rows, visible units).

    Returns:
        The features, of shape (rows, top hidden units).
    """
    values: Any = visible
    for machine in as_stack(model):
        compute_means = _compute_pooled_means if is_convolutional(machine) else _compute_top_means
        values = _call_with_missing(compute_means, machine, values)
    return values


@with_feature_precision
@jit_entry_point
def _compute_activations(network: Network, visible: States) -> tuple[States, ...]:
    return network.forward(augment_inputs(network.context, visible))


def compute_activations(network: Network, visible: ArrayLike) -> tuple[States, ...]:
    """Runs the forward pass of a network.

    Args:
        network: A classifier or a regressor.
        visible: Inputs, of shape (rows, visible units).

    Returns:
        The activations of each hidden layer, followed by the head's logits or standardised predictions.
    """
    return _compute_activations(network, _as_array(visible, jnp.float32))


def predict(network: Network, visible: ArrayLike) -> Float[Array, "rows outputs"]:
    """Computes a network's predictions.

    Args:
        network: A classifier or a regressor.
        visible: Inputs, of shape (rows, visible units).

    Returns:
        Class probabilities, or regression outputs on the original scale of the targets; shape (rows, outputs).
    """
    outputs = compute_activations(network, visible)[-1]
    if network.target_scaling is None:
        return jax.nn.softmax(outputs)
    return network.target_scaling.restore(outputs)


@functools.partial(jit_entry_point, static_argnames="steps")
def gibbs_chain(key: PRNGKeyArray, model: Machine, visible: ArrayLike, steps: int) -> States:
    """Runs block Gibbs sampling, with one chain initialised from each row.

    Args:
        key: A PRNG key.
        model: An RBM or a DBM.
        visible: The initial visible states, of shape (rows, visible units).
        steps: The number of sweeps. It is static, so each value compiles once.

    Returns:
        The visible states after `steps` sweeps.

    Raises:
        InputError: If `steps` is not a non-negative integer.

    >>> import hsrbm_jax as hs
    >>> model = hs.rbm(jnp.zeros((3, 2)), jnp.array([30.0, -30.0, 30.0]), jnp.zeros(2))
    >>> hs.gibbs_chain(jax.random.key(0), model, jnp.zeros((1, 3)), steps=1).tolist()
    [[1.0, 0.0, 1.0]]
    """
    require_bounds(NON_NEGATIVE_INTEGER, steps=steps)
    start_key, sweep_key = jax.random.split(make_fast_key(key))
    states = start_chains(start_key, model, jnp.asarray(visible, model.weights[0].dtype))
    return run_gibbs_sweeps(sweep_key, model, states, steps).states[0] if steps else states[0]
