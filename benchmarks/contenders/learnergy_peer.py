"""`learnergy`: its CD-1 update, without the data loader and the monitoring of its `fit`."""

from functools import partial

import torch
from contenders.pytorch import make_tensor, shuffle_batches, wait_for_result
from jobs import FILTER_SIZE, IMAGE_SHAPE, LEARNING_RATE, Job, Work
from learnergy.models.bernoulli import RBM, ConvRBM
from learnergy.models.gaussian import GaussianRBM


def _build_model(job: Job, steps: int = 1, model_class: type[RBM] = RBM) -> RBM:
    return model_class(job.visible, job.hidden, steps, LEARNING_RATE, use_gpu=job.device == "cuda")


def _build_training(job: Job, data: torch.Tensor, model: RBM | ConvRBM) -> Work:
    def run() -> None:
        for rows in shuffle_batches(job):
            batch = data[rows]
            with torch.no_grad():
                samples = model.gibbs_sampling(batch)[-1]
            model.optimizer.zero_grad()
            (model.energy(batch).mean() - model.energy(samples).mean()).backward()
            model.optimizer.step()

    return run


def training(job: Job, model_class: type[RBM] = RBM) -> Work:
    return _build_training(job, make_tensor(job), _build_model(job, model_class=model_class))


gaussian_training = partial(training, model_class=GaussianRBM)


def convolutional_training(job: Job) -> Work:
    filter_shape, use_gpu = (FILTER_SIZE, FILTER_SIZE), job.device == "cuda"
    model = ConvRBM(IMAGE_SHAPE, filter_shape, job.hidden, learning_rate=LEARNING_RATE, use_gpu=use_gpu)
    return _build_training(job, make_tensor(job).reshape(-1, 1, *IMAGE_SHAPE), model)


def gibbs(job: Job) -> Work:
    data, model = make_tensor(job), _build_model(job, job.steps)
    return torch.no_grad()(lambda: model.gibbs_sampling(data))


sampling = gibbs


def free_energy(job: Job) -> Work:
    return torch.no_grad()(partial(_build_model(job).energy, make_tensor(job)))


def pseudo_likelihood(job: Job) -> Work:
    return torch.no_grad()(partial(_build_model(job).pseudo_likelihood, make_tensor(job)))


def transform(job: Job) -> Work:
    data, model = make_tensor(job), _build_model(job)
    return torch.no_grad()(job.repeat_call(lambda: wait_for_result(model.pre_activation(data).sigmoid_())))
