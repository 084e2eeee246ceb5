"""Reference results by enumeration and quadrature in float64 NumPy, independent of the library's arithmetic."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import comb, logsumexp

import hsrbm_jax as hs


def make_random_machine(*layers, seed=0, scale=1.0, has_labels=False):
    """Builds a machine. Each layer is a size, for Bernoulli units, or a tuple of arguments for `make_units`."""
    rng = np.random.default_rng(seed)
    units = [hs.make_units(*(("bernoulli", layer) if isinstance(layer, int) else layer)) for layer in layers]
    units = [layer.with_bias(jnp.asarray(0.5 * rng.normal(size=layer.size), jnp.float32)) for layer in units]
    units = [hs.gaussian(u.bias, rng.uniform(0.5, 1.5, u.size)) if isinstance(u, hs.Gaussian) else u for u in units]
    units = [
        u.replace(threshold=u.bias[::-1] * 2, asymmetry=u.bias - 0.5) if isinstance(u, hs.DoubleRectified) else u
        for u in units
    ]
    weights = [scale * rng.normal(size=(a.size, b.size)) for a, b in itertools.pairwise(units)]
    return hs.Machine(tuple(units), tuple(jnp.asarray(w, jnp.float32) for w in weights), has_labels=has_labels)


TABLE_ROWS = np.array([[0.5, 0, 0, 1], [1.5, 1, 1, 3], [4.0, 2, 0, 4], [0.5, 0, 1, 9], [1.5, 2, 1, 1]])
TABLE_CATEGORIES = None, ("a", "b", "c"), None, None


def make_random_table_machine(*hidden_layers, seed=0, scale=0.5):
    """Builds a machine with 3 × 3 × 2 × 4 visible states, and returns it with the encoding of `TABLE_ROWS`."""
    rng, encoding = np.random.default_rng(seed), hs.fit_column_encoding(TABLE_ROWS, TABLE_CATEGORIES)
    units = jax.jit(hs.ColumnEncoding.build_units)(encoding)
    names = "bias", "level_bias", "log_precision"
    noise = {name: np.float32(0.4 * rng.normal(size=getattr(units, name).shape)) for name in names}
    noise["log_precision"] = np.float32([0.1, 0.4])
    noise["level_bias"] *= encoding.level_frequencies > 0
    units = units.replace(**{name: jnp.asarray(np.asarray(getattr(units, name)) + noise[name]) for name in names})
    model = make_random_machine(units.size, *hidden_layers, seed=seed, scale=scale)
    return model.replace(layers=(units, *model.layers[1:])), encoding


def enumerate_layer_states(units):
    """Returns every state of a layer, or a quadrature grid for a continuous layer, and the volume element."""
    if isinstance(units, hs.Mixed):
        numeric = [rows[bias > -1e5] for rows, bias in zip(np.asarray(units.features), np.asarray(units.level_bias))]
        sites = itertools.product(*numeric, *map(np.eye, units.category_counts))
        return np.array([np.concatenate(choice) for choice in sites]), 1.0
    if isinstance(units, hs.Categorical):
        sites = itertools.product(np.eye(units.categories), repeat=units.size // units.categories)
        return np.array([np.concatenate(choice) for choice in sites]), 1.0
    if isinstance(units, hs.Binomial):
        return np.array(list(itertools.product(range(units.trials + 1), repeat=units.size))) / units.trials, 1.0
    values, step = {
        hs.Bernoulli: ([0.0, 1.0], 1.0),
        hs.Spin: ([-1.0, 1.0], 1.0),
        hs.Gaussian: (np.arange(-12, 12, 0.25), 0.25),
        hs.DoubleRectified: (np.arange(-9.98, 10, 0.04), 0.04),
        hs.Rectified: (np.arange(0.02, 10, 0.04), 0.04),
    }[type(units)]
    return np.array(list(itertools.product(values, repeat=units.size))), step**units.size


def compute_layer_terms(units, states):
    """Returns the layer's energy of each state, and the states as they multiply the weights."""
    bias = np.asarray(units.bias, float)
    if isinstance(units, hs.Mixed):
        energies, scaled_states = np.zeros(len(states)), np.array(states, float)
        for site, features in enumerate(np.asarray(units.features, float)):
            values, precision = (
                states[:, site * features.shape[1]],
                np.exp(np.asarray(units.log_precision, float)[site]),
            )
            levels = np.abs(values[:, None] - features[None, :, 0]).argmin(1)
            energies += precision * values**2 / 2 - np.asarray(units.level_bias, float)[site, levels]
            scaled_states[:, site * features.shape[1]] *= precision
        return energies - scaled_states @ bias, scaled_states
    if isinstance(units, hs.Gaussian):
        variance = np.exp(np.asarray(units.log_variance, float))
        return ((states - bias) ** 2 / (2 * variance)).sum(1), states / variance
    if isinstance(units, hs.DoubleRectified):
        variances = 2 * sigmoid(np.sign(states) * np.asarray(units.asymmetry))
        return (states**2 / (2 * variances) + np.abs(states) * np.asarray(units.threshold) - states * bias).sum(
            1
        ), states
    if isinstance(units, hs.Binomial):
        counts = units.trials * states
        return -counts @ bias - np.log(comb(units.trials, counts)).sum(1), counts
    return isinstance(units, hs.Rectified) * (states**2).sum(1) / 2 - states @ bias, states


def compute_log_weights(model):
    """Returns −E plus the log volume element, with one axis per layer, and each layer's states."""
    states, volumes = zip(*map(enumerate_layer_states, model.layers))
    energies, scaled_states = zip(*map(compute_layer_terms, model.layers, states))
    total = np.log(volumes).sum() + np.zeros(list(map(len, states)))

    def align_axes(values, axis):
        return values.reshape((1,) * axis + values.shape + (1,) * (total.ndim - axis - values.ndim))

    for axis, layer_energies in enumerate(energies):
        total = total - align_axes(layer_energies, axis)
    for axis, weights in enumerate(model.weights):
        total = total + align_axes(scaled_states[axis] @ np.asarray(weights, float) @ scaled_states[axis + 1].T, axis)
    return total, states


def compute_log_partition(model):
    return logsumexp(compute_log_weights(model)[0])


def compute_visible_distribution(model):
    """Returns every visible state and its probability."""
    weights, states = compute_log_weights(model)
    return states[0], np.exp(logsumexp(weights.reshape(len(weights), -1), axis=1) - logsumexp(weights))


def match_observed(rows, states):
    """Whether each state agrees with each row's observed values."""
    return ((np.abs(rows[:, None] - states[None]) < 1e-5) | np.isnan(rows)[:, None]).all(-1)


def frequencies(samples, states):
    return (np.asarray(samples)[:, None] == states[None]).all(-1).mean(0)


def compute_total_variation(samples, states, probabilities):
    """Returns the total variation distance between the empirical distribution of `samples` and `probabilities`."""
    return np.abs(frequencies(samples, states) - probabilities).sum() / 2


def sigmoid(x):
    return 1 / (1 + np.exp(-np.asarray(x, float)))


UNIT_PAIRS = {
    "bernoulli": (4, 3),
    "binomial": (("binomial", 2), 3),
    "spin": (("spin", 3), ("spin", 2)),
    "categorical": (("categorical", 6, 3), 3),
    "gaussian": (("gaussian", 2), 3),
    "rectified": (3, ("rectified", 2)),
}
