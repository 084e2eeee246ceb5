"""The files of a finished run."""

import json
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hsrbm_jax.data.table_schema import get_column_names
from hsrbm_jax.files import write_atomically
from hsrbm_jax.reporting.console import describe_inputs
from hsrbm_jax.reporting.tables import write_records
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.directory import CHECKPOINTS, METRICS_FILE
from hsrbm_jax.runs.inputs import Inputs
from hsrbm_jax.runs.sample_diagnostics import SampleComparison, draw_run_comparison
from hsrbm_jax.runs.storage import MODEL_FILE, save
from hsrbm_jax.runs.trained import TrainedModel

_INTERNAL_HISTORY_KEYS = ("diverged", "stop", "compiled", "updates")


def format_train_command(config: Config) -> str:
    """Formats the command that reproduces a run, omitting flags at their defaults."""
    defaults = Config().format_flagfile().split("\n")
    return shlex.join(
        ["hsrbm", "train", *(line for line in config.format_flagfile().split("\n") if line not in defaults)]
    )


def _write_history(path: Path, histories: Mapping[str, Mapping[str, Any]]) -> None:
    rows = [
        {"phase": phase, "epoch": epoch + 1}
        | {name: value for name, value in zip(history, row) if name not in _INTERNAL_HISTORY_KEYS}
        for phase, history in histories.items()
        for epoch, row in enumerate(zip(*(np.asarray(column).tolist() for column in history.values())))
    ]
    write_records(path, rows or [{"phase": None, "epoch": None}])


def write_run(
    directory: Path,
    config: Config,
    inputs: Inputs,
    model: TrainedModel,
    histories: Mapping[str, Mapping[str, Any]],
    metrics: Mapping[str, Any],
    sections: Sequence[Any] = (),
    command: str | None = None,
    with_report: bool = True,
    comparison: SampleComparison | None = None,
) -> None:
    """Writes every file of a run, with `sections` prepended to its report, and deletes its checkpoints.

    The report plots `comparison`, or else draws its own samples.
    """
    save(directory / MODEL_FILE, model)
    _write_history(directory / "history.csv", histories)
    if with_report:
        from hsrbm_jax.reporting.html_report import (
            build_confusion_table,
            build_filter_section,
            build_model_sections,
            encode_png,
            render_report,
        )
        from hsrbm_jax.reporting.sequence_sections import build_sequence_sections

        comparison = comparison or draw_run_comparison(config.seed, model, config, inputs)
        splits, names = inputs.splits, get_column_names(inputs.get_dataset("training"))
        filters = build_filter_section(model, splits, names)
        write_atomically(directory / "filters.png", encode_png(filters.figure))
        model_type = "Network" if not model.stack else config.model.upper() if len(model.hidden) > 1 else "RBM"
        page = render_report(
            f"{model_type} {'-'.join(map(str, (model.schema.width, *model.hidden)))} on {Path(config.data).name}",
            describe_inputs(config, inputs),
            metrics,
            [
                *sections,
                filters,
                *build_model_sections(model, splits, histories, comparison, names),
                *build_sequence_sections(model, splits, comparison),
            ],
            build_confusion_table(model, splits.test or splits.validation),
            command or format_train_command(config),
        )
        write_atomically(directory / "report.html", page)
    write_atomically(directory / METRICS_FILE, json.dumps(metrics, indent=2) + "\n")
    shutil.rmtree(directory / CHECKPOINTS, ignore_errors=True)
