"""Continues the training of a finished model, for `--init_from` and the deep estimators' `warm_start`."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from hsrbm_jax.api import encode
from hsrbm_jax.batching import materialize_transform
from hsrbm_jax.cases import Cases
from hsrbm_jax.data.splits import Splits
from hsrbm_jax.random_bits import derive_subkey
from hsrbm_jax.runs.pipeline import complete_stack, train_supervised
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.training.fit import Fitted, fit
from hsrbm_jax.training.loop import Loop
from hsrbm_jax.training.plan import TrainingPlan
from hsrbm_jax.training.pretraining import LABEL_ROUNDS

# Above the pipeline's key indices, so that the source run's seed does not repeat its batch order.
_KEY_INDEX = 100


def _continue_pretraining(plan: TrainingPlan, source: TrainedModel, examples: Cases, loop: Loop) -> TrainedModel:
    """Trains each RBM from its stored parameters, on the hidden means of the updated RBM below."""
    key = derive_subkey(jax.random.key(jnp.asarray(plan.seed, jnp.uint32)), _KEY_INDEX)
    results: list[Fitted] = []
    for index, (machine, groups, layer) in enumerate(zip(source.stack, source.groups, plan.layers, strict=True)):
        if results:
            examples = materialize_transform(examples, Partial(encode, results[-1].model))
        result = fit(
            derive_subkey(key, index),
            machine,
            examples,
            layer.recipe,
            plan.batch_size,
            groups=(groups,),
            snapshots=plan.snapshot_count if index == len(plan.layers) - 1 else 0,
            mean_field_rounds=LABEL_ROUNDS,
            loop=loop,
            name=f"layer {index + 1}",
        )
        results.append(result)
    return dataclasses.replace(
        source,
        stack=tuple(result.model for result in results),
        groups=tuple(result.groups[0] for result in results),
        snapshots=results[-1].snapshots,
    )


def continue_training(plan: TrainingPlan, source: TrainedModel, splits: Splits, loop: Loop) -> TrainedModel:
    """Runs each phase of `plan` that has epochs, from the parameters of `source`.

    A fine-tuned network continues from its own weights. A read-out depends on the stack, so it is fitted again.
    """
    model = _continue_pretraining(plan, source, splits.train, loop) if plan.has_pretraining else source
    joint_stage = plan.joint_stage or plan.up_down_stage
    if plan.has_pretraining or (model.stack and joint_stage is not None and joint_stage.epochs):
        model = complete_stack(plan, model, splits, loop)
    if not model.finetuned:
        return train_supervised(plan, dataclasses.replace(model, network=None), splits, loop)[0]
    return train_supervised(plan, model, splits, loop)[0] if plan.finetuning.epochs else model
