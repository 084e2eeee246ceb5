"""Executes a `TrainingPlan` as one pure function, for `hsrbm train`, sweeps and the estimators."""

import dataclasses
from collections import OrderedDict
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from hsrbm_jax.batching import materialize_transform
from hsrbm_jax.cases import Cases
from hsrbm_jax.data.dataset import Schema
from hsrbm_jax.data.splits import Splits
from hsrbm_jax.models.column_encoding import ColumnEncoding
from hsrbm_jax.models.couplings import Convolution
from hsrbm_jax.models.encoder import Encoder
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.network import Network, init_network, unroll
from hsrbm_jax.models.stack import Stack, compose_dbm
from hsrbm_jax.models.units import Exclusive, Units, make_units
from hsrbm_jax.numerics import is_all_finite
from hsrbm_jax.pruning import METHODS_WITH_LABELS
from hsrbm_jax.pruning.removal import Mask, select_unpruned_groups, shrink
from hsrbm_jax.pruning.selection import Pruning, mask_layer
from hsrbm_jax.random_bits import derive_subkey
from hsrbm_jax.runs.selection import train_selected
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.sampling.restarts import RestartedPCD
from hsrbm_jax.sequences.scores import apply_zero_sum_gauge
from hsrbm_jax.subsampling import STATISTICS_ROW_COUNT, draw_statistics_sample
from hsrbm_jax.training.adaptive_width import WIDTH_HISTORY_KEYS
from hsrbm_jax.training.finetuning import finetune
from hsrbm_jax.training.fit import fit
from hsrbm_jax.training.initialization import build_feature_maps, fit_base_layers
from hsrbm_jax.training.loop import Loop, Metrics, Phase
from hsrbm_jax.training.plan import Histories, TrainingPlan
from hsrbm_jax.training.pretraining import build_couplings, pretrain
from hsrbm_jax.training.readout import fit_fixed_decay_readout, fit_readout
from hsrbm_jax.training.supervised_defaults import MAX_INITIAL_HEAD_NORM
from hsrbm_jax.training.up_down import fit_up_down

_PRETRAINING, _JOINT_TRAINING, _RANDOM_START, _SUPERVISION, _PRUNING, _BASE, _LIKELIHOOD, _SELECTION = range(8)

_unroll = jax.jit(unroll, static_argnames=("outputs", "augmented"))
_build_table_units = jax.jit(ColumnEncoding.build_units)
_init_network = jax.jit(init_network, static_argnames=("inputs", "outputs", "couplings"))


def _derive_key(plan: TrainingPlan, index: int) -> PRNGKeyArray:
    return derive_subkey(jax.random.key(jnp.asarray(plan.seed, jnp.uint32)), index)


def derive_likelihood_key(plan: TrainingPlan) -> PRNGKeyArray | None:
    """The key for estimating the likelihood, or None if `plan` does not measure it."""
    return _derive_key(plan, _LIKELIHOOD) if plan.measures_likelihood else None


@dataclasses.dataclass
class _RecordingLoop:
    """A `Loop` that records the history of each phase that `loop` runs."""

    loop: Loop
    histories: Histories = dataclasses.field(default_factory=OrderedDict)

    def __call__(self, name: str, phase: Phase, state: Any, examples: Cases) -> tuple[Any, Metrics]:
        state, self.histories[name] = self.loop(name, phase, state, examples)
        return state, self.histories[name]

    def add_width_columns(self, layer_index: int, layer_history: Metrics) -> None:
        """Distributes the columns that `adapt_width` adds to a layer's history over the layer's phases."""
        end = 0
        for name, history in self.histories.items():
            if name.split()[:2] == ["layer", str(layer_index + 1)] and not name.endswith("read-out"):
                start, end = end, end + len(history["diverged"])
                columns = {key: np.asarray(layer_history[key])[start:end] for key in WIDTH_HISTORY_KEYS}
                self.histories[name] = history | columns  # type: ignore[assignment]


def train_model(plan: TrainingPlan, splits: Splits, schema: Schema, loop: Loop) -> tuple[TrainedModel, Histories]:
    """`train_generative`, then `train_supervised`."""
    model, generative_histories = train_generative(plan, splits, schema, loop)
    model, supervised_histories = train_supervised(plan, model, splits, loop)
    return model, generative_histories | supervised_histories


