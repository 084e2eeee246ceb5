"""Fine-tuning an unrolled network by back-propagation."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from hsrbm_jax.batching import map_traceable_rows, materialize_transform
from hsrbm_jax.bounds import (
    NON_NEGATIVE,
    NON_NEGATIVE_INTEGER,
    POSITIVE_INTEGER,
    RIGHT_OPEN_UNIT_INTERVAL,
    check_hyperparameters,
    require_bounds,
)
from hsrbm_jax.cases import Cases, as_cases
from hsrbm_jax.dispatch import jit_with_trace_cache
from hsrbm_jax.errors import InputError
from hsrbm_jax.evaluation.losses import compute_prediction_error, compute_prediction_loss
from hsrbm_jax.evaluation.targets import convert_validation_data
from hsrbm_jax.models.network import Network, apply_dropout, augment_inputs
from hsrbm_jax.models.units import States
from hsrbm_jax.numerics import Hyperparameter, is_all_finite, is_traced, static_field
from hsrbm_jax.placement import make_traceable, put_on_device
from hsrbm_jax.training.labelled_data import count_labelled_rows, prepare_targets, require_input_width
from hsrbm_jax.training.loop import Loop, Metrics, Phase, scan_epochs
from hsrbm_jax.training.optimizer import Optimizer, as_optimizer
from hsrbm_jax.training.supervised_defaults import compute_default_prior_precision

# The finite-difference step: small enough to measure curvature, and well above float32 rounding error.
_PROBE_RADIUS = 0.1
_MONITORED_ROWS = 64
# Training has diverged when its loss exceeds 1 + the initial loss by this factor. Transient peaks get a wider limit.
_MAX_FINAL_LOSS_RATIO = 100.0
_MAX_LOSS_RATIO = 1e4


class FineTuning(struct.PyTreeNode):
    """The settings of back-propagation. 0 disables a regulariser, as does None except for the prior.

    Attributes:
        optimizer: An `Optimizer`, or any Optax transformation.
        epochs: The maximum number of passes over the data.
        dropout: The fraction of hidden units to drop.
        input_dropout: The fraction of inputs to drop.
        dropconnect: The fraction of weights to drop.
        input_noise: The standard deviation of Gaussian noise on the inputs.
        adversarial: The Euclidean length of each input's step along the loss gradient (Goodfellow et al. 2015).
        consistency: The radius within which predictions on unlabelled rows should not change (Miyato et al. 2018).
        patience: With validation data, the number of epochs without a strictly lower error after which to stop.
        prior_precision: The precision of a Gaussian prior on the weights: an L2 penalty that is divided by the number
            of labelled rows (of all rows with `consistency`), and for regression multiplied by the squared error.
            None is 1 / (classes − 1), or 2.5 for regression.
    """

    optimizer: Optimizer = Optimizer(3e-3, weight_decay=0.05)
    epochs: int = static_field(default=30)
    dropout: Hyperparameter | None = None
    input_dropout: Hyperparameter | None = None
    dropconnect: Hyperparameter | None = None
    input_noise: Hyperparameter | None = None
    adversarial: Hyperparameter | None = None
    consistency: Hyperparameter | None = None
    patience: int | None = static_field(default=None)
    prior_precision: Hyperparameter | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "optimizer", as_optimizer(self.optimizer))

    def check_bounds(self) -> None:
        require_bounds(NON_NEGATIVE_INTEGER, epochs=self.epochs)
        require_bounds(POSITIVE_INTEGER, patience=self.patience)
        require_bounds(
            RIGHT_OPEN_UNIT_INTERVAL,
            dropout=self.dropout,
            input_dropout=self.input_dropout,
            dropconnect=self.dropconnect,
        )
        require_bounds(
            NON_NEGATIVE,
            input_noise=self.input_noise,
            adversarial=self.adversarial,
            consistency=self.consistency,
            prior_precision=self.prior_precision,
        )


class Tuned(NamedTuple):
    """The result of `finetune`.

    Attributes:
        network: The trained network.
        history: Each epoch's `loss` and `diverged`, and with validation data its `validation_error` and `stop`.
    """

    network: Network
    history: Metrics


class _Best(NamedTuple):
    """The latest parameters with the lowest validation error, and the first epoch that reached that error."""

    parameters: dict
    error: Float[Array, ""]
    epoch: Int[Array, ""]


class _State(NamedTuple):
    parameters: dict
    optimizer_state: optax.OptState
    best: _Best | None


def _normalize_rows(vectors: States) -> States:
    # Rescale first: the squared gradient of a confidently classified row underflows.
    scaled = vectors / (jnp.abs(vectors).max(1, keepdims=True) + 1e-30)
    return scaled * jax.lax.rsqrt(jnp.square(scaled).sum(1, keepdims=True) + 1e-12)


class BackpropPhase(Phase):
    """Back-propagation from `network`. If `labelled` is set, the loop iterates over unlabelled rows.

    The loss on `monitored`, a few training rows, detects divergence. `prior_weight` is the precision per row.
    """

    network: Network
    settings: FineTuning
    validation: Cases | None
    labelled: Cases | None
    monitored: Cases
    prior_weight: Hyperparameter | None = None

    @property
    def can_stop_early(self) -> bool:
        return self.settings.patience is not None

    def _compute_supervised_loss(self, key: PRNGKeyArray, parameters: dict, batch: Cases) -> Float[Array, ""]:
        settings, network = self.settings, self.network.with_parameters(parameters)
        drop_key, noise_key, hidden_key = jax.random.split(key, 3)
        inputs = apply_dropout(drop_key, batch.values(), settings.input_dropout)
        if settings.input_noise is not None:
            inputs += settings.input_noise * jax.random.normal(noise_key, inputs.shape)
        if settings.adversarial is not None:
            frozen = jax.lax.stop_gradient(network)
            input_gradient = jax.grad(
                lambda perturbed: compute_prediction_loss(frozen, frozen.forward(perturbed)[-1], batch.targets)
            )(inputs)
            inputs += settings.adversarial * _normalize_rows(input_gradient)
        outputs = network.forward(inputs, hidden_key, settings.dropout, settings.dropconnect)[-1]
        return compute_prediction_loss(network, outputs, batch.targets)

    def _compute_consistency_loss(self, key: PRNGKeyArray, parameters: dict, inputs: States) -> Float[Array, ""]:
        assert self.settings.consistency is not None
        network = self.network.with_parameters(parameters)
        frozen = jax.lax.stop_gradient(network)
        target_probabilities = jax.nn.softmax(frozen.forward(inputs)[-1])

        def compute_cross_entropy(shift: States, network: Network) -> Float[Array, ""]:
            return optax.softmax_cross_entropy(network.forward(inputs + shift)[-1], target_probabilities).mean()

        probe = _PROBE_RADIUS * _normalize_rows(jax.random.rademacher(key, inputs.shape, inputs.dtype))
        adversarial_direction = _normalize_rows(jax.grad(compute_cross_entropy)(probe, frozen))
        return compute_cross_entropy(adversarial_direction * self.settings.consistency, network)

    def _add_prior_gradient(self, gradient: dict, parameters: dict, loss: Float[Array, ""]) -> dict:
        assert self.prior_weight is not None
        # The squared error estimates the noise variance, and is the negative log-likelihood times this scale.
        scale = 1 if self.network.target_scaling is None else 2 * loss / len(self.network.head["bias"])
        coefficient = scale * self.prior_weight
        return jax.tree.map(
            lambda is_decayed, slope, value: optax.tree.add_scale(slope, coefficient, value) if is_decayed else slope,
            self.network.decay_mask,
            gradient,
            parameters,
        )

    def step(self, key: PRNGKeyArray, state: _State, batch: Cases, progress: Hyperparameter) -> tuple[_State, Metrics]:
        noise_key, row_key, probe_key = jax.random.split(key, 3)

        def compute_loss(parameters: dict) -> Float[Array, ""]:
            if self.labelled is None:
                return self._compute_supervised_loss(noise_key, parameters, batch)
            rows = jax.random.choice(row_key, len(self.labelled), (len(batch),), p=self.labelled.weights)
            supervised = self._compute_supervised_loss(noise_key, parameters, self.labelled.take(rows))
            return supervised + self._compute_consistency_loss(probe_key, parameters, batch.values())

        loss, gradient = jax.value_and_grad(compute_loss)(state.parameters)
        if self.prior_weight is not None:
            gradient = self._add_prior_gradient(gradient, state.parameters, loss)
        optimizer = self.settings.optimizer
        updates, optimizer_state = optimizer.update(
            gradient, state.optimizer_state, state.parameters, progress, self.network.decay_mask
        )
        return _State(optax.apply_updates(state.parameters, updates), optimizer_state, state.best), {"loss": loss}  # type: ignore[arg-type]

    def _evaluate_metric(self, metric: Callable[..., Array], parameters: dict, examples: Cases) -> Float[Array, ""]:
        network = self.network.with_parameters(parameters)
        return metric(network, map_traceable_rows(lambda rows: network.forward(rows)[-1], examples), examples.targets)

    def _detect_divergence(self, parameters: dict, epoch: Int[Array, ""]) -> Bool[Array, ""]:
        initial_loss = self._evaluate_metric(compute_prediction_loss, self.network.parameters, self.monitored)
        loss = self._evaluate_metric(compute_prediction_loss, parameters, self.monitored)
        max_ratio = jnp.where(epoch + 1 < self.epochs, _MAX_LOSS_RATIO, _MAX_FINAL_LOSS_RATIO)
        return ~(is_all_finite(parameters) & (loss <= max_ratio * (1 + initial_loss)))

    def end_epoch(self, key: PRNGKeyArray, state: _State, epoch: Int[Array, ""]) -> tuple[_State, Metrics]:
        diverged = self._detect_divergence(state.parameters, epoch)
        if self.validation is None or (best := state.best) is None:
            return state, {"diverged": diverged}
        error = self._evaluate_metric(compute_prediction_error, state.parameters, self.validation)
        timeout_epochs = self.settings.patience or self.epochs
        # A scan cannot exit early, so epochs after the stop neither update `best` nor report divergence.
        is_running = epoch - best.epoch <= timeout_epochs
        candidate = _Best(state.parameters, error, jnp.where(error < best.error, epoch, best.epoch))
        best = optax.tree.where(is_running & ~diverged & (error <= best.error), candidate, best)
        metrics = {
            "diverged": diverged & is_running,
            "validation_error": error,
            "stop": epoch - best.epoch >= timeout_epochs,
        }
        return state._replace(best=best), metrics


@jit_with_trace_cache
def _init_state(phase: BackpropPhase) -> _State:
    parameters, best = phase.network.parameters, None
    if phase.validation is not None:
        best = _Best(
            parameters, phase._evaluate_metric(compute_prediction_error, parameters, phase.validation), jnp.int32(0)
        )
    return _State(parameters, phase.settings.optimizer.init(parameters), best)


def _compute_prior_weight(
    network: Network, precision: Hyperparameter | None, row_count: Array | int
) -> Hyperparameter | None:
    if precision is None:
        precision = compute_default_prior_precision(None if network.target_scaling else len(network.head["bias"]))
    return None if not is_traced(precision) and precision == 0 else precision / row_count


def _prepare_examples(network: Network, examples: Cases, name: str) -> Cases:
    """The rows on the device, with a DBM's mean field appended."""
    require_input_width(network, examples, name)
    examples = put_on_device(examples)
    return (
        examples
        if network.context is None
        else materialize_transform(examples, Partial(augment_inputs, network.context))
    )


