import operator
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hsrbm_jax as hs
from hsrbm_jax import dispatch, trace_cache
from hsrbm_jax.random_bits import make_fast_key


@pytest.fixture
def enable_cache(tmp_path, monkeypatch):
    # The key includes this option, which conftest.py otherwise changes at the test's first compilation.
    jax.config.update("jax_disable_most_optimizations", True)
    monkeypatch.setattr(jax, "device_count", lambda: 1)
    return lambda: monkeypatch.setattr(dispatch, "_trace_cache", trace_cache.TraceCache(tmp_path))


@pytest.fixture
def call_in_new_process(enable_cache):
    """Returns a function's result without the in-memory caches, and whether the call traced the function."""

    def call(*args, **kwargs):
        traces = []

        def draw_product(key, matrix, factor=1, transform=jnp.negative):
            traces.append(None)
            return {"product": transform(factor * matrix @ jax.random.uniform(key, (matrix.shape[1],)))}

        enable_cache()
        result = dispatch.jit_with_trace_cache(draw_product, static_argnames=("factor", "transform"))(*args, **kwargs)
        return np.asarray(result["product"]), bool(traces)

    return call


KEY, MATRIX = make_fast_key(jax.random.key(0)), np.eye(2, dtype=np.float32)


def test_a_stored_program_takes_new_values_without_tracing(call_in_new_process):
    assert call_in_new_process(KEY, MATRIX)[1]
    other_key = jax.random.fold_in(KEY, 1)
    product, is_traced = call_in_new_process(other_key, 3 * MATRIX)
    assert not is_traced
    np.testing.assert_array_equal(product, -3 * jax.random.uniform(other_key, (2,)))


def test_anything_that_changes_the_program_is_traced(call_in_new_process, monkeypatch):
    call_in_new_process(KEY, MATRIX, factor=1)
    assert call_in_new_process(KEY, MATRIX, factor=2)[1]
    assert call_in_new_process(KEY, MATRIX[:1], factor=1)[1]
    assert call_in_new_process(jax.random.key(0), MATRIX, factor=1)[1]
    with jax.default_matmul_precision("highest"):
        assert call_in_new_process(KEY, MATRIX, factor=1)[1]
    assert not call_in_new_process(KEY, MATRIX, factor=1)[1]
    monkeypatch.setattr(trace_cache, "__file__", __file__)  # other source files
    assert call_in_new_process(KEY, MATRIX, factor=1)[1]


def test_code_outside_the_versioned_packages_is_never_stored(call_in_new_process, tmp_path):
    for transform in (lambda values: values, operator.pos):
        assert call_in_new_process(KEY, MATRIX, transform=transform)[1]
    assert not list(tmp_path.iterdir())


def test_truncated_entries_are_replaced_and_old_ones_evicted(call_in_new_process, tmp_path):
    expected = call_in_new_process(KEY, MATRIX)[0]
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    with (tmp_path / "old.trace").open("wb") as file:
        file.truncate(trace_cache._MAX_BYTES)
    os.utime(tmp_path / "old.trace", (0, 0))
    np.testing.assert_array_equal(call_in_new_process(KEY, MATRIX)[0], expected)
    assert not call_in_new_process(KEY, MATRIX)[1]
    assert list(tmp_path.iterdir()) == [entry]


def test_training_gives_the_same_bits_through_the_cache(enable_cache, tmp_path):
    def train():
        return hs.fit(KEY, hs.init_rbm(KEY, MATRIX, 3), MATRIX, hs.Stage(epochs=2), measure=False).model

    expected = train()
    enable_cache()
    jax.tree.map(np.testing.assert_array_equal, train(), expected)
    assert any("_scan_epochs" in path.name for path in tmp_path.iterdir())
