"""Training stages, and recipes that run several in order."""

import dataclasses
from typing import Any

from flax import struct
from jaxtyping import Array, Float

from hsrbm_jax.bounds import (
    NON_NEGATIVE,
    NON_NEGATIVE_INTEGER,
    POSITIVE_INTEGER,
    Bounds,
    require_bounds,
)
from hsrbm_jax.numerics import Hyperparameter, as_pytree, static_field
from hsrbm_jax.sampling.samplers import CD, Sampler
from hsrbm_jax.sparsity.constraints import CollapsePenalty, SaturationPenalty
from hsrbm_jax.sparsity.grouping import Grouping, SimilarityGroups
from hsrbm_jax.sparsity.penalties import Activity, Combined, CosinePenalty, CrossEntropy, GroupNorm, Penalty
from hsrbm_jax.training.defaults import compute_sparsity_weight
from hsrbm_jax.training.optimizer import Optimizer, as_optimizer

# With Adam's default ε, the weights of rare inputs grow as fast as all others and dominate the features.
DEFAULT_OPTIMIZER = Optimizer(0.02, options={"eps": 0.01}, weight_decay=0.01)
_FRACTION_BOUNDS = Bounds("in (0, 1]", lambda value: (value > 0) & (value <= 1))


class Stage(struct.PyTreeNode):
    """The settings for some epochs that maximise the mean log-likelihood minus `weight` × `penalty`.

    Attributes:
        penalty: A function of a hidden layer's `Activity`, or a tuple with one function or None for each hidden layer.
        weight: The penalty's coefficient.
        optimizer: An `Optimizer`, or any Optax transformation.
        sampler: Estimates the model's statistics in the gradient.
        grouping: Assigns the hidden units to groups when the stage starts. None keeps the previous groups.
        epochs: The number of passes over the data.
        centred: Whether to centre the gradient on the units' running means (Melchior et al. 2016).
        regroup_every: The number of epochs after which `grouping` is applied again, or None for never.
        imputation_steps: The Gibbs sweeps that sample a batch's missing values. By default 5 for `Mixed` units and for
            data that have NaN. Traced data cannot be inspected, so set it for other units under `jit` or `vmap`.
    """

    penalty: Penalty | tuple[Penalty | None, ...] | None = None
    weight: Hyperparameter = 1.0
    optimizer: Optimizer = DEFAULT_OPTIMIZER
    sampler: Sampler = CD()
    grouping: Grouping | None = None
    epochs: int = static_field(default=10)
    centred: bool = static_field(default=True)
    regroup_every: int | None = static_field(default=None)
    imputation_steps: int | None = static_field(default=None)

    def __post_init__(self) -> None:
        # JAX also calls this when it unflattens a stage, so each conversion is idempotent.
        penalty = self.penalty
        penalty = tuple(map(as_pytree, penalty)) if isinstance(penalty, tuple) else as_pytree(penalty)
        object.__setattr__(self, "penalty", penalty)
        object.__setattr__(self, "grouping", as_pytree(self.grouping))
        object.__setattr__(self, "optimizer", as_optimizer(self.optimizer))

    def check_bounds(self) -> None:
        require_bounds(NON_NEGATIVE, weight=self.weight)
        require_bounds(NON_NEGATIVE_INTEGER, epochs=self.epochs)
        require_bounds(POSITIVE_INTEGER, regroup_every=self.regroup_every, imputation_steps=self.imputation_steps)


type Recipe = tuple[Stage, ...]


def hybrid_stages(first: Stage, group_weight: Hyperparameter, grouping: Grouping, share: float = 0.5) -> Recipe:
    """Splits a stage into the two stages of the hybrid method: its own penalty, then `GroupNorm` on new groups.

    Args:
        first: The first stage's settings, with the epochs of both stages.
        group_weight: The coefficient of `GroupNorm` in the second stage.
        grouping: Groups the hidden units when the second stage starts.
        share: The fraction of the epochs that the first stage gets, in (0, 1]. It gets at least one.

    Returns:
        The two stages.

    Raises:
        InputError: If `group_weight` or `share` is out of range.
    """
    require_bounds(NON_NEGATIVE, group_weight=group_weight)
    require_bounds(_FRACTION_BOUNDS, share=share)
    epochs = min(max(round(share * first.epochs), 1), first.epochs)
    second = dataclasses.replace(
        first, penalty=GroupNorm(), weight=group_weight, grouping=grouping, epochs=first.epochs - epochs
    )
    return dataclasses.replace(first, epochs=epochs), second


