"""Mixing between the clusters of a run's data, for Gibbs sampling and both tempering methods.

Train the run with `hsrbm train --preset=haplotypes --data=FILE`. Every chain starts in the smallest cluster.
"""

import jax
import numpy as np
import timing
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

import hsrbm_jax as hs
from hsrbm_jax.reporting.tables import format_table
from hsrbm_jax.runs import plots
from hsrbm_jax.runs.stored_run import StoredRun
from hsrbm_jax.sampling.generation import run_chains, tune_replicas
from hsrbm_jax.sampling.gibbs import start_chains

CLUSTER_COUNT, CHAIN_COUNT, REPLICA_COUNT = 3, 100, 12
SAMPLE_COUNT, STEPS_PER_SAMPLE = 60, 20

if __name__ == "__main__":
    flags, key = timing.parse_flags(__doc__, run="runs/haplotypes", out="haplotypes.png"), jax.random.key(0)
    run = StoredRun.open(flags.run)
    model, data = run.model, np.asarray(run.read_inputs().splits.train.values())
    projection = PCA(2, random_state=0).fit(data)
    clusters = KMeans(CLUSTER_COUNT, n_init=10, random_state=0).fit(projection.transform(data))

    def summarize_clusters(name: str, assignments: np.ndarray) -> dict:
        fractions = np.bincount(assignments.ravel(), minlength=CLUSTER_COUNT) / assignments.size
        return {"": name} | {f"cluster {index + 1}": float(fraction) for index, fraction in enumerate(fractions)}

    table, plotted = [summarize_clusters("data", clusters.labels_)], {}
    start = start_chains(
        key, model.machine, data[clusters.labels_ == np.bincount(clusters.labels_).argmin()][:CHAIN_COUNT]
    )
    for sampler in ("gibbs", "pt", "ptt"):
        base, samples = hs.Machine(model.base, ()), []
        replicas, states = tune_replicas(key, model.machine, sampler, start, 300, base, model.snapshots, REPLICA_COUNT)
        for index in range(SAMPLE_COUNT):
            states, swap_rates = run_chains(jax.random.fold_in(key, index), replicas, states, STEPS_PER_SAMPLE)
            samples.append(np.asarray(states[0][-1]))
        assignments = np.array([clusters.predict(projection.transform(sample)) for sample in samples])
        moves = {"moves a chain": float((assignments[1:] != assignments[:-1]).sum(0).mean())}
        swaps = {"lowest swap rate": float(swap_rates.min()) if len(swap_rates) else None}
        table.append(summarize_clusters(sampler, assignments[SAMPLE_COUNT // 2 :]) | moves | swaps)
        plotted[sampler] = np.concatenate(samples[SAMPLE_COUNT // 2 :: 4])
    print(format_table(table))
    plots.plot_projection(data, plotted).savefig(flags.out, dpi=100)
