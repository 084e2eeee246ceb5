"""A sweep, from its grid to its result tables and best run."""

import contextlib
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from hsrbm_jax.errors import InputError
from hsrbm_jax.reporting.console import describe_inputs
from hsrbm_jax.reporting.tables import format_table
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.directory import get_default_directory, lock_directory
from hsrbm_jax.runs.inputs import is_table, prepare_inputs, read_training_data
from hsrbm_jax.runs.table_model import apply_table_layer_size
from hsrbm_jax.search.grid import parse_points
from hsrbm_jax.search.ranking import CRITERIA
from hsrbm_jax.search.runner import SweepRunner
from hsrbm_jax.search.summaries import write_tables

_MAX_PRINTED_ROWS = 10


def _format_ranking(rows: Sequence[Mapping[str, Any]], swept_names: Sequence[str], criterion: str) -> str:
    ranked = sorted((row for row in rows if criterion in row), key=lambda row: -CRITERIA[criterion] * row[criterion])
    columns = [name for name in swept_names if name != "seed"]
    columns += ["seeds", criterion, f"{criterion}_ci95", "similarity", "mean_activation"]
    return format_table([{name: row.get(name) for name in columns} for row in ranked[:_MAX_PRINTED_ROWS]])


def run_sweep(
    config: Config,
    axes: Sequence[str],
    draw_count: int,
    output_name: str | None,
    max_points_per_device: int | None,
    progress: bool,
    has_default_width: bool = False,
) -> str | None:
    """Runs or resumes a sweep over the `--grid` values `axes`. Only the primary process writes and gets a summary."""
    points = parse_points(config, axes, draw_count)
    if config.init_from or "init_from" in points[0]:
        raise InputError("a sweep cannot continue a run; use --init_from with hsrbm train")
    directory = Path(output_name) if output_name else None
    dataset = read_training_data(config)
    if has_default_width and is_table(config, dataset) and not points[0].keys() & {"visible", "prune"}:
        config = apply_table_layer_size(config, prepare_inputs(config, dataset, validate=True))
    runner = SweepRunner(config, dataset, points, directory, progress, max_points_per_device)
    identity = runner.build_identity([*(f"--grid={axis}" for axis in axes), f"--draws={draw_count}"])
    print(describe_inputs(config, runner.prepare_point(points[0])[1]), file=sys.stderr)
    runner.directory = directory = directory or get_default_directory("sweep", identity)
    is_primary_process = jax.process_index() == 0
    with lock_directory(directory, identity) if is_primary_process else contextlib.nullcontext():
        records = runner.run()
        if not is_primary_process:
            return None
        criterion = runner.ranking.criterion
        rows = write_tables(directory, points, records, criterion)
        best_index = runner.write_best(records)
    diverged_count = sum(record["status"] != "ok" for record in records)
    return (
        f"{_format_ranking(rows, list(points[0]), criterion)}\n"
        f"{len(records)} points, {diverged_count} diverged: {directory / 'results.csv'}\n"
        f"best, point {best_index}: {directory / 'best'}"
    )