def train_generative(plan: TrainingPlan, splits: Splits, schema: Schema, loop: Loop) -> tuple[TrainedModel, Histories]:
    """Greedy pretraining with optional pruning, then the joint training of a DBM or the up-down training of a DBN."""
    if plan.selects_regularization:
        fixed_plan = dataclasses.replace(plan, selects_regularization=False)
        return train_selected(
            _derive_key(plan, _SELECTION),
            fixed_plan,
            splits,
            lambda candidate, candidate_loop: train_generative(candidate, splits, schema, candidate_loop),
            loop,
        )
    recorder = _RecordingLoop(loop)
    return _train_stack(plan, splits, schema, recorder), recorder.histories


def train_supervised(
    plan: TrainingPlan, model: TrainedModel, splits: Splits, loop: Loop
) -> tuple[TrainedModel, Histories]:
    """Fine-tuning or a linear read-out, if there are labels. Starts from `model.network` unless that is None."""
    recorder = _RecordingLoop(loop)
    return _train_network(plan, model, splits, recorder), recorder.histories


def fill_splits(model: TrainedModel, splits: Splits) -> Splits:
    """The splits that fit a network or rank units, with `model`'s means in place of missing values."""

    def fill_split(examples: Cases) -> Cases:
        transform = model.build_fill_transform(examples)
        return materialize_transform(examples, transform) if transform else examples

    train = fill_split(splits.train)
    labelled = train if splits.labelled is splits.train else splits.labelled and fill_split(splits.labelled)
    return Splits(train, labelled, splits.validation and fill_split(splits.validation))


def _build_visible_units(plan: TrainingPlan, model: TrainedModel, width: int) -> Units:
    if isinstance(model.preprocessing, ColumnEncoding):
        return _build_table_units(model.preprocessing)
    if model.schema.exclusive_groups:
        return Exclusive(jnp.zeros(width, jnp.float32), *model.schema.exclusive_groups)
    return make_units(plan.visible, width, len(model.schema.symbols or ()))


def _train_stack(plan: TrainingPlan, splits: Splits, schema: Schema, loop: _RecordingLoop) -> TrainedModel:
    train = splits.train
    model = TrainedModel(train.transforms[0], (), (), None, schema)  # type: ignore[arg-type]
    if not plan.has_pretraining:
        return model
    kept_masks: list[Mask] = []

    def prune_layer(stack: Stack) -> Machine:
        masked = _mask_top_layer(
            plan, fill_splits(dataclasses.replace(model, stack=stack), splits), schema, loop, stack
        )
        if not plan.shrinks_pruned_layers:
            return masked
        is_finite = is_all_finite(masked)  # a diverged model has no valid mask
        kept_masks.append(masked.layers[1].unpruned_mask | ~is_finite)
        return shrink(masked) if is_finite else masked

    stack, groups, layer_histories, snapshots = pretrain(
        _derive_key(plan, _PRETRAINING),
        train,
        plan.layers,
        _build_visible_units(plan, model, train.width),
        plan.batch_size,
        image_shape=plan.image_shape,
        for_dbm=plan.joint_stage is not None,
        classes=len(schema.label_names or ()) if plan.has_label_units else 0,
        snapshots=plan.snapshot_count,
        adapt_width=plan.adapts_width,
        for_finetuning=plan.finetuning.epochs > 0,
        validation=splits.validation,
        after_layer=prune_layer if plan.pruning else None,
        loop=loop,
    )
    for index, history in enumerate(layer_histories if plan.adapts_width else ()):
        loop.add_width_columns(index, history)
    if any(len(indices) != rbm.feature_counts[1] for indices, rbm in zip(groups, stack)):
        groups, snapshots = tuple(map(select_unpruned_groups, groups, kept_masks)), None
    stack = stack if plan.joint_stage is None else (compose_dbm(stack),)
    model = dataclasses.replace(model, stack=stack, groups=groups, snapshots=snapshots)
    return complete_stack(plan, model, splits, loop)


