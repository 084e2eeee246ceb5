"""The `Loop` of the commands and estimators: callbacks for divergence, timing, progress and checkpoints."""

import contextlib
import dataclasses
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from hsrbm_jax.cases import Cases
from hsrbm_jax.errors import DivergenceError, InputError
from hsrbm_jax.runs.storage import read_arrays, write_arrays
from hsrbm_jax.training.callbacks import Callback, EpochReport, run_epochs
from hsrbm_jax.training.loop import Metrics, Phase, compute_batch_shape

_CHECKPOINT_INTERVAL_SECONDS = 5.0
_DISPLAYED_METRICS = ("reconstruction_error", "mean_activation", "similarity", "swap_rate", "loss", "validation_error")

type HistoryRow = dict[str, float]


def _raise_on_divergence(report: EpochReport) -> None:
    if report.metrics["diverged"]:
        raise DivergenceError.from_epoch(report.name, report.epoch)


def _is_stop_requested(report: EpochReport) -> bool:
    return bool(report.metrics.get("stop"))


class _HistoryRecorder:
    """A callback that keeps the latest state and the history so far, with each epoch's timing."""

    def __init__(self, state: Any, rows: list[HistoryRow], updates_per_epoch: int) -> None:
        self._rows, self._first_epoch, self._updates_per_epoch = list(rows), len(rows), updates_per_epoch
        # Assigned as one tuple, so that a KeyboardInterrupt cannot separate a state from its epoch count.
        self._latest = state, len(rows)

    def get_checkpoint(self) -> tuple[Any, list[HistoryRow]]:
        state, epoch_count = self._latest
        return state, self._rows[:epoch_count]

    def __call__(self, report: EpochReport) -> None:
        row = {name: float(value) for name, value in report.metrics.items()}
        has_compiled = report.epoch == self._first_epoch
        self._rows.append(
            row | {"seconds": report.seconds, "updates": self._updates_per_epoch, "compiled": has_compiled}
        )
        self._latest = report.state, len(self._rows)


@contextlib.contextmanager
def _show_progress(name: str, first_epoch: int, epoch_count: int) -> Iterator[Callback]:
    """Yields a callback that advances a progress bar."""
    interval = 0.2 if sys.stderr.isatty() else 10
    with tqdm(desc=name, total=epoch_count, initial=first_epoch, unit="epoch", mininterval=interval) as bar:

        def advance_bar(report: EpochReport) -> None:
            metrics = report.metrics
            bar.set_postfix({key: f"{metrics[key]:.4f}" for key in _DISPLAYED_METRICS if key in metrics}, refresh=False)
            bar.update()

        yield advance_bar


@contextlib.contextmanager
def _write_checkpoints(path: Path, recorder: _HistoryRecorder) -> Iterator[Callback]:
    """Yields a callback that saves a checkpoint periodically, and saves one on exit, also after an exception."""
    saved_epoch_count, saved_time = len(recorder.get_checkpoint()[1]), time.monotonic()

    def save_if_due(report: EpochReport) -> None:
        nonlocal saved_epoch_count, saved_time
        if report.epoch == 0 or time.monotonic() - saved_time > _CHECKPOINT_INTERVAL_SECONDS:
            _save_checkpoint(path, *recorder.get_checkpoint())
            saved_epoch_count, saved_time = report.epoch + 1, time.monotonic()

    try:
        yield save_if_due
    finally:
        if len(recorder.get_checkpoint()[1]) > saved_epoch_count:
            _save_checkpoint(path, *recorder.get_checkpoint())


@dataclasses.dataclass
class WatchedLoop:
    """A `Loop` that runs epochs from Python, raises `DivergenceError` on divergence, and can resume.

    A resumed run repeats the whole pipeline: each phase continues from its checkpoint, and a finished phase returns
    immediately. Keys depend only on the phase and the epoch, so the result equals that of an uninterrupted run.

    Attributes:
        directory: The checkpoint directory, or None for no checkpoints.
        progress: Whether to show a progress bar.
        writes: False on the hosts that only read the checkpoints.
        histories: Each finished phase's history, by phase name.
    """

    directory: Path | None = None
    progress: bool = False
    is_writer: bool = True
    histories: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)

    def __call__(self, name: str, phase: Phase, state: Any, examples: Cases) -> tuple[Any, Metrics]:
        path = self.directory / f"{name.replace(' ', '_')}.safetensors" if self.directory else None
        state, rows = _load_checkpoint(path, state) if path and path.exists() else (state, [])
        recorder = _HistoryRecorder(state, rows, compute_batch_shape(len(examples), phase.batch_size)[0])
        with contextlib.ExitStack() as stack:
            callbacks: list[Callback] = [_raise_on_divergence, recorder]
            if path and self.is_writer:
                callbacks.append(stack.enter_context(_write_checkpoints(path, recorder)))
            if self.progress:
                callbacks.append(stack.enter_context(_show_progress(name, len(rows), phase.epochs)))
            if not (rows and rows[-1].get("stop")):
                run_epochs(name, phase, state, examples, [*callbacks, _is_stop_requested], len(rows))
        state, rows = recorder.get_checkpoint()
        self.histories[name] = {key: np.array([row[key] for row in rows], np.float32) for key in rows[0]}
        return state, self.histories[name]

    def compute_updates_per_second(self, prefix: str) -> float | None:
        """The throughput of the phase named `prefix` and its stages, excluding epochs that compiled.

        If every epoch compiled, as in a run of one epoch, all are included and the result is a lower bound.
        """
        phases = [history for name, history in self.histories.items() if re.fullmatch(rf"{prefix}( stage \d+)?", name)]
        if not phases:
            return None
        updates, seconds, compiled = (
            np.concatenate([phase[key] for phase in phases]) for key in ("updates", "seconds", "compiled")
        )
        is_timed = (compiled == 0) | compiled.all()
        return float(updates[is_timed].sum() / seconds[is_timed].sum())


def _list_leaf_paths(state: Any) -> list[str]:
    return [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in jax.tree.leaves_with_path(state)]


def _save_checkpoint(path: Path, state: Any, rows: list[HistoryRow]) -> None:
    path.parent.mkdir(exist_ok=True)
    arrays = {str(index): leaf for index, leaf in enumerate(jax.tree.leaves(state))}
    write_arrays(path, arrays, {"history": rows, "paths": _list_leaf_paths(state)})


def _load_checkpoint(path: Path, template: Any) -> tuple[Any, list[HistoryRow]]:
    arrays, description = read_arrays(path)
    leaves, structure = jax.tree.flatten(template)
    shapes, paths = {str(index): leaf.shape for index, leaf in enumerate(leaves)}, _list_leaf_paths(template)
    has_same_shapes = {name: array.shape for name, array in arrays.items()} == shapes
    # Format 1 checkpoints record no paths.
    if not has_same_shapes or description.get("paths", paths) != paths or not description.get("history"):
        raise InputError(f"{path} does not belong to this run; delete it to train that phase again")
    return jax.tree.unflatten(structure, [jnp.asarray(arrays[name]) for name in shapes]), description["history"]
