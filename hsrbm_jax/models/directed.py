"""A lower layer of a DBN whose generative and recognition weights are untied."""

import dataclasses

from flax import struct

from hsrbm_jax.errors import InputError
from hsrbm_jax.models.couplings import Weights
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.units import States


class DirectedLayer(Machine):
    """Two layers with a generative model p(below | above) and a separate recognition model q(above | below).

    It has no energy, so it can only be below the top RBM of a stack. `weights` and `layers[1]` define q, and thus the
    features. `generative_weights` and `layers[0]` define p.

    Attributes:
        generative_weights: The top-down weights, in the shape of `weights[0]`.
    """

    generative_weights: Weights = struct.field(default=None)

    def compute_input_from_above(self, index: int, above: States) -> States:
        return self.get_coupling(index).project_down(self.generative_weights, self.layers[1].scale_states(above))


def untie_weights(model: Machine) -> DirectedLayer:
    """A directed layer with the conditionals of the RBM `model`. A directed layer is returned unchanged."""
    if isinstance(model, DirectedLayer):
        return model
    fields = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
    return DirectedLayer(**fields, generative_weights=model.weights[0])


def require_undirected(model: Machine, operation: str) -> None:
    """Raises an `InputError` that names `operation` if `model` is a directed layer."""
    if isinstance(model, DirectedLayer):
        raise InputError(f"{operation} needs an RBM, but up-down training has untied this layer's weights")
