"""The linear read-out: a network's head, trained on fixed features."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from hsrbm_jax.batching import pad_rows
from hsrbm_jax.bounds import POSITIVE, require_bounds
from hsrbm_jax.cases import Cases, has_target
from hsrbm_jax.host import choose_row_indices
from hsrbm_jax.models.network import Network
from hsrbm_jax.numerics import Hyperparameter, is_traced, round_up_to_power_of_two
from hsrbm_jax.subsampling import STATISTICS_ROW_COUNT, draw_statistics_sample
from hsrbm_jax.training.finetuning import FineTuning, finetune
from hsrbm_jax.training.labelled_data import (
    count_labelled_rows,
    fit_standardization,
    prepare_targets,
    require_input_width,
)
from hsrbm_jax.training.loop import Loop, compute_batch_shape, scan_epochs
from hsrbm_jax.training.optimizer import Optimizer
from hsrbm_jax.training.ridge import fit_ridge
from hsrbm_jax.training.supervised_defaults import (
    READOUT_BATCH_SIZE,
    READOUT_WEIGHT_DECAY,
    compute_default_prior_precision,
    compute_readout_epochs,
)
from hsrbm_jax.transforms import Scaling

type Head = dict[str, Array]

_RIDGE_ROW_COUNT = 2048  # bounds the size of the eigendecomposition
_LEARNING_RATE = 0.01
_MAX_INITIAL_LOGIT_SCALE = 10.0  # separable classes leave no residual variance, which would give infinite logits


def fit_readout(
    key: PRNGKeyArray,
    network: Network,
    features: Cases,
    loop: Loop = scan_epochs,
    name: str = "read-out",
    *,
    max_norm: Hyperparameter | None = None,
) -> Network:
    """Trains only a network's head, as logistic or ridge regression on fixed, standardised features.

    The L2 penalty is chosen by the marginal likelihood of a least-squares fit. It works under `jit` and `vmap`.

    Args:
        key: The random key.
        network: The network whose head is replaced.
        features: The activations of its top hidden layer as inputs, with targets as in `finetune`.
        loop: Runs the epochs, as in `fit`.
        name: The name that `loop` receives.
        max_norm: Scales the head down until no output's weights exceed this Euclidean norm. Set it, for example to
            10, before `finetune`: nearly constant features get weights that are large enough to make that diverge.

    Returns:
        The network with the trained head, and for regression its `target_scaling`.

    Raises:
        InputError: If `features` has no targets or does not match the head, or if `max_norm` is not positive.
    """
    require_bounds(POSITIVE, max_norm=max_norm)
    linear, features = prepare_targets(Network((), (), network.head), features)
    require_input_width(linear, features, "features")
    scaling = _fit_feature_scaling(draw_statistics_sample(features, STATISTICS_ROW_COUNT))
    features = features.append_transform(scaling)
    head, l2 = _fit_initial_head(linear, *_draw_ridge_sample(features), count_labelled_rows(features))
    optimizer = Optimizer(_LEARNING_RATE, _make_adam_with_l2, {"l2": l2}, weight_decay=READOUT_WEIGHT_DECAY)
    settings = FineTuning(optimizer, compute_readout_epochs(len(features)), prior_precision=0.0)
    linear = dataclasses.replace(linear, head=head)
    linear = finetune(key, linear, features, settings, READOUT_BATCH_SIZE, loop=loop, name=name).network
    return _replace_head(network, linear, scaling, max_norm)


def fit_fixed_decay_readout(
    key: PRNGKeyArray, network: Network, features: Cases, loop: Loop = scan_epochs, name: str = "read-out"
) -> Network:
    """6,000 updates from zero with a fixed weight decay. Stored runs and the presets depend on these values."""
    scaling = _fit_feature_scaling(draw_statistics_sample(features, STATISTICS_ROW_COUNT))
    epochs = max(5, 6000 // compute_batch_shape(len(features), 200)[0])
    settings = FineTuning(Optimizer(0.01, weight_decay=0.1), epochs, prior_precision=0.0)
    linear = Network((), (), jax.tree.map(jnp.zeros_like, network.head))
    linear = finetune(key, linear, features.append_transform(scaling), settings, 200, loop=loop, name=name).network
    return _replace_head(network, linear, scaling, None)


def _make_adam_with_l2(learning_rate: Hyperparameter, l2: Hyperparameter) -> optax.GradientTransformation:
    """Unlike decoupled decay, adding `l2` · kernel to the gradient converges to the penalised optimum."""
    is_kernel = functools.partial(jax.tree.map, lambda parameter: parameter.ndim > 1)
    return optax.chain(optax.add_decayed_weights(l2, is_kernel), optax.adam(learning_rate))


def _draw_ridge_sample(features: Cases) -> tuple[Cases, Float[Array | np.ndarray, "rows"]]:
    """Distinct rows and their weights. Padding of weight 0 makes the shapes recur."""
    sample = dataclasses.replace(features.take(choose_row_indices(len(features), _RIDGE_ROW_COUNT)), mesh=None)
    weights = np.ones(len(sample), np.float32) if sample.weights is None else sample.weights
    sample = dataclasses.replace(sample, weights=None)
    if is_traced((sample, weights)):
        return sample, weights
    padded_count = round_up_to_power_of_two(len(sample))
    return pad_rows(sample, padded_count), np.pad(np.asarray(weights, np.float32), (0, padded_count - len(sample)))


@jax.jit
def _fit_initial_head(
    linear: Network, sample: Cases, weights: Float[Array, "rows"], row_count: Array
) -> tuple[Head, Float[Array, ""]]:
    """The least-squares head, and the coefficient of the kernel in the gradient of the penalised mean loss."""
    output_count, weights = len(linear.head["bias"]), weights * has_target(sample.targets)
    if linear.target_scaling is not None:
        targets = jnp.where(weights[:, None] > 0, linear.target_scaling(sample.targets), 0)
        ridge = fit_ridge(sample.values(), targets, weights)
        return {"kernel": ridge.kernel, "bias": ridge.bias}, 2 * ridge.penalty / (row_count * output_count)
    # As in linear discriminant analysis, logits are least-squares predictions divided by the residual variance.
    ridge = fit_ridge(sample.values(), jax.nn.one_hot(sample.targets, output_count), weights)
    variance = ridge.noise_variance / max(output_count - 1, 1)
    scale = jnp.minimum(1 / variance, _MAX_INITIAL_LOGIT_SCALE)
    precision = jnp.maximum(ridge.penalty * variance, compute_default_prior_precision(output_count))
    return {"kernel": scale * ridge.kernel, "bias": scale * ridge.bias}, precision / row_count


@jax.jit
def _fit_feature_scaling(sample: Cases) -> Scaling:
    features = sample.values()
    # The floor limits the amplification of a nearly constant unit's noise.
    return fit_standardization(features, floor=0.1 * features.std(0).mean() + 1e-6)


@jax.jit
def _fold_scaling_into_head(head: Head, scaling: Scaling, max_norm: Hyperparameter | None) -> Head:
    kernel, bias = head["kernel"] / scaling.scale[:, None], head["bias"]
    if max_norm is not None:
        factor = max_norm / jnp.maximum(jnp.linalg.norm(kernel, axis=0).max(), max_norm)
        kernel, bias = factor * kernel, factor * bias
    return {"kernel": kernel, "bias": bias - (scaling.offset[:, None] * kernel).sum(0)}


def _replace_head(network: Network, linear: Network, scaling: Scaling, max_norm: Hyperparameter | None) -> Network:
    head = _fold_scaling_into_head(linear.head, scaling, max_norm)
    return dataclasses.replace(network, head=head, target_scaling=linear.target_scaling)
