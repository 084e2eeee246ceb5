"""The data sets on which defaults are chosen (development) and then checked (held out)."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.feature_extraction.image import extract_patches_2d

import hsrbm_jax as hs

type Arrays = tuple[np.ndarray, np.ndarray | None]

_MAX_ROWS = 8000


class BenchmarkSet(NamedTuple):
    """`load` returns raw rows and labels. `task` is "classification", "regression" or None."""

    name: str
    is_held_out: bool
    task: str | None
    load: Callable[[], Arrays]
    cluster_count: int = 0


def _read_file(path: Path, **options: str) -> Arrays:
    dataset = hs.read_data(str(path), hs.ReadOptions(**options))
    labels = None if dataset.labels is None else np.asarray(dataset.labels[:_MAX_ROWS])
    return np.asarray(dataset.inputs[:_MAX_ROWS]), labels


def _read_faces(path: Path, label: str) -> Arrays:
    """At half the resolution, for speed."""
    arrays = np.load(path)
    count, height, width = arrays["images"].shape
    return arrays["images"].reshape(count, height // 2, 2, width // 2, 2).mean((2, 4)).reshape(count, -1), arrays[label]


def _read_numeric_columns(path: Path, label: str | int, header: int | None) -> Arrays:
    frame = pd.read_csv(path, header=header).select_dtypes("number").dropna()
    return frame.drop(columns=label).to_numpy(float), frame[label].to_numpy(float)


def _extract_patches() -> Arrays:
    """Grey 16×16 patches of scikit-learn's two photographs."""
    images = [image.mean(-1) for image in datasets.load_sample_images().images]
    patches = np.concatenate(
        [extract_patches_2d(image, (16, 16), max_patches=1000, random_state=0) for image in images]
    )
    return patches.reshape(len(patches), -1), None


def _generate_clusters() -> Arrays:
    """Two prototypes of 40 bits, in 19% and 81% of the rows, with a tenth of the bits flipped."""
    rng = np.random.default_rng(0)
    prototypes, indices = rng.random((2, 40)) < 0.5, (rng.random(2000) < 0.81).astype(int)
    return (prototypes[indices] ^ (rng.random((2000, 40)) < 0.1)).astype(np.uint8), None


def _generate_ising_chain() -> Arrays:
    """Exact samples of 10 spins whose neighbours have a correlation of 0.57."""
    flips = np.random.default_rng(0).random((2000, 10)) < np.r_[0.5, np.full(9, (1 - 0.57) / 2)]
    return (flips.cumsum(1) % 2).astype(np.uint8), None


def load_sets(directory: str) -> list[BenchmarkSet]:
    """All sets. `directory` holds the public files, in the layout of `HSRBM_TEST_DATA`."""
    root = Path(directory)
    haplotypes = root / "user_files/805_SNP_1000G_real.hapt.zip"
    development = [
        ("digits", "classification", lambda: datasets.load_digits(return_X_y=True)),
        ("mnist", "classification", lambda: _read_file(root / "mnist")),
        ("olivetti", "classification", lambda: _read_faces(root / "faces/olivetti_64.npz", "labels")),
        ("heart", "classification", lambda: _read_file(root / "user_files/heart_scale")),
        ("wine", "classification", lambda: datasets.load_wine(return_X_y=True)),
        ("diabetes", "regression", lambda: datasets.load_diabetes(return_X_y=True)),
        ("plants", None, lambda: _read_file(root / "density/plants.train.data.gz", label="none")),
        ("ising", None, _generate_ising_chain),
        ("clusters", None, _generate_clusters, 2),
        ("cmu_pose", "classification", lambda: _read_faces(root / "faces/cmu_faces.npz", "pose")),
        (
            "haplotypes",
            None,
            lambda: (pd.read_csv(haplotypes, sep=" ", header=None).iloc[:, 2:807].to_numpy("u1"), None),
            3,
        ),
    ]
    held_out = [
        ("optdigits", "classification", lambda: _read_file(root / "user_files/optdigits.tra", label="-1")),
        ("silhouettes", "classification", lambda: _read_file(root / "images/caltech101_silhouettes.mat")),
        ("cancer", "classification", lambda: datasets.load_breast_cancer(return_X_y=True)),
        ("abalone", "regression", lambda: _read_numeric_columns(root / "tables/abalone.csv", 8, None)),
        ("mpg", "regression", lambda: _read_numeric_columns(root / "tables/mpg.csv", "mpg", 0)),
        ("nltcs", None, lambda: _read_file(root / "density/nltcs.train.data", label="none")),
        ("dna", None, lambda: _read_file(root / "density/dna.train.data.gz", label="none")),
        ("satellite", "classification", lambda: _read_file(root / "anomaly/satellite.mat")),
        ("photographs", None, _extract_patches),
    ]
    return [
        BenchmarkSet(name, entries is held_out, *fields)
        for entries in (development, held_out)
        for name, *fields in entries
    ]
