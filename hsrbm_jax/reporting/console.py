"""Console summaries of a run's data and metrics."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hsrbm_jax.data.column_types import COLUMN_TYPES
from hsrbm_jax.data.table_schema import get_column_names
from hsrbm_jax.models.column_encoding import ColumnEncoding
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.inputs import Inputs
from hsrbm_jax.runs.sample_diagnostics import METRIC_NAMES

_MAX_PRINTED_CLASSES, _MAX_PRINTED_COLUMNS = 10, 40
_UNIT_COUNT_LABELS = {
    "dead_units": "dead",
    "always_on_units": "always on",
    "idle_units": "idle",
    "duplicate_units": "duplicate",
}


def format_summary(directory: Path, metrics: Mapping[str, Any]) -> str:
    """Formats a run's main metrics, with a line per layer and per split."""
    lines = []
    for index, size in enumerate(metrics["hidden"]):
        layer = {
            name: values[index]
            for name, values in metrics.items()
            if isinstance(values, list) and "likelihood" not in name
        }
        groups = f" in {layer['groups']} groups" if "groups" in layer else ""
        start = f" (from {layer['initial_hidden']})" if "initial_hidden" in layer else ""
        noun = "filters" if layer.get("positions", 1) > 1 else "units"
        # The metrics of an older run lack some of these counts.
        counts = ", ".join(f"{layer[name]} {label}" for name, label in _UNIT_COUNT_LABELS.items() if name in layer)
        lines.append(
            f"layer {index + 1}: {size} {noun}{start}{groups}, Sim(W) {layer['similarity']:.3f}, "
            f"largest cosine {layer['largest_cosine']:.2f}, mean activation {layer['mean_activation']:.3f}, {counts}"
        )
    if "selected_epochs" in metrics:
        lines.append(f"selected --l1_decay={metrics['selected_l1_decay']:g} --epochs={metrics['selected_epochs']}")
    for split in ("training", "validation", "test"):
        if row_count := metrics.get(f"{split}_group_violations"):
            lines.append(f"{split} rows that violate a group of exclusive columns: {row_count:,}")
        if (accuracy := metrics.get(f"{split}_accuracy")) is not None:
            lines.append(f"{split} accuracy {accuracy:.2%}")
        if (r_squared := metrics.get(f"{split}_r2")) is not None:
            lines.append(f"{split} R² {r_squared:.3f}")
        if (likelihood := metrics.get(f"{split}_log_likelihood")) is not None:
            low, high = metrics[f"{split}_log_likelihood_interval"]
            quantity = "bound on the log-likelihood" if metrics["log_likelihood_is_bound"] else "log-likelihood"
            lines.append(f"{split} {quantity} {likelihood:.2f}" + f" (between {low:.2f} and {high:.2f})" * (low < high))
    if split := metrics.get("sample_reference_split", ""):
        values = [
            f"{name.removeprefix('sample_').replace('_', ' ')} {metrics[name]:.3f}"
            for name in METRIC_NAMES
            if metrics[name] is not None
        ]
        lines.append(f"samples against {split} rows: {', '.join(values) or 'the chains diverged'}")
    if speed := metrics.get("updates_per_second"):
        lines.append(f"{speed:,.0f} updates per second")
    report = directory / "report.html"
    return "\n".join([*lines, f"report: {report}" if report.exists() else f"run: {directory}"])


def _join_names(names: Sequence[str], max_count: int) -> str:
    return ", ".join(names[:max_count]) + (", …" if len(names) > max_count else "")


def _describe_columns(inputs: Inputs) -> Iterator[str]:
    """A table's columns by type, and those whose rare categories are pooled."""
    train, encoding = inputs.get_dataset("training"), inputs.preprocessing
    if isinstance(encoding, ColumnEncoding):
        names = get_column_names(train)
        for column_type in (name for name in COLUMN_TYPES if name in encoding.types):
            members = [name for name, other in zip(names, encoding.types) if other == column_type]
            yield f"{column_type}: {'' if train.columns else 'index '}{_join_names(members, _MAX_PRINTED_COLUMNS)}"
        pooled = [f"{name} ({text})" for name, text in zip(names, encoding.describe_columns()) if "pooled" in text]
        yield from pooled[:_MAX_PRINTED_COLUMNS]


def describe_inputs(config: Config, inputs: Inputs) -> str:
    """Describes the splits, features and labels that were read."""
    splits, schema = inputs.splits, inputs.schema
    split_examples = {"training": splits.train, "validation": splits.validation, "test": splits.test}
    row_counts = ", ".join(
        f"{len(examples):,} {name}" for name, examples in split_examples.items() if examples is not None
    )
    source = config.data.encode(errors="backslashreplace").decode()  # a file name need not be UTF-8
    lines = [f"{source}: {row_counts} rows; {schema.width:,} features as {inputs.visible} units"]
    lines += _describe_columns(inputs)
    if inputs.task and schema.label_names:
        lines.append(f"{len(schema.label_names)} classes: {_join_names(schema.label_names, _MAX_PRINTED_CLASSES)}")
    else:
        lines.append("real-valued labels, for regression" if inputs.task else "no labels")
    return "\n  ".join([*lines, *inputs.notes])
