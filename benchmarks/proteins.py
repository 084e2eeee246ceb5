"""Measures `--preset=protein` on three families, and prints a line of JSON for each.

usage: python benchmarks/proteins.py DATA_DIRECTORY OUT_DIRECTORY [--families=kunitz,ww,blat] [--count=N] [train flags]
           [--peers=NAME,... --peer_python=PATH]

DATA_DIRECTORY holds the files in `FAMILIES`, the contact map and the mutation scan. Finished runs are reused.
Each of the `--peers` in `proteins_peers.py` trains on the same sequences for twice the CPU time of our run.
"""

import argparse
import contextlib
import hashlib
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from hsrbm_jax.experiments import mutations, sample, train
from scipy import io, stats

import hsrbm_jax as hs
from hsrbm_jax import sequences
from hsrbm_jax.runs.alignments import compute_run_contacts
from hsrbm_jax.runs.stored_run import StoredRun
from hsrbm_jax.sequences.scores import compute_site_frequencies, score_coupling_factors
from hsrbm_jax.subsampling import subsample_rows

FAMILIES = {"kunitz": "Kunitz_domain_MSA.fasta.gz", "ww": "WW_domain_MSA.fasta.gz", "blat": "BLAT_ECOLX.a2m.gz"}
SYMBOLS = "-ACDEFGHIKLMNPQRSTVWY"
SYMBOL_COUNT = len(SYMBOLS)
SAMPLE_COUNT = 10_000
HELD_OUT_ROW_COUNT = 300
DCA_PSEUDOCOUNT = 0.5
PEER_TIME_RATIO = 2


