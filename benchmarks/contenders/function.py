"""This library's functional API, on data that are on the device."""

import dataclasses
import os
import tempfile
from functools import partial

import jax
import timing
from jax.tree_util import Partial
from jobs import (
    CLASS_COUNT,
    FILTER_SIZE,
    IMAGE_SHAPE,
    LEARNING_RATE,
    REPLICA_COUNT,
    SYMBOL_COUNT,
    TOP_LAYER_SIZE,
    Job,
    Work,
)

import hsrbm_jax as hs
from hsrbm_jax.batching import map_rows
from hsrbm_jax.evaluation import annealing
from hsrbm_jax.placement import put_on_device
from hsrbm_jax.sampling.generation import run_chains
from hsrbm_jax.sampling.gibbs import start_chains
from hsrbm_jax.sampling.replicas import broadcast_to_replicas, build_independent_model, build_temperature_replicas

jax.config.update("jax_num_cpu_devices", os.cpu_count())  # as the documentation advises for sweeps
wait_for_result = jax.block_until_ready
KEY = jax.random.key(0)


def _prepare_inputs(job: Job) -> tuple[hs.Machine, hs.Cases]:
    examples = put_on_device(hs.Cases(job.make_rows(), job.make_labels()))
    return wait_for_result((hs.init_rbm(KEY, examples, job.hidden), examples))


def _build_training(examples: hs.Cases, visible: hs.Units, hidden: str, job: Job) -> Work:
    examples = put_on_device(examples)
    model = hs.init_rbm(KEY, examples, hs.make_units(hidden, job.hidden), visible)
    return lambda: hs.fit(KEY, model, examples, timing.build_sklearn_stage(job.steps), job.batch).model


def training(job: Job) -> Work:
    return _build_training(hs.Cases(job.make_rows()), hs.make_units("bernoulli", job.visible), "bernoulli", job)


def gaussian_training(job: Job) -> Work:
    return _build_training(hs.Cases(job.make_rows()), hs.make_units("gaussian", job.visible), "bernoulli", job)


def spin_training(job: Job) -> Work:
    return _build_training(hs.Cases(2 * job.make_rows() - 1), hs.make_units("spin", job.visible), "spin", job)


def categorical_training(job: Job) -> Work:
    examples = hs.Cases(job.make_symbols(), transforms=(hs.OneHot(SYMBOL_COUNT),))
    return _build_training(examples, hs.make_units("categorical", examples.width, SYMBOL_COUNT), "bernoulli", job)


def convolutional_training(job: Job) -> Work:
    """CD-1 without pooling, as in the peer."""
    examples = put_on_device(hs.Cases(job.make_rows()))
    model = hs.init_convolutional_rbm(KEY, examples, job.hidden, FILTER_SIZE, 1, image_shape=IMAGE_SHAPE)
    stage = dataclasses.replace(timing.build_sklearn_stage(job.steps), sampler=hs.CD())
    return lambda: hs.fit(KEY, model, examples, stage, job.batch).model


def hybrid_training(job: Job) -> Work:
    model, examples = _prepare_inputs(job)
    sparse = dataclasses.replace(timing.build_sklearn_stage(job.steps), penalty=hs.CrossEntropy(0.1), weight=1.0)
    recipe = hs.hybrid_stages(sparse, 0.01, hs.SimilarityGroups(0.5, quantile=True))
    return lambda: hs.fit(KEY, model, examples, recipe, job.batch).model


def _train_point(job: Job, point: dict, model: hs.Machine, examples: hs.Cases) -> hs.Machine:
    return hs.fit(KEY, model, examples, timing.build_sklearn_stage(job.steps, point["rate"]), job.batch).model


def sweep(job: Job) -> Work:
    """Each call compiles."""
    return partial(hs.sweep, partial(_train_point, job), hs.grid(rate=job.list_learning_rates()), *_prepare_inputs(job))


