"""Training, validation and test splits."""

import dataclasses
from typing import NamedTuple

import numpy as np

from hsrbm_jax.cases import UNLABELLED, Cases
from hsrbm_jax.data.categories import factorize_values
from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.errors import InputError
from hsrbm_jax.host import select_rows


class Splits(NamedTuple):
    """The encoded splits of a run. `labelled` is the subset of `train` whose labels may be used."""

    train: Cases
    labelled: Cases | None = None
    validation: Cases | None = None
    test: Cases | None = None


def compute_stratified_order(count: int, classes: np.ndarray | None, seed: int) -> np.ndarray:
    """A random order of the rows in which every prefix has about the classes' overall proportions."""
    order = np.random.default_rng(seed).permutation(count)
    if classes is None:
        return order
    codes = factorize_values(classes)[1][order]
    class_sizes = np.bincount(codes)
    ranks = np.empty(count)
    class_starts = np.cumsum(class_sizes) - class_sizes
    ranks[np.argsort(codes, kind="stable")] = np.arange(count) - np.repeat(class_starts, class_sizes)
    return order[np.argsort((ranks + 0.5) / class_sizes[codes], kind="stable")]


def count_holdout_candidates(dataset: Dataset) -> int:
    """The rows that can be held out: all of them or, if only some have a label, those."""
    return len(dataset) if dataset.labelled is None else int(dataset.labelled.sum())


def split_holdout(dataset: Dataset, amount: float, stratify: bool, seed: int) -> tuple[Dataset, Dataset | None]:
    """The remaining and the held-out rows. `amount` is a row count, or a fraction if it is below 1.

    Rows without a label remain, since they could not be scored.
    """
    candidates = np.arange(len(dataset)) if dataset.labelled is None else np.flatnonzero(dataset.labelled)
    count = round(amount if amount >= 1 else amount * len(candidates))
    if count == 0:
        return dataset, None
    if count >= len(candidates):
        qualifier = "" if dataset.labelled is None else "labelled "
        raise InputError(f"cannot hold out {count:,} of {len(candidates):,} {qualifier}rows")
    classes = dataset.labels[candidates] if stratify and dataset.labels is not None else None
    selected = compute_stratified_order(len(candidates), classes, seed)[:count]
    held_out = np.sort(candidates[selected])
    return dataset.take(np.delete(np.arange(len(dataset)), held_out)), dataset.take(held_out)


def limit_labels(examples: Cases, count: int | None, seed: int) -> tuple[Cases, Cases | None]:
    """The examples with all but `count` labels masked, and the subset that retains its labels."""
    if examples.targets is None:
        return examples, None
    has_classes = examples.targets.ndim == 1
    rows = np.flatnonzero(examples.targets != UNLABELLED if has_classes else ~np.isnan(examples.targets[:, 0]))
    if count is not None:
        if count > len(rows):
            raise InputError(f"--labels={count} is more than the {len(rows):,} labelled training rows")
        order = compute_stratified_order(len(rows), examples.targets[rows] if has_classes else None, seed)
        selected = order[:count]
        rows = np.sort(rows[selected])
    if len(rows) == len(examples):
        return examples, examples
    targets = np.full_like(examples.targets, UNLABELLED if has_classes else np.nan)
    targets[rows] = examples.targets[rows]
    weights = None if examples.weights is None else examples.weights[rows]
    labelled = Cases(
        select_rows(examples.inputs, rows), examples.targets[rows], weights, examples.transforms, examples.mesh
    )
    return dataclasses.replace(examples, targets=targets), labelled
