"""The gradient of the penalised negative log-likelihood, and centring."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hsrbm_jax.models.couplings import Coupling, Dense, Weights
from hsrbm_jax.models.machine import LayerStates, Machine, Parameters
from hsrbm_jax.models.units import Bernoulli, MaxPooled, States, Units
from hsrbm_jax.numerics import Hyperparameter
from hsrbm_jax.sparsity.penalties import Activity, Penalty

type Offsets = tuple[Float[Array, "units"], ...]


class PenaltyGradient(NamedTuple):
    """A penalty's gradient with respect to one layer's inputs, unit parameters and incoming weights."""

    inputs: States
    units: Units
    weights: Weights


def compute_penalty_gradient(penalty: Penalty, weight: Hyperparameter, activity: Activity) -> PenaltyGradient:
    """Differentiates `weight` × `penalty`, treating the layer's inputs as independent variables."""

    def compute_weighted_penalty(variables: PenaltyGradient) -> Float[Array, ""]:
        inputs, units, weights = variables
        running_mean, scale = activity.running_mean, weight
        if isinstance(units, MaxPooled):
            # Each block is one row of pooling units. Like the likelihood, the penalty is a sum over the blocks.
            running_mean, scale = units.block_size * units.average_features(running_mean), weight * units.block_count
            inputs, units = units.pool_inputs(inputs), Bernoulli(units.bias)
        return scale * penalty(Activity(inputs, units, weights, activity.groups, running_mean, activity.key))

    return jax.grad(compute_weighted_penalty)(PenaltyGradient(activity.inputs, activity.units, activity.weights))


def compute_contrastive_gradient(
    model: Machine,
    data: LayerStates,
    samples: LayerStates,
    penalty_gradients: Mapping[int, PenaltyGradient] | None = None,
) -> Parameters:
    """Computes ∂/∂θ of [mean energy of the data − mean energy of the samples + penalties].

    The hidden layers of `data` are means. In `samples`, as in a sampler's statistics, the even layers are states.
    `penalty_gradients` is keyed by layer index. In a DBM, a penalty affects only the weights below its layer.
    """
    penalty_gradients = penalty_gradients or {}

    def compute_surrogate_loss(parameters: Parameters) -> Float[Array, ""]:
        layers, weights = parameters
        terms = []
        for index, layer in enumerate(layers):
            if index and layer.has_learned_shape:
                # −∂ log_normalizer / ∂θ is the conditional expectation of ∂ energy / ∂θ.
                data_term, sample_term = (
                    -layer.log_normalizer(model.compute_layer_input(index, states)) for states in (data, samples)
                )
                terms.append(data_term.mean() - (sample_term if index % 2 else layer.energy(samples[index])).mean())
                continue
            # In an odd layer both terms use means, so the conditional variance cancels.
            data_energy = layer.compute_expected_energy if index and index % 2 == 0 else layer.energy
            terms.append(data_energy(data[index]).mean() - layer.energy(samples[index]).mean())
        for index, layer_weights in enumerate(weights):
            below = data[index], samples[index]
            above = data[index + 1] / -len(data[0]), samples[index + 1] / len(samples[0])
            input_gradient = penalty_gradients[index + 1].inputs if index + 1 in penalty_gradients else None
            coupling, layer_pair = model.get_coupling(index), layers[index : index + 2]
            terms.append(coupling.compute_interaction(layer_weights, layer_pair, below, above, input_gradient))
        return jnp.stack(terms).sum()

    layers, weights = map(list, jax.grad(compute_surrogate_loss)(model.parameters))
    for index, penalty_gradient in penalty_gradients.items():
        layers[index] = jax.tree.map(jnp.add, layers[index], penalty_gradient.units)
        weights[index - 1] += penalty_gradient.weights
    return tuple(layers), tuple(weights)


def centre_gradient(
    gradient: Parameters,
    offsets: Offsets,
    penalty_gradients: Mapping[int, PenaltyGradient] | None = None,
    couplings: tuple[Coupling, ...] | None = None,
) -> Parameters:
    """Converts a gradient to the centred parametrisation (Melchior et al. 2016). `couplings` is the machine's."""
    layers, weights = gradient
    # A shared bias absorbs the mean of its units' offsets, so its gradient is divided among them.
    share_counts = [layer.size // layer.feature_count for layer in layers]
    bias_gradients = [layer.bias for layer in layers]
    # Exclude the penalty's bias-only gradient from the centring correction.
    for index, penalty_gradient in (penalty_gradients or {}).items():
        input_gradient = share_counts[index] * layers[index].average_features(penalty_gradient.inputs.sum(0))
        bias_gradients[index] += input_gradient - penalty_gradient.units.bias
    bias_gradients = [
        layer.tile_features(bias / count) for layer, bias, count in zip(layers, bias_gradients, share_counts)
    ]
    return layers, tuple(
        weight_gradient
        - coupling.compute_statistics(weight_gradient, offsets[index][None], bias_gradients[index + 1][None])
        - coupling.compute_statistics(weight_gradient, bias_gradients[index][None], offsets[index + 1][None])
        for index, (weight_gradient, coupling) in enumerate(zip(weights, couplings or itertools.repeat(Dense())))
    )


def uncentre_updates(model: Machine, updates: Parameters, offsets: Offsets) -> Parameters:
    """Converts updates of the centred parameters to the equivalent updates of the model's parameters."""
    layers, weights = updates
    biases = [layer.bias for layer in layers]
    for index, weight_update in enumerate(weights):
        lower, upper = model.get_coupling(index).project_offsets(weight_update, offsets[index], offsets[index + 1])
        biases[index] -= model.apply_gain(index, layers[index].average_features(lower))
        biases[index + 1] -= model.apply_gain(index + 1, layers[index + 1].average_features(upper))
    return tuple(layer.with_bias(bias) for layer, bias in zip(layers, biases)), weights
