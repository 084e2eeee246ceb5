"""Evaluation of a stored run."""

import sys
from typing import Any

import jax
import numpy as np

from hsrbm_jax.errors import InputError
from hsrbm_jax.evaluation.likelihood import NO_BOUND_NOTE, has_likelihood_bound
from hsrbm_jax.evaluation.partition import Annealing
from hsrbm_jax.evaluation.validation import is_discrete_data
from hsrbm_jax.runs import metrics
from hsrbm_jax.runs.config import ReadingConfig
from hsrbm_jax.runs.sample_diagnostics import (
    draw_comparison,
    draw_run_comparison,
    estimate_sweep_cost,
    estimate_training_cost,
)
from hsrbm_jax.runs.stored_run import EvaluationData, StoredRun
from hsrbm_jax.runs.trained import TrainedModel

_CONVOLUTION_CHAIN_COST = 1e10  # multiply-adds
_MIN_STEPS = 100


def _build_annealing(chain_count: int | None, max_steps: int | None, tolerance: float) -> Annealing:
    """A small model is enumerated unless `chain_count` or `max_steps` is set."""
    overrides = {name: value for name, value in (("chains", chain_count), ("most_steps", max_steps)) if value}
    steps = min(Annealing.steps, max_steps or Annealing.steps)
    return Annealing(**overrides, steps=steps, tolerance=tolerance, prefers_exact=not overrides)


def _limit_steps(model: TrainedModel) -> int | None:
    """Fewer temperatures for large feature maps, on which the default would take hours. The interval is then wider."""
    step_count = max(int(_CONVOLUTION_CHAIN_COST / estimate_sweep_cost(model.stack[-1])), _MIN_STEPS)
    return step_count if model.convolution and step_count < Annealing.most_steps else None


def _evaluate_likelihood(
    model: TrainedModel, data: EvaluationData, binarize: str, budget: Annealing, draws: int, seed: int
) -> dict[str, Any]:
    key, units = jax.random.key(np.uint32(seed)), model.machine.layers[0]
    is_binarized = units.state_count and not is_discrete_data(units, data.examples)
    examples = model.quantize_examples(key if binarize == "sample" else None, data.examples)
    return {
        **({"binarized": binarize} if is_binarized else {}),
        **metrics.compute_likelihood_metrics(key, model, {data.split_name: examples}, budget, draws),
        **metrics.compute_snapshot_likelihoods(key, model, examples, data.split_name),
    }


def _evaluate_probes(run: StoredRun, data: EvaluationData, max_rows: int) -> dict[str, Any]:
    try:
        labelled = (data.run_inputs or run.read_training_split()).splits.labelled
    except InputError as error:
        print(f"no SVM probes, since the training data cannot be read: {error}", file=sys.stderr)
        return {}
    return metrics.compute_probe_metrics(run.model, labelled, {"": data.examples}, max_rows)


def _evaluate_samples(run: StoredRun, data: EvaluationData, seed: int) -> dict[str, Any]:
    if data.run_inputs:
        comparison = draw_run_comparison(seed, run.model, run.get_config(), data.run_inputs)
    else:
        # The training rows were not read, so the evaluated rows determine the budget.
        cost = estimate_training_cost(run.model.stack, run.get_config(), len(data.examples)) if run.record else 0
        comparison = draw_comparison(seed, run.model, data.examples, data.split_name, cost)
    return comparison.compute_metrics() if comparison else {}


def evaluate_run(
    run_path: str | None,
    source: str | None,
    reading: ReadingConfig,
    *,
    likelihood: bool,
    binarize: str,
    chain_count: int | None,
    max_steps: int | None,
    tolerance: float,
    draws: int,
    svm_max_rows: int | None,
    samples: bool,
    seed: int,
) -> dict[str, Any]:
    """Returns a run's metrics on `source`, or on its held-out rows, as JSON values.

    `svm_max_rows=None` skips the SVM probes.
    """
    run = StoredRun.open(run_path)
    model, data = run.model, run.select_evaluation_data(source, reading)
    results = (
        metrics.compute_feature_metrics(model, data.examples)
        | metrics.compute_split_metrics(model, data.examples, data.split_name)
        | {"cases": len(data.examples)}
    )
    if likelihood and not has_likelihood_bound(model.stack):
        print(NO_BOUND_NOTE, file=sys.stderr)
    elif likelihood and model.stack:
        budget = _build_annealing(chain_count, max_steps or _limit_steps(model), tolerance)
        results |= _evaluate_likelihood(model, data, binarize, budget, draws, seed)
    if samples:
        results |= _evaluate_samples(run, data, seed)
    if svm_max_rows and model.schema.label_names and data.examples.targets is not None:
        results |= _evaluate_probes(run, data, svm_max_rows)
    return metrics.to_json_value(results)
