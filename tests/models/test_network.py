import jax
import numpy as np
from numpy.testing import assert_allclose
from oracles import make_random_machine

import hsrbm_jax as hs

ROWS = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)


def test_an_unrolled_dbm_with_a_gaussian_top_layer_has_its_mean_field():
    model = make_random_machine(3, 4, ("gaussian", 2), scale=0.4)
    assert_allclose(
        hs.compute_activations(hs.unroll(model, 2), ROWS)[0], hs.mean_field(model, ROWS).means[1], atol=1e-4
    )


def test_the_unrolled_head_over_gaussian_units_is_the_label_conditional():
    model = make_random_machine(3, ("gaussian", 4), ("categorical", 2, 2), has_labels=True)
    hidden, weights = np.asarray(hs.hidden_means(model, ROWS)), np.asarray(model.weights[1])
    expected = hidden / np.exp(np.asarray(model.layers[1].log_variance)) @ weights + np.asarray(model.layers[2].bias)
    assert_allclose(hs.compute_activations(hs.unroll(model, 2), ROWS)[-1], expected, atol=1e-4)


def test_network_decay_mask_selects_the_kernels():
    network = hs.unroll(make_random_machine(3, ("gaussian", 4), ("categorical", 2, 2), has_labels=True), 2)
    mask = jax.tree.broadcast(network.decay_mask, network.parameters)
    assert jax.tree.leaves(mask) == [leaf.ndim == 2 for leaf in jax.tree.leaves(network.parameters)]
