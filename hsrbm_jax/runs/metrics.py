"""The metrics of `metrics.json`. The functions are pure, so a sweep computes them inside its compiled program."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Int, PRNGKeyArray

from hsrbm_jax.api import free_energy, predict
from hsrbm_jax.batching import map_rows, map_rows_to_host
from hsrbm_jax.cases import Cases, has_target
from hsrbm_jax.data.splits import Splits
from hsrbm_jax.evaluation.annealing import estimate_snapshot_log_partitions
from hsrbm_jax.evaluation.features import (
    compute_activity_statistics,
    compute_max_cosine,
    compute_reconstruction_error,
    count_duplicate_units,
    similarity,
)
from hsrbm_jax.evaluation.likelihood import compute_log_jacobian, log_likelihood
from hsrbm_jax.evaluation.partition import Annealing
from hsrbm_jax.evaluation.probes import compute_svm_predictions
from hsrbm_jax.models.network import Network
from hsrbm_jax.models.units import Binomial, Exclusive, States
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.sparsity.grouping import count_groups
from hsrbm_jax.subsampling import subsample_rows
from hsrbm_jax.training.snapshots import compute_snapshot_progress

_MAX_FEATURE_ROWS = 10_000
_STEPS_BETWEEN_SNAPSHOTS = 300


@jax.jit
def _compute_weight_metrics(model: TrainedModel) -> dict[str, list[Array]]:
    unpruned_masks = [layer.unpruned_mask for layer in model.hidden_layers]
    metrics = {
        "hidden": [mask.sum() for mask in unpruned_masks],
        "similarity": [similarity(weights) for weights in model.filters],
        "largest_cosine": [compute_max_cosine(weights) for weights in model.filters],
        "duplicate_units": [count_duplicate_units(weights) for weights in model.filters],
    }
    return metrics | ({"groups": list(map(count_groups, model.groups, unpruned_masks))} if model.groups else {})


def compute_feature_metrics(model: TrainedModel, examples: Cases) -> dict[str, Any]:
    """Statistics of the pretrained features, as lists with an entry for each layer."""
    sample = model.fill_examples(subsample_rows(examples, _MAX_FEATURE_ROWS))
    layers = [
        compute_activity_statistics(
            sample.append_transform(model.encoder(index, pretrained=True)), units.unpruned_mask, units.saturation_means
        )
        for index, units in enumerate(model.hidden_layers)
    ]
    activity = {name: [getattr(layer, name) for layer in layers] for name in layers[0]._fields}
    if model.convolution:
        activity["positions"] = [units.output_size // units.feature_count for units in model.hidden_layers]
    return _compute_weight_metrics(model) | activity


def _predict_classes(network: Network, visible: States) -> Int[Array, "rows"]:
    return predict(network, visible).argmax(1)


@jax.jit
def _compute_prediction_metrics(predictions: Array, targets: Array, target_scale: float) -> dict[str, Array]:
    is_labelled = has_target(targets)
    if targets.ndim == 1:
        return {"accuracy": jnp.mean(predictions == targets, where=is_labelled)}
    error = jnp.mean(jnp.square(predictions - targets), where=is_labelled[:, None])
    return {"r2": 1 - error / jnp.nanvar(targets), "rmse": target_scale * jnp.sqrt(error)}


def predict_targets(model: TrainedModel, examples: Cases) -> Array:
    """Predictions in the form of `examples.targets`. Class probabilities are held for one chunk at a time."""
    if not model.schema.label_names:
        return model.outputs(examples)
    return map_rows(Partial(_predict_classes, model.network), model.fill_examples(examples), model.prediction_width)


def compute_split_metrics(model: TrainedModel, examples: Cases, split: str) -> dict[str, Any]:
    """The prediction and reconstruction metrics of one split, prefixed with its name."""
    metrics: dict[str, Any] = {}
    if model.network is not None and examples.targets is not None:
        metrics |= _compute_prediction_metrics(
            predict_targets(model, examples), examples.targets, model.schema.target_scale or 1.0
        )
    if model.stack:
        filled = model.fill_examples(examples)
        errors = map_rows(Partial(compute_reconstruction_error, model.machine), filled, model.feature_width)
        metrics["reconstruction_error"] = errors.mean()
        if isinstance(units := model.machine.layers[0], Exclusive):
            metrics["group_violations"] = (map_rows(Partial(Exclusive.count_violations, units), examples) > 0).sum()
    return {f"{split}_{name}": value for name, value in metrics.items()}


def compute_likelihood_metrics(
    key: PRNGKeyArray, model: TrainedModel, splits: Mapping[str, Cases], budget: Annealing | None = None, draws: int = 1
) -> dict[str, Any]:
    """Each split's log-likelihood or its bound, with the confidence interval that results from log Z's."""
    metrics: dict[str, Any] = {}
    partition = None
    for split, examples in splits.items():
        result = log_likelihood(key, model.stack, examples, budget, model.base, partition, draws=draws)
        metrics |= {f"{split}_log_likelihood": result.mean, f"{split}_log_likelihood_interval": list(result.interval)}
        partition = result.partition
    if partition is None:
        return metrics
    metrics |= {"log_likelihood_is_bound": result.is_bound, "log_z": partition.log_z, "log_z_is_exact": partition.exact}
    if isinstance(units := model.machine.layers[0], Binomial):
        metrics["likelihood_levels"] = units.trials + 1
    details = ("standard_error", "effective_sample_size", "reverse_log_z", "converged", "steps")
    return metrics | ({} if partition.exact else {f"ais_{name}": getattr(partition, name) for name in details})


def compute_snapshot_likelihoods(key: PRNGKeyArray, model: TrainedModel, examples: Cases, split: str) -> dict[str, Any]:
    """The log-likelihood at each snapshot of an RBM's training, by annealing through the snapshots."""
    if model.snapshots is None or len(model.stack) > 1 or model.machine.has_labels:
        return {}
    estimates = estimate_snapshot_log_partitions(key, model.snapshots, _STEPS_BETWEEN_SNAPSHOTS)
    snapshot_count = len(estimates.log_z)
    snapshots = (
        jax.tree.map(lambda leaf, index=index: leaf[index], model.snapshots) for index in range(1, snapshot_count + 1)
    )
    energies = jnp.stack(
        [map_rows(Partial(free_energy, machine), examples, max(machine.sizes)).mean() for machine in snapshots]
    )
    return {
        "along_training": {
            "progress": compute_snapshot_progress(snapshot_count),
            f"{split}_log_likelihood": compute_log_jacobian(model.machine.layers[0], examples)
            - energies
            - estimates.log_z,
            "standard_error": estimates.standard_error,
        }
    }


