import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose
from oracles import make_random_machine

import hsrbm_jax as hs
from hsrbm_jax.training.gradient import compute_contrastive_gradient, compute_penalty_gradient

KEY = jax.random.key(0)
DATA, SAMPLES = np.random.default_rng(0).random((2, 5, 4), np.float32)


def test_gradient_equals_that_of_the_free_energy_difference_for_every_pair_of_unit_types():
    def compute_penalty(activity):
        return jnp.square(activity.means).mean()

    def build_activity(model):
        return hs.Activity(model.compute_input_from_below(1, DATA), model.layers[1], model.weights[0], None, None, KEY)

    def compute_loss(model):
        difference = hs.free_energy(model, DATA).mean() - hs.free_energy(model, SAMPLES).mean()
        return difference + 0.7 * compute_penalty(build_activity(model))

    def compute_gradients(model):
        phases = [(visible, hs.hidden_means(model, visible)) for visible in (DATA, SAMPLES)]
        actual = compute_contrastive_gradient(
            model, *phases, {1: compute_penalty_gradient(compute_penalty, 0.7, build_activity(model))}
        )
        return ravel_pytree(actual)[0], ravel_pytree(jax.grad(compute_loss)(model))[0]

    pairs = itertools.product(("bernoulli", "spin", "gaussian", "categorical", "rectified"), repeat=2)
    pairs = [*pairs, ("categorical", "drelu")]
    models = {pair: make_random_machine((pair[0], 4, 2), (pair[1], 2, 2)) for pair in pairs}
    gradients = jax.jit(lambda models: {pair: compute_gradients(model) for pair, model in models.items()})(models)
    for pair, (actual, expected) in gradients.items():
        assert_allclose(actual, expected, atol=1e-4, rtol=1e-4, err_msg=str(pair))


def test_gradient_of_a_gaussian_top_layer_vanishes_at_the_model_distribution():
    # Without weights the mean field is exact, and the data and the samples have the same distribution.
    model = make_random_machine(4, 2, ("gaussian", 2), scale=0.0)
    data, top = hs.mean_field(model, DATA[:2]).means, model.layers[2]
    two_point_sample = top.bias[None] + np.array([[1.0], [-1.0]]) * np.exp(top.log_variance / 2)[None]
    layers, _ = jax.jit(compute_contrastive_gradient)(model, data, (*data[:2], two_point_sample))
    assert_allclose(layers[2].log_variance, 0, atol=1e-6)
