"""A deterministic outlier score for each row."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from hsrbm_jax.dispatch import jit_entry_point
from hsrbm_jax.evaluation.imputation import BLOCK_ROWS, Encoding, convert_rows, encode_cells, map_padded_blocks
from hsrbm_jax.models.column_encoding import ColumnEncoding
from hsrbm_jax.models.inference import mean_field, variational_free_energy, visible_means
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.stack import Stack, as_stack
from hsrbm_jax.models.units import Mixed, PerExample, States
from hsrbm_jax.numerics import with_full_precision
from hsrbm_jax.random_bits import make_fast_key
from hsrbm_jax.sampling.completion import sample_missing

# A model of contaminated rows also learns any cluster of outliers. Such a cluster stays rare in its single columns.
_MIN_DEPENDENCE_WEIGHT = 1 / 3
# A few columns are reconstructed well even in an impossible combination, which only the free energy then exposes.
_DEPENDENCE_WEIGHT_TIMES_COLUMNS = 6
_BANDWIDTH_DEVIATIONS = 0.2
_NATS_PER_EXCESS_DEVIATION = 3.0
_MIN_PROBABILITY = 1e-9
_COMPLETION_COUNT = 16
_COMPLETION_SWEEPS = 15

type LevelScores = Float[Array | np.ndarray, "sites levels"] | None


def _compute_deviations(encoding: ColumnEncoding) -> Float[np.ndarray, "sites"]:
    """Each numeric column's standard deviation; for a constant column, its magnitude or 1."""
    means, frequencies = np.asarray(encoding.level_means, np.float64), np.asarray(encoding.level_frequencies)
    deviations = np.sqrt((frequencies * (means - (frequencies * means).sum(1, keepdims=True)) ** 2).sum(1))
    return np.where(deviations > 0, deviations, np.maximum(abs(means[:, 0]), 1))


def _compute_level_scores(encoding: ColumnEncoding) -> LevelScores:
    """The terms that replace each level's probability by a kernel density, in which a spike has a finite height."""
    values = np.asarray(encoding.level_means, np.float64) / _compute_deviations(encoding)[:, None]
    frequencies = np.asarray(encoding.level_frequencies, np.float64)
    kernels = np.exp(-(((values[:, :, None] - values[:, None]) / _BANDWIDTH_DEVIATIONS) ** 2) / 2)
    densities = (kernels * frequencies[:, None]).sum(2)
    return np.log(np.where(frequencies > 0, frequencies / densities, 1)).astype(np.float32)


def _measure_excess(encoding: ColumnEncoding, cells: np.ndarray) -> Float[np.ndarray, "rows"]:
    """The total distance of a row's numbers from their training ranges, in standard deviations."""
    numbers = cells[:, encoding.numeric_columns]
    excess = numbers - numbers.clip(np.asarray(encoding.level_minima)[:, 0], np.asarray(encoding.level_maxima)[:, -1])
    return np.nansum(abs(excess) / _compute_deviations(encoding), axis=1)


def _measure_deviance(model: Machine, units: Mixed, visible: States) -> PerExample:
    """The reconstruction error: λ·(z − ẑ)² for each number, and −2 log p for each category."""
    means, end = visible_means(model, mean_field(model, visible).means[1]), units.numeric_unit_count
    residuals = (visible - means)[:, : end : units.features.shape[2]]
    log_probabilities = visible[:, end:] * jnp.log(means[:, end:] + _MIN_PROBABILITY)
    return residuals**2 @ jnp.exp(units.log_precision) - 2 * log_probabilities.sum(1)


@with_full_precision
def _score_states(model: Machine, encoding: Encoding, level_scores: LevelScores, visible: States) -> PerExample:
    free_energies = variational_free_energy(model, visible)
    if (
        not (isinstance(units := model.layers[0], Mixed) and isinstance(encoding, ColumnEncoding))
        or level_scores is None
    ):
        return free_energies
    independent = encoding.build_units()
    marginal_scores = -independent.compute_observed_log_probability(visible, jnp.zeros_like(visible))
    column_scores = jnp.take_along_axis(level_scores.T, independent.find_levels(visible), axis=0).sum(1)
    weight = max(_DEPENDENCE_WEIGHT_TIMES_COLUMNS / len(encoding.types), _MIN_DEPENDENCE_WEIGHT)
    density_scores = weight * (free_energies - marginal_scores) + marginal_scores + column_scores
    return density_scores + _measure_deviance(model, units, visible)


@jit_entry_point
def _score_block(model: Machine, encoding: Encoding, level_scores: LevelScores, cells: Array) -> PerExample:
    """NaN for a row with a missing value."""
    return _score_states(model, encoding, level_scores, encode_cells(encoding, cells))


@jit_entry_point
def _score_incomplete_block(model: Machine, encoding: Encoding, level_scores: LevelScores, cells: Array) -> PerExample:
    """The mean score of a row's completions. Unlike a marginal density, it is comparable with complete rows' scores."""

    def score_row(row: Float[Array, "units"]) -> Float[Array, ""]:
        copies, key = jnp.broadcast_to(row, (_COMPLETION_COUNT, len(row))), make_fast_key(jax.random.key(0))
        return _score_states(
            model, encoding, level_scores, sample_missing(key, model, copies, _COMPLETION_SWEEPS)
        ).mean()

    return jax.vmap(score_row)(encode_cells(encoding, cells))


def score_outliers(model: Machine | Stack, rows: ArrayLike, encoding: Encoding = None) -> Float[np.ndarray, "rows"]:
    """Scores how unusual each row is. A score is deterministic and does not depend on the other rows.

    With a `ColumnEncoding`, it combines the negative log densities of the row and of its single cells, its
    reconstruction error, and its distance from the training range. Otherwise it is the free energy. A row with missing
    cells gets the mean score of 16 completions, drawn with a fixed key.

    Args:
        model: An RBM or a DBM. Of a DBN, the first RBM is used.
        rows: A matrix in the table's own units, with NaN for each missing cell.
        encoding: The transform from `rows` to visible states, such as `TrainedModel.preprocessing`.

    Returns:
        One score for each row, in nats up to a constant. Higher is more unusual.

    Raises:
        InputError: If `rows`, `encoding` and `model` do not match, or a cell is infinite.
    """
    machine = as_stack(model)[0]
    cells = convert_rows(machine, rows, encoding)
    if not len(cells):
        return np.empty(0)
    arguments = machine, encoding, _compute_level_scores(encoding) if isinstance(encoding, ColumnEncoding) else None
    scores = map_padded_blocks(lambda block, _: _score_block(*arguments, block), cells, BLOCK_ROWS).astype(np.float64)
    if (is_incomplete := np.isnan(scores)).any():
        scores[is_incomplete] = map_padded_blocks(
            lambda block, _: _score_incomplete_block(*arguments, block),
            cells[is_incomplete],
            BLOCK_ROWS // _COMPLETION_COUNT,
        )
    if isinstance(encoding, ColumnEncoding):
        scores += _NATS_PER_EXCESS_DEVIATION * _measure_excess(encoding, cells)
    return scores
