"""The homologs of a wild type over which the effect of a mutation is averaged."""

import numpy as np
from jaxtyping import ArrayLike, Int

from hsrbm_jax.bounds import NON_NEGATIVE, require_bounds
from hsrbm_jax.cases import require_weights
from hsrbm_jax.errors import InputError

DEFAULT_HOMOLOG_COUNT = 16  # it ranked the substitutions of held-out sequences best
_BACKGROUND_COUNT = 32


def select_backgrounds(
    wild_type: ArrayLike,
    sequences: ArrayLike,
    weights: ArrayLike | None = None,
    homolog_count: float = DEFAULT_HOMOLOG_COUNT,
) -> Int[np.ndarray, "backgrounds sites"]:
    """Selects sequences that represent a wild type and its nearest homologs, in proportion to their weights.

    A model's scores in one sequence are noisy, above all if it was trained on that sequence. Their mean over these
    backgrounds has less variance, but also less of the epistasis that is specific to the wild type.

    Args:
        wild_type: The symbol index of each site.
        sequences: Symbol indices, of shape (sequences, sites), with NaN if unknown.
        weights: The weight of each sequence, or None for equal weights. The wild type gets the largest of them.
        homolog_count: The total weight of the nearest sequences to use, in units of the largest weight.

    Returns:
        32 rows, with repetitions, or only the wild type if `homolog_count` is 0. Unknown residues are the wild type's.

    Raises:
        InputError: If the shapes do not match, or a weight or `homolog_count` is negative.
    """
    require_bounds(NON_NEGATIVE, homolog_count=homolog_count)
    require_weights(weights)
    reference, codes = np.asarray(wild_type), np.asarray(sequences)
    if reference.ndim != 1 or codes.shape[1:] != reference.shape or not codes.size:
        raise InputError(f"sequences of shape {codes.shape} do not match a wild_type of shape {reference.shape}")
    weights = np.ones(len(codes)) if weights is None else np.ravel(weights)
    if len(weights) != len(codes):
        raise InputError(f"there are {len(codes)} sequences but {len(weights)} weights")
    if not homolog_count:
        return reference[None]
    order = np.argsort((codes != reference).sum(1), kind="stable")
    cumulative_weights = np.cumsum(weights[order] / weights.max(), dtype=float)
    quantiles = (np.arange(_BACKGROUND_COUNT) + 0.5) / _BACKGROUND_COUNT
    # The wild type occupies the positions from −1 to 0.
    positions = quantiles * (1 + min(homolog_count, cumulative_weights[-1])) - 1
    homologs = codes[order[np.searchsorted(cumulative_weights, positions)]]
    return np.where((positions < 0)[:, None] | np.isnan(homologs), reference, homologs).astype(reference.dtype)
