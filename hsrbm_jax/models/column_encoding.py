"""The map between a table's cells and the states of `Mixed` units."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from hsrbm_jax.models.units import Mixed, States
from hsrbm_jax.models.units.mixed import PADDING_BIAS

CATEGORICAL_TYPES = ("binary", "categorical")

type Cells = Float[np.ndarray, "rows columns"]


def _widen_decimals(values: ArrayLike) -> np.ndarray:
    """The float64 values with the same shortest decimal form, so that a stored 0.1 is restored as 0.1."""
    return np.asarray(values, np.float32).astype(str).astype(np.float64)


def _select_levels(table: ArrayLike, levels: Int[np.ndarray, "rows sites"]) -> np.ndarray:
    return np.take_along_axis(_widen_decimals(table).T, levels, axis=0)


class ColumnEncoding(struct.PyTreeNode):
    """The transform from a table of numbers, category indices and NaN to states. `fit_column_encoding` creates it.

    A missing cell, or a category without a unit, is NaN in all units of its column. A number outside the training
    range has the first or the last level. Padding repeats a column's last level, with frequency 0.

    Attributes:
        types: The type of each column.
        category_counts: The number of units of each categorical column.
        level_minima: The smallest training value in each level of each numeric column.
        level_maxima: The largest.
        level_means: Their mean.
        level_frequencies: The fraction of the column's training values in each level.
        features: The state of each level.
        is_integer: Whether a numeric column has only integers.
        category_values: The category of each categorical unit; NaN for one that pools a column's rare categories.
        category_frequencies: The fraction of the column's training values in each categorical unit.
        pooled_units: For each pooled category, the index of its unit in `category_values`.
        pooled_values: Each pooled category.
        pooled_frequencies: Its fraction of the training values in its unit.
    """

    types: tuple[str, ...] = struct.field(pytree_node=False)
    category_counts: tuple[int, ...] = struct.field(pytree_node=False)
    level_minima: Float[Array | np.ndarray, "sites levels"]
    level_maxima: Float[Array | np.ndarray, "sites levels"]
    level_means: Float[Array | np.ndarray, "sites levels"]
    level_frequencies: Float[Array | np.ndarray, "sites levels"]
    features: Float[Array | np.ndarray, "sites levels features"]
    is_integer: Bool[Array | np.ndarray, "sites"]
    category_values: Float[Array | np.ndarray, "categories"]
    category_frequencies: Float[Array | np.ndarray, "categories"]
    pooled_units: Int[Array | np.ndarray, "pooled"]
    pooled_values: Float[Array | np.ndarray, "pooled"]
    pooled_frequencies: Float[Array | np.ndarray, "pooled"]

    @property
    def numeric_columns(self) -> Int[np.ndarray, "sites"]:
        """The indices of the columns that have ordered levels."""
        return np.flatnonzero(~np.isin(self.types, CATEGORICAL_TYPES))

    @property
    def categorical_columns(self) -> Int[np.ndarray, "columns"]:
        """The indices of the one-hot columns."""
        return np.flatnonzero(np.isin(self.types, CATEGORICAL_TYPES))

    @property
    def unit_columns(self) -> Int[np.ndarray, "units"]:
        """The column index of each visible unit."""
        numeric = np.repeat(self.numeric_columns, self.features.shape[2])
        return np.concatenate([numeric, self.categorical_columns[self._category_sites]])

    @property
    def _category_sites(self) -> Int[np.ndarray, "categories"]:
        return np.repeat(np.arange(len(self.category_counts)), np.array(self.category_counts, int))

    def __call__(self, raw: Float[Array, "rows columns"]) -> States:
        raw = jnp.asarray(raw, jnp.float32)
        numbers, sites = raw[:, self.numeric_columns], np.arange(len(self.features))[None]
        midpoints = self.level_maxima[:, :-1] / 2 + self.level_minima[:, 1:] / 2
        # The midpoint of adjacent floats may round up to the next level's minimum.
        midpoints = jnp.where(midpoints < self.level_minima[:, 1:], midpoints, self.level_maxima[:, :-1])
        levels = (midpoints.T[:, None] < numbers[None]).sum(0)
        numeric = jnp.where(jnp.isnan(numbers)[..., None], jnp.nan, jnp.asarray(self.features)[sites, levels])
        numeric = numeric.reshape(len(raw), self.features.shape[0] * self.features.shape[2])
        if not self.category_counts:
            return numeric

        def has_any_in_column(flags: Bool[Array, "rows categories"]) -> Bool[Array, "rows categories"]:
            totals = jax.ops.segment_sum(flags.T.astype(jnp.int32), self._category_sites, len(self.category_counts))
            return totals[self._category_sites].T > 0

        codes = raw[:, self.categorical_columns[self._category_sites]]
        is_match = codes == self.category_values[None]
        is_match |= jnp.isnan(self.category_values)[None] & ~has_any_in_column(is_match) & ~jnp.isnan(codes)
        return jnp.concatenate([numeric, jnp.where(has_any_in_column(is_match), is_match, jnp.nan)], axis=1)

    def build_units(self) -> Mixed:
        """Creates the visible layer.

        Returns:
            Independent units with each column's distribution in the training rows.
        """
        features, frequencies = jnp.asarray(self.features), jnp.asarray(self.level_frequencies)
        numeric_means = jnp.einsum("sl,slf->sf", frequencies, features).ravel()
        return Mixed(
            bias=jnp.concatenate([jnp.zeros_like(numeric_means), jnp.log(self.category_frequencies)]),
            level_bias=jnp.where(frequencies > 0, jnp.log(frequencies) + features[..., 0] ** 2 / 2, PADDING_BIAS),
            log_precision=jnp.zeros(len(features), jnp.float32),
            features=features,
            marginal_means=jnp.concatenate([numeric_means, self.category_frequencies]),
            category_counts=self.category_counts,
        )

    def describe_columns(self) -> tuple[str, ...]:
        """Describes how each column is modelled.

        Returns:
            For each column, its type, its number of levels and any pooled categories.
        """
        level_counts = np.zeros(len(self.types), int)
        level_counts[self.numeric_columns] = np.count_nonzero(self.level_frequencies, axis=1)
        level_counts[self.categorical_columns] = self.category_counts
        pooled_columns = self.categorical_columns[self._category_sites[np.asarray(self.pooled_units)]]
        return tuple(
            f"{column_type}, {level_count} level{'s' * int(level_count != 1)}"
            + (f", {pooled_count:,} rare categories pooled" if pooled_count else "")
            for column_type, level_count, pooled_count in zip(
                self.types, level_counts, np.bincount(pooled_columns, minlength=len(self.types))
            )
        )

    def _decode_categories(self, probabilities: np.ndarray, generator: np.random.Generator | None) -> Cells:
        """The most probable category of each column. With `generator`, a pooled unit's category is drawn."""
        cells, values = np.empty((len(probabilities), len(self.category_counts))), _widen_decimals(self.category_values)
        pooled_units, pooled_frequencies = np.asarray(self.pooled_units), np.asarray(self.pooled_frequencies, float)
        for site, (end, count) in enumerate(zip(np.cumsum(self.category_counts), self.category_counts)):
            scores = np.array(probabilities[:, end - count : end])
            if (is_pooled := pooled_units == end - 1).any():
                pool, frequencies = (
                    _widen_decimals(np.asarray(self.pooled_values)[is_pooled]),
                    pooled_frequencies[is_pooled],
                )
                scores[:, -1] *= frequencies.max()
                values[end - 1] = pool[frequencies.argmax()]
            cells[:, site] = values[end - count + (choices := scores.argmax(1))]
            if generator is not None and is_pooled.any():
                is_drawn = choices == count - 1
                cells[is_drawn, site] = generator.choice(pool, is_drawn.sum(), p=frequencies / frequencies.sum())
        return cells

    def assemble_cells(
        self, numbers: ArrayLike, means: ArrayLike, generator: np.random.Generator | None = None
    ) -> Cells:
        """Combines numeric and categorical columns in the table's order.

        Args:
            numbers: The value of each numeric column. It is clipped to the training range, and rounded for integers.
            means: States or means of the layer, from which the categories are read.
            generator: Draws the category of a pooled unit. By default it is the most frequent one.

        Returns:
            Numbers and categories, as float64.
        """
        numbers, means = np.asarray(numbers, np.float64), np.asarray(means)
        numbers = numbers.clip(_widen_decimals(self.level_minima)[:, 0], _widen_decimals(self.level_maxima)[:, -1])
        cells = np.empty((len(means), len(self.types)))
        cells[:, self.numeric_columns] = np.where(self.is_integer, np.round(numbers) + 0.0, numbers)
        probabilities = means[:, means.shape[1] - sum(self.category_counts) :]
        cells[:, self.categorical_columns] = self._decode_categories(probabilities, generator)
        return cells

    def restore(self, states: ArrayLike, key: PRNGKeyArray | None = None) -> Cells:
        """Inverts the transform, on the host.

        Args:
            states: States or means of the layer.
            key: If given, each number is drawn uniformly within its level, and a pooled category by its frequency.
                By default they are the level's mean and the most frequent category.

        Returns:
            Numbers in the training range and categories, as float64, with NaN for a missing value.
        """
        states = np.asarray(states)
        levels = np.asarray(_find_levels(self, states))
        generator, numbers = None, _select_levels(self.level_means, levels)
        if key is not None:
            generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
            minima, maxima = _select_levels(self.level_minima, levels), _select_levels(self.level_maxima, levels)
            margin = 0.499 * np.asarray(self.is_integer)  # the end points are then as probable as other integers
            numbers = generator.uniform(minima - margin, maxima + margin)
        first_units = np.unique(self.unit_columns, return_index=True)[1]
        return np.where(np.isnan(states[:, first_units]), np.nan, self.assemble_cells(numbers, states, generator))


@jax.jit
def _find_levels(encoding: ColumnEncoding, states: States) -> Int[Array, "rows sites"]:
    return encoding.build_units().find_levels(states)
