"""Imputation, interval coverage, outlier detection and classification on tables, with defaults, beside scikit-learn.

--data is the directory that holds tables/ and anomaly/. --jobs and --who are regular expressions that select
measurements, such as --jobs='imputation adult' --who='rbm|missforest'. Each measurement is appended to
--results, if given, and one that is already there is not repeated.
"""

import functools
import json
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
import table_classification
import table_peers
import table_sets
import timing
from sklearn import datasets
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor
from sklearn.preprocessing import scale

from hsrbm_jax.estimators import RBMImputer, RBMOutlierDetector

ANOMALY_SETS = ("cardio", "letter", "optdigits", "ionosphere", "satellite", "vowels")
# The outlier score was not tuned on these. A few rows of class 0 are the outliers.
UNTUNED_SETS = {"wine": datasets.load_wine, "breast_cancer": datasets.load_breast_cancer}
OUTLIER_FRACTION = 0.05
# The 2nd and the 38th of 39 sorted draws enclose a further draw with probability 0.9.
DRAW_COUNT = 39
COVERAGE_ROW_COUNT = 512

type Measurement = Callable[[str, str, int], dict[str, float]]


def measure_coverage(imputer: RBMImputer, table: table_sets.Table, incomplete: table_sets.Table) -> dict[str, float]:
    """The fraction of removed numbers within their 90% intervals, in the first rows."""
    rows = slice(COVERAGE_ROW_COUNT)
    frames = imputer.draw_imputations(table_sets.build_frame(incomplete)[rows], DRAW_COUNT)
    draws = np.sort([table_sets.read_cells(frame) for frame in frames], axis=0)
    is_covered = (draws[1] <= table.cells[rows]) & (table.cells[rows] <= draws[-2])
    is_scored = table_sets.find_removed_cells(table, incomplete)[rows] & ~table.is_categorical
    # An interval of a discrete column includes all of its end points' probability, unless ties are broken at random.
    ranks = np.random.default_rng(0).integers(
        (draws < table.cells[rows]).sum(0), (draws <= table.cells[rows]).sum(0), endpoint=True
    )
    is_inner_rank = (ranks >= 2) & (ranks <= DRAW_COUNT - 2)
    return {"coverage": float(is_covered[is_scored].mean()), "untied_coverage": float(is_inner_rank[is_scored].mean())}


def measure_imputation(who: str, directory: str, name: str, seed: int) -> dict[str, float]:
    table = table_sets.read_table(directory, name)
    incomplete, imputer = table_sets.remove_cells(table, seed), RBMImputer(random_state=seed)
    started = np.array([time.process_time(), time.perf_counter()])
    if who == "rbm":
        imputed = table_sets.read_cells(imputer.fit_transform(table_sets.build_frame(incomplete)))
    else:
        imputed = table_sets.round_integer_columns(incomplete, table_peers.IMPUTERS[who](incomplete, seed))
    result = dict(zip(("cpu_seconds", "wall_seconds"), [time.process_time(), time.perf_counter()] - started))
    result |= table_sets.compute_errors(table, incomplete, imputed)
    return result | (measure_coverage(imputer, table, incomplete) if who == "rbm" else {})


def measure_samples(directory: str, name: str, seed: int) -> dict[str, float]:
    table = table_sets.read_table(directory, name)
    return table_sets.compute_marginal_errors(table, table_classification.sample_table(table, seed))


def read_contaminated_rows(directory: str, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The rows, and whether each is an outlier."""
    if name in ANOMALY_SETS:
        arrays = scipy.io.loadmat(f"{directory}/anomaly/{name}.mat")
        return arrays["X"].astype(np.float64), arrays["y"].ravel()
    rows, classes = UNTUNED_SETS[name](return_X_y=True)
    inliers = np.flatnonzero(classes)
    outliers = np.random.default_rng(0).permutation(np.flatnonzero(classes == 0))
    indices = np.append(inliers, outliers[: round(OUTLIER_FRACTION * len(inliers))])
    return rows[indices], classes[indices] == 0


def measure_outliers(who: str, directory: str, name: str, seed: int) -> dict[str, float]:
    rows, is_outlier = read_contaminated_rows(directory, name)
    if who == "local_outlier_factor":
        scores = LocalOutlierFactor().fit(scale(rows)).negative_outlier_factor_
    else:
        scores = (
            (RBMOutlierDetector if who == "rbm" else IsolationForest)(random_state=seed).fit(rows).score_samples(rows)
        )
    return {"roc_auc": roc_auc_score(is_outlier, -scores)}


def iterate_measurements() -> Iterator[tuple[str, str, str, Measurement]]:
    """Each job, data set and contender, with the function of (directory, data set, seed) that measures it."""
    for name in table_sets.TABLE_FILES:
        for who in ("rbm", *table_peers.IMPUTERS):
            yield "imputation", name, who, functools.partial(measure_imputation, who)
    yield "samples", "titanic", "rbm", measure_samples
    for name in (*ANOMALY_SETS, *UNTUNED_SETS):
        for who in ("rbm", "isolation_forest", "local_outlier_factor"):
            yield (
                "outliers" if name in ANOMALY_SETS else "untuned_outliers",
                name,
                who,
                functools.partial(measure_outliers, who),
            )
    for who, measure in table_classification.CONTENDERS.items():
        yield "classification", "adult", who, measure


def main() -> None:
    flags = timing.parse_flags(__doc__, data=".", jobs="", who="", seeds="1,2,3", results="")
    path, seeds = Path(flags.results), list(map(int, flags.seeds.split(",")))
    stored, records = list(map(json.loads, path.read_text().splitlines())) if path.is_file() else [], []
    for job, name, who, measure in iterate_measurements():
        for seed in seeds if re.search(flags.jobs, f"{job} {name}") and re.search(flags.who, who) else ():
            identity = {"job": job, "data": name, "who": who, "seed": seed}
            record = next((record for record in stored if identity.items() <= record.items()), None)
            if record is None:
                record = identity | measure(flags.data, name, seed)
                if flags.results:
                    with path.open("a") as file:
                        print(json.dumps(record), file=file)
            records.append(record)
    for job, frame in pd.DataFrame(records).drop(columns="seed").groupby("job", sort=False):
        means = frame.drop(columns="job").dropna(axis=1, how="all").groupby(["data", "who"], sort=False).mean()
        print(job, means.to_string(float_format="%.4f", na_rep=""), sep="\n", end="\n\n")
        if job == "outliers":
            print(means.groupby("who", sort=False).mean().to_string(float_format="%.4f"), end="\n\n")


if __name__ == "__main__":
    main()