def complete_stack(plan: TrainingPlan, model: TrainedModel, splits: Splits, loop: Loop) -> TrainedModel:
    """Trains a composed DBM or a DBN jointly, if `plan` has epochs for that, and fits the `base` layers."""
    stack = (apply_zero_sum_gauge(model.machine),) if plan.has_zero_sum_gauge else model.stack
    if plan.joint_stage is not None and plan.joint_stage.epochs:
        fitted = fit(
            _derive_key(plan, _JOINT_TRAINING),
            stack[0],
            splits.train,
            plan.joint_stage,
            plan.batch_size,
            groups=model.groups,
            mean_field_rounds=plan.mean_field_rounds,
            loop=loop,
            name="joint training",
        )
        stack = (fitted.model,)
    if plan.up_down_stage is not None:
        key = _derive_key(plan, _JOINT_TRAINING)
        stack = fit_up_down(key, stack, splits.train, plan.up_down_stage, plan.batch_size, loop=loop).stack
    has_restarts = plan.joint_stage is None and isinstance(plan.layers[-1].last_stage.sampler, RestartedPCD)
    model = dataclasses.replace(model, stack=stack, sampler="rpcd" if has_restarts else None)
    if not plan.fits_base:
        return model
    sample = model.fill_examples(draw_statistics_sample(splits.train, STATISTICS_ROW_COUNT))
    return dataclasses.replace(model, base=fit_base_layers(_derive_key(plan, _BASE), stack, sample))


def select_ranking_examples(splits: Splits, pruning: Pruning) -> Cases:
    """The rows for scoring units: the labelled ones if `pruning.method` needs labels, else all training rows."""
    return splits.labelled if splits.labelled is not None and pruning.method in METHODS_WITH_LABELS else splits.train


def _mask_top_layer(plan: TrainingPlan, splits: Splits, schema: Schema, loop: Loop, stack: Stack) -> Machine:
    """Masks the top RBM's lowest-ranked units."""
    index, class_count = len(stack) - 1, len(schema.label_names or ())
    key, pruning = derive_subkey(_derive_key(plan, _PRUNING), index), plan.pruning[index]
    network = None
    if pruning.keep is None and pruning.tolerance is not None and splits.labelled is not None:
        features = materialize_transform(splits.labelled, Encoder(stack, index))
        fit_head = fit_fixed_decay_readout if plan.has_fixed_readout_decay else fit_readout
        network = fit_head(key, _unroll(stack, class_count or 1), features, loop, f"layer {index + 1} read-out")
    examples = select_ranking_examples(splits, pruning)
    return mask_layer(key, stack, network, examples, pruning, index, splits.validation, class_count).stack[-1]


def _train_network(plan: TrainingPlan, model: TrainedModel, splits: Splits, loop: Loop) -> TrainedModel:
    splits = splits if splits.labelled is None else fill_splits(model, splits)
    if splits.labelled is None:
        return model
    key, network = _derive_key(plan, _SUPERVISION), model.network or _build_initial_network(plan, model, splits)
    if not plan.finetuning.epochs or (plan.starts_from_readout and model.stack and not model.finetuned):
        features = materialize_transform(splits.labelled, Encoder(network, len(network.layers) - 1))
        if plan.has_fixed_readout_decay:
            network = fit_fixed_decay_readout(key, network, features, loop)
        else:
            max_norm = MAX_INITIAL_HEAD_NORM if plan.finetuning.epochs else None
            network = fit_readout(key, network, features, loop, max_norm=max_norm)
    if not plan.finetuning.epochs:
        return dataclasses.replace(model, network=network)
    tuned = finetune(
        key,
        network,
        splits.labelled,
        plan.finetuning,
        plan.finetune_batch_size,
        validation=splits.validation,
        unlabelled=splits.train,
        loop=loop,
    )
    return dataclasses.replace(model, network=tuned.network, finetuned=True)


def _build_initial_network(plan: TrainingPlan, model: TrainedModel, splits: Splits) -> Network:
    output_count = len(model.schema.label_names) if model.schema.label_names else splits.train.targets.shape[1]
    if model.stack:
        return _unroll(model.stack, output_count, plan.is_augmented or not plan.finetuning.epochs)
    layers = [make_units(layer.units, layer.size) for layer in plan.layers]
    couplings = build_couplings(plan.layers, plan.image_shape)
    for index, coupling in enumerate(couplings or ()):
        if isinstance(coupling, Convolution):
            layers[index] = build_feature_maps(coupling, layers[index].size, 0.0)
    return _init_network(_derive_key(plan, _RANDOM_START), splits.train.width, layers, output_count, couplings)
