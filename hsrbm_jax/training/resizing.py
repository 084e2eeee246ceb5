"""Changes of an RBM's hidden units between rounds of training: merging, deleting and appending.

The arithmetic is NumPy's, since each new width would recompile a JAX program.
"""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hsrbm_jax.evaluation.features import DUPLICATE_COSINE
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.units import States, Units
from hsrbm_jax.numerics import with_full_precision
from hsrbm_jax.pruning.stepwise import Matrix
from hsrbm_jax.sparsity.grouping import SimilarityGroups

# Parallel filters with different biases are different features, so duplicates must also have correlated activities.
_DUPLICATE_CORRELATION = 0.95
_NEW_FILTER_NORM_RATIO = 0.5
_NEW_FILTER_NOISE = 0.3


@jax.jit
@with_full_precision
def _compute_activities(model: Machine, inputs: States) -> tuple[States, Float[Array, "units"]]:
    activities = model.layers[1].mean(model.compute_input_from_below(1, inputs))
    return activities, model.layers[1].scale_states(activities).mean(0)


def compute_activities(model: Machine, inputs: Matrix) -> Matrix:
    """The hidden means of an RBM, without the input from its label units."""
    return np.asarray(_compute_activities(model, inputs)[0])


def find_duplicates(model: Machine, activities: Matrix) -> Int[np.ndarray, "units"]:
    """For each unit, the index of the first unit that it duplicates, or else its own index."""
    groups = np.asarray(SimilarityGroups(DUPLICATE_COSINE)(jax.random.key(0), model.weights[0]))
    centred = activities - activities.mean(0)
    norms = np.linalg.norm(centred, axis=0)
    is_duplicate = np.einsum("ru,ru->u", centred, centred[:, groups]) > _DUPLICATE_CORRELATION * norms * norms[groups]
    return np.where(is_duplicate, groups, np.arange(len(groups)))


def _replace_hidden_layer(model: Machine, hidden: Units, incoming: Matrix, outgoing: Sequence[Matrix]) -> Machine:
    layers = (model.layers[0], hidden, *model.layers[2:])
    return model.with_parameters((layers, (incoming, *outgoing)))  # type: ignore[arg-type]


def merge_units(model: Machine, representatives: Int[np.ndarray, "units"], kept: Bool[np.ndarray, "units"]) -> Machine:
    """Replaces the units that share a representative by their mean, and retains the representatives in `kept`."""
    model = jax.device_get(model)
    members = (representatives[None] == np.flatnonzero(kept)[:, None]).astype(np.float32)
    averaging = members / members.sum(1, keepdims=True)
    hidden = model.layers[1].select_units(kept).with_bias(averaging @ model.layers[1].bias)
    return _replace_hidden_layer(
        model, hidden, model.weights[0] @ averaging.T, [members @ weights for weights in model.weights[1:]]
    )


def append_units(
    generator: np.random.Generator, model: Machine, units: Units, inputs: Matrix, residuals: Matrix
) -> Machine:
    """Appends `units`, each with the direction of one of `residuals` as its filter, cyclically and with noise.

    A new unit's mean logit on `inputs` is its bias in `units`. The old filters are scaled by √(old size / new size)
    about their mean logits: those of a narrow layer are saturated, and would leave the new units little to learn.
    """
    model = jax.device_get(model)
    old_units, old_size = model.layers[1], model.sizes[1]
    old_filters = np.asarray(model.weights[0]) * (old_size / (old_size + units.size)) ** 0.5
    directions = residuals[np.arange(units.size) % len(residuals)].T
    directions = directions / (np.linalg.norm(directions, axis=0) + 1e-30)
    directions += _NEW_FILTER_NOISE * generator.standard_normal(directions.shape, np.float32) / len(directions) ** 0.5
    filters = directions * (_NEW_FILTER_NORM_RATIO * np.median(np.linalg.norm(old_filters, axis=0)))
    mean_input = np.asarray(model.layers[0].scale_states(jax.device_put(inputs.mean(0, keepdims=True))))[0]
    units = units.with_bias(np.asarray(units.bias) - model.apply_gain(1, mean_input @ filters))
    old_units = old_units.with_bias(old_units.bias + model.apply_gain(1, mean_input @ (model.weights[0] - old_filters)))
    hidden = jax.tree.map(lambda old, new: np.append(old, new) if np.ndim(old) else old, old_units, units)
    outgoing = [np.pad(weights, ((0, units.size), (0, 0))) for weights in model.weights[1:]]
    return _replace_hidden_layer(model, hidden, np.hstack([old_filters, filters]), outgoing)


def match_mean_inputs(model: Machine, reference: Machine, inputs: Matrix) -> Machine:
    """Shifts the visible and label biases, so that their mean logits on `inputs` equal those of `reference`."""

    def compute_mean_inputs(machine: Machine) -> list[np.ndarray]:
        means = np.asarray(_compute_activities(machine, inputs)[1])
        incoming, *outgoing = map(np.asarray, machine.weights)
        return [incoming @ means, *(means @ weights for weights in outgoing)]

    layers = list(model.layers)
    for index, old, new in zip((0, 2), compute_mean_inputs(reference), compute_mean_inputs(model)):
        layers[index] = layers[index].with_bias(np.asarray(layers[index].bias) + model.apply_gain(index, old - new))
    return dataclasses.replace(model, layers=tuple(layers))
