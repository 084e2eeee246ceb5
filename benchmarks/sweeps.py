"""`sweep` against a loop: 64 small models against BernoulliRBM, and 4 large models against sequential `fit` calls.

Every time includes compilation.
"""

import os

import jax
import numpy as np
import timing
from sklearn.neural_network import BernoulliRBM

import hsrbm_jax as hs
from hsrbm_jax.placement import put_on_device
from hsrbm_jax.reporting.tables import format_table

jax.config.update("jax_num_cpu_devices", os.cpu_count())


def train_point(point: dict, examples: hs.Cases) -> hs.Machine:
    key = jax.random.key(point["seed"])
    model = hs.init_rbm(key, examples, point["hidden"])
    return hs.fit(
        key, model, examples, timing.build_sklearn_stage(point["epochs"], point["rate"]), timing.BATCH_SIZE
    ).model


def fit_sklearn(point: dict, rows: np.ndarray) -> BernoulliRBM:
    settings = {"learning_rate": point["rate"], "n_iter": point["epochs"], "random_state": point["seed"]}
    return BernoulliRBM(point["hidden"], batch_size=timing.BATCH_SIZE, **settings).fit(rows)


if __name__ == "__main__":
    flags = timing.parse_flags(__doc__, epochs=2)
    rows = timing.read_images(flags.data)
    examples, rates = put_on_device(hs.Cases(rows)), np.geomspace(0.003, 0.1, 16).tolist()
    small = hs.grid(hidden=[16], epochs=[flags.epochs], rate=rates, seed=range(4))
    large = hs.grid(hidden=[500], epochs=[flags.epochs], rate=rates[::8], seed=range(2))
    table = []
    for points, baseline, loop in (
        (small, "scikit-learn", lambda: [fit_sklearn(point, rows) for point in small]),
        (large, "sequential fits", lambda: [train_point(point, examples) for point in large]),
    ):
        sweep_seconds = timing.measure_seconds(lambda points=points: hs.sweep(train_point, points, examples))
        loop_seconds = timing.measure_seconds(loop)
        row = {
            "points": len(points),
            "hidden": points[0]["hidden"],
            "sweep seconds": sweep_seconds,
            "against": baseline,
        }
        table.append(row | {"its seconds": loop_seconds, "ratio": loop_seconds / sweep_seconds})
    print(format_table(table))
