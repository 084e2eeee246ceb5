"""`hsrbm sweep`: trains the pipeline at many points, with one compiled program for each tree structure of plans."""

import dataclasses
import functools
import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from tqdm import tqdm

from hsrbm_jax.batching import BLOCK_ELEMENTS, BlockSize
from hsrbm_jax.data.dataset import Dataset, Schema
from hsrbm_jax.data.splits import Splits
from hsrbm_jax.errors import InputError
from hsrbm_jax.reporting.run_files import write_run
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.directory import lock_directory, read_finished_metrics, read_record
from hsrbm_jax.runs.identity import RunIdentity, compute_digest
from hsrbm_jax.runs.inputs import Inputs, prepare_inputs
from hsrbm_jax.runs.memory import estimate_training_bytes, put_splits_on_device, stream_large_splits
from hsrbm_jax.runs.metrics import compute_run_metrics, to_json_value
from hsrbm_jax.runs.pipeline import derive_likelihood_key, train_model
from hsrbm_jax.runs.plans import build_training_plan
from hsrbm_jax.runs.resolution import fill_unset_settings, resolve_config
from hsrbm_jax.runs.settings import format_value
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.search.format_1 import compute_format_1_defaults
from hsrbm_jax.search.ranking import (
    IMPUTATION_ERROR,
    Ranking,
    choose_criterion,
    compute_imputation_metrics,
    select_stored_criterion,
)
from hsrbm_jax.search.store import PointResult, Record, SweepStore
from hsrbm_jax.training.loop import scan_epochs
from hsrbm_jax.training.plan import TrainingPlan
from hsrbm_jax.training.sweeps import Point, choose_points_per_device, run_point_group

_SPLIT_SETTINGS: tuple[str, ...] = (
    "visible",
    "task",
    "test_size",
    "validation_size",
    "labels",
    "split_seed",
    "sequence_identity",
)
_SPLIT_SETTINGS += ("filter_size", "whiten")  # these select the preprocessing


def _train_point(schema: Schema, criterion: str, plan: TrainingPlan, splits: Splits) -> PointResult:
    model, histories = train_model(plan, splits, schema, scan_epochs)
    metrics = compute_run_metrics(model, splits, derive_likelihood_key(plan), plan.likelihood_budget)
    if criterion == IMPUTATION_ERROR:
        metrics |= compute_imputation_metrics(model, splits)
    return PointResult(model, metrics, histories)


def _train_stacked_plans(
    train: Callable[[TrainingPlan, Splits], PointResult],
    plans: Sequence[TrainingPlan],
    splits: Splits,
    lanes: int,
    requested_indices: Sequence[int],
) -> Iterator[dict[int, PointResult]]:
    """Stacks the leaves that differ between `plans`; the others become constants of the compiled program."""
    leaves, structure = jax.tree.flatten_with_path(plans[0])
    names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in leaves]
    is_fully_labelled = splits.labelled is splits.train  # then the rows are transferred once

    def train_leaves(point: Point, splits: Splits) -> PointResult:
        plan = jax.tree.unflatten(structure, [point[name] for name in names])
        return train(plan, splits._replace(labelled=splits.train) if is_fully_labelled else splits)

    points = [dict(zip(names, jax.tree.leaves(plan))) for plan in plans]
    shared = splits._replace(labelled=None) if is_fully_labelled else splits
    return run_point_group(train_leaves, points, [shared], lanes, requested_indices=requested_indices)


def _estimate_point_bytes(config: Config, splits: Splits) -> int:
    train = splits.train
    activation_count = len(train) * sum(config.hidden) if len(config.hidden) > 1 or splits.labelled else 0
    if config.visible == "mixed" and splits.labelled:  # each point fills the missing values with its own model
        activation_count += len(train) * train.width
    block_elements = min(BLOCK_ELEMENTS[BlockSize.DEVICE], len(train) * max(train.width, *config.hidden))
    return estimate_training_bytes(config, train) + 8 * (activation_count + block_elements)


def _broadcast_json(value: Any) -> Any:
    """Process 0's `value`. Other processes may have no access to the sweep's directory."""
    if jax.process_count() == 1:
        return value
    encoded = np.frombuffer(json.dumps(value).encode(), np.uint8)
    length = int(multihost_utils.broadcast_one_to_all(np.int32(len(encoded))))
    return json.loads(np.asarray(multihost_utils.broadcast_one_to_all(np.resize(encoded, length)), np.uint8).tobytes())


