"""The job's operation count in large square matrix products, which gives the device's peak throughput."""

import jax
import jax.numpy as jnp
from jobs import Job, Work

from hsrbm_jax.numerics import ceil_divide

wait_for_result = jax.block_until_ready


def training(job: Job) -> Work:
    side, operations = 2048 if job.device == "cpu" else 4096, 5 * job.steps * job.rows * job.visible * job.hidden
    count = ceil_divide(operations, side**3)
    side = 16 * round((operations / count) ** (1 / 3) / 16)
    run = jax.jit(lambda square: jax.lax.fori_loop(0, count, lambda _, product: product @ square, square))
    square = jnp.eye(side)
    return lambda: run(square)
