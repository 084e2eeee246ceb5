"""The distribution N(x, 1) truncated at zero, elementwise in the logit x.

`jax.scipy.special` evaluates every branch of `ndtr` and `ndtri` for each element, and `ndtr` underflows at negative x.
The sampler and the normaliser replace each with one polynomial: a least-squares fit at Chebyshev nodes, with the
highest degree first.
"""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy import special
from jaxtyping import Array, Float

type Values = Float[Array, "*shape"]

HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
MIN_UNIFORM = 2.0**-24

# (mean at x = −t) / s in powers of s − 1/2, where s = 4 / (4 + t). The relative error is below 1e-6 for all t ≥ 0.
_MEAN_COEFFICIENTS = (
    *(-0.458851044, -0.260958311, 0.549940677, 0.496518047, -0.258440642),
    *(-0.551869089, -0.135484746, 0.401922791, 0.591107226, 0.451214461),
)
# r + Φ⁻¹(p) in powers of 2 / (2 + r) − 1/4, where r² = −2 log p. The error is below 2e-7 for p ≤ 1/2 and r ≤ 12.
_QUANTILE_COEFFICIENTS = (
    *(37.8505153, -54.4663521, 38.4821109, -15.8188178, 6.455819),
    *(-1.76755413, 1.58393489, 0.122968605, 1.63047208, 0.461227754),
)
_TAIL_LOGIT = -10.0  # above it, MIN_UNIFORM · Φ(x) is a normal float32 number, with r ≤ 12


class _Tail(NamedTuple):
    """The standard normal distribution beyond t = |x|: its mean φ(t) / Φ(−t), and the density φ(t)."""

    hazard: Values
    density: Values


def _evaluate_polynomial(coefficients: tuple[float, ...], values: Values) -> Values:
    return functools.reduce(lambda total, term: total * values + term, coefficients[1:], jnp.asarray(coefficients[0]))


def _compute_tail(logits: Values) -> _Tail:
    magnitudes = jnp.where(logits < 0, -logits, logits)  # its derivative at 0 must match the branch for x ≥ 0
    ratios = 4 / (4 + magnitudes)
    mean_excess = ratios * _evaluate_polynomial(_MEAN_COEFFICIENTS, ratios - 0.5)
    return _Tail(magnitudes + mean_excess, jnp.exp(-(logits**2) / 2 - HALF_LOG_TWO_PI))


def compute_mean(logits: Values) -> Values:
    """x + φ(x) / Φ(x), or a continued fraction in the tail."""
    # `_compute_tail` is cheaper, but a stored read-out of nearly constant units depends on this formula's rounding.
    central, tail = jnp.maximum(logits, _TAIL_LOGIT), -jnp.minimum(logits, _TAIL_LOGIT)
    hazard = jnp.exp(-(central**2) / 2 - HALF_LOG_TWO_PI - jnp.log(special.ndtr(central)))
    return jnp.where(logits > _TAIL_LOGIT, central + hazard, 1 / (tail + 2 / tail))


def compute_log_normalizer(logits: Values) -> Values:
    """log ∫ exp(x·s − s²/2) ds over s ≥ 0, which is log Φ(x) − log φ(x)."""
    hazard, density = _compute_tail(logits)
    log_ratio = jnp.log(jnp.where(logits < 0, 1, hazard - density) / hazard)
    return log_ratio + jnp.where(logits < 0, 0, logits**2 / 2 + HALF_LOG_TWO_PI)


def invert_survival(logits: Values, probabilities: Values) -> Values:
    """The value that is exceeded with each of `probabilities`, which are in [`MIN_UNIFORM`, 1)."""
    hazard, density = _compute_tail(logits)
    is_tail, tail_mass = logits < _TAIL_LOGIT, density / hazard
    survival = probabilities * jnp.where(logits < 0, tail_mass, 1 - tail_mass)
    squared_radii = -2 * jnp.log(jnp.where(is_tail, probabilities, jnp.minimum(survival, 1 - survival)))
    # Far in the tail the hazard has slope 1 − O(1/x²), so the value s solves hazard·s + s²/2 = −log(probability).
    radii = jnp.sqrt(jnp.where(is_tail, hazard**2, 0) + squared_radii)
    ratios = jnp.where(is_tail, squared_radii, 2) / (jnp.where(is_tail, hazard, 2) + radii)
    deviations = radii - _evaluate_polynomial(_QUANTILE_COEFFICIENTS, ratios - 0.25)
    return jnp.where(is_tail, ratios, jnp.maximum(logits + jnp.where(survival < 0.5, deviations, -deviations), 0))
