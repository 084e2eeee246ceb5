"""The jobs that `speed.py` times. A contender module defines one function for each job type that it supports."""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

type Work = Callable[[], Any]

LEARNING_RATE = 0.01
CLASS_COUNT = 10
TOP_LAYER_SIZE = 200
SWEEP_POINT_COUNT = 64
SYMBOL_COUNT = 21
REPLICA_COUNT = 8
IMAGE_SHAPE = (28, 28)
FILTER_SIZE = 7
FILTER_COUNT = 32


@dataclasses.dataclass(frozen=True)
class Job:
    """`steps` counts epochs, sweeps, temperatures or calls. With `includes_compilation`, the first call is compared."""

    job_type: str
    rows: int
    visible: int = 784
    hidden: int = 500
    steps: int = 1
    batch: int = 100
    target: float = 1.0
    includes_compilation: bool = False
    repeats: int = 3
    device: str = "cpu"

    @property
    def name(self) -> str:
        batch = f", batch {self.batch}" * (self.batch != 100)
        return f"{self.job_type}, {self.visible}×{self.hidden}, {self.rows:,} rows × {self.steps}{batch}"

    def make_rows(self) -> np.ndarray:
        """Random rows as sparse as MNIST's; no contender's time depends on the values."""
        block = np.random.default_rng(0).random((min(self.rows, 10_000), self.visible)) < 0.13
        return np.resize(block.astype(np.float32), (self.rows, self.visible))

    def make_sparse_rows(self) -> scipy.sparse.csr_array:
        """Random rows with the density of a bag of words."""
        return scipy.sparse.random_array((self.rows, self.visible), density=0.002, format="csr", dtype="f", rng=0)

    def make_symbols(self) -> np.ndarray:
        """Codes of a protein alignment with `visible` sites."""
        return np.random.default_rng(0).integers(SYMBOL_COUNT, size=(self.rows, self.visible), dtype=np.uint8)

    def make_labels(self) -> np.ndarray:
        return np.arange(self.rows) % CLASS_COUNT

    def save_table(self, path: str) -> None:
        np.savetxt(path, self.make_rows().astype(np.uint8), "%d", ",")

    def repeat_call(self, call: Work) -> Work:
        """`steps` calls. Results are discarded, since retaining them would make allocation dominate short calls."""
        return lambda: collections.deque((call() for _ in range(self.steps)), maxlen=0)

    def list_learning_rates(self) -> list[float]:
        return np.geomspace(0.003, 0.1, SWEEP_POINT_COUNT).tolist()


_SMALL: dict[str, Any] = {"visible": 64, "hidden": 32, "batch": 10}
_CPU = (
    Job("training", 30_000, target=2),
    Job("training", 60_000, hidden=16),
    Job("training", 1500, steps=20, **_SMALL),
    Job("training", 5000, 300, 1200, batch=32),
    Job("training", 10_000, 3000, 70, batch=256),
    Job("hybrid_training", 15_000, steps=2),
    Job("gaussian_training", 10_000),
    Job("spin_training", 10_000),
    Job("categorical_training", 10_000, 100, 100),
    Job("convolutional_training", 2000, hidden=FILTER_COUNT, target=2),
    Job("sparse_training", 3000, 20_000, 100),
    Job("whole_fit", 60_000, steps=9, target=2, includes_compilation=True, repeats=0),
    Job("whole_fit", 1500, steps=20, includes_compilation=True, repeats=0, **_SMALL),
    Job("partial_fit", 100, steps=50),
    Job("partial_fit", 10, steps=500, **_SMALL),
    Job("sweep", 20_000, hidden=16, includes_compilation=True, repeats=0),
    Job("gibbs", 100, steps=300, target=2),
    Job("gibbs", 16_384, steps=3, target=2),
    Job("gibbs", 37, 300, 1200, steps=300, target=2),
    Job("gibbs", 10, steps=2000, target=2, **_SMALL),
    Job("sampling", 100, steps=300, target=2),
    Job("tempering", 100, steps=30),
    Job("ais", 100, steps=300, target=2),
    Job("ais", 37, 300, 1200, steps=300, target=2),
    Job("ais", 10, steps=1000, target=2, **_SMALL),
    Job("enumeration", 1, hidden=16),
    Job("free_energy", 20_000),
    Job("pseudo_likelihood", 20_000),
    Job("dbn_training", 10_000),
    Job("dbm_training", 5000),
    Job("finetuning", 20_000),
    Job("finetuning", 1500, steps=5, **_SMALL),
    Job("unit_scores", 60_000, 500),
    Job("unit_scores", 1500, **_SMALL),
    Job("pruning", 60_000, repeats=1),
    Job("transform", 1, steps=200),
    Job("transform", 10, steps=1000, **_SMALL),
    Job("transform", 1100, steps=20),
    Job("transform", 60_000),
    Job("transform", 10_000, 3000, 70),
    Job("sparse_transform", 30_000, 20_000, 100),
    Job("predict", 1, steps=200),
    Job("predict", 60_000),
    Job("loading", 20_000),
    Job("loading", 200, 10_000),
    Job("train_command", 1500, steps=20, repeats=1, **_SMALL),
    Job("train_command", 60_000, steps=5, repeats=1),
    Job("sweep_command", 20_000, hidden=16, repeats=1),
    Job("transform_command", 60_000, repeats=1),
    Job("sample_command", 100, steps=3000, target=2, repeats=1),
    Job("prune_command", 60_000, repeats=1),
    Job("training", 600_000, hidden=100, repeats=0, includes_compilation=True),
    Job("transform", 600_000, hidden=100, repeats=1),
    Job("unit_scores", 600_000, 500, repeats=1),
)
_GPU = (
    Job("training", 60_000, steps=5, target=10),
    Job("training", 60_000, 832, 512, steps=2, batch=128),  # measures the effect of padded shapes
    Job("training", 60_000, hidden=16, steps=2),
    Job("training", 20_000, 300, 1200, batch=32),
    Job("convolutional_training", 60_000, hidden=FILTER_COUNT, target=2),
    Job("vmap_sweep", 30_000, target=100, repeats=1),
    Job("sweep", 30_000, target=100, includes_compilation=True, repeats=0),
    Job("gibbs", 16_384, steps=200, target=5),
    Job("ais", 100, steps=2000, target=5),
    Job("ais", 16_384, steps=100, target=5),
    Job("dbn_training", 60_000),
    Job("dbm_training", 60_000),
    Job("finetuning", 60_000, steps=2),
    Job("unit_scores", 60_000, 500),
    Job("transform", 60_000),
    Job("training", 600_000, repeats=1),
)
JOBS = {"cpu": _CPU, "gpu": tuple(dataclasses.replace(job, device="cuda") for job in _GPU)}
