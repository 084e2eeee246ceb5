"""Batch order, row weights and streamed rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracles import make_random_machine, sigmoid

import hsrbm_jax as hs
from hsrbm_jax.batching import iterate_chunks, map_rows
from hsrbm_jax.placement import put_on_device
from hsrbm_jax.training import loop

KEY = jax.random.key(0)


def flatten_tree(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def train_rbm(data, stage, hidden=10, batch_size=100, **options):
    return hs.fit(KEY, hs.init_rbm(KEY, data, hidden, **options), data, stage, batch_size)


@pytest.mark.parametrize(("count", "size", "shape"), [(1001, 100, (11, 100)), (13, 10, (2, 10)), (7, 100, (1, 7))])
def test_every_row_is_in_a_full_batch(count, size, shape):
    rows = np.asarray(loop.shuffle_batches(KEY, count, size))
    assert rows.shape == shape
    assert set(rows.ravel()) == set(range(count))


def test_row_weights_repeat_rows_in_proportion():
    rows = loop.shuffle_batches(KEY, 100, 10, jnp.tile(jnp.array([3.0, 0, 1, 0]), 25))
    assert np.bincount(rows.ravel(), minlength=100).tolist() == [3, 0, 1, 0] * 25


@pytest.mark.slow
def test_row_count_order_and_zero_weights_do_not_reduce_the_likelihood(digits):
    images, labels = (digits[0] > 0.5).astype(np.float32), digits[1]
    stage = hs.Stage(sampler=hs.PCD(), epochs=60)

    def compute_likelihood(data):
        return float(hs.exact_log_likelihood(train_rbm(data, stage).model, images).mean())

    baseline = compute_likelihood(images)
    assert baseline > hs.exact_log_likelihood(hs.init_rbm(KEY, images, 10), images).mean() + 3
    assert compute_likelihood(images[np.argsort(labels)]) > baseline - 0.3
    assert compute_likelihood(np.vstack([images, images[:1]])) > baseline - 0.3
    with_inverted = np.vstack([images, 1 - images])
    assert compute_likelihood(hs.Cases(with_inverted, weights=np.repeat([1.0, 0.0], 1000))) > baseline - 0.3


@pytest.mark.slow
def test_sparse_memory_mapped_and_dense_rows_train_the_same_model(tmp_path, set_block_elements):
    dense = (np.random.default_rng(0).random((200, 5000)) < 0.005).astype(np.float32)
    np.save(tmp_path / "rows.npy", dense)
    set_block_elements(250_000)
    sources = dense, scipy.sparse.csr_array(dense), np.load(tmp_path / "rows.npy", mmap_mode="r")
    models = [train_rbm(source, hs.Stage(epochs=10), batch_size=20).model for source in sources]
    assert hs.hidden_means(models[0], dense).std(0).min() > 0.01
    for model in models[1:]:
        assert_allclose(flatten_tree(model), flatten_tree(models[0]), atol=1e-4)


def test_features_do_not_depend_on_the_chunk_size(digits, set_block_elements):
    model, data = make_random_machine(64, 10, scale=0.2), digits[0][:21]
    expected = sigmoid(data @ np.asarray(model.weights[0]) + np.asarray(model.layers[1].bias))
    examples = hs.Cases(data)
    encoder = jax.tree_util.Partial(hs.encode, (model,))
    for rows in (1, 7, 21):
        set_block_elements(64 * rows)
        assert len(list(iterate_chunks(examples))) == 21 // rows
        assert_allclose(map_rows(encoder, examples), expected, atol=1e-6)
        assert_allclose(
            hs.compute_activity_statistics(examples.append_transform(encoder)).mean_activation,
            expected.mean(),
            atol=1e-6,
        )


def test_large_integers_do_not_wrap():
    assert put_on_device(hs.Cases(np.array([[2**40]]))).values()[0, 0] == 2.0**40
    assert hs.Cases(np.array([[2**40]])).take(slice(None)).values()[0, 0] == 2.0**40
