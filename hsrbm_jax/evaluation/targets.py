"""Interpretation and scaling of the targets of supervised training and pruning."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hsrbm_jax.cases import Cases, Data, as_cases, require_classes
from hsrbm_jax.errors import InputError
from hsrbm_jax.models.network import Network
from hsrbm_jax.placement import make_traceable

_FLOAT32_EXPONENT_MASK = np.uint32(0x7F800000)
_MAX_MAGNITUDE = 2.0**100  # its reciprocal is also a normal float32


def convert_targets(data: Data) -> Cases:
    """The data as `Cases` whose targets, if any, are an array. A list or a pandas object is converted."""
    examples = as_cases(data)
    if examples.targets is None or isinstance(examples.targets, jax.Array | np.ndarray):
        return examples
    return dataclasses.replace(examples, targets=np.asarray(examples.targets))


def convert_class_targets(data: Data, class_count: int) -> Cases:
    """The data with its targets, if any, as a checked vector of class indices. A single column is accepted."""
    examples = convert_targets(data)
    if (targets := examples.targets) is None:
        return examples
    if targets.shape[1:] not in ((), (1,)):
        raise InputError(f"targets must be one class index for each row, not of shape {targets.shape}")
    require_classes(targets, class_count)
    if not jnp.issubdtype(targets.dtype, jnp.signedinteger):  # `one_hot` needs integers, and no label is −1
        targets = targets.astype(np.int32)
    return dataclasses.replace(examples, targets=targets if targets.ndim == 1 else targets[:, 0])


def convert_network_targets(data: Data, network: Network) -> Cases:
    """The data with its targets, if any, as class indices or as a matrix with one column for each output."""
    examples, output_count = convert_targets(data), len(network.head["bias"])
    if (targets := examples.targets) is None or targets.shape[1:] == (output_count,):
        return examples
    is_regressor = network.target_scaling is not None
    if targets.ndim == 1 and output_count == 1 and (is_regressor or jnp.issubdtype(targets.dtype, jnp.floating)):
        return dataclasses.replace(examples, targets=targets[:, None])
    if is_regressor or targets.shape[1:] not in ((), (1,)):
        raise InputError(f"targets of shape {targets.shape} do not match a network with {output_count} outputs")
    return convert_class_targets(examples, output_count)


def convert_validation_data(validation: Data, network: Network) -> Cases:
    """Data with checked targets, as a valid `jit` argument even if the rows are streamed."""
    examples = convert_network_targets(validation, network)
    if examples.targets is None:
        raise InputError("validation must have targets")
    if examples.targets.ndim == 2 and network.target_scaling is None:
        raise InputError(f"validation must have class indices for a classifier, not shape {examples.targets.shape}")
    return make_traceable(examples)


def compute_column_magnitudes(values: Float[Array, "rows columns"]) -> Float[Array, "columns"]:
    """A power of two near each column's largest absolute value, ignoring NaN.

    Division by it is exact, and keeps squares within the range of float32.
    """
    max_magnitudes = jnp.nanmax(jnp.abs(values), 0, initial=0).astype(jnp.float32)
    exponent_bits = jax.lax.bitcast_convert_type(max_magnitudes, jnp.uint32) & _FLOAT32_EXPONENT_MASK
    return jax.lax.bitcast_convert_type(exponent_bits, jnp.float32).clip(1 / _MAX_MAGNITUDE, _MAX_MAGNITUDE)
