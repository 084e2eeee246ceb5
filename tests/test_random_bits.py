import jax
import numpy as np
import pytest
from scipy import stats

from hsrbm_jax.random_bits import derive_subkey, draw_permutation, make_fast_key


def draw_words(key, count):
    return np.asarray(jax.random.bits(key, (count,)))


def assert_uniform(bin_indices, count):
    assert 1e-4 < stats.chisquare(np.bincount(bin_indices.ravel(), minlength=count)).pvalue < 1 - 1e-4


@pytest.mark.parametrize("seed", [0, 1, 2**32 - 1])
def test_bytes_are_uniform_and_independent_of_nearby_words(seed):
    words = draw_words(make_fast_key(jax.random.key(np.uint32(seed))), 2**21)
    for shift in (0, 8, 16, 24):
        byte = (words >> shift & 255).astype(int)
        for lag in (1, 2, 16, 500, 784, 2**16):
            assert_uniform(byte[:-lag] * 256 + byte[lag:], 2**16)


def test_streams_of_derived_keys_are_independent():
    key = make_fast_key(jax.random.key(0))
    keys = [key, jax.random.fold_in(key, 0), jax.random.fold_in(key, 1), *jax.random.split(key), make_fast_key(key)]
    high_bits = [(draw_words(stream_key, 2**18) >> 26).astype(int) for stream_key in keys]
    for index, first in enumerate(high_bits):
        for second in high_bits[:index]:
            assert_uniform(first * 64 + second, 64 * 64)


def test_subkeys_are_distinct_and_their_first_words_are_uniform():
    keys = jax.vmap(derive_subkey, (None, 0))(jax.random.key(3), np.arange(2**19))
    high_bits = np.asarray(jax.vmap(lambda key: jax.random.bits(key, (1,)))(keys) >> 26).astype(int)
    assert_uniform(high_bits[:-1] * 64 + high_bits[1:], 64 * 64)
    assert len(np.unique(np.asarray(jax.random.key_data(keys)).view(np.uint64))) == 2**19


def test_every_key_implementation_is_accepted():
    assert (
        draw_words(make_fast_key(jax.random.PRNGKey(5)), 4) == draw_words(make_fast_key(jax.random.key(5)), 4)
    ).all()
    assert (
        draw_words(make_fast_key(jax.random.key(5, impl="rbg")), 4)
        != draw_words(make_fast_key(jax.random.key(6, impl="rbg")), 4)
    ).all()


def test_permutations_are_valid_and_uniform():
    assert sorted(draw_permutation(make_fast_key(jax.random.key(0)), 1001).tolist()) == list(range(1001))
    orders = jax.vmap(lambda key: draw_permutation(key, 5))(jax.random.split(make_fast_key(jax.random.key(1)), 60_000))
    assert_uniform(np.unique(np.asarray(orders), axis=0, return_inverse=True)[1], 120)
