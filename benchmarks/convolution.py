"""Convolutional RBMs on MNIST, on photographs and on other image sets, beside random filters and no penalty.

example: python benchmarks/convolution.py --data_directory=../shared/data --parts=edges,digits --seeds=3

The directory has `mnist/`, `faces/olivetti_64.npz`, `faces/cmu_faces.npz` and `images/caltech101_silhouettes.mat`.
Each run prints a line of JSON as it ends. With `--validation`, the test rows are not used.
"""

import argparse
import dataclasses
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from sklearn.datasets import load_sample_images

import hsrbm_jax as hs
from hsrbm_jax.data.dataset import Dataset, convert_arrays
from hsrbm_jax.data.splits import Splits
from hsrbm_jax.evaluation.features import count_duplicate_units
from hsrbm_jax.reporting.tables import format_table
from hsrbm_jax.runs import plots
from hsrbm_jax.runs.checkpoints import WatchedLoop
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.convolution_flags import add_convolution_defaults
from hsrbm_jax.runs.inputs import prepare_inputs
from hsrbm_jax.runs.memory import put_splits_on_device
from hsrbm_jax.runs.metrics import predict_targets
from hsrbm_jax.runs.pipeline import train_generative, train_supervised
from hsrbm_jax.runs.plans import build_training_plan
from hsrbm_jax.runs.presets import PRESETS
from hsrbm_jax.runs.resolution import resolve_config
from hsrbm_jax.subsampling import subsample_rows

PARTS: dict[str, dict[str, Any]] = {
    "mnist_finetuned": PRESETS["convolution"],
    "mnist_frozen": PRESETS["convolution_frozen"],
    "mnist_1000_labels": PRESETS["convolution_1000_labels"],
    "edges": {"filter_size": (8,), "hidden": (24,)},
    "digits": {"filter_size": (3,)},
    "olivetti": {"filter_size": (5,)},
    "cmu_pose": {"filter_size": (5,)},
    "silhouettes": {"filter_size": (7,)},
}
METHODS = ("default", "no_penalty", "random", "dense")
PATCH_COUNT, PATCH_SIZE = 2000, 32
RANDOM_INPUT_DEVIATION = 2.0
MIN_EDGE_COHERENCE = 0.5


def read_patches() -> Dataset:
    photographs, rng = [image.mean(2) for image in load_sample_images().images], np.random.default_rng(0)
    corners = rng.integers(0, np.subtract(photographs[0].shape, PATCH_SIZE), (PATCH_COUNT, 2))
    patches = [photographs[i % 2][y : y + PATCH_SIZE, x : x + PATCH_SIZE] for i, (y, x) in enumerate(corners)]
    return convert_arrays(np.float32(patches))


