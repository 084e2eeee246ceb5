"""The top-down step of a DBN through a convolutional layer."""

import jax
from jaxtyping import Array, PRNGKeyArray

from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.pooling import UNPOOLING_ROUNDS
from hsrbm_jax.models.units import MaxPooled, States


def unpool_states(key: PRNGKeyArray, machine: Machine, outputs: States) -> States:
    """Samples an RBM's hidden layer given its pooling units, by a Gibbs chain in which those are clamped."""
    visible, hidden = machine.layers[:2]
    if not isinstance(hidden, MaxPooled) or hidden.block_size == 1:
        return outputs

    def run_sweep(index: Array, states: States) -> States:
        visible_key, hidden_key = jax.random.split(jax.random.fold_in(key, index))
        below = visible.sample(visible_key, machine.compute_input_from_above(0, states))
        return hidden.sample(hidden_key, hidden.clamp_outputs(machine.compute_input_from_below(1, below), outputs))

    return jax.lax.fori_loop(0, UNPOOLING_ROUNDS, run_sweep, hidden.repeat_outputs(outputs) / hidden.block_size)
