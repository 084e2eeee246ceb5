"""The pruning driver: it ranks a layer's units, selects how many to keep, and removes the others."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hsrbm_jax.batching import map_traceable_rows
from hsrbm_jax.bounds import NON_NEGATIVE, POSITIVE_INTEGER, Bounds, make_integer_bounds, require_bounds
from hsrbm_jax.cases import Cases, Data, as_cases
from hsrbm_jax.errors import InputError
from hsrbm_jax.evaluation.losses import compute_prediction_error
from hsrbm_jax.evaluation.targets import convert_network_targets, convert_validation_data
from hsrbm_jax.models.directed import require_undirected
from hsrbm_jax.models.encoder import Encoder
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.network import Network, augment_inputs
from hsrbm_jax.models.stack import Stack, as_stack, get_hidden_layers
from hsrbm_jax.models.units import MaxPooled
from hsrbm_jax.numerics import Hyperparameter, ceil_divide, is_traced, static_field
from hsrbm_jax.pruning import DEFAULT_GAMMA, DEFAULT_METHOD, METHODS, METHODS_REQUIRING_LABELS, METHODS_WITH_LABELS
from hsrbm_jax.pruning.filters import average_positions, compute_filter_moments
from hsrbm_jax.pruning.mdt import Curve, compute_mdf, compute_reconstruction_curve
from hsrbm_jax.pruning.moments import Moments, compute_moments
from hsrbm_jax.pruning.removal import Mask, mask_network, mask_stack, shrink
from hsrbm_jax.pruning.scores import Scores, compute_conditional_order, compute_fisher_ratio, laplacian_scores
from hsrbm_jax.random_bits import make_fast_key
from hsrbm_jax.subsampling import subsample_rows

_GRAPH_ROW_COUNT = 5000
_CANDIDATE_SIZE_COUNT = 20
_KEEP_BOUNDS = Bounds(
    "a fraction in (0, 1) or an integer", lambda value: (value > 0) & ((value < 1) | (value == value.round()))
)


class Pruning(struct.PyTreeNode):
    """The settings of `prune`. The number of units kept is set by `keep`, else by `tolerance`, else by the MDF.

    MDF(k) = (E(k) − E(M)) / (E(0) − E(M)) + γ·k/M is minimised, where E(k) is the reconstruction error with the k
    highest-ranked of M units.

    Attributes:
        method: The ranking: "conditional", "mdt", "fisher", "variance", "laplacian" or "random". "conditional"
            greedily selects the unit that explains the most of the targets, or without targets of the layer's
            variance, given those already selected. "mdt" and "fisher" need targets; "mdt" ranks like "fisher", and
            always computes the MDF curve.
        keep: The number of units to keep, or if below 1 their fraction.
        tolerance: The maximum increase in a network's validation error.
        gamma: γ, the cost of model size in the MDF.
        curve_cases: The number of rows on which E(k) is measured; None for all.
    """

    method: str = static_field(default=DEFAULT_METHOD)
    keep: Hyperparameter | None = None
    tolerance: Hyperparameter | None = None
    gamma: Hyperparameter = DEFAULT_GAMMA
    curve_cases: int | None = static_field(default=10_000)

    def check_bounds(self) -> None:
        """Validates the numeric fields.

        Raises:
            InputError: If a field is out of range.
        """
        require_bounds(_KEEP_BOUNDS, keep=self.keep)
        require_bounds(NON_NEGATIVE, tolerance=self.tolerance, gamma=self.gamma)
        require_bounds(POSITIVE_INTEGER, curve_cases=self.curve_cases)


class Selection(NamedTuple):
    """The units selected in one layer. A curve is None if it was not computed.

    Attributes:
        kept: Whether each unit is kept.
        scores: Each unit's score under the ranking method.
        order: The unit indices, highest-ranked first.
        errors: E(k), for k from 0 to all units.
        mdf: MDF(k), for the same k.
        sizes: The candidate numbers of units that were evaluated on the validation data.
        validation_errors: The network's error at each of `sizes`.
    """

    kept: Mask
    scores: Scores
    order: Int[Array, "units"]
    errors: Curve | None
    mdf: Curve | None
    sizes: Int[Array, "candidates"] | None
    validation_errors: Float[Array, "candidates"] | None


class MaskedModels(NamedTuple):
    stack: Stack
    network: Network | None
    selection: Selection


class Pruned(NamedTuple):
    """The result of `prune`.

    Attributes:
        model: The pruned model, of the same type as the input.
        selection: The selected units, with their scores and curves.
    """

    model: Any
    selection: Selection


@jax.jit
def _use_activations_as_targets(statistics: Moments) -> Moments:
    """The Fisher ratio is then f / (1 − f), where f is the fraction of the layer's variance that a unit explains."""
    assert statistics.covariance is not None
    return statistics._replace(between=statistics.covariance * jax.lax.rsqrt(statistics.variance.sum() + 1e-30))


