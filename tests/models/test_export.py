"""Row-wise functions export with a symbolic row count."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import make_random_machine

import hsrbm_jax as hs

KEY = jax.random.key(0)
RBM = make_random_machine(("categorical", 6, 3), ("rectified", 4))
DBN = make_random_machine(("gaussian", 6), 4), make_random_machine(4, ("spin", 2))
DBM = make_random_machine(6, 4, 3, ("categorical", 2, 2), has_labels=True)
NETWORK = hs.unroll(DBM, 2)

FUNCTIONS = {
    "rbm": lambda rows: (
        hs.encode(RBM, rows),
        hs.hidden_means(RBM, rows),
        hs.visible_means(RBM, rows[:, :4]),
        hs.reconstruct(RBM, rows),
        hs.compute_reconstruction_error(RBM, rows),
        hs.free_energy(RBM, rows),
        hs.energy(RBM, (rows, rows[:, :4])),
        hs.compute_hoyer_sparseness(rows),
    ),
    "dbn": lambda rows: (hs.encode(DBN, rows), hs.decode(DBN, rows[:, :2])),
    "dbm": lambda rows: (
        hs.encode(DBM, rows),
        hs.mean_field(DBM, rows, rows[:, 0].astype(np.int32)).means,
        hs.variational_free_energy(DBM, rows),
    ),
    "network": lambda rows: (hs.predict(NETWORK, rows), hs.compute_activations(NETWORK, rows)),
    "gibbs": lambda rows: hs.gibbs_chain(KEY, RBM, rows, 2),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_exported_function_equals_the_original_at_any_row_count(name):
    function, rows = jax.jit(FUNCTIONS[name]), np.random.default_rng(0).random((7, 6), np.float32)
    exported = jax.export.export(function)(jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 6"), np.float32))
    expected = jax.tree.leaves(function(rows))
    for row_count in (1, 7):
        for actual, full in zip(jax.tree.leaves(exported.call(rows[:row_count])), expected, strict=True):
            assert_allclose(actual, np.asarray(full)[:row_count], atol=1e-5)
