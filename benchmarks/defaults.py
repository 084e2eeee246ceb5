"""Measures the default RBM's units, features and samples against their targets, given only the data and the width.

Each seed has its own split. A row is the mean over seeds, except that cosine and idle are the worst seed's.
`fit_rbm` trains the plan of `hsrbm train`; `--interface=estimator` measures `RBM`, and `hybrid` `hybrid_recipe`.
"""

import functools
import itertools
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from default_sets import BenchmarkSet, load_sets
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from timing import parse_flags

import hsrbm_jax as hs
from hsrbm_jax.data.scaling import choose_visible, fit_scaling
from hsrbm_jax.evaluation.samples import compute_moment_metrics
from hsrbm_jax.reporting.tables import format_table

type Trainer = Callable[[int, np.ndarray, int, str], hs.Machine]

_SAMPLE_COUNT = 3000  # 1,000 real MNIST rows reach a correlation of only 0.98 with the others


def _train_with_function(seed: int, rows: np.ndarray, width: int, visible: str) -> hs.Machine:
    return hs.fit_rbm(jax.random.key(seed), rows, width, visible).model


def _train_with_hybrid_recipe(seed: int, rows: np.ndarray, width: int, visible: str) -> hs.Machine:
    key = jax.random.key(seed)
    return hs.fit(key, hs.init_rbm(key, rows, width, visible), rows, hs.hybrid_recipe(epochs=50)).model


def _train_with_estimator(seed: int, rows: np.ndarray, width: int, visible: str) -> hs.Machine:
    return hs.estimators.RBM(width, random_state=seed).fit(rows).machine_


TRAINERS = {"function": _train_with_function, "estimator": _train_with_estimator, "hybrid": _train_with_hybrid_recipe}


@functools.cache
def split_set(data: BenchmarkSet, seed: int, visible: str | None) -> tuple[Any, ...]:
    """The unit type, the scaled training and test rows, and their labels. Unlabelled rows are all for training."""
    rows, labels = data.load()
    parts = [rows, rows[:1], None, None]
    if data.task == "classification":
        parts = train_test_split(rows, labels, test_size=0.3, stratify=labels, random_state=seed)
    visible = visible or choose_visible(parts[0])
    scaling = fit_scaling(parts[0], visible)
    return visible, *(np.asarray(scaling(part.astype(np.float32))) for part in parts[:2]), *parts[2:]


def score_features(train: np.ndarray, test: np.ndarray, train_labels: np.ndarray, test_labels: np.ndarray) -> float:
    """The test accuracy, in %, of logistic regression on standardised features."""
    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=200))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return 100 * probe.fit(train, train_labels).score(test, test_labels)


@functools.cache
def score_baselines(data: BenchmarkSet, width: int, seed: int) -> dict[str, float]:
    _, train, test, *labels = split_set(data, seed, None)
    baselines = {
        "PCA": PCA(min(width, *train.shape), random_state=seed),
        "BernoulliRBM": make_pipeline(MinMaxScaler(clip=True), BernoulliRBM(width, random_state=seed)),
    }
    return {
        name: score_features(model.fit_transform(train), model.transform(test), *labels)
        for name, model in baselines.items()
    }


def measure_samples(data: BenchmarkSet, model: hs.Machine, train: np.ndarray, seed: int) -> dict[str, float]:
    """The chains never see a training row. Their means have the samples' pairwise covariances, with less noise."""
    samples, means, _ = jax.device_get(hs.sample_rbm(jax.random.key(seed), model, train, _SAMPLE_COUNT))
    metrics = compute_moment_metrics(means, train, categories=1)
    result = {"correlation": metrics["sample_covariance_correlation"], "slope": metrics["sample_covariance_slope"]}
    if data.cluster_count:
        clusters = make_pipeline(PCA(2), KMeans(data.cluster_count, n_init=3, random_state=0)).fit(train)
        found, expected = (np.eye(data.cluster_count)[clusters.predict(rows)].mean(0) for rows in (samples, train))
        result["cluster error"] = np.abs(found - expected).max()
    return result


def measure_model(data: BenchmarkSet, width: int, seed: int, trainer: Trainer) -> dict[str, float]:
    visible, train, test, *labels = split_set(data, seed, "bernoulli" if trainer is _train_with_estimator else None)
    model = trainer(seed, train, width, visible)
    features = np.asarray(hs.encode(model, train))
    result = {"cosine": float(hs.compute_max_cosine(model.weights[0])), "idle": np.mean(features.std(0) < 0.05)}
    if data.task == "classification":
        result["accuracy"] = score_features(features, np.asarray(hs.encode(model, test)), *labels)
        result |= score_baselines(data, width, seed)
    return result | measure_samples(data, model, train, seed)


def summarize_seeds(data: BenchmarkSet, width: int, results: list[dict[str, float]]) -> dict[str, Any]:
    """One row of the table, with whether each target is met. None means that a target does not apply."""
    row = {
        name: float((np.max if name in ("cosine", "idle") else np.mean)([result[name] for result in results]))
        for name in results[0]
    }
    is_narrow = width <= split_set(data, 0, None)[1].shape[1]
    has_moments = row["correlation"] >= 0.98 and 0.9 <= row["slope"] <= 1.1
    verdicts = {
        "units": row["cosine"] <= 0.9 and row["idle"] <= 0.05 if is_narrow else None,
        "features": row["accuracy"] >= max(row["PCA"] - 0.5, row["BernoulliRBM"]) if "PCA" in row else None,
        "samples": has_moments and row.get("cluster error", 0) <= 0.05,
    }
    names = ("cosine", "idle", "accuracy", "PCA", "BernoulliRBM", "correlation", "slope", "cluster error")
    return {"set": data.name, "width": width} | {name: row.get(name) for name in names} | verdicts


def print_results(title: str, rows: list[dict[str, Any]]) -> None:
    print(f"\n{title}\n{format_table(rows)}")
    for target in ("units", "features", "samples"):
        verdicts = [row[target] for row in rows if row[target] is not None]
        print(f"{target}: target met in {sum(verdicts)} of {len(verdicts)} rows")
    if gains := [row["accuracy"] - row["PCA"] for row in rows if row["PCA"] is not None]:
        print(f"accuracy minus PCA's: mean {np.mean(gains):+.1f}, minimum {min(gains):+.1f}", flush=True)


def main() -> None:
    flags = parse_flags(__doc__, data="data", sets=".", widths="16,64,256", seeds=3, interface="function")
    sets = [data for data in load_sets(flags.data) if data.task != "regression" and re.search(flags.sets, data.name)]
    for title, is_held_out in (("Development sets", False), ("Held-out sets", True)):
        rows = []
        for data, width in itertools.product(sets, map(int, flags.widths.split(","))):
            if data.is_held_out == is_held_out:
                results = [measure_model(data, width, seed, TRAINERS[flags.interface]) for seed in range(flags.seeds)]
                rows.append(summarize_seeds(data, width, results))
                print(rows[-1], file=sys.stderr, flush=True)
        if rows:
            print_results(title, rows)


if __name__ == "__main__":
    main()
