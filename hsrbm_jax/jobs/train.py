"""Training, from settings to a finished run directory."""

import contextlib
import sys
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh

from hsrbm_jax.reporting.console import describe_inputs, format_summary
from hsrbm_jax.reporting.run_files import write_run
from hsrbm_jax.runs.checkpoints import WatchedLoop
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.directory import (
    CHECKPOINTS,
    apply_stored_defaults,
    get_default_directory,
    lock_directory,
    read_finished_metrics,
    read_record,
)
from hsrbm_jax.runs.identity import RunIdentity
from hsrbm_jax.runs.inputs import Inputs, read_inputs
from hsrbm_jax.runs.memory import estimate_training_bytes, put_splits_on_device, stream_large_splits
from hsrbm_jax.runs.metrics import compute_run_metrics, to_json_value
from hsrbm_jax.runs.pipeline import derive_likelihood_key, train_model
from hsrbm_jax.runs.plans import build_training_plan
from hsrbm_jax.runs.resolution import resolve_config
from hsrbm_jax.runs.sample_diagnostics import draw_run_comparison
from hsrbm_jax.runs.selection import compute_selection_metrics
from hsrbm_jax.runs.table_model import apply_table_layer_size
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.runs.warm_inputs import prepare_warm_start
from hsrbm_jax.runs.warm_start import continue_training
from hsrbm_jax.training.loop import device_mesh


def run_in_directory(
    directory: Path, identity: RunIdentity, progress: bool, execute: Callable[[WatchedLoop], dict[str, Any]]
) -> dict[str, Any]:
    """Returns the metrics of the finished run in `directory`, or else of `execute`. Only the primary process writes."""
    is_primary_process = jax.process_index() == 0
    with lock_directory(directory, identity) if is_primary_process else contextlib.nullcontext():
        loop = WatchedLoop(directory / CHECKPOINTS, progress and is_primary_process, is_writer=is_primary_process)
        return read_finished_metrics(directory) or execute(loop)


def _train_in_directory(
    identity: RunIdentity, directory: Path, progress: bool, mesh: Mesh | None, report: bool
) -> dict[str, Any]:
    """Trains or resumes the run of `identity`, and returns its metrics."""
    config, inputs = identity.config, identity.inputs
    splits = stream_large_splits(inputs.splits, estimate_training_bytes(config, inputs.splits.train))

    def execute(loop: WatchedLoop) -> dict[str, Any]:
        device_inputs = inputs._replace(splits=put_splits_on_device(splits, mesh))
        plan = build_training_plan(config)
        if identity.source_model is None:
            model, histories = train_model(plan, device_inputs.splits, inputs.schema, loop)
        else:
            model = continue_training(plan, identity.source_model, device_inputs.splits, loop)
            histories = OrderedDict(loop.histories)
        if mesh is not None:  # each process computes the metrics from a local copy
            model, device_inputs = jax.device_put(jax.device_get(model)), inputs._replace(splits=splits)
        model = model.remove_masked_units()
        budget = plan.likelihood_budget
        metrics = to_json_value(compute_run_metrics(model, device_inputs.splits, derive_likelihood_key(plan), budget))
        metrics |= compute_selection_metrics(histories)
        if config.adapt_width:
            metrics["initial_hidden"] = list(config.hidden)
        comparison = draw_run_comparison(config.seed, model, config, device_inputs) if report else None
        if comparison:
            metrics |= to_json_value(comparison.compute_metrics())
        if speed := loop.compute_updates_per_second("layer 1"):
            metrics["updates_per_second"] = round(speed, 1)
        if loop.is_writer:
            write_run(
                directory, config, device_inputs, model, histories, metrics, with_report=report, comparison=comparison
            )
        return metrics

    return run_in_directory(directory, identity, progress, execute)


def _resolve_identity(
    config: Config, inputs: Inputs, source_model: TrainedModel | None = None, inherited_names: Collection[str] = ()
) -> RunIdentity:
    """Prints the data's description, and derives the unset settings. A source run derived `inherited_names`."""
    print(describe_inputs(config, inputs), file=sys.stderr)
    resolved = resolve_config(config, inputs)
    derived_names = tuple(
        name
        for name, value in vars(config).items()
        if (value is None or name in inherited_names) and vars(resolved)[name] is not None
    )
    return RunIdentity(resolved, inputs, derived_names=derived_names, source_model=source_model)


def _run_job(identity: RunIdentity, directory: Path | None, data_parallel: bool, report: bool, progress: bool) -> str:
    directory = directory or get_default_directory("train", identity)
    mesh = device_mesh() if data_parallel else None
    return format_summary(directory, _train_in_directory(identity, directory, progress, mesh, report))


def run_training(
    config: Config,
    output_name: str | None,
    data_parallel: bool,
    report: bool,
    progress: bool,
    has_default_width: bool = False,
) -> str:
    """Trains a run, or resumes the one in the output directory, and returns a summary.

    With `has_default_width`, a table's size determines `config.hidden`.
    """
    directory = Path(output_name) if output_name else None
    if directory and (record := read_record(directory)):
        config = apply_stored_defaults(directory, config)
        inputs = record.repeat_split(config, record.read_dataset(config))
    else:
        inputs = read_inputs(config)
    config = apply_table_layer_size(config, inputs) if has_default_width else config
    return _run_job(_resolve_identity(config, inputs), directory, data_parallel, report, progress)


def run_warm_start(
    given: Mapping[str, Any], output_name: str | None, data_parallel: bool, report: bool, progress: bool
) -> str:
    """`run_training` from the run `given["init_from"]`, which supplies the settings that `given` omits."""
    directory = Path(output_name) if output_name else None
    config, inputs, model, derived_names = prepare_warm_start(given, directory)
    config = apply_stored_defaults(directory, config) if directory else config
    return _run_job(_resolve_identity(config, inputs, model, derived_names), directory, data_parallel, report, progress)
