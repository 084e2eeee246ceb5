"""Selects the metric that ranks the points of a sweep, and the best point by it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from hsrbm_jax.api import encode
from hsrbm_jax.cases import Cases
from hsrbm_jax.data.splits import Splits
from hsrbm_jax.errors import InputError
from hsrbm_jax.models.inference import reconstruct
from hsrbm_jax.models.stack import Stack, decode
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.subsampling import subsample_rows
from hsrbm_jax.training.sweeps import Point, group_points

IMPUTATION_ERROR = "validation_imputation_error"
RECONSTRUCTION_ERROR = "validation_reconstruction_error"
CRITERIA = {
    "validation_accuracy": 1,
    "validation_r2": 1,
    "validation_log_likelihood": 1,
    IMPUTATION_ERROR: -1,
    RECONSTRUCTION_ERROR: -1,
}
"""The metrics that can rank points, and the sign that makes a higher value better."""

_FOLD_COUNT = 4
_IMPUTATION_ROUNDS = 5
_MAX_ROWS = 2000


def choose_criterion(config: Config, points: Sequence[Point], validation_task: str | None) -> str:
    """The one metric that all points have on one scale. `validation_task` is None without validation labels."""
    tasks, unit_types, likelihoods = (
        {point.get(name, getattr(config, name)) for point in points} for name in ("task", "visible", "likelihood")
    )
    if validation_task and len(tasks) == 1:
        return "validation_accuracy" if validation_task == "classification" else "validation_r2"
    # A density of real values and a probability of binarised values are not comparable.
    if likelihoods == {True} and len(unit_types) == 1:
        return "validation_log_likelihood"
    if (encoded_types := unit_types & {"categorical", "mixed"}) and len(unit_types) > 1:
        raise InputError(
            f"--grid=visible mixes {min(encoded_types)} with numeric units, whose errors have no common scale; "
            "sweep them separately, or rank by accuracy with --label"
        )
    return IMPUTATION_ERROR


def select_stored_criterion(criterion: str, records: Iterable[Mapping[str, Any]]) -> str:
    """A sweep of format 1 has no imputation errors, and continues with the reconstruction error."""
    is_format_1 = any(RECONSTRUCTION_ERROR in record and IMPUTATION_ERROR not in record for record in records)
    return RECONSTRUCTION_ERROR if criterion == IMPUTATION_ERROR and is_format_1 else criterion


@jax.jit
def _compute_masked_error(
    stack: Stack, train: Cases, rows: Cases, masks: Bool[Array, "folds units"]
) -> Float[Array, ""]:
    reference = train.values()
    low, high = (jnp.nan_to_num(extreme(reference, 0, keepdims=True)) for extreme in (jnp.nanmin, jnp.nanmax))
    # Clipped and divided by the training range, the error is the same under the scaling of every unit type.
    expected = rows.values().clip(low, high)
    inverse_range = jnp.where(high > low, 1 / (high - low), 0)

    is_missing = jnp.isnan(expected)

    def sum_fold_error(mask: Bool[Array, "units"]) -> Float[Array, ""]:
        is_unknown = mask[None] | is_missing

        def impute_masked(_: Array, visible: Float[Array, "rows units"]) -> Float[Array, "rows units"]:
            predicted = decode(stack[:-1], reconstruct(stack[-1], encode(stack[:-1], visible)))
            return jnp.where(is_unknown, predicted.clip(low, high), expected)

        start = jnp.where(is_unknown, jnp.nan_to_num(jnp.nanmean(reference, 0, keepdims=True)), expected)
        errors = (jax.lax.fori_loop(0, _IMPUTATION_ROUNDS, impute_masked, start) - expected) * inverse_range
        return jnp.square(errors).sum(where=~is_missing)

    return jax.lax.map(sum_fold_error, masks).sum() / (~is_missing).sum()


def compute_imputation_metrics(model: TrainedModel, splits: Splits) -> dict[str, Any]:
    """The mean squared error of masked validation columns, predicted from the others, in units of each column's range.

    Unlike the reconstruction error, it cannot be lowered by copying the input through unpenalised hidden units.
    """
    if splits.validation is None or not model.stack:
        return {}
    folds = np.random.default_rng(0).permutation(model.schema.width) % _FOLD_COUNT
    masks = folds[model.unit_columns][None] == np.arange(_FOLD_COUNT)[:, None]
    train, validation = (subsample_rows(examples, _MAX_ROWS) for examples in (splits.train, splits.validation))
    return {IMPUTATION_ERROR: _compute_masked_error(model.stack, train, validation, masks)}


def group_seeds(points: Sequence[Point]) -> dict[tuple, list[int]]:
    """The indices of the points of each setting, which differ only in their seed."""
    return group_points(points, [name for name in points[0] if name != "seed"])


class Ranking:
    """Finds the best seed of the setting with the best mean, in linear time. The earliest wins a tie."""

    def __init__(self, points: Sequence[Point], criterion: str) -> None:
        self.criterion = criterion
        settings = list(group_seeds(points).values())
        self.setting_indices = {index: setting for setting, indices in enumerate(settings) for index in indices}
        self._pending_counts = [len(indices) for indices in settings]
        self._scores: dict[int, dict[int, float]] = {}
        self._best_seeds: dict[int, tuple[float, int]] = {}
        self._best: tuple[float, int, int] | None = None

    def add_record(self, record: Mapping[str, Any]) -> None:
        index, setting = record["point"], self.setting_indices[record["point"]]
        if (value := record.get(self.criterion)) is not None:
            score = self._scores.setdefault(setting, {})[index] = CRITERIA[self.criterion] * value
            self._best_seeds[setting] = max((score, -index), self._best_seeds.get(setting, (score, -index)))
        self._pending_counts[setting] -= 1
        if self._pending_counts[setting] == 0 and setting in self._scores:
            mean = float(np.mean([score for _, score in sorted(self._scores.pop(setting).items())]))
            finished = mean, -setting, -self._best_seeds.pop(setting)[1]
            self._best = max(finished, self._best or finished)

    def get_best_index(self) -> int | None:
        """The best point among the settings whose seeds have all finished."""
        return self._best[2] if self._best else None

    def get_candidates(self) -> set[int]:
        """The finished points that can still be the best."""
        return {-index for _, index in self._best_seeds.values()} | ({self._best[2]} if self._best else set())
