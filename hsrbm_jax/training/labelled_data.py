"""The checks and the standardisation of labelled rows that fine-tuning and the read-out share."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hsrbm_jax.cases import Cases, has_target
from hsrbm_jax.errors import InputError
from hsrbm_jax.evaluation.targets import compute_column_magnitudes, convert_network_targets
from hsrbm_jax.models.network import Network
from hsrbm_jax.numerics import Hyperparameter
from hsrbm_jax.transforms import Scaling


def fit_standardization(values: Float[Array, "rows columns"], floor: Hyperparameter = 0.0) -> Scaling:
    """Scales columns to mean 0 and deviation 1, ignoring NaN. `floor` is added to each deviation."""
    magnitudes = compute_column_magnitudes(values)
    normalized = values / magnitudes[None]
    deviation = jnp.nanstd(normalized, axis=0) * magnitudes + floor
    return Scaling(jnp.nanmean(normalized, axis=0) * magnitudes, jnp.where(deviation > 0, deviation, 1))


_fit_target_scaling = jax.jit(fit_standardization)


def prepare_targets(network: Network, data: Cases) -> tuple[Network, Cases]:
    """The network, with a `target_scaling` if the targets are real, and the data with checked targets."""
    data = convert_network_targets(data, network)
    if data.targets is None:
        raise InputError("fine-tuning needs data with labels")
    if data.targets.ndim == 2 and network.target_scaling is None:
        scaling = _fit_target_scaling(jnp.asarray(data.targets, jnp.float32))
        network = dataclasses.replace(network, target_scaling=scaling)
    return network, data


def count_labelled_rows(data: Cases) -> Int[Array, ""]:
    """The number of rows with a target and a positive weight; at least 1."""
    is_labelled = has_target(data.targets)
    return (is_labelled if data.weights is None else is_labelled & (data.weights > 0)).sum().clip(1)


def require_input_width(network: Network, examples: Cases, name: str) -> None:
    if examples.width != network.input_widths[0]:
        raise InputError(f"the network has {network.input_widths[0]} inputs but {name} has {examples.width} columns")
