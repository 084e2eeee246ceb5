"""Drivers of contrastive training: `fit`, and the initial state and batches for a custom loop."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hsrbm_jax.bounds import (
    NON_NEGATIVE_INTEGER,
    POSITIVE_INTEGER,
    check_hyperparameters,
    make_integer_bounds,
    require_bounds,
)
from hsrbm_jax.cases import Cases, Data, as_cases
from hsrbm_jax.dispatch import is_eager, jit_with_trace_cache
from hsrbm_jax.errors import InputError
from hsrbm_jax.evaluation.features import similarity
from hsrbm_jax.evaluation.targets import convert_class_targets, convert_targets
from hsrbm_jax.models.inference import MEAN_FIELD_ROUNDS
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.missing import copy_from_other_rows
from hsrbm_jax.models.pooling import limit_row_count
from hsrbm_jax.numerics import Hyperparameter, is_all_finite, static_field
from hsrbm_jax.placement import put_on_device
from hsrbm_jax.random_bits import derive_subkey
from hsrbm_jax.sparsity.grouping import Groups, count_groups
from hsrbm_jax.subsampling import draw_statistics_sample
from hsrbm_jax.training.callbacks import Callback, EpochReport, run_epochs
from hsrbm_jax.training.loop import Loop, Phase, iterate_updates, scan_epochs, should_pad
from hsrbm_jax.training.recipes import Recipe, Stage
from hsrbm_jax.training.snapshots import fill_unwritten_snapshots, init_snapshots
from hsrbm_jax.training.step import (
    Metrics,
    TrainState,
    measure_reconstruction,
    regroup_units,
    require_width,
    resolve_imputation,
    start_stage,
    train_step,
)

_SAMPLE_ROW_COUNT = 1000

_start_stage = jit_with_trace_cache(start_stage, static_argnames=("batch_size", "batch_row_count", "rounds"))


class Fitted(NamedTuple):
    """The result of `fit`.

    Attributes:
        model: The trained machine.
        groups: For each hidden layer, the group index of each unit.
        history: Each metric's value at every epoch.
        snapshots: None, or a machine whose leaves have a leading axis: the independent model of the data, then each
            requested snapshot.
        state: The final state, for `fit(resume=)` or `train_step`.
    """

    model: Machine
    groups: tuple[Groups, ...]
    history: Metrics
    snapshots: Machine | None
    state: TrainState


class ContrastivePhase(Phase):
    """One stage of a recipe. Each epoch's metrics are computed on `monitored`; with None, only `diverged` is."""

    stage: Stage
    monitored: Cases | None = None
    rounds: int = static_field(default=MEAN_FIELD_ROUNDS)

    def step(
        self, key: PRNGKeyArray, state: TrainState, batch: Cases, progress: Hyperparameter
    ) -> tuple[TrainState, Metrics]:
        return train_step(key, state, batch, self.stage, progress, mean_field_rounds=self.rounds, measure=False)

    def end_epoch(self, key: PRNGKeyArray, state: TrainState, epoch: Int[Array, ""]) -> tuple[TrainState, Metrics]:
        if self.monitored is None:
            metrics = {"diverged": ~is_all_finite(state.model)}
        else:
            metrics = measure_reconstruction(
                state.model, self.monitored.values(), self.rounds, bool(self.stage.imputation_steps)
            )
            metrics |= {"similarity": similarity(state.model.get_filters(0)), "groups": count_groups(state.groups[0])}
        if interval := self.stage.regroup_every:
            is_due = ((epoch + 1) % interval == 0) & (epoch + 1 < self.epochs)
            state = jax.lax.cond(is_due, lambda: regroup_units(key, state, self.stage), lambda: state)
        return state, metrics


def _build_phases(key: PRNGKeyArray, recipe: Recipe | Stage, batch_size: int) -> list[ContrastivePhase]:
    """A phase for each stage that has epochs, with its key and its interval of the schedule."""
    stages = (recipe,) if isinstance(recipe, Stage) else tuple(recipe)
    check_hyperparameters(stages)
    require_bounds(POSITIVE_INTEGER, batch_size=batch_size)
    phases: list[ContrastivePhase] = []
    epoch_count, first_epoch = sum(stage.epochs for stage in stages), 0
    if epoch_count == 0:
        raise InputError("the recipe has no epochs")
    for stage in stages:
        if stage.epochs > 0:
            span = first_epoch / epoch_count, (first_epoch + stage.epochs) / epoch_count
            phases.append(ContrastivePhase(derive_subkey(key, len(phases)), span, stage.epochs, batch_size, stage))
            first_epoch += stage.epochs
    return phases


