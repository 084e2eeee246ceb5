"""`rbms`: its update, without the centring, logging and checkpoints of its training script."""

from functools import partial

import torch
from contenders.pytorch import make_tensor, shuffle_batches, wait_for_result  # noqa: F401
from jobs import LEARNING_RATE, REPLICA_COUNT, SYMBOL_COUNT, Job, Work
from rbms.bernoulli_bernoulli.classes import BBRBM
from rbms.classes import RBM
from rbms.ising_ising.classes import IIRBM
from rbms.partition_function.ais import compute_partition_function_ais
from rbms.partition_function.exact import compute_partition_function_rbm
from rbms.potts_bernoulli.classes import PBRBM
from rbms.sampler.pt import swap_configurations
from rbms.utils import get_categorical_configurations


def _build_model(job: Job, model_class: type[RBM] = BBRBM) -> RBM:
    visible = (job.visible, SYMBOL_COUNT) if model_class is PBRBM else (job.visible,)
    weights = 0.01 * torch.randn(*visible, job.hidden)
    return model_class(weights, torch.full(visible, -2.0), torch.zeros(job.hidden), job.device)


def _train_model(job: Job, data: torch.Tensor, rate: float, model_class: type[RBM] = BBRBM) -> None:
    model = _build_model(job, model_class)
    chains, optimizer = model.init_chains(job.batch), torch.optim.SGD(model.parameters(), rate, maximize=True)
    for rows in shuffle_batches(job):
        chains = model.sample_hiddens(model.sample_visibles(chains))
        model.compute_gradient(model.init_chains(len(rows), start_v=data[rows]), chains, centered=False)
        optimizer.step()


def training(job: Job) -> Work:
    data = make_tensor(job)
    return lambda: _train_model(job, data, LEARNING_RATE)


def spin_training(job: Job) -> Work:
    return partial(_train_model, job, 2 * make_tensor(job) - 1, LEARNING_RATE, IIRBM)


def categorical_training(job: Job) -> Work:
    return partial(_train_model, job, torch.from_numpy(job.make_symbols()).float().to(job.device), LEARNING_RATE, PBRBM)


def sweep(job: Job) -> Work:
    data = make_tensor(job)
    return lambda: [_train_model(job, data, rate) for rate in job.list_learning_rates()]


vmap_sweep = sweep


def gibbs(job: Job) -> Work:
    model = _build_model(job)
    chains = model.init_chains(job.rows)
    return lambda: model.sample_state(chains, job.steps)


sampling = gibbs


def tempering(job: Job) -> Work:
    model, betas = _build_model(job), torch.linspace(0, 1, REPLICA_COUNT)

    def run() -> None:
        replicas = [model.init_chains(job.rows) for _ in betas]
        for _ in range(job.steps):
            replicas = [model.sample_state(chains, 1, beta) for chains, beta in zip(replicas, betas.tolist())]
            replicas = swap_configurations(replicas, model, betas)[0]

    return run


def enumeration(job: Job) -> Work:
    return partial(compute_partition_function_rbm, _build_model(job), get_categorical_configurations(2, job.hidden))


def free_energy(job: Job) -> Work:
    return partial(_build_model(job).compute_energy_visibles, make_tensor(job))


def ais(job: Job) -> Work:
    model = _build_model(job)
    return lambda: compute_partition_function_ais(job.rows, job.steps + 1, model)
