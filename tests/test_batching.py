"""Blocked and padded computations equal the direct ones."""

import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.special
from jax.tree_util import Partial
from numpy.testing import assert_allclose, assert_array_equal
from oracles import make_random_machine

import hsrbm_jax as hs
from hsrbm_jax.batching import BlockSize, copy_aligned, map_rows_to_host, sum_row_blocks
from hsrbm_jax.data.scaling import compute_column_ranges, fit_scaling
from hsrbm_jax.placement import put_on_device

KEY = jax.random.key(0)
cpu_only = pytest.mark.skipif(jax.default_backend() != "cpu", reason="only the CPU back end aliases host memory")


def test_padding_does_not_change_training(digits):
    rows, stage = digits[0][:130], hs.Stage(sampler=hs.PCD(), epochs=2)
    model = hs.init_rbm(KEY, rows, 6)

    def train(rows):
        return hs.fit(KEY, model, rows, stage, 20).model.weights[0]

    assert_allclose(train(rows), jax.jit(train)(rows), atol=1e-5)


@pytest.mark.parametrize("row_count", [1, 16, 17, 45])
@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_matrix])
def test_features_in_padded_blocks_match_the_formula(row_count, convert, digits, set_block_elements):
    set_block_elements(32 * 64, "HOST")
    rows, weights = digits[0][:row_count], np.random.default_rng(0).normal(size=(64, 3))
    model = hs.rbm(weights, np.zeros(64), np.ones(3))
    actual = map_rows_to_host(Partial(hs.hidden_means, model), hs.Cases(convert(rows)))
    assert_allclose(actual, scipy.special.expit(rows @ weights + 1), atol=1e-5)


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_blocked_ranges_and_moments_match_numpy(convert, digits, set_block_elements):
    set_block_elements(7 * 64, "HOST")
    rows = (200 * digits[0]).astype(np.uint8)[:, 1:32] + np.arange(31, dtype=np.uint8) % 2
    assert_array_equal(compute_column_ranges(convert(rows)), [rows.min(0), rows.max(0)])
    scaling = fit_scaling(convert(rows), "gaussian")
    assert_allclose([scaling.offset, scaling.scale], [rows.mean(0), rows.std(0)], rtol=1e-6)


def test_device_rows_do_not_alias_the_callers_array(digits):
    rows = copy_aligned(digits[0][:600])
    examples = put_on_device(hs.Cases(rows))
    rows[:] = 0
    assert_array_equal(examples.inputs, digits[0][:600])


def test_block_sums_exclude_padding_rows(set_block_elements):
    set_block_elements(8, "RECONSTRUCTION")
    rows = np.arange(22, dtype=np.float32).reshape(11, 2)

    def sum_block(row_mask, block):
        assert block.shape == (4, 2)
        return row_mask @ (block + 1)

    total = jax.jit(lambda rows: sum_row_blocks(sum_block, [rows], BlockSize.RECONSTRUCTION))(rows)
    assert_array_equal(total, (rows + 1).sum(0))


@cpu_only
def test_an_aligned_copy_is_padded_and_not_copied_again(digits, set_block_elements):
    set_block_elements(7 * 64, "HOST")
    copy = copy_aligned(digits[0][:20].T.copy().T, 32)
    assert_array_equal(copy, np.vstack([digits[0][:20], np.zeros((12, 64))]))
    assert np.shares_memory(jax.device_put(copy), copy)


def test_overlapping_blocks_give_correct_values_and_gradients(set_block_elements):
    rows, model = np.random.default_rng(0).random((1031, 6), np.float32), make_random_machine(6, 5)
    set_block_elements(64, "DEVICE")
    (weights,), (visible, hidden) = jax.device_get((model.weights, [layer.bias for layer in model.layers]))
    means = scipy.special.expit(rows @ weights + hidden)
    assert_allclose(hs.hidden_means(model, rows), means, atol=1e-6)
    assert_allclose(hs.free_energy(model, rows), np.log1p(-means).sum(1) - rows @ visible, atol=1e-3)
    gradient = jax.jit(jax.grad(lambda model: hs.free_energy(model, rows).mean()))(model)
    assert_allclose(gradient.weights[0], -rows.T @ means / len(rows), atol=1e-5)
