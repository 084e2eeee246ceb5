"""Runs one method over seeds, after tuning its λ on validation data. Completed sweeps are stored and reused."""

import dataclasses
import functools
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hsrbm_jax.data.splits import Splits
from hsrbm_jax.errors import InputError
from hsrbm_jax.evaluation.features import activity_correlation
from hsrbm_jax.evaluation.probes import KERNELS
from hsrbm_jax.files import write_atomically
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.directory import lock_directory
from hsrbm_jax.runs.inputs import read_training_data
from hsrbm_jax.runs.metrics import compute_probe_metrics
from hsrbm_jax.runs.presets import FIXED_SUPERVISION
from hsrbm_jax.runs.storage import read_json
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.search.runner import SweepRunner
from hsrbm_jax.search.summaries import compute_mean_and_margin, flatten_metrics, summarize_metric
from hsrbm_jax.subsampling import subsample_rows

PENALTY_WEIGHTS = (0.03, 0.1, 0.3, 1.0)
"""The values of λ that every method is tuned over."""
SVM_ROW_COUNT = 5000


# The papers have binary units, CD-1 and no constraint against collapse, whatever the defaults of `hsrbm train`.
_PAPER_MODEL: dict[str, Any] = {
    **FIXED_SUPERVISION,
    "hidden_units": "bernoulli",
    "sampler": "cd",
    "collapse_weight": 0.0,
    "saturation_weight": 0.0,
    "allow_binomial": False,
    "shrink": False,
}


class Method(NamedTuple):
    """Settings of `hsrbm train`, and the names of those that take the tuned λ."""

    settings: Mapping[str, Any]
    tuned: tuple[str, ...] = ()

    def with_settings(self, **settings: Any) -> "Method":
        return self._replace(settings={**self.settings, **settings})


@dataclasses.dataclass(frozen=True)
class Trial:
    """The results of one method. `trial[name]` lists a metric by seed; accuracies and errors are in %.

    Attributes:
        sweep: The runner, which stores the models.
        penalty_weight: The selected λ, or None for a method without tuned settings.
        metrics: The metrics at the selected λ, by point index. Diverged seeds are omitted.
        tuning: The first seed's metrics at each λ that did not diverge.
    """

    sweep: SweepRunner
    penalty_weight: float | None
    metrics: dict[int, dict[str, float]]
    tuning: dict[float, dict[str, float]]

    def __getitem__(self, name: str) -> list[float]:
        return [metrics[name] for metrics in self.metrics.values()]

    @property
    def splits(self) -> Splits:
        return self.sweep.prepare_point(self.sweep.points[0])[1].splits

    def load_models(self) -> Iterable[TrainedModel]:
        return map(self.sweep.load_model, self.metrics)

    def summarize(self, *names: str) -> dict[str, Any]:
        """Table columns with the mean of each metric and its 95% margin."""
        row: dict[str, Any] = {"seeds": len(self.metrics)}
        for name in names:
            row |= summarize_metric(name, self[name])
        return row


def build_series(trials: Mapping[Any, Trial], name: str) -> tuple[Any, Any, Any]:
    """The keys of `trials` with the means and margins of one metric, for `plot_series`."""
    means, margins = zip(*(compute_mean_and_margin(trial[name]) for trial in trials.values()))
    return list(trials), means, margins


def _compute_probes(model: TrainedModel, splits: Splits) -> dict[str, float]:
    features = subsample_rows(splits.train, 10_000).append_transform(model.encoder())
    metrics = {"correlation": float(activity_correlation(features))}
    held_out: dict[str, Any] = {"validation_": splits.validation, "": splits.test}
    if not all(held_out.values()) or not (
        scores := compute_probe_metrics(model, splits.labelled, held_out, SVM_ROW_COUNT)
    ):
        raise InputError("the SVMs need validation data, and two or more classes")
    for split in held_out:
        metrics |= {f"{split}{kernel}_svm": 100 * scores[f"{split}{kernel}_svm_accuracy"] for kernel in KERNELS}
        metrics[f"{split}svm"] = float(np.mean([metrics[f"{split}{kernel}_svm"] for kernel in KERNELS]))
    return metrics


