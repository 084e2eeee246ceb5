"""Binary units among which some groups are mutually exclusive, such as the columns of one-hot codes."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from hsrbm_jax.errors import InputError
from hsrbm_jax.models.units.base import PerExample, States, Units
from hsrbm_jax.models.units.discrete import Bernoulli
from hsrbm_jax.models.units.mixed import PADDING_BIAS, Block, index_category_blocks, sample_levels
from hsrbm_jax.numerics import static_field

VIOLATION_ENERGY = 20.0
"""The energy of each violated group, in nats. It is finite, so that every binary row has a positive probability."""

_OBSERVED_LOGIT = 100.0  # far above both `VIOLATION_ENERGY` and any trained logit
_NO_UNIT, _INDEPENDENT = -1, -2


class Exclusive(Units):
    """Units with states 0 and 1, some of which form groups that act as categorical variables.

    The energy is −bias·s, plus 20 for each group that has several active units, or is exhaustive and has none. The
    distribution is thus normalised over all binary states, like that of `Bernoulli` units. The conditionals are exact.

    Attributes:
        bias: The logit of each unit at zero input.
        groups: The unit indices of each group. Groups are disjoint, and other units are Bernoulli units.
        is_exhaustive: For each group, whether exactly one unit is active, instead of at most one.
    """

    groups: tuple[tuple[int, ...], ...] = static_field()
    is_exhaustive: tuple[bool, ...] = static_field()

    is_continuous = False

    def check_bounds(self) -> None:
        """Raises `InputError` unless `groups` are disjoint sets of unit indices, each with an `is_exhaustive` entry."""
        members = [index for group in self.groups for index in group]
        if not self.groups or len(self.groups) != len(self.is_exhaustive) or not all(self.groups):
            raise InputError("groups must have at least one group, none empty, and is_exhaustive an entry for each")
        if len(set(members) & set(range(self.size))) != len(members):
            raise InputError(f"groups must be disjoint, with unit indices from 0 to {self.size - 1}")

    @property
    def state_count(self) -> int:
        return 2**self.size

    def _index_blocks(self) -> list[tuple[Int[np.ndarray, "members groups"], Bool[np.ndarray, "groups"]]]:
        """For each block of groups of similar size: the unit indices, padded with −1, and `is_exhaustive`."""
        sizes = tuple(map(len, self.groups))
        members, is_exhaustive = np.concatenate(self.groups), np.repeat(self.is_exhaustive, sizes)
        return [
            (np.where(block < 0, -1, members[block]), is_exhaustive[block[0]]) for block in index_category_blocks(sizes)
        ]

    def _index_groups(self) -> Int[np.ndarray, "units"]:
        """The index of each unit's group, in the order of the blocks; −1 outside the groups."""
        indices = np.full(self.size, -1)
        for index, members in enumerate(column for block, _ in self._index_blocks() for column in block.T):
            indices[members[members >= 0]] = index
        return indices

    def _expand_groups(self, blocks: list[Float[Array, "groups rows"]], default: float) -> States:
        """Gives each unit its group's value, or `default`."""
        return jnp.concatenate([*blocks, jnp.full_like(blocks[0][:1], default)])[self._index_groups()].T

    def _compute_blocks(self, inputs: States) -> list[Block]:
        """The log weights of each group's cases: each unit alone, no unit, and the total of independent units."""
        logits, blocks = self.logits(inputs).T, []
        for indices, is_exhaustive in self._index_blocks():
            members = jnp.where(indices[..., None] >= 0, logits[indices], PADDING_BIAS)
            # This total counts the valid states again, with a relative weight of e⁻²⁰: below float32 resolution.
            independent = jax.nn.softplus(members).sum(0, keepdims=True) - VIOLATION_ENERGY
            empty = jnp.where(is_exhaustive[None, :, None], PADDING_BIAS, jnp.zeros_like(independent))
            blocks.append(jnp.concatenate([members, empty, independent]))
        return blocks

    def count_violations(self, states: States) -> Int[Array, "rows"]:
        """Counts the groups that are in an invalid state.

        Args:
            states: States of this layer. NaN, a missing value, violates nothing.

        Returns:
            The number of violated groups in each row.
        """
        violations = []
        for indices, is_exhaustive in self._index_blocks():
            members = jnp.where(indices[..., None] >= 0, jnp.asarray(states).T[indices], 0)
            violations.append((jnp.nansum(members, 0) > 1.5) | (is_exhaustive[:, None] & (members.sum(0) < 0.5)))
        return jnp.concatenate(violations).sum(0)

    def energy(self, states: States) -> PerExample:
        return super().energy(states) + VIOLATION_ENERGY * self.count_violations(states)

    def mean(self, inputs: States) -> States:
        blocks, logits = self._compute_blocks(inputs), self.logits(inputs)
        totals = [jax.nn.logsumexp(block, axis=0) for block in blocks]
        independent = self._expand_groups([jnp.exp(block[-1] - total) for block, total in zip(blocks, totals)], 1)
        return jnp.exp(logits - self._expand_groups(totals, -PADDING_BIAS)) + independent * jax.nn.sigmoid(logits)

    def sample(self, key: PRNGKeyArray, inputs: States) -> States:
        choices = []
        for index, ((indices, _), block) in enumerate(zip(self._index_blocks(), self._compute_blocks(inputs))):
            cases = np.vstack([indices, np.tile([[_NO_UNIT], [_INDEPENDENT]], indices.shape[1])])
            levels = sample_levels(jax.random.fold_in(key, index + 1), block)
            choices.append(jnp.take_along_axis(jnp.asarray(cases.T), levels, axis=1, mode="clip"))
        chosen_units = self._expand_groups(choices, _INDEPENDENT)
        independent = Bernoulli(self.bias).sample(jax.random.fold_in(key, 0), inputs)
        return jnp.where(chosen_units == _INDEPENDENT, independent, chosen_units == np.arange(self.size)[None])

    def log_normalizer(self, inputs: States) -> PerExample:
        ungrouped = jax.nn.softplus(self.logits(inputs)[:, self._index_groups() < 0]).sum(-1)
        return sum((jax.nn.logsumexp(block, axis=0).sum(0) for block in self._compute_blocks(inputs)), ungrouped)

    def condition_inputs(self, inputs: States, states: States) -> States:
        return jnp.where(jnp.isnan(states), inputs, _OBSERVED_LOGIT * (2 * states - 1) - self.bias[None])

    def compute_observed_log_probability(self, states: States, inputs: States) -> PerExample:
        observed_term = (jnp.nan_to_num(states) * (self.logits(inputs) - _OBSERVED_LOGIT)).sum(-1)
        return self.log_normalizer(self.condition_inputs(inputs, states)) + observed_term - self.log_normalizer(inputs)

    def matching(self, states: States) -> Self:
        counts, reference_counts = states.sum(0, keepdims=True), []
        for indices, is_exhaustive in self._index_blocks():
            totals = jnp.where(indices >= 0, counts[0, indices], 0).sum(0)
            reference_counts.append(jnp.where(is_exhaustive, totals, len(states) - totals)[:, None])
        reference = jnp.where(self._index_groups() < 0, len(states) - counts, self._expand_groups(reference_counts, 0))
        return self.with_bias(jnp.log((counts + 1) / (reference.clip(0) + 1))[0])

    def round_to_states(self, values: States) -> States:
        return jnp.round(jnp.clip(values, 0, 1))

    def states(self, indices: Array) -> States:
        return Bernoulli(self.bias).states(indices)
