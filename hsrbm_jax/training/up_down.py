"""Generative fine-tuning of a DBN by the up-down algorithm (Hinton, Osindero and Teh 2006)."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hsrbm_jax.bounds import POSITIVE_INTEGER, check_hyperparameters, require_bounds
from hsrbm_jax.cases import Cases, Data, as_cases, has_concrete_nan
from hsrbm_jax.errors import InputError
from hsrbm_jax.evaluation.likelihood import compute_log_probability, sample_top_inputs
from hsrbm_jax.evaluation.targets import convert_class_targets
from hsrbm_jax.models.directed import DirectedLayer, untie_weights
from hsrbm_jax.models.inference import Posterior
from hsrbm_jax.models.machine import LayerStates, Machine, require_dense
from hsrbm_jax.models.stack import Stack, as_stack
from hsrbm_jax.models.units import States
from hsrbm_jax.numerics import Hyperparameter, is_all_finite
from hsrbm_jax.random_bits import derive_subkey
from hsrbm_jax.sampling.samplers import Draw, Sampler
from hsrbm_jax.subsampling import STATISTICS_ROW_COUNT, draw_statistics_sample
from hsrbm_jax.training.fit import init_training
from hsrbm_jax.training.loop import Loop, Metrics, Phase, scan_epochs
from hsrbm_jax.training.pretraining import LABEL_ROUNDS
from hsrbm_jax.training.recipes import Stage
from hsrbm_jax.training.step import TrainState, require_width, train_step

type DirectedLayers = tuple[DirectedLayer, ...]


class UpDownResult(NamedTuple):
    """The result of `fit_up_down`.

    Attributes:
        stack: The DBN: a `DirectedLayer` for each lower RBM, then the top RBM.
        history: Each metric's value at every epoch.
    """

    stack: Stack
    history: Metrics


class _UpDownState(NamedTuple):
    lower: DirectedLayers
    optimizer_state: optax.OptState
    top: TrainState


class _RecordingSampler(Sampler):
    """Appends the visible states of each draw to the chains of `sampler`, since the down pass starts at them."""

    sampler: Any = None

    def init(self, key: PRNGKeyArray, model: Machine, batch: States) -> tuple[Any, States]:
        row_count = getattr(self.sampler, "chains", None) or len(batch)
        return self.sampler.init(key, model, batch), jnp.zeros((row_count, model.sizes[0]))

    def draw(self, key: PRNGKeyArray, model: Machine, chains: tuple[Any, States], data: Posterior) -> Draw:
        draw = self.sampler.draw(key, model, chains[0], data)
        return draw._replace(chains=(draw.chains, draw.statistics[0]))


def _sample_up(key: PRNGKeyArray, lower: DirectedLayers, visible: States) -> LayerStates:
    states = [visible]
    for index, layer in enumerate(lower):
        inputs = layer.compute_input_from_below(1, states[-1])
        states.append(layer.layers[1].sample(jax.random.fold_in(key, index), inputs))
    return tuple(states)


def _sample_down(key: PRNGKeyArray, lower: DirectedLayers, top_states: States) -> LayerStates:
    states = [top_states]
    for index, layer in enumerate(reversed(lower)):
        inputs = layer.compute_input_from_above(0, states[-1])
        states.append(layer.layers[0].sample(jax.random.fold_in(key, index), inputs))
    return tuple(reversed(states))


def _compute_wake_sleep_loss(
    lower: DirectedLayers, wake: LayerStates, sleep: LayerStates
) -> tuple[Float[Array, ""], Metrics]:
    """−log p(below | above) on the states of the up pass, plus −log q(above | below) on those of the down pass."""
    wake_loss = sleep_loss = jnp.zeros(())
    for index, layer in enumerate(lower):
        below, above = layer.layers
        wake_loss -= compute_log_probability(
            below, wake[index], layer.compute_input_from_above(0, wake[index + 1])
        ).mean()
        sleep_loss -= compute_log_probability(
            above, sleep[index + 1], layer.compute_input_from_below(1, sleep[index])
        ).mean()
    return wake_loss + sleep_loss, {"wake_loss": wake_loss, "sleep_loss": sleep_loss}


class UpDownPhase(Phase):
    """The top RBM gets the update of `stage`, and the directed layers a wake-sleep update by the same optimiser."""

    stage: Stage

    def step(
        self, key: PRNGKeyArray, state: _UpDownState, batch: Cases, progress: Hyperparameter
    ) -> tuple[_UpDownState, Metrics]:
        up_key, top_key, down_key = jax.random.split(key, 3)
        wake = _sample_up(up_key, state.lower, batch.values())
        top_batch = Cases(wake[-1], batch.targets)
        top, metrics = train_step(
            top_key, state.top, top_batch, self.stage, progress, mean_field_rounds=LABEL_ROUNDS, measure=False
        )
        sleep = _sample_down(down_key, state.lower, top.chains[1])
        gradient, losses = jax.grad(_compute_wake_sleep_loss, has_aux=True)(state.lower, wake, sleep)
        decay_mask = tuple(layer.replace(layers=False, weights=True, generative_weights=True) for layer in state.lower)
        updates, optimizer_state = self.stage.optimizer.update(
            gradient, state.optimizer_state, state.lower, progress, decay_mask
        )
        lower = tuple(
            new.replace(layers=tuple(units.constrain(updated) for units, updated in zip(old.layers, new.layers)))
            for old, new in zip(state.lower, optax.apply_updates(state.lower, updates))  # type: ignore[arg-type]
        )
        return _UpDownState(lower, optimizer_state, top), metrics | losses

    def end_epoch(self, key: PRNGKeyArray, state: _UpDownState, epoch: Int[Array, ""]) -> tuple[_UpDownState, Metrics]:
        return state, {"diverged": ~is_all_finite((state.lower, state.top.model))}


def fit_up_down(
    key: PRNGKeyArray, stack: Stack, data: Data, stage: Stage, batch_size: int = 100, *, loop: Loop = scan_epochs
) -> UpDownResult:
    """Fine-tunes all layers of a DBN as a generative model. It works under `jit` and `vmap`.

    Each lower RBM is untied into generative and recognition weights. An update samples up from the data, which trains
    the generative weights and the top RBM, and down from the top RBM's chains, which trains the recognition weights.

    Args:
        key: The random key.
        stack: Two or more RBMs from the bottom up, as from `pretrain`, or the `stack` of an earlier result.
        data: A matrix with one row for each example, or `Cases`. Label units are trained on its `targets`.
        stage: The epochs and the optimiser of all layers, and the sampler and penalty of the top RBM. `CD` gives the
            published algorithm, and `PCD` a better likelihood.
        batch_size: The rows in each update.
        loop: Runs the epochs, as in `fit`.

    Returns:
        The `stack`, which `sample`, `log_likelihood`, `encode`, `unroll` and `save` accept, and a `history` with each
        epoch's `wake_loss`, `sleep_loss`, `diverged` and sampler metrics.

    Raises:
        InputError: If `stack` is no DBN, an argument is out of range, or `data` has the wrong width or NaN.

    Examples:
        >>> import jax, numpy as np, hsrbm_jax as hs
        >>> key, stage = jax.random.key(0), hs.Stage(epochs=1)
        >>> stack = hs.pretrain(key, np.eye(4), [hs.LayerPlan(4, stage)] * 2).stack
        >>> hs.fit_up_down(key, stack, np.eye(4), stage).stack[0].generative_weights.shape
        (4, 4)
    """
    stack = as_stack(stack)
    if len(stack) < 2 or any(machine.depth > 1 or machine.gains is not None for machine in stack):
        raise InputError("stack must be a DBN: two or more RBMs that were not pretrained for a DBM")
    for machine in stack:
        require_dense(machine, "up-down training")
    check_hyperparameters(stage)
    require_bounds(POSITIVE_INTEGER, epochs=stage.epochs, batch_size=batch_size)
    top = stack[-1]
    examples = convert_class_targets(data, top.sizes[-1]) if top.has_labels else as_cases(data).replace(targets=None)
    require_width(stack[0], examples.width)
    if has_concrete_nan(examples.inputs):
        raise InputError("up-down training needs data without missing values")
    stage = dataclasses.replace(stage, sampler=_RecordingSampler(sampler=stage.sampler))
    sample = draw_statistics_sample(examples, STATISTICS_ROW_COUNT)
    top_inputs = sample.append_transform(Partial(sample_top_inputs, derive_subkey(key, 0), stack))
    top_state = init_training(
        derive_subkey(key, 1),
        top,
        top_inputs,
        stage,
        batch_size=min(batch_size, len(examples)),
        mean_field_rounds=LABEL_ROUNDS,
    )
    lower = tuple(map(untie_weights, stack[:-1]))
    phase = UpDownPhase(derive_subkey(key, 2), (0.0, 1.0), stage.epochs, batch_size, stage)
    state, history = loop("up-down", phase, _UpDownState(lower, stage.optimizer.init(lower), top_state), examples)
    return UpDownResult((*state.lower, state.top.model), history)
