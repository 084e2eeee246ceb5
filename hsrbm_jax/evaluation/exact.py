"""Likelihoods that need no sampling: enumeration and pseudo-likelihood."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from hsrbm_jax.api import free_energy
from hsrbm_jax.batching import BlockSize, count_block_rows
from hsrbm_jax.cases import Cases, as_cases
from hsrbm_jax.errors import InputError
from hsrbm_jax.evaluation.row_sampling import RowIndices
from hsrbm_jax.evaluation.validation import require_complete, require_energy, require_valid_states
from hsrbm_jax.models.directed import require_undirected
from hsrbm_jax.models.energy import compute_marginal_energy
from hsrbm_jax.models.machine import Machine, require_dense
from hsrbm_jax.models.units import PerExample, States
from hsrbm_jax.numerics import with_full_precision
from hsrbm_jax.transforms import takes_row_indices

MAX_ENUMERATED_STATES = 2**26


def _count_states(model: Machine, parity: int) -> float:
    return math.prod(min(layer.state_count or math.inf, 2**64) for layer in model.layers[parity::2])


def count_enumerated_states(model: Machine) -> float:
    """The number of joint states of the even or of the odd layers, whichever is smaller."""
    return min(_count_states(model, 0), _count_states(model, 1))


@jax.jit
def exact_log_partition(model: Machine) -> Float[Array, ""]:
    """Computes log Z by enumerating the even or the odd layers and summing out the others.

    Args:
        model: An RBM or a DBM.

    Returns:
        log Z = log Σ_s exp(−E(s)), a scalar.

    Raises:
        InputError: If both sets of layers have more than 2²⁶ states, or `model` has gains.

    >>> import hsrbm_jax as hs
    >>> model = hs.rbm(jnp.zeros((3, 2)), jnp.zeros(3), jnp.zeros(2))
    >>> round(float(jnp.exp(hs.exact_log_partition(model))))
    32
    """
    require_energy(model)
    if count_enumerated_states(model) > MAX_ENUMERATED_STATES:
        raise InputError(f"a model of sizes {model.sizes} has too many states to enumerate; use log_partition")
    parity, state_count = int(_count_states(model, 1) < _count_states(model, 0)), int(count_enumerated_states(model))
    block_size = min(state_count, count_block_rows(max(model.sizes), BlockSize.ENUMERATION))

    def sum_block(start: Array) -> Float[Array, ""]:
        state_indices = remaining = start + jnp.arange(block_size)
        states: list = [None] * len(model.layers)
        for index in range(parity, len(states), 2):
            remaining, layer_indices = jnp.divmod(remaining, model.layers[index].state_count or 1)
            states[index] = model.layers[index].states(layer_indices)
        return jax.nn.logsumexp(-compute_marginal_energy(model, states, parity), where=state_indices < state_count)

    return jax.nn.logsumexp(jax.lax.map(sum_block, jnp.arange(0, state_count, block_size)))


def exact_log_likelihood(model: Machine, visible: ArrayLike) -> PerExample:
    """Computes log p(v) = −F(v) − log Z for an RBM that is small enough to enumerate.

    Args:
        model: An RBM.
        visible: One visible state, or an array of them with any leading axes.

    Returns:
        log p(v) in nats, with the leading axes of `visible`.

    Raises:
        InputError: If `visible` has the wrong width or invalid states, or `model` is not an enumerable RBM.
    """
    require_energy(model)
    visible = jnp.asarray(visible, model.weights[0].dtype)
    require_complete(visible, "exact_log_likelihood")
    if visible.size:
        require_valid_states(model.layers[0], Cases(visible.reshape(-1, *visible.shape[-1:] or (1,))))
    return -free_energy(model, visible) - exact_log_partition(model)


def compute_log_conditional(model: Machine, inputs: States, unit: Int[Array, "rows"], value: PerExample) -> PerExample:
    """log p(v_i = `value` | v_−i) for one unit i per row, given the hidden layer's `inputs`."""
    units, hidden = model.layers
    delta = units.compute_flip_delta(value)
    flipped = inputs + delta[:, None] * model.apply_gain(1, model.weights[0][unit])
    log_odds = delta * units.bias[unit] + hidden.log_normalizer(flipped) - hidden.log_normalizer(inputs)
    return jax.nn.log_sigmoid(-log_odds)


@takes_row_indices
def pseudo_log_likelihood(
    key: PRNGKeyArray | None, model: Machine, visible: ArrayLike, exact: bool = False, *, row_indices: RowIndices = None
) -> PerExample:
    """Computes Σ_i log p(v_i | v_−i) for an RBM with binary visible units.

    Args:
        key: A PRNG key that selects one unit per row, for an unbiased estimate. None implies `exact`.
        model: An RBM with Bernoulli or spin visible units.
        visible: Visible states, of shape (rows, visible units).
        exact: Whether to sum over all units.
        row_indices: Each row's index in the data set, which makes the selection independent of chunking.
            `Cases` supplies it when this function is a transform.

    Returns:
        The pseudo-log-likelihood of each row, in nats.

    Raises:
        InputError: If `model` is not a dense RBM with binary visible units and no gains, or `visible` has the wrong
            width or invalid states.
    """
    if len(model.layers) != 2 or not model.layers[0].is_binary:
        raise InputError("pseudo-likelihood requires an RBM with Bernoulli or spin visibles")
    require_dense(model, "pseudo-likelihood")
    require_undirected(model, "pseudo-likelihood")
    require_energy(model)
    values = jnp.asarray(visible, model.weights[0].dtype)
    require_complete(values, "pseudo-likelihood")
    require_valid_states(model.layers[0], as_cases(values))
    return _compute_pseudo_log_likelihood(None if exact else key, model, values, row_indices)


@jax.jit
@with_full_precision
def _compute_pseudo_log_likelihood(
    key: PRNGKeyArray | None, model: Machine, visible: States, row_indices: RowIndices
) -> PerExample:
    inputs, (row_count, width) = model.compute_input_from_below(1, visible), visible.shape

    def compute_conditional(unit: Array) -> PerExample:
        return compute_log_conditional(model, inputs, unit, visible[jnp.arange(row_count), unit])

    if key is None:
        return jax.lax.map(lambda unit: compute_conditional(jnp.full(row_count, unit)), jnp.arange(width)).sum(0)
    if row_indices is None:
        return width * compute_conditional(jax.random.randint(key, (row_count,), 0, width))
    units = jax.vmap(lambda index: jax.random.randint(jax.random.fold_in(key, index), (), 0, width))(row_indices)
    return width * compute_conditional(units)
