"""Sums over groups of units that are reproducible on every device."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

type UnitValues = Float[Array, "units rows"]

_FIXED_POINT_RANGE = 2.0**30


def _sum_floats(values: UnitValues, groups: Int[Array, "units"]) -> UnitValues:
    return jax.ops.segment_sum(values, groups, len(groups))


def sum_fixed_point(values: UnitValues, groups: Int[Array, "units"]) -> UnitValues:
    """Adds the values as integers, scaled to each group's maximum, so that the order of addition has no effect."""
    unit_count = len(groups)
    maxima = jnp.maximum(jax.ops.segment_max(values, groups, unit_count), jnp.finfo(values.dtype).tiny)
    scales = _FIXED_POINT_RANGE / jnp.maximum(jnp.bincount(groups, length=unit_count), 1)[:, None]
    integers = jnp.round(values / maxima[groups] * scales[groups]).astype(jnp.int32)
    return (jax.ops.segment_sum(integers, groups, unit_count) / scales * maxima).astype(values.dtype)


@jax.custom_jvp
def sum_groups(values: UnitValues, groups: Int[Array, "units"]) -> UnitValues:
    """Row k of the result is the sum of the non-negative `values` of the units in group k.

    A GPU runs a float scatter-add in arbitrary order, which would make a resumed run differ from an uninterrupted one.
    """
    return jax.lax.platform_dependent(values, groups, cuda=sum_fixed_point, rocm=sum_fixed_point, default=_sum_floats)


@sum_groups.defjvp
def _differentiate_sum(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    # Reverse mode transposes this scatter into a gather, which is deterministic.
    return sum_groups(*primals), _sum_floats(tangents[0], primals[1])
