"""The five matrix products of each update, at the job's shapes, and no other work."""

import jax
import jax.numpy as jnp
from jobs import Job, Work

from hsrbm_jax.numerics import ceil_divide

wait_for_result = jax.block_until_ready


def training(job: Job) -> Work:
    @jax.jit
    def run(weights: jax.Array, batch: jax.Array, hidden: jax.Array) -> tuple[jax.Array, jax.Array]:
        def update(_: int, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            weights, hidden = state
            visible = hidden @ weights.T
            positive, negative = batch @ weights, visible @ weights
            return batch.T @ positive - visible.T @ negative, negative

        return jax.lax.fori_loop(0, job.steps * ceil_divide(job.rows, job.batch), update, (weights, hidden))

    arrays = [*map(jnp.zeros, [(job.visible, job.hidden), (job.batch, job.visible), (job.batch, job.hidden)])]
    return lambda: run(*arrays)
