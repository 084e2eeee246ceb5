"""The defaults that depend on the data. Stored runs record their values, so these can change between releases.

They use only shapes and unit types, so they are the same under `jit` and `vmap`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hsrbm_jax.numerics import ceil_divide
from hsrbm_jax.training.table_defaults import compute_table_settings

BATCH_SIZE = 100
TARGET_ACTIVATION = 0.1
MAX_TRIALS = 256

_MIN_EPOCHS = 20
_MAX_EPOCHS = 500
_MIN_UPDATES = 3000
_MIN_PENALTY_WEIGHT = 0.3  # below this, units that start inactive stay inactive
_SPARSE_HIDDEN_BIAS = -3.0
_DENSE_RECTIFIED_BIAS = 2.0  # starts the units in their linear range
_MIN_SPARSE_LAYER_SIZE = 150
_MIN_SPARSE_WIDTH = 256
_TRIALS_PER_INPUT = {"bernoulli": 1, "binomial": 2, "gaussian": 4}
_MIN_TRIALS = 4
_BINOMIAL_RATE_FACTOR = 0.75
_GAUSSIAN_RATE_FACTORS = {"pcd": 0.4, "rpcd": 0.2}
_UNBOUNDED_UNITS = ("rectified", "drelu", "gaussian")
_MAX_PERSISTENT_WIDTH = 128
_VALIDATION_FRACTION = 0.1
_MAX_VALIDATION_ROWS = 10_000


class DataSummary(NamedTuple):
    """The training split's row count, and the number and type of its visible units."""

    row_count: int
    width: int
    visible: str


class Request(NamedTuple):
    """The settings on which the defaults depend, named like the flags. None means that a setting is unset."""

    hidden: Sequence[int]
    model: str = "dbn"
    penalty: str = "distinct"
    batch_size: int = BATCH_SIZE
    epochs: int | None = None
    hidden_units: str | None = None
    hidden_trials: int | None = None
    sampler: str | None = None
    has_sparsity_settings: bool = False
    adapt_width: bool = False


class Defaults(NamedTuple):
    """Default values, named like the flags that override them."""

    epochs: int
    learning_rate: float
    schedule: str
    hidden_units: str
    hidden_bias: float
    sampler: str
    gibbs_steps: int
    target: float
    penalty_weight: float
    group_weight: float
    cosine_weight: float
    collapse_weight: float
    saturation_weight: float
    momentum: float
    hidden_trials: int | None = None
    l1_decay: float = 0.0
    weight_decay: float = 0.01


