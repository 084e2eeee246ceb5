"""The first and second moments that scoring and selection use, in one pass over the rows."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hsrbm_jax.batching import iterate_chunks
from hsrbm_jax.bounds import NON_NEGATIVE_INTEGER, require_bounds
from hsrbm_jax.cases import Cases, Data, has_target
from hsrbm_jax.errors import InputError
from hsrbm_jax.evaluation.targets import compute_column_magnitudes, convert_class_targets, convert_targets
from hsrbm_jax.numerics import is_traced, with_full_precision
from hsrbm_jax.subsampling import subsample_rows

_SHIFT_ROW_COUNT = 1000
# Below this fraction of its squared mean, a unit's variance is float32 rounding.
VARIANCE_RESOLUTION = 1e-12


class Moments(NamedTuple):
    """Statistics of a layer's activations, as means over rows. A constant unit has variance exactly 0.

    Attributes:
        between: `between.T @ between` is the covariance that the targets explain. For classes, row c is
            √(N_c/N)·(μ_c − μ); for a real target, it is the covariance with the standardised target.
    """

    mean: Float[Array, "units"]
    variance: Float[Array, "units"]
    covariance: Float[Array, "units units"] | None
    between: Float[Array, "classes units"] | None


@functools.partial(jax.jit, static_argnames=("classes", "covariance"))
@with_full_precision
def _sum_chunk(chunk: Cases, shift: Float[Array, "units"], classes: int, covariance: bool) -> dict[str, Array]:
    values = chunk.values() - shift[None]
    sums = {"count": jnp.float32(len(values))}
    if (targets := chunk.targets) is not None:
        is_labelled = has_target(targets)[:, None]
        values = jnp.where(is_labelled, values, 0)
        design = jax.nn.one_hot(targets, classes) if targets.ndim == 1 else jnp.where(is_labelled, targets, 0)
        sums = {"count": is_labelled.sum(), "design": jnp.square(design).sum(0), "cross": design.T @ values}
    sums |= {"first": values.sum(0), "second": jnp.square(values).sum(0)}
    return sums | ({"products": values.T @ values} if covariance else {})


@functools.partial(jax.jit, static_argnames="for_classes")
def _normalize_sums(sums: dict[str, Array], shift: Float[Array, "units"], for_classes: bool) -> Moments:
    means = {name: total / sums["count"] for name, total in sums.items()}
    offset, covariance, between = means["first"], None, None
    variance = means["second"] - jnp.square(offset)
    is_varying = variance > VARIANCE_RESOLUTION * jnp.square(shift) + 1e-5 * jnp.square(offset) + 1e-30
    if "products" in means:
        covariance = (means["products"] - jnp.outer(offset, offset)) * jnp.outer(is_varying, is_varying)
    if "cross" in means:
        cross = means["cross"] - jnp.outer(means["design"], offset) if for_classes else means["cross"]
        between = cross * is_varying[None] * jax.lax.rsqrt(means["design"] + 1e-30)[:, None]
    return Moments(shift + offset, variance * is_varying, covariance, between)


@jax.jit
def _estimate_mean(sample: Cases) -> Float[Array, "units"]:
    is_labelled = None if sample.targets is None else has_target(sample.targets)[:, None]
    return jnp.nan_to_num(sample.values().mean(0, where=is_labelled))


@jax.jit
def _centre_targets(targets: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
    normalized = targets / compute_column_magnitudes(targets)[None]
    return normalized - jnp.nanmean(normalized, 0, keepdims=True)


def count_classes(labels: Array | np.ndarray) -> int:
    """The number of classes. Floats count as class indices only if their distinct values are consecutive integers."""
    if is_traced(labels):
        raise InputError("classes must be given when the labels are traced by jit or vmap")
    values = np.unique(np.asarray(labels))
    is_real = values.dtype.kind == "f" and not np.array_equal(values, values[0].round() + np.arange(len(values)))
    if is_real or values.dtype.kind not in "biuf":
        raise InputError("labels must be integer class indices; pass a real target as a column, of shape (rows, 1)")
    return int(values[-1]) + 1


def compute_moments(activities: Data, classes: int | None = None, covariance: bool = False) -> Moments:
    """Accumulates moments over chunks. If there are targets, unlabelled rows are excluded.

    The number of `classes` is inferred from the targets, except under `jit` or `vmap`.
    """
    require_bounds(NON_NEGATIVE_INTEGER, classes=classes)
    examples = convert_targets(activities)
    if examples.targets is not None and examples.targets.ndim == 2 and not classes:
        examples = Cases(examples.inputs, _centre_targets(examples.targets), transforms=examples.transforms)
    elif examples.targets is not None:
        classes = count_classes(examples.targets) if classes is None else classes
        examples = convert_class_targets(examples, classes)
    # Sums about a nearby point keep their precision in float32.
    shift = _estimate_mean(subsample_rows(examples, _SHIFT_ROW_COUNT))
    chunk_sums = (_sum_chunk(chunk, shift, classes or 0, covariance) for chunk in iterate_chunks(examples))
    total = functools.reduce(functools.partial(jax.tree.map, jnp.add), chunk_sums)
    return _normalize_sums(total, shift, examples.targets is not None and examples.targets.ndim == 1)
