"""Converts a resolved `Config` to a `TrainingPlan`."""

import dataclasses
from collections.abc import Callable, Collection, Sequence

import optax

from hsrbm_jax.evaluation.partition import Annealing
from hsrbm_jax.numerics import Hyperparameter
from hsrbm_jax.pruning.selection import Pruning
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.config_checks import TWO_STAGE_PENALTIES
from hsrbm_jax.sampling.conditional import ConditionalCD
from hsrbm_jax.sampling.restarts import RestartedPCD
from hsrbm_jax.sampling.samplers import CD, PCD, Sampler
from hsrbm_jax.sampling.tempering import ParallelTempering, TrajectoryTempering
from hsrbm_jax.sequences.penalty import SquaredL1
from hsrbm_jax.sparsity import penalties
from hsrbm_jax.sparsity.grouping import FixedGroups, Grouping, RandomGroups, SimilarityGroups
from hsrbm_jax.training.finetuning import FineTuning
from hsrbm_jax.training.optimizer import SCHEDULES, Optimizer
from hsrbm_jax.training.plan import TrainingPlan
from hsrbm_jax.training.pretraining import LayerPlan
from hsrbm_jax.training.recipes import Recipe, Stage, add_constraints, add_penalty, hybrid_stages, with_cosine_penalty

_PENALTIES_WITH_TARGET: dict[str, Callable[[Hyperparameter], penalties.Penalty]] = {
    "squared_error": penalties.SquaredError,
    "cross_entropy": penalties.CrossEntropy,
    "running_cross_entropy": penalties.RunningCrossEntropy,
    **dict.fromkeys(TWO_STAGE_PENALTIES, penalties.CrossEntropy),
}


def _get_unless_zero(config: Config, name: str, swept_names: Collection[str]) -> float | None:
    """None for zero, which omits the term from the program. A swept zero stays a leaf, so that plans can be stacked."""
    value = getattr(config, name)
    return None if value == 0 and name not in swept_names else value


def _build_optimizer(config: Config, swept_names: Collection[str]) -> Optimizer:
    if config.optimizer == "adam":
        make, options = optax.adam, {"b1": config.momentum, "eps": config.adam_epsilon}
    else:
        has_momentum = _get_unless_zero(config, "momentum", swept_names) is not None
        make, options = optax.sgd, {"momentum": config.momentum} if has_momentum else {}
    rate, schedule = _require_resolved(config.learning_rate), SCHEDULES[_require_resolved(config.schedule)]
    l1_decay = _get_unless_zero(config, "l1_decay", swept_names)
    return Optimizer(rate, make, options, schedule, _require_resolved(config.weight_decay), l1_decay)  # type: ignore[arg-type]


def _build_sampler(config: Config) -> Sampler:
    steps = _require_resolved(config.gibbs_steps)
    if config.sampler == "cd":
        return CD(steps)
    if config.sampler in ("pcd", "rpcd", "ccd"):
        return {"pcd": PCD, "rpcd": RestartedPCD, "ccd": ConditionalCD}[config.sampler](steps, config.chains)
    tempering = ParallelTempering if config.sampler == "pt" else TrajectoryTempering
    return tempering(steps, config.chains, config.replicas)


def _build_grouping(config: Config) -> Grouping:
    grouping_type = config.grouping or ("similarity" if config.penalty in TWO_STAGE_PENALTIES else "fixed")
    if grouping_type == "fixed":
        return FixedGroups(config.group_size)
    threshold = config.threshold_quantile if config.threshold is None else config.threshold
    grouping = SimilarityGroups(threshold, quantile=config.threshold is None, components=grouping_type == "components")
    return RandomGroups(grouping) if grouping_type == "random" else grouping


def _require_resolved[Value](value: Value | None) -> Value:
    assert value is not None, "call resolve_config first: a data-derived setting is None"
    return value


def _has_only_weight_penalty(config: Config, swept_names: Collection[str]) -> bool:
    """Whether the squared L1 norm replaces every term of the sparsity penalty, as by default on an alignment."""
    names = ("squared_l1_weight", "penalty_weight", "group_weight", "cosine_weight")
    return [_get_unless_zero(config, name, swept_names) is not None for name in names] == [True, False, False, False]


def _build_stages(config: Config, swept_names: Collection[str]) -> Recipe:
    stage = Stage(
        optimizer=_build_optimizer(config, swept_names),
        sampler=_build_sampler(config),
        epochs=_require_resolved(config.epochs),
        centred=config.centred,
        regroup_every=config.regroup_every,
    )
    if config.penalty == "none" or _has_only_weight_penalty(config, swept_names):
        return (stage,)
    weights = (_get_unless_zero(config, f"{name}_weight", swept_names) for name in ("penalty", "group", "cosine"))
    if config.visible == "mixed" and all(weight is None for weight in weights):
        return (stage,)  # a table's second stage would compile for longer than it runs
    group_weight = _require_resolved(config.group_weight)
    if config.penalty not in _PENALTIES_WITH_TARGET:
        norm = penalties.GroupNorm() if config.penalty == "group" else penalties.MixedNorm(config.norm_order)
        return (dataclasses.replace(stage, penalty=norm, weight=group_weight, grouping=_build_grouping(config)),)
    penalty = _PENALTIES_WITH_TARGET[config.penalty](_require_resolved(config.target))
    stage = dataclasses.replace(stage, penalty=penalty, weight=_require_resolved(config.penalty_weight))
    if config.penalty not in TWO_STAGE_PENALTIES:
        return (stage,)
    stages = hybrid_stages(stage, group_weight, _build_grouping(config), config.first_stage)
    return (
        with_cosine_penalty(stages, _require_resolved(config.cosine_weight)) if config.penalty == "distinct" else stages
    )