def _prepare_state(
    model: Machine, stages: list[Stage], groups: tuple[Groups, ...], resume: TrainState | None
) -> TrainState:
    """Validates the arguments against `model`, and returns the state that `start_stage` completes."""
    check_hyperparameters(model)
    for stage in stages:
        if isinstance(stage.penalty, tuple) and len(stage.penalty) != model.depth:
            raise InputError(f"penalty has {len(stage.penalty)} entries but the model has {model.depth} hidden layers")
    hidden_sizes = model.feature_counts[1 : model.depth + 1]
    if groups and [np.shape(indices) for indices in groups] != [(size,) for size in hidden_sizes]:
        raise InputError(f"groups must have one vector for each hidden layer, of lengths {hidden_sizes}")
    for indices, size in zip(groups, hidden_sizes):
        require_bounds(make_integer_bounds(0, size - 1), groups=indices)
    if resume is None:
        return TrainState(model, None, None, (), groups, None)
    if resume.model.sizes != model.sizes:
        raise InputError(f"resume has layers of sizes {resume.model.sizes} but model has {model.sizes}")
    return dataclasses.replace(resume, model=model, groups=groups or resume.groups, snapshots=None)


def _draw_sample(model: Machine, examples: Cases) -> Cases:
    return draw_statistics_sample(examples, limit_row_count([model], _SAMPLE_ROW_COUNT))


def _reset_changed_fields(state: TrainState, previous: Stage, stage: Stage) -> TrainState:
    """Discards the state of an optimiser or sampler that differs between the stages in more than its floats."""
    for setting, field in (("optimizer", "optimizer_state"), ("sampler", "chains")):
        if len({jax.tree.structure(getattr(each, setting)) for each in (previous, stage)}) > 1:
            state = state.replace(**{field: None})
    return state


@jax.jit
def concatenate_histories(histories: list[Metrics]) -> Metrics:
    """Joins the stages' histories, with NaN for the metrics that a stage lacks."""
    names = {name for history in histories for name in history}
    return {
        name: jnp.concatenate([part.get(name, jnp.full(len(part["diverged"]), jnp.nan)) for part in histories])
        for name in names
    }


def fit(
    key: PRNGKeyArray,
    model: Machine,
    data: Data,
    recipe: Recipe | Stage,
    batch_size: int = 100,
    *,
    groups: tuple[Groups, ...] = (),
    snapshots: int = 0,
    resume: TrainState | None = None,
    mean_field_rounds: int = MEAN_FIELD_ROUNDS,
    measure: bool = True,
    callback: Callback | None = None,
    loop: Loop = scan_epochs,
    name: str = "rbm",
) -> Fitted:
    """Trains an RBM, or all layers of a DBM jointly. Without `callback`, it works under `jit` and `vmap`.

    The learning-rate schedule runs once over all stages. The optimiser's state and the chains carry over between
    stages whose optimisers, or samplers, differ only in floats.

    Args:
        key: The random key.
        model: The initial machine; see `init_rbm`.
        data: A matrix with one row for each example, or `Cases`. Label units are trained on its `targets`. NaN marks a
            missing value; see `Stage.imputation_steps`.
        recipe: A `Stage`, or several to run in order.
        batch_size: The rows in each update.
        groups: For each hidden layer, the group index of each unit until a stage's `grouping` replaces it. The
            default is the groups of `resume`, or else one group for each unit.
        snapshots: The number of snapshots to record during this call, for trajectory tempering and annealing.
        resume: The `state` of an earlier result. Its optimiser state and chains are kept if they have the structure
            and shapes that the first stage needs, and are otherwise initialised again. The schedule restarts.
        mean_field_rounds: The mean-field iterations for a model with more than two layers.
        measure: Whether to evaluate the model after each epoch, which costs more than a very short epoch. If False,
            the history has only the sampler's metrics and `diverged`, which then tests only for finite parameters.
        callback: Called with an `EpochReport` after each epoch. Training stops when it returns True.
        loop: Runs each stage's epochs. The default is one compiled scan.
        name: The name that `loop` and `callback` receive, followed by " stage N" if there are several stages.

    Returns:
        The trained `model`, its `groups`, the `snapshots`, the final `state`, and a `history` with each epoch's
        `reconstruction_error`, `mean_activation`, `similarity`, `groups`, `diverged` and sampler metrics.

    Raises:
        InputError: If an argument is out of range or does not match `model`, if the recipe has no epochs, or if
            `callback` is combined with `loop`, `jit` or `vmap`. Divergence is only reported in the history.

    Examples:
        >>> import jax, numpy as np, hsrbm_jax as hs
        >>> key, data = jax.random.key(0), np.eye(4)
        >>> model = hs.init_rbm(key, data, 3)
        >>> fitted = hs.fit(key, model, data, hs.Stage(epochs=10), callback=lambda report: report.epoch == 2)
        >>> fitted.history["reconstruction_error"].shape
        (3,)
    """
    if callback is not None and not is_eager():
        raise InputError("callback runs in Python, so it cannot be used under jit, vmap or another transformation")
    if callback is not None and loop is not scan_epochs:
        raise InputError("callback and loop cannot both be given")
    phases = _build_phases(key, recipe, batch_size)
    state = _prepare_state(model, [phase.stage for phase in phases], groups, resume)
    require_bounds(NON_NEGATIVE_INTEGER, snapshots=snapshots, mean_field_rounds=mean_field_rounds)
    examples = convert_class_targets(data, model.sizes[-1]) if model.has_labels else as_cases(data)
    if not should_pad(examples, batch_size):  # padding also copies the rows
        examples = put_on_device(examples)
    require_width(model, examples.width)
    if not model.has_labels:
        examples = dataclasses.replace(examples, targets=None)
    sample, batch_row_count = _draw_sample(model, examples), min(batch_size, len(examples))
    phases = [dataclasses.replace(phase, stage=resolve_imputation(phase.stage, model, examples)) for phase in phases]
    if snapshots:
        completed = sample.append_transform(copy_from_other_rows) if phases[0].stage.imputation_steps else sample
        state = dataclasses.replace(state, snapshots=init_snapshots(model, completed, snapshots))
    histories: list[Metrics] = []

    def report_epoch(report: EpochReport) -> bool | None:
        assert callback is not None
        epoch = report.epoch + sum(phase.epochs for phase in phases[: len(histories)])
        return callback(report._replace(epoch=epoch, epoch_count=sum(phase.epochs for phase in phases)))

    for index, phase in enumerate(phases):
        if index:
            state = _reset_changed_fields(state, phases[index - 1].stage, phase.stage)
        state = _start_stage(phase.key, state, sample, phase.stage, batch_size, batch_row_count, mean_field_rounds)
        phase = dataclasses.replace(phase, monitored=sample if measure else None, rounds=mean_field_rounds)
        phase_name, is_stopped = f"{name} stage {index + 1}" if len(phases) > 1 else name, False
        if callback is None:
            state, history = loop(phase_name, phase, state, examples)
        else:
            state, rows, is_stopped = run_epochs(phase_name, phase, state, examples, [report_epoch])
            history = jax.tree.map(lambda *values: jnp.asarray(np.stack(values)), *rows)
        histories.append(history)
        if is_stopped:
            break
    history = concatenate_histories(histories) if len(histories) > 1 else histories[0]
    recorded = state.snapshots and fill_unwritten_snapshots(state.snapshots)
    return Fitted(state.model, state.groups, history, recorded, state)


