"""Test error against units removed from a fine-tuned 784-500-2000 DBN, for every method, over seeds.

It writes a CSV file for each seed to --out, and skips seeds that already have one.
"""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import timing

import hsrbm_jax as hs
from hsrbm_jax.jobs.prune import prune_model
from hsrbm_jax.pruning import METHODS as PRUNING_METHODS
from hsrbm_jax.runs import inputs, memory, pipeline, plots
from hsrbm_jax.runs.checkpoints import WatchedLoop
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.metrics import compute_split_metrics
from hsrbm_jax.runs.plans import build_training_plan
from hsrbm_jax.runs.resolution import resolve_config
from hsrbm_jax.subsampling import subsample_rows

SIZES = ((400, 1000), (250, 500), (125, 250))
TRAINING = Config(
    hidden=(500, 2000),
    penalty="hybrid",
    epochs=2,
    validation_size=0.0,
    finetune_epochs=20,
    finetune_batch_size=200,
    finetune_learning_rate=0.006,
    input_dropout=0.2,
    readout_start=False,
    readout="fixed_decay",
    prior_precision=0.0,
    adversarial=0.7,
)
METHODS = [method for method in PRUNING_METHODS if method != "mdt"]  # at a given size MDT is Fisher's ranking


def run_trials(config: Config, data: inputs.Inputs) -> Iterator[dict]:
    splits = memory.put_splits_on_device(data.splits)

    def evaluate_model(method: str, is_finetuned: bool, model: hs.TrainedModel) -> dict:
        error = 100 - 100 * float(compute_split_metrics(model, splits.test, "test")["test_accuracy"])
        sizes = "-".join(map(str, model.hidden))
        return {"seed": config.seed, "method": method, "hidden": sizes, "tuned again": is_finetuned, "error": error}

    def finetune_model(model: hs.TrainedModel) -> hs.TrainedModel:
        return pipeline.train_supervised(build_training_plan(config), model, splits, WatchedLoop())[0]

    unpruned = pipeline.train_model(build_training_plan(config), splits, data.schema, WatchedLoop())[0]
    yield evaluate_model("unpruned", False, unpruned)
    yield evaluate_model("unpruned", True, finetune_model(unpruned))
    # Ranking on a sixth of the rows makes the 15 pruning runs fast; fine-tuning uses all rows.
    sample = splits._replace(
        train=subsample_rows(splits.train, 10_000), labelled=subsample_rows(splits.labelled, 10_000)
    )
    for method in METHODS:
        for sizes in SIZES:
            model = unpruned
            for layer, keep in enumerate(sizes):
                model = prune_model(model, sample, hs.Pruning(method, keep), layer, config.seed)[0]
            yield evaluate_model(method, False, model)
            if sizes == SIZES[1]:
                yield evaluate_model(method, True, finetune_model(model))
    small_plan = build_training_plan(dataclasses.replace(config, hidden=SIZES[1]))
    small = pipeline.train_model(small_plan, splits, data.schema, WatchedLoop())[0]
    yield evaluate_model("small from the start", False, small)
    yield evaluate_model("small from the start", True, finetune_model(small))


if __name__ == "__main__":
    flags = timing.parse_flags(__doc__, out="runs/pruning", seeds="0,1,2")
    output_directory, data = Path(flags.out), inputs.read_inputs(dataclasses.replace(TRAINING, data=flags.data))
    output_directory.mkdir(parents=True, exist_ok=True)
    for seed in map(int, flags.seeds.split(",")):
        if not (path := output_directory / f"seed-{seed}.csv").exists():
            config = resolve_config(dataclasses.replace(TRAINING, seed=seed), data)
            pd.DataFrame(print(row, flush=True) or row for row in run_trials(config, data)).to_csv(path, index=False)
    table = pd.concat(map(pd.read_csv, output_directory.glob("seed-*.csv")))
    print(
        table.groupby(["tuned again", "hidden", "method"])["error"].agg(["mean", "std", "count"]).round(3).to_string()
    )
    errors = table[~table["tuned again"]].groupby(["method", "hidden"])["error"].mean()
    removed = [0, *(2500 - sum(sizes) for sizes in SIZES)]
    lines = {
        method: (removed, [errors["unpruned"].item(), *(errors[method][f"{a}-{b}"] for a, b in SIZES)], None)
        for method in METHODS
    }
    figure = plots.plot_series(lines, "units removed, of 2,500", "test error before fine-tuning again, %")
    figure.axes[0].set_yscale("log")
    figure.savefig(output_directory / "errors.png", dpi=130)
