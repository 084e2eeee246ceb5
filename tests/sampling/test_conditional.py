import itertools

import jax
import jax.numpy as jnp
import numpy as np
import oracles
from numpy.testing import assert_allclose

import hsrbm_jax as hs


def test_chains_sample_free_columns_given_the_clamped_ones():
    model, encoding = oracles.make_random_table_machine(2)
    states, probabilities = oracles.compute_visible_distribution(model)
    row, expected, row_count = states[17], 0, 8000
    for is_free in map(np.array, itertools.product((False, True), repeat=len(encoding.types))):
        weights = probabilities * ((states == row) | is_free[encoding.unit_columns]).all(1)
        expected += np.where(is_free, 0.4, 0.6).prod() * weights @ states / weights.sum()
    sampler = hs.ConditionalCD(steps=8)

    @jax.jit
    def draw_visible(key, batch):
        return sampler.draw(key, model, sampler.init(key, model, batch), hs.mean_field(model, batch)).statistics[0]

    visible = np.asarray(draw_visible(jax.random.key(0), jnp.tile(np.float32(row), (row_count, 1))))
    assert len(visible) == 1.25 * row_count
    assert_allclose(visible[:row_count].mean(0), expected, atol=0.03)
    assert_allclose(visible[row_count:].mean(0), probabilities @ states, atol=0.06)
    assert oracles.frequencies(visible[:500], np.float32(states)).sum() > 0.999  # no site is clamped in part
