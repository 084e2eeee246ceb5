"""Ridge regression whose penalty is chosen by the marginal likelihood, in closed form."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hsrbm_jax.numerics import with_full_precision

# For standardised features. Below this range, float32 does not resolve the eigenvalues that the penalty competes with.
_LOG_PENALTIES = np.linspace(np.log(1e-2), np.log(1e6), 65, dtype=np.float32)
_MIN_UNEXPLAINED_FRACTION = 1e-4


class RidgeFit(NamedTuple):
    """The minimiser of the summed squared error + `penalty` · ‖`kernel`‖².

    Attributes:
        noise_variance: The estimated residual variance, summed over the outputs.
    """

    kernel: Float[Array, "features outputs"]
    bias: Float[Array, "outputs"]
    penalty: Float[Array, ""]
    noise_variance: Float[Array, ""]


@with_full_precision
def fit_ridge(
    features: Float[Array, "rows features"], targets: Float[Array, "rows outputs"], weights: Float[Array, "rows"]
) -> RidgeFit:
    """Fits all outputs with one penalty. `weights` are relative, and rows of weight 0 are ignored."""
    row_count = jnp.maximum(jnp.count_nonzero(weights), 1)
    weights = (weights * row_count / jnp.maximum(weights.sum(), 1e-30))[:, None]
    feature_mean, target_mean = ((weights * matrix).sum(0, keepdims=True) / row_count for matrix in (features, targets))
    features, targets = jnp.sqrt(weights) * (features - feature_mean), jnp.sqrt(weights) * (targets - target_mean)

    is_wide = features.shape[1] > len(features)  # the smaller Gram matrix has the same nonzero eigenvalues
    eigenvalues, vectors = jnp.linalg.eigh(features @ features.T if is_wide else features.T @ features)
    eigenvalues = jnp.maximum(eigenvalues, 0)
    projections = vectors.T @ (targets if is_wide else features.T @ targets)
    squared_projections = jnp.square(projections).sum(1) * (eigenvalues if is_wide else 1)
    total, degrees_of_freedom = jnp.square(targets).sum() + 1e-12, jnp.maximum(row_count - 1, 1)

    def estimate_noise_variance(penalty: Float[Array, ""]) -> Float[Array, ""]:
        residual = total - (squared_projections / (eigenvalues + penalty)).sum()
        return jnp.maximum(residual, _MIN_UNEXPLAINED_FRACTION * total) / degrees_of_freedom

    def compute_log_evidence(penalty: Float[Array, ""]) -> Float[Array, ""]:
        log_determinant = jnp.log1p(eigenvalues / penalty).sum()
        return -(log_determinant + degrees_of_freedom * jnp.log(estimate_noise_variance(penalty))) / 2

    # Unlike the maximiser, the posterior mean is continuous in the data, so rounding cannot select another penalty.
    posterior = jax.nn.softmax(jax.vmap(compute_log_evidence)(jnp.exp(_LOG_PENALTIES)))
    penalty = jnp.exp(posterior @ _LOG_PENALTIES)
    solution = vectors @ (projections / (eigenvalues + penalty)[:, None])
    kernel = features.T @ solution if is_wide else solution
    return RidgeFit(kernel, (target_mean - feature_mean @ kernel)[0], penalty, estimate_noise_variance(penalty))
