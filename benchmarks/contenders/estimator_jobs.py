"""Jobs for any class with `BernoulliRBM`'s interface."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

from jobs import LEARNING_RATE, Job, Work


def build_estimator(estimator_class: type, job: Job, rate: float = LEARNING_RATE, epochs: int | None = None) -> Any:
    return estimator_class(
        job.hidden, learning_rate=rate, batch_size=job.batch, n_iter=epochs or job.steps, random_state=0
    )


def training(estimator_class: type, job: Job) -> Work:
    rows = job.make_rows()
    return lambda: build_estimator(estimator_class, job).fit(rows)


def repeat_method(method: str, estimator_class: type, job: Job) -> Work:
    """`job.steps` calls of a fitted estimator's method."""
    rows = job.make_rows()
    call = getattr(build_estimator(estimator_class, job, epochs=1).fit(rows[:100]), method)
    return job.repeat_call(partial(call, rows))


def sparse_training(estimator_class: type, job: Job) -> Work:
    return partial(build_estimator(estimator_class, job).fit, job.make_sparse_rows())


def sparse_transform(estimator_class: type, job: Job) -> Work:
    rows = job.make_sparse_rows()
    return partial(build_estimator(estimator_class, job).fit(rows[:1000]).transform, rows)


def finetuning(make_network: Callable[[Job, int], Any], job: Job) -> Work:
    return partial(make_network(job, job.steps).fit, job.make_rows(), job.make_labels())


def predict(make_network: Callable[[Job, int], Any], job: Job) -> Work:
    training_job, rows = dataclasses.replace(job, rows=200), job.make_rows()
    network = make_network(job, 1).fit(training_job.make_rows(), training_job.make_labels())
    return job.repeat_call(partial(network.predict, rows))
