"""The state of contrastive training and its update, as pure functions."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from hsrbm_jax.cases import Cases, Data, as_cases, require_classes
from hsrbm_jax.errors import InputError
from hsrbm_jax.models.inference import MEAN_FIELD_ROUNDS, Posterior, mean_field, visible_means
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.missing import copy_from_other_rows, infer_layer_means, may_have_missing
from hsrbm_jax.models.units import States
from hsrbm_jax.numerics import Hyperparameter, cast_like, is_all_finite
from hsrbm_jax.random_bits import make_fast_key
from hsrbm_jax.sampling.completion import sample_missing
from hsrbm_jax.sparsity.grouping import Groups
from hsrbm_jax.sparsity.penalties import Activity
from hsrbm_jax.training import gradient as gradients
from hsrbm_jax.training.recipes import Stage
from hsrbm_jax.training.snapshots import record_snapshot

_RUNNING_MEAN_DECAY = 0.9
_IMPUTATION_STEPS = 5
# A finite model has diverged when its reconstruction error exceeds that of predicting zero by this factor.
_MAX_ERROR_RATIO = 100.0

type Metrics = dict[str, Array]


class TrainState(struct.PyTreeNode):
    """Everything that the next training update depends on. `init_training` creates it.

    Attributes:
        model: The current machine.
        optimizer_state: The state of the stage's Optax transformation.
        chains: The sampler's state; None for `CD`.
        running_means: Each layer's exponential moving average of its activity, for centring and penalties.
        groups: For each hidden layer, the group index of each unit.
        snapshots: The snapshots that `fit(snapshots=)` has recorded so far, or None.
    """

    model: Machine
    optimizer_state: optax.OptState
    chains: Any
    running_means: gradients.Offsets
    groups: tuple[Groups, ...]
    snapshots: Machine | None


def require_width(model: Machine, width: int) -> None:
    if width != model.sizes[0]:
        raise InputError(f"the model has {model.sizes[0]} visible units but the data have {width} columns")


def resolve_imputation(stage: Stage, model: Machine, examples: Cases) -> Stage:
    """Sets the default `imputation_steps` if `examples` need them. Other data compile no code for missing values."""
    if stage.imputation_steps or not may_have_missing(model.layers[0], examples.inputs):
        return stage
    return dataclasses.replace(stage, imputation_steps=_IMPUTATION_STEPS)


def regroup_units(key: PRNGKeyArray, state: TrainState, stage: Stage) -> TrainState:
    """Applies `stage.grouping`, if it is set, to every hidden layer."""
    if (grouping := stage.grouping) is None:
        return state
    keys = jax.random.split(key, state.model.depth)
    groups = tuple(grouping(key, state.model.get_filters(index)).astype(jnp.int32) for index, key in enumerate(keys))
    return dataclasses.replace(state, groups=groups)


def _compute_layer_means(model: Machine, posterior: Posterior) -> gradients.Offsets:
    return tuple(layer.scale_states(means).mean(0) for layer, means in zip(model.layers, posterior.means))


def _has_same_shapes(first: Any, second: Any) -> bool:
    (first_leaves, first_structure), (second_leaves, second_structure) = map(jax.tree.flatten, (first, second))
    shapes = [list(map(jnp.shape, leaves)) for leaves in (first_leaves, second_leaves)]
    return first_structure == second_structure and shapes[0] == shapes[1]  # type: ignore[operator]


def start_stage(
    key: PRNGKeyArray,
    state: TrainState,
    sample: Cases,
    stage: Stage,
    batch_size: int,
    batch_row_count: int,
    rounds: int,
) -> TrainState:
    """Initialises, from `sample`, each field of `state` that is empty or has other shapes than `stage` needs.

    `batch_row_count` is less than `batch_size` if the data have fewer rows. Chains for either count are kept.
    """
    group_key, row_key, chain_key = jax.random.split(make_fast_key(key), 3)
    model, visible = state.model, sample.values()
    visible = copy_from_other_rows(visible) if stage.imputation_steps else visible

    def init_chains(row_count: int) -> Any:
        return stage.sampler.init(chain_key, model, jax.random.choice(row_key, visible, (row_count,)))

    if not state.running_means:
        groups = state.groups or tuple(jnp.arange(size) for size in model.feature_counts[1 : model.depth + 1])
        running_means = _compute_layer_means(model, mean_field(model, visible, rounds=rounds))
        state = dataclasses.replace(state, groups=groups, running_means=running_means)
    if not _has_same_shapes(state.optimizer_state, optimizer_state := stage.optimizer.init(model.parameters)):
        state = dataclasses.replace(state, optimizer_state=optimizer_state)
    if state.chains is None or not any(
        _has_same_shapes(state.chains, jax.eval_shape(functools.partial(init_chains, row_count)))
        for row_count in {batch_size, batch_row_count}
    ):
        state = dataclasses.replace(state, chains=init_chains(batch_row_count))
    # A weakly typed leaf would change type in the first update, which would then compile twice.
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), regroup_units(group_key, state, stage))


def measure_reconstruction(model: Machine, visible: States, rounds: int, has_missing: bool = False) -> Metrics:
    """`reconstruction_error`, `mean_activation` and `diverged` of `model` on the observed values of `visible`."""
    is_observed = ~jnp.isnan(visible) if has_missing else None
    if has_missing:  # more rounds would take longer than an epoch of a small table
        visible = infer_layer_means(model, visible, rounds=1)[0]
    hidden = mean_field(model, visible, rounds=rounds).means[1]
    squared_errors = jnp.square(visible - visible_means(model, hidden))
    error = (
        squared_errors.mean()
        if is_observed is None
        else (squared_errors * is_observed).sum() / is_observed.sum().clip(1)
    )
    is_stable = is_all_finite(model) & (error <= _MAX_ERROR_RATIO * (jnp.square(visible).mean() + 1e-2))
    mean_activation = model.layers[1].pool_states(hidden).mean()
    return {"reconstruction_error": error, "mean_activation": mean_activation, "diverged": ~is_stable}


def _compute_penalty_gradients(
    key: PRNGKeyArray, state: TrainState, stage: Stage, posterior: Posterior, running_means: gradients.Offsets
) -> dict[int, gradients.PenaltyGradient]:
    """The penalty's gradient for each hidden layer that has a penalty, by layer index."""
    model, penalty_gradients = state.model, {}
    for index in range(1, model.depth + 1):
        penalty = stage.penalty[index - 1] if isinstance(stage.penalty, tuple) else stage.penalty
        inputs, units, running_mean = posterior.inputs[index], model.layers[index], running_means[index]
        if penalty is not None and inputs is not None:
            if units.state_scale is not None:
                running_mean = running_mean / units.state_scale
            activity = Activity(inputs, units, model.weights[index - 1], state.groups[index - 1], running_mean, key)
            penalty_gradients[index] = gradients.compute_penalty_gradient(penalty, stage.weight, activity)
    return penalty_gradients