def compute_probe_metrics(
    model: TrainedModel, train: Cases | None, tests: Mapping[str, Cases], max_rows: int
) -> dict[str, Any]:
    """The accuracy of SVMs on the top layer's features, fitted on at most `max_rows` labelled rows.

    The same SVMs score each of `tests`, whose key prefixes the metric names.
    """
    if train is None or len(np.unique((train := subsample_rows(train, max_rows)).targets)) < 2:
        return {}
    labelled = [examples.take(np.flatnonzero(has_target(examples.targets))) for examples in tests.values()]
    train_features, *features = (
        map_rows_to_host(model.encoder(), model.fill_examples(examples), model.feature_width)
        for examples in (train, *labelled)
    )
    split_ends = np.cumsum([len(examples) for examples in labelled])
    return {
        f"{name}{kernel}_svm_accuracy": float(np.mean(predicted == np.asarray(examples.targets)))
        for kernel, classes in compute_svm_predictions(train_features, train.targets, np.concatenate(features)).items()
        for name, examples, predicted in zip(tests, labelled, np.split(classes, split_ends))
    } | {"svm_training_cases": len(train)}


def compute_run_metrics(
    model: TrainedModel, splits: Splits, likelihood_key: PRNGKeyArray | None = None, budget: Annealing | None = None
) -> dict[str, Any]:
    """All metrics of a run. With `likelihood_key` they include the likelihood of randomly quantised rows.

    The likelihood is that of each held-out split, or of the training rows if there is none.
    """
    metrics = compute_feature_metrics(model, splits.train)
    held_out = {name: examples for name in ("validation", "test") if (examples := getattr(splits, name)) is not None}
    for split, examples in held_out.items():
        metrics |= compute_split_metrics(model, examples, split)
    if likelihood_key is None:
        return metrics
    measured = held_out or {"training": splits.train}
    states = {split: model.quantize_examples(likelihood_key, examples) for split, examples in measured.items()}
    return metrics | compute_likelihood_metrics(likelihood_key, model, states, budget)


def to_json_value(metrics: Any) -> Any:
    """Converts arrays to lists, and rounds floats to 7 digits. Non-finite values become None."""
    if isinstance(metrics, dict):
        return {name: to_json_value(value) for name, value in metrics.items()}
    if isinstance(metrics, list | tuple):
        return [to_json_value(value) for value in metrics]
    if not isinstance(metrics, jax.Array | np.ndarray | np.generic | float):
        return metrics
    value = np.asarray(metrics).tolist()
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else None
    return to_json_value(value)
