"""This library's binaries, each in a new process. The first run fills the compilation cache."""

import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from typing import Any

import numpy as np
from jobs import LEARNING_RATE, Job, Work


def wait_for_result(result: Any) -> Any:
    return result


def build_command(job: Job, arguments: list[str], setup: list[str] | None = None) -> Work:
    """Runs Python in a new directory for each call. Its parent contains `rows.npy` and the output of `setup`."""
    directory = tempfile.TemporaryDirectory()
    np.save(f"{directory.name}/rows.npy", job.make_rows())
    np.savez(f"{directory.name}/labelled.npz", x=job.make_rows().astype(np.uint8), y=job.make_labels())

    def run(arguments: list[str]) -> resource.struct_rusage:
        environment = os.environ | {"XDG_CACHE_HOME": directory.name, "JAX_ENABLE_COMPILATION_CACHE": "true"}
        working_directory = tempfile.mkdtemp(dir=directory.name)
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=working_directory, env=environment, stdout=sys.stderr
        )
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage

    if setup:
        run(setup)
    return partial(run, arguments)


def _build_arguments(line: str) -> list[str]:
    return ["-m", "hsrbm_jax.experiments.cli", *line.split(), "--noprogress"]


def _format_training_flags(job: Job, epochs: int) -> str:
    return (
        f"--data=../rows.npy --hidden={job.hidden} --epochs={epochs} --batch_size={job.batch} --penalty=none "
        f"--sampler=pcd --optimizer=sgd --learning_rate={LEARNING_RATE} --momentum=0 --weight_decay=0 --nocentred"
    )


def _build_run_command(job: Job, line: str, extra_flags: str = "") -> Work:
    return build_command(
        job,
        _build_arguments(line),
        _build_arguments(f"train {_format_training_flags(job, 1)} --noreport --out=../run {extra_flags}"),
    )


def train_command(job: Job) -> Work:
    return build_command(job, _build_arguments(f"train {_format_training_flags(job, job.steps)} --noreport"))


def sweep_command(job: Job) -> Work:
    rates = ",".join(map(str, job.list_learning_rates()))
    return build_command(
        job, _build_arguments(f"sweep {_format_training_flags(job, job.steps)} --grid=learning_rate={rates}")
    )


def transform_command(job: Job) -> Work:
    return _build_run_command(job, "transform --run=../run --data=../rows.npy --out=features.npy")


def sample_command(job: Job) -> Work:
    """Half of the sweeps anneal the chains from the independent model."""
    return _build_run_command(job, f"sample --run=../run --count={job.rows} --steps={job.steps // 2} --out=samples.npy")


def prune_command(job: Job) -> Work:
    return _build_run_command(job, "prune --run=../run --method=mdt --out=pruned", "--data=../labelled.npz")
