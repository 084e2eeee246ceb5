"""The model type: a chain of layers with a coupling between each adjacent pair."""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, ArrayLike

from hsrbm_jax.bounds import check_hyperparameters
from hsrbm_jax.errors import InputError
from hsrbm_jax.models.couplings import Coupling, Dense, Weights
from hsrbm_jax.models.units import Bernoulli, States, Units
from hsrbm_jax.numerics import Hyperparameter, optional_field, static_field

type LayerStates = tuple[States, ...]
type Parameters = tuple[tuple[Units, ...], tuple[Weights, ...]]


class Machine(struct.PyTreeNode):
    """A layered Boltzmann machine, p(s) ∝ exp(−E(s)). Two layers form an RBM, and more form a DBM.

    Attributes:
        layers: The units of each layer, the visible layer first.
        weights: `weights[i]` connects layers i and i + 1. If dense, it has one column per unit of layer i + 1.
        gains: A factor on each layer's inputs, such as 2 in DBM pretraining or β in tempering; None for 1.
        has_labels: Whether the last layer is a softmax over classes instead of a hidden layer.
        couplings: The operator that applies each entry of `weights`; None if all are dense matrices.
    """

    layers: tuple[Units, ...]
    weights: tuple[Weights, ...]
    gains: tuple[Hyperparameter, ...] | None = None
    has_labels: bool = static_field(default=False)
    couplings: tuple[Coupling, ...] | None = optional_field(is_static=True)

    @property
    def depth(self) -> int:
        """The number of hidden layers."""
        return len(self.layers) - 1 - self.has_labels

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of units in each layer."""
        return tuple(layer.size for layer in self.layers)

    @property
    def feature_counts(self) -> tuple[int, ...]:
        """`sizes`, but with the number of filters for a convolutional layer."""
        return tuple(layer.feature_count for layer in self.layers)

    @property
    def parameters(self) -> Parameters:
        """The trainable parameters, `(layers, weights)`."""
        return self.layers, self.weights

    @property
    def decay_mask(self) -> tuple[bool, bool]:
        """A pytree prefix of `parameters` that is True where weight decay applies."""
        return False, True

    def get_coupling(self, index: int) -> Coupling:
        """Returns the operator between two layers.

        Args:
            index: An index into `weights`.

        Returns:
            The coupling of layers `index` and `index` + 1.
        """
        return Dense() if self.couplings is None else self.couplings[index]

    def get_filters(self, index: int) -> Array:
        """Returns weights as features.

        Args:
            index: An index into `weights`.

        Returns:
            One column per feature of layer `index` + 1; for a dense or convolutional coupling, `weights[index]`.
        """
        return self.get_coupling(index).get_filters(self.weights[index])

    def with_parameters(self, parameters: Parameters) -> "Machine":
        """Replaces the trainable parameters.

        Args:
            parameters: The new `(layers, weights)`.

        Returns:
            A copy with the other fields unchanged.
        """
        return dataclasses.replace(self, layers=parameters[0], weights=parameters[1])

    def remove_label_layer(self) -> "Machine":
        """Removes the label layer, if there is one.

        Returns:
            The machine with only its visible and hidden layers.
        """
        return dataclasses.replace(
            self,
            layers=self.layers[: self.depth + 1],
            weights=self.weights[: self.depth],
            gains=self.gains and self.gains[: self.depth + 1],
            has_labels=False,
            couplings=self.couplings and self.couplings[: self.depth],
        )

    def apply_gain(self, index: int, inputs: Array) -> Array:
        """Scales a layer's inputs by its gain.

        Args:
            index: The layer's index.
            inputs: The unscaled inputs.

        Returns:
            `gains[index]` × `inputs`.
        """
        return inputs if self.gains is None else self.gains[index] * inputs

    def compute_input_from_below(self, index: int, below: States) -> States:
        """Computes a layer's bottom-up input.

        Args:
            index: The receiving layer's index.
            below: States of layer `index` − 1.

        Returns:
            The input, including the gain and excluding the bias.
        """
        scaled = self.layers[index - 1].scale_states(below)
        return self.apply_gain(index, self.get_coupling(index - 1).project_up(self.weights[index - 1], scaled))

    def compute_input_from_above(self, index: int, above: States) -> States:
        """Computes a layer's top-down input.

        Args:
            index: The receiving layer's index.
            above: States of layer `index` + 1.

        Returns:
            The input, including the gain and excluding the bias.
        """
        scaled = self.layers[index + 1].scale_states(above)
        return self.apply_gain(index, self.get_coupling(index).project_down(self.weights[index], scaled))

    def compute_layer_input(self, index: int, states: Sequence[States]) -> States:
        """Computes a layer's total input.

        Args:
            index: The receiving layer's index.
            states: States by layer index. Only those of adjacent layers are read.

        Returns:
            The sum of the bottom-up and the top-down input.
        """
        if index == 0:
            return self.compute_input_from_above(0, states[1])
        from_below = self.compute_input_from_below(index, states[index - 1])
        if index == len(self.weights):
            return from_below
        return from_below + self.compute_input_from_above(index, states[index + 1])


def require_dense(model: Machine, operation: str) -> None:
    """Raises an `InputError` that names `operation` unless all of the model's weights are matrices."""
    for index, coupling in enumerate(model.couplings or ()):
        if not isinstance(coupling, Dense):
            raise InputError(f"{operation} requires dense weights, but couplings[{index}] is {coupling}")


def rbm(weights: ArrayLike, visible_bias: ArrayLike | Units, hidden_bias: ArrayLike | Units) -> Machine:
    """Creates an RBM from its parameters.

    Args:
        weights: A (visible, hidden) matrix.
        visible_bias: A bias vector for Bernoulli units, or `Units` of any type.
        hidden_bias: The same for the hidden layer.

    Returns:
        A two-layer machine. Arrays are converted to float32.

    Raises:
        InputError: If the shape of `weights` does not match the layers, or a layer is invalid.

    >>> import jax.numpy as jnp
    >>> import hsrbm_jax as hs
    >>> hs.rbm(jnp.zeros((3, 2)), jnp.zeros(3), hs.Spin(jnp.zeros(2))).sizes
    (3, 2)
    """
    layers = tuple(
        bias if isinstance(bias, Units) else Bernoulli(jnp.asarray(bias, jnp.float32))
        for bias in (visible_bias, hidden_bias)
    )
    model = Machine(layers, (jnp.asarray(weights, jnp.float32),))
    check_hyperparameters(layers)
    if model.weights[0].shape != model.sizes:
        raise InputError(f"weights must have shape {model.sizes} to match the biases, not {model.weights[0].shape}")
    return model
