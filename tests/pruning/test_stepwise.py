import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from hsrbm_jax.pruning import stepwise

ROW_COUNT, UNIT_COUNT = 400, 12
ALL_UNITS = np.ones(UNIT_COUNT, bool)
GENERATOR = np.random.default_rng(0)
ACTIVITIES = GENERATOR.normal(size=(ROW_COUNT, UNIT_COUNT)) @ (np.eye(UNIT_COUNT) + 0.2)
KERNEL = GENERATOR.normal(size=(UNIT_COUNT, 3)) * 0.6 ** np.arange(UNIT_COUNT)[::-1, None]
TARGETS = ACTIVITIES @ KERNEL + 0.5 * GENERATOR.normal(size=(ROW_COUNT, 3))


@pytest.fixture
def without_ridge(monkeypatch):
    monkeypatch.setattr(stepwise, "_UNIT_RIDGE", 0.0)
    monkeypatch.setattr(stepwise, "_TARGET_RIDGE", 0.0)


def compute_residual_covariance(targets, units):
    design = np.column_stack([np.ones(ROW_COUNT), ACTIVITIES[:, units]])
    residuals = targets - design @ np.linalg.lstsq(design, targets)[0]
    return residuals.T @ residuals / ROW_COUNT


def select_by_refitting(compute_loss, is_accepted, selected):
    while remaining := [unit for unit in range(UNIT_COUNT) if unit not in selected]:
        best = min(remaining, key=lambda unit: compute_loss([*selected, unit]))
        if not is_accepted(compute_loss(selected), compute_loss([*selected, best]), len(selected)):
            break
        selected = [*selected, best]
    return selected


@pytest.mark.parametrize("cost_factor", [1.0, 8.0])
@pytest.mark.parametrize("has_classes", [False, True])
def test_wilks_selection_equals_refitting_every_subset(without_ridge, has_classes, cost_factor):
    targets = np.eye(3)[TARGETS.argmax(1)] if has_classes else TARGETS
    independent = targets[:, :2] if has_classes else targets
    rank = independent.shape[1]
    expected = select_by_refitting(
        lambda units: np.linalg.slogdet(compute_residual_covariance(independent, units))[1],
        lambda old, new, count: (
            (old - new) * (ROW_COUNT - count - 2 - rank / 2) > cost_factor * rank * np.log(ROW_COUNT)
        ),
        [],
    )
    assert 0 < len(expected) < UNIT_COUNT
    assert stepwise.select_by_wilks_lambda(ACTIVITIES, targets, ALL_UNITS, cost_factor) == expected


def test_variance_selection_equals_refitting_every_subset(without_ridge):
    total = TARGETS.var(0).sum()
    expected = select_by_refitting(
        lambda units: np.trace(compute_residual_covariance(TARGETS, units)),
        lambda old, new, _: old - new > max(1e-3 * total, old * np.log(ROW_COUNT) / ROW_COUNT),
        [0],
    )
    assert 1 < len(expected) < UNIT_COUNT
    assert stepwise.select_by_explained_variance(ACTIVITIES, TARGETS, ALL_UNITS, [0]) == expected


def test_a_large_pool_of_noise_gives_few_units():
    generator = np.random.default_rng(1)
    noise, targets = generator.normal(size=(100, 500)), generator.normal(size=(100, 1))
    assert len(stepwise.select_by_wilks_lambda(noise, targets, np.ones(500, bool), 0.5)) < 8


def test_excluded_units_and_constant_targets_are_not_selected():
    is_candidate = np.arange(UNIT_COUNT) < 6
    assert max(stepwise.select_by_wilks_lambda(ACTIVITIES, TARGETS, is_candidate)) < 6
    assert max(stepwise.select_by_explained_variance(ACTIVITIES, TARGETS, is_candidate)) < 6
    assert stepwise.select_by_wilks_lambda(ACTIVITIES, np.ones((ROW_COUNT, 1)), ALL_UNITS) == []
    assert stepwise.select_by_explained_variance(ACTIVITIES, np.ones((ROW_COUNT, 1)), ALL_UNITS) == []


def test_linear_fit_equals_scikit_learn():
    expected = Ridge(0.01 * ROW_COUNT * ACTIVITIES.var(0).mean()).fit(ACTIVITIES, TARGETS).predict(ACTIVITIES)
    assert_allclose(stepwise.LinearFit.solve(ACTIVITIES, TARGETS).predict_targets(ACTIVITIES), expected, atol=1e-9)
