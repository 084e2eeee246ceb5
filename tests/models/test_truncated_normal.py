"""The polynomial approximations, against SciPy in float64."""

import jax
import numpy as np
from numpy.testing import assert_allclose
from scipy import special

from hsrbm_jax.models.units import truncated_normal

MAGNITUDES = np.geomspace(1e-4, 300, 1000, dtype=np.float32)
LOGITS = np.concatenate([-MAGNITUDES, np.zeros(1, np.float32), MAGNITUDES])


def test_log_normalizer_its_derivative_and_the_mean_match_scipy():
    values, derivatives = jax.jit(jax.vmap(jax.value_and_grad(truncated_normal.compute_log_normalizer)))(LOGITS)
    logits = LOGITS.astype(float)
    means = logits + np.sqrt(2 / np.pi) / special.erfcx(-logits / np.sqrt(2))
    assert_allclose(values, special.log_ndtr(logits) + logits**2 / 2 + np.log(2 * np.pi) / 2, rtol=1e-6, atol=1e-6)
    assert_allclose(derivatives, means, rtol=2e-4)
    assert_allclose(jax.jit(truncated_normal.compute_mean)(LOGITS), means, rtol=2e-3)


def test_inverse_survival_function_matches_scipy():
    small = np.geomspace(truncated_normal.MIN_UNIFORM, 0.5, 40)
    logits, probabilities = np.meshgrid(LOGITS, np.float32([*small, *(1 - small[10:])]))
    actual = np.asarray(jax.jit(truncated_normal.invert_survival)(logits, probabilities))
    assert (actual >= 0).all()
    # The error is measured as a probability, since a float32 probability near 1 does not resolve the value.
    log_survival = special.log_ndtr(logits.astype(float) - actual) - special.log_ndtr(logits.astype(float))
    assert_allclose(np.exp(log_survival), probabilities, atol=3e-5, rtol=0)
    assert_allclose(np.exp(log_survival), probabilities, rtol=0.015)
