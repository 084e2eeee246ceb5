"""A repeated sweep reuses its executable only if the program is identical."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hsrbm_jax as hs
from hsrbm_jax.training import executable_cache

POINTS = hs.grid(rate=[1.0, 2.0])


@pytest.fixture(autouse=True)
def clear_executables(monkeypatch):
    monkeypatch.setattr(executable_cache, "_executables", {})


def scale_rows(point, rows):
    return point["rate"] * rows


def test_a_second_sweep_with_other_values_does_not_compile(compilations):
    def train_weights(point, rows):
        key = jax.random.key(0)
        stage = hs.Stage(optimizer=hs.Optimizer(point["rate"]), epochs=1)
        return hs.fit(key, hs.init_rbm(key, rows, 2), rows, stage, measure=False).model.weights[0]

    rows = np.random.default_rng(0).random((1500, 3), np.float32)  # enough rows for an array of sample indices
    first = hs.sweep(train_weights, hs.grid(rate=[0.1, 0.2]), rows)
    assert compilations
    compilations.clear()
    second = hs.sweep(train_weights, hs.grid(rate=[0.3, 0.1]), rows)
    assert compilations == []
    assert_array_equal(second[1], first[0])
    assert (second[0] != first[0]).all()


@pytest.mark.parametrize("size", [1, 1000], ids=["embedded constant", "hidden argument"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_changed_closure_value_is_used(size, is_nested):
    def add_offset(point):
        def add(rate):
            return rate + offset

        return (jax.jit(add) if is_nested else add)(point["rate"])

    for value in (0, 5):
        offset = np.full(size, value, np.float32)
        assert_array_equal(hs.sweep(add_offset, POINTS), [offset + 1, offset + 2])


def test_changed_closure_keys_are_used():
    for seed in (0, 1):
        keys = jax.random.wrap_key_data(np.full((200, 2), seed, np.uint32))
        results = hs.sweep(lambda point, keys=keys: point["rate"] * jax.random.key_data(keys), POINTS)
        assert_array_equal(results[1], 2 * seed)


def test_a_changed_host_callback_is_used():
    for factor in (2, 3):

        def call_host(point, factor=factor):
            return jax.pure_callback(lambda rate: factor * rate, jax.ShapeDtypeStruct((), np.float32), point["rate"])

        assert hs.sweep(call_host, POINTS) == [factor, 2 * factor]


def test_programs_that_differ_only_in_the_used_argument_or_the_result_names_are_distinct():
    values = np.float32(10), np.float32(20)
    for index, name in ((0, "a"), (1, "a"), (1, "b")):
        results = hs.sweep(lambda point, *rows, i=index, n=name: {n: point["rate"] * rows[i]}, POINTS, *values)
        assert results == [{name: values[index]}, {name: 2 * values[index]}]


def test_the_least_recently_used_executable_is_evicted(monkeypatch, compilations):
    monkeypatch.setattr(executable_cache, "_MAX_EXECUTABLE_COUNT", 2)
    is_compiled = []
    for size in (1, 2, 1, 3, 1, 2):
        compilations.clear()
        hs.sweep(scale_rows, POINTS, np.ones(size, np.float32))
        is_compiled.append(bool(compilations))
    assert is_compiled == [True, True, False, True, False, True]