def _complete_batch(key: PRNGKeyArray, model: Machine, visible: States, labels: Array | None, stage: Stage) -> States:
    """Samples the missing values. The expected gradient is then that of the observed values' likelihood."""
    if not (steps := stage.imputation_steps):
        return visible

    def complete_rows() -> States:
        # A start that depended on the biases would reinforce their errors, since a few sweeps do not forget it.
        data_means = jnp.nan_to_num(jnp.nanmean(visible, 0))
        return sample_missing(jax.random.fold_in(make_fast_key(key), 0), model, visible, steps, labels, data_means)

    return jax.lax.cond(jnp.isnan(visible).any(), complete_rows, lambda: visible)


@functools.partial(jax.jit, static_argnames=("rounds", "measure"), inline=True)
def _update_state(
    key: PRNGKeyArray,
    state: TrainState,
    batch: Cases,
    stage: Stage,
    progress: Hyperparameter,
    rounds: int,
    measure: bool,
) -> tuple[TrainState, Metrics]:
    model, visible, running_means = state.model, batch.values(), state.running_means
    require_width(model, visible.shape[1])
    posterior = mean_field(model, _complete_batch(key, model, visible, batch.targets, stage), batch.targets, rounds)
    sampler_key, penalty_key = jax.random.split(key)
    draw = stage.sampler.draw(sampler_key, model, state.chains, posterior)
    if stage.centred or stage.penalty is not None:
        batch_means = _compute_layer_means(model, posterior)
        running_means = optax.incremental_update(batch_means, running_means, 1 - _RUNNING_MEAN_DECAY)
    penalty_gradients = _compute_penalty_gradients(penalty_key, state, stage, posterior, running_means)
    gradient = gradients.compute_contrastive_gradient(model, posterior.means, draw.statistics, penalty_gradients)
    if stage.centred:
        gradient = gradients.centre_gradient(gradient, running_means, penalty_gradients, model.couplings)
    updates, optimizer_state = stage.optimizer.update(
        gradient, state.optimizer_state, model.parameters, progress, model.decay_mask
    )
    if stage.centred:
        updates = gradients.uncentre_updates(model, updates, running_means)
    layers, weights = optax.apply_updates(model.parameters, updates)  # type: ignore[misc]
    layers = tuple(old.constrain(new) for old, new in zip(model.layers, layers))
    model = model.with_parameters((layers, weights))
    snapshots = state.snapshots and record_snapshot(state.snapshots, model, progress)
    updated = TrainState(model, optimizer_state, draw.chains, running_means, state.groups, snapshots)
    metrics = measure_reconstruction(model, visible, rounds, bool(stage.imputation_steps)) if measure else {}
    return cast_like(updated, state), draw.metrics | metrics


