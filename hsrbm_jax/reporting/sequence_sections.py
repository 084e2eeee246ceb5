"""The sections of the report of an RBM on an alignment."""

from collections.abc import Iterator

import jax
import numpy as np

from hsrbm_jax.data.splits import Splits
from hsrbm_jax.reporting.html_report import Section
from hsrbm_jax.runs import sequence_plots
from hsrbm_jax.runs.alignments import compute_run_contacts
from hsrbm_jax.runs.sample_diagnostics import SampleComparison
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.sequences import apply_zero_sum_gauge, compute_nearest_distances
from hsrbm_jax.subsampling import subsample_rows

_MAX_HELD_OUT_ROWS = 2000


def _build_novelty_section(model: TrainedModel, splits: Splits, comparison: SampleComparison) -> Section:
    codes = {"samples": model.restore_inputs(comparison.samples)}
    if held_out := splits.test or splits.validation:
        codes["held-out sequences"] = np.asarray(subsample_rows(held_out, _MAX_HELD_OUT_ROWS).inputs)
    distances = {name: compute_nearest_distances(rows, splits.train.inputs) for name, rows in codes.items()}
    caption = "Samples that copied the training sequences would be near zero."
    return Section("Sample novelty", caption, sequence_plots.plot_nearest_distances(distances))


def build_sequence_sections(
    model: TrainedModel, splits: Splits, comparison: SampleComparison | None
) -> Iterator[Section]:
    """No sections unless `model` is an RBM without label units on two or more sites of unnamed columns."""
    schema = model.schema
    is_rbm = [len(machine.layers) for machine in model.stack] == [2]
    if not (is_rbm and schema.symbols and schema.columns is None and schema.width > 1):
        return
    if comparison and not comparison.has_diverged:
        yield _build_novelty_section(model, splits, comparison)
    yield Section(
        "Contact map",
        "Below the diagonal, the norms of the effective couplings, with the average product correction. Above it, the "
        f"highest-scoring pairs that are at least {sequence_plots.MIN_CONTACT_SEPARATION} sites apart.",
        sequence_plots.plot_contacts(compute_run_contacts(model, splits.train)),
    )
    yield Section(
        "Sequence logos",
        f"The weights of up to {sequence_plots.MAX_LOGO_UNITS} units in the zero-sum gauge, by decreasing norm: "
        f"positive above the axis and negative below. A grey bar is a gap. Each has its index and its "
        f"{sequence_plots.MAX_LOGO_SITES} strongest sites, on its own scale.",
        sequence_plots.plot_logos(apply_zero_sum_gauge(jax.device_get(model.machine)).weights[0], schema.symbols),
    )
