"""Fine-tuning in PyTorch, which the PyTorch-based peers do not provide."""

from typing import Any

import torch
from jobs import CLASS_COUNT, LEARNING_RATE, TOP_LAYER_SIZE, Job, Work

torch.set_float32_matmul_precision("high")  # TF32 on a GPU, as JAX has by default


def wait_for_result(result: Any) -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def make_tensor(job: Job) -> torch.Tensor:
    return torch.from_numpy(job.make_rows()).to(job.device)


def shuffle_batches(job: Job) -> list[torch.Tensor]:
    return [rows for _ in range(job.steps) for rows in torch.randperm(job.rows, device=job.device).split(job.batch)]


def finetuning(job: Job) -> Work:
    data, labels = make_tensor(job), torch.from_numpy(job.make_labels()).to(job.device)
    linear, sigmoid = torch.nn.Linear, torch.nn.Sigmoid()
    layers = (
        linear(job.visible, job.hidden),
        sigmoid,
        linear(job.hidden, TOP_LAYER_SIZE),
        sigmoid,
        linear(TOP_LAYER_SIZE, CLASS_COUNT),
    )
    network = torch.nn.Sequential(*layers).to(job.device)
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE, fused=True)

    def run() -> None:
        for rows in shuffle_batches(job):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(data[rows]), labels[rows]).backward()
            optimizer.step()

    return run
