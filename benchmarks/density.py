"""Test log-likelihoods of `--preset=density` on public benchmarks, against published figures.

--data is a directory of NAME.train.data, NAME.valid.data and NAME.test.data files, which may be gzipped.
--silhouettes and --mnist name .mat files, for --sets=silhouettes and --sets=mnist. Runs are kept in --out, and resume.
"""

import json
import sys
import time
from pathlib import Path

import timing

from hsrbm_jax.jobs.train import run_training
from hsrbm_jax.reporting.tables import format_table
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.presets import PRESETS

# ID-SPN; for mushrooms NADE, for silhouettes an RBM of 4,000 units, and for MNIST a DBM.
PUBLISHED = {
    "nltcs": -6.02,
    "plants": -12.54,
    "baudio": -39.79,
    "jester": -52.86,
    "dna": -81.21,
    "mushrooms": -9.81,
    "silhouettes": -107.78,
    "mnist": -84.62,
}
# A search at these sizes needs an accelerator, so the settings are fixed. docs/density.md gives their origin.
IMAGE_SETTINGS = {
    "silhouettes": {"hidden": (500,), "l1_decay": 0.06, "epochs": 300, "learning_rate": 0.03, "gibbs_steps": 2},
    "mnist": {"hidden": (1000,), "l1_decay": 0.0045, "epochs": 300, "learning_rate": 0.015, "gibbs_steps": 10},
}


def build_settings(name: str, paths: dict[str, str]) -> dict:
    if name in IMAGE_SETTINGS:
        return IMAGE_SETTINGS[name] | {"data": paths[name], "select_regularization": False, "likelihood_tolerance": 0.5}
    files = (str(next(Path(paths["data"]).glob(f"{name}.{split}.data*"))) for split in ("train", "valid", "test"))
    return dict(zip(("data", "validation_data", "test_data"), files))


def measure_run(name: str, seed: int, settings: dict, directory: Path) -> dict:
    started, config = time.process_time(), Config(**PRESETS["density"] | settings, seed=seed)
    print(run_training(config, str(directory), data_parallel=False, report=False, progress=False), file=sys.stderr)
    metrics = json.loads((directory / "metrics.json").read_text())
    lower, upper = metrics["test_log_likelihood_interval"]
    return {
        "data": name,
        "seed": seed,
        "l1_decay": metrics.get("selected_l1_decay", "fixed"),
        "epochs": metrics.get("selected_epochs", "fixed"),
        "test": f"{metrics['test_log_likelihood']:.3f}",
        "interval": f"{lower:.3f} to {upper:.3f}",
        "published": f"{PUBLISHED[name]:.2f}",
        "result": "win" if lower > PUBLISHED[name] else "loss" if upper < PUBLISHED[name] else "undecided",
        "CPU seconds": round(time.process_time() - started),
    }


if __name__ == "__main__":
    options = timing.parse_flags(
        __doc__,
        data="density",
        silhouettes="caltech101_silhouettes.mat",
        mnist="randomly_binarized_mnist.mat",
        sets=",".join(name for name in PUBLISHED if name not in IMAGE_SETTINGS),
        seeds=1,
        out="runs/density",
    )
    rows = [
        measure_run(name, seed, build_settings(name, vars(options)), Path(options.out, f"{name}-{seed}"))
        for name in options.sets.split(",")
        for seed in range(options.seeds)
    ]
    print(format_table(rows))
