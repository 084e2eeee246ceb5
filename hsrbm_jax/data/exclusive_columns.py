"""Finds groups of mutually exclusive 0/1 columns, such as one-hot codes."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import gammaln

from hsrbm_jax.batching import split_matrix
from hsrbm_jax.data.dataset import Dataset, Schema
from hsrbm_jax.host import read_rows

MAX_COLUMNS = 4096
"""Only this many columns, the most often active, are searched: the cost is quadratic in them."""

_LOG_SIGNIFICANCE = math.log(1000)  # a false group in at most 1 of 1,000 data sets of independent columns

type Members = Int[np.ndarray, "members"]


class ExclusiveGroups(NamedTuple):
    """The result of `find_exclusive_groups`.

    Attributes:
        groups: The column indices of each group.
        is_exhaustive: For each group, whether every row has exactly one active column, instead of at most one.
    """

    groups: tuple[tuple[int, ...], ...]
    is_exhaustive: tuple[bool, ...]


def _count_active_rows(rows: np.ndarray) -> Float[np.ndarray, "columns"]:
    """The number of ones in each column; NaN for a column with other values than 0 and 1."""
    counts = np.zeros(rows.shape[1])
    for block in (read_rows(rows, indices) for indices in split_matrix(rows)):
        counts += np.where(((block == 0) | (block == 1)).all(0), np.count_nonzero(block, axis=0), np.nan)
    return counts


def _find_exclusive_pairs(rows: np.ndarray, columns: Members) -> Bool[np.ndarray, "columns columns"]:
    is_exclusive = ~np.eye(len(columns), dtype=bool)
    for indices in split_matrix(rows):
        block = read_rows(rows, indices)[:, columns].astype(np.float32)
        is_exclusive &= block.T @ block == 0
    return is_exclusive


def _compute_evidence(counts: Float[np.ndarray, "members"], row_count: int) -> Float[np.ndarray, "members"]:
    """For each column, −log of the probability that it avoids all earlier ones if its rows are permuted at random."""
    free_counts = row_count - np.cumsum(counts) + counts
    unconstrained = gammaln(row_count + 1) - gammaln(row_count - counts + 1)
    return unconstrained - gammaln(free_counts + 1) + gammaln(free_counts - counts + 1)


def _find_adjacent_codes(counts: np.ndarray, is_exclusive: np.ndarray, row_count: int) -> Iterator[Members]:
    """Runs of consecutive columns that have exactly one active column in every row, as encoders write them."""
    totals, previous_end = np.cumsum(counts), 0
    for start, last in enumerate(np.searchsorted(totals, totals - counts + row_count)):
        run = slice(start, last + 1)
        if start < previous_end or not counts[start] or last == start or counts[run].sum() != row_count:
            continue
        if all(is_exclusive[index, start:index].all() for index in range(start + 1, last + 1)):
            yield np.arange(start, previous_end := last + 1)


def _grow_group(seed: int, order: Members, is_candidate: np.ndarray, is_exclusive: np.ndarray) -> Members:
    """Repeatedly adds the first candidate in `order` that excludes all members."""
    members, candidates = [seed], order[(is_candidate & is_exclusive[seed])[order]]
    while len(candidates):
        members.append(candidates[0])
        candidates = candidates[is_exclusive[candidates[0], candidates]]
    return np.array(members)


def find_exclusive_groups(rows: np.ndarray) -> ExclusiveGroups:
    """Finds disjoint groups of 0/1 columns of which no row has two active, where chance does not explain that.

    Adjacent columns that always sum to 1 are grouped first. The others are grouped greedily, in any order, the most
    frequent first. A permutation test, corrected for the number of candidates, rejects columns that are merely rare.

    Args:
        rows: A matrix with one row for each example. Columns with other values than 0 and 1, or NaN, are ignored.

    Returns:
        The `groups` and whether each `is_exhaustive`: the arguments of `Exclusive` after its bias.

    >>> import hsrbm_jax as hs
    >>> hs.find_exclusive_groups(np.eye(3)[np.arange(60) % 3])
    ExclusiveGroups(groups=((0, 1, 2),), is_exhaustive=(True,))
    """
    row_count, counts = rows.shape[0], _count_active_rows(rows)
    columns = np.sort(np.argsort(-counts, kind="stable")[: min(MAX_COLUMNS, np.isfinite(counts).sum())])
    counts, is_exclusive = counts[columns], _find_exclusive_pairs(rows, columns)
    log_width = math.log(max(len(columns), 1))
    threshold, is_candidate, groups = 2 * log_width + _LOG_SIGNIFICANCE, counts > 0, []
    for members in _find_adjacent_codes(counts, is_exclusive, row_count):
        if _compute_evidence(counts[members], row_count).sum() > threshold:
            groups.append(members)
            is_candidate[members] = False
    order, is_seed = np.argsort(-counts, kind="stable"), np.ones(len(counts), bool)
    # Two columns that are this rare are exclusive by chance, so one attempt for each bounds the time on sparse data.
    is_rare = np.square(counts) < row_count
    for seed in order:
        if not (is_candidate[seed] and is_seed[seed]):
            continue
        is_candidate[seed] = False
        members = _grow_group(seed, order, is_candidate, is_exclusive)
        is_seed[members] &= ~is_rare[members]
        evidence = _compute_evidence(counts[members], row_count)[1:]
        # A complete code is tested as a whole, since its rarest column has little evidence of its own.
        if counts[members].sum() < row_count or evidence.sum() < len(members) * log_width + _LOG_SIGNIFICANCE:
            members = members[: 1 + np.append(evidence > threshold, False).argmin()]
        if len(members) > 1:
            groups.append(np.sort(members))
            is_candidate[members] = False
    groups.sort(key=min)
    return ExclusiveGroups(
        tuple(tuple(columns[members].tolist()) for members in groups),
        tuple(bool(counts[members].sum() == row_count) for members in groups),
    )


def add_exclusive_groups(train: Dataset, schema: Schema) -> tuple[Dataset, Schema]:
    """Records the exclusive groups of 0/1 data in the schema, and in a note. Other data are returned unchanged."""
    if not {*(schema.column_minima or ()), *(schema.column_maxima or ())} <= {0, 1}:
        return train, schema
    groups, is_exhaustive = find_exclusive_groups(train.inputs)
    if not groups:
        return train, schema
    note = (
        f"{len(groups):,} groups of mutually exclusive columns, {sum(is_exhaustive):,} of them one-hot, "
        f"cover {sum(map(len, groups)):,} columns"
    )
    return train.add_notes(note), dataclasses.replace(schema, exclusive_groups=(groups, is_exhaustive))