def _run_points(sweep: SweepRunner, indices: Sequence[int], with_probes: bool) -> dict[int, dict[str, float]]:
    """Runs the points at `indices`, and returns the metrics of those that did not diverge."""
    assert sweep.directory is not None
    finished = {record["point"]: flatten_metrics(record) for record in sweep.run(indices) if record["status"] == "ok"}
    for index, metrics in finished.items():
        metrics["test_error"] = 100 - 100 * metrics.get("test_accuracy", np.nan)
        path = sweep.directory / f"probes-{index}.json"
        if with_probes and not path.exists():
            splits = sweep.prepare_point(sweep.points[index])[1].splits
            write_atomically(path, json.dumps(_compute_probes(sweep.load_model(index), splits)))
        metrics |= read_json(path) if with_probes else {}
    return finished


@dataclasses.dataclass
class Study:
    """The output directory, data and size of the experiments.

    Attributes:
        directory: Receives the results, and the sweeps that experiments share.
        quick: Whether to train tiny models, by default on the embedded digits.
        data: A source that replaces the experiment's default data.
        label: The label column or array of `data`.
        progress: Whether to show progress bars.
    """

    directory: Path
    quick: bool = False
    data: str | None = None
    label: str | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        self._read = functools.cache(read_training_data)

    def claim_directory(self) -> None:
        """Rejects a directory that contains anything but reproductions."""
        with lock_directory(self.directory, "# hsrbm reproduce\n"):
            pass

    def select_by_mode[Value](self, quick: Value, full: Value) -> Value:
        return quick if self.quick else full

    @property
    def source(self) -> str:
        return self.data or self.select_by_mode("digits", "mnist")

    @property
    def source_name(self) -> str:
        return Path(self.source).name

    @property
    def penalty_weights(self) -> Sequence[float]:
        return self.select_by_mode(PENALTY_WEIGHTS[1:3], PENALTY_WEIGHTS)

    def run_trial(self, method: Method, seed_count: int, with_probes: bool = True) -> Trial:
        """Tunes λ with the first seed, by the SVMs' mean validation accuracy, and then runs the other seeds."""
        data_config = Config(data=self.source, label=self.label)
        settings = {**_PAPER_MODEL, **method.settings, "data": data_config.data}
        (config := dataclasses.replace(data_config, **settings)).check()
        weights, seed_count = self.penalty_weights if method.tuned else (0.0,), self.select_by_mode(2, seed_count)
        points = [dict.fromkeys(method.tuned, λ) | {"seed": seed} for λ in weights for seed in range(seed_count)]
        sweep = SweepRunner(config, self._read(data_config), points, progress=self.progress, keep_models=True)
        identity, inputs = sweep.build_identity(), sweep.prepare_point(points[0])[1]
        if inputs.task != "classification" or inputs.splits.test is None:
            raise InputError("this experiment needs data with classes; choose them with --label")
        self.claim_directory()
        sweep.directory = self.directory / "sweeps" / identity.compute_digest()
        if self.progress:
            print(f"{config.penalty} penalty, hidden {config.hidden}: {sweep.directory}", file=sys.stderr)
        with lock_directory(sweep.directory, identity):
            tuning = _run_points(sweep, range(0, len(points), seed_count), with_probes) if method.tuned else {}
            first_index = max(tuning, key=lambda index: tuning[index]["validation_svm"], default=0)
            metrics = _run_points(sweep, range(first_index, first_index + seed_count), with_probes)
        if len(metrics) < 2:
            raise InputError(f"training diverged on these data; see {sweep.directory}")
        metrics_by_weight = {weights[index // seed_count]: point_metrics for index, point_metrics in tuning.items()}
        return Trial(sweep, weights[first_index // seed_count] if method.tuned else None, metrics, metrics_by_weight)
