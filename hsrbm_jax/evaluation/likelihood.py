"""The log-likelihood of RBMs, and its lower bound for DBNs and DBMs."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.tree_util import Partial
from jaxtyping import Array, Float, PRNGKeyArray

from hsrbm_jax.batching import map_rows
from hsrbm_jax.bounds import POSITIVE_INTEGER, Bounds, require_bounds
from hsrbm_jax.cases import Cases, Data, as_cases, has_concrete_nan
from hsrbm_jax.errors import InputError
from hsrbm_jax.evaluation.partition import Annealing, LogPartition, log_partition
from hsrbm_jax.evaluation.row_sampling import RowIndices, sample_rows
from hsrbm_jax.evaluation.validation import is_discrete_data as is_discrete_data
from hsrbm_jax.evaluation.validation import require_energy, require_valid_states
from hsrbm_jax.models.inference import compute_observed_free_energy, variational_free_energy
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.missing import append_filling, fill_missing, may_have_missing
from hsrbm_jax.models.pooling import limit_row_count
from hsrbm_jax.models.stack import Stack, as_stack
from hsrbm_jax.models.units import PerExample, States, Units
from hsrbm_jax.models.whitening import Whitening
from hsrbm_jax.numerics import is_traced, static_field, with_full_precision
from hsrbm_jax.random_bits import derive_subkey, make_fast_key
from hsrbm_jax.subsampling import STATISTICS_ROW_COUNT, subsample_rows
from hsrbm_jax.transforms import Scaling, takes_row_indices

NO_BOUND_NOTE = "no likelihood: it is intractable for a DBN with pooling below its top layer"

_ROUNDING_TOLERANCE = 1e-4
_BOUND_ROUNDS = 25


class LogLikelihood(struct.PyTreeNode):
    """The log-likelihood of a data set, in nats.

    Attributes:
        per_case: The log-likelihood of each row.
        partition: The log Z of the top machine.
        is_bound: Whether the values are variational lower bounds, as for a DBN, a DBM or missing values.
    """

    per_case: PerExample
    partition: LogPartition
    is_bound: bool = static_field()

    @property
    def mean(self) -> Float[Array, ""]:
        """The mean over rows."""
        return self.per_case.mean()

    @property
    def interval(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """The interval for `mean` that corresponds to the interval for log Z."""
        unnormalised = self.mean + self.partition.log_z
        return unnormalised - self.partition.upper, unnormalised - self.partition.lower


def compute_log_probability(units: Units, states: States, inputs: States) -> PerExample:
    """log p(`states` | `inputs`) of each row."""
    return (units.scale_states(states) * inputs).sum(-1) - units.energy(states) - units.log_normalizer(inputs)


@with_full_precision
def _sample_directed_layers(
    key: PRNGKeyArray, lower_machines: Stack, visible: States, row_indices: RowIndices = None
) -> tuple[States, PerExample]:
    """Samples up through a DBN's directed layers, with log p(below | above) − log q(above | below) summed."""
    total = jnp.zeros(len(visible))
    for index, machine in enumerate(lower_machines):
        inputs = machine.compute_input_from_below(1, visible)
        hidden = sample_rows(machine.layers[1].sample, derive_subkey(key, index), inputs, row_indices)
        total += compute_log_probability(machine.layers[0], visible, machine.compute_input_from_above(0, hidden))
        total -= compute_log_probability(machine.layers[1], hidden, inputs)
        visible = machine.layers[1].pool_states(hidden)
    return visible, total


@takes_row_indices
def _compute_unnormalized_bound(
    key: PRNGKeyArray, stack: Stack, visible: States, *, row_indices: RowIndices
) -> PerExample:
    top_input, directed = _sample_directed_layers(key, stack[:-1], visible, row_indices)
    return directed - variational_free_energy(stack[-1], top_input, _BOUND_ROUNDS)


