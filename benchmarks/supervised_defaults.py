"""Measures the default classifiers and regressor against standardised logistic or ridge regression.

Each seed has its own split, and a row is the mean over seeds. The score is the accuracy or R². `readout` is the
pipeline of `hsrbm train` with labels, and `finetuned` the same with `--finetune_epochs=50`.
"""

import itertools
import re
import sys
from typing import Any, NamedTuple

import numpy as np
from default_sets import BenchmarkSet, load_sets
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import parse_flags

from hsrbm_jax import estimators
from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.estimators.base import run_quiet_epochs
from hsrbm_jax.reporting.tables import format_table
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.inputs import prepare_inputs
from hsrbm_jax.runs.pipeline import train_model
from hsrbm_jax.runs.plans import build_training_plan
from hsrbm_jax.runs.resolution import resolve_config

MAX_SCORE_DEFICITS = {"classification": 0.01, "regression": 0.03}
MAX_LOG_LOSS_RATIO = 1.5
FINETUNE_EPOCHS = {"readout": 0, "finetuned": 50}
ESTIMATOR_NAMES = {
    ("dbn", "classification"): "DBNClassifier",
    ("dbm", "classification"): "DBMClassifier",
    ("dbn", "regression"): "DBNRegressor",
}


class Split(NamedTuple):
    train_rows: np.ndarray
    test_rows: np.ndarray
    train_targets: np.ndarray
    test_targets: np.ndarray


def make_splits(data: BenchmarkSet, seed_count: int) -> list[Split]:
    rows, targets = data.load()
    classes = np.unique(targets, return_inverse=True)[1] if data.task == "classification" else None
    targets = targets if classes is None else classes
    return [Split(*train_test_split(rows, targets, random_state=seed, stratify=classes)) for seed in range(seed_count)]


def predict_targets(model_name: str, task: str, split: Split, seed: int) -> np.ndarray:
    """The class probabilities or real values of the test rows."""
    if model_name in FINETUNE_EPOCHS:
        config = Config(task=task, test_size=0.0, seed=seed, finetune_epochs=FINETUNE_EPOCHS[model_name])
        inputs = prepare_inputs(config, Dataset(split.train_rows, split.train_targets))
        plan = build_training_plan(resolve_config(config, inputs))
        model, _ = train_model(plan, inputs.splits, inputs.schema, run_quiet_epochs)
        return model.without_range_check().raw_outputs(split.test_rows)
    if model_name == "linear":
        linear_model = Ridge() if task == "regression" else LogisticRegression(max_iter=1000)
        estimator = make_pipeline(StandardScaler(), linear_model)
    else:
        estimator = getattr(estimators, ESTIMATOR_NAMES[model_name, task])(random_state=seed)
    estimator.fit(split.train_rows, split.train_targets)
    return estimator.predict(split.test_rows) if task == "regression" else estimator.predict_proba(split.test_rows)


def measure_model(model_name: str, task: str, splits: list[Split]) -> np.ndarray:
    """The mean score and the mean log loss, which is NaN for regression."""
    results = []
    for seed, split in enumerate(splits):
        # One dtype for all models, since `log_loss` clips probabilities at its resolution.
        predictions, targets = np.float32(predict_targets(model_name, task, split, seed)), split.test_targets
        if task == "regression":
            results.append((r2_score(targets, predictions), np.nan))
        else:
            loss = log_loss(targets, predictions, labels=np.arange(predictions.shape[1]))
            results.append((np.mean(predictions.argmax(1) == targets), loss))
    return np.mean(results, 0)


def format_verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def measure_set(data: BenchmarkSet, model_names: list[str], seed_count: int) -> list[dict[str, Any]]:
    splits, rows = make_splits(data, seed_count), []
    linear_score, linear_loss = measure_model("linear", data.task, splits)
    for name in model_names:
        if (name, data.task) == ("dbm", "regression"):
            continue
        score, loss = measure_model(name, data.task, splits)
        row = {"set": data.name, "model": ESTIMATOR_NAMES.get((name, data.task), name)}
        row |= {"score": score, "linear score": linear_score}
        row["score target"] = format_verdict(score >= linear_score - MAX_SCORE_DEFICITS[data.task])
        if data.task == "classification":
            row |= {"log loss": loss, "linear log loss": linear_loss}
            row["loss target"] = format_verdict(loss <= MAX_LOG_LOSS_RATIO * linear_loss)
        print(format_table([row]).splitlines()[-1], file=sys.stderr)
        rows.append(row)
    return rows


def main() -> None:
    flags = parse_flags(__doc__, data="data", sets=".", models="dbn,dbm,readout,finetuned", seeds=3)
    sets = [data for data in load_sets(flags.data) if data.task and re.search(flags.sets, data.name)]
    for is_held_out, group in itertools.groupby(sets, lambda data: data.is_held_out):
        rows = [row for data in group for row in measure_set(data, flags.models.split(","), flags.seeds)]
        print("Held-out sets" if is_held_out else "Development sets", format_table(rows), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
