"""The time of MDT on 500 units against five epochs of that layer, and inference time by model size."""

import resource

import jax
import timing
from jax.tree_util import Partial

import hsrbm_jax as hs
from hsrbm_jax.batching import map_rows
from hsrbm_jax.placement import put_on_device
from hsrbm_jax.reporting.tables import format_table

if __name__ == "__main__":
    data, key = hs.read_data(timing.parse_flags(__doc__).data), jax.random.key(0)
    scaling = hs.Scaling(*(jax.numpy.full(784, value) for value in (0.0, 255.0)))
    examples = put_on_device(hs.Cases(data.inputs, data.labels.astype("int32"), transforms=(scaling,)))
    start, recipe = hs.init_rbm(key, examples, 500), hs.hybrid_recipe(5)
    model = hs.fit(key, start, examples, recipe).model
    jobs = {
        "5 epochs": lambda: hs.fit(key, start, examples, recipe).model,
        "MDT, curve on 10,000 rows (default)": lambda: hs.prune(key, model, examples, hs.Pruning("mdt")),
        "MDT, curve on all rows": lambda: hs.prune(key, model, examples, hs.Pruning("mdt", curve_cases=None)),
    }
    for sizes in ((500, 2000), (250, 500)):
        network = hs.init_network(key, 784, [hs.make_units("bernoulli", size) for size in sizes], 10)
        weights = sum(kernel.size for kernel in network.kernels)
        jobs[f"predict, {sizes}, {weights:,} weights"] = lambda network=network: map_rows(
            Partial(hs.predict, network), examples, 2000
        )
    times = {name: [timing.measure_seconds(job) for _ in range(2)] for name, job in jobs.items()}
    print(
        format_table([{"job": name, "first call": first, "again": second} for name, (first, second) in times.items()])
    )
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")