def _rank_units(
    key: PRNGKeyArray, method: str, activities: Cases, statistics: Moments, unpruned_mask: Mask
) -> tuple[Array, Scores]:
    if method == "conditional":
        statistics = _use_activations_as_targets(statistics) if statistics.between is None else statistics
        order, scores = compute_conditional_order(statistics)
        ranking_score = -jnp.argsort(order).astype(jnp.float32)
    elif method == "laplacian":
        scores = laplacian_scores(subsample_rows(activities, _GRAPH_ROW_COUNT))
        ranking_score = -jnp.nan_to_num(scores)
    elif method == "random":
        ranking_score = scores = jax.random.uniform(make_fast_key(key), unpruned_mask.shape)
    elif method == "variance":
        ranking_score = scores = statistics.variance
    else:
        assert statistics.between is not None
        ranking_score = scores = compute_fisher_ratio(statistics.between, statistics.variance)
    return jnp.argsort(jnp.where(unpruned_mask, -ranking_score, jnp.inf)), scores


@functools.partial(jax.jit, static_argnames="layer")
def _compute_validation_errors(
    network: Network, layer: int, masks: Array, layer_moments: tuple[Any, ...], validation: Cases
) -> Float[Array, "candidates"]:
    def compute_error(kept: Mask) -> Float[Array, ""]:
        masked = mask_network(network, layer, kept, *layer_moments)
        outputs = map_traceable_rows(lambda rows: masked.forward(augment_inputs(masked.context, rows))[-1], validation)
        return compute_prediction_error(masked, outputs, validation.targets)

    return jax.lax.map(compute_error, masks)


def _validate_plan(
    plan: Pruning, stack: Stack, network: Network | None, examples: Cases, validation: Cases | None
) -> None:
    plan.check_bounds()
    for machine in stack:
        require_undirected(machine, "pruning")
    if plan.method not in METHODS:
        raise InputError(f"the pruning method must be one of {', '.join(METHODS)}, not {plan.method!r}")
    if plan.method in METHODS_REQUIRING_LABELS and examples.targets is None:
        raise InputError(f"pruning by {plan.method} needs labels; without them use conditional, variance or laplacian")
    if plan.keep is None and plan.tolerance is not None and (network is None or validation is None):
        raise InputError("a tolerance needs a classifier or a regressor, and validation data")
    if plan.keep is None and plan.tolerance is None and not stack:
        raise InputError("the MDF needs the pretrained RBMs; otherwise set keep or tolerance")


