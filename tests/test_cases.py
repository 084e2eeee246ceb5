import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hsrbm_jax as hs
from hsrbm_jax.cases import as_cases
from hsrbm_jax.subsampling import draw_statistics_sample, subsample_rows

ROWS = np.eye(4, dtype=np.float32)


@pytest.mark.parametrize(
    "weights",
    [[0, 0, 0, 0], [1, np.nan, 1, 1], [1, -1, 1, 1], [1, np.inf, 1, 1], [1e39] * 4, [1e-50] * 4, [[1]] * 4],
)
def test_fit_rejects_invalid_weights(weights):
    model = hs.rbm(np.zeros((4, 2)), np.zeros(4), np.zeros(2))
    with pytest.raises(hs.InputError, match="weights"):
        hs.fit(jax.random.key(0), model, hs.Cases(ROWS, weights=np.array(weights)), hs.Stage())


def test_zero_weights_drop_only_their_rows_and_traced_weights_are_accepted():
    def draw_rows(weights):
        return subsample_rows(as_cases(hs.Cases(ROWS, weights=weights)), 4).inputs

    for function in (draw_rows, jax.jit(draw_rows)):
        assert_array_equal(function(np.float32([0, 1, 0, 1])), ROWS[[1, 1, 3, 3]])


def test_initial_bias_matches_the_frequency_of_sorted_rows():
    model = hs.init_rbm(jax.random.key(0), np.repeat([0.0, 1.0], 300)[:, None], 2)
    assert_allclose(model.layers[0].bias, 0, atol=1e-6)


@pytest.mark.parametrize("row_count", [3, 512, 600, 768, 1023])
def test_statistics_sample_has_every_row_and_is_unbiased_for_periodic_rows(row_count):
    indices = draw_statistics_sample(hs.Cases(np.c_[:row_count]), 10_000).inputs[:, 0].astype(int)
    assert set(indices) == set(range(row_count))
    assert indices.mean() == pytest.approx((row_count - 1) / 2, abs=0.5)
    if row_count > 3:
        assert_allclose(np.bincount(indices % 3) / len(indices), 1 / 3, atol=0.03)