def compute_default_epochs(row_count: int, batch_size: int) -> int:
    """`_MIN_EPOCHS`, or for small data enough epochs for `_MIN_UPDATES` updates."""
    return min(max(_MIN_EPOCHS, _MIN_UPDATES // ceil_divide(row_count, batch_size)), _MAX_EPOCHS)


def compute_default_validation_size(row_count: int) -> int:
    """The number of rows to hold out if validation data are required."""
    return min(int(_VALIDATION_FRACTION * row_count), _MAX_VALIDATION_ROWS)


def _round_to_two_digits(value: float) -> float:
    return float(f"{value:.2g}")


def _compute_width_factor(width: int, visible: str) -> float:
    """The scale of a unit's likelihood gradient, which grows with the number of informative inputs."""
    return width / (128 if visible == "gaussian" else 1024)


def compute_sparsity_weight(width: int, visible: str = "bernoulli", factor: float = 1.0) -> float:
    """The weight of a sparsity penalty that balances the likelihood gradient of `width` inputs, times `factor`."""
    weight = max(min(width / 260, 3.0), _compute_width_factor(width, visible))
    return _round_to_two_digits(max(factor * weight, _MIN_PENALTY_WEIGHT))


def _is_sparse(summary: DataSummary, request: Request) -> bool:
    """Unless it is requested, sparsity is for many units on many bounded inputs. Elsewhere it loses information."""
    if request.penalty != "distinct" or request.has_sparsity_settings:
        return True
    is_large = max(request.hidden) >= _MIN_SPARSE_LAYER_SIZE and summary.width >= _MIN_SPARSE_WIDTH
    return is_large and summary.visible != "gaussian"


def _compute_trial_count(summary: DataSummary, request: Request) -> int:
    """A power of two in proportion to the inputs per unit. Real inputs carry more information than bounded ones."""
    ratio = _TRIALS_PER_INPUT.get(summary.visible, 1) * summary.width / max(request.hidden)
    return min(2 ** math.floor(math.log2(max(ratio, 1))), MAX_TRIALS)


def _saturates_sigmoids(summary: DataSummary) -> bool:
    """Whether the inputs carry so much information that each Bernoulli unit would be nearly deterministic."""
    return summary.visible == "gaussian" and _compute_width_factor(summary.width, summary.visible) > 1


def _choose_hidden_units(summary: DataSummary, request: Request, is_sparse: bool) -> str:
    """A narrow layer needs more than one bit a unit. Unlike rectified units, binomial ones are always normalisable."""
    if request.hidden_units or is_sparse or request.model != "dbn" or summary.visible not in _TRIALS_PER_INPUT:
        return request.hidden_units or "bernoulli"
    is_narrow = len(request.hidden) == 1 and _compute_trial_count(summary, request) >= _MIN_TRIALS
    if _saturates_sigmoids(summary):  # binomial units learn too slowly for the short rounds of adaptive width
        return "bernoulli" if request.adapt_width else "binomial"
    return "binomial" if is_narrow else "bernoulli"


def _choose_hidden_bias(hidden_units: str, is_sparse: bool) -> float:
    if is_sparse:
        return 0.0 if hidden_units == "spin" else _SPARSE_HIDDEN_BIAS
    return _DENSE_RECTIFIED_BIAS if hidden_units == "rectified" else 0.0


def needs_restarts(width: int) -> bool:
    """Whether persistent chains over `width` inputs get trapped in one mode, which makes the filters collapse."""
    return width > _MAX_PERSISTENT_WIDTH


def _choose_sampler(summary: DataSummary, request: Request, hidden_units: str) -> tuple[str, int]:
    """Persistent chains match the data's moments, but need a normalisable model with an energy function."""
    is_unbounded = hidden_units in _UNBOUNDED_UNITS and (summary.visible == "gaussian" or len(request.hidden) > 1)
    is_constrained = hidden_units == "bernoulli" and _saturates_sigmoids(summary)  # not a model of the data
    if request.sampler or request.penalty != "distinct" or request.model != "dbn" or is_unbounded or is_constrained:
        return request.sampler or "cd", 1
    return ("rpcd", 1) if needs_restarts(summary.width) else ("pcd", 2)


def _compute_learning_rate(
    summary: DataSummary, request: Request, hidden_units: str, is_settling: bool, epochs: int
) -> float:
    """The settling schedule ends in small steps, which reduce the noise in the moments, so its peak is higher."""
    update_count = epochs * ceil_divide(summary.row_count, request.batch_size)
    peak_factor = 2 if is_settling and hidden_units != "rectified" else 1
    size_factor = 4 if is_settling else 1
    rate = min(0.02 * peak_factor, 0.14 * size_factor * (max(request.hidden) / update_count) ** 0.5)
    if summary.visible == "gaussian" or hidden_units == "rectified":  # unbounded states are summed over all inputs
        rate = min(rate, 0.3 * peak_factor / summary.width**0.5)
    return rate


def compute_defaults(summary: DataSummary, request: Request) -> Defaults:
    """The defaults of the settings that `request` leaves unset."""
    is_sparse = _is_sparse(summary, request)
    hidden_units = _choose_hidden_units(summary, request, is_sparse)
    epochs = request.epochs or compute_default_epochs(summary.row_count, request.batch_size)
    sampler, gibbs_steps = _choose_sampler(summary, request, hidden_units)
    is_settling = not is_sparse or sampler == "rpcd"
    learning_rate = _compute_learning_rate(summary, request, hidden_units, is_settling, epochs)
    shares_rate_with_binary_layers = len(request.hidden) > 1 and hidden_units != "binomial"
    if summary.visible == "gaussian" and is_settling and not shares_rate_with_binary_layers:
        learning_rate *= _GAUSSIAN_RATE_FACTORS.get(sampler, 1)
    trial_count = None
    if hidden_units == "binomial":  # the weights are smaller by the square root of the trials
        trial_count = request.hidden_trials or max(_compute_trial_count(summary, request), _MIN_TRIALS)
        learning_rate *= _BINOMIAL_RATE_FACTOR / trial_count**0.5
    width_factor = _compute_width_factor(summary.width, summary.visible)
    size_factor = min(1.0, max(request.hidden) / _MIN_SPARSE_LAYER_SIZE) if request.penalty == "distinct" else 1.0
    # Momentum overshoots while persistent chains lag, as they do on discrete data and on many inputs.
    can_overshoot = sampler == "rpcd" or (
        request.sampler is None and sampler == "pcd" and summary.visible != "gaussian"
    )
    can_saturate = request.penalty == "distinct" and summary.visible == "gaussian" and hidden_units == "bernoulli"
    defaults = Defaults(
        epochs=epochs,
        learning_rate=_round_to_two_digits(learning_rate),
        schedule="settling" if is_settling else "cosine",
        hidden_units=hidden_units,
        hidden_bias=_choose_hidden_bias(hidden_units, is_sparse),
        sampler=sampler,
        gibbs_steps=gibbs_steps,
        target=TARGET_ACTIVATION,
        penalty_weight=compute_sparsity_weight(summary.width, summary.visible, size_factor) if is_sparse else 0.0,
        group_weight=_round_to_two_digits(0.01 * max(width_factor, 1)) if is_sparse else 0.0,
        cosine_weight=_round_to_two_digits(0.3 * (max(width_factor, 1) if is_sparse else width_factor)),
        collapse_weight=1.0 if request.penalty in ("hybrid", "distinct") else 0.0,
        saturation_weight=_round_to_two_digits(0.5 * max(width_factor - 1, 0)) if can_saturate else 0.0,
        momentum=0.0 if can_overshoot else 0.9,
        hidden_trials=trial_count,
    )
    return defaults._replace(**compute_table_settings(summary, request) if summary.visible == "mixed" else {})