def mask_layer(
    key: PRNGKeyArray,
    stack: Stack,
    network: Network | None,
    examples: Cases,
    plan: Pruning,
    layer: int = 0,
    validation: Cases | None = None,
    classes: int | None = None,
) -> MaskedModels:
    """Masks the same units in a generative model and in its network. The network, if any, ranks them."""
    _validate_plan(plan, stack, network, examples, validation)
    layers = network.layers if network else get_hidden_layers(stack)
    require_bounds(make_integer_bounds(0, len(layers) - 1), layer=layer)
    uses_targets = plan.method in METHODS_WITH_LABELS and examples.targets is not None
    if network is not None:
        examples = convert_network_targets(examples, network) if uses_targets else examples
        validation = None if validation is None else convert_validation_data(validation, network)
    unpruned_mask, inputs = layers[layer].unpruned_mask, Cases(examples.inputs, transforms=examples.transforms)
    max_keep = len(unpruned_mask) if is_traced(unpruned_mask) else int(np.sum(np.asarray(unpruned_mask)))
    if plan.keep is not None and not is_traced(plan.keep) and float(plan.keep) > max_keep:
        raise InputError(f"keep={plan.keep:g} exceeds the {max_keep} unpruned units of layer {layer}")

    def compute_layer_mean(model: Stack) -> Array:
        return compute_moments(inputs.append_transform(Encoder(model, layer))).mean

    activities = (examples if uses_targets else inputs).append_transform(Encoder(network or stack, layer))
    if isinstance(units := layers[layer], MaxPooled):
        statistics = compute_filter_moments(activities, units, classes, covariance=plan.method == "conditional")
        activities = activities.append_transform(Partial(average_positions, units))
    else:
        statistics = compute_moments(activities, classes, covariance=plan.method == "conditional")
    order, scores = _rank_units(key, plan.method, activities, statistics, unpruned_mask)
    ranks, unit_count = jnp.argsort(order), unpruned_mask.sum()
    stack_mean = compute_layer_mean(stack) if network and stack else statistics.mean
    layer_moments = (
        statistics.mean,
        statistics.covariance,
        network and network.context and compute_layer_mean((network.context,)),
    )
    errors = mdf = sizes = validation_errors = None
    if stack and (plan.method == "mdt" or (plan.keep is None and plan.tolerance is None)):
        errors = compute_reconstruction_curve(
            stack, layer, subsample_rows(inputs, plan.curve_cases or len(examples)), stack_mean, order
        )
        mdf = compute_mdf(errors, plan.gamma, unit_count)
        keep_count = 1 + jnp.argmin(mdf[1:])
    if network is not None and validation is not None:
        sizes = ceil_divide(unit_count * jnp.arange(1, _CANDIDATE_SIZE_COUNT + 1), _CANDIDATE_SIZE_COUNT)
        validation_errors = _compute_validation_errors(
            network, layer, ranks[None] < sizes[:, None], layer_moments, validation
        )
        if plan.tolerance is not None:
            keep_count = sizes[jnp.argmax(validation_errors <= validation_errors[-1] + plan.tolerance)]
    if plan.keep is not None:
        keep_count = jnp.round(jnp.where(plan.keep < 1, plan.keep * unit_count, plan.keep))
    kept = ranks < jnp.clip(keep_count, 1, unit_count)
    return MaskedModels(
        stack and mask_stack(stack, layer, kept, stack_mean),
        network and mask_network(network, layer, kept, *layer_moments),
        Selection(kept, scores, order, errors, mdf, sizes, validation_errors),
    )


def prune(
    key: PRNGKeyArray,
    model: Machine | Stack | Network,
    data: Data,
    plan: Pruning,
    layer: int = 0,
    *,
    validation: Cases | None = None,
    classes: int | None = None,
    pretrained: Machine | Stack = (),
) -> Pruned:
    """Removes units from one hidden layer, and folds their mean activations into the adjacent biases.

    A convolutional layer loses whole filters, which `plan` and the selection then count instead of units.

    Under `jit` or `vmap` the units are only masked; `shrink` deletes them afterwards.

    Args:
        key: A PRNG key, used by the method "random".
        model: An RBM, a DBM, a DBN as a tuple of RBMs, or a network.
        data: A matrix, or `Cases` with targets for the supervised methods.
        plan: The ranking method and the rule for the number of units.
        layer: The zero-based index of the hidden layer.
        validation: Labelled data on which a network's error is measured. `plan.tolerance` requires it.
        classes: The number of classes. It is inferred unless the targets are traced.
        pretrained: The generative model that a network was unrolled from. The MDF of a network requires it.

    Returns:
        A `Pruned` tuple of the smaller `model` and the `selection`.

    Raises:
        InputError: If `plan` or `layer` is invalid, an argument that `plan` requires is missing, or the layer has
            categorical units or a custom coupling.

    >>> import hsrbm_jax as hs
    >>> model = hs.rbm(np.diag([3.0, 0.0, 1.0]), np.zeros(3), np.zeros(3))
    >>> pruned = hs.prune(jax.random.key(0), model, np.eye(3), hs.Pruning("variance", keep=2.0))
    >>> pruned.model.sizes, pruned.selection.kept.tolist()
    ((3, 2), [True, False, True])
    """
    if isinstance(model, Network):
        masked = mask_layer(key, as_stack(pretrained), model, as_cases(data), plan, layer, validation, classes)
        result: Any = masked.network
    else:
        masked = mask_layer(key, as_stack(model), None, as_cases(data), plan, layer, validation, classes)
        result = masked.stack[0] if isinstance(model, Machine) else masked.stack
    return Pruned(result if is_traced(result) else shrink(result), masked.selection)
