"""A counter-based generator for inner loops, where drawing bits costs more than the matrix products.

Each word is two keyed rounds of a 32-bit multiply-xorshift permutation (constants from Chris Wellons's
Hash Prospector) applied to its position. XLA fuses that into whatever consumes the bits. It is registered with
`jax.random`, so every distribution accepts these keys. It is not cryptographic.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl
from jaxtyping import Array, PRNGKeyArray, UInt32

# Splitting, folding and drawing from one key must give independent words.
_SPLIT_SALT = np.uint32(0x9E3779B9)
_FOLD_SALT = np.uint32(0x7F4A7C15)
_SHUFFLE_ROUNDS = 48


def _mix_word(word: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    word = (word ^ (word >> 16)) * np.uint32(0x21F0AAAD)
    word = (word ^ (word >> 15)) * np.uint32(0x735A2D97)
    return word ^ (word >> 15)


def _generate_words(key: UInt32[Array, "2"], shape: tuple[int, ...]) -> UInt32[Array, "*shape"]:
    positions = jax.lax.iota(np.uint32, math.prod(shape)).reshape(shape)
    return _mix_word(_mix_word(positions + key[0]) ^ key[1])


@jax.jit  # lowered once in each program, however many keys it derives
def _derive_child_key(key: UInt32[Array, "2"], counter: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape 2"]:
    """A Feistel network over both key words, so that distinct counters give distinct children."""
    left = key[0] ^ _mix_word(key[1] + counter)
    right = key[1] ^ _mix_word(left)
    return jnp.stack([left ^ _mix_word(right + _SPLIT_SALT), right], axis=-1)


def _split_key(key: UInt32[Array, "2"], shape: tuple[int, ...]) -> UInt32[Array, "*shape 2"]:
    return _derive_child_key(key ^ _SPLIT_SALT, jax.lax.iota(np.uint32, math.prod(shape)).reshape(shape))


def _fold_in(key: UInt32[Array, "2"], index: Array | int) -> UInt32[Array, "2"]:
    return _derive_child_key(key ^ _FOLD_SALT, jnp.asarray(index, np.uint32))


def _generate_bits(key: UInt32[Array, "2"], width: int, shape: tuple[int, ...]) -> Array:
    if width == 64:
        return jax.lax.bitcast_convert_type(_generate_words(key, (*shape, 2)), np.uint64)
    return _generate_words(key, shape).astype(f"uint{width}")


_GENERATOR = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _fold_in(jnp.zeros(2, np.uint32), seed),
    split=_split_key,
    random_bits=_generate_bits,
    fold_in=_fold_in,
    name="hsrbm_mix",
    tag="mix",
)


def make_fast_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """A key of the fast generator, derived from any JAX key."""
    words = jax.random.key_data(key)
    return jax.random.wrap_key_data(_derive_child_key(jnp.stack([words[0], words[-1]]), words[0]), impl=_GENERATOR)


def draw_permutation(key: PRNGKeyArray, count: Array | int, length: int | None = None) -> Array:
    """A random order of 0 to `count` − 1, by the swap-or-not shuffle (Hoang, Morris and Rogaway 2012).

    `jax.random.permutation` sorts, which on the CPU takes a tenth of a small model's epoch. Given a `length`,
    the order repeats to fill it, and `count` may be traced.
    """

    def swap_or_not(indices: Array, words: UInt32[Array, "2"]) -> tuple[Array, None]:
        pivot = words[0] % size
        partners = jnp.where(indices > pivot, pivot + size - indices, pivot - indices)
        return jnp.where(_mix_word(jnp.maximum(indices, partners) ^ words[1]) >> 31, partners, indices), None

    size, rounds = jnp.asarray(count, np.uint32), jax.random.bits(key, (_SHUFFLE_ROUNDS, 2), np.uint32)
    return jax.lax.scan(swap_or_not, jnp.arange(length or count, dtype=np.uint32) % size, rounds)[0].astype(np.int32)


@jax.jit
def derive_subkey(key: PRNGKeyArray, index: Array | int) -> PRNGKeyArray:
    """The fast key for the layer, stage or phase at `index`."""
    return jax.random.fold_in(make_fast_key(key), index)
