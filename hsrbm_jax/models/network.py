"""The feed-forward network that a pretrained stack or DBM unrolls into."""

import dataclasses
import functools
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from hsrbm_jax.bounds import POSITIVE_INTEGER, require_bounds
from hsrbm_jax.errors import InputError
from hsrbm_jax.models.couplings import Convolution, Coupling, Dense
from hsrbm_jax.models.inference import mean_field
from hsrbm_jax.models.machine import Machine, Weights
from hsrbm_jax.models.pooling import compute_layer_outputs, is_convolutional
from hsrbm_jax.models.stack import Stack, as_stack, get_hidden_layers
from hsrbm_jax.models.units import Binomial, MaxPooled, States, StationaryGaussian, Units
from hsrbm_jax.numerics import Hyperparameter, optional_field, with_full_precision
from hsrbm_jax.random_bits import make_fast_key
from hsrbm_jax.transforms import Scaling


def apply_dropout(key: PRNGKeyArray, values: Array, rate: Hyperparameter | None) -> Array:
    """Zeroes entries with probability `rate` and rescales the others. Unlike `nn.Dropout`, it accepts a traced rate."""
    if rate is None:
        return values
    return jnp.where(jax.random.uniform(key, values.shape) >= rate, values / (1 - rate), 0)


class Unrolled(nn.Module):
    """Hidden layers of any unit type followed by a linear head. Its parameters come from a `Network`.

    The first `widths[0]` input columns are the data. Hidden layer i also reads the next `widths[i + 1]` columns, if
    present: a DBM's mean-field posterior of the layer above it.
    """

    widths: Sequence[int]
    couplings: tuple[Coupling, ...] | None = None

    @nn.compact
    def __call__(
        self,
        inputs: States,
        key: PRNGKeyArray | None = None,
        dropout: Hyperparameter | None = None,
        dropconnect: Hyperparameter | None = None,
    ) -> tuple[States, ...]:
        """Returns each hidden layer's activations, then the head's outputs. Without `key`, nothing is dropped."""
        parameters = self.variables["params"]
        values, *contexts = jnp.split(inputs, np.cumsum(self.widths)[:-1], axis=1)
        activations = []
        for index, (units, kernel) in enumerate(zip(parameters["layers"], parameters["kernels"])):
            if index < len(contexts):
                values = jnp.concatenate([values, contexts[index]], axis=1)
            if key is not None:
                kernel = apply_dropout(jax.random.fold_in(key, 2 * index), kernel, dropconnect)
            project_up = functools.partial((self.couplings[index] if self.couplings else Dense()).project_up, kernel)
            values = compute_layer_outputs(units, project_up, values)
            activations.append(values)
            if key is not None:
                values = apply_dropout(jax.random.fold_in(key, 2 * index + 1), values, dropout)
        return (*activations, nn.Dense(len(parameters["head"]["bias"]), name="head")(values))


class Network(struct.PyTreeNode):
    """A feed-forward classifier or regressor.

    Attributes:
        layers: The units of each hidden layer, with their biases.
        kernels: The weights into each hidden layer. The rows for a DBM's mean-field inputs come last.
        head: The `kernel` and `bias` of the linear output layer.
        context: The frozen DBM whose mean-field posterior augments the input, or None.
        target_scaling: The standardisation of regression targets; None for a classifier.
        couplings: The operator that applies each of `kernels`; None if all are dense matrices.
    """

    layers: tuple[Units, ...]
    kernels: tuple[Weights, ...]
    head: dict[str, Array]
    context: Machine | None = None
    target_scaling: Scaling | None = None
    couplings: tuple[Coupling, ...] | None = optional_field(is_static=True)

    @property
    def parameters(self) -> dict:
        """The trainable parameters, in the form of the Flax module's `params`."""
        return {"layers": self.layers, "kernels": self.kernels, "head": self.head}

    @property
    def decay_mask(self) -> dict:
        """A pytree prefix of `parameters` that is True where weight decay applies."""
        return {"layers": False, "kernels": True, "head": {"kernel": True, "bias": False}}

    def with_parameters(self, parameters: dict) -> "Network":
        """Replaces the trainable parameters.

        Args:
            parameters: A dict with the structure of `self.parameters`.

        Returns:
            A copy with the other fields unchanged.
        """
        return dataclasses.replace(self, **parameters)

    @property
    def input_widths(self) -> tuple[int, ...]:
        """The column count of the data, then of each mean-field posterior that is appended to it."""
        if self.context is not None:
            return self.context.sizes[:1] + self.context.sizes[2:]
        if self.couplings:
            return (self.couplings[0].get_lower_size(self.kernels[0]),)
        return ((self.kernels[0] if self.kernels else self.head["kernel"]).shape[0],)

    def forward(self, augmented: States, *noise: object) -> tuple[States, ...]:
        """Applies the Flax module.

        Args:
            augmented: The data followed by the mean-field posteriors of `context`; see `input_widths`.
            *noise: Optionally a PRNG key, a dropout rate and a DropConnect rate.

        Returns:
            Each hidden layer's activations, then the head's outputs.
        """
        module = Unrolled(self.input_widths, self.couplings)
        return module.apply({"params": self.parameters}, augmented, *noise)  # type: ignore[return-value]