@takes_row_indices
@with_full_precision
def _compute_incomplete_bound(
    key: PRNGKeyArray, stack: Stack, visible: States, *, row_indices: RowIndices
) -> PerExample:
    """`_compute_unnormalized_bound` with the missing values marginalised."""
    first = stack[0]
    if len(stack) == 1:
        return -compute_observed_free_energy(first, visible, _BOUND_ROUNDS)
    inputs = first.compute_input_from_below(1, fill_missing(first, visible))
    hidden = sample_rows(first.layers[1].sample, derive_subkey(key, len(stack)), inputs, row_indices)
    total = first.layers[0].compute_observed_log_probability(visible, first.compute_input_from_above(0, hidden))
    total -= compute_log_probability(first.layers[1], hidden, inputs)
    return total + _compute_unnormalized_bound(key, stack[1:], hidden, row_indices=row_indices)


def _sum_missing_log_scales(scaling: Scaling, visible: States) -> PerExample:
    return jnp.isnan(visible) @ jnp.log(scaling.scale)


def sample_top_inputs(key: PRNGKeyArray, stack: Stack, visible: States) -> States:
    """Samples the visible layer of a DBN's top RBM. For a single machine, returns `visible`."""
    if len(stack) > 1 and may_have_missing(stack[0].layers[0], visible):
        visible = fill_missing(stack[0], visible)
    return _sample_directed_layers(key, stack[:-1], visible)[0]


def compute_log_jacobian(units: Units, examples: Cases) -> Float[Array, ""] | float:
    """The term that converts a log density on scaled data to one on raw data; 0 for discrete units."""
    scalings = [step for step in examples.transforms if isinstance(step, Scaling) and units.is_continuous]
    whitening_term = sum(step.log_jacobian for step in examples.transforms if isinstance(step, Whitening))
    return whitening_term - sum(jnp.log(scaling.scale).sum() for scaling in scalings)


def has_likelihood_bound(stack: Stack) -> bool:
    """Whether each directed layer of a DBN has a normalised conditional. Given pooling units, it is intractable."""
    return all(machine.layers[1].output_size == machine.sizes[1] for machine in stack[:-1])


def log_likelihood(
    key: PRNGKeyArray,
    model: Machine | Stack,
    data: Data,
    budget: Annealing | None = None,
    base: tuple[Units, ...] | None = None,
    partition: LogPartition | None = None,
    *,
    draws: int = 1,
) -> LogLikelihood:
    """Computes log p(v) under an RBM, or a variational lower bound on it under a DBN or a DBM.

    For continuous visible units it is a density on the raw data: the Jacobian of any `Scaling` is included. For
    `Mixed` units it is the probability of the columns' levels. Missing values are marginalised, by a lower bound.

    Args:
        key: A PRNG key.
        model: An RBM, a DBM, or a DBN as a tuple of RBMs.
        data: A matrix or `Cases` of visible states. For discrete units, apply `binarize` to grey levels first.
        budget: The AIS settings; see `log_partition`.
        base: The base distribution of AIS; see `log_partition`.
        partition: The `partition` of an earlier result for this model, which skips AIS.
        draws: For a DBN, the importance samples of the hidden layers for each row. With 1 the result is the variational
            bound. With more, its expectation increases towards the log-likelihood (Burda et al. 2016).

    Returns:
        A `LogLikelihood`, with `per_case`, `mean`, `interval`, `partition` and `is_bound`.

    Raises:
        InputError: If `data` has the wrong width or invalid states, or `log_partition` rejects its arguments.

    >>> import hsrbm_jax as hs
    >>> model = hs.rbm(jnp.zeros((3, 2)), jnp.zeros(3), jnp.zeros(2))
    >>> round(float(hs.log_likelihood(jax.random.key(0), model, np.eye(3)).mean), 3)
    -2.079
    """
    stack, examples = as_stack(model), as_cases(data)
    units = stack[0].layers[0]
    for machine in stack:
        require_energy(machine)
    if not has_likelihood_bound(stack):
        raise InputError(NO_BOUND_NOTE)
    require_valid_states(units, examples)
    require_bounds(POSITIVE_INTEGER, draws=draws)
    width = max(size for machine in stack for size in machine.sizes)
    has_missing = may_have_missing(units, examples.inputs)
    compute_bound = _compute_incomplete_bound if has_missing else _compute_unnormalized_bound
    bound_key = derive_subkey(key, 0)
    log_densities = map_rows(Partial(compute_bound, bound_key, stack), examples, width)
    if len(stack) > 1 and draws > 1:
        for index in range(1, draws):
            draw_key = derive_subkey(bound_key, len(stack) + index)  # the first draw uses the lower indices
            log_weights = map_rows(Partial(compute_bound, draw_key, stack), examples, width)
            log_densities = jnp.logaddexp(log_densities, log_weights)
        log_densities -= np.log(draws)
    log_densities += compute_log_jacobian(units, examples)
    for scaling in examples.transforms if has_missing and units.is_continuous else ():
        if isinstance(scaling, Scaling):  # a marginalised column has no Jacobian
            log_densities += map_rows(Partial(_sum_missing_log_scales, scaling), examples)
    if partition is None:
        starts = subsample_rows(examples, limit_row_count(stack, STATISTICS_ROW_COUNT))
        starts = append_filling(stack[0], starts) if len(stack) > 1 else starts
        starts = starts.append_transform(Partial(sample_top_inputs, derive_subkey(key, 1), stack))
        partition = log_partition(derive_subkey(key, 2), stack[-1], starts, budget, base)
    is_bound = len(stack) > 1 or len(stack[0].layers) > 2 or (has_missing and has_concrete_nan(examples.inputs))
    return LogLikelihood(log_densities - partition.log_z, partition, is_bound)


