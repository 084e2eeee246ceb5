"""Sequence weights, clusters and nearest neighbours by sequence identity, without a matrix of all pairs."""

import functools
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped, UInt32

from hsrbm_jax.batching import split_rows
from hsrbm_jax.bounds import Bounds, require_bounds
from hsrbm_jax.errors import InputError

type _BitPlanes = UInt32[Array | np.ndarray, "words bits sequences"]

DEFAULT_IDENTITY = 0.8
_IDENTITY_BOUNDS = Bounds("in (0, 1]", lambda value: (value > 0) & (value <= 1))
_WORD_BITS = 32
_BLOCK_PAIRS = 2**22
_MAX_UNROLLED_WORDS = 8


def _check_alignment(sequences: ArrayLike, name: str = "sequences") -> Shaped[np.ndarray, "sequences sites"]:
    matrix = np.asarray(sequences)
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(f"{name} must be a matrix with a row for each sequence, not of shape {matrix.shape}")
    return matrix


def _pack_bit_planes(sequences: Shaped[np.ndarray, "sequences sites"]) -> _BitPlanes:
    """Stores bit b of the symbol indices of 32 sites in one word, so that a few operations compare them all."""
    values = sequences.view(np.uint32) if sequences.dtype == "U1" else sequences  # integers sort much faster
    symbols = np.unique(values)
    codes = np.searchsorted(symbols, values).astype(np.min_scalar_type(len(symbols)))
    codes = np.pad(codes, ((0, 0), (0, -codes.shape[1] % _WORD_BITS)))
    planes = [np.packbits(codes >> bit & 1, axis=1) for bit in range(max(len(symbols) - 1, 1).bit_length())]
    return np.ascontiguousarray(np.ascontiguousarray(planes).view(np.uint32).transpose(2, 0, 1))


def _count_mismatches(rows: _BitPlanes, columns: _BitPlanes) -> Int[Array, "rows columns"]:
    def add_word(counts: Array, words: tuple) -> tuple[Array, None]:
        differs = functools.reduce(jnp.bitwise_or, [row[:, None] ^ column[None] for row, column in zip(*words)])
        return counts + jax.lax.population_count(differs).astype(jnp.int32), None

    zeros = jnp.zeros((rows.shape[-1], columns.shape[-1]), jnp.int32)
    return jax.lax.scan(add_word, zeros, (rows, columns), unroll=_MAX_UNROLLED_WORDS)[0]


@jax.jit
def _count_neighbors(rows: _BitPlanes, columns: _BitPlanes, max_mismatches: int) -> Int[Array, "rows"]:
    return (_count_mismatches(rows, columns) <= max_mismatches).sum(1)


@jax.jit
def _find_min_mismatches(rows: _BitPlanes, columns: _BitPlanes) -> Int[Array, "rows"]:
    return _count_mismatches(rows, columns).min(1)


@jax.jit
def _find_links(
    rows: _BitPlanes, columns: _BitPlanes, max_mismatches: int, row_clusters: Array, column_clusters: Array
) -> Bool[Array, "rows columns"]:
    return (_count_mismatches(rows, columns) <= max_mismatches) & (row_clusters[:, None] != column_clusters[None])


