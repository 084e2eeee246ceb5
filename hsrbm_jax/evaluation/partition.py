"""The log partition function, by enumeration or by AIS in both directions."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from hsrbm_jax.batching import compute_batch_values
from hsrbm_jax.bounds import NON_NEGATIVE, POSITIVE_INTEGER, check_hyperparameters, require_bounds
from hsrbm_jax.cases import Data, as_cases
from hsrbm_jax.dispatch import jit_entry_point
from hsrbm_jax.errors import InputError
from hsrbm_jax.evaluation import annealing
from hsrbm_jax.evaluation.exact import MAX_ENUMERATED_STATES, count_enumerated_states, exact_log_partition
from hsrbm_jax.evaluation.modes import assign_chains, find_modes
from hsrbm_jax.evaluation.validation import require_energy, require_width
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.missing import copy_from_other_rows, may_have_missing
from hsrbm_jax.models.pooling import limit_row_count
from hsrbm_jax.models.units import States, Units
from hsrbm_jax.numerics import static_field, with_full_precision
from hsrbm_jax.random_bits import derive_subkey, make_fast_key
from hsrbm_jax.sampling.gibbs import Clamp, run_gibbs_sweeps, start_chains
from hsrbm_jax.sampling.replicas import build_independent_model
from hsrbm_jax.subsampling import STATISTICS_ROW_COUNT, draw_statistics_sample

_STEP_GROWTH_FACTOR = 4
_BURN_IN_SWEEPS = 100
_MARGIN_STANDARD_ERRORS = 2
_MAX_ENUMERATED_ELEMENTS = 2**32


class Annealing(struct.PyTreeNode):
    """The budget of annealed importance sampling (AIS).

    AIS is rerun with four times the steps until the interval is within `tolerance` or `most_steps` is reached.

    Attributes:
        chains: The number of chains in each direction; at least 2.
        steps: The number of temperatures of the first run.
        most_steps: The maximum number of temperatures.
        tolerance: The width of the interval for log Z, in nats, at which the estimate has converged.
        prefers_exact: Whether a model that can be enumerated is, as without a budget.
    """

    chains: int = static_field(default=100)
    steps: int = 2000
    most_steps: int = 32_000
    tolerance: float = 1.0
    prefers_exact: bool = static_field(default=False)

    def check_bounds(self) -> None:
        """Validates the fields.

        Raises:
            InputError: If a field is out of range.
        """
        require_bounds(annealing.CHAIN_COUNT_BOUNDS, chains=self.chains)
        require_bounds(POSITIVE_INTEGER, steps=self.steps, most_steps=self.most_steps)
        require_bounds(NON_NEGATIVE, tolerance=self.tolerance)


class LogPartition(struct.PyTreeNode):
    """log Z and its uncertainty.

    Attributes:
        log_z: The exact value or the forward AIS estimate. A mode's variational bound replaces the estimate if it
            exceeds the estimate's margin.
        standard_error: The standard error of the forward estimate.
        effective_sample_size: The effective number of forward chains.
        reverse_log_z: The reverse AIS estimate.
        reverse_standard_error: The standard error of the reverse estimate.
        lower: The minimum of both estimates, each less a margin of two standard errors plus 2 / chains.
        upper: The maximum of both estimates plus their margins, and of the variational bound.
        converged: Whether `upper` − `lower` is within the tolerance. If not, report the interval.
        steps: The number of temperatures of the last run.
        exact: Whether `log_z` was computed by enumeration.
    """

    log_z: Float[Array, ""]
    standard_error: Float[Array, ""]
    effective_sample_size: Float[Array, ""]
    reverse_log_z: Float[Array, ""]
    reverse_standard_error: Float[Array, ""]
    lower: Float[Array, ""]
    upper: Float[Array, ""]
    converged: Bool[Array, ""]
    steps: Int[Array, ""]
    exact: bool = static_field(default=False)


def log_partition(
    key: PRNGKeyArray,
    model: Machine,
    data: Data | None = None,
    budget: Annealing | None = None,
    base: tuple[Units, ...] | None = None,
) -> LogPartition:
    """Computes log Z: by enumeration if feasible, and otherwise by forward and reverse AIS.

    Reverse chains also start in the modes that mean field finds, so a mode that forward AIS misses widens the interval.

    Args:
        key: A PRNG key.
        model: An RBM or a DBM.
        data: Visible states, which reduce the variance of AIS. The base distribution is fitted to them, and the
            reverse chains start at them.
        budget: The AIS settings. If given, AIS runs even if enumeration is feasible, unless it `prefers_exact`.
        base: Independent units for every layer, which override the base distribution.

    Returns:
        A `LogPartition`.

    Raises:
        InputError: If `model` has gains, `budget` is out of range, or `data` or `base` does not match `model`.

    >>> import hsrbm_jax as hs
    >>> model = hs.rbm(jnp.zeros((3, 2)), jnp.zeros(3), jnp.zeros(2))
    >>> result = hs.log_partition(jax.random.key(0), model)
    >>> result.exact, round(float(result.log_z), 3)
    (True, 3.466)
    """
    require_energy(model)
    check_hyperparameters(budget)
    examples = None if data is None else as_cases(data)
    if examples is not None:
        require_width(model.layers[0], examples.width)
    if base is not None and _describe_layers(base) != _describe_layers(model.layers):
        raise InputError(f"base must have the units {_describe_layers(model.layers)}, not {_describe_layers(base)}")
    count = count_enumerated_states(model)
    can_enumerate = count <= MAX_ENUMERATED_STATES and count * max(model.sizes) <= _MAX_ENUMERATED_ELEMENTS
    if can_enumerate and (budget is None or budget.prefers_exact):
        log_z, zero = exact_log_partition(model), jnp.zeros(())
        return LogPartition(log_z, zero, zero + jnp.inf, log_z, zero, log_z, log_z, jnp.bool(True), jnp.int32(0), True)
    sample = (
        None if examples is None else draw_statistics_sample(examples, limit_row_count([model], STATISTICS_ROW_COUNT))
    )
    if sample is not None and may_have_missing(model.layers[0], sample.inputs):
        sample = sample.append_transform(copy_from_other_rows)
    visible = None if sample is None else compute_batch_values(sample)
    return _estimate_log_partition(key, model, visible, budget or Annealing(), base)


def _describe_layers(layers: tuple[Units, ...]) -> str:
    return ", ".join(f"{type(units).__name__}({units.size})" for units in layers)


@jit_entry_point
@with_full_precision
def _estimate_log_partition(
    key: PRNGKeyArray, model: Machine, visible: States | None, budget: Annealing, base_units: tuple[Units, ...] | None
) -> LogPartition:
    base = build_independent_model(model, visible) if base_units is None else Machine(base_units, ())
    mode_key = derive_subkey(key, 0)  # `run_ais` folds in its number of steps, which is never 0
    modes = find_modes(jax.random.fold_in(mode_key, 0), model)
    bound = modes.log_masses.max()

    def run_ais(steps: Array) -> LogPartition:
        keys = jax.random.split(jax.random.fold_in(make_fast_key(key), steps), 6)
        start = annealing.sample_base_states(keys[0], base, budget.chains)
        forward_chains = annealing.anneal_chains(keys[1], model, base, start, steps)
        states = forward_chains.states
        if visible is not None:
            examples = jax.random.choice(keys[2], visible, (budget.chains,))
            clamps = {0: Clamp(examples, jnp.ones((1, 1), bool))}
            states = run_gibbs_sweeps(
                keys[3], model, start_chains(keys[4], model, examples), _BURN_IN_SWEEPS, clamps
            ).states
        forward = annealing.compute_forward_estimate(base, forward_chains.log_weights)
        means, starts_in_mode = assign_chains(modes, forward.log_z, budget.chains)
        mode_states = run_gibbs_sweeps(jax.random.fold_in(mode_key, steps), model, means, _BURN_IN_SWEEPS).states
        states = tuple(jnp.where(starts_in_mode[:, None], new, old) for new, old in zip(mode_states, states))
        reverse = annealing.compute_reverse_estimate(
            base, annealing.anneal_chains(keys[5], model, base, states, steps, True).log_weights
        )
        estimates = jnp.stack([forward.log_z, reverse.log_z])
        # Modes count in `forward` too, so one with up to 2 / chains of the mass may get no chain.
        margins = (
            _MARGIN_STANDARD_ERRORS * jnp.stack([forward.standard_error, reverse.standard_error]) + 2 / budget.chains
        )
        lower, upper = (estimates - margins).min(), jnp.maximum((estimates + margins).max(), bound)
        log_z = jnp.where(bound > forward.log_z + margins[0], bound, forward.log_z)
        return LogPartition(log_z, *forward[1:], *reverse[:2], lower, upper, upper - lower <= budget.tolerance, steps)

    def rerun_with_more_steps(result: LogPartition) -> LogPartition:
        return run_ais(jnp.minimum(jnp.maximum(_STEP_GROWTH_FACTOR * result.steps, budget.steps), max_steps))

    max_steps = jnp.maximum(budget.most_steps, budget.steps)
    initial_result = jax.tree.map(jnp.zeros_like, jax.eval_shape(run_ais, jnp.int32(0)))
    return jax.lax.while_loop(
        lambda result: ~result.converged & (result.steps < max_steps), rerun_with_more_steps, initial_result
    )
