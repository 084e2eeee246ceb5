"""Trace detection, compilation caching, and the programs that are lowered for accelerators."""

import functools
import re
import runpy

import jax
import numpy as np
import pytest
from oracles import make_random_machine

import hsrbm_jax as hs
from hsrbm_jax import dispatch
from hsrbm_jax.dispatch import is_eager

KEY = jax.random.key(0)
ROWS = np.eye(6, dtype=np.float32)


def run_sweep(model, epochs):
    def train(learning_rate):
        return hs.fit(KEY, model, ROWS, hs.hybrid_recipe(epochs, learning_rate), 2).model.weights

    return jax.vmap(train)(np.array([0.01, 0.02], np.float32))


def run_tempering(model, epochs):
    return hs.fit(KEY, model, ROWS, hs.Stage(sampler=hs.ParallelTempering(), epochs=epochs)).model.weights


def run_finetuning(model, epochs):
    examples = hs.Cases(ROWS, np.arange(6) % 2)
    return hs.finetune(KEY, hs.unroll(model, 2), examples, hs.FineTuning(epochs=epochs), 2).network.kernels


def run_gibbs(model, epochs):
    return hs.gibbs_chain(KEY, model, ROWS, epochs)


MEASURES = {
    "AIS": lambda model: hs.log_partition(KEY, model, budget=hs.Annealing(4, 10, 10)).log_z,
    "free energy": lambda model: hs.free_energy(model, ROWS),
    "features": lambda model: hs.encode(model, ROWS),
    "predictions": lambda model: hs.predict(hs.unroll(model, 2), ROWS),
    "similarity": lambda model: hs.similarity(model.weights[0]),
}


def lower_for_accelerators(function):
    """Returns the StableHLO text. `jax.export` rejects host callbacks."""
    leaves, structure = jax.tree.flatten(make_random_machine(6, 5))
    flat_function = jax.jit(lambda *leaves: jax.tree.leaves(function(structure.unflatten(leaves))))
    return jax.export.export(flat_function, platforms=("cuda", "tpu"))(*leaves).mlir_module()


def test_only_an_untransformed_call_is_eager():
    results = []

    def record(value):
        results.append(is_eager())
        return value

    for call in (record, jax.jit(record), jax.grad(record), lambda value: jax.vmap(record)(np.array([value]))):
        call(1.0)
    assert results == [True, False, False, False]


def test_trace_detection_works_when_first_imported_under_jit():
    namespace = {}

    def import_dispatch():
        namespace.update(runpy.run_path(dispatch.__file__))
        assert not namespace["is_eager"]()

    jax.jit(import_dispatch)()
    assert namespace["is_eager"]()


def test_only_the_first_eager_call_compiles(compilations):
    # No other test uses these shapes, so the first calls miss the in-memory cache.
    dbm, rows = make_random_machine(19, 11, 4), np.ones((3, 19), np.float32)
    for call in (
        lambda: hs.mean_field(dbm, rows),
        lambda: hs.variational_free_energy(dbm, rows),
        lambda: hs.predict(hs.unroll(dbm, 2), rows),
        lambda: hs.SimilarityGroups()(KEY, dbm.weights[0]),
    ):
        for is_first_call in (True, False):
            compilations.clear()
            call()
            assert bool(compilations) == is_first_call


@pytest.mark.parametrize("run_loop", [run_sweep, run_tempering, run_finetuning, run_gibbs])
def test_lowered_program_size_is_independent_of_the_iteration_count(run_loop):
    short, long = (lower_for_accelerators(functools.partial(run_loop, epochs=epochs)) for epochs in (4, 12))
    assert short != long
    # Unrolling would add at least one operation for each of the 8 extra iterations.
    assert abs(long.count("stablehlo.") - short.count("stablehlo.")) < 8


@pytest.mark.parametrize("name", MEASURES)
def test_measures_use_highest_matmul_precision(name):
    products = re.findall(r"stablehlo\.dot_general.*", lower_for_accelerators(MEASURES[name]))
    assert products
    assert [product for product in products if "HIGHEST" not in product] == []
