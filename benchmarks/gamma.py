"""The units that MDT retains at each γ, and the validation accuracy of a linear read-out, on several data sets."""

import dataclasses

import timing

import hsrbm_jax as hs
from hsrbm_jax.jobs.prune import prune_model
from hsrbm_jax.reporting.tables import format_table
from hsrbm_jax.runs import inputs, memory, pipeline
from hsrbm_jax.runs.checkpoints import WatchedLoop
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.metrics import compute_split_metrics
from hsrbm_jax.runs.plans import build_training_plan
from hsrbm_jax.runs.resolution import resolve_config

GAMMAS = (0.1, 0.25, 0.5, 1.0)


def evaluate_gammas(name: str, config: Config) -> dict:
    data = inputs.read_inputs(config)
    config, splits = resolve_config(config, data), memory.put_splits_on_device(data.splits)
    unpruned = pipeline.train_generative(build_training_plan(config), splits, data.schema, WatchedLoop())[0]

    def format_result(model: hs.TrainedModel) -> str:
        model = pipeline.train_supervised(build_training_plan(config), model, splits, WatchedLoop())[0]
        accuracy = compute_split_metrics(model, splits.validation, "validation")["validation_accuracy"]
        return f"{model.hidden[0]}: {accuracy:.1%}"

    pruned = {f"γ = {gamma}": prune_model(unpruned, splits, hs.Pruning("mdt", gamma=gamma), 0)[0] for gamma in GAMMAS}
    return {"data": name} | {title: format_result(model) for title, model in ({"unpruned": unpruned} | pruned).items()}


if __name__ == "__main__":
    flags = timing.parse_flags(__doc__, faces="olivetti_64.npz")
    small = Config(readout="fixed_decay", hidden=(200,), validation_size=0.25, penalty_weight=1.0)
    configs = {
        "digits": small,
        "faces": dataclasses.replace(small, data=flags.faces, hidden=(100,), epochs=150, penalty_weight=None),
        "MNIST": Config(
            readout="fixed_decay",
            data=flags.data,
            hidden=(500,),
            epochs=6,
            validation_size=10_000.0,
            penalty_weight=1.0,
        ),
    }
    print(format_table([evaluate_gammas(name, config) for name, config in configs.items()]))
