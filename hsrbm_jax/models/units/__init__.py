"""Unit types and their registry."""

import jax.numpy as jnp

from hsrbm_jax.bounds import POSITIVE_INTEGER, check_hyperparameters, require_bounds
from hsrbm_jax.errors import InputError
from hsrbm_jax.models.units.base import PerExample, States, Units
from hsrbm_jax.models.units.continuous import Gaussian, Rectified, gaussian
from hsrbm_jax.models.units.discrete import Bernoulli, Binomial, Categorical, Spin
from hsrbm_jax.models.units.double_rectified import DoubleRectified
from hsrbm_jax.models.units.exclusive import Exclusive
from hsrbm_jax.models.units.masking import MASKED_BIAS
from hsrbm_jax.models.units.mixed import Mixed
from hsrbm_jax.models.units.pooled import MaxPooled
from hsrbm_jax.models.units.stationary import StationaryGaussian

__all__ = [
    "MASKED_BIAS",
    "UNIT_TYPES",
    "Bernoulli",
    "Binomial",
    "Categorical",
    "DoubleRectified",
    "Exclusive",
    "Gaussian",
    "MaxPooled",
    "Mixed",
    "PerExample",
    "Rectified",
    "Spin",
    "States",
    "StationaryGaussian",
    "Units",
    "gaussian",
    "make_units",
]

UNIT_TYPES: dict[str, type[Units]] = {
    "bernoulli": Bernoulli,
    "binomial": Binomial,
    "spin": Spin,
    "gaussian": Gaussian,
    "categorical": Categorical,
    "rectified": Rectified,
    "drelu": DoubleRectified,
}


def make_units(unit_type: str, size: int, categories: int = 0) -> Units:
    """Creates a layer with zero biases.

    Args:
        unit_type: A key of `UNIT_TYPES`: "bernoulli", "binomial", "spin", "gaussian", "categorical", "rectified"
            or "drelu".
        size: The number of units.
        categories: The number of units per site of a categorical layer; ignored for other types.

    Returns:
        The layer. Gaussian units have variance 1, and binomial units 4 trials.

    Raises:
        InputError: If `unit_type` is unknown, `size` is not positive, or `categories` does not divide `size`.

    >>> import hsrbm_jax as hs
    >>> hs.make_units("categorical", 6, categories=3).state_count
    9
    """
    if unit_type == "mixed":
        raise InputError("mixed units depend on the columns: pass fit_column_encoding(rows).build_units()")
    if unit_type not in UNIT_TYPES:
        raise InputError(f"the unit type must be one of {', '.join(UNIT_TYPES)}, not {unit_type!r}")
    if unit_type == "categorical" and not categories:
        raise InputError('categorical units need categories: pass make_units("categorical", size, categories)')
    require_bounds(POSITIVE_INTEGER, size=size)
    bias = jnp.zeros(size, jnp.float32)
    if unit_type == "gaussian":
        return gaussian(bias)
    if unit_type == "drelu":
        return DoubleRectified(bias, bias, bias)
    units = Categorical(bias, categories) if unit_type == "categorical" else UNIT_TYPES[unit_type](bias)
    check_hyperparameters(units)
    return units