def vmap_sweep(job: Job) -> Work:
    program = jax.jit(jax.vmap(partial(_train_point, job), (0, None, None)))
    return partial(program, {"rate": jax.numpy.array(job.list_learning_rates())}, *_prepare_inputs(job))


def gibbs(job: Job) -> Work:
    model, examples = _prepare_inputs(job)
    return lambda: hs.gibbs_chain(KEY, model, examples.inputs, job.steps)


def sampling(job: Job) -> Work:
    model, examples = _prepare_inputs(job)
    return lambda: hs.sample(KEY, model, steps=job.steps, start=examples.inputs)


def tempering(job: Job) -> Work:
    """With fixed temperatures, as in the peer."""
    model, examples = _prepare_inputs(job)
    replicas = build_temperature_replicas(
        model, build_independent_model(model), jax.numpy.linspace(0, 1, REPLICA_COUNT)
    )
    states = broadcast_to_replicas(start_chains(KEY, model, examples.inputs), REPLICA_COUNT)
    return lambda: run_chains(KEY, replicas, states, job.steps)


def enumeration(job: Job) -> Work:
    return partial(hs.exact_log_partition, _prepare_inputs(job)[0])


def free_energy(job: Job) -> Work:
    model, examples = _prepare_inputs(job)
    return partial(hs.free_energy, model, examples.inputs)


def ais(job: Job) -> Work:
    """Only the forward run, as in the peer; `log_partition` adds a reverse one."""
    model, examples = _prepare_inputs(job)
    base = build_independent_model(model, examples.inputs)
    return lambda: annealing.anneal_chains(
        KEY, model, base, annealing.sample_base_states(KEY, base, job.rows), job.steps
    )


def _build_plans(job: Job) -> list[hs.LayerPlan]:
    stage = dataclasses.replace(timing.build_sklearn_stage(job.steps), sampler=hs.CD())
    return [hs.LayerPlan(size, stage) for size in (job.hidden, TOP_LAYER_SIZE)]


def dbn_training(job: Job) -> Work:
    examples = _prepare_inputs(job)[1]
    return lambda: hs.pretrain(KEY, examples, _build_plans(job), batch_size=job.batch).stack


def dbm_training(job: Job) -> Work:
    examples = _prepare_inputs(job)[1]
    dbm = wait_for_result(hs.compose_dbm(hs.pretrain(KEY, examples, _build_plans(job), for_dbm=True).stack))
    return lambda: hs.fit(KEY, dbm, examples, hs.Stage(sampler=hs.PCD(5), epochs=job.steps), job.batch).model


def finetuning(job: Job) -> Work:
    layers = [hs.make_units("bernoulli", size) for size in (job.hidden, TOP_LAYER_SIZE)]
    network, examples = hs.init_network(KEY, job.visible, layers, CLASS_COUNT), _prepare_inputs(job)[1]
    return lambda: (
        hs.finetune(KEY, network, examples, hs.FineTuning(hs.Optimizer(LEARNING_RATE), job.steps), job.batch).network
    )


def unit_scores(job: Job) -> Work:
    examples = _prepare_inputs(job)[1]
    return lambda: hs.fisher_scores(examples)


def pruning(job: Job) -> Work:
    return partial(hs.prune, KEY, *_prepare_inputs(job), hs.Pruning("mdt"))


def transform(job: Job) -> Work:
    model, examples = _prepare_inputs(job)
    return job.repeat_call(lambda: hs.encode(model, examples.inputs).block_until_ready())


def pseudo_likelihood(job: Job) -> Work:
    model, examples = _prepare_inputs(job)
    return lambda: map_rows(Partial(hs.pseudo_log_likelihood, KEY, model), examples)


def loading(job: Job) -> Work:
    file = tempfile.NamedTemporaryFile(suffix=".csv")  # noqa: SIM115
    job.save_table(file.name)
    return lambda: hs.read_data(file.name).inputs
