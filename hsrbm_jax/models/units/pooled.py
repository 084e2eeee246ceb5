"""The hidden units of a convolutional RBM."""

import itertools
import math
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hsrbm_jax.models.units.base import PerExample, States
from hsrbm_jax.models.units.discrete import Bernoulli
from hsrbm_jax.models.units.masking import MaskableUnits
from hsrbm_jax.numerics import static_field

type Blocks = Float[Array, "block_rows pool_height block_columns pool_width filters"]
type BlockValues = Float[Array, "block_rows 1 block_columns 1 filters"]

_BLOCK_AXES = (1, 3)
_CLAMPING_INPUT = 1e3  # outweighs any other input, and leaves them four decimal places in float32


@jax.custom_jvp
def _compute_log_sums(blocks: Blocks) -> BlockValues:
    maxima = blocks.max(_BLOCK_AXES, keepdims=True)
    return maxima + jnp.log(jnp.exp(blocks - maxima).sum(_BLOCK_AXES, keepdims=True))


@_compute_log_sums.defjvp
def _differentiate_log_sums(primals: tuple[Blocks], tangents: tuple[Blocks]) -> tuple[BlockValues, BlockValues]:
    # Automatic differentiation would store the exponentials as well as the inputs.
    log_sums = _compute_log_sums(*primals)
    return log_sums, (jnp.exp(primals[0] - log_sums) * tangents[0]).sum(_BLOCK_AXES, keepdims=True)


def _select_index(masses: Array, points: BlockValues, axis: int) -> Int[Array, "block_rows 1 block_columns 1 filters"]:
    """Inverse transform sampling: the index along `axis` of the entry that holds `points` × the total mass."""
    *partial_sums, total = itertools.accumulate(jnp.split(masses, masses.shape[axis], axis))
    index = sum((partial <= points * total for partial in partial_sums), jnp.zeros(total.shape, jnp.int32))
    return jax.lax.optimization_barrier(index)  # XLA would otherwise recompute it for each unit of the block


