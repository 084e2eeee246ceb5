import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from oracles import UNIT_PAIRS, compute_total_variation, compute_visible_distribution, make_random_machine

import hsrbm_jax as hs
from hsrbm_jax.random_bits import make_fast_key

KEY = jax.random.key(0)
SAMPLE_COUNT = 20_000
MAX_TOTAL_VARIATION = 0.02  # the sampling error at SAMPLE_COUNT is about 0.01


def build_snapshots(model, snapshot_count=4):
    """Stacks copies of the model with its weights scaled from 0 to 1."""
    steps = [
        model.with_parameters((model.layers, tuple(scale * np.asarray(weights) for weights in model.weights)))
        for scale in np.linspace(0, 1, snapshot_count, dtype=np.float32)
    ]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *steps)


def assert_distribution_matches(samples, model):
    samples, (states, probabilities) = np.asarray(samples), compute_visible_distribution(model)
    if isinstance(model.layers[0], hs.Gaussian):
        assert_allclose(samples.mean(0), probabilities @ states, atol=0.05)
        assert_allclose(np.cov(samples.T), np.cov(states.T, aweights=probabilities, ddof=0), rtol=0.05, atol=0.05)
    else:
        assert compute_total_variation(samples, states, probabilities) < MAX_TOTAL_VARIATION


@pytest.mark.parametrize("layers", [*UNIT_PAIRS.values(), (4, 3, 2)], ids=[*UNIT_PAIRS, "dbm"])
def test_gibbs_chains_reach_the_enumerated_distribution(layers):
    model = make_random_machine(*layers, scale=0.7)
    assert_distribution_matches(hs.gibbs_chain(KEY, model, np.zeros((SAMPLE_COUNT, model.sizes[0])), 30), model)


@pytest.mark.parametrize(("sampler", "layers"), [("pt", (4, 3, 2)), ("pt", UNIT_PAIRS["gaussian"]), ("ptt", (4, 3))])
def test_tempering_reaches_the_enumerated_distribution(sampler, layers):
    model = make_random_machine(*layers, scale=0.7)
    result = hs.sample(KEY, model, SAMPLE_COUNT, 20, sampler=sampler, replicas=3, snapshots=build_snapshots(model))
    assert_distribution_matches(result.visible, model)
    assert ((result.swap_rates > 0.3) & (result.swap_rates < 1)).all()


@pytest.mark.slow
def test_tempering_crosses_a_barrier_that_gibbs_cannot():
    model = hs.rbm(np.full((6, 4), 1.0), hs.Spin(jnp.full(6, 0.05)), hs.Spin(jnp.zeros(4)))
    states, probabilities = compute_visible_distribution(model)
    fractions = {}
    for sampler in ("gibbs", "pt", "ptt"):
        result = hs.sample(
            KEY,
            model,
            steps=300,
            sampler=sampler,
            start=-np.ones((2000, 6)),
            replicas=6,
            snapshots=build_snapshots(model, 6),
        )
        fractions[sampler] = float((np.asarray(result.visible).sum(1) > 0).mean())
    assert fractions["gibbs"] < 0.05
    assert_allclose([fractions["pt"], fractions["ptt"]], probabilities[states.sum(1) > 0].sum(), atol=0.04)


@pytest.mark.optimized
@pytest.mark.parametrize(
    "sampler",
    [hs.CD(30), hs.PCD(), hs.ParallelTempering(replicas=3), hs.TrajectoryTempering(replicas=3)],
    ids=lambda sampler: type(sampler).__name__,
)
def test_training_samplers_draw_from_the_model(sampler):
    model, batch = make_random_machine(4, 3), jnp.zeros((SAMPLE_COUNT, 4))

    @jax.jit
    def draw_statistics(key):
        def run_step(chains, key):
            draw = sampler.draw(key, model, chains, hs.mean_field(model, batch))
            return draw.chains, draw.statistics[0]

        return jax.lax.scan(run_step, sampler.init(key, model, batch), jax.random.split(key, 30 // sampler.steps))[1][
            -1
        ]

    assert_distribution_matches(draw_statistics(make_fast_key(KEY)), model)


@pytest.mark.parametrize("sampler", ["gibbs", "pt"])
def test_clamped_sampling_matches_the_conditional(sampler):
    model = make_random_machine(4, 3)
    states, probabilities = compute_visible_distribution(model)
    conditional = probabilities * (states[:, 0] == 1) * (states[:, 2] == 0)
    clamped = np.tile([1, np.nan, 0, np.nan], (SAMPLE_COUNT, 1))
    result = hs.sample(KEY, model, steps=20, clamped=clamped, sampler=sampler, replicas=3)
    assert compute_total_variation(result.visible, states, conditional / conditional.sum()) < MAX_TOTAL_VARIATION


def test_class_conditional_sampling_matches_enumeration():
    model = make_random_machine(4, 3, 2, ("categorical", 3, 3), scale=1.5, has_labels=True)
    weights, states = oracles.compute_log_weights(model)
    given_class = np.exp(weights[..., 2]).sum((1, 2))
    result = hs.sample(KEY, model, SAMPLE_COUNT, 30, labels=2)
    assert compute_total_variation(result.visible, states[0], given_class / given_class.sum()) < MAX_TOTAL_VARIATION


def test_dbn_samples_and_bound_match_enumeration():
    bottom, top = make_random_machine(4, 3), make_random_machine(3, 2, seed=1)
    weights, (states, _) = oracles.compute_log_weights(bottom)
    probabilities = (np.exp(weights) / np.exp(weights).sum(0)) @ compute_visible_distribution(top)[1]
    assert (
        compute_total_variation(hs.sample(KEY, (bottom, top), SAMPLE_COUNT, 20).visible, states, probabilities)
        < MAX_TOTAL_VARIATION
    )
    posterior = np.exp(weights) / np.exp(weights).sum(1, keepdims=True)
    joint = np.log(np.exp(weights) / np.exp(weights).sum(0) * compute_visible_distribution(top)[1])
    bound = (posterior * (joint - np.log(posterior))).sum(1)
    result = hs.log_likelihood(KEY, (bottom, top), np.repeat(states, 4000, 0))
    assert result.is_bound
    assert_allclose(result.per_case.reshape(16, -1).mean(1), bound, atol=0.06)
    assert (bound <= np.log(probabilities)).all()
