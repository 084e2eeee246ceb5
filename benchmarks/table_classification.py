"""Test accuracy on adult: of `hsrbm train`, of two peers, and of a peer that is trained on an RBM's samples."""

import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import table_sets
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import hsrbm_jax as hs

SAMPLE_COUNT = 10_000


def get_paths(directory: str, name: str) -> list[str]:
    return [f"{directory}/tables/{name}-{split}.csv.gz" for split in ("train", "test")]


def measure_binary(directory: str, name: str, seed: int) -> dict[str, float]:
    train, test = get_paths(directory, name)
    with tempfile.TemporaryDirectory() as output_directory:
        flags = [
            f"--data={train}",
            "--label=-1",
            f"--test_data={test}",
            f"--seed={seed}",
            f"--out={output_directory}/run",
        ]
        command = [sys.executable, "-m", "hsrbm_jax.experiments.cli", "train", "--noprogress", "--noreport", *flags]
        subprocess.run(command, check=True, stdout=sys.stderr)
        metrics = json.loads(Path(output_directory, "run", "metrics.json").read_text())
    return {"accuracy": metrics["test_accuracy"]}


def sample_table(table: table_sets.Table, seed: int) -> np.ndarray:
    """Samples of a default model of all columns, the label included."""
    fit_key, sample_key, restore_key = jax.random.split(jax.random.key(seed), 3)
    encoding = hs.fit_column_encoding(*table)
    model = hs.fit_table(fit_key, table.cells, encoding).model
    base = encoding.build_units(), model.layers[1]
    return encoding.restore(hs.sample(sample_key, model, SAMPLE_COUNT, sampler="rpcd", base=base).visible, restore_key)


def measure_peer(is_linear: bool, uses_samples: bool, directory: str, name: str, seed: int) -> dict[str, float]:
    frames = list(map(table_sets.read_frame, get_paths(directory, name)))
    frame = pd.concat(frames)
    frame.iloc[:, -1] = frame.iloc[:, -1].str.rstrip(".")
    table = table_sets.encode_frame(frame)
    train, test = np.split(table.cells, [len(frames[0])])
    train = sample_table(table._replace(cells=train), seed) if uses_samples else train
    is_categorical = table.is_categorical[:-1]
    if is_linear:
        columns = (OneHotEncoder(handle_unknown="ignore"), is_categorical), (StandardScaler(), ~is_categorical)
        classifier = make_pipeline(make_column_transformer(*columns), LogisticRegression(max_iter=1000))
    else:
        classifier = HistGradientBoostingClassifier(categorical_features=is_categorical, random_state=seed)
    return {"accuracy": classifier.fit(train[:, :-1], train[:, -1]).score(test[:, :-1], test[:, -1])}


CONTENDERS = {
    "rbm": measure_binary,
    "logistic_regression": functools.partial(measure_peer, True, False),
    "gradient_boosting": functools.partial(measure_peer, False, False),
    "boosting_on_rbm_samples": functools.partial(measure_peer, False, True),
}
