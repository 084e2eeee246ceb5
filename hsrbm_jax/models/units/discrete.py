"""Unit types with finitely many states."""

import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hsrbm_jax.bounds import POSITIVE_INTEGER, make_integer_bounds, require_bounds
from hsrbm_jax.errors import InputError
from hsrbm_jax.models.units.base import PerExample, States, Units
from hsrbm_jax.models.units.masking import MaskableUnits, zero_masked_units
from hsrbm_jax.numerics import static_field

_TRIAL_BOUNDS = make_integer_bounds(1, 256)  # sampling is linear in the trials
_MAX_UNROLLED_TRIALS = 8


def _smooth_frequency(
    frequency: Float[Array, "units"], example_count: int, outcome_count: int = 2
) -> Float[Array, "units"]:
    """Applies Laplace smoothing, which keeps the logarithm finite for a constant column."""
    return (jnp.clip(frequency, 0, 1) * example_count + 1) / (example_count + outcome_count)


def _compute_digits(indices: Array, base: int, digit_count: int) -> Array:
    return indices[:, None] // (base ** jnp.arange(digit_count))[None] % base


class Bernoulli(MaskableUnits):
    """Units with states 0 and 1: p(s = 1 | I) = σ(bias + I).

    Attributes:
        bias: The log-odds of state 1 at zero input.
    """

    is_continuous = False

    @property
    def is_binary(self) -> bool:
        return self.state_count == 2**self.size  # False for a subclass with other states

    @property
    def has_sigmoid_mean(self) -> bool:
        return type(self).mean is Bernoulli.mean

    @property
    def state_count(self) -> int:
        return 2**self.size

    def mean(self, inputs: States) -> States:
        return jax.nn.sigmoid(self.logits(inputs))

    def sample(self, key: PRNGKeyArray, inputs: States) -> States:
        return jax.random.bernoulli(key, self.mean(inputs)).astype(inputs.dtype)

    def log_normalizer(self, inputs: States) -> PerExample:
        return jax.nn.softplus(self.logits(inputs)).sum(-1)

    def matching(self, states: States) -> Self:
        return self._with_unmasked_bias(special.logit(_smooth_frequency(states.mean(0), len(states))))

    def compute_flip_delta(self, states: Array) -> Array:
        return 1 - 2 * states

    def states(self, indices: Array) -> States:
        return _compute_digits(indices, 2, self.size).astype(self.bias.dtype)


class Binomial(Bernoulli):
    """Units for grey values, with states 0, 1/N, …, 1: N·s | I ~ Binomial(N, σ(bias + I)).

    The mean is σ(bias + I), as for Bernoulli units, and the variance is N times smaller. The energy is
    −N·bias·s − log C(N, N·s), and `state_scale` is N.

    Attributes:
        bias: The log-odds of one trial at zero input.
        trials: N, from 1 to 256.
    """

    trials: int = static_field(default=4)

    def check_bounds(self) -> None:
        """Raises `InputError` unless `trials` is an integer from 1 to 256."""
        require_bounds(_TRIAL_BOUNDS, trials=self.trials)

    @property
    def state_scale(self) -> Float[Array, "units"]:
        return np.full(self.bias.shape, self.trials, np.float32)  # type: ignore[return-value]

    @property
    def state_count(self) -> int:
        return (self.trials + 1) ** self.size

    def sample(self, key: PRNGKeyArray, inputs: States) -> States:
        if self.trials > _MAX_UNROLLED_TRIALS:
            outcomes = jax.random.bernoulli(key, self.mean(inputs)[None], (self.trials, *inputs.shape))
            return outcomes.mean(0, dtype=inputs.dtype)
        # Inverse transform sampling draws one uniform per unit instead of one per trial.
        probability, uniform = self.mean(inputs), jax.random.uniform(key, inputs.shape, inputs.dtype)
        cumulative = counts = jnp.zeros_like(probability)
        for count in range(self.trials):
            coefficient = float(math.comb(self.trials, count))
            cumulative += coefficient * probability**count * (1 - probability) ** (self.trials - count)
            counts += uniform >= cumulative
        return counts / self.trials

    def energy(self, states: States) -> PerExample:
        # The gamma function extends the coefficient to the grey values between states.
        counts = self.trials * jnp.clip(states, 0, 1)
        log_factorials = special.gammaln(counts + 1) + special.gammaln(self.trials - counts + 1)
        return self.trials * super().energy(states) + (log_factorials - math.lgamma(self.trials + 1)).sum(-1)

    def log_normalizer(self, inputs: States) -> PerExample:
        return self.trials * super().log_normalizer(inputs)

    def states(self, indices: Array) -> States:
        return _compute_digits(indices, self.trials + 1, self.size).astype(self.bias.dtype) / self.trials

    def round_to_states(self, values: States) -> States:
        return jnp.round(self.trials * jnp.clip(values, 0, 1)) / self.trials


