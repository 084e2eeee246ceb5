"""Joint and marginal energies of a machine."""

from collections.abc import Sequence

from hsrbm_jax.errors import InputError
from hsrbm_jax.models.directed import require_undirected
from hsrbm_jax.models.machine import LayerStates, Machine
from hsrbm_jax.models.units import PerExample, States
from hsrbm_jax.numerics import with_full_precision


@with_full_precision
def energy(model: Machine, states: LayerStates) -> PerExample:
    """Computes the joint energy E(s) = Σ_i energy_i(s_i) − Σ_i s_iᵀ W_i s_{i+1}.

    In the interaction terms, each state is multiplied by its layer's `state_scale`.

    Args:
        model: The machine.
        states: One (rows, units) array per layer, the visible layer first.

    Returns:
        The energy of each row.

    Raises:
        InputError: If `states` does not have one array per layer.

    >>> import jax.numpy as jnp
    >>> import hsrbm_jax as hs
    >>> model = hs.rbm(jnp.ones((3, 2)), jnp.zeros(3), jnp.zeros(2))
    >>> hs.energy(model, (jnp.ones((1, 3)), jnp.ones((1, 2)))).tolist()
    [-6.0]
    """
    require_undirected(model, "the energy")
    if len(states) != len(model.layers):
        raise InputError(f"states must have one array for each of the {len(model.layers)} layers, not {len(states)}")
    total = model.layers[0].energy(states[0])
    for index, layer in enumerate(model.layers[1:], start=1):
        inputs = model.compute_input_from_below(index, states[index - 1])
        total += layer.energy(states[index]) - (layer.scale_states(states[index]) * inputs).sum(-1)
    return total


@with_full_precision
def compute_marginal_energy(model: Machine, states: Sequence[States], kept_parity: int = 0) -> PerExample:
    """Computes the energy of the layers whose index has `kept_parity`, with the other layers marginalised."""
    require_undirected(model, "the free energy")
    terms = [
        layer.energy(states[index])
        if index % 2 == kept_parity
        else -layer.log_normalizer(model.compute_layer_input(index, states))
        for index, layer in enumerate(model.layers)
    ]
    return sum(terms[1:], terms[0])