class MaxPooled(MaskableUnits):
    """Feature maps of binary units with probabilistic max pooling (Lee, Grosse, Ranganath and Ng 2009).

    In each block of each map, at most one unit is on: p(s_i = 1 | I) = exp(x_i) / (1 + Σ_j exp(x_j)), where
    x = bias + I. The block's pooling unit is on if one of its units is. States are flattened from
    (height, width, filters). With blocks of one unit, these are Bernoulli units with shared biases.

    Attributes:
        bias: One bias per filter.
        pooled_shape: The number of blocks along the height and the width.
        pool_shape: The (height, width) of a block.
    """

    pooled_shape: tuple[int, int] = static_field()
    pool_shape: tuple[int, int] = static_field()

    is_continuous = False

    @property
    def block_count(self) -> int:
        """The number of blocks in one feature map."""
        return math.prod(self.pooled_shape)

    @property
    def block_size(self) -> int:
        """The number of units in one block."""
        return math.prod(self.pool_shape)

    @property
    def size(self) -> int:
        return self.output_size * self.block_size

    @property
    def output_size(self) -> int:
        return self.block_count * self.feature_count

    @property
    def output_shape(self) -> tuple[int, int, int]:
        """The (height, width, filters) of the pooling units."""
        return *self.pooled_shape, self.feature_count

    @property
    def state_count(self) -> int:
        return (self.block_size + 1) ** self.output_size

    def _split_blocks(self, values: States) -> Blocks:
        return values.reshape(-1, self.pool_shape[0], self.pooled_shape[1], self.pool_shape[1], self.feature_count)

    def _compute_block_logits(self, inputs: States) -> Blocks:
        return self._split_blocks(inputs) + self.bias.reshape(1, 1, 1, 1, -1)

    def logits(self, inputs: States) -> States:
        return self._compute_block_logits(inputs).reshape(inputs.shape)

    def pool_inputs(self, inputs: States) -> Float[Array, "blocks filters"]:
        """Computes log Σ_j exp(I_j) over each block. The pooling units are Bernoulli units with these inputs.

        Args:
            inputs: The inputs I from adjacent layers, without the bias.

        Returns:
            A matrix with one row for each block of each example, and one column per filter.
        """
        pooled = inputs if self.block_size == 1 else _compute_log_sums(self._split_blocks(inputs))
        return pooled.reshape(-1, self.feature_count)

    def compute_outputs(self, inputs: States) -> States:
        return Bernoulli(self.bias).mean(self.pool_inputs(inputs)).reshape(-1, self.output_size)

    def pool_states(self, states: States) -> States:
        return self._split_blocks(states).sum(_BLOCK_AXES).reshape(-1, self.output_size)

    def repeat_outputs(self, outputs: States) -> States:
        """Copies a value of each pooling unit to the units of its block.

        Args:
            outputs: A matrix with `output_size` columns.

        Returns:
            A matrix with `size` columns.
        """
        values = outputs.reshape(-1, 1, self.pooled_shape[1], 1, self.feature_count)
        return values.repeat(self.pool_shape[0], 1).repeat(self.pool_shape[1], 3).reshape(-1, self.size)

    def clamp_outputs(self, inputs: States, outputs: States) -> States:
        """Adds the inputs that condition this layer on the states of its pooling units.

        Args:
            inputs: The inputs I from the layer below.
            outputs: The states, 0 or 1, of the pooling units.

        Returns:
            Inputs for `mean` and `sample`.
        """
        return inputs + self.repeat_outputs(_CLAMPING_INPUT * (2 * outputs - 1))

    def _compute_masses(self, inputs: States) -> tuple[Blocks, BlockValues]:
        """The unnormalised probabilities that each unit is on, and that none is."""
        logits = self._compute_block_logits(inputs)
        maxima = jax.lax.stop_gradient(logits).max(_BLOCK_AXES, keepdims=True, initial=0)
        return jnp.exp(logits - maxima), jnp.exp(-maxima)

    def mean(self, inputs: States) -> States:
        if self.block_size == 1:
            return self.compute_outputs(inputs)
        masses, off_mass = self._compute_masses(inputs)
        return (masses * (1 / (masses.sum(_BLOCK_AXES, keepdims=True) + off_mass))).reshape(inputs.shape)

    def sample(self, key: PRNGKeyArray, inputs: States) -> States:
        if self.block_size == 1:
            return jax.random.bernoulli(key, self.mean(inputs)).astype(inputs.dtype)
        masses, off_mass = self._compute_masses(inputs)
        # `sample_rows` needs a stride of one random number per unit. XLA computes only those that are used.
        points = jax.random.uniform(key, inputs.shape, inputs.dtype)[:, : 2 * self.output_size]
        row_points, column_points = (part.reshape(off_mass.shape) for part in jnp.split(points, 2, 1))
        rows, columns = (jax.lax.broadcasted_iota(jnp.int32, masses.shape, axis) for axis in _BLOCK_AXES)
        row = _select_index(jnp.concatenate([masses.sum(3, keepdims=True), off_mass], 1), row_points, 1)
        column = _select_index(jnp.where(rows == row, masses, 0).sum(1, keepdims=True), column_points, 3)
        return ((rows == row) & (columns == column)).astype(inputs.dtype).reshape(inputs.shape)

    def energy(self, states: States) -> PerExample:
        return -(states.reshape(states.shape[0], -1, self.feature_count).sum(1) @ self.bias)

    def log_normalizer(self, inputs: States) -> PerExample:
        return Bernoulli(self.bias).log_normalizer(self.pool_inputs(inputs)).reshape(-1, self.block_count).sum(1)

    def matching(self, states: States) -> Self:
        pooling = Bernoulli(self.bias).matching(self.pool_states(states).reshape(-1, self.feature_count))
        return self._with_unmasked_bias(pooling.bias - math.log(self.block_size))

    def states(self, indices: Array) -> States:
        base = self.block_size + 1
        digits = indices[:, None] // (base ** jnp.arange(self.output_size))[None] % base
        positions = 1 + jnp.arange(self.block_size).reshape(1, self.pool_shape[0], 1, self.pool_shape[1], 1)
        is_on = self._split_blocks(self.repeat_outputs(digits)) == positions
        return is_on.astype(self.bias.dtype).reshape(-1, self.size)

    def tile_features(self, values: Float[Array, "features"]) -> Float[Array, "units"]:
        return jnp.tile(values, self.block_count * self.block_size)

    def average_features(self, values: Float[Array, "units"]) -> Float[Array, "features"]:
        return values.reshape(-1, self.feature_count).mean(0)

    def build_output_units(self) -> Bernoulli:
        return Bernoulli(jnp.tile(self.bias + math.log(self.block_size), self.block_count))
