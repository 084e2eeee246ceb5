"""Pruning, from a stored run to a new run directory."""

import dataclasses
import time
from pathlib import Path
from typing import Any

import jax
import optax

from hsrbm_jax.batching import map_rows
from hsrbm_jax.cases import Cases
from hsrbm_jax.data.splits import Splits
from hsrbm_jax.errors import InputError
from hsrbm_jax.jobs.train import run_in_directory
from hsrbm_jax.placement import put_on_device
from hsrbm_jax.pruning import DEFAULT_METHOD
from hsrbm_jax.pruning.selection import Pruning, Selection, mask_layer
from hsrbm_jax.reporting.run_files import write_run
from hsrbm_jax.reporting.tables import format_table
from hsrbm_jax.runs.checkpoints import WatchedLoop
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.directory import read_record
from hsrbm_jax.runs.identity import RunIdentity
from hsrbm_jax.runs.inputs import Inputs
from hsrbm_jax.runs.memory import estimate_training_bytes, put_splits_on_device, stream_large_splits
from hsrbm_jax.runs.metrics import compute_run_metrics, to_json_value
from hsrbm_jax.runs.pipeline import fill_splits, select_ranking_examples, train_supervised
from hsrbm_jax.runs.plans import build_training_plan
from hsrbm_jax.runs.stored_run import StoredRun
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.subsampling import subsample_rows

_TIMED_ROW_COUNT = 10_000
_TIMING_REPEATS = 5
_PRINTED_METRICS = ("hidden", "parameters", "validation_accuracy", "test_accuracy", "test_r2", "inference_microseconds")


def choose_default_method(directory: Path) -> str:
    """`DEFAULT_METHOD`, or "mdt" to resume a job in `directory` from a release that had that default."""
    record = read_record(directory)
    # `--shrink` and the current default were released together.
    return "mdt" if record and "shrink" in record.absent_names else DEFAULT_METHOD


def prune_model(
    model: TrainedModel, splits: Splits, plan: Pruning, layer: int, seed: int = 0
) -> tuple[TrainedModel, Selection]:
    """Removes the lowest-ranked units of hidden layer `layer` from both the machines and the network."""
    splits = fill_splits(model, splits)
    examples, classes = select_ranking_examples(splits, plan), len(model.schema.label_names or ())
    stack, network, selection = mask_layer(
        jax.random.key(seed), model.stack, model.network, examples, plan, layer, splits.validation, classes
    )
    return dataclasses.replace(model, stack=stack, network=network).remove_masked_units(), selection


def measure_inference_seconds(model: TrainedModel, examples: Cases) -> float:
    """Returns the inference time per example: the minimum of several repeats, which excludes compilation."""
    sample = put_on_device(subsample_rows(examples, _TIMED_ROW_COUNT))
    timings = []
    for _ in range(1 + _TIMING_REPEATS):
        started = time.perf_counter()
        jax.block_until_ready(
            model.outputs(sample)
            if model.network
            else map_rows(model.encoder(), model.fill_examples(sample), model.feature_width)
        )
        timings.append(time.perf_counter() - started)
    return min(timings) / len(sample)


def _measure_cost(model: TrainedModel, splits: Splits) -> dict[str, Any]:
    return {
        "parameters": optax.tree.size(model.network or model.stack),
        "inference_microseconds": 1e6 * measure_inference_seconds(model, splits.train),
    }


def _prune_in_directory(
    config: Config,
    inputs: Inputs,
    model: TrainedModel,
    plan: Pruning,
    layer: int,
    directory: Path,
    command: str,
    progress: bool,
    derived_names: tuple[str, ...],
) -> dict[str, Any]:
    """Writes a pruned copy of a run. Its metrics include those of the source run under `before`."""
    from hsrbm_jax.reporting.html_report import Section
    from hsrbm_jax.runs.plots import plot_pruning

    splits = put_splits_on_device(
        stream_large_splits(inputs.splits, estimate_training_bytes(config, inputs.splits.train))
    )
    pruned, selection = prune_model(model, splits, plan, layer, config.seed)

    def execute(loop: WatchedLoop) -> dict[str, Any]:
        final_model = pruned
        if config.finetune_epochs or not model.finetuned:
            # A read-out depends on the generative model's features, so it is refitted after pruning.
            final_model, _ = train_supervised(
                build_training_plan(config),
                pruned if model.finetuned else dataclasses.replace(pruned, network=None),
                splits,
                loop,
            )
        before, after = (
            to_json_value(compute_run_metrics(version, splits) | _measure_cost(version, splits))
            for version in (model, final_model)
        )
        section = Section(
            "Pruning", f"Layer {layer} by {plan.method}, before any further training.", plot_pruning(selection)
        )
        metrics = after | {"before": before}
        write_run(
            directory, config, inputs._replace(splits=splits), final_model, loop.histories, metrics, [section], command
        )
        return metrics

    identity = RunIdentity(config, inputs, (f"then {command}",), derived_names=derived_names, source_model=model)
    return run_in_directory(directory, identity, progress, execute)


def run_pruning(
    run_path: str | None,
    source: str | None,
    plan: Pruning,
    layer: int,
    *,
    finetune_epochs: int | None,
    directory: Path,
    command: str,
    progress: bool,
) -> str:
    """Prunes a stored run into `directory`, and returns a summary. `source` relocates the run's training data."""
    run = StoredRun.open(run_path)
    config, inputs = run.get_config(source), run.read_inputs(source)
    if finetune_epochs is not None:
        config = dataclasses.replace(config, finetune_epochs=finetune_epochs)
    if config.finetune_epochs and inputs.splits.labelled is None:
        raise InputError("--finetune_epochs needs labels")
    derived_names = run.record.derived_names if run.record and not run.record.is_format_1 else ()
    after = _prune_in_directory(config, inputs, run.model, plan, layer, directory, command, progress, derived_names)
    before = after["before"]
    names = [name for name in _PRINTED_METRICS if name in before and name in after]
    table = format_table([{"": name, "before": before[name], "after": after[name]} for name in names])
    return f"{table}\nreport: {directory / 'report.html'}"
