"""Snapshots of a model during training, stored as one `Machine` whose leaves have a leading axis."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from hsrbm_jax.cases import Cases
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.numerics import Hyperparameter
from hsrbm_jax.sampling.replicas import build_independent_model, zero_weights

# Snapshots are densest early in training, where the model changes fastest.
_SPACING_EXPONENT = 3


def compute_snapshot_progress(count: int) -> Float[np.ndarray, "count"]:
    """The training progress, from 0 to 1, at each of `count` snapshots."""
    return np.linspace(0, 1, count + 1)[1:] ** _SPACING_EXPONENT


@functools.partial(jax.jit, static_argnames="count")
def init_snapshots(model: Machine, examples: Cases, count: int) -> Machine:
    """`count` + 1 copies of the independent model of `examples`. Slot 0 is never overwritten."""
    base = dataclasses.replace(zero_weights(build_independent_model(model, examples.values())), gains=model.gains)
    return jax.tree.map(lambda leaf: jnp.stack([leaf] * (count + 1)), base)


def record_snapshot(snapshots: Machine, model: Machine, progress: Hyperparameter) -> Machine:
    """Overwrites the slot whose interval contains `progress`, so each slot ends with its interval's last model."""
    count = len(snapshots.weights[0]) - 1
    slot = jnp.ceil(count * progress ** (1 / _SPACING_EXPONENT)).astype(jnp.int32)
    return jax.tree.map(lambda stacked, leaf: stacked.at[slot].set(leaf), snapshots, model)


@jax.jit
def fill_unwritten_snapshots(snapshots: Machine) -> Machine:
    """Copies the previous snapshot into each slot whose interval contained no update."""
    is_written = jax.vmap(jnp.any)(snapshots.weights[0])
    sources = jax.lax.cummax(jnp.where(is_written, jnp.arange(len(is_written)), 0))
    return jax.tree.map(lambda leaf: leaf[sources], snapshots)