@dataclasses.dataclass
class SweepRunner:
    """The points of a sweep over one data set.

    With a `directory`, finished points are not trained again. If it is passed to the constructor and holds a sweep,
    the defaults that this sweep started with replace the current ones.
    """

    config: Config
    dataset: Dataset
    points: Sequence[Point]
    directory: Path | None = None
    progress: bool = False
    lanes: int | None = None
    keep_models: bool = False

    def __post_init__(self) -> None:
        self.config = fill_unset_settings(self.config, {"shrink": False})  # masks let pruned points share a program
        self._prepare_inputs = functools.lru_cache(1)(
            lambda config: prepare_inputs(config, self.dataset, validate=True)
        )
        self._static_names = [
            name
            for name in self.points[0]
            if not Config.is_traced(name) or any(point[name] is None for point in self.points)
        ]
        # Points of one group have the same derived defaults. The groups and their order are part of the stored format.
        self._default_groups: dict[tuple, list[int]] = {}
        for index, point in enumerate(self.points):
            self._default_groups.setdefault(self._get_group_key(point), []).append(index)
        later_flags, group_defaults = _broadcast_json(self._read_stored_defaults())
        later_settings = {name: self.config.parse(name, text) for name, text in later_flags.items()}
        self.config = dataclasses.replace(self.config, **later_settings)
        self._stored_defaults = dict(zip(self._default_groups, group_defaults))
        validation = self.dataset.validation or self.dataset
        task = None if validation.labels is None else self.prepare_point(self.points[0])[1].task
        self.criterion = choose_criterion(self.config, self.points, task)

    def _get_group_key(self, point: Point) -> tuple:
        return *(point[name] for name in self._static_names), point.get("consistency") == 0

    def _read_stored_defaults(self) -> tuple[dict[str, str], Sequence[Mapping[str, Any]]]:
        """The flag values of settings that were added after the stored sweep, and each group's derived defaults."""
        if (
            jax.process_index() != 0
            or self.directory is None
            or not (record := read_record(self.directory, type(self.config)))
        ):
            return {}, []
        config = dataclasses.replace(record, derived_names=()).apply_stored_defaults(self.config)
        group_defaults = record.group_defaults or [
            compute_format_1_defaults(dataclasses.replace(config, **self.points[index]), self._split_data)
            for index, *_ in self._default_groups.values()
        ]
        return {name: format_value(getattr(config, name)) for name in record.absent_names}, group_defaults

    def _split_data(self, config: Config) -> Inputs:
        """Points with equal `_SPLIT_SETTINGS` share one copy of the data."""
        settings = {name: getattr(config, name) for name in _SPLIT_SETTINGS}
        return self._prepare_inputs(dataclasses.replace(self.config, **settings))

    def prepare_point(self, point: Point) -> tuple[Config, Inputs]:
        """A point's resolved settings and its data."""
        stored_defaults = self._stored_defaults.get(self._get_group_key(point), {})
        config = fill_unset_settings(dataclasses.replace(self.config, **point), stored_defaults)
        inputs = self._split_data(config)
        return resolve_config(config, inputs), inputs

    def build_identity(self, sweep_flags: Sequence[str] = ()) -> RunIdentity:
        """The content of the sweep's `flags.txt`. Also validates every group of points against the data."""
        flagfiles, group_defaults = [], list[dict[str, Any]]()
        for index, *_ in reversed(self._default_groups.values()):
            config, inputs = self.prepare_point(self.points[index])
            flagfiles.append(config.format_flagfile(omit_legacy=True))
            unset_names = [name for name, value in {**vars(self.config), **self.points[index]}.items() if value is None]
            derived = {name: value for name in unset_names if (value := getattr(config, name)) is not None}
            group_defaults.insert(0, derived)
        digest = compute_digest(json.dumps([list(self.points), flagfiles]))
        comment = f"{len(self.points)} points of fingerprint {digest}"
        return RunIdentity(self.config, inputs, (comment,), tuple(sweep_flags), group_defaults=group_defaults)

    def group_plans(self) -> list[dict[int, TrainingPlan]]:
        """The plans by point index, grouped by their data splits and their tree structure."""
        swept_names = [
            name for name, value in self.points[0].items() if any(point[name] != value for point in self.points)
        ]
        groups: dict[tuple, dict[int, TrainingPlan]] = {}
        for indices in self._default_groups.values():
            config = self.prepare_point(self.points[indices[0]])[0]
            split_settings = tuple(getattr(config, name) for name in _SPLIT_SETTINGS)
            for index in indices:
                values = {name: value for name, value in self.points[index].items() if value is not None}
                plan = build_training_plan(dataclasses.replace(config, **values), swept_names)
                groups.setdefault((split_settings, jax.tree.structure(plan)), {})[index] = plan
        return list(groups.values())

    def _train_group(
        self, plans: Mapping[int, TrainingPlan], pending: Collection[int]
    ) -> Iterator[dict[int, PointResult]]:
        # With the seeds of a setting adjacent, few models are candidates at a time.
        indices = sorted(plans, key=self.ranking.setting_indices.__getitem__)
        config, inputs = self.prepare_point(self.points[indices[0]])
        splits = stream_large_splits(inputs.splits, estimate_training_bytes(config, inputs.splits.train))
        train = functools.partial(_train_point, inputs.schema, self.criterion)
        is_streamed = any(examples.is_streamed for examples in splits if examples is not None)
        # Only mixed units infer missing values in traced data.
        needs_concrete_rows = is_streamed or (inputs.schema.allows_missing and inputs.visible != "mixed")
        if needs_concrete_rows or not plans[indices[0]].has_static_shapes:  # neither can be compiled as one program
            for index in filter(pending.__contains__, indices):
                plan = build_training_plan(self.prepare_point(self.points[index])[0])
                yield {index: jax.device_get(train(plan, splits))}
            return
        lanes = self.lanes or choose_points_per_device(lambda: _estimate_point_bytes(config, splits))
        offsets = [offset for offset, index in enumerate(indices) if index in pending]
        for chunk in _train_stacked_plans(train, [plans[index] for index in indices], splits, lanes, offsets):
            yield {indices[offset]: result for offset, result in chunk.items()}

    def _build_record(self, index: int, result: PointResult) -> Record:
        record = {"point": index, **to_json_value(dict(self.points[index]))}
        for name, history in result.histories.items():
            for epoch in np.flatnonzero(history["diverged"])[:1]:
                return record | {"status": f"diverged in epoch {epoch + 1} of {name}"}
        return record | {"status": "ok"} | to_json_value(result.metrics)

    def _get_store(self) -> SweepStore:
        assert self.directory is not None
        return SweepStore(self.directory, self.keep_models)

    def run(self, only: Collection[int] | None = None) -> list[Record]:
        """The records of all points, or of the indices in `only`. The list is complete only in process 0."""
        is_primary_process = jax.process_index() == 0
        store = self._get_store() if self.directory and is_primary_process else None
        records = store.read_records() if store else {}
        self.ranking = Ranking(self.points, select_stored_criterion(self.criterion, records.values()))
        for record in records.values():
            self.ranking.add_record(record)
        requested = set(range(len(self.points)) if only is None else only)
        pending = requested.difference(_broadcast_json(list(records)))
        groups = [plans for plans in self.group_plans() if not pending.isdisjoint(plans)] if pending else []
        is_hidden = not (self.progress and is_primary_process)
        with tqdm(total=len(requested), initial=len(requested - pending), unit="point", disable=is_hidden) as bar:
            for results in (results for plans in groups for results in self._train_group(plans, pending)):
                new_records = {index: self._build_record(index, result) for index, result in results.items()}
                previous_candidates = self.ranking.get_candidates()
                for record in new_records.values():
                    self.ranking.add_record(record)
                if store:
                    candidates = self.ranking.get_candidates()
                    store.write_chunk(new_records, results, candidates, previous_candidates - candidates)
                records |= new_records
                bar.update(len(results))
        return [records[index] for index in sorted(requested & records.keys())]

    def load_model(self, index: int) -> TrainedModel:
        """A finished point's model. Requires `keep_models`."""
        return self._get_store().load_model(index)

    def _load_or_train(self, record: Record, config: Config, inputs: Inputs) -> PointResult:
        if candidate := self._get_store().load_candidate(record["point"]):
            other_names = {"point", "status", *self.points[0]} - {"hidden"}  # `hidden` is also a metric
            metrics = {name: value for name, value in record.items() if name not in other_names}
            return PointResult(candidate[0], metrics, candidate[1])
        splits = stream_large_splits(inputs.splits, estimate_training_bytes(config, inputs.splits.train))
        result = _train_point(inputs.schema, self.criterion, build_training_plan(config), put_splits_on_device(splits))
        return result._replace(metrics=to_json_value(result.metrics))

    def write_best(self, records: Sequence[Record]) -> int:
        """After `run`, writes the best point as a run directory, and returns its index."""
        if (best := self.ranking.get_best_index()) is None:
            raise InputError(f"no point has a {self.ranking.criterion}: all diverged, or there is no validation data")
        config, inputs = self.prepare_point(self.points[best])
        directory = self._get_store().directory / "best"
        with lock_directory(directory, RunIdentity(config, inputs)):
            if not read_finished_metrics(directory):
                model, metrics, histories = self._load_or_train(records[best], config, inputs)
                inputs = inputs._replace(splits=stream_large_splits(inputs.splits))
                write_run(directory, config, inputs, model.remove_masked_units(), histories, metrics)
        return best
