"""Random draws that depend on a row's index in the data set, and not on the chunk that holds it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

type RowIndices = Int[Array | np.ndarray, "rows"] | None


def sample_rows(
    sample: Callable[[PRNGKeyArray, Array], Array],
    key: PRNGKeyArray,
    inputs: Float[Array, "rows units"],
    row_indices: RowIndices,
) -> Array:
    """The rows at `row_indices` of `sample(key, full_matrix)`, given only those rows. `key` is from `fast_key`."""
    if row_indices is None:
        return sample(key, inputs)
    # The generator adds an element's position to the key's first word. The second takes the overflow.
    width, words = inputs.shape[1], jax.random.key_data(key)
    overflow, rows = jnp.divmod(jnp.asarray(row_indices, np.uint32), np.uint32((2**32 - 1) // width))
    row_words = jnp.stack([words[0] + rows * np.uint32(width), words[1] + overflow], axis=-1)
    row_keys = jax.random.wrap_key_data(row_words, impl=jax.random.key_impl(key))
    return jax.vmap(lambda row_key, row: sample(row_key, row[None])[0])(row_keys, inputs)
