"""Anomaly scores and likelihoods of rows, written to a file."""

import dataclasses
import sys

import jax
import numpy as np
from jax.tree_util import Partial

from hsrbm_jax.batching import map_rows_to_host
from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.data.sources import read_data
from hsrbm_jax.data.table_schema import count_missing_cells
from hsrbm_jax.errors import InputError
from hsrbm_jax.evaluation.likelihood import NO_BOUND_NOTE, has_likelihood_bound, log_likelihood
from hsrbm_jax.jobs.predict import read_inference_rows
from hsrbm_jax.jobs.table_job import TableJob
from hsrbm_jax.models.inference import compute_observed_free_energy
from hsrbm_jax.reporting.tables import check_output, write_matrix
from hsrbm_jax.runs.inputs import select_source_split
from hsrbm_jax.runs.storage import load_run_model
from hsrbm_jax.runs.table_model import (
    score_rows,
)
from hsrbm_jax.runs.trained import TrainedModel


def _compute_score_columns(model: TrainedModel, dataset: Dataset, likelihood_seed: int | None) -> dict[str, np.ndarray]:
    columns = {"anomaly_score": score_rows(model, dataset)}
    examples = model.quantize_examples(None, model.without_range_check().prepare_examples(dataset))
    free_energy = Partial(compute_observed_free_energy, model.machine)
    columns["free_energy"] = map_rows_to_host(free_energy, examples, max(model.machine.sizes))
    if likelihood_seed is not None:
        key = jax.random.key(np.uint32(likelihood_seed))
        columns["log_likelihood"] = np.asarray(log_likelihood(key, model.stack, examples, base=model.base).per_case)
    return columns


def run_scoring(job: TableJob, likelihood: bool) -> str:
    """Writes the anomaly score, the free energy and optionally the log-likelihood of each row. Returns a summary."""
    if not (job.run_path or job.source):
        raise InputError("pass --data, --run or both")
    output_path = check_output(job.output_name, (".csv", ".npy"), job.overwrite, job.source)
    if job.run_path:
        model = load_run_model(job.run_path)
        dataset = read_inference_rows(job.run_path, model, job.source, job.config, missing=True)
    else:
        dataset = read_data(str(job.source), job.build_training_options())
        model, dataset = job.train_model(dataset), dataclasses.replace(select_source_split(dataset)[1], labels=None)
    model = model.allow_missing() if count_missing_cells(dataset) else model
    if likelihood and not has_likelihood_bound(model.stack):
        print(NO_BOUND_NOTE, file=sys.stderr)
        likelihood = False
    columns = _compute_score_columns(model, dataset, job.config.seed if likelihood else None)
    write_matrix(output_path, np.column_stack(list(columns.values())), list(columns))
    return f"{output_path}: {len(dataset):,} scores; row {columns['anomaly_score'].argmax() + 1:,} has the highest"
