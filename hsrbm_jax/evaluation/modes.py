"""A search for modes that annealing misses, as it does at a first-order transition."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from hsrbm_jax.models.machine import LayerStates, Machine
from hsrbm_jax.numerics import with_full_precision

_MAX_SEED_UNITS = 256
# A small gain activates only the units that a seed unit drives strongly. A large one overcomes any bias.
_SEED_GAINS = np.float32([8, -8, 512, -512])
_RANDOM_START_GAINS = np.geomspace(1.5, 30, 128, dtype=np.float32)[:, None]
_AMPLIFIED_SWEEPS = 5
_MEAN_FIELD_SWEEPS = 25
_DUPLICATE_SQUARED_DISTANCE = 0.25


class Modes(NamedTuple):
    """Fixed points of mean field.

    Attributes:
        means: each layer's means, with a row for each mode.
        log_masses: each mode's variational bound, which never exceeds log Z. A repeated mode has -inf.
    """

    means: LayerStates
    log_masses: Float[Array, "modes"]


def _run_mean_field(model: Machine, means: LayerStates, sweep_count: int) -> LayerStates:
    """Updates the even layers and then the odd ones, with no layer clamped."""

    def run_sweep(_: Array, previous: LayerStates) -> LayerStates:
        updated = list(previous)
        for index in (*range(0, len(updated), 2), *range(1, len(updated), 2)):
            updated[index] = model.layers[index].mean(model.compute_layer_input(index, updated))
        return tuple(updated)

    return jax.lax.fori_loop(0, sweep_count, run_sweep, means)


def _make_unit_starts(model: Machine) -> LayerStates:
    """States with one non-zero unit in the odd layers, for the units with the largest weight norms."""
    matrices = [model.get_coupling(index).to_matrix(weights) for index, weights in enumerate(model.weights)]
    squared_norms = []
    for index in range(1, len(model.layers), 2):
        above = jnp.square(matrices[index]).sum(1) if index < len(matrices) else 0
        squared_norms.append(jnp.square(matrices[index - 1]).sum(0) + above)
    scores = jnp.concatenate(squared_norms)
    units = jax.lax.top_k(scores, min(len(scores), _MAX_SEED_UNITS))[1]
    seeds = jnp.concatenate([gain * jax.nn.one_hot(units, len(scores)) for gain in _SEED_GAINS])
    states = [jnp.zeros((len(seeds), size)) for size in model.sizes]
    states[1::2] = jnp.split(seeds, np.cumsum(model.sizes[1::2])[:-1], axis=1)
    return tuple(states)


def _make_random_starts(key: PRNGKeyArray, model: Machine) -> LayerStates:
    """Noise after a few sweeps with amplified weights, which align it with a pattern common to many units."""
    noise = tuple(
        jax.random.normal(jax.random.fold_in(key, index), (len(_RANDOM_START_GAINS), size))
        for index, size in enumerate(model.sizes)
    )
    amplified = dataclasses.replace(model, gains=(jnp.asarray(_RANDOM_START_GAINS),) * len(noise))
    return _run_mean_field(amplified, noise, _AMPLIFIED_SWEEPS)


def _compute_bound(model: Machine, means: LayerStates) -> Float[Array, "modes"]:
    """The variational bound on log Z with the even layers factorised given `means`, and the odd ones summed out."""
    updated, terms = list(means), []
    for index in range(0, len(means), 2):
        layer, inputs = model.layers[index], model.compute_layer_input(index, means)
        updated[index] = layer.mean(inputs)
        terms.append(layer.log_normalizer(inputs) - (layer.scale_states(updated[index]) * inputs).sum(-1))
    terms += [
        model.layers[index].log_normalizer(model.compute_layer_input(index, updated))
        for index in range(1, len(means), 2)
    ]
    return jnp.stack(terms).sum(0)


@with_full_precision
def find_modes(key: PRNGKeyArray, model: Machine) -> Modes:
    """Runs mean field from states far from the independent model's. It can miss modes, but overestimates none."""
    starts = tuple(map(jnp.vstack, zip(_make_unit_starts(model), _make_random_starts(key, model))))
    means = _run_mean_field(model, starts, _MEAN_FIELD_SWEEPS)
    log_masses = _compute_bound(model, means)
    # Continuous units can overflow under the gains.
    log_masses = jnp.where(jnp.isfinite(log_masses), log_masses, -jnp.inf)
    return Modes(means, jnp.where(_find_duplicates(jnp.hstack(means[1::2]), log_masses), -jnp.inf, log_masses))


def _find_duplicates(means: Float[Array, "modes units"], log_masses: Float[Array, "modes"]) -> Bool[Array, "modes"]:
    """Which rows are close to one of greater mass, or of equal mass and lower index."""
    products = means @ means.T
    squared_distances = products.diagonal()[:, None] + products.diagonal()[None] - 2 * products
    row_mass, column_mass = log_masses[:, None], log_masses[None]
    is_outranked = (column_mass > row_mass) | jnp.tril(column_mass == row_mass, -1)
    return (is_outranked & (squared_distances < _DUPLICATE_SQUARED_DISTANCE)).any(1)


def assign_chains(modes: Modes, log_z: Float[Array, ""], chain_count: int) -> tuple[LayerStates, Bool[Array, "chains"]]:
    """A mode's means for each chain, and whether the chain is to start there.

    Chains are divided between the modes and the mass `log_z` that annealing found, in proportion. A mode of
    negligible mass gets none, so it cannot widen the interval.
    """
    fractions = jax.nn.softmax(jnp.append(modes.log_masses, log_z))
    indices = jnp.searchsorted(jnp.cumsum(fractions[:-1]), (jnp.arange(chain_count) + 0.5) / chain_count)
    means = tuple(jnp.take(layer, indices, axis=0, mode="clip") for layer in modes.means)
    return means, indices < len(modes.log_masses)