def build_recipe(config: Config, swept_names: Collection[str] = ()) -> Recipe:
    """The stages of one layer."""
    weights = (_get_unless_zero(config, name, swept_names) for name in ("collapse_weight", "saturation_weight"))
    recipe = add_constraints(_build_stages(config, swept_names), *weights)
    squared_l1_weight = _get_unless_zero(config, "squared_l1_weight", swept_names)
    return recipe if squared_l1_weight is None else add_penalty(recipe, squared_l1_weight, SquaredL1())


def _build_joint_stage(config: Config, recipes: Sequence[Recipe]) -> Stage:
    """Joint DBM training: persistent chains, and on each layer the penalty of its last pretraining stage."""
    layer_penalties = tuple(
        None if stage.penalty is None else penalties.Combined(((stage.weight, stage.penalty),))  # type: ignore[arg-type]
        for *_, stage in recipes
    )
    optimizer = Optimizer(
        config.joint_learning_rate,
        options={"eps": config.adam_epsilon},
        weight_decay=_require_resolved(config.weight_decay),
    )
    sampler = PCD(config.joint_gibbs_steps, config.chains)
    return Stage(layer_penalties, 1.0, optimizer, sampler, epochs=config.joint_epochs, centred=config.centred)


def _build_up_down_stage(config: Config, top_stage: Stage) -> Stage:
    """The top layer's last stage at the joint rate, without its penalty."""
    optimizer = dataclasses.replace(top_stage.optimizer, learning_rate=config.joint_learning_rate)
    return Stage(optimizer=optimizer, sampler=top_stage.sampler, epochs=config.up_down_epochs, centred=config.centred)


def _build_finetuning(config: Config, swept_names: Collection[str]) -> FineTuning:
    regularizers = ("dropout", "input_dropout", "dropconnect", "input_noise", "adversarial")
    return FineTuning(
        Optimizer(config.finetune_learning_rate, options={"b2": 0.99}, weight_decay=config.finetune_weight_decay),
        config.finetune_epochs,
        **{name: _get_unless_zero(config, name, swept_names) for name in regularizers},
        # Without this term, fine-tuning iterates over the labelled rows only, so zero is never a leaf.
        consistency=config.consistency or None,
        patience=config.patience,
        prior_precision=config.prior_precision,
    )


def build_training_plan(config: Config, swept_names: Collection[str] = ()) -> TrainingPlan:
    """The plan of a resolved `config`. Its tree structure does not depend on the floats named in `swept_names`."""
    layers = [config.resolve_layer(index) for index in range(len(config.hidden))]
    recipes = [build_recipe(layer, swept_names) for layer in layers]
    return TrainingPlan(
        seed=config.seed,
        layers=tuple(
            LayerPlan(
                size,
                recipe,
                _require_resolved(config.hidden_units),
                _require_resolved(layer.hidden_bias),
                layer.weight_scale,
                layer.match_visible,
                config.hidden_trials,
                *(config.filter_size[index : index + 1] + config.pool_size[index : index + 1]),
            )
            for index, (size, recipe, layer) in enumerate(zip(config.hidden, recipes, layers))
        ),
        pruning=tuple(
            Pruning(layer.prune, layer.keep, layer.tolerance, layer.gamma) for layer in layers if layer.prune
        ),
        joint_stage=_build_joint_stage(config, recipes) if config.model == "dbm" else None,
        finetuning=_build_finetuning(config, swept_names),
        visible=_require_resolved(config.visible),
        batch_size=config.batch_size,
        finetune_batch_size=config.finetune_batch_size,
        mean_field_rounds=config.mean_field_rounds,
        snapshot_count=config.snapshots,
        has_pretraining=config.epochs != 0,
        has_label_units=config.label_units,
        starts_from_readout=config.readout_start,
        has_fixed_readout_decay=config.readout == "fixed_decay",
        is_augmented=config.augmented,
        measures_likelihood=config.likelihood,
        likelihood_budget=Annealing(tolerance=config.likelihood_tolerance, prefers_exact=True),
        has_zero_sum_gauge=bool(config.zero_sum_gauge),
        adapts_width=config.adapt_width,
        selects_regularization=config.select_regularization,
        up_down_stage=_build_up_down_stage(config, recipes[-1][-1]) if config.up_down_epochs else None,
        image_shape=config.image_shape or None,
        shrinks_pruned_layers=bool(config.shrink),
    )
