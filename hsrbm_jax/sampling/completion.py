"""Samples missing visible values, which are NaN, given the observed ones."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hsrbm_jax.cases import UNLABELLED
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.units import States
from hsrbm_jax.sampling.gibbs import Clamp, run_gibbs_sweeps, start_chains


def clamp_observed(model: Machine, visible: States, labels: Int[Array, "rows"] | None = None) -> dict[int, Clamp]:
    """Clamps the visible values that are not NaN, and the known labels."""
    clamps = {0: Clamp(visible, ~jnp.isnan(visible))}
    if labels is not None:
        clamps[len(model.weights)] = Clamp(jax.nn.one_hot(labels, model.sizes[-1]), (labels != UNLABELLED)[:, None])
    return clamps


def sample_missing(
    key: PRNGKeyArray,
    model: Machine,
    visible: States,
    steps: int,
    labels: Int[Array, "rows"] | None = None,
    data_means: Float[Array, "units"] | None = None,
) -> States:
    """`visible` with each NaN replaced by its state after `steps` clamped Gibbs sweeps."""
    start_key, sweep_key = jax.random.split(key)
    states = start_chains(start_key, model, model.layers[0].initialize_missing(visible, data_means))
    return run_gibbs_sweeps(sweep_key, model, states, steps, clamp_observed(model, visible, labels)).states[0]
