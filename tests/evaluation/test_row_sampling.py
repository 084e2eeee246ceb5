"""A row's random draw depends on its index, and not on the chunk that holds it."""

import jax
import numpy as np
import pytest
import scipy.sparse
from jax.tree_util import Partial
from numpy.testing import assert_allclose, assert_array_equal
from oracles import make_random_machine

import hsrbm_jax as hs
from hsrbm_jax.batching import iterate_chunks, map_rows, map_rows_to_host, materialize_transform
from hsrbm_jax.evaluation.row_sampling import sample_rows
from hsrbm_jax.random_bits import make_fast_key

KEY = jax.random.key(0)
GREY = np.full((48, 40), 0.5, np.float32)


@pytest.fixture
def set_chunk_rows(set_block_elements):
    def set_rows(row_count):
        set_block_elements(row_count * GREY.shape[1])
        assert len(next(iterate_chunks(hs.Cases(GREY)))) == row_count

    return set_rows


def test_equal_rows_of_a_large_matrix_get_distinct_draws():
    rows = map_rows(Partial(hs.binarize, KEY), hs.Cases(np.full((6000, 784), 0.5, np.float32)))
    assert len({row.tobytes() for row in np.asarray(rows)}) == 6000


def test_binarized_rows_are_the_same_on_every_path(set_chunk_rows):
    expected, transform = np.asarray(hs.binarize(KEY, GREY)), Partial(hs.binarize, KEY)
    set_chunk_rows(16)
    assert_array_equal(map_rows(transform, hs.Cases(GREY)), expected)
    assert_array_equal(map_rows_to_host(transform, hs.Cases(GREY)), expected)
    streamed = materialize_transform(hs.Cases(scipy.sparse.csr_array(GREY)), transform)
    assert_array_equal(map_rows(abs, streamed), expected)
    assert_array_equal(streamed.take(slice(8, None)).take(np.array([30, 2])).values(), expected[[38, 10]])


@pytest.mark.parametrize("name", ["dbn", "pseudo-likelihood"])
def test_stochastic_likelihoods_have_no_period_and_ignore_the_chunk_size(name, set_chunk_rows):
    stack, rows = (make_random_machine(40, 6, scale=0.2), make_random_machine(6, 3)), np.ones_like(GREY)

    def compute_scores():
        if name == "dbn":
            return hs.log_likelihood(KEY, stack, rows).per_case
        return map_rows(Partial(hs.pseudo_log_likelihood, KEY, stack[0]), hs.Cases(rows))

    expected = compute_scores()
    set_chunk_rows(16)
    assert_allclose(compute_scores(), expected, atol=1e-4)
    assert not np.allclose(expected[:16], expected[16:32])


@pytest.mark.parametrize("unit_type", ["gaussian", "categorical"])
def test_selected_rows_equal_those_of_one_draw(unit_type):
    units, inputs, key = hs.make_units(unit_type, 8, 4), np.zeros((9, 8), np.float32), make_fast_key(KEY)
    sample = jax.jit(lambda inputs, indices: sample_rows(units.sample, key, inputs, indices))
    assert_allclose(sample(inputs[:2], np.array([7, 3])), np.asarray(sample(inputs, None))[[7, 3]], atol=1e-6)


def test_draws_do_not_repeat_when_element_positions_exceed_32_bits():
    first, second = sample_rows(jax.random.bernoulli, make_fast_key(KEY), np.full((2, 64), 0.5), np.array([0, 2**26]))
    assert (first != second).any()
