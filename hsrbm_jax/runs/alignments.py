"""What a run does differently for an alignment: sequence weights, splits by cluster, and its own defaults."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from hsrbm_jax.cases import Cases
from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.data.splits import split_holdout
from hsrbm_jax.errors import InputError
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.sequences.defaults import compute_sequence_defaults
from hsrbm_jax.sequences.identity import DEFAULT_IDENTITY, cluster_sequences, compute_sequence_weights
from hsrbm_jax.sequences.scores import compute_contact_scores
from hsrbm_jax.sequences.variants import GAP
from hsrbm_jax.training.defaults import DataSummary, Request

_MAX_FILLED_FRACTION = 0.001
_MAX_CLUSTER_FRACTION = 0.95
_SUFFICIENT_HELD_OUT_ROWS = 100


def is_alignment(dataset: Dataset) -> bool:
    return dataset.row_names is not None and dataset.inputs.dtype.kind == "U"


def resolve_sequence_identity(config: Config, dataset: Dataset) -> float:
    """The identity from which rows are similar, or 0 if rows are not compared."""
    if config.sequence_identity is None:
        return DEFAULT_IDENTITY if is_alignment(dataset) else 0.0
    if config.sequence_identity and dataset.inputs.dtype.kind != "U" and config.visible != "categorical":
        raise InputError(f"--sequence_identity={config.sequence_identity} needs an alignment or --visible=categorical")
    return config.sequence_identity


def attach_sequence_weights(config: Config, dataset: Dataset) -> Dataset:
    """Weights the rows by their number of similar rows, unless the user gave weights."""
    if not (identity := resolve_sequence_identity(config, dataset)) or dataset.weights is not None:
        return dataset
    weights = compute_sequence_weights(dataset.inputs, identity)
    note = f"{weights.sum():,.0f} effective sequences at {100 * identity:g}% identity"
    return dataclasses.replace(dataset, weights=weights).add_notes(note)


def fill_rare_unknowns(dataset: Dataset, examples: Cases) -> Cases:
    """Gives unknown residues their site's most frequent symbol, if they are too few to change the model.

    Training would otherwise sample them in every batch that has one, which more than doubles its time.
    """
    if not is_alignment(dataset) or not 0 < (is_unknown := np.isnan(examples.inputs)).mean() <= _MAX_FILLED_FRACTION:
        return examples
    codes = np.nan_to_num(examples.inputs).astype(np.uint8)
    for site in np.flatnonzero(is_unknown.any(0)):
        codes[is_unknown[:, site], site] = np.bincount(codes[:, site], ~is_unknown[:, site]).argmax()
    return dataclasses.replace(examples, inputs=codes)


def _select_clusters(clusters: Int[np.ndarray, "rows"], row_count: int, seed: int) -> Bool[np.ndarray, "rows"]:
    """The rows of random clusters, each taken if the total stays within `row_count`; at least one cluster.

    A run stores the number of selected rows, which as `row_count` selects the same rows.
    """
    sizes = np.bincount(clusters)
    is_selected, row_count = np.zeros(len(sizes), bool), max(row_count, int(sizes.min()))
    for cluster in np.random.default_rng(seed).permutation(len(sizes)).tolist():
        if sizes[cluster] <= row_count:
            is_selected[cluster], row_count = True, row_count - int(sizes[cluster])
    return is_selected[clusters]


def split_similar_rows(
    config: Config, dataset: Dataset, amount: float, stratify: bool
) -> tuple[Dataset, Dataset | None]:
    """`split_holdout`, with each cluster of similar sequences on one side.

    If one cluster has nearly all rows, as among the genomes of one species, the identity is raised until it divides.
    """
    remaining, held_out = split_holdout(dataset, amount, stratify, config.split_seed)
    requested_identity = identity = resolve_sequence_identity(config, dataset)
    if not identity or held_out is None:
        return remaining, held_out
    max_cluster_size = max(_MAX_CLUSTER_FRACTION * len(dataset), len(dataset) - _SUFFICIENT_HELD_OUT_ROWS)
    while np.bincount(clusters := cluster_sequences(dataset.inputs, identity)).max() > max_cluster_size:
        if (1 - identity) * dataset.inputs.shape[1] < 1:
            return remaining.add_notes("split at random, since nearly all sequences are identical"), held_out
        identity = (1 + identity) / 2
    if identity != requested_identity:
        dataset = dataset.add_notes(f"split at {100 * identity:.4g}% identity, below which the rows form one cluster")
    is_held_out = _select_clusters(clusters, len(held_out), config.split_seed)
    return dataset.take(np.flatnonzero(~is_held_out)), dataset.take(np.flatnonzero(is_held_out))


def compute_alignment_defaults(
    config: Config, train: Dataset, summary: DataSummary, request: Request
) -> dict[str, Any]:
    """The values of the sequence settings and, for an RBM on an alignment, those that replace the general defaults."""
    identity = resolve_sequence_identity(config, train)
    defaults = {"sequence_identity": identity, "squared_l1_weight": 0.0, "zero_sum_gauge": False}
    if not (identity or is_alignment(train)) or len(config.hidden) > 1 or config.label_units:
        return defaults
    effective_count = len(train) if train.weights is None else float(train.weights.sum() / train.weights.max())
    return defaults | {"zero_sum_gauge": True} | compute_sequence_defaults(summary, request, effective_count)


def require_sequence_model(model: TrainedModel) -> Machine:
    """The run's RBM. Rejects a run on other data, or with more layers."""
    if not model.schema.symbols:
        raise InputError("--run must be trained on an alignment, or with --visible=categorical")
    if len(model.hidden) > 1 or model.machine.has_labels:
        raise InputError("--run must have one hidden layer and no label units")
    return model.machine


def compute_run_contacts(model: TrainedModel, examples: Cases) -> Float[np.ndarray, "sites sites"]:
    """The contact scores of a run's RBM, averaged over `examples` and without the gap symbol."""
    symbols = model.schema.symbols or ()
    gap_index = symbols.index(GAP) if GAP in symbols else None
    return compute_contact_scores(model.machine, examples.inputs, examples.weights, gap_index)