def compute_moments(codes: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The frequency of each symbol at each site, and of each pair."""
    one_hot = np.eye(SYMBOL_COUNT, dtype=np.float32)[codes].reshape(len(codes), -1)
    weights = np.ones(len(codes), np.float32) if weights is None else weights
    scaled = one_hot * np.sqrt(weights / weights.sum())[:, None]
    return weights @ one_hot / weights.sum(), scaled.T @ scaled


def compare_samples(samples: np.ndarray, train_rows: hs.Cases) -> dict[str, float]:
    """Pearson's r against the weighted training sequences, and the mean distance to the nearest of them."""
    sites = np.arange(train_rows.width) // SYMBOL_COUNT
    moments = compute_moments(samples), compute_moments(train_rows.inputs, train_rows.weights)
    connected = [(pairs - np.outer(singles, singles))[sites[:, None] < sites[None]] for singles, pairs in moments]
    return {
        "frequency_r": np.corrcoef(moments[0][0], moments[1][0])[0, 1],
        "connected_correlation_r": np.corrcoef(*connected)[0, 1],
        "sample_distance": sequences.compute_nearest_distances(samples, train_rows.inputs).mean(),
    }


def draw_samples(run_directory: Path, count: int) -> np.ndarray:
    """The symbol indices of `hsrbm sample`, whose chains are independent and never see a training sequence."""
    output_path = run_directory / f"samples-{count}.fasta"
    if not output_path.exists():
        sample.main([f"--run={run_directory}", f"--count={count}", f"--out={output_path}"])
    return np.searchsorted(list(SYMBOLS), hs.read_data(str(output_path)).inputs)


def compute_mean_field_contacts(train_rows: hs.Cases) -> dict[str, np.ndarray]:
    """Mean-field DCA with a pseudocount and the gap as reference, scored by the RBM's norm and by the plain one."""
    singles, pairs = compute_moments(train_rows.inputs, train_rows.weights)
    site_count, sites = train_rows.inputs.shape[1], np.arange(len(singles)) // SYMBOL_COUNT
    singles = (1 - DCA_PSEUDOCOUNT) * singles.astype(float) + DCA_PSEUDOCOUNT / SYMBOL_COUNT
    pairs = (1 - DCA_PSEUDOCOUNT) * pairs + DCA_PSEUDOCOUNT / SYMBOL_COUNT**2
    covariance = np.where(sites[:, None] == sites[None], np.diag(singles), pairs) - np.outer(singles, singles)
    is_residue = np.arange(len(singles)) % SYMBOL_COUNT > 0
    # The couplings are −F Fᵀ, and their sign does not change their norms.
    factors = np.zeros((len(singles), is_residue.sum()))
    factors[is_residue] = np.linalg.inv(np.linalg.cholesky(covariance[np.ix_(is_residue, is_residue)])).T
    factors, mask = factors.reshape(site_count, SYMBOL_COUNT, -1), is_residue.reshape(site_count, SYMBOL_COUNT)
    frequencies = compute_site_frequencies(train_rows.inputs, train_rows.weights, SYMBOL_COUNT)
    return {
        "mean_field_precision": score_coupling_factors(factors, mask * frequencies),
        "mean_field_plain_norm_precision": score_coupling_factors(factors, mask * 1.0),
    }


def compute_precisions(scores: np.ndarray, data_directory: Path) -> list[float]:
    """The fraction of contacts among the top 30, 50 and 100 pairs that are at least 5 sites apart."""
    is_contact = io.loadmat(data_directory / "Kunitz_contact_map14_extended.mat")["cm"] > 0
    pairs = np.triu_indices(len(scores), 5)
    ranked = (is_contact | is_contact.T)[pairs][np.argsort(-scores[pairs])]
    return [round(ranked[:count].mean(), 3) for count in (30, 50, 100)]


def measure_scan(run_directory: Path, data_directory: Path) -> dict[str, float]:
    output_path, results = run_directory / "mutants.csv", {}
    for name, flags in (("wild_type_only_spearman", ["--homologs=0"]), ("spearman", [])):
        mutations.main([f"--run={run_directory}", f"--out={output_path}", "--overwrite", *flags])
        scan = pd.read_csv(data_directory / "BLAT_ECOLX_Ranganathan2015.csv.gz").merge(pd.read_csv(output_path))
        results |= {"mutants": len(scan), name: stats.spearmanr(scan["score"], scan["2500"]).statistic}
    return results


def measure_domain(run: StoredRun, samples: np.ndarray) -> dict[str, float]:
    splits, machine = run.read_inputs().splits, run.model.machine
    distances = sequences.compute_nearest_distances(splits.validation.inputs, splits.train.inputs)
    held_out = subsample_rows(splits.validation, HELD_OUT_ROW_COUNT).inputs
    site_norms = np.square(machine.weights[0]).reshape(-1, SYMBOL_COUNT, machine.sizes[1]).sum(1)
    return compare_samples(samples, splits.train) | {
        "held_out_distance": np.average(distances, weights=splits.validation.weights),
        "held_out_pseudo_likelihood": sequences.compute_pseudo_likelihoods(machine, held_out).mean(),
        "units": machine.sizes[1],
        "largest_cosine": hs.compute_max_cosine(machine.weights[0]),
        "sites_per_unit": np.median(site_norms.sum(0) ** 2 / np.square(site_norms).sum(0)),  # participation ratio
    }


def train_family(data_path: Path, run_directory: Path, flags: list[str]) -> float:
    """The CPU seconds of `hsrbm train`, including reading and compilation. They are stored for a reused run."""
    time_path = run_directory / "cpu_seconds.txt"
    if not time_path.exists():
        start = time.process_time()
        train.main([f"--data={data_path}", f"--out={run_directory}", "--preset=protein", "--noreport", *flags])
        time_path.write_text(str(time.process_time() - start))
    return float(time_path.read_text())


def measure_peer(peer: str, run_directory: Path, seconds: float, arguments: argparse.Namespace) -> dict:
    train_rows = StoredRun.open(str(run_directory)).read_inputs().splits.train
    train_path, output_path = run_directory / "train.npz", run_directory / f"{peer}.npz"
    np.savez(train_path, codes=np.asarray(train_rows.inputs, int), weights=np.asarray(train_rows.weights, float))
    script = Path(__file__).with_name("proteins_peers.py")
    command = (arguments.peer_python, script, peer, train_path, seconds, arguments.count, output_path)
    subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
    results = dict(np.load(output_path))
    return compare_samples(results.pop("samples"), train_rows) | results


def round_values(results: dict) -> dict[str, float]:
    return {name: round(float(value), 4) for name, value in results.items()}


def measure_family(family: str, arguments: argparse.Namespace, flags: list[str]) -> dict:
    data_directory = arguments.data_directory
    directory = arguments.output_directory / f"{family}-{hashlib.sha256(' '.join(flags).encode()).hexdigest()[:6]}"
    flags = [f"--validation_size={0 if family == 'blat' else 0.1}", *flags]
    seconds = train_family(data_directory / FAMILIES[family], directory, flags)
    results: dict = {"family": family, "cpu_seconds": round(seconds, 1)}
    if family == "blat":
        return results | round_values(measure_scan(directory, data_directory))
    run = StoredRun.open(str(directory))
    results |= round_values(measure_domain(run, draw_samples(directory, arguments.count)))
    if family == "kunitz":
        train_rows = run.read_inputs().splits.train
        scores = {"contact_precision": compute_run_contacts(run.model, train_rows)}
        for name, matrix in (scores | compute_mean_field_contacts(train_rows)).items():
            results[name] = compute_precisions(matrix, data_directory)
    for peer in filter(None, arguments.peers.split(",")):
        results[peer] = round_values(measure_peer(peer, directory, PEER_TIME_RATIO * seconds, arguments))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--families", default=",".join(FAMILIES))
    parser.add_argument("--count", type=int, default=SAMPLE_COUNT, help="the number of samples")
    parser.add_argument("--peers", default="")
    parser.add_argument("--peer_python", default="python3.12", help="an interpreter that has the peers")
    arguments, flags = parser.parse_known_args()
    for family in arguments.families.split(","):
        with contextlib.redirect_stdout(sys.stderr):
            results = measure_family(family, arguments, flags)
        print(json.dumps(results), flush=True)


if __name__ == "__main__":
    main()
