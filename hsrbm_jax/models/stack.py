"""Stacks of RBMs, used as a deep belief network or composed into a deep Boltzmann machine."""

import dataclasses
import itertools

import jax.numpy as jnp
from jaxtyping import ArrayLike

from hsrbm_jax.errors import InputError
from hsrbm_jax.models.inference import visible_means
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.pooling import is_convolutional, unpool_means
from hsrbm_jax.models.units import States, Units

type Stack = tuple[Machine, ...]


def as_stack(model: Machine | Stack) -> Stack:
    """Wraps a single machine in a stack of length 1."""
    return (model,) if isinstance(model, Machine) else tuple(model)


def get_hidden_layers(stack: Stack) -> tuple[Units, ...]:
    """Returns the hidden layers from the bottom up."""
    return tuple(units for machine in stack for units in machine.remove_label_layer().layers[1:])


def decode(model: Machine | Stack, features: ArrayLike) -> States:
    """Maps top-layer features to visible means in one top-down pass.

    Args:
        model: An RBM, a DBM, or a stack of RBMs.
        features: States or means of the top hidden layer, or of its pooling units, of shape (rows, units).

    Returns:
        The visible means of each row.
    """
    values = jnp.asarray(features)
    for machine in reversed(as_stack(model)):
        for index in range(machine.depth - 1, 0, -1):
            # In a DBM, the doubled top-down input approximates the input from the uninitialised layer below.
            values = machine.layers[index].mean(2 * machine.compute_input_from_above(index, values))
        values = visible_means(machine, unpool_means(machine, values) if is_convolutional(machine) else values)
    return values


def double_layer_inputs(model: Machine, position: int, depth: int) -> Machine:
    """Sets the gains of RBM `position` in a stack of `depth` for DBM pretraining (Salakhutdinov and Hinton 2009).

    A layer that has two adjacent layers in the DBM has only one in the RBM, so its input is doubled.
    """
    gains = (1.0 if position == 0 else 2.0, 1.0 if position == depth - 1 else 2.0, 1.0)
    return dataclasses.replace(model, gains=gains[: len(model.layers)])


def compose_dbm(stack: Stack) -> Machine:
    """Composes RBMs that were pretrained with doubled inputs into a DBM.

    Args:
        stack: The RBMs from the bottom up, as from `pretrain(..., for_dbm=True)`. The last may have a label layer.

    Returns:
        A DBM with the same weights and no gains. A layer that is in two RBMs gets the mean of its two biases.

    Raises:
        InputError: If an RBM is convolutional.
    """
    if any(map(is_convolutional, stack)):
        raise InputError("convolutional RBMs stack into a DBN, not into a DBM")
    shared_layers = [
        below.layers[1].with_bias((below.layers[1].bias + above.layers[0].bias) / 2)
        for below, above in itertools.pairwise(stack)
    ]
    couplings = tuple(machine.get_coupling(index) for machine in stack for index in range(len(machine.weights)))
    return dataclasses.replace(
        stack[-1],
        layers=(stack[0].layers[0], *shared_layers, *stack[-1].layers[1:]),
        weights=tuple(weights for machine in stack for weights in machine.weights),
        gains=None,
        couplings=couplings if any(machine.couplings for machine in stack) else None,
    )
