"""A one-dimensional convolution against the equivalent dense machine."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose
from oracles import make_random_machine

import hsrbm_jax as hs
from hsrbm_jax.models.couplings import Coupling, Dense
from hsrbm_jax.models.machine import require_dense
from hsrbm_jax.random_bits import make_fast_key
from hsrbm_jax.sampling import replicas
from hsrbm_jax.training.gradient import PenaltyGradient, centre_gradient, compute_contrastive_gradient, uncentre_updates

KEY = make_fast_key(jax.random.key(0))
SIZES = (6, 4, 2)
RNG = np.random.default_rng(0)
DATA, SAMPLES = (tuple(RNG.random((5, size), np.float32) for size in SIZES) for _ in range(2))
OFFSETS = tuple(RNG.random(size, np.float32) for size in SIZES)
# Rank 1 would be mistaken for a bias, and rank 3 for a matrix with a replica axis.
KERNELS = RNG.normal(size=3).astype(np.float32), RNG.normal(size=(3, 1, 1)).astype(np.float32)
BASES = [np.stack([np.eye(size, size - 2, -offset, np.float32) for offset in range(3)]) for size in SIZES[:-1]]


@dataclasses.dataclass(frozen=True)
class Convolution(Coupling):
    input_size: int

    def get_lower_size(self, weights):
        return self.input_size

    def project_up(self, weights, below):
        return sum(weights.ravel()[offset] * below[:, offset : offset + self.input_size - 2] for offset in range(3))


def expand_kernels(kernels):
    return tuple((kernel.reshape(3, 1, 1) * basis).sum(0) for kernel, basis in zip(kernels, BASES))


def sum_tied_entries(matrices):
    return tuple((matrix[None] * basis).sum((1, 2)) for matrix, basis in zip(matrices, BASES))


def build_machines(*layers):
    dense = dataclasses.replace(make_random_machine(*layers), weights=expand_kernels(KERNELS))
    return dataclasses.replace(dense, weights=KERNELS, couplings=(Convolution(6), Convolution(4))), dense


MODEL, DENSE_MODEL = build_machines(*SIZES)
SCALED_MODELS = build_machines(("gaussian", 6), ("gaussian", 4), 2)


def assert_trees_close(actual, expected):
    assert_allclose(ravel_pytree(actual)[0], ravel_pytree(expected)[0], atol=1e-5, rtol=1e-5)


def test_inputs_energy_filters_and_unrolled_network_equal_the_dense_ones():
    @jax.jit
    def evaluate_model(model):
        inputs = [model.compute_layer_input(index, DATA) for index in range(3)]
        return (
            inputs,
            hs.energy(model, DATA),
            model.get_filters(1),
            hs.compute_activations(hs.unroll(model, 2), DATA[0]),
        )

    assert_trees_close(*map(evaluate_model, SCALED_MODELS))


@pytest.mark.parametrize("models", [(MODEL, DENSE_MODEL), SCALED_MODELS], ids=["bernoulli", "gaussian"])
def test_centred_gradient_is_the_dense_gradient_summed_over_tied_entries(models):
    @jax.jit
    def compute_gradients(model):
        penalty = {1: PenaltyGradient(SAMPLES[1], model.layers[1], jnp.zeros_like(model.weights[0]))}
        gradient = compute_contrastive_gradient(model, DATA, SAMPLES, penalty)
        return gradient, centre_gradient(gradient, OFFSETS, penalty, model.couplings)

    for actual, (layers, matrices) in zip(*map(compute_gradients, models)):
        assert [gradient.shape for gradient in actual[1]] == [kernel.shape for kernel in KERNELS]
        assert_trees_close(actual, (layers, sum_tied_entries(matrices)))


def test_uncentring_gives_the_dense_bias_updates():
    actual, expected = (jax.jit(uncentre_updates)(model, model.parameters, OFFSETS)[0] for model in SCALED_MODELS)
    assert_trees_close(actual, expected)


def test_decay_mask_decays_weights_of_any_rank_and_no_bias():
    optimizer = hs.Optimizer(0.1, optax.sgd, schedule=hs.SCHEDULES["constant"], weight_decay=0.5)
    parameters, gradient = MODEL.parameters, jax.tree.map(np.zeros_like, MODEL.parameters)
    updates, _ = jax.jit(
        lambda: optimizer.update(gradient, optimizer.init(parameters), parameters, 0, MODEL.decay_mask)
    )()
    assert_trees_close(updates, (gradient[0], [-0.05 * kernel for kernel in KERNELS]))


@pytest.mark.parametrize(
    "sampler", [hs.ParallelTempering(replicas=2), hs.TrajectoryTempering(replicas=2)], ids=["pt", "ptt"]
)
def test_tempering_equals_that_of_the_dense_machine(sampler):
    @jax.jit
    def draw_statistics(model):
        draw = sampler.draw(KEY, model, sampler.init(KEY, model, jnp.asarray(DATA[0])), None)
        return draw.statistics, draw.chains.states, draw.metrics

    assert_trees_close(draw_statistics(MODEL), draw_statistics(DENSE_MODEL))


def test_derived_machines_retain_their_couplings():
    labelled = hs.attach_labels(MODEL, 3)
    assert labelled.couplings == (*MODEL.couplings, Dense())
    assert labelled.remove_label_layer().couplings == MODEL.couplings
    assert replicas.zero_weights(replicas.build_independent_model(MODEL)).couplings == MODEL.couplings
    bottom = hs.Machine(MODEL.layers[:2], KERNELS[:1], couplings=MODEL.couplings[:1])
    assert hs.compose_dbm((bottom, make_random_machine(4, 2))).couplings == (Convolution(6), Dense())
    assert hs.compose_dbm((make_random_machine(6, 4), make_random_machine(4, 2))).couplings is None


def test_require_dense_names_the_operation_and_the_coupling():
    require_dense(dataclasses.replace(DENSE_MODEL, couplings=(Dense(), Dense())), "pruning")
    with pytest.raises(hs.InputError, match=r"pruning requires dense weights, but couplings\[0\] is Convolution"):
        require_dense(MODEL, "pruning")


def test_a_training_step_decays_kernels_of_any_rank():
    def train_model(weight_decay):
        optimizer = hs.Optimizer(0.1, optax.sgd, schedule=hs.SCHEDULES["constant"], weight_decay=weight_decay)
        stage = hs.Stage(hs.GroupNorm(), 0.1, grouping=hs.FixedGroups(2), optimizer=optimizer, centred=True, epochs=1)
        return hs.fit(KEY, MODEL, DATA[0], stage, batch_size=5, snapshots=1).model.weights

    differences = jax.tree.map(np.subtract, train_model(0.5), train_model(0.0))
    assert_trees_close(differences, [-0.05 * kernel for kernel in KERNELS])
