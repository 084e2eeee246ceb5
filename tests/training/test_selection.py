"""The search of `select_regularization`, on independent models whose likelihood has a closed form."""

import jax
import numpy as np
import pytest

import hsrbm_jax as hs


def select_setting(compute_loss):
    """Runs the search on models whose validation log-likelihood is −0.1 − `compute_loss(l1_decay, epochs)`."""

    def train_model(l1_decay, epochs):
        probability = np.exp(-0.1 - compute_loss(l1_decay, epochs))
        return hs.rbm(np.zeros((1, 1)), [np.log(probability / (1 - probability))], np.zeros(1))

    return hs.select_regularization(jax.random.key(0), train_model, np.ones((2, 1)), 0.01, 10)


@pytest.mark.parametrize(("l1_decay", "epochs"), [(0.01, 10), (0.0016, 30), (0.0625, 90)])
def test_the_optimum_on_the_grid_is_selected(l1_decay, epochs):
    model, best, candidates = select_setting(
        lambda *setting: np.abs(np.log(setting) - np.log([l1_decay, epochs])).sum()
    )
    assert (best.l1_decay, best.epochs) == (l1_decay, epochs)
    assert [best.lower, best.upper] == pytest.approx([-0.1, -0.1], abs=1e-5)
    assert model.layers[0].bias[0] == pytest.approx(-np.log(np.expm1(0.1)), abs=1e-5)
    assert len(set(candidates)) == len(candidates)
    assert max(candidate.epochs for candidate in candidates) == min(3 * epochs, 90)


def test_longer_training_gets_a_stronger_decay():
    best = select_setting(lambda decay, epochs: abs(np.log(decay / 0.01 / 2.5 ** (epochs > 10))) + 10 / epochs).best
    assert (best.l1_decay, best.epochs) == (0.025, 90)


def test_the_search_is_bounded_and_skips_a_candidate_without_a_likelihood():
    assert select_setting(lambda decay, epochs: 100 * decay).best.l1_decay == 0.00064
    assert select_setting(lambda decay, epochs: np.nan if decay < 0.02 else decay).best.l1_decay == 0.025
    with pytest.raises(hs.DivergenceError, match="no candidate"):
        select_setting(lambda decay, epochs: np.nan)
