"""The interface of a layer of units."""

import abc
import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from hsrbm_jax.errors import InputError
from hsrbm_jax.random_bits import make_fast_key

type States = Float[Array, "rows units"]
type PerExample = Float[Array, "rows"]


class Units(struct.PyTreeNode, abc.ABC):
    """A layer of units and its parameters. Subclass this to add a unit type.

    Given its inputs I, the layer has the distribution p(s | I) ∝ exp(−energy(s) + (s ⊙ state_scale)·I).

    Attributes:
        bias: One bias per unit.
    """

    bias: Float[Array, "units"]

    @property
    def size(self) -> int:
        """The number of units."""
        return self.bias.shape[-1]

    @property
    def feature_count(self) -> int:
        """The number of biases, and of columns or filters in the incoming weights: `size`, unless they are shared."""
        return self.bias.shape[-1]

    @property
    def output_size(self) -> int:
        """The number of values that the next machine of a stack reads. It is `size` unless the layer pools."""
        return self.size

    @property
    def state_scale(self) -> Float[Array, "units"] | None:
        """The factor on each state in the interaction energy, or None for 1."""
        return None

    @property
    def state_count(self) -> int | None:
        """The number of joint states, or None if `states` cannot enumerate them."""
        return None

    @property
    def is_continuous(self) -> bool:
        """Whether p(s | I) is a density. A discrete type that cannot be enumerated must override this."""
        return self.state_count is None

    @property
    def is_binary(self) -> bool:
        """Whether each unit has two states, so that `compute_flip_delta` is defined."""
        return False

    @property
    def has_sigmoid_mean(self) -> bool:
        """Whether `mean` is the logistic sigmoid of `logits`."""
        return False

    @property
    def has_learned_shape(self) -> bool:
        """Whether the gradient of the expected energy needs the inputs, since the means do not determine it."""
        return False

    @property
    def saturation_means(self) -> tuple[float, float]:
        """The means below which a unit counts as off, and above which it counts as on."""
        return 0.05, 0.95

    @property
    def unpruned_mask(self) -> Bool[Array, "units"]:
        """True for each unit that `mask_units` has not masked."""
        return np.ones(self.bias.shape, bool)  # type: ignore[return-value]

    @abc.abstractmethod
    def mean(self, inputs: States) -> States:
        """Computes the conditional means.

        Args:
            inputs: The inputs I from adjacent layers, without the bias.

        Returns:
            E[s | I], in the shape of `inputs`.
        """

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, inputs: States) -> States:
        """Samples the conditional distribution.

        Args:
            key: A PRNG key.
            inputs: The inputs I from adjacent layers, without the bias.

        Returns:
            One sample of p(s | I) per row.
        """

    @abc.abstractmethod
    def log_normalizer(self, inputs: States) -> PerExample:
        """Computes the log normalising constant of the conditional distribution.

        Args:
            inputs: The inputs I from adjacent layers, without the bias.

        Returns:
            log Σ_s exp(−energy(s) + (s ⊙ state_scale)·I) per row; an integral for continuous units.
        """

    @abc.abstractmethod
    def matching(self, states: States) -> Self:
        """Fits independent units to data.

        Args:
            states: States or means of this layer, one row per example.

        Returns:
            Units of this type that have approximately the statistics of `states` at zero input.
        """

    def energy(self, states: States) -> PerExample:
        """Computes the energy term that does not involve the weights.

        Args:
            states: States of this layer.

        Returns:
            The energy per row; −bias·s by default.
        """
        return -(states @ self.bias)

    def compute_expected_energy(self, means: States) -> PerExample:
        """Computes the expectation of `energy` under the conditional distribution.

        Args:
            means: The conditional means.

        Returns:
            E[energy(s)] per row, up to terms with zero gradient in the parameters.
        """
        return self.energy(means)

    @property
    def site_indices(self) -> Int[np.ndarray, "units"]:
        """The site of each unit, in increasing order. A site's units are sampled, clamped and missing together."""
        return np.arange(self.size)

    def initialize_missing(self, states: States, data_means: Float[Array, "units"] | None = None) -> States:
        """Computes the values from which the inference of missing values starts its first upward pass.

        Args:
            states: States of this layer, with NaN for missing values.
            data_means: The units' means in the data, if known. By default, their means at zero input.

        Returns:
            Values without NaN.
        """
        means = self.mean(jnp.zeros_like(states[:1])) if data_means is None else data_means[None]
        return jnp.where(jnp.isnan(states), means, states)

    def condition_inputs(self, inputs: States, states: States) -> States:
        """Conditions on observed units. A type overrides this if dependent units can be observed separately.

        Args:
            inputs: The inputs I from adjacent layers, without the bias.
            states: States of this layer, with NaN for missing values.

        Returns:
            Inputs under which the missing units have their distribution given I and the observed units.
        """
        return inputs

    def compute_observed_log_probability(self, states: States, inputs: States) -> PerExample:
        """Computes log p(s | I) with the missing values marginalised. Types with dependent units override this.

        Args:
            states: States of this layer, with NaN for missing values.
            inputs: The inputs I from adjacent layers, without the bias.

        Returns:
            The log probability or log density of each row's observed values.
        """

        def compute_unit_term(index: Array, values: Array, unit_inputs: Array) -> PerExample:
            unit = jax.tree.map(
                lambda leaf: jnp.asarray(leaf)[index][None] if np.shape(leaf)[:1] == (self.size,) else leaf, self
            )
            values, unit_inputs = values[:, None], unit_inputs[:, None]
            interaction = (unit.scale_states(values) * unit_inputs)[:, 0]
            return interaction - unit.energy(values) - unit.log_normalizer(unit_inputs)

        terms = jax.vmap(compute_unit_term, (0, 1, 1), 1)(jnp.arange(self.size), jnp.nan_to_num(states), inputs)
        return jnp.where(jnp.isnan(states), 0, terms).sum(1)

    def states(self, indices: Int[Array, "rows"]) -> States:
        """Enumerates joint states.

        Args:
            indices: State indices from 0 to `state_count` − 1.

        Returns:
            One joint state per index.

        Raises:
            NotImplementedError: If the type cannot be enumerated.
        """
        raise NotImplementedError(f"{type(self).__name__} units cannot be enumerated")

    def round_to_states(self, values: States) -> States:
        """Maps values to states of discrete units. Likelihoods reject the rows that this changes.

        The default samples with a large input toward each value, which reaches only a unit's extreme states.

        Args:
            values: Real values, one row per example.

        Returns:
            Valid states, equal to `values` in each row that is one.
        """
        unbiased = self.with_bias(jnp.zeros_like(self.bias))
        inputs = 1e9 * (values - unbiased.mean(jnp.zeros_like(values)) - 1e-3)
        # Unlike the mean, a sample is a valid state even where categories tie.
        return unbiased.sample(make_fast_key(jax.random.key(0)), inputs)

    def compute_flip_delta(self, states: Array) -> Array:
        """Computes the change in value when binary units flip.

        Args:
            states: Values of individual units, in any shape.

        Returns:
            The opposite state minus `states`, elementwise.

        Raises:
            NotImplementedError: If the units are not binary.
        """
        raise NotImplementedError(f"{type(self).__name__} units are not binary")

    def constrain(self, updated: Self) -> Self:
        """Projects an optimiser step onto the valid parameter range.

        Args:
            updated: These units after the step.

        Returns:
            The projected units.
        """
        return updated

    def mask_units(self, kept: Bool[Array, "units"]) -> Self:
        """Fixes pruned units at zero without changing shapes.

        Args:
            kept: False for each unit to mask.

        Returns:
            Units whose `unpruned_mask` is False where `kept` is.

        Raises:
            InputError: If the type does not support pruning.
        """
        raise InputError(f"{type(self).__name__} units cannot be pruned: they do not define mask_units")

    def select_units(self, kept: Bool[ArrayLike, "units"]) -> Self:
        """Removes units. The output shapes depend on `kept`, so it cannot be traced.

        Args:
            kept: False for each unit to remove.

        Returns:
            The smaller layer. A parameter is sliced if its leading axis has the length of `bias`.
        """
        mask = np.asarray(kept)
        return jax.tree.map(
            lambda leaf: jnp.asarray(np.asarray(leaf)[mask]) if np.shape(leaf)[:1] == self.bias.shape else leaf, self
        )

    def scale_states(self, states: States) -> States:
        """Applies `state_scale`.

        Args:
            states: States or means of this layer.

        Returns:
            The values that multiply the weights.
        """
        return states if self.state_scale is None else states * self.state_scale[None]

    def compute_outputs(self, inputs: States) -> States:
        """Computes `pool_states(mean(inputs))`: the layer's features."""
        return self.mean(inputs)

    def pool_states(self, states: States) -> States:
        """Maps states or means to the `output_size` values that the next machine of a stack reads."""
        return states

    def build_output_units(self) -> "Units":
        """Returns the initial visible layer of the next machine of a stack."""
        return self

    def tile_features(self, values: Float[Array, "features"]) -> Float[Array, "units"]:
        """Copies a value of each feature to the units that share it."""
        return values

    def average_features(self, values: Float[Array, "units"]) -> Float[Array, "features"]:
        """Averages a value of each unit over the units that share a feature."""
        return values

    def logits(self, inputs: States) -> States:
        """Adds the bias.

        Args:
            inputs: The inputs from adjacent layers.

        Returns:
            inputs + bias.
        """
        return inputs + self.bias[None]

    def with_bias(self, bias: Float[Array, "units"]) -> Self:
        """Replaces the bias.

        Args:
            bias: The new bias.

        Returns:
            A copy with the other parameters unchanged.
        """
        return dataclasses.replace(self, bias=bias)
