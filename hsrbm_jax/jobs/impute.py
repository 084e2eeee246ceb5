"""Copies of a file with its missing cells filled."""

import sys
from pathlib import Path
from typing import Any

from hsrbm_jax.data.filling import check_fillable, write_filled
from hsrbm_jax.data.memory import require_memory
from hsrbm_jax.data.readers.streams import is_compressed
from hsrbm_jax.data.sources import read_data
from hsrbm_jax.data.table_schema import count_missing_cells
from hsrbm_jax.errors import InputError
from hsrbm_jax.jobs.predict import warn_of_unknown_columns
from hsrbm_jax.jobs.table_job import TableJob
from hsrbm_jax.reporting.tables import check_output
from hsrbm_jax.runs.inputs import build_read_options
from hsrbm_jax.runs.storage import load_run_model
from hsrbm_jax.runs.table_model import (
    impute_rows,
)

_BYTES_PER_DRAWN_CELL = 32


def _check_output_paths(job: TableJob, draw_count: int | None) -> list[Path]:
    """`--out`, or for draws that name with a number before its suffixes."""
    if not job.source:
        raise InputError("--data must name the file whose missing cells are filled")
    if not job.output_name or not Path(job.output_name).name:
        raise InputError("--out must name a file, of the format of --data")
    path = Path(job.output_name)
    suffix = "".join(path.suffixes[-2 if is_compressed(path) else -1 :])
    numbered = (
        path.with_name(f"{path.name.removesuffix(suffix)}_{index + 1}{suffix}") for index in range(draw_count or 0)
    )
    return [check_output(str(name), (), job.overwrite, job.source) for name in (numbered if draw_count else [path])]


def run_imputation(job: TableJob, draw_count: int | None) -> str:
    """Writes the input with its missing cells filled, once or for each of `draw_count` draws. Returns a summary."""
    output_paths, source = _check_output_paths(job, draw_count), str(job.source)
    model = load_run_model(job.run_path).allow_missing() if job.run_path else None
    options = build_read_options(job.config, model.schema) if model else job.build_training_options()
    dataset = read_data(source, options)
    check_fillable(source, options, output_paths[0])
    candidates = {"filled_inputs": dataset, "validation": dataset.validation, "test": dataset.test}
    splits = {name: split for name, split in candidates.items() if split}
    cell_count = sum(split.inputs.size for split in splits.values())
    require_memory(_BYTES_PER_DRAWN_CELL * len(output_paths) * cell_count, f"--draws={len(output_paths)}")
    has_missing = any(map(count_missing_cells, splits.values()))
    if model or not has_missing:  # otherwise training prints the notes, which name the columns that stay unfilled
        sys.stderr.writelines(f"{source}: {note}\n" for note in dataset.notes)
        warn_of_unknown_columns(dataset)
    completions: dict[str, Any]
    if not has_missing:  # a model would change nothing
        completions = {name: [split.inputs] * len(output_paths) for name, split in splits.items()}
    else:
        model = model or job.train_model(dataset)
        completions = {name: impute_rows(model, split, job.config.seed, draw_count) for name, split in splits.items()}
    for index, path in enumerate(output_paths):
        cells = {name: draws[index] for name, draws in completions.items()}
        filled_count = write_filled(source, options, dataset, output_path=path, **cells)
    names = " to ".join(map(str, dict.fromkeys([output_paths[0], output_paths[-1]])))
    summary = f"{names}: {filled_count:,} cells filled"
    return summary if dataset.labelled is None else f"{summary}; missing labels are left to hsrbm predict"