def read_faces(path: Path, label: str) -> Dataset:
    """At half the resolution, at which the dense RBM trains in seconds."""
    with np.load(path) as file:
        images, labels = file["images"], file[label]
    count, height, width = images.shape
    return convert_arrays(np.float32(images).reshape(count, height // 2, 2, width // 2, 2).mean((2, 4)), labels)


def read_part(part: str, directory: Path) -> Dataset:
    match part:
        case "edges":
            return read_patches()
        case "digits":
            return hs.read_data("digits")
        case "olivetti":
            return read_faces(directory / "faces/olivetti_64.npz", "labels")
        case "cmu_pose":
            return read_faces(directory / "faces/cmu_faces.npz", "pose")
        case "silhouettes":
            return hs.read_data(directory / "images/caltech101_silhouettes.mat")
    return hs.read_data(directory / "mnist")


def randomize_filters(model: hs.TrainedModel, splits: Splits, seed: int) -> hs.TrainedModel:
    """Normally distributed filters, each scaled and biased so that its inputs on the data are standardised."""
    values, stack, rng = subsample_rows(splits.train, 200).values(), [], np.random.default_rng(seed)
    for machine in model.stack:
        kernel, (visible, hidden) = rng.standard_normal(machine.weights[0].shape, np.float32), machine.layers
        inputs = machine.replace(weights=(kernel,)).compute_input_from_below(1, values)
        scales = RANDOM_INPUT_DEVIATION / np.asarray(inputs).reshape(-1, hidden.feature_count).std(0)
        pooled = hidden.pool_inputs(inputs * hidden.tile_features(scales)[None])
        hidden = hidden.with_bias(-np.asarray(pooled).mean(0) - 1)
        stack.append(machine.with_parameters(((visible, hidden), (kernel * scales,))))
        values = hs.encode(stack[-1], values)
    return dataclasses.replace(model, stack=tuple(stack))


def compute_coherences(kernel: np.ndarray) -> np.ndarray:
    """The anisotropy of each filter's structure tensor: 1 for a straight edge, and near 0 for a blob or noise."""
    filters = kernel[:, :, 0]
    diagonal, antidiagonal = filters[1:, 1:] - filters[:-1, :-1], filters[1:, :-1] - filters[:-1, 1:]
    gradients = diagonal + 1j * antidiagonal
    return np.abs(np.square(gradients).sum((0, 1))) / np.square(np.abs(gradients)).sum((0, 1))


def measure_filters(kernel: np.ndarray) -> dict[str, float]:
    return {
        "oriented": int((compute_coherences(kernel) > MIN_EDGE_COHERENCE).sum()),
        "duplicates": int(count_duplicate_units(kernel)),
        "largest cosine": float(hs.compute_max_cosine(kernel)),
    }


def build_config(part: str, method: str, seed: int, flags: argparse.Namespace) -> Config:
    overrides = (entry.partition("=")[::2] for entry in flags.set)
    settings = {"hidden": (500,)} if method == "dense" else PARTS[part] | {k: Config.parse(k, v) for k, v in overrides}
    settings |= {"seed": seed, "split_seed": seed} | ({"penalty": "none"} if method == "no_penalty" else {})
    if flags.validation:
        settings["validation_size"] = 5000.0 if part.startswith("mnist") else 0.25
    return Config(**add_convolution_defaults(settings))


def skip_epochs(name: str, phase: Any, state: Any, examples: hs.Cases) -> tuple[Any, dict]:
    return state, {"diverged": np.zeros(phase.epochs, bool)}


def run_trial(dataset: Dataset, config: Config, is_random: bool, use_validation: bool) -> tuple[hs.TrainedModel, dict]:
    inputs = prepare_inputs(config, dataset)
    plan = dataclasses.replace(build_training_plan(resolve_config(config, inputs)), fits_base=False)
    splits = put_splits_on_device(inputs.splits)
    model = train_generative(plan, splits, inputs.schema, skip_epochs if is_random else WatchedLoop())[0]
    model = randomize_filters(model, splits, config.seed) if is_random else model
    if splits.labelled is None:
        return model, measure_filters(np.asarray(model.filters[0]))
    model = train_supervised(plan, model, splits, WatchedLoop())[0]
    held_out = splits.validation if use_validation else splits.test
    errors = np.asarray(predict_targets(model, held_out)) != np.asarray(held_out.targets)
    return model, {"error %": 100 * float(errors.mean())}


def run_part(part: str, flags: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Yields each method's mean over the seeds."""
    dataset = read_part(part, flags.data_directory)
    for method in flags.methods.split(","):
        if method == "dense" and part.startswith(("mnist", "edges")):
            continue
        results = []
        for seed in range(flags.first_seed, flags.first_seed + flags.seeds):
            started = time.process_time()
            config = build_config(part, method, seed, flags)
            model, result = run_trial(dataset, config, method == "random", flags.validation)
            results.append(result | {"CPU seconds": time.process_time() - started})
            print(json.dumps({"part": part, "method": method, "seed": seed, **results[-1]}), flush=True)
            if flags.out:
                plots.plot_filters(model.filters[0]).savefig(flags.out / f"{part}_{method}_{seed}.png")
        means = jax.tree.map(lambda *values: float(np.mean(values)), *results)
        yield {"part": part, "method": method, "seeds": len(results), **means}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data_directory", type=Path, default=Path("../shared/data"))
    parser.add_argument("--parts", default=",".join(PARTS), help="a subset of %(default)s")
    parser.add_argument("--methods", default=",".join(METHODS), help="a subset of %(default)s")
    parser.add_argument("--seeds", type=int, default=3, help="the number of seeds, which also select the splits")
    parser.add_argument("--first_seed", type=int, default=0)
    parser.add_argument("--validation", action="store_true", help="score rows that are held out of the training set")
    parser.add_argument("--set", action="append", default=[], help="NAME=VALUE, a flag of hsrbm train; repeatable")
    parser.add_argument("--out", type=Path, help="an existing directory for plots of the filters")
    flags = parser.parse_args(arguments)
    for name, choices in (("parts", PARTS), ("methods", METHODS)):
        if unknown := set(getattr(flags, name).split(",")).difference(choices):
            parser.error(f"--{name} has no {min(unknown)}")
    for part in flags.parts.split(","):
        print(format_table(list(run_part(part, flags))), flush=True)


if __name__ == "__main__":
    main()
