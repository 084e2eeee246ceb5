"""Trains one RBM while it adapts the number of hidden units.

Each round trains a pool of candidate units, selects those that pay their cost, and resizes the pool in proportion to
their number. After the last round, the selected units become the layer. A round is an ordinary phase, and
the decisions between rounds are deterministic, so a `Loop` with checkpoints resumes exactly.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from hsrbm_jax.cases import Cases
from hsrbm_jax.dispatch import is_eager
from hsrbm_jax.errors import InputError
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.missing import append_filling
from hsrbm_jax.models.units import Units
from hsrbm_jax.numerics import ceil_divide, round_up_to_power_of_two
from hsrbm_jax.random_bits import derive_subkey
from hsrbm_jax.subsampling import STATISTICS_ROW_COUNT
from hsrbm_jax.training import resizing
from hsrbm_jax.training.fit import Fitted, concatenate_histories, fit
from hsrbm_jax.training.loop import Metrics
from hsrbm_jax.training.recipes import Recipe, Stage
from hsrbm_jax.training.width_criterion import UnitSelection, WidthCriterion

WIDTH_HISTORY_KEYS = ("width", "validation_score")
NOMINAL_LAYER_SIZE = 256
"""The size from which an adaptive layer's defaults are derived, so that they do not depend on its starting width."""
FINAL_RATE_FACTOR = 0.25
"""Scales the rate of selected units. At the full rate, they drift from the features for which they were selected."""

_MIN_POOL_SIZE = 16
_MAX_POOL_SIZE = 4096
_MIN_POOL_RATIO = 2
_SATURATED_FRACTION = 0.75
# Longer training gives more useful units, so every start gets the same number of rounds with a large enough pool.
_ROUND_COUNT = 4


def _choose_pool_size(selected_count: int, is_saturated: bool) -> int:
    """2ᵏ or 3 × 2ᵏ, at least `_MIN_POOL_RATIO` × `selected_count`. Sizes then recur, and few are compiled.

    A larger pool has more useful units, so coarser sizes would make the final width depend on the first pool.
    """
    min_size = max(_MIN_POOL_RATIO * selected_count * (2 if is_saturated else 1), _MIN_POOL_SIZE)
    size = round_up_to_power_of_two(min_size)
    return min(size * 3 // 4 if size * 3 // 4 >= min_size else size, _MAX_POOL_SIZE)


def _resize_layer(
    key: PRNGKeyArray,
    model: Machine,
    selection: UnitSelection,
    size: int,
    criterion: WidthCriterion,
    build_units: Callable[[int], Units],
) -> Machine:
    """`size` units: the selected ones, then other usable ones, then new ones on the residual."""
    others = np.setdiff1d(np.flatnonzero(selection.is_usable), selection.selected)
    kept = np.isin(np.arange(model.sizes[1]), [*selection.selected, *others][:size])
    resized = resizing.merge_units(model, selection.representatives, kept)
    if new_count := size - int(kept.sum()):
        generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        residuals = criterion.rank_residuals(model, selection.selected)
        resized = resizing.append_units(generator, resized, build_units(new_count), criterion.inputs, residuals)
    return jax.device_put(resizing.match_mean_inputs(resized, model, criterion.inputs))


def _split_recipe(recipe: Recipe | Stage) -> tuple[Stage, Recipe]:
    """The stage of each round, which is the recipe's first, and the stages that train the selected units."""
    stages = [stage for stage in ((recipe,) if isinstance(recipe, Stage) else recipe) if stage.epochs]
    if not stages:
        raise InputError("the recipe has no epochs")
    epochs = ceil_divide(sum(stage.epochs for stage in stages), _ROUND_COUNT + 1)
    final_stages = stages[1:] or stages

    def shorten_stage(stage: Stage) -> Stage:
        rate = FINAL_RATE_FACTOR * stage.optimizer.learning_rate
        optimizer = dataclasses.replace(stage.optimizer, learning_rate=rate)
        share = ceil_divide(epochs * stage.epochs, sum(each.epochs for each in final_stages))
        return dataclasses.replace(stage, optimizer=optimizer, epochs=share)

    return dataclasses.replace(stages[0], epochs=epochs), tuple(map(shorten_stage, final_stages))


def _extend_history(fitted: Fitted, score: float) -> Metrics:
    epoch_count = len(fitted.history["diverged"])
    columns = np.full(epoch_count, fitted.model.sizes[1]), np.append(np.full(epoch_count - 1, np.nan), score)
    return fitted.history | dict(zip(WIDTH_HISTORY_KEYS, jax.device_put(columns)))


def _has_diverged(fitted: Fitted) -> bool:
    return bool(np.any(np.asarray(fitted.history["diverged"])))


def fit_adaptive_width(
    key: PRNGKeyArray,
    model: Machine,
    examples: Cases,
    recipe: Recipe | Stage,
    *,
    build_units: Callable[[int], Units],
    validation: Cases | None = None,
    for_finetuning: bool = False,
    fit_model: Callable[..., Fitted] = fit,
    snapshots: int = 0,
    name: str = "rbm",
) -> Fitted:
    """Like `fit_model`, but the hidden layer of `model` is only the first pool. A round that diverges is the last."""
    if not is_eager():
        raise InputError("adapt_width changes shapes, so it cannot be used under jit, vmap or another transformation")
    round_stage, short_recipe = _split_recipe(recipe)
    # With more rows than the selection reads, fixed features gain more from the whole recipe than they lose by drift.
    final_recipe = recipe if len(examples) > STATISTICS_ROW_COUNT and not for_finetuning else short_recipe
    histories, remaining_rounds = list[Metrics](), _ROUND_COUNT
    for index in itertools.count(1):
        round_key = derive_subkey(key, index)
        fitted = fit_model(derive_subkey(round_key, 0), model, examples, round_stage, name=f"{name} round {index}")
        if _has_diverged(fitted):
            break
        if index == 1:  # the criterion needs complete rows, so the first round's model infers any missing values
            held_out = validation and append_filling(fitted.model, validation)
            criterion = WidthCriterion(append_filling(fitted.model, examples), held_out, for_finetuning)
        selection, pool_size = criterion.select_units(fitted.model), fitted.model.sizes[1]
        histories.append(_extend_history(fitted, criterion.score_units(fitted.model, selection.selected)))
        selected_count = len(selection.selected)
        # The count from a saturated pool is only a lower bound, so the round serves to grow the pool.
        is_saturated = selected_count > _SATURATED_FRACTION * pool_size and pool_size < _MAX_POOL_SIZE
        remaining_rounds -= not is_saturated
        size = _choose_pool_size(selected_count, is_saturated) if remaining_rounds else selected_count
        model = _resize_layer(derive_subkey(round_key, 1), fitted.model, selection, size, criterion, build_units)
        if not remaining_rounds:
            fitted = fit_model(derive_subkey(key, 0), model, examples, final_recipe, snapshots=snapshots, name=name)
            break
    score = math.nan if _has_diverged(fitted) else criterion.score_units(fitted.model, list(range(size)))
    return fitted._replace(history=concatenate_histories([*histories, _extend_history(fitted, score)]))
