"""The visible layer of a table: a product of one softmax site for each column."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from hsrbm_jax.models.units.base import PerExample, States, Units
from hsrbm_jax.numerics import static_field

PADDING_BIAS = -1e6
"""The `level_bias` of a level that only pads a site to the common length."""

# With lagging persistent chains, the precision would fall until z no longer reaches the weights.
_LOG_PRECISION_BOUNDS = 0.0, 6.0
_BLOCK_SIZE_RATIO = 8
_MIN_OBSERVED_FRACTION = 0.25

# Rows are the last axis, so that the reductions over a site's few levels are vectorised.
type Block = Float[Array, "levels sites rows"]


def index_category_blocks(category_counts: tuple[int, ...]) -> list[Int[np.ndarray, "levels sites"]]:
    """The categorical units' indices, padded with −1. Sites of similar size share a block, which bounds the padding."""
    counts = np.array(category_counts, int)
    starts, size_classes = np.cumsum(counts) - counts, np.ceil(np.log(counts.clip(2)) / np.log(_BLOCK_SIZE_RATIO))
    blocks = []
    for size_class in np.unique(size_classes):
        levels, is_member = np.arange(counts[size_classes == size_class].max())[:, None], size_classes == size_class
        blocks.append(np.where(levels < counts[is_member], starts[is_member] + levels, -1))
    return blocks


def sample_levels(key: PRNGKeyArray, logits: Block) -> Int[Array, "sites rows"]:
    """Inverse transform sampling, which needs one uniform for each site instead of one for each level."""
    masses = jnp.exp(logits - logits.max(0, keepdims=True))
    cumulative = jnp.tensordot(np.tri(len(logits), dtype=np.float32), masses, 1, precision="highest")
    thresholds = cumulative[-1] * jax.random.uniform(key, logits.shape[1:], minval=1e-7, maxval=1 - 1e-6)
    return (cumulative < thresholds[None]).sum(0)


