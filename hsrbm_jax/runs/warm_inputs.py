"""Opens the source run of `--init_from`, and reads the new run's data with that run's schema and scaling."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.data.ranges import require_training_range
from hsrbm_jax.data.schema import fit_schema, fit_training_ranges
from hsrbm_jax.errors import InputError
from hsrbm_jax.runs.config import Config, ReadingConfig
from hsrbm_jax.runs.directory import FLAGS_FILE, METRICS_FILE
from hsrbm_jax.runs.identity import compute_split_fingerprint
from hsrbm_jax.runs.inputs import Inputs, attach_weights, choose_dataset_task, prepare_inputs, read_inference_data
from hsrbm_jax.runs.resolution import unset_settings
from hsrbm_jax.runs.stored_run import StoredRun
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.runs.warm_settings import inherit_settings

_LABEL_FIELDS = ("label_name", "label_position", "label_names", "target_shift", "target_scale")
_NO_TEST_NOTE = "no test rows, since --init_from may have trained on rows of these data; set --test_data or --test_size"


class WarmStart(NamedTuple):
    """The unresolved settings and the data of a warm start, and the model that it starts from.

    `derived_names` are the inherited settings that the source run derived from its data.
    """

    config: Config
    inputs: Inputs
    model: TrainedModel
    derived_names: tuple[str, ...]


def _open_source_run(path: str, output_directory: Path | None) -> StoredRun:
    location = Path(path).expanduser()
    if not location.exists():
        raise InputError(f"--init_from={path} does not exist")
    directory = location if location.is_dir() else location.parent
    if not ((directory / FLAGS_FILE).exists() and (directory / METRICS_FILE).exists()):
        raise InputError(f"--init_from={path} is not a finished run: it needs {FLAGS_FILE} and {METRICS_FILE}")
    if output_directory and output_directory.resolve().is_relative_to(directory.resolve()):
        raise InputError(f"--out={output_directory} must be outside --init_from={path}, which is only read")
    run = StoredRun.open(str(location))
    if run.record is None:
        raise InputError(f"--init_from={path} is not the model of a run; pass the run's directory")
    return run


def _find_source_split(run: StoredRun, config: Config, dataset: Dataset) -> Inputs | None:
    """The source run's split of `config.data`, or None if those are not its data."""
    source = run.get_config()
    if any(getattr(config, name) != getattr(source, name) for name in ReadingConfig.__dataclass_fields__):
        try:
            dataset = read_inference_data(config.data, source, run.model.schema)
        except InputError:
            return None
    return run.find_training_split(config.data, dataset)


def _reset_row_settings(config: Config, given: Mapping[str, Any], derived_names: tuple[str, ...]) -> Config:
    """`config` without the inherited settings that describe the source run's rows."""
    names = ["weights"]
    if (config.validation_size or 0) >= 1 or "validation_size" in derived_names:
        names.append("validation_size")
    if config.epochs and "epochs" in derived_names:
        names.append("epochs")
    # A file with appended rows counts as new data, and a new split of it would test on old training rows.
    config = dataclasses.replace(config, test_size=given.get("test_size", 0.0))
    return unset_settings(config, set(names) - given.keys())


def _add_label_schema(model: TrainedModel, config: Config, dataset: Dataset) -> TrainedModel:
    """A model that was trained without labels, with the label fields of `dataset` in its schema."""
    schema = fit_schema(dataset, config.visible or "", choose_dataset_task(config, dataset) or "")
    schema = fit_training_ranges(schema, dataset)
    label_fields = {name: getattr(schema, name) for name in _LABEL_FIELDS}
    return dataclasses.replace(model, schema=dataclasses.replace(model.schema, **label_fields))


def _require_same_test_rows(source_split: Inputs, inputs: Inputs, run: StoredRun) -> None:
    """Rejects a split of the source run's own data that releases the test rows which that run held out."""
    if compute_split_fingerprint(source_split, "test") != compute_split_fingerprint(inputs, "test"):
        raise InputError(
            f"these are the data of {run.path}, so its test rows must stay test rows; "
            "omit --test_size, --split_seed, --test_data and --label"
        )


def prepare_warm_start(given: Mapping[str, Any], output_directory: Path | None) -> WarmStart:
    """Completes the settings `given`, which include `init_from`, from the source run, and reads the data."""
    run = _open_source_run(given["init_from"], output_directory)
    assert run.record is not None
    source, model = run.get_config(), run.model
    derived_names = tuple(name for name in run.record.derived_names if name not in given)
    config = inherit_settings(given, source, model, derived_names)
    dataset = read_inference_data(config.data, config, model.schema)
    if source.task is None and dataset.labels is not None:
        model = _add_label_schema(model, config, dataset)
    elif source.task == "regression" and dataset.labels is not None and dataset.labels.dtype.kind not in "biuf":
        raise InputError(f"{run.path} is a regression, but the labels of {config.data} are not numbers")
    if (source_split := _find_source_split(run, config, dataset)) is None:
        config = _reset_row_settings(config, given, derived_names)
    if not (source.finetune_epochs or config.validation_size or "validation_size" in given):
        config = dataclasses.replace(config, validation_size=None)  # fine-tuning, if it is new, needs validation rows
    inputs = prepare_inputs(config, attach_weights(config, dataset), model=model)
    if source_split is None and not model.schema.symbols:
        require_training_range(inputs.get_dataset("training").inputs, model.schema)
    # The rows of a separate test split or file can never become training rows.
    if dataset.test is None and source_split is not None and source_split.splits.test is not None:
        _require_same_test_rows(source_split, inputs, run)
    elif source_split is None and inputs.task and inputs.splits.test is None and "test_size" not in given:
        inputs = inputs._replace(notes=(*inputs.notes, _NO_TEST_NOTE))
    return WarmStart(config, inputs, model, derived_names)
