import jax
import numpy as np
import oracles
import pytest
import scipy.io
from numpy.testing import assert_allclose
from oracles import UNIT_PAIRS, make_random_machine
from scipy.special import logsumexp

import hsrbm_jax as hs
from hsrbm_jax.evaluation import annealing

KEY = jax.random.key(0)
BUDGET = hs.Annealing(chains=400, steps=300)


def enumerate_log_z(model):
    hidden = oracles.enumerate_layer_states(model.layers[1])[0]
    logits = hidden @ np.asarray(model.weights[0], float).T + np.asarray(model.layers[0].bias)
    return logsumexp(hidden @ np.asarray(model.layers[1].bias) + np.logaddexp(0, logits).sum(1))


@pytest.mark.slow
@pytest.mark.parametrize("layers", [*UNIT_PAIRS.values(), (4, 3, 2)], ids=[*UNIT_PAIRS, "dbm"])
def test_forward_and_reverse_ais_match_enumeration(layers):
    model = make_random_machine(*layers, scale=0.7)
    data = hs.gibbs_chain(KEY, model, np.zeros((500, model.sizes[0])), 20)
    result, exact = hs.log_partition(KEY, model, data, BUDGET), oracles.compute_log_partition(model)
    assert not result.exact
    assert result.converged
    assert_allclose([result.log_z, result.reverse_log_z], exact, atol=0.04)
    assert 200 < result.effective_sample_size <= 400


@pytest.mark.optimized
def test_ais_is_accurate_and_unbiased_with_three_temperatures():
    model = make_random_machine(20, 8)
    exact = enumerate_log_z(model)
    assert_allclose(hs.log_partition(KEY, model).log_z, exact, atol=1e-4)
    assert_allclose(hs.log_partition(KEY, model, budget=hs.Annealing(400, 2000)).log_z, exact, atol=0.05)
    coarse = hs.log_partition(KEY, model, budget=hs.Annealing(chains=300_000, steps=3, most_steps=3))
    assert coarse.steps == 3
    assert abs(coarse.log_z - exact) < 3 * coarse.standard_error < 0.3


def test_wide_interval_increases_the_steps_or_is_reported():
    model = make_random_machine(20, 8)
    short = hs.log_partition(KEY, model, budget=hs.Annealing(400, 1, 4, tolerance=0.2))
    assert not short.converged
    assert short.lower < enumerate_log_z(model) < short.upper
    longer = hs.log_partition(KEY, model, budget=hs.Annealing(400, 1, 10_000, tolerance=0.2))
    assert longer.converged
    assert 4 < longer.steps < 10_000


def test_grey_levels_are_rejected_and_binarized_rows_match_enumeration():
    model, grey = make_random_machine(4, 3), np.full((4000, 4), 0.3, np.float32)
    for value in (0.3, 0.5, 2.0, -1.0):
        with pytest.raises(hs.InputError, match="binarise"):
            hs.log_likelihood(KEY, model, np.full((4000, 4), value, np.float32))
    binary = np.asarray(hs.binarize(KEY, grey))
    assert_allclose(binary.mean(), 0.3, atol=0.02)
    assert not np.any(np.asarray(hs.binarize(None, grey)))
    states, probabilities = oracles.compute_visible_distribution(model)
    expected = (binary[:, None] == states[None]).all(-1) @ np.log(probabilities)
    assert_allclose(hs.log_likelihood(KEY, model, binary).per_case, expected, atol=1e-5)


def test_grey_levels_are_quantized_to_adjacent_binomial_states():
    model, grey = make_random_machine(*UNIT_PAIRS["binomial"], scale=0.7), np.tile(np.float32([0.3, 0.75]), (4000, 1))
    with pytest.raises(hs.InputError, match=r"binarize\(key, rows, trials=4\)"):
        hs.log_likelihood(KEY, model, grey)
    with pytest.raises(hs.InputError, match="requires an RBM with Bernoulli or spin visibles"):
        hs.pseudo_log_likelihood(KEY, model, grey)
    quantized = np.asarray(hs.binarize(KEY, grey, trials=4))
    assert np.unique(quantized, axis=0).tolist() == [[0.25, 0.75], [0.5, 0.75]]
    assert_allclose(quantized.mean(0), grey[0], atol=0.005)
    states, probabilities = oracles.compute_visible_distribution(model)
    expected = (quantized[:, None] == states[None]).all(-1) @ np.log(probabilities)
    assert_allclose(hs.log_likelihood(KEY, model, quantized).per_case, expected, atol=1e-4)


@pytest.mark.slow
def test_snapshot_log_partitions_match_enumeration(digits):
    data = (digits[0] > 0.5).astype(np.float32)
    fitted = hs.fit(KEY, hs.init_rbm(KEY, data, 10), data, hs.Stage(sampler=hs.PCD(), epochs=30), snapshots=10)
    stacked = jax.device_get(fitted.snapshots)
    snapshots = [jax.tree.map(lambda leaf, index=index: leaf[index], stacked) for index in range(1, 11)]
    assert (snapshots[-1].weights[0] == fitted.model.weights[0]).all()
    estimates = hs.estimate_snapshot_log_partitions(KEY, fitted.snapshots, 100, 400)
    assert_allclose(estimates.log_z, list(map(enumerate_log_z, snapshots)), atol=0.06)


@pytest.mark.slow
@pytest.mark.optimized
def test_published_model_matches_its_reference_values(shared_data, monkeypatch):
    anneal_chains = annealing.anneal_chains

    def anneal_forward_only(key, model, base, states, steps, reverse=False):
        """The reverse chains take half of the time, and affect neither `log_z` nor `mean`."""
        return anneal_chains(key, model, base, states, 1 if reverse else steps, reverse)

    monkeypatch.setattr(annealing, "anneal_chains", anneal_forward_only)
    model = hs.rbm(**np.load(shared_data / "reference/cd25_500.npz"))
    test = scipy.io.loadmat(shared_data / "reference/randomly_binarized_mnist.mat")["x_tst"].T
    assert_allclose(-hs.free_energy(model, test).mean(), 364.926, atol=0.002)
    result = hs.log_likelihood(KEY, model, test, hs.Annealing(steps=10_000, most_steps=10_000))
    assert_allclose(result.partition.log_z, 451.28, atol=0.3)
    assert_allclose(result.mean, -86.35, atol=0.3)
