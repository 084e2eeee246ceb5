import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import hsrbm_jax as hs

KEY = jax.random.key(0)
# Two modes between which a chain moves about once in 60 sweeps. The start favours the one with less weight.
WEIGHTS, VISIBLE_BIAS, HIDDEN_BIAS = np.full((3, 2), 4.5), np.full(3, -4.0), np.full(2, -6.75)
MODEL = hs.rbm(WEIGHTS, VISIBLE_BIAS, HIDDEN_BIAS)
START_MEAN = 0.25


def compute_state_probabilities(means):
    states = np.array(list(itertools.product((0, 1), repeat=means.shape[1])))
    return np.where(states[None], means[:, None], 1 - means[:, None]).prod(2)


@pytest.fixture(scope="module")
def expected_mean():
    """The mean visible state after 15 sweeps and a geometric number more, from the exact transition matrix."""
    visible, hidden = (np.array(list(itertools.product((0, 1), repeat=size))) for size in WEIGHTS.shape)
    up = compute_state_probabilities(expit(visible @ WEIGHTS + HIDDEN_BIAS))
    transitions = up @ compute_state_probabilities(expit(hidden @ WEIGHTS.T + VISIBLE_BIAS))
    start = compute_state_probabilities(np.full((1, 3), START_MEAN))[0]
    stopped = start @ np.linalg.matrix_power(transitions, 16) @ np.linalg.inv(np.eye(8) - 0.98 * transitions) * 0.02
    first, mean, equilibrium = (
        (distribution @ visible).mean()
        for distribution in (start @ transitions, stopped, start @ np.linalg.matrix_power(transitions, 10_000))
    )
    assert first + 0.1 < mean < equilibrium - 0.1
    return mean


@pytest.mark.parametrize(("steps", "chains"), [(1, 200), (3, 10)])
def test_training_chains_have_the_distribution_of_stopped_chains(expected_mean, steps, chains):
    # The columns of the data are equal, which the chains' starts must not inherit.
    batch = np.repeat(np.arange(400)[:, None] < 400 * START_MEAN, 3, axis=1).astype(np.float32)
    sampler = hs.RestartedPCD(steps, chains)

    @jax.jit
    def draw_means(key):
        posterior = hs.mean_field(MODEL, jnp.asarray(batch))

        def draw(state, key):
            result = sampler.draw(key, MODEL, state, posterior)
            assert result.statistics[0].shape == (chains, 3)
            return result.chains, result.statistics[0].mean()

        return jax.lax.scan(draw, sampler.init(key, MODEL, jnp.asarray(batch)), jax.random.split(key, 8000))[1]

    assert np.asarray(draw_means(KEY))[500:].mean() == pytest.approx(expected_mean, abs=0.025)


def test_samples_have_the_distribution_of_stopped_chains(expected_mean):
    base = (hs.Bernoulli(jnp.full(3, np.log(START_MEAN / (1 - START_MEAN)), jnp.float32)), MODEL.layers[1])
    samples = hs.sample(KEY, MODEL, 4000, sampler="rpcd", base=base)
    assert samples.swap_rates is None
    assert np.asarray(samples.visible).mean() == pytest.approx(expected_mean, abs=0.025)