@with_full_precision
def augment_inputs(context: Machine | None, visible: States) -> States:
    """Appends a DBM's mean-field posterior of each hidden layer above the first to the data."""
    if context is None:
        return visible
    return jnp.concatenate([visible, *mean_field(context, visible).means[2:]], axis=1)


def _build_convolution_kernel(machine: Machine) -> Weights:
    visible, kernel = machine.layers[0], machine.apply_gain(1, machine.weights[0])
    if visible.state_scale is None:
        return kernel
    if not isinstance(visible, StationaryGaussian | Binomial):
        raise InputError(f"a convolution of {type(visible).__name__} units cannot be unrolled: their scales differ")
    return kernel * visible.state_scale[: kernel.shape[2]].reshape(1, 1, -1, 1)


def _build_upward_kernel(machine: Machine, index: int) -> Weights:
    if index == 0 and is_convolutional(machine):
        return _build_convolution_kernel(machine)
    matrix = machine.get_coupling(index).to_matrix(machine.weights[index])
    return machine.apply_gain(index + 1, machine.layers[index].scale_states(matrix.T).T)


def unroll(model: Machine | Stack, outputs: int, augmented: bool = True) -> Network:
    """Converts a pretrained model to a feed-forward network with the same hidden activations.

    Args:
        model: An RBM, a DBM, or a stack of RBMs.
        outputs: The number of classes or regression targets.
        augmented: For a DBM, whether its mean-field posterior supplies the top-down inputs, through untied weights.
            Otherwise bottom-up inputs are doubled, which is faster and approximate.

    Returns:
        The network. Its head is the label layer if that has `outputs` units, and otherwise zero.

    Raises:
        InputError: If `outputs` is not positive, or a DBM is convolutional or is in a stack of several machines.

    >>> import jax.numpy as jnp
    >>> import hsrbm_jax as hs
    >>> model = hs.rbm(jnp.zeros((3, 2)), jnp.zeros(3), jnp.zeros(2))
    >>> hs.unroll(model, outputs=4).head["kernel"].shape
    (2, 4)
    """
    require_bounds(POSITIVE_INTEGER, outputs=outputs)
    stack = as_stack(model)
    top = stack[-1]
    if len(stack) > 1 and any(machine.depth > 1 for machine in stack):
        raise InputError("a stack of several machines must contain RBMs only")
    layers = get_hidden_layers(stack)
    if top.depth > 1 and any(isinstance(units, MaxPooled) for units in layers):
        raise InputError("a DBM with a convolutional layer cannot be unrolled")
    kernels = [_build_upward_kernel(machine, index) for machine in stack for index in range(machine.depth)]
    for index in range(top.depth - 1):
        matrix = top.get_coupling(index + 1).to_matrix(top.weights[index + 1])
        from_above = top.layers[index + 2].scale_states(matrix).T
        kernels[index] = jnp.concatenate([kernels[index], from_above]) if augmented else 2 * kernels[index]
    if top.has_labels and top.sizes[-1] == outputs and not is_convolutional(top):
        head = {"kernel": _build_upward_kernel(top, top.depth), "bias": top.layers[-1].bias}
    else:
        head = {"kernel": jnp.zeros((layers[-1].output_size, outputs)), "bias": jnp.zeros(outputs)}
    context = top.remove_label_layer() if augmented and top.depth > 1 else None
    couplings = tuple(machine.get_coupling(0) if is_convolutional(machine) else Dense() for machine in stack)
    return Network(
        layers, tuple(kernels), head, context, None, couplings if any(map(is_convolutional, stack)) else None
    )


def init_network(
    key: PRNGKeyArray, inputs: int, layers: Sequence[Units], outputs: int, couplings: tuple[Coupling, ...] | None = None
) -> Network:
    """Creates a network with Glorot-uniform weights, the baseline without pretraining.

    Args:
        key: A PRNG key.
        inputs: The number of input columns.
        layers: The units of each hidden layer, with their initial biases.
        outputs: The number of classes or regression targets.
        couplings: The coupling into each hidden layer, if one is a `Convolution`.

    Returns:
        The untrained network.

    Raises:
        InputError: If `inputs` or `outputs` is not positive.
    """
    require_bounds(POSITIVE_INTEGER, inputs=inputs, outputs=outputs)
    shapes: list[tuple[int, ...]] = list(
        zip([inputs, *(layer.output_size for layer in layers)], [*(layer.feature_count for layer in layers), outputs])
    )
    for index, coupling in enumerate(couplings or ()):
        if isinstance(coupling, Convolution):
            shapes[index] = *coupling.filter_shape, coupling.image_shape[2], shapes[index][1]
    keys = jax.random.split(make_fast_key(key), len(shapes))
    *kernels, head = (nn.initializers.glorot_uniform()(k, shape) for k, shape in zip(keys, shapes))
    return Network(tuple(layers), tuple(kernels), {"kernel": head, "bias": jnp.zeros(outputs)}, couplings=couplings)