class Mixed(Units):
    """The units of a table's columns. `ColumnEncoding.build_units` creates them.

    A numeric column is a softmax over levels, which are its values or bins. Its units hold `features` of the level,
    the first being a standard score z. With precision λ, level l has the energy
    λ·z²/2 − level_bias[l] − bias·(s ⊙ state_scale), where `state_scale` is λ for z and otherwise 1.
    A categorical column is one-hot. The numeric columns' units come first.

    Attributes:
        bias: One bias per unit.
        level_bias: One bias for each level of each numeric column.
        log_precision: log λ of each numeric column.
        features: The state of each level of each numeric column. Training does not change it.
        marginal_means: Each unit's mean in the data, where the inference of missing values starts.
        category_counts: The number of units of each categorical column.
    """

    level_bias: Float[Array, "sites levels"]
    log_precision: Float[Array, "sites"]
    features: Float[Array, "sites levels features"]
    marginal_means: Float[Array, "units"]
    category_counts: tuple[int, ...] = static_field()

    is_continuous = False

    @property
    def numeric_unit_count(self) -> int:
        """The number of units that belong to numeric columns."""
        return self.features.shape[0] * self.features.shape[2]

    @property
    def site_indices(self) -> Int[np.ndarray, "units"]:
        unit_counts = [self.features.shape[2]] * len(self.features) + list(self.category_counts)
        return np.repeat(np.arange(len(unit_counts)), unit_counts)

    @property
    def state_scale(self) -> Float[Array, "units"]:
        exponents = jnp.pad(self.log_precision[:, None], ((0, 0), (0, self.features.shape[2] - 1)))
        return jnp.exp(jnp.pad(exponents.ravel(), (0, sum(self.category_counts))))

    @property
    def _is_level(self) -> Bool[Array, "sites levels"]:
        return self.level_bias > PADDING_BIAS / 2

    @property
    def _level_energies(self) -> Float[Array, "sites levels"]:
        squares = jax.lax.stop_gradient(self.features[..., 0]) ** 2
        return jnp.exp(self.log_precision)[:, None] * squares / 2 - self.level_bias

    def _split_numeric(self, states: States) -> Float[Array, "rows sites features"]:
        return states[:, : self.numeric_unit_count].reshape(states.shape[0], len(self.features), self.features.shape[2])

    def find_levels(self, states: States) -> Int[Array, "rows sites"]:
        """Finds the level of each numeric column.

        Args:
            states: States or means of this layer.

        Returns:
            The index of the level whose standard score is nearest. It is 0 for a missing value.
        """
        values = self.features[..., 0]
        midpoints = jnp.where(self._is_level[:, 1:], (values[:, 1:] + values[:, :-1]) / 2, jnp.inf)
        return (midpoints.T[:, None] < self._split_numeric(states)[None, :, :, 0]).sum(0)

    def _compute_blocks(self, inputs: States) -> list[Block]:
        """The logits of the numeric columns' levels, then those of each block of categorical columns."""
        fields = self.scale_states(self.logits(inputs))
        numeric_fields, features = self._split_numeric(fields).T, jax.lax.stop_gradient(self.features).T
        terms = (feature[..., None] * field[None] for feature, field in zip(features, numeric_fields))
        category_fields = fields[:, self.numeric_unit_count :].T
        return [sum(terms, -self._level_energies.T[..., None])] + [
            jnp.where(indices[..., None] >= 0, category_fields[indices], PADDING_BIAS)
            for indices in index_category_blocks(self.category_counts)
        ]

    def _join_blocks(self, numeric: Float[Array, "rows sites features"], category_blocks: list[Block]) -> States:
        parts = [numeric.reshape(numeric.shape[0], self.numeric_unit_count)]
        if category_blocks:
            indices = np.concatenate([block.ravel() for block in index_category_blocks(self.category_counts)])
            values = jnp.concatenate([block.reshape(-1, numeric.shape[0]) for block in category_blocks])
            parts.append(values[np.argsort(indices)[-sum(self.category_counts) :]].T)
        return jnp.concatenate(parts, axis=1, dtype=numeric.dtype)

    def _encode_levels(self, levels: list[Int[Array, "sites rows"]]) -> States:
        one_hot_blocks = [
            np.arange(len(indices))[:, None, None] == block[None]
            for indices, block in zip(index_category_blocks(self.category_counts), levels[1:])
        ]
        sites = np.arange(len(self.features))[None]
        return self._join_blocks(jnp.asarray(self.features).at[sites, levels[0].T].get(mode="clip"), one_hot_blocks)

    def compute_level_probabilities(self, inputs: States) -> Float[Array, "rows sites levels"]:
        """Computes the conditional distribution of each numeric column.

        Args:
            inputs: The inputs I from adjacent layers, without the bias.

        Returns:
            p(level | I).
        """
        return jax.nn.softmax(self._compute_blocks(inputs)[0], axis=0).T

    def mean(self, inputs: States) -> States:
        numeric, *categorical = (jax.nn.softmax(block, axis=0) for block in self._compute_blocks(inputs))
        return self._join_blocks(jnp.einsum("lsr,slf->rsf", numeric, self.features), categorical)

    def sample(self, key: PRNGKeyArray, inputs: States) -> States:
        blocks = enumerate(self._compute_blocks(inputs))
        return self._encode_levels([sample_levels(jax.random.fold_in(key, index), block) for index, block in blocks])

    def log_normalizer(self, inputs: States) -> PerExample:
        return sum(jax.nn.logsumexp(block, axis=0).sum(0) for block in self._compute_blocks(inputs))  # type: ignore[return-value]

    def _expand_levels(self, states: States) -> list[Block]:
        """One-hot blocks, with zeros for a missing value. Categorical means are unchanged."""
        is_observed = ~jnp.isnan(self._split_numeric(states)[..., 0]).T
        numeric = jax.nn.one_hot(self.find_levels(states).T, self.features.shape[1], axis=0) * is_observed[None]
        categorical = jnp.nan_to_num(states[:, self.numeric_unit_count :]).T
        blocks = index_category_blocks(self.category_counts)
        return [numeric, *(jnp.where(indices[..., None] >= 0, categorical[indices], 0) for indices in blocks)]

    def energy(self, states: States) -> PerExample:
        level_energies = jnp.einsum("lsr,sl->r", self._expand_levels(states)[0], self._level_energies)
        return level_energies - self.scale_states(states) @ self.bias

    def initialize_missing(self, states: States, data_means: Float[Array, "units"] | None = None) -> States:
        # As in dropout, the observed deviations are scaled up. Chains over collinear columns otherwise start, and can
        # stay, too near the mean.
        is_observed = ~jnp.isnan(states[:, np.unique(self.site_indices, return_index=True)[1]])
        observed_fraction = jnp.maximum(is_observed.mean(1, keepdims=True, dtype=states.dtype), _MIN_OBSERVED_FRACTION)
        return self.marginal_means[None] + jnp.nan_to_num(states - self.marginal_means[None]) / observed_fraction

    def compute_observed_log_probability(self, states: States, inputs: States) -> PerExample:
        blocks = zip(self._expand_levels(states), self._compute_blocks(inputs))
        return sum((levels * jax.nn.log_softmax(logits, axis=0)).sum((0, 1)) for levels, logits in blocks)  # type: ignore[return-value]

    def round_to_states(self, values: States) -> States:
        return self._encode_levels([block.argmax(0) for block in self._expand_levels(values)])

    def matching(self, states: States) -> Self:
        numeric, *categorical = (block.sum(-1, keepdims=True) + 0.5 for block in self._expand_levels(states))
        counts = jnp.where(self._is_level, numeric[..., 0].T, 0)
        log_frequencies = jnp.log(counts / counts.sum(1, keepdims=True))
        category_blocks = [jnp.log(block / block.sum(0, keepdims=True)) for block in categorical]
        matched = dataclasses.replace(
            self,
            bias=self._join_blocks(jnp.zeros_like(self._split_numeric(states[:1])), category_blocks)[0],
            level_bias=jnp.where(self._is_level, log_frequencies + self.features[..., 0] ** 2 / 2, PADDING_BIAS),
            log_precision=jnp.zeros_like(self.log_precision),
        )
        return dataclasses.replace(matched, marginal_means=matched.mean(jnp.zeros_like(states[:1]))[0])

    def constrain(self, updated: Self) -> Self:
        return dataclasses.replace(
            self,
            bias=updated.bias,
            level_bias=jnp.where(self._is_level, updated.level_bias, PADDING_BIAS),
            log_precision=jnp.clip(updated.log_precision, *_LOG_PRECISION_BOUNDS),
        )
