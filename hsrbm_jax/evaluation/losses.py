"""The loss and the error of a network's outputs."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from hsrbm_jax.cases import has_target
from hsrbm_jax.models.network import Network
from hsrbm_jax.models.units import States


def _average_labelled_rows(values: Float[Array, "rows"], targets: Array) -> Float[Array, ""]:
    is_labelled = has_target(targets)
    return jnp.where(is_labelled, values, 0).sum() / jnp.maximum(is_labelled.sum(), 1)


def compute_prediction_loss(network: Network, outputs: States, targets: Array) -> Float[Array, ""]:
    """Cross entropy, or the squared error on standardised targets, over the rows that have a target."""
    if network.target_scaling is None:
        losses = optax.softmax_cross_entropy(outputs, jax.nn.one_hot(targets, outputs.shape[1]))
    else:
        losses = jnp.square(outputs - network.target_scaling(jnp.nan_to_num(targets))).mean(1)
    return _average_labelled_rows(losses, targets)


def compute_prediction_error(network: Network, outputs: States, targets: Array) -> Float[Array, ""]:
    """The misclassification rate; for regression, the loss."""
    if network.target_scaling is None:
        return _average_labelled_rows(outputs.argmax(1) != targets, targets)
    return compute_prediction_loss(network, outputs, targets)
