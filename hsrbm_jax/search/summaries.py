"""A sweep's records, averaged over seeds, as a table and as plots."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from hsrbm_jax.files import write_atomically
from hsrbm_jax.reporting.html_report import encode_png
from hsrbm_jax.reporting.tables import write_records
from hsrbm_jax.runs import plots
from hsrbm_jax.runs.plot_layout import create_panels
from hsrbm_jax.runs.settings import format_value
from hsrbm_jax.search.ranking import group_seeds
from hsrbm_jax.training.sweeps import Point, group_points

type Row = Mapping[str, Any]

_MAX_SERIES = 12


def compute_mean_and_margin(values: Sequence[float]) -> tuple[float, float | None]:
    """The mean, and the half-width of its 95% Student interval where there are several values."""
    margin = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)) if len(values) > 1 else None
    return float(np.mean(values)), margin


def summarize_metric(name: str, values: Sequence[float]) -> dict[str, Any]:
    """A metric's mean over seeds and its 95% margin, as table columns."""
    return dict(zip((name, f"{name}_ci95"), compute_mean_and_margin(values)))


def flatten_metrics(record: Row) -> dict[str, float]:
    """A record's numeric metrics. Those of a second layer get the suffix _2, and so on."""
    flat = {}
    for name, value in record.items():
        for index, element in enumerate(value if isinstance(value, list) else [value]):
            if isinstance(element, int | float) and not isinstance(element, bool) and not name.endswith("_interval"):
                flat[f"{name}_{index + 1}" if index else name] = element
    return flat


def _format_setting(value: Any) -> Any:
    return (
        value
        if isinstance(value, int | float) and not isinstance(value, bool)
        else format_value(value).replace(",", "x")
    )


def aggregate_seeds(points: Sequence[Point], records: Sequence[Row]) -> list[dict[str, Any]]:
    """A row for each setting, with each metric's mean and 95% margin (`NAME_ci95`) over the finished seeds."""
    rows = []
    for settings, indices in group_seeds(points).items():
        finished = [flatten_metrics(records[index]) for index in indices if records[index]["status"] == "ok"]
        row = {name: _format_setting(value) for name, value in settings} | {
            "seeds": len(finished),
            "diverged": len(indices) - len(finished),
        }
        for name in set().union(*finished) - {"point", *points[0]}:
            row |= summarize_metric(name, [metrics[name] for metrics in finished if name in metrics])
        leading_columns = [name for name, _ in settings] + ["seeds", "diverged"]
        rows.append({name: row[name] for name in [*leading_columns, *sorted(row.keys() - set(leading_columns))]})
    return rows


def group_series(rows: Sequence[Row], axis: str, metric: str, split_by: Sequence[str]) -> dict[str, Any]:
    """A series of `metric` against `axis` for each combination of `split_by`, for `plot_series`."""
    rows = [row for row in rows if metric in row]
    series = {}
    for settings, indices in group_points(rows, split_by).items():
        series_rows = sorted(
            (rows[index] for index in indices), key=lambda row: 0 if isinstance(row[axis], str) else row[axis]
        )
        x = [int(value) if str(value).isdecimal() else value for value in (row[axis] for row in series_rows)]
        name = ", ".join(
            str(value) if len(settings) == 1 and isinstance(value, str) else f"{key}={value}" for key, value in settings
        )
        series[name] = x, [row[metric] for row in series_rows], [row.get(f"{metric}_ci95") or 0 for row in series_rows]
    return series


def _render_plots(rows: Sequence[Row], axes: Sequence[str], criterion: str) -> Iterator[tuple[str, bytes]]:
    metric_names = [name for name in (criterion, "similarity", "mean_activation") if any(name in row for row in rows)]
    for axis in axes:
        figure, panels = create_panels(len(metric_names))
        for metric, panel in zip(metric_names, panels):
            series = group_series(rows, axis, metric, [other for other in axes if other != axis])
            if len(series) > _MAX_SERIES:
                series = group_series(rows, axis, metric, [])
            plots.plot_series(series, axis, metric.replace("_", " "), panel, joined=len(series) > 1 or len(axes) == 1)
        yield f"{axis}.png", encode_png(figure)


def write_tables(
    directory: Path, points: Sequence[Point], records: Sequence[Row], criterion: str
) -> list[dict[str, Any]]:
    """Writes `results.csv`, `summary.csv` and a plot for each axis, and returns the summary."""
    write_records(directory / "results.csv", records)
    rows = aggregate_seeds(points, records)
    write_records(directory / "summary.csv", rows)
    if any(row["seeds"] for row in rows):
        for name, png in _render_plots(rows, [name for name in points[0] if name != "seed"], criterion):
            write_atomically(directory / name, png)
    return rows