class Spin(MaskableUnits):
    """Units with states −1 and +1: E[s | I] = tanh(bias + I).

    Attributes:
        bias: Half the log-odds of state +1 at zero input.
    """

    is_continuous = False
    is_binary = True

    @property
    def state_count(self) -> int:
        return 2**self.size

    def mean(self, inputs: States) -> States:
        return zero_masked_units(self, jnp.tanh(self.logits(inputs)))

    def sample(self, key: PRNGKeyArray, inputs: States) -> States:
        is_positive = jax.random.bernoulli(key, (1 + self.mean(inputs)) / 2)
        return zero_masked_units(self, 2 * is_positive.astype(inputs.dtype) - 1)

    def log_normalizer(self, inputs: States) -> PerExample:
        logits = self.logits(inputs)
        return zero_masked_units(self, jnp.logaddexp(logits, -logits)).sum(-1)

    def matching(self, states: States) -> Self:
        return self._with_unmasked_bias(special.logit(_smooth_frequency((1 + states.mean(0)) / 2, len(states))) / 2)

    def compute_flip_delta(self, states: Array) -> Array:
        return -2 * states

    def states(self, indices: Array) -> States:
        # A masked unit has the states 0 and 1, of which its bias excludes 1.
        bits = _compute_digits(indices, 2, self.size).astype(self.bias.dtype)
        return jnp.where(self.unpruned_mask[None], 2 * bits - 1, bits)


class Categorical(Units):
    """One-hot sites of `categories` consecutive units: E[s | I] = softmax(bias + I) within each site.

    Attributes:
        bias: The logits at zero input, of length sites × categories.
        categories: The number of units per site.
    """

    categories: int = static_field()

    is_continuous = False

    def check_bounds(self) -> None:
        """Raises `InputError` unless `categories` is a positive divisor of `size`."""
        require_bounds(POSITIVE_INTEGER, categories=self.categories)
        if self.size % self.categories:
            raise InputError(f"categories={self.categories} must divide the layer's size, {self.size}")

    @property
    def state_count(self) -> int:
        return self.categories ** (self.size // self.categories)

    @property
    def site_indices(self) -> Int[np.ndarray, "units"]:
        return np.arange(self.size) // self.categories

    def _compute_site_logits(self, inputs: States) -> Float[Array, "rows sites categories"]:
        return self.logits(inputs).reshape(inputs.shape[0], self.size // self.categories, self.categories)

    def _encode_one_hot(self, codes: Array) -> States:
        return jax.nn.one_hot(codes, self.categories, dtype=self.bias.dtype).reshape(codes.shape[0], self.size)

    def mean(self, inputs: States) -> States:
        return jax.nn.softmax(self._compute_site_logits(inputs)).reshape(inputs.shape)

    def sample(self, key: PRNGKeyArray, inputs: States) -> States:
        logits = self._compute_site_logits(inputs)
        if self.size == self.categories:  # one site may have too many categories for the product below
            return self._encode_one_hot(jax.random.categorical(key, logits))
        # On the CPU, inverse transform sampling by a triangular product is ten times faster than Gumbel noise.
        # Fused with the product before it, this allocates a buffer in every sweep, which fragments glibc's heap.
        rows = jax.lax.optimization_barrier(logits).reshape(-1, self.categories)
        masses = jnp.exp(rows - rows.max(-1, keepdims=True))
        cumulative = jnp.matmul(masses, np.tri(self.categories, dtype=np.float32).T, precision="highest")
        # `sample_rows` needs a stride of one random number per unit. XLA computes only those that are used.
        points = jax.random.uniform(key, masses.shape, masses.dtype)[:, :1] * cumulative[:, -1:]
        return self._encode_one_hot((cumulative[:, :-1] <= points).sum(-1).reshape(logits.shape[:2]))

    def log_normalizer(self, inputs: States) -> PerExample:
        return jax.nn.logsumexp(self._compute_site_logits(inputs), axis=-1).sum(-1)

    def compute_observed_log_probability(self, states: States, inputs: States) -> PerExample:
        log_probabilities = jax.nn.log_softmax(self._compute_site_logits(inputs)).reshape(inputs.shape)
        return (jnp.nan_to_num(states) * log_probabilities).sum(-1)

    def matching(self, states: States) -> Self:
        return self.with_bias(jnp.log(_smooth_frequency(states.mean(0), len(states), self.categories)))

    def states(self, indices: Array) -> States:
        return self._encode_one_hot(_compute_digits(indices, self.categories, self.size // self.categories))