def _iterate_blocks(row_count: int, column_count: int) -> Iterator[Int[np.ndarray, "rows"]]:
    """Blocks of row indices. The last repeats a row, so that all have one shape."""
    size = min(max(_BLOCK_PAIRS // column_count, 1), row_count)
    for rows in split_rows(row_count, size):
        yield np.minimum(rows.start + np.arange(size), row_count - 1)


def _compute_max_mismatches(site_count: int, identity: float) -> int:
    require_bounds(_IDENTITY_BOUNDS, identity=identity)
    return math.floor(round((1 - identity) * site_count, 6))


def compute_sequence_weights(
    sequences: ArrayLike, identity: float = DEFAULT_IDENTITY
) -> Float[np.ndarray, "sequences"]:
    """Computes 1 / (the number of sequences, itself included, that are similar to each sequence).

    Memory is linear in the number of sequences, and time quadratic.

    Args:
        sequences: An alignment with a row for each sequence, of symbols or their indices. A gap counts as a symbol.
        identity: Two sequences are similar if they agree in at least this fraction of the sites.

    Returns:
        The weights, for `Cases(weights=)`. Their sum is the effective number of sequences.

    Raises:
        InputError: If `sequences` is not a matrix, or `identity` is not in (0, 1].

    >>> from hsrbm_jax import sequences
    >>> sequences.compute_sequence_weights([list("ACDEF"), list("ACDEG"), list("WWWWW")]).tolist()
    [0.5, 0.5, 1.0]
    """
    matrix = _check_alignment(sequences)
    max_mismatches, planes = _compute_max_mismatches(matrix.shape[1], identity), _pack_bit_planes(matrix)
    columns, counts = jax.device_put(planes), np.empty(len(matrix), np.float32)
    for rows in _iterate_blocks(len(matrix), len(matrix)):
        counts[rows] = _count_neighbors(planes[..., rows], columns, max_mismatches)
    return 1 / counts


def cluster_sequences(sequences: ArrayLike, identity: float = DEFAULT_IDENTITY) -> Int[np.ndarray, "sequences"]:
    """Clusters sequences by single linkage, so that no two sequences of different clusters are similar.

    Args:
        sequences: An alignment, as in `compute_sequence_weights`.
        identity: Two sequences are similar if they agree in at least this fraction of the sites.

    Returns:
        The cluster index of each sequence, numbered from 0 in the order of the clusters' first sequences.

    Raises:
        InputError: If `sequences` is not a matrix, or `identity` is not in (0, 1].

    >>> from hsrbm_jax import sequences
    >>> sequences.cluster_sequences([list("ACDEF"), list("WWWWW"), list("ACDEG")]).tolist()
    [0, 1, 0]
    """
    from scipy.sparse import coo_array, csgraph  # slow to import

    matrix = _check_alignment(sequences)
    max_mismatches, planes = _compute_max_mismatches(matrix.shape[1], identity), _pack_bit_planes(matrix)
    columns, clusters = jax.device_put(planes), np.arange(len(matrix), dtype=np.int32)
    for rows in _iterate_blocks(len(matrix), len(matrix)):
        links = _find_links(planes[..., rows], columns, max_mismatches, clusters[rows], clusters)
        sources, targets = np.divmod(np.flatnonzero(np.asarray(links)), len(matrix))
        if len(sources):
            edges = np.ones(len(sources), bool), (clusters[rows[sources]], clusters[targets])
            graph = coo_array(edges, shape=(clusters.max() + 1,) * 2)
            clusters = csgraph.connected_components(graph, directed=False)[1][clusters]
    return clusters


def compute_nearest_distances(sequences: ArrayLike, references: ArrayLike) -> Int[np.ndarray, "sequences"]:
    """Computes the Hamming distance from each sequence to the nearest reference.

    Args:
        sequences: An alignment, as in `compute_sequence_weights`.
        references: An alignment with the same sites and coding, such as the training sequences.

    Returns:
        The number of differing sites for each of `sequences`.

    Raises:
        InputError: If the alignments are not matrices with equally many sites.
    """
    matrix, reference_matrix = _check_alignment(sequences), _check_alignment(references, "references")
    if matrix.shape[1] != reference_matrix.shape[1]:
        raise InputError(f"sequences has {matrix.shape[1]} sites, but references has {reference_matrix.shape[1]}")
    planes = _pack_bit_planes(np.concatenate([matrix, reference_matrix]))
    columns, distances = jax.device_put(planes[..., len(matrix) :]), np.empty(len(matrix), int)
    for rows in _iterate_blocks(len(matrix), len(reference_matrix)):
        distances[rows] = _find_min_mismatches(planes[..., rows], columns)
    return distances
