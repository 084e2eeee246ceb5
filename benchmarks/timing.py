"""Shared by the benchmarks: flag parsing, data, timing, and scikit-learn's algorithm as a `Stage`."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

import hsrbm_jax as hs

BATCH_SIZE = 100
LEARNING_RATE = 0.01


def parse_flags(description: str | None, **defaults: Any) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    for name, default in {"data": "mnist", **defaults}.items():
        parser.add_argument(f"--{name}", default=default, type=type(default))
    return parser.parse_args()


def read_images(source: str) -> np.ndarray:
    """The training images as float32 in [0, 1]."""
    return hs.read_data(source).inputs / np.float32(255)


def measure_seconds(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - started


def build_sklearn_stage(epochs: int, rate: Any = LEARNING_RATE) -> hs.Stage:
    """The algorithm of `BernoulliRBM`: uncentred PCD-1 with SGD at a constant rate."""
    optimizer = hs.Optimizer(rate, optax.sgd, schedule=hs.SCHEDULES["constant"])
    return hs.Stage(optimizer=optimizer, sampler=hs.PCD(), epochs=epochs, centred=False)