def train_step(
    key: PRNGKeyArray,
    state: TrainState,
    batch: Data,
    stage: Stage,
    progress: Hyperparameter,
    *,
    mean_field_rounds: int = MEAN_FIELD_ROUNDS,
    measure: bool = True,
) -> tuple[TrainState, Metrics]:
    """Applies one training update. It is compiled, and also works under `jit`, `vmap` and `scan`.

    The optimiser receives ∇θ [⟨E⟩_batch − ⟨E⟩_sampler + `stage.weight` × penalty]. `fit` runs this function on the
    output of `iterate_batches`. Only `fit` applies `stage.regroup_every`, since it counts epochs.

    Args:
        key: A new random key for each update.
        state: The result of `init_training` for `stage`, or of the previous update.
        batch: A matrix with one row for each example, or `Cases`. Its `targets` clamp the label units, if the model
            has any. Its `weights` are ignored: `iterate_batches` applies them by resampling.
        stage: The penalty, optimiser and sampler.
        progress: The completed fraction of training, the argument of the optimiser's schedule. The default schedule
            has a learning rate of zero at exactly 0 and 1; `fit` uses (update index + 0.5) / update count.
        mean_field_rounds: The mean-field iterations for a model with more than two layers.
        measure: Whether to evaluate the updated model on `batch`, which takes two more matrix products.

    Returns:
        The next state, and scalar metrics by name: those of the sampler, such as `swap_rate`, and with `measure`
        also `reconstruction_error`, `mean_activation` and `diverged`.

    Raises:
        InputError: If `batch` is not a matrix of the model's width, or a label is not a class index.

    Examples:
        >>> import jax, numpy as np, hsrbm_jax as hs
        >>> key, data, stage = jax.random.key(0), np.eye(4), hs.Stage(epochs=2)
        >>> state = hs.init_training(key, hs.init_rbm(key, data, 3), data, stage, batch_size=2)
        >>> for step_key, batch, progress in hs.iterate_batches(key, data, stage, batch_size=2):
        ...     state, metrics = hs.train_step(step_key, state, batch, stage, progress)
        >>> sorted(metrics)
        ['diverged', 'mean_activation', 'reconstruction_error']
    """
    examples, labels = as_cases(batch), None
    if state.model.has_labels and examples.targets is not None:
        require_classes(examples.targets, state.model.sizes[-1])
        labels = jnp.asarray(examples.targets, jnp.int32).ravel()
    examples = dataclasses.replace(examples, targets=labels, weights=None)
    if not isinstance(examples.inputs, jax.Array):
        examples = examples.take(slice(None))  # dense, and in a dtype that JAX accepts
    stage = resolve_imputation(stage, state.model, examples)
    return _update_state(key, state, examples, stage, progress, mean_field_rounds, measure)