def add_penalty(recipe: Recipe, weight: Hyperparameter, penalty: Penalty) -> Recipe:
    def extend_stage(stage: Stage) -> Stage:
        existing: Any = () if stage.penalty is None else ((stage.weight, stage.penalty),)
        return dataclasses.replace(stage, penalty=Combined(((weight, penalty), *existing)), weight=1.0)

    return tuple(map(extend_stage, recipe))


def add_constraints(
    recipe: Recipe, collapse_weight: Hyperparameter | None, saturation_weight: Hyperparameter | None = None
) -> Recipe:
    """Adds `CollapsePenalty` and `SaturationPenalty` to each stage. A weight of None omits its penalty."""
    for weight, penalty in ((collapse_weight, CollapsePenalty()), (saturation_weight, SaturationPenalty())):
        recipe = recipe if weight is None else add_penalty(recipe, weight, penalty)
    return recipe


def with_cosine_penalty(recipe: Recipe, weight: Hyperparameter = 0.3) -> Recipe:
    """Adds `CosinePenalty` to each stage's penalty. On the hybrid recipe, this is `--penalty=distinct`.

    Args:
        recipe: The stages to extend.
        weight: The coefficient of `CosinePenalty`.

    Returns:
        Stages whose penalty is `weight` × cosine penalty + `stage.weight` × `stage.penalty`.

    Raises:
        InputError: If `weight` is negative or not finite.
    """
    require_bounds(NON_NEGATIVE, weight=weight)
    return add_penalty(recipe, weight, CosinePenalty())


class _WidthScaledCrossEntropy(CrossEntropy):
    """`CrossEntropy` times its default weight, which a recipe cannot know before it meets a model."""

    def __call__(self, activity: Activity) -> Float[Array, ""]:
        return compute_sparsity_weight(activity.weights.size // activity.units.size) * super().__call__(activity)


def hybrid_recipe(
    epochs: int = 20,
    learning_rate: Hyperparameter = 0.02,
    penalty_weight: Hyperparameter | None = None,
    group_weight: Hyperparameter = 0.01,
    target: Hyperparameter = 0.1,
    threshold: Hyperparameter = 0.5,
    quantile: bool = True,
    collapse_weight: Hyperparameter | None = 1.0,
) -> Recipe:
    """Builds the hybrid sparsity recipe: cross entropy, then grouping by cosine similarity and the group penalty.

    The defaults are those of `hsrbm train --penalty=hybrid` at 500 units on MNIST, with `penalty_weight` scaled to the
    number of inputs. For the paper's method, pass `threshold=0.7, quantile=False, collapse_weight=None`.

    Args:
        epochs: The epochs of both stages together.
        learning_rate: Adam's peak learning rate.
        penalty_weight: The coefficient of `CrossEntropy` in the first stage. By default, inputs / 260, from 0.3 to 3.
        group_weight: The coefficient of `GroupNorm` in the second stage.
        target: The mean activation that `CrossEntropy` targets.
        threshold: The threshold of `SimilarityGroups`.
        quantile: Whether `threshold` is a quantile instead of a cosine; see `SimilarityGroups`.
        collapse_weight: The coefficient of `CollapsePenalty` in both stages, or None to omit it.

    Returns:
        The two stages, for `fit` or a `LayerPlan`.

    Raises:
        InputError: If a coefficient is negative or not finite.

    Examples:
        >>> import hsrbm_jax as hs
        >>> [stage.epochs for stage in hs.hybrid_recipe(epochs=10)]
        [5, 5]
    """
    require_bounds(NON_NEGATIVE, penalty_weight=penalty_weight, collapse_weight=collapse_weight)
    optimizer = dataclasses.replace(DEFAULT_OPTIMIZER, learning_rate=learning_rate)
    first = Stage(_WidthScaledCrossEntropy(target), optimizer=optimizer, epochs=epochs)
    if penalty_weight is not None:
        first = dataclasses.replace(first, penalty=CrossEntropy(target), weight=penalty_weight)
    return add_constraints(hybrid_stages(first, group_weight, SimilarityGroups(threshold, quantile)), collapse_weight)
