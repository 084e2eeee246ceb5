"""Trains a plan several times, and keeps the model with the best validation likelihood."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from hsrbm_jax.cases import Cases
from hsrbm_jax.data.splits import Splits
from hsrbm_jax.models.stack import Stack
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.training.loop import Loop, Metrics, Phase
from hsrbm_jax.training.plan import Histories, TrainingPlan
from hsrbm_jax.training.recipes import Stage
from hsrbm_jax.training.selection import select_regularization

_SELECTION_PHASE = "selection"
_SELECTION_COLUMNS = ("l1_decay", "epochs", "validation_lower", "validation_upper", "selected", "diverged")

type Trainer = Callable[[TrainingPlan, Loop], tuple[TrainedModel, Histories]]


def _scale_plan(plan: TrainingPlan, decay_factor: float, epoch_factor: int) -> TrainingPlan:
    """`plan` with the L1 decay and the epochs of each generative stage multiplied."""

    def scale_stage(node: Any) -> Any:
        if not isinstance(node, Stage):
            return node
        decay = node.optimizer.l1_decay
        optimizer = node.optimizer.replace(l1_decay=decay and decay * decay_factor)
        return node.replace(optimizer=optimizer, epochs=node.epochs * epoch_factor)

    return jax.tree.map(scale_stage, plan, is_leaf=lambda node: isinstance(node, Stage))


def train_selected(
    key: PRNGKeyArray, plan: TrainingPlan, splits: Splits, train: Trainer, loop: Loop
) -> tuple[TrainedModel, Histories]:
    """Applies `select_regularization` to `plan`. The best model's histories get a row for each candidate."""
    assert splits.validation is not None
    stages = plan.layers[0].recipe
    stages = (stages,) if isinstance(stages, Stage) else stages
    first_decay, first_epochs = float(stages[0].optimizer.l1_decay or 0), sum(stage.epochs for stage in stages)
    results: dict[tuple[float, int], tuple[TrainedModel, Histories]] = {}

    def train_candidate(l1_decay: float, epochs: int) -> Stack:
        def run_phase(name: str, phase: Phase, state: Any, examples: Cases) -> tuple[Any, Metrics]:
            return loop(f"candidate {len(results) + 1} {name}", phase, state, examples)

        if (l1_decay, epochs) not in results:
            results[l1_decay, epochs] = train(
                _scale_plan(plan, l1_decay / first_decay, epochs // first_epochs), run_phase
            )
        return results[l1_decay, epochs][0].stack

    train_candidate(first_decay, first_epochs)  # the visible units determine the states of the validation rows
    validation = results[first_decay, first_epochs][0].quantize_examples(key, splits.validation)
    _, best, candidates = select_regularization(key, train_candidate, validation, first_decay, first_epochs)
    model, histories = results[best.l1_decay, best.epochs]
    rows = [(*dataclasses.astuple(candidate), candidate is best, False) for candidate in candidates]
    return model, histories | {_SELECTION_PHASE: dict(zip(_SELECTION_COLUMNS, np.array(rows).T))}


def compute_selection_metrics(histories: Histories) -> dict[str, Any]:
    """The settings that `train_selected` chose, if it ran."""
    if (history := histories.get(_SELECTION_PHASE)) is None:
        return {}
    index = np.argmax(history["selected"])
    return {"selected_l1_decay": float(history["l1_decay"][index]), "selected_epochs": int(history["epochs"][index])}
