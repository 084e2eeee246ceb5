"""A PyTorch PCD-1 update, replayed as a CUDA graph."""

import torch
from contenders.pytorch import make_tensor, shuffle_batches, wait_for_result  # noqa: F401
from jobs import LEARNING_RATE, Job, Work


def training(job: Job) -> Work:
    data, rows = make_tensor(job), torch.arange(job.batch, device=job.device)
    weights = 0.01 * torch.randn(job.visible, job.hidden, device=job.device)
    visible_bias, hidden_bias = weights.new_zeros(job.visible), weights.new_zeros(job.hidden)
    chains, rate = weights.new_zeros(job.batch, job.hidden), LEARNING_RATE / job.batch

    def update() -> None:
        batch, samples = data[rows], torch.addmm(visible_bias, chains, weights.T).sigmoid().bernoulli()
        positive, negative = (torch.addmm(hidden_bias, visible, weights).sigmoid() for visible in (batch, samples))
        chains.copy_(negative.bernoulli())
        weights.addmm_(batch.T, positive, alpha=rate).addmm_(samples.T, negative, alpha=-rate)
        visible_bias.add_((batch - samples).sum(0), alpha=rate)
        hidden_bias.add_((positive - negative).sum(0), alpha=rate)

    graph = torch.cuda.CUDAGraph()
    update()  # initialises cuBLAS, which is not possible during graph capture
    with torch.cuda.graph(graph):
        update()

    def run() -> object:
        for indices in shuffle_batches(job):
            rows[: len(indices)] = indices
            graph.replay()
        return update  # its closure keeps the graph's tensors alive

    return run
