"""A machine at another temperature, for the ordinary samplers."""

import dataclasses

import jax.numpy as jnp

from hsrbm_jax.bounds import POSITIVE, require_bounds
from hsrbm_jax.errors import InputError
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.units import Bernoulli, Categorical, DoubleRectified, Gaussian, MaxPooled, Rectified, Spin, Units
from hsrbm_jax.numerics import Hyperparameter


def _scale_energy(units: Units, beta: Hyperparameter, is_visible: bool) -> tuple[Units, Hyperparameter]:
    """Units with β times the energy, and the factor that they add to the interactions, which the weights must omit."""
    if isinstance(units, Gaussian):
        return dataclasses.replace(units, log_variance=units.log_variance - jnp.log(beta)), beta
    if isinstance(units, Rectified | DoubleRectified) and not is_visible:
        scale = beta**0.5  # the curvature is fixed, so the new state is √β times the old
        if isinstance(units, DoubleRectified):
            units = dataclasses.replace(units, threshold=scale * units.threshold)
    elif isinstance(units, Bernoulli | Spin | Categorical | MaxPooled):
        scale = 1.0
    else:
        raise InputError(f"temperature must be 1 for a model with {type(units).__name__} units in this layer")
    return units.with_bias(jnp.where(units.unpruned_mask, beta / scale * units.bias, units.bias)), scale


def apply_temperature(model: Machine, temperature: Hyperparameter) -> Machine:
    """Builds the machine whose joint distribution is proportional to exp(−E(v, h) / `temperature`).

    With Gaussian hidden units, its visible distribution is proportional to p(v) to the power 1 / `temperature`.

    Args:
        model: An RBM or a DBM.
        temperature: Below 1, samples concentrate on probable sequences; above 1, they are more diverse.

    Returns:
        A machine with the same unit types, for `sample`. Rectified and dReLU hidden states are rescaled.

    Raises:
        InputError: If `temperature` is not positive, or a layer's type has no form at another temperature.
    """
    require_bounds(POSITIVE, temperature=temperature)
    beta = 1 / temperature
    layers, scales = zip(*(_scale_energy(units, beta, index == 0) for index, units in enumerate(model.layers)))
    weights = tuple(beta / (lower * upper) * matrix for matrix, lower, upper in zip(model.weights, scales, scales[1:]))
    return model.with_parameters((layers, weights))