def init_training(
    key: PRNGKeyArray,
    model: Machine,
    batch: Data,
    stage: Stage,
    *,
    batch_size: int | None = None,
    groups: tuple[Groups, ...] = (),
    resume: TrainState | None = None,
    stage_index: int = 0,
    mean_field_rounds: int = MEAN_FIELD_ROUNDS,
) -> TrainState:
    """Creates the state for `train_step`, and applies the stage's grouping. It works under `jit` and `vmap`.

    Given the `key`, data and `batch_size` of a call of `fit`, it returns the state that `fit` starts from.

    Args:
        key: The random key.
        model: The initial machine.
        batch: A batch or the whole data set, as a matrix or `Cases`. At most 1,000 of its rows initialise the running
            means and the chains.
        stage: The stage that `train_step` will run.
        batch_size: The rows in each update, which is the default number of chains. By default, the rows of `batch`.
        groups: Each hidden layer's initial group indices, as in `fit`.
        resume: The state to continue from, as in `fit`; for example that of the previous stage.
        stage_index: The index of `stage` in its recipe. Each index derives other random numbers from `key`.
        mean_field_rounds: The mean-field iterations for a model with more than two layers.

    Returns:
        The initial state. `train_step` has an example.

    Raises:
        InputError: If an argument is out of range or does not match `model`.
    """
    if not isinstance(stage, Stage):
        raise InputError(f"stage must be one Stage, not a {type(stage).__name__}")
    check_hyperparameters(stage)
    require_bounds(POSITIVE_INTEGER, batch_size=batch_size)
    require_bounds(NON_NEGATIVE_INTEGER, stage_index=stage_index, mean_field_rounds=mean_field_rounds)
    state, examples = _prepare_state(model, [stage], groups, resume), as_cases(batch)
    require_width(model, examples.width)
    sample, batch_size = _draw_sample(model, examples), batch_size or len(examples)
    batch_row_count, stage = min(batch_size, len(examples)), resolve_imputation(stage, model, examples)
    return _start_stage(
        derive_subkey(key, stage_index), state, sample, stage, batch_size, batch_row_count, mean_field_rounds
    )


def iterate_batches(
    key: PRNGKeyArray, data: Data, recipe: Recipe | Stage, batch_size: int = 100, *, stage_index: int = 0
) -> Iterator[tuple[PRNGKeyArray, Cases, Float[Array, ""]]]:
    """Generates the arguments that `fit` passes to `train_step`, for all epochs of one stage.

    Each epoch shuffles the rows, and completes its last batch with rows of its first.

    Args:
        key: The random key, as passed to `fit`.
        data: A matrix with one row for each example, or `Cases`. Rows are resampled in proportion to its `weights`.
        recipe: A `Stage`, or a recipe of several, whose epochs determine the progress.
        batch_size: The rows in each batch.
        stage_index: The stage of `recipe` to generate, not counting stages without epochs.

    Returns:
        An iterator over each update's `(key, batch, progress)`. `train_step` has an example.

    Raises:
        InputError: If an argument is out of range, or the recipe has no epochs.
    """
    phases = _build_phases(key, recipe, batch_size)
    require_bounds(make_integer_bounds(0, len(phases) - 1), stage_index=stage_index)
    return iterate_updates(phases[stage_index], convert_targets(data))
