"""The activations of one hidden layer, as a transform for `Cases`."""

from flax import struct

from hsrbm_jax.bounds import make_integer_bounds, require_bounds
from hsrbm_jax.models.inference import compute_top_outputs, mean_field
from hsrbm_jax.models.network import Network, augment_inputs
from hsrbm_jax.models.stack import Stack, get_hidden_layers
from hsrbm_jax.models.units import States
from hsrbm_jax.numerics import static_field, with_full_precision


class Encoder(struct.PyTreeNode):
    """Maps visible states to the activations of the hidden layer with zero-based index `layer`."""

    model: Network | Stack
    layer: int = static_field()

    @with_full_precision
    def __call__(self, visible: States) -> States:
        layers = self.model.layers if isinstance(self.model, Network) else get_hidden_layers(self.model)
        require_bounds(make_integer_bounds(0, len(layers) - 1), layer=self.layer)
        if isinstance(self.model, Network):
            return self.model.forward(augment_inputs(self.model.context, visible))[self.layer]
        if self.model[0].depth > 1:
            return mean_field(self.model[0].remove_label_layer(), visible).means[self.layer + 1]
        for machine in self.model[: self.layer + 1]:
            visible = compute_top_outputs(machine.remove_label_layer(), visible)
        return visible
