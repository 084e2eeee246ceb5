"""Greedy layerwise pretraining of deep belief networks and deep Boltzmann machines."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from flax import struct
from jax.tree_util import Partial
from jaxtyping import PRNGKeyArray

from hsrbm_jax.api import encode
from hsrbm_jax.batching import materialize_transform
from hsrbm_jax.bounds import (
    FINITE,
    NON_NEGATIVE,
    NON_NEGATIVE_INTEGER,
    POSITIVE_INTEGER,
    check_hyperparameters,
    require_bounds,
)
from hsrbm_jax.cases import Data, as_cases
from hsrbm_jax.errors import InputError
from hsrbm_jax.evaluation.targets import convert_class_targets, convert_targets
from hsrbm_jax.models.couplings import Convolution, Coupling, Dense
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.missing import append_filling
from hsrbm_jax.models.stack import Stack, double_layer_inputs
from hsrbm_jax.models.units import Binomial, MaxPooled, Units, make_units
from hsrbm_jax.numerics import Hyperparameter, static_field
from hsrbm_jax.placement import put_on_device
from hsrbm_jax.random_bits import derive_subkey
from hsrbm_jax.sparsity.grouping import Groups
from hsrbm_jax.training.adaptive_filters import fit_adaptive_filters
from hsrbm_jax.training.adaptive_width import fit_adaptive_width
from hsrbm_jax.training.fit import Fitted, fit
from hsrbm_jax.training.initialization import init_convolutional_rbm, init_rbm
from hsrbm_jax.training.loop import Loop, Metrics, scan_epochs
from hsrbm_jax.training.recipes import Recipe, Stage

# With a label layer, one mean-field round is exact for every row whose label is known.
LABEL_ROUNDS = 1


class LayerPlan(struct.PyTreeNode):
    """The size, initialisation and recipe of one hidden layer to pretrain.

    Attributes:
        size: The number of hidden units, or of filters if `filter_size` is set.
        recipe: The stage or stages that train the layer's RBM.
        units: The name of the hidden units' type, in `UNIT_TYPES`.
        bias: The initial bias of every hidden unit.
        weight_scale: The standard deviation of the initial weights, times any `trials`.
        match_visible: Whether the RBM's visible units are initialised to match its input.
        trials: The trials of binomial hidden units; None for their default.
        filter_size: The side of a filter of a convolutional layer; None for a dense layer.
        pool_size: The side of a convolutional layer's pooling blocks.
    """

    size: int = struct.field(pytree_node=False)
    recipe: Recipe | Stage
    units: str = static_field(default="bernoulli")
    bias: Hyperparameter = 0.0
    weight_scale: Hyperparameter = 0.01
    match_visible: bool = static_field(default=True)
    trials: int | None = static_field(default=None)
    filter_size: int | None = static_field(default=None)
    pool_size: int = static_field(default=2)

    @property
    def last_stage(self) -> Stage:
        """The final stage of `recipe`."""
        return self.recipe if isinstance(self.recipe, Stage) else self.recipe[-1]

    def check_bounds(self) -> None:
        require_bounds(POSITIVE_INTEGER, size=self.size)
        require_bounds(FINITE, bias=self.bias)
        require_bounds(NON_NEGATIVE, weight_scale=self.weight_scale)
        if self.trials is not None and self.units != "binomial":
            raise InputError(f'trials={self.trials} needs units="binomial", not {self.units!r}')
        require_bounds(POSITIVE_INTEGER, filter_size=self.filter_size, pool_size=self.pool_size)
        if self.filter_size and self.units != "bernoulli":
            raise InputError(f'filter_size={self.filter_size} needs units="bernoulli", not {self.units!r}')

    def build_initial_units(self, size: int | None = None) -> Units:
        """Creates the hidden layer before training.

        Args:
            size: The number of units, if it is not the plan's.

        Returns:
            Units of the plan's type and bias.
        """
        size = size or self.size
        units = make_units(self.units, size).with_bias(jnp.full(size, self.bias, jnp.float32))
        return units if self.trials is None else Binomial(units.bias, self.trials)

    def init_rbm(
        self, key: PRNGKeyArray, data: Data, visible: str | Units, image_shape: Sequence[int] | None = None
    ) -> Machine:
        """Creates the layer's RBM before training.

        Args:
            key: The random key.
            data: The layer's inputs.
            visible: The name of a unit type in `UNIT_TYPES`, or the visible layer itself.
            image_shape: The shape of one row of `data`, for a convolutional layer.

        Returns:
            A machine with two layers.
        """
        if self.filter_size:
            return init_convolutional_rbm(
                key,
                data,
                self.size,
                self.filter_size,
                self.pool_size,
                image_shape=image_shape,
                visible=visible,
                bias=self.bias,
                weight_scale=self.weight_scale,
                match_visible=self.match_visible,
            )
        weight_scale = self.weight_scale if self.trials is None else self.weight_scale / self.trials
        return init_rbm(key, data, self.build_initial_units(), visible, weight_scale, self.match_visible)


class Pretrained(NamedTuple):
    """The result of `pretrain`.

    Attributes:
        stack: The RBMs, from the bottom up.
        groups: For each RBM, the group index of each hidden unit.
        histories: Each RBM's training history.
        snapshots: The snapshots of the top RBM, or None.
    """

    stack: Stack
    groups: tuple[Groups, ...]
    histories: tuple[Metrics, ...]
    snapshots: Machine | None


def attach_labels(model: Machine, classes: int) -> Machine:
    """Connects a softmax layer of label units to a machine's top layer, with zero weights.

    Args:
        model: A machine without label units. Its `gains` are discarded.
        classes: The number of classes.

    Returns:
        The machine with one more layer, and `has_labels` set.

    Raises:
        InputError: If `classes` is not a positive integer.
    """
    require_bounds(POSITIVE_INTEGER, classes=classes)
    weights = jnp.zeros((model.sizes[-1], classes), jnp.float32)
    layers = (*model.layers, make_units("categorical", classes, classes))
    couplings = model.couplings and (*model.couplings, Dense())
    return dataclasses.replace(
        model, layers=layers, weights=(*model.weights, weights), gains=None, has_labels=True, couplings=couplings
    )


def build_couplings(layers: Sequence[LayerPlan], image_shape: Sequence[int] | None) -> tuple[Coupling, ...] | None:
    """The coupling into each layer, or None if all are dense. Rejects filters that do not fit their input."""
    couplings: list[Coupling] = []
    for index, plan in enumerate(layers):
        if plan.filter_size is None:
            couplings.append(Dense())
            image_shape = None
        elif image_shape is None:
            problem = "a dense layer's units have" if index else "the data have"
            raise InputError(f"{problem} no image shape, which the convolution of layer {index} needs")
        else:
            couplings.append(convolution := Convolution.from_sizes(image_shape, plan.filter_size, plan.pool_size))
            image_shape = *convolution.pooled_shape, plan.size
    return tuple(couplings) if layers[0].filter_size else None


def _check_convolutional_layers(
    layers: Sequence[LayerPlan], image_shape: Sequence[int] | None, for_dbm: bool, classes: int
) -> None:
    if build_couplings(layers, image_shape) and for_dbm:
        raise InputError("convolutional RBMs stack into a DBN, not into a DBM")
    if classes and layers[-1].filter_size:
        raise InputError("label units need a dense top layer")


def pretrain(
    key: PRNGKeyArray,
    data: Data,
    layers: Sequence[LayerPlan],
    visible: str | Units = "bernoulli",
    batch_size: int = 100,
    *,
    image_shape: Sequence[int] | None = None,
    for_dbm: bool = False,
    classes: int = 0,
    snapshots: int = 0,
    adapt_width: bool = False,
    for_finetuning: bool = False,
    validation: Data | None = None,
    after_layer: Callable[[Stack], Machine] | None = None,
    loop: Loop = scan_epochs,
) -> Pretrained:
    """Trains one RBM for each layer, each on the features of the RBM below.

    Args:
        key: The random key.
        data: A matrix with one row for each example, or `Cases`.
        layers: One plan for each hidden layer, from the bottom up.
        visible: The name of a unit type in `UNIT_TYPES`, or the visible layer itself.
        batch_size: The rows in each update.
        image_shape: The shape of one row, if the first layer is convolutional; see `init_convolutional_rbm`.
        for_dbm: Whether to double the layers' inputs, as `compose_dbm` requires.
        classes: The number of label units to attach to the top RBM. The labels are the `targets` of `data`.
        snapshots: The number of snapshots of the top RBM to record.
        adapt_width: Whether each plan's `size` is only a starting width. The layer then shrinks or grows to the units
            that its inputs and the `targets` of `data` need, and its history also has each epoch's `width` and each
            round's `validation_score`. Shapes change, so it cannot be used under `jit` or `vmap`.
        for_finetuning: Whether the stack will be fine-tuned, so that `adapt_width` may keep fewer units.
        validation: The rows for `validation_score`, which decides nothing. By default, a fifth of the rows of `data`.
        after_layer: Called with the stack after each RBM is trained. It returns a replacement for the top RBM, such as
            a pruned one.
        loop: Runs each stage's epochs, as in `fit`.

    Returns:
        The `stack` of RBMs, with their `groups` and `histories` and the top RBM's `snapshots`.

    Raises:
        InputError: If `layers` is empty, an argument is out of range, `classes` is set and `data` has no labels, or
            `adapt_width` is set under `jit` or `vmap`.

    Examples:
        >>> import jax, numpy as np, hsrbm_jax as hs
        >>> layers = [hs.LayerPlan(4, hs.Stage(epochs=1))] * 2
        >>> [model.sizes for model in hs.pretrain(jax.random.key(0), np.eye(4), layers).stack]
        [(4, 4), (4, 4)]
    """
    if not layers:
        raise InputError("layers must have at least one LayerPlan")
    check_hyperparameters(list(layers))
    require_bounds(NON_NEGATIVE_INTEGER, classes=classes, snapshots=snapshots)
    _check_convolutional_layers(layers, image_shape, for_dbm, classes)
    examples = put_on_device(convert_class_targets(data, classes) if classes else as_cases(data))
    if classes and examples.targets is None:
        raise InputError("label units need data with labels")
    held_out = convert_targets(validation) if adapt_width and validation is not None else None
    fitted: list[Fitted] = []
    for index, plan in enumerate(layers):
        if fitted:
            below = fitted[-1].model
            examples = materialize_transform(append_filling(below, examples), Partial(encode, below))
            held_out = held_out and append_filling(below, held_out).append_transform(Partial(encode, below))
            visible = below.layers[1].build_output_units()
            image_shape = below.layers[1].output_shape if isinstance(below.layers[1], MaxPooled) else None
        layer_key = derive_subkey(key, index)
        model = plan.init_rbm(derive_subkey(layer_key, 0), examples, visible, image_shape)
        if classes and index == len(layers) - 1:
            model = attach_labels(model, classes)
        if for_dbm:
            model = double_layer_inputs(model, index, len(layers))
        fit_layer: Callable[..., Fitted] = functools.partial(
            fit, batch_size=batch_size, mean_field_rounds=LABEL_ROUNDS, loop=loop
        )
        if adapt_width:
            fit_layer = functools.partial(
                fit_adaptive_filters if plan.filter_size else fit_adaptive_width,
                fit_model=fit_layer,
                build_units=plan.build_initial_units,
                validation=held_out,
                for_finetuning=for_finetuning,
            )
        result = fit_layer(
            derive_subkey(layer_key, 1),
            model,
            examples,
            plan.recipe,
            snapshots=snapshots if index == len(layers) - 1 else 0,
            name=f"layer {index + 1}",
        )
        if after_layer:
            result = result._replace(model=after_layer((*(layer.model for layer in fitted), result.model)))
        fitted.append(result)
    return Pretrained(
        tuple(layer.model for layer in fitted),
        tuple(layer.groups[0] for layer in fitted),
        tuple(layer.history for layer in fitted),
        fitted[-1].snapshots,
    )
