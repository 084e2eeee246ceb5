"""Samples of a trained model, drawn at a bounded cost, and the rows that they are compared with."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from hsrbm_jax.batching import BlockSize, compute_batch_values, count_block_rows
from hsrbm_jax.cases import Cases
from hsrbm_jax.data.table_schema import restore_cells
from hsrbm_jax.evaluation.imputation import impute
from hsrbm_jax.evaluation.samples import compute_adversarial_accuracy, compute_moment_metrics
from hsrbm_jax.models.column_encoding import ColumnEncoding
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.stack import Stack
from hsrbm_jax.numerics import ceil_divide
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.inputs import SPLIT_NAMES, Inputs
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.sampling.generation import sample
from hsrbm_jax.sampling.restarts import MAX_SWEEPS
from hsrbm_jax.subsampling import subsample_rows

METRIC_NAMES = (
    "sample_mean_error",
    "sample_covariance_correlation",
    "sample_covariance_slope",
    "sample_adversarial_accuracy",
)

# Costs are counted in multiply-adds instead of timed, so that the samples are reproducible.
_MIN_BUDGET = 5e10  # about one second on two CPU cores
_UNIT_SAMPLING_COST = 200
_TRIALS_PER_DRAW = 4
_TRAINING_COST_FRACTION = 0.2
_SWEEPS_PER_TRAINING_ROW = 2.5  # CD-1 has five matrix products, and a sweep has two
_SWEEPS_PER_STEP = 2  # `sample` anneals for `steps` sweeps, and then runs as many on the model
_MIN_STEPS, _PREFERRED_STEPS, _MAX_STEPS = 10, 200, 500
_MIN_CHAINS, _MAX_CHAINS = 64, 2000
_MAX_CHAINS_PER_REFERENCE_ROW = 4  # beyond this, the noise of the reference rows dominates
_MIN_HELD_OUT_ROWS = 1000
_MAX_REFERENCE_ROWS = 10_000


class SampleComparison(NamedTuple):
    """Samples and reference rows, on the scale of the visible units, or for mixed units one score for each column.

    Attributes:
        samples: The final visible state of each chain.
        means: The conditional means from which `samples` were drawn.
        data: The reference rows.
        data_states: `data` sampled as states of the visible units, if those are discrete.
        split_name: The split that `data` is taken from.
        step_count: The `steps` argument of `sample`, or the maximum length of a restarted chain.
        categories: The number of columns of each one-hot site, or 1.
        sample_cells: `samples` on the scale of the raw data, for a table.
        data_cells: The raw reference rows of a table, with NaN for missing cells.
    """

    samples: Float[np.ndarray, "chains units"]
    means: Float[np.ndarray, "chains units"]
    data: Float[np.ndarray, "rows units"]
    data_states: Float[np.ndarray, "rows units"]
    split_name: str
    step_count: int
    categories: int
    sample_cells: Float[np.ndarray, "chains columns"] | None = None
    data_cells: Float[np.ndarray, "rows columns"] | None = None

    @property
    def has_diverged(self) -> bool:
        """Whether a chain overflowed, as one with unbounded units can."""
        return not np.isfinite(self.samples).all()

    def compute_metrics(self) -> dict[str, Any]:
        """The sample metrics, which are NaN if a chain diverged, and the sizes that they were measured with."""
        metrics: dict[str, Any] = dict.fromkeys(METRIC_NAMES, math.nan)
        if not self.has_diverged:
            metrics |= compute_moment_metrics(self.samples, self.data, self.categories)
            # Discrete samples of any quality are distinguishable from grey values.
            metrics["sample_adversarial_accuracy"] = compute_adversarial_accuracy(self.samples, self.data_states)
        return metrics | {
            "sample_chain_count": len(self.samples),
            "sample_step_count": self.step_count,
            "sample_reference_split": self.split_name,
            "sample_reference_row_count": len(self.data),
        }


def estimate_sweep_cost(machine: Machine) -> int:
    """The cost of one Gibbs sweep of one chain."""
    draw_count = sum(
        layer.size * ceil_divide(getattr(layer, "trials", 1), _TRIALS_PER_DRAW) for layer in machine.layers
    )
    products = sum(machine.get_coupling(index).count_products(weights) for index, weights in enumerate(machine.weights))
    return 2 * products + _UNIT_SAMPLING_COST * draw_count


def estimate_training_cost(stack: Stack, config: Config, row_count: int) -> float:
    """The cost of pretraining by CD-1, which is a lower bound for other samplers and for further phases."""
    epoch_counts = (config.resolve_layer(index).epochs or 0 for index in range(len(stack)))
    row_cost = sum(epochs * estimate_sweep_cost(machine) for epochs, machine in zip(epoch_counts, stack))
    return _SWEEPS_PER_TRAINING_ROW * row_count * row_cost


def choose_sampling_size(stack: Stack, training_cost: float, reference_row_count: int) -> tuple[int, int]:
    """The chain count and step count for a fifth of `training_cost`, or for `_MIN_BUDGET` if that is more."""
    budget = max(_TRAINING_COST_FRACTION * training_cost, _MIN_BUDGET)
    total_steps = int(budget / (_SWEEPS_PER_STEP * estimate_sweep_cost(stack[-1])))
    max_chains = min(_MAX_CHAINS, count_block_rows(max(max(machine.sizes) for machine in stack), BlockSize.DEVICE))
    chain_count = min(total_steps // _PREFERRED_STEPS, _MAX_CHAINS_PER_REFERENCE_ROW * reference_row_count, max_chains)
    chain_count = max(chain_count, _MIN_CHAINS)
    return chain_count, min(max(total_steps // chain_count, _MIN_STEPS), _MAX_STEPS)


def select_reference_split(inputs: Inputs) -> str:
    """The test split, else the validation split, if it has 1,000 rows or as many as the training split; else that."""
    min_rows = min(_MIN_HELD_OUT_ROWS, len(inputs.splits.train))
    return next(name for name in reversed(SPLIT_NAMES) if len(inputs.get_examples(name) or ()) >= min_rows)


def _score_columns(cells: np.ndarray, reference: np.ndarray, categorical_columns: np.ndarray) -> np.ndarray:
    """A number's quantile in `reference`, or whether a category is the most frequent one, standardised."""
    scores = []
    for index, (values, ordered) in enumerate(zip(np.concatenate([reference, cells]).T, np.sort(reference.T))):
        if index in categorical_columns:
            distinct, counts = np.unique(ordered, return_counts=True)
            scores.append(values == distinct[counts.argmax()])
        else:
            scores.append(np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right"))
    reference_scores, cell_scores = np.split(np.array(scores, float).T, [len(reference)])
    deviations = reference_scores.std(0)
    return (cell_scores - reference_scores.mean(0)) / np.where(deviations > 0, deviations, np.inf)


def _compare_tables(
    key: PRNGKeyArray, model: TrainedModel, visible: np.ndarray, rows: Cases, split_name: str, step_count: int
) -> SampleComparison:
    """Compares cells instead of units, whose covariances within a column any model would match."""
    encoding = model.preprocessing
    assert isinstance(encoding, ColumnEncoding)
    sample_cells, shifted = model.restore_inputs(visible, key), np.asarray(rows.inputs)
    # Draws keep the variance that means would lose.
    completed = restore_cells(impute(key, model.stack, shifted, encoding, draws=1)[0], model.schema)
    samples, data = (
        _score_columns(cells, completed, encoding.categorical_columns) for cells in (sample_cells, completed)
    )
    data_cells = np.where(np.isnan(shifted), np.nan, completed)
    return SampleComparison(samples, samples, data, data, split_name, step_count, 1, sample_cells, data_cells)


def draw_comparison(
    seed: int, model: TrainedModel, examples: Cases, split_name: str, training_cost: float
) -> SampleComparison | None:
    """Samples from chains that never see a data row. None without a generative model or a second row of `examples`."""
    if not model.stack or len(examples) < 2:
        return None
    sampling_key, quantization_key = jax.random.split(jax.random.key(np.uint32(seed)))
    max_rows = min(max(count_block_rows(examples.width, BlockSize.DEVICE), _MIN_CHAINS), _MAX_REFERENCE_ROWS)
    rows = subsample_rows(examples, max_rows)
    chain_count, step_count = choose_sampling_size(model.stack, training_cost, len(rows))
    if model.sampler:  # restarted chains have their own lengths
        chain_count = max(min(chain_count * _SWEEPS_PER_STEP * step_count // MAX_SWEEPS, chain_count), _MIN_CHAINS)
        step_count = MAX_SWEEPS
    samples = sample(
        sampling_key, model.stack, chain_count, step_count, sampler=model.sampler or "gibbs", base=model.base
    )
    visible, means = np.asarray(samples.visible), np.asarray(samples.means)
    if isinstance(model.preprocessing, ColumnEncoding):
        return _compare_tables(quantization_key, model, visible, rows, split_name, step_count)
    data = np.asarray(compute_batch_values(filled := model.fill_examples(rows)))
    states = np.asarray(compute_batch_values(model.quantize_examples(quantization_key, filled)))
    categories = len(model.schema.symbols or ()) or 1
    comparison = SampleComparison(visible, means, data, states, split_name, step_count, categories)
    if not model.schema.columns or model.schema.symbols or model.schema.image_shape:
        return comparison
    data_cells = restore_cells(np.asarray(rows.inputs), model.schema)
    return comparison._replace(sample_cells=model.restore_inputs(visible), data_cells=data_cells)


def draw_run_comparison(seed: int, model: TrainedModel, config: Config, inputs: Inputs) -> SampleComparison | None:
    """`draw_comparison` for a run's own splits and the cost of its training."""
    split_name = select_reference_split(inputs)
    training_cost = estimate_training_cost(model.stack, config, len(inputs.splits.train))
    return draw_comparison(seed, model, inputs.get_examples(split_name), split_name, training_cost)
