"""Test log-likelihood of a DBN before and after up-down training: its variational bound, and with 100 draws."""

import jax
import numpy as np
import timing

import hsrbm_jax as hs
from hsrbm_jax.reporting.tables import format_table

OPTIMIZER = hs.Optimizer(0.03, options={"b1": 0.0, "eps": 0.03}, l1_decay=0.005)
STAGE = hs.Stage(optimizer=OPTIMIZER, sampler=hs.PCD(3), epochs=30)
BUDGET = hs.Annealing(steps=8000, most_steps=8000)


def measure_likelihoods(key: jax.Array, stack: tuple[hs.Machine, ...], rows: np.ndarray) -> dict[str, str]:
    bound = hs.log_likelihood(key, stack, rows, BUDGET)
    estimate = hs.log_likelihood(key, stack, rows, partition=bound.partition, draws=100)
    return {
        name: "{:.2f} ({:.2f} to {:.2f})".format(result.mean, *result.interval)
        for name, result in (("bound", bound), ("100 draws", estimate))
    }


if __name__ == "__main__":
    flags, key = timing.parse_flags(__doc__, data="baudio.train.data", test="baudio.test.data"), jax.random.key(0)
    train, test = (hs.read_data(path).inputs for path in (flags.data, flags.test))
    stacks = {"greedy": hs.pretrain(key, train, [hs.LayerPlan(100, STAGE, bias=-3.0)] * 2).stack}
    stacks["up-down"] = hs.fit_up_down(key, stacks["greedy"], train, STAGE).stack
    print(format_table([{"model": name} | measure_likelihoods(key, stack, test) for name, stack in stacks.items()]))
