"""Measures `--adapt_width` against its targets, with the pipeline of `hsrbm train`.

For each set and start, a row has the mean over seeds of the final width and the test accuracy. The reference is a layer
of twice the seed's largest final width. The standard error of the difference is paired, over all seeds' test rows.
CPU seconds are those of the first seed, and include compilation. `--deep_seeds` adapts 784-500-2000 on all of MNIST,
with the settings of `--deep_preset`, and fine-tunes it for `--deep_epochs`.
"""

import argparse
import dataclasses
import itertools
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from default_sets import load_sets
from timing import parse_flags

import hsrbm_jax as hs
from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.reporting.tables import format_table
from hsrbm_jax.runs.checkpoints import WatchedLoop
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.inputs import prepare_inputs
from hsrbm_jax.runs.pipeline import train_model
from hsrbm_jax.runs.plans import build_training_plan
from hsrbm_jax.runs.presets import PRESETS
from hsrbm_jax.runs.resolution import resolve_config

GRID_WIDTHS = (50, 100, 200, 400, 800, 1600)
DEEP_START = (500, 2000)


class Result(NamedTuple):
    widths: tuple[int, ...]
    is_correct: np.ndarray

    @property
    def accuracy(self) -> float:
        """In %."""
        return 100 * float(self.is_correct.mean())


def train_classifier(config: Config, dataset: Dataset) -> Result:
    """The final widths, and whether each test row is classified correctly."""
    inputs = prepare_inputs(config, dataset)
    plan = build_training_plan(resolve_config(config, inputs))
    model, _ = train_model(plan, inputs.splits, inputs.schema, WatchedLoop())
    outputs = model.without_range_check().raw_outputs(inputs.get_dataset("test").inputs)
    result = Result(model.hidden, np.asarray(outputs.argmax(1) == inputs.splits.test.targets))
    print(f"seed {config.seed}, from {config.hidden}: {result.widths}, {result.accuracy:.2f}%", file=sys.stderr)
    return result


def measure_cpu_seconds[Value](function: Callable[..., Value], *arguments: Any) -> tuple[Value, float]:
    """Every program is compiled again."""
    jax.clear_caches()
    start_time = time.process_time()
    return function(*arguments), time.process_time() - start_time


def search_grid(config: Config, dataset: Dataset) -> list[Result]:
    return [train_classifier(dataclasses.replace(config, hidden=(width,)), dataset) for width in GRID_WIDTHS]


def compute_standard_error(results: list[Result], references: list[Result]) -> float:
    """Of the difference in accuracy, in points."""
    differences = np.concatenate(
        [100.0 * run.is_correct - 100.0 * other.is_correct for run, other in zip(results, references)]
    )
    return differences.std() / len(differences) ** 0.5


def measure_set(name: str, config: Config, dataset: Dataset, flags: argparse.Namespace) -> list[dict[str, Any]]:
    configs = [dataclasses.replace(config, seed=seed, split_seed=seed) for seed in range(flags.seeds)]
    results, seconds = {}, {}
    for start in map(int, flags.starts.split(",")):
        first, *others = (dataclasses.replace(each, hidden=(start,), adapt_width=True) for each in configs)
        result, seconds[start] = measure_cpu_seconds(train_classifier, first, dataset)
        results[start] = [result, *(train_classifier(each, dataset) for each in others)]
    references = [
        train_classifier(dataclasses.replace(each, hidden=(2 * max(run.widths[0] for run in runs),)), dataset)
        for each, runs in zip(configs, zip(*results.values()))
    ]
    grid_seconds = measure_cpu_seconds(search_grid, configs[0], dataset)[1] if flags.grid else np.nan
    return [
        {
            "set": name,
            "start": start,
            "widths": " ".join(str(run.widths[0]) for run in runs),
            "mean width": np.mean([run.widths[0] for run in runs]),
            "accuracy": np.mean([run.accuracy for run in runs]),
            "twice as wide": np.mean([run.accuracy for run in references]),
            "standard error": compute_standard_error(runs, references),
            "CPU seconds": seconds[start],
            "of the grid's": seconds[start] / grid_seconds,
        }
        for start, runs in results.items()
    ]


def count_weights(*sizes: int) -> int:
    return sum(below * above for below, above in itertools.pairwise(sizes))


def measure_deep_model(mnist: Dataset, preset: str, epochs: int, seed: int) -> dict[str, Any]:
    settings = {"hidden": DEEP_START, "adapt_width": True, "finetune_epochs": epochs, "seed": seed}
    result = train_classifier(Config(**PRESETS[preset] | settings), mnist)
    widths, accuracy = result.widths, result.accuracy
    fraction = count_weights(784, *widths, 10) / count_weights(784, *DEEP_START, 10)
    return {"seed": seed, "widths": "-".join(map(str, widths)), "of the weights": fraction, "error": 100 - accuracy}


def main() -> None:
    """`--data` has the layout of `HSRBM_TEST_DATA`. `--mnist_epochs=0` is the default. `--grid=0` omits the grid."""
    flags = parse_flags(
        __doc__,
        data="data",
        sets="^(digits|olivetti|mnist)$",
        starts="25,200,1600",
        seeds=3,
        grid=1,
        mnist_rows=60_000,
        mnist_epochs=0,
        deep_seeds=3,
        deep_preset="hsdbm",
        deep_epochs=100,
    )
    jax.config.update("jax_enable_compilation_cache", False)
    mnist_path = str(Path(flags.data) / "mnist")
    for data in load_sets(flags.data):
        if data.task != "classification" or not re.search(flags.sets, data.name):
            continue
        if data.name == "mnist":
            mnist = hs.read_data(mnist_path)
            dataset = Dataset(mnist.inputs[: flags.mnist_rows], mnist.labels[: flags.mnist_rows], test=mnist.test)
            config = Config(epochs=flags.mnist_epochs or None)
        else:
            dataset, config = Dataset(*data.load()), Config(task=data.task, test_size=0.3)
        print(format_table(measure_set(data.name, config, dataset, flags)), flush=True)
    if flags.deep_seeds:
        mnist = hs.read_data(mnist_path)
        seeds = range(flags.deep_seeds)
        print(format_table([measure_deep_model(mnist, flags.deep_preset, flags.deep_epochs, seed) for seed in seeds]))


if __name__ == "__main__":
    main()
