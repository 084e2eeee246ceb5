"""Groupings of hidden units.

A grouping maps a key and the weights to a group index per unit. That shape does not depend on the number of groups, so
groupings work under `jit` and `vmap`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from hsrbm_jax.bounds import POSITIVE_INTEGER, UNIT_INTERVAL, Bounds, make_integer_bounds, require_bounds
from hsrbm_jax.models.machine import Weights
from hsrbm_jax.numerics import Hyperparameter, static_field, with_full_precision
from hsrbm_jax.sparsity.shifts import compute_shift_cosines

type Groups = Int[Array, "units"]
type Grouping = Callable[[PRNGKeyArray, Weights], Groups]

# A quantile can equal the cosine of a pair exactly, and rounding error must not decide whether that pair is grouped.
_QUANTILE_TOLERANCE = 1e-6
_COSINE_BOUNDS = Bounds("in [-1, 1]", lambda value: abs(value) <= 1)


@with_full_precision
def compute_cosines(weights: Weights) -> Float[Array, "units units"]:
    """Computes the cosine similarity w_i·w_j / (‖w_i‖ ‖w_j‖) of each pair of columns.

    Args:
        weights: A matrix with one column per unit, or a convolution's (height, width, channels, filters) kernel.

    Returns:
        The signed (units, units) similarities. They are 0 for a zero column. For two filters, it is the largest
        cosine over all shifts of one against the other.
    """
    if weights.ndim == 4:
        return compute_shift_cosines(weights)
    directions = weights * jax.lax.rsqrt(jnp.square(weights).sum(0, keepdims=True) + 1e-24)
    return jnp.clip(directions.T @ directions, -1, 1)


def count_groups(groups: Groups, live: Bool[Array, "units"] | bool = True) -> Int[Array, ""]:
    """Counts the non-empty groups.

    Args:
        groups: The group index of each unit.
        live: Which units to count, such as `Units.unpruned_mask`; all by default.

    Returns:
        The number of groups with at least one counted unit.

    Raises:
        InputError: If an index is outside [0, len(groups)).
    """
    require_bounds(make_integer_bounds(0, len(groups) - 1), groups=groups)
    return jnp.zeros(len(groups), bool).at[groups].max(live).sum()


def _group_greedily(is_similar: Bool[Array, "units units"]) -> Groups:
    ungrouped_index = len(is_similar)

    def assign_members(seed_unit: Array, groups: Groups) -> Groups:
        is_member = is_similar[seed_unit] & (groups == ungrouped_index) & (groups[seed_unit] == ungrouped_index)
        return jnp.where(is_member, seed_unit, groups)

    return jax.lax.fori_loop(0, len(is_similar), assign_members, jnp.full(len(is_similar), ungrouped_index))


def _find_connected_components(is_similar: Bool[Array, "units units"]) -> Groups:
    def propagate_labels(pair: tuple[Groups, Groups]) -> tuple[Groups, Groups]:
        minima = jnp.where(is_similar, pair[0][None], len(is_similar)).min(1)
        return minima[minima], pair[0]

    start = jnp.arange(len(is_similar))
    return jax.lax.while_loop(lambda pair: (pair[0] != pair[1]).any(), propagate_labels, (start, start - 1))[0]


class SimilarityGroups(struct.PyTreeNode):
    """Groups units by the cosine similarity of their weights, as in the hybrid sparse RBM.

    In index order, each ungrouped unit forms a group with all ungrouped units whose cosine with it exceeds α.

    Attributes:
        threshold: α, or with `quantile` the fraction of units whose largest cosine with another unit is at most α.
        quantile: Whether `threshold` is a quantile. A quantile is comparable across layer sizes, whereas a fixed α
            forms no groups in large layers.
        components: Whether to use the connected components of the similarity graph instead of greedy assignment.

    >>> import jax
    >>> import jax.numpy as jnp
    >>> import hsrbm_jax as hs
    >>> weights = jnp.array([[1.0, 0.0, 0.9], [0.0, 1.0, 0.1]])
    >>> hs.SimilarityGroups(0.7)(jax.random.key(0), weights).tolist()
    [0, 1, 0]
    """

    threshold: Hyperparameter = 0.7
    quantile: bool = static_field(default=False)
    components: bool = static_field(default=False)

    def check_bounds(self) -> None:
        """Raises `InputError` unless `threshold` is in [−1, 1], or in [0, 1] for a quantile."""
        require_bounds(UNIT_INTERVAL if self.quantile else _COSINE_BOUNDS, threshold=self.threshold)

    def __call__(self, key: PRNGKeyArray, weights: Weights) -> Groups:
        """Groups the units.

        Args:
            key: Unused.
            weights: The weights into the layer, one column per unit.

        Returns:
            The group index of each unit.

        Raises:
            InputError: If `threshold` is out of range.
        """
        self.check_bounds()
        return self._group_units(weights)

    @jax.jit
    def _group_units(self, weights: Weights) -> Groups:
        is_diagonal = jnp.eye(weights.shape[-1], dtype=bool)
        cosines = compute_cosines(weights)
        cosines = jnp.where(is_diagonal, -1, (cosines + cosines.T) / 2)
        alpha = jnp.quantile(cosines.max(1), self.threshold) + _QUANTILE_TOLERANCE if self.quantile else self.threshold
        is_similar = is_diagonal | (cosines > alpha)
        return _find_connected_components(is_similar) if self.components else _group_greedily(is_similar)


class FixedGroups(struct.PyTreeNode):
    """Groups consecutive units, as in the sparse group RBM.

    Attributes:
        size: The number of units per group. The last group may be smaller.
    """

    size: int = static_field(default=1)

    def check_bounds(self) -> None:
        """Raises `InputError` unless `size` is a positive integer."""
        require_bounds(POSITIVE_INTEGER, size=self.size)

    def __call__(self, key: PRNGKeyArray, weights: Weights) -> Groups:
        """Groups the units.

        Args:
            key: Unused.
            weights: The weights into the layer, one column per unit.

        Returns:
            The group index of each unit.

        Raises:
            InputError: If `size` is not positive.
        """
        self.check_bounds()
        return jnp.arange(weights.shape[-1]) // self.size


class RandomGroups(struct.PyTreeNode):
    """Assigns units to groups at random: the experimental control for `SimilarityGroups`.

    Attributes:
        like: The grouping whose group sizes are retained.
    """

    like: Grouping = FixedGroups(2)

    def __call__(self, key: PRNGKeyArray, weights: Weights) -> Groups:
        """Groups the units.

        Args:
            key: A PRNG key.
            weights: The weights into the layer, one column per unit.

        Returns:
            The group index of each unit.
        """
        like_key, shuffle_key = jax.random.split(key)
        return jax.random.permutation(shuffle_key, self.like(like_key, weights))
