"""The result of a run: its models, with the schema and preprocessing that apply them to raw data."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.tree_util import Partial
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from hsrbm_jax.api import predict
from hsrbm_jax.batching import map_rows, map_rows_to_host, materialize_transform
from hsrbm_jax.cases import Cases
from hsrbm_jax.data.conversion import convert_to_dataset
from hsrbm_jax.data.dataset import Dataset, Schema
from hsrbm_jax.data.schema import Preprocessing, prepare_examples
from hsrbm_jax.data.table_schema import restore_cells
from hsrbm_jax.errors import InputError
from hsrbm_jax.evaluation.likelihood import binarize
from hsrbm_jax.models.column_encoding import ColumnEncoding
from hsrbm_jax.models.couplings import Convolution
from hsrbm_jax.models.encoder import Encoder
from hsrbm_jax.models.machine import Machine, Weights
from hsrbm_jax.models.missing import fill_missing, may_have_missing
from hsrbm_jax.models.network import Network
from hsrbm_jax.models.stack import Stack, get_hidden_layers
from hsrbm_jax.models.units import Binomial, States, Units
from hsrbm_jax.models.whitening import Whitening
from hsrbm_jax.numerics import optional_field, static_field
from hsrbm_jax.pruning.removal import select_unpruned_groups, shrink
from hsrbm_jax.runs.image_sizes import resize_model
from hsrbm_jax.sparsity.grouping import Groups
from hsrbm_jax.transforms import Scaling, takes_row_indices

_RELATIVE_ROUNDING_ERROR = 2.0**-22


def _zero_missing(visible: States) -> States:
    return jnp.nan_to_num(visible)


@takes_row_indices
def _quantize_known(key: PRNGKeyArray | None, visible: States, **options: Any) -> States:
    return jnp.where(jnp.isnan(visible), jnp.nan, binarize(key, jnp.nan_to_num(visible), **options))


class TrainedModel(struct.PyTreeNode):
    """The content of a run's `model.safetensors`.

    Attributes:
        preprocessing: the transform from raw rows to visible states.
        stack: the generative model: RBMs from the bottom up, or one DBM. Empty without pretraining.
        groups: for each hidden layer, the group index of each unit.
        network: the fine-tuned network or, if not `finetuned`, the stack with a linear read-out. None without labels.
        schema: the columns, label names and value ranges of the training data.
        finetuned: whether `network` was trained by back-propagation.
        base: the top machine's layers fitted to the training data without weights: the initial distribution of
            annealing and tempering.
        snapshots: the top machine's parameters during training, stacked on a leading axis, or None.
        sampler: "rpcd" if the top machine was trained with restarted chains, which `sample` must then use; else None.
    """

    preprocessing: Preprocessing
    stack: Stack
    groups: tuple[Groups, ...]
    network: Network | None
    schema: Schema = static_field()
    finetuned: bool = static_field(default=False)
    base: tuple[Units, ...] | None = None
    snapshots: Machine | None = None
    sampler: str | None = optional_field(is_static=True)

    @property
    def machine(self) -> Machine:
        """The RBM, the DBM, or the first RBM of a DBN. Raises an `InputError` without pretraining."""
        if not self.stack:
            raise InputError("this run had no pretraining, so it has no generative model")
        return self.stack[0]

    @property
    def filters(self) -> tuple[Weights, ...]:
        """Each hidden layer's input weights, a matrix or a kernel: those of `stack`, else those of `network`."""
        if self.stack or self.network is None:
            return tuple(
                machine.get_filters(index)
                for machine in self.stack
                for index in range(len(machine.remove_label_layer().weights))
            )
        return self.network.kernels

    @property
    def hidden_layers(self) -> tuple[Units, ...]:
        """The units of each hidden layer."""
        return get_hidden_layers(self.stack) if self.stack or self.network is None else self.network.layers

    @property
    def hidden(self) -> tuple[int, ...]:
        """The number of units of each hidden layer, or of filters if it is convolutional."""
        return tuple(weights.shape[-1] for weights in self.filters)

    @property
    def feature_width(self) -> int:
        """The largest number of features that a hidden layer has for one row."""
        return max(units.output_size for units in self.hidden_layers)

    @property
    def convolution(self) -> Convolution | None:
        """The coupling of the first layer, if that is convolutional."""
        couplings = (self.stack[0] if self.stack or self.network is None else self.network).couplings
        return couplings[0] if couplings and isinstance(couplings[0], Convolution) else None

    @property
    def unit_columns(self) -> np.ndarray:
        """The index of the input column that each visible unit belongs to."""
        if isinstance(self.preprocessing, ColumnEncoding):
            return self.preprocessing.unit_columns
        return np.repeat(np.arange(self.schema.width), len(self.schema.symbols or ()) or 1)

    def remove_masked_units(self) -> "TrainedModel":
        """Removes the units that pruning masked.

        Returns:
            A model with smaller layers and no snapshots, or this model if no unit is masked.
        """
        unpruned_masks = [units.unpruned_mask for units in jax.device_get(self.hidden_layers)]
        if all(mask.all() for mask in unpruned_masks):
            return self
        top_layers = self.stack[-1].layers if self.stack else ()
        return dataclasses.replace(
            self,
            stack=shrink(self.stack),
            groups=tuple(map(select_unpruned_groups, self.groups, unpruned_masks)),
            network=self.network and shrink(self.network),
            base=self.base
            and tuple(base.select_units(units.unpruned_mask) for base, units in zip(self.base, top_layers)),
            snapshots=None,
        )

    def without_range_check(self) -> "TrainedModel":
        """Disables the check of the data's scale.

        Returns:
            A copy that accepts rows on any scale.
        """
        return dataclasses.replace(self, schema=dataclasses.replace(self.schema, small_row_magnitude=None))

    def allow_missing(self) -> "TrainedModel":
        """Accepts missing values, which a model of complete numeric data otherwise rejects.

        Returns:
            A copy that infers each NaN from the rest of its row.
        """
        return dataclasses.replace(self, schema=dataclasses.replace(self.schema, allows_missing=True))

    def prepare_examples(self, data: Dataset | ArrayLike) -> Cases:
        """Encodes raw rows and their labels for this model.

        Args:
            data: raw rows. Columns are matched by name if both `data` and the model have names.

        Returns:
            The rows, with `preprocessing` as their transform.

        Raises:
            InputError: if `data` has other columns or another scale than the training data.
        """
        return prepare_examples(
            convert_to_dataset(data, self.schema), self.schema, self.preprocessing, check_range=True
        )

    def build_fill_transform(self, examples: Cases) -> Partial | None:
        """Builds the transform that replaces missing visible states by their means given the rest of the row.

        Args:
            examples: the result of `prepare_examples`.

        Returns:
            A callable pytree, or None if `examples` cannot have missing values. Without pretraining it gives 0.
        """
        if not (self.schema.allows_missing or self.schema.symbols):
            return None
        if not self.stack:
            return Partial(_zero_missing)
        return (
            Partial(fill_missing, self.machine) if may_have_missing(self.machine.layers[0], examples.inputs) else None
        )

    def fill_examples(self, examples: Cases) -> Cases:
        """Appends `build_fill_transform`, if there is one, since a network cannot marginalise missing values.

        Args:
            examples: the result of `prepare_examples`.

        Returns:
            Rows without missing values.
        """
        transform = self.build_fill_transform(examples)
        return examples.append_transform(transform) if transform else examples

    def _prepare_inputs(self, data: Dataset | ArrayLike) -> Cases:
        """`prepare_examples` without the labels, which may include unknown classes, and without missing values."""
        rows = dataclasses.replace(data, labels=None) if isinstance(data, Dataset) else data
        return self.fill_examples(self.prepare_examples(rows))

    def quantize_examples(self, key: PRNGKeyArray | None, examples: Cases) -> Cases:
        """Maps grey values to the states of discrete visible units, as a likelihood requires; see `binarize`.

        Args:
            key: a PRNG key to sample the states, or None to round.
            examples: the result of `prepare_examples`.

        Returns:
            Rows of valid states. Values that are already states are unchanged.

        Raises:
            InputError: if the model has no pretraining.
        """
        units, bounds = self.machine.layers[0], getattr(self.preprocessing, "bounds", None)
        if bounds is None:
            return examples
        trials = units.trials if isinstance(units, Binomial) else 1
        quantize = _quantize_known if self.schema.allows_missing else binarize
        return materialize_transform(examples, Partial(quantize, key, low=bounds[0], trials=trials))

    def restore_inputs(
        self, visible: Float[ArrayLike, "rows units"], key: PRNGKeyArray | None = None
    ) -> Float[np.ndarray, "rows columns"]:
        """Inverts the preprocessing.

        Args:
            visible: states or means of the visible units.
            key: for a table, a PRNG key to draw each number within its level. By default it is the level's mean.

        Returns:
            Values on the scale of the training data, or the index of each symbol or category. The dtype is float64
            if float32 cannot represent the extremes of the training columns.
        """
        scaling, schema = self.preprocessing, self.schema
        if isinstance(scaling, ColumnEncoding):
            return restore_cells(scaling.restore(visible, key), schema)
        values = np.asarray(scaling.restore(visible))  # type: ignore[arg-type]
        if not isinstance(scaling, Scaling | Whitening) or schema.column_minima is None:
            return values
        low, high = extremes = np.array([schema.column_minima, schema.column_maxima])
        if schema.input_shift or (extremes.astype(np.float32) != extremes).any():
            values = values + np.array(schema.input_shift or [0.0])
        if isinstance(scaling, Scaling) and scaling.bounds is not None:
            # The two states of a binary unit represent values of the data, which the float32 scaling has rounded.
            tolerance = _RELATIVE_ROUNDING_ERROR * (np.abs(np.asarray(scaling.offset)) + np.asarray(scaling.scale))
            is_state = np.isin(visible, scaling.bounds)
            for extreme in (low.min(), high.max(), low, high):
                is_extreme = is_state & (np.abs(values - extreme) <= tolerance)
                values = np.where(is_extreme, np.asarray(extreme, values.dtype), values)
        return np.where(low == high, low.astype(values.dtype), values)

    def encoder(self, layer: int = -1, pretrained: bool = False) -> Encoder:
        """Builds the function from preprocessed rows to one hidden layer's activations.

        Args:
            layer: the index of the hidden layer; negative values count from the top.
            pretrained: whether to use `stack` even if `network` is fine-tuned.

        Returns:
            A callable pytree.
        """
        layer = range(len(self.hidden))[layer]
        if self.network is not None and self.finetuned and not (pretrained and self.stack):
            return Encoder(self.network, layer)
        return Encoder(self.stack, layer)

    def transform(self, data: Dataset | ArrayLike, layer: int = -1) -> np.ndarray:
        """Computes features with the fine-tuned network, or else with the generative model.

        Args:
            data: raw rows. Columns are matched by name if both `data` and the model have names. Convolutional
                layers also take images of another size.
            layer: the index of the hidden layer; negative values count from the top.

        Returns:
            The layer's activations, of shape (rows, units). Feature maps are flattened from (height, width, filters).

        Raises:
            InputError: if `data` has other columns or another scale than the training data.
        """
        dataset, layer = convert_to_dataset(data, self.schema), range(len(self.hidden))[layer]
        model = resize_model(self, dataset, layer)
        return map_rows_to_host(model.encoder(layer), model._prepare_inputs(dataset), model.feature_width)

    def _build_predictor(self) -> Partial:
        if self.network is None:
            raise InputError("this run was trained without labels, so it cannot predict")
        return Partial(predict, self.network)

    @property
    def prediction_width(self) -> int:
        """The size of the network's widest layer, including the output layer."""
        return max(self.feature_width, len(self.schema.label_names or ()))

    def outputs(self, examples: Cases) -> jax.Array:
        """Applies the network to prepared rows.

        Args:
            examples: the result of `prepare_examples`.

        Returns:
            Class probabilities in the order of `schema.label_names`, or one column that predicts `examples.targets`.

        Raises:
            InputError: if the model was trained without labels.
        """
        return map_rows(self._build_predictor(), self.fill_examples(examples), self.prediction_width)

    def raw_outputs(self, data: Dataset | ArrayLike) -> np.ndarray:
        """Applies the network to raw rows.

        Args:
            data: raw rows. Columns are matched by name if both `data` and the model have names.

        Returns:
            Class probabilities in the order of `schema.label_names`, or one column on the scale of the labels.

        Raises:
            InputError: if `data` has other columns or another scale than the training data, or `network` is None.
        """
        outputs = map_rows_to_host(self._build_predictor(), self._prepare_inputs(data), self.prediction_width)
        return self.schema.restore_targets(outputs)

    def predict(self, data: Dataset | ArrayLike) -> np.ndarray:
        """Predicts the labels of raw rows.

        Args:
            data: raw rows. Columns are matched by name if both `data` and the model have names.

        Returns:
            For each row, the name of the most probable class, or the predicted real value.

        Raises:
            InputError: if `data` has other columns or another scale than the training data, or `network` is None.
        """
        outputs = self.raw_outputs(data)
        return np.array(self.schema.label_names)[outputs.argmax(1)] if self.schema.label_names else outputs[:, 0]
