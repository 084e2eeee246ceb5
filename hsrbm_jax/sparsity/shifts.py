"""The similarity of convolutional filters, for which a shifted copy is a duplicate."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from hsrbm_jax.models.couplings.convolution import Kernel, convolve_images

_PROBE_COUNT = 8


def _normalize_filters(kernel: Kernel) -> Kernel:
    return kernel * jax.lax.rsqrt(jnp.square(kernel).sum((0, 1, 2), keepdims=True) + 1e-12)


def _correlate_filters(probes: Kernel, kernel: Kernel) -> Float[Array, "probes filters"]:
    """The largest inner product of each probe with each filter over all shifts, with zeros outside a filter."""
    padding = [(size - 1, size - 1) for size in kernel.shape[:2]]
    return convolve_images(kernel, jnp.pad(jnp.moveaxis(probes, 3, 0), ((0, 0), *padding, (0, 0)))).max((1, 2))


@jax.jit
def compute_shift_cosines(kernel: Kernel) -> Float[Array, "filters filters"]:
    """The largest cosine of each pair of filters over all shifts of one against the other; 0 for a zero filter."""
    filters = _normalize_filters(kernel)
    cosines = jax.lax.map(lambda probe: _correlate_filters(probe[..., None], filters)[0], jnp.moveaxis(filters, 3, 0))
    return jnp.clip(cosines, -1, 1)


def estimate_pair_sum(key: PRNGKeyArray, kernel: Kernel, sum_terms: Callable[[Array], Array]) -> Float[Array, ""]:
    """An unbiased estimate, in value and gradient, of `sum_terms` of the cosines between different filters.

    All pairs would cost more than the rest of an update, so each filter meets a random window of them.
    """
    filters, filter_count = _normalize_filters(kernel), kernel.shape[3]
    probe_count = min(_PROBE_COUNT, filter_count)
    window = (jax.random.randint(key, (), 0, filter_count) + jnp.arange(probe_count)) % filter_count
    cosines = _correlate_filters(jax.lax.stop_gradient(filters[..., window]), filters)
    is_same_filter = window[:, None] == jnp.arange(filter_count)[None]
    estimate = filter_count / probe_count * sum_terms(jnp.where(is_same_filter, 0, cosines))
    return 2 * estimate - jax.lax.stop_gradient(estimate)  # by symmetry, the probes would get the same gradient
