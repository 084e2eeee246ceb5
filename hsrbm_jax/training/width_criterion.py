"""Decides which hidden units of an RBM its data need, and scores them."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from hsrbm_jax.batching import BlockSize, compute_batch_values, count_block_rows
from hsrbm_jax.cases import Cases, has_target
from hsrbm_jax.errors import InputError
from hsrbm_jax.evaluation.features import IDLE_STANDARD_DEVIATION
from hsrbm_jax.evaluation.targets import convert_class_targets, convert_targets
from hsrbm_jax.host import choose_row_indices
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.pruning.moments import count_classes
from hsrbm_jax.pruning.stepwise import LinearFit, Matrix, select_by_explained_variance, select_by_wilks_lambda
from hsrbm_jax.subsampling import STATISTICS_ROW_COUNT, resample_rows
from hsrbm_jax.training import resizing

_MIN_SAMPLE_ROWS = 2000
_HOLDOUT_INTERVAL = 5
# Fractions of the BIC cost. A read-out cannot change the units as fine-tuning does, so it needs more of them.
_FINETUNED_COST_FACTOR = 0.8
_FIXED_FEATURE_COST_FACTOR = 0.5
_IDLE_DEVIATION_RATIO = 0.25  # of the largest deviation, since after a short round all units may vary little


class _Sample(NamedTuple):
    """Rows of a layer's input, and what a read-out predicts from its units: one-hot classes, or real values."""

    inputs: Matrix
    targets: Matrix
    has_classes: bool


class UnitSelection(NamedTuple):
    """`representatives` is the result of `find_duplicates`. Usable units are neither idle nor duplicates."""

    selected: list[int]
    is_usable: Bool[np.ndarray, "units"]
    representatives: Int[np.ndarray, "units"]


def _draw_rows(examples: Cases, rows: Int[np.ndarray, "rows"]) -> Cases:
    """A fixed sample of `rows`, in proportion to their weights."""
    count = min(STATISTICS_ROW_COUNT, max(_MIN_SAMPLE_ROWS, count_block_rows(examples.width, BlockSize.DENSE)))
    weights = None if examples.weights is None else np.asarray(examples.weights)[rows]
    rows = rows[np.asarray(resample_rows(choose_row_indices(len(rows), count), weights, 0.5))]
    return dataclasses.replace(examples.take(rows), weights=None, mesh=None)


def _draw_input_sample(examples: Cases) -> _Sample:
    inputs = np.asarray(compute_batch_values(_draw_rows(examples, np.arange(len(examples)))))
    return _Sample(inputs, inputs, has_classes=False)


def _draw_labelled_sample(examples: Cases, class_count: int) -> _Sample | None:
    """None if no row has a target."""
    if examples.targets is None:
        return None
    is_labelled = np.array(has_target(examples.targets))
    if examples.weights is not None:
        is_labelled &= np.asarray(examples.weights) > 0
    if not is_labelled.any():
        return None
    sample = _draw_rows(examples, np.flatnonzero(is_labelled))
    inputs, targets = np.asarray(compute_batch_values(sample)), np.asarray(sample.targets)
    if targets.ndim == 2:
        return _Sample(inputs, targets.astype(np.float64), has_classes=False)
    return _Sample(inputs, (targets[:, None] == np.arange(class_count)).astype(np.float32), has_classes=True)


def _require_same_columns(examples: Cases, validation: Cases) -> None:
    if validation.width != examples.width:
        raise InputError(f"validation has {validation.width} columns but the data have {examples.width}")
    shapes = [np.shape(split.targets) for split in (validation, examples) if split.targets is not None]
    if len({shape[1:] for shape in shapes}) > 1:
        raise InputError(f"validation has targets of shape {shapes[0]} but the data have {shapes[1]}")


class WidthCriterion:
    """Selects and scores the units of an RBM, on fixed samples of the rows."""

    def __init__(self, examples: Cases, validation: Cases | None, for_finetuning: bool) -> None:
        self._cost_factor = _FINETUNED_COST_FACTOR if for_finetuning else _FIXED_FEATURE_COST_FACTOR
        examples, class_count = convert_targets(examples), 0
        if examples.targets is not None and examples.targets.ndim == 1:
            class_count = count_classes(examples.targets)
            examples = convert_class_targets(examples, class_count)
        self._unlabelled, self._labelled = _draw_input_sample(examples), _draw_labelled_sample(examples, class_count)
        self.inputs, self._validation = self._unlabelled.inputs, None
        if validation is not None:
            _require_same_columns(examples, validation)
            self._validation = (
                _draw_labelled_sample(validation, class_count) if self._labelled else _draw_input_sample(validation)
            )

    def select_units(self, model: Machine) -> UnitSelection:
        """The units that the labels need, then those that the inputs need. There is at least one."""
        activities = resizing.compute_activities(model, self.inputs)
        representatives, deviations = resizing.find_duplicates(model, activities), activities.std(0)
        is_usable = deviations >= min(IDLE_STANDARD_DEVIATION, _IDLE_DEVIATION_RATIO * deviations.max())
        is_usable &= representatives == np.arange(len(representatives))
        selected = []
        if sample := self._labelled:
            labelled_activities = resizing.compute_activities(model, sample.inputs)
            selected = select_by_wilks_lambda(labelled_activities, sample.targets, is_usable, self._cost_factor)
        selected = select_by_explained_variance(activities, self.inputs, is_usable, selected)
        selected = selected or [int(representatives[deviations.argmax()])]
        return UnitSelection(selected, is_usable, representatives)

    def rank_residuals(self, model: Machine, units: list[int]) -> Matrix:
        """What `units` leave unexplained of each row's inputs, starting with the row whose targets they fit worst."""
        inputs, targets, _ = self._labelled or self._unlabelled
        activities = resizing.compute_activities(model, inputs)[:, units]
        input_residuals, target_residuals = (
            values - LinearFit.solve(activities, values).predict_targets(activities) for values in (inputs, targets)
        )
        return input_residuals[np.argsort(-np.square(target_residuals).sum(1), kind="stable")]

    def score_units(self, model: Machine, units: list[int]) -> float:
        """The accuracy or R² of a least-squares read-out of `units`, on rows that it was not fitted on."""
        inputs, targets, has_classes = self._labelled or self._unlabelled
        activities = resizing.compute_activities(model, inputs)[:, units]
        if self._validation:
            held_out = resizing.compute_activities(model, self._validation.inputs)[:, units]
            expected = self._validation.targets
        elif len(inputs) >= _HOLDOUT_INTERVAL:
            is_held_out = np.random.default_rng(0).permutation(len(inputs)) % _HOLDOUT_INTERVAL == 0
            held_out, expected = activities[is_held_out], targets[is_held_out]
            activities, targets = activities[~is_held_out], targets[~is_held_out]
        else:
            return math.nan
        predicted = LinearFit.solve(activities, targets).predict_targets(held_out)
        if has_classes:
            return float(np.take_along_axis(expected, predicted.argmax(1)[:, None], 1).mean())
        total = np.square(expected - targets.mean(0)).sum()
        return float(1 - np.square(expected - predicted).sum() / total) if total else math.nan