def _run_phase(loop: Loop, name: str, phase: BackpropPhase, examples: Cases) -> tuple[dict, Metrics]:
    state, history = loop(name, phase, _init_state(phase), examples)
    return (state.best or state).parameters, history


def finetune(
    key: PRNGKeyArray,
    network: Network,
    data: Cases,
    settings: FineTuning,
    batch_size: int = 100,
    *,
    validation: Cases | None = None,
    unlabelled: Cases | None = None,
    loop: Loop = scan_epochs,
    name: str = "fine-tuning",
) -> Tuned:
    """Trains all layers of a network by back-propagation. It works under `jit` and `vmap`.

    Args:
        key: The random key.
        network: The initial network; see `unroll`. A regressor keeps its `target_scaling` if it has one.
        data: The training rows. Its `targets` are class indices, or real values with one column for each output.
        settings: The optimiser, epochs and regularisers.
        batch_size: The rows in each update.
        validation: Rows with targets. The result is then the latest network with the lowest error on them, which may
            be the initial one.
        unlabelled: With a nonzero `settings.consistency`, the rows that an epoch iterates over. By default, `data`.
        loop: Runs the epochs, as in `fit`.
        name: The name that `loop` receives.

    Returns:
        The trained `network` and its `history`.

    Raises:
        InputError: If a setting is out of range, if the rows or targets do not match `network`, or if
            `settings.consistency` is set for regression.

    Examples:
        >>> import jax, numpy as np, hsrbm_jax as hs
        >>> key, data = jax.random.key(0), hs.Cases(np.eye(4), np.array([0, 1, 0, 1]))
        >>> network = hs.unroll(hs.init_rbm(key, data, 3), 2)
        >>> hs.finetune(key, network, data, hs.FineTuning(epochs=2)).history["loss"].shape
        (2,)
    """
    check_hyperparameters(settings)
    require_bounds(POSITIVE_INTEGER, batch_size=batch_size)
    network, data = prepare_targets(network, data)
    supervised_settings, consistency = dataclasses.replace(settings, consistency=None), settings.consistency
    if not is_traced(consistency) and consistency == 0:
        consistency = None
    if data.targets.ndim == 2 and consistency is not None:
        raise InputError("consistency is for classification only, but the targets are real values")
    if validation is not None:
        validation = _prepare_examples(network, convert_validation_data(validation, network), "validation")
    if settings.epochs == 0:
        return Tuned(network, {})

    # With consistency, the compiled step itself draws the labelled rows.
    labelled = _prepare_examples(network, data if consistency is None else make_traceable(data), "data")
    monitored_rows = np.linspace(0, len(labelled) - 1, _MONITORED_ROWS, dtype=np.int32)
    monitored = dataclasses.replace(labelled.take(monitored_rows), weights=None)
    phase = BackpropPhase(
        key, (0.0, 1.0), settings.epochs, batch_size, network, supervised_settings, validation, None, monitored
    )
    prior_weight = _compute_prior_weight(network, settings.prior_precision, count_labelled_rows(data))
    phase = dataclasses.replace(phase, prior_weight=prior_weight)
    if consistency is None:
        parameters, history = _run_phase(loop, name, phase, labelled)
    else:
        examples = labelled if unlabelled is None else _prepare_examples(network, as_cases(unlabelled), "unlabelled")
        # Unlabelled rows are evidence too: a prior as strong as for the labels alone would cancel their benefit.
        prior_weight = _compute_prior_weight(network, settings.prior_precision, max(len(examples), len(labelled)))
        consistency_phase = dataclasses.replace(phase, settings=settings, labelled=labelled, prior_weight=prior_weight)
        parameters, history = result = _run_phase(loop, name, consistency_phase, examples)
        if is_traced(consistency):
            # With consistency=0 an epoch iterates over other rows, so that case needs a second loop.
            supervised_result = _run_phase(scan_epochs, name, phase, labelled)
            parameters, history = optax.tree.where(consistency == 0, supervised_result, result)
    return Tuned(network.with_parameters(parameters), history)
