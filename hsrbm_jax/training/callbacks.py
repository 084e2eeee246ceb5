"""Runs a phase's epochs from Python, and calls back after each."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from hsrbm_jax.cases import Cases
from hsrbm_jax.training.loop import Phase, pad_examples, run_epoch


class EpochReport(NamedTuple):
    """The argument of a callback, after each epoch.

    Attributes:
        name: The name of the training phase, such as "rbm" or "rbm stage 2".
        epoch: The index of the completed epoch, from 0. `fit` counts over all stages of its recipe.
        epoch_count: The number of epochs if no callback stops training.
        state: The state after the epoch. In `fit` it is a `TrainState`, so `state.model` is the current model.
        metrics: The epoch's row of the history, as Python scalars.
        seconds: The epoch's wall time, including any compilation and excluding callbacks.
    """

    name: str
    epoch: int
    epoch_count: int
    state: Any
    metrics: dict[str, float]
    seconds: float


class Callback(Protocol):
    """Observes an epoch, and returns True to stop training."""

    def __call__(self, report: EpochReport, /) -> bool | None: ...


class EpochsResult(NamedTuple):
    """The final state, each epoch's metrics as NumPy scalars, and whether a callback returned True."""

    state: Any
    rows: list[dict[str, Any]]
    is_stopped: bool


def run_epochs(
    name: str, phase: Phase, state: Any, examples: Cases, callbacks: Sequence[Callback], first_epoch: int = 0
) -> EpochsResult:
    """Runs `phase` from `first_epoch`, and calls `callbacks` in order after each epoch until one returns True."""
    data, rows = pad_examples(examples, phase.batch_size), []
    for epoch in range(first_epoch, phase.epochs):
        start_time = time.perf_counter()
        state, metrics = run_epoch(phase, state, data, epoch)
        rows.append(jax.device_get(metrics))
        scalars = {key: np.asarray(value).item() for key, value in rows[-1].items()}
        report = EpochReport(name, epoch, phase.epochs, state, scalars, time.perf_counter() - start_time)
        if any(callback(report) for callback in callbacks):
            return EpochsResult(state, rows, is_stopped=True)
    return EpochsResult(state, rows, is_stopped=False)