@takes_row_indices
def binarize(
    key: PRNGKeyArray | None, visible: States, low: float = 0.0, *, trials: int = 1, row_indices: RowIndices = None
) -> States:
    """Maps each value v in [`low`, 1] to 1 with probability (v − low) / (1 − low), and otherwise to `low`.

    With more `trials`, it applies that rule between the two states adjacent to v. Sampling thus preserves the mean,
    and a value that is a state is unchanged.

    Args:
        key: A PRNG key, or None to round to the nearer state.
        visible: Grey levels, of shape (rows, units).
        low: The lower state: 0 for Bernoulli units, −1 for spins.
        trials: The `trials` of binomial units, which have `trials` + 1 evenly spaced states.
        row_indices: Each row's index in the data set, which makes the draws independent of chunking.
            `Cases` supplies it when this function is a transform.

    Returns:
        States, in the shape of `visible`.

    Raises:
        InputError: If `low` is not below 1, `trials` is not a positive integer, or `visible` is outside [`low`, 1].

    >>> import hsrbm_jax as hs
    >>> hs.binarize(None, jnp.array([[0.2, 0.9]])).tolist()
    [[0.0, 1.0]]
    >>> hs.binarize(None, jnp.array([[0.2, 0.9]]), trials=4).tolist()
    [[0.25, 1.0]]
    """
    require_bounds(Bounds("finite and below 1", lambda value: value < 1), low=low)
    require_bounds(POSITIVE_INTEGER, trials=trials)
    if not is_traced((visible, low)) and np.size(visible):
        minimum, maximum = np.min(values := np.asarray(visible)), np.max(values)
        if not low - _ROUNDING_TOLERANCE <= minimum <= maximum <= 1 + _ROUNDING_TOLERANCE:
            raise InputError(f"visible must be from {low:g} to 1, not from {minimum:g} to {maximum:g}; scale it first")
    return _quantize_rows(key, visible, low, trials, row_indices)


@jax.jit
def _quantize_rows(
    key: PRNGKeyArray | None, visible: States, low: float, trials: int, row_indices: RowIndices
) -> States:
    position = trials * (visible - low) / (1 - low)
    lower_count = jnp.clip(jnp.floor(position), 0, trials - 1)
    fraction = position - lower_count
    is_rounded_up = (
        fraction > 0.5 if key is None else sample_rows(jax.random.bernoulli, make_fast_key(key), fraction, row_indices)
    )
    counts = lower_count + is_rounded_up
    return jnp.where(counts == trials, 1.0, low + (1 - low) * counts / trials)
