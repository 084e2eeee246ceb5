import dataclasses

import jax
import numpy as np
import pytest

import hsrbm_jax as hs
from hsrbm_jax.training import adaptive_width
from hsrbm_jax.training.fit import Fitted
from hsrbm_jax.training.width_criterion import WidthCriterion

KEY = jax.random.key(0)
GENERATOR = np.random.default_rng(0)
FACTORS = GENERATOR.integers(2, size=(300, 5))
ROWS = FACTORS.repeat(4, 1).astype(np.float32)
DETECTORS = 2 * np.eye(5).repeat(4, 0)


def build_rbm(filters):
    return hs.rbm(filters, np.zeros(20), -filters.sum(0) / 2)


def fit_detectors(key, model, examples, recipe, name, snapshots=0, diverged=False):
    """Replaces training: the units become detectors of the five factors, cyclically."""
    filters = DETECTORS[:, np.arange(model.sizes[1]) % 5]
    return Fitted(build_rbm(filters), (), {"diverged": np.array([diverged])}, None, None)


def search_width(start, fit_model):
    plan, model = hs.LayerPlan(start, hs.Stage()), build_rbm(np.ones((20, start)))
    return adaptive_width.fit_adaptive_width(
        KEY, model, hs.Cases(ROWS), plan.recipe, build_units=plan.build_initial_units, fit_model=fit_model
    )


@pytest.mark.parametrize(("start", "expected_widths"), [(2, [2, 16, 16, 16, 16, 5]), (40, [40, 16, 16, 16, 5])])
def test_narrow_and_wide_starts_end_at_the_number_of_factors(start, expected_widths):
    history = search_width(start, fit_detectors).history
    assert history["width"].tolist() == expected_widths
    assert history["validation_score"][0] == pytest.approx(min(start / 5, 1), abs=0.05)
    assert history["validation_score"][-1] > 0.99


@pytest.mark.parametrize(("copies", "for_finetuning", "epochs"), [(1, False, 2), (40, True, 2), (40, False, 10)])
def test_fixed_features_of_many_rows_get_the_whole_recipe(copies, for_finetuning, epochs):
    recipes, plan = [], hs.LayerPlan(16, (hs.Stage(epochs=10),))

    def record_recipe(key, model, examples, recipe, **options):
        recipes.append(recipe)
        return fit_detectors(key, model, examples, recipe, **options)

    options = {"build_units": plan.build_initial_units, "fit_model": record_recipe, "for_finetuning": for_finetuning}
    examples = hs.Cases(np.tile(ROWS, (copies, 1)))
    adaptive_width.fit_adaptive_width(KEY, build_rbm(np.ones((20, 16))), examples, plan.recipe, **options)
    assert [stage.epochs for stage in recipes[-1]] == [epochs]


def test_a_diverged_round_ends_the_search():
    history = search_width(2, lambda *arguments, name: fit_detectors(*arguments, name, diverged=True)).history
    assert (history["width"].tolist(), history["diverged"].tolist()) == ([2], [True])


def test_idle_units_are_replaced_by_units_on_the_residual():
    model = build_rbm(np.column_stack([DETECTORS[:, :4], DETECTORS[:, :4] @ np.full((4, 4), 1e-3)]))
    criterion = WidthCriterion(hs.Cases(ROWS), None, for_finetuning=False)
    selection = criterion.select_units(model)
    assert sorted(selection.selected) == [0, 1, 2, 3]
    build_units = hs.LayerPlan(8, hs.Stage()).build_initial_units
    filters = np.asarray(adaptive_width._resize_layer(KEY, model, selection, 8, criterion, build_units).weights[0])
    assert np.all(np.abs(DETECTORS[:, 4] @ filters[:, 4:]) / np.linalg.norm(filters[:, 4:], axis=0) > 0.9 * 4)


@pytest.mark.parametrize("has_classes", [True, False])
def test_labelled_rows_add_a_unit_that_the_inputs_do_not_need(has_classes):
    rows = ROWS * np.where(np.arange(20) < 16, 1, 0.01).astype(np.float32)
    model = hs.rbm(DETECTORS * [1, 1, 1, 1, 100], np.zeros(20), np.full(5, -4))
    is_labelled = np.arange(300) < 100
    targets = np.where(is_labelled, FACTORS[:, 4], -1 if has_classes else np.nan)
    examples = hs.Cases(rows, targets if has_classes else targets[:, None])
    assert sorted(WidthCriterion(hs.Cases(rows), None, False).select_units(model).selected) == [0, 1, 2, 3]
    criterion = WidthCriterion(examples, None, False)
    assert criterion.select_units(model).selected[0] == 4
    assert criterion.score_units(model, [4]) > 0.99
    inverted = hs.Cases(rows, 1 - (FACTORS[:, 4] if has_classes else FACTORS[:, 4:]))
    assert WidthCriterion(examples, inverted, False).score_units(model, [4]) <= 0


def test_defaults_do_not_depend_on_the_start():
    narrow, wide = (hs.plan_layer(np.zeros((10, 784)), size, adapt_width=True) for size in (25, 1600))
    assert dataclasses.replace(narrow, size=1600) == wide


def test_invalid_arguments_are_rejected():
    layers = [hs.LayerPlan(2, hs.Stage())]
    with pytest.raises(hs.InputError, match="under jit"):
        jax.jit(lambda key: hs.pretrain(key, ROWS, layers, adapt_width=True))(KEY)
    with pytest.raises(hs.InputError, match="validation has 3 columns"):
        hs.pretrain(KEY, ROWS, layers, adapt_width=True, validation=ROWS[:, :3])
    with pytest.raises(hs.InputError, match="real target as a column"):
        hs.pretrain(KEY, hs.Cases(ROWS, np.linspace(0, 1, 300)), layers, adapt_width=True)
    with pytest.raises(hs.InputError, match="no epochs"):
        hs.pretrain(KEY, ROWS, [hs.LayerPlan(2, hs.Stage(epochs=0))], adapt_width=True)
