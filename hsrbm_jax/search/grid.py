"""Parses `--grid` into the points of a sweep."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from hsrbm_jax.errors import InputError
from hsrbm_jax.runs.config import Config, ReadingConfig
from hsrbm_jax.training.sweeps import Point, Range, grid, random_search

MAX_POINTS = 100_000
_LAYER_SETTINGS = ("hidden", "filter_size", "pool_size")
_UNSWEEPABLE_SETTINGS = {
    "data",
    "test_data",
    "validation_data",
    "weights",
    "for_layer",
    "image_shape",
    "column_types",
    *(field.name for field in dataclasses.fields(ReadingConfig)),
}


def _parse_axis(name: str, text: str) -> Range | list[Any]:
    if name in _UNSWEEPABLE_SETTINGS:
        raise InputError(f"a sweep cannot vary --{name}")
    if ":" not in text:
        # Commas separate values, so x separates the layers of one value: 500x200.
        return list(
            dict.fromkeys(
                Config.parse(name, part.replace("x", ",") if name in _LAYER_SETTINGS else part)
                for part in text.split(",")
            )
        )
    low, high, *scale = text.split(":")
    if Config.get_field_type(name) is not float or scale not in ([], ["log"]) or not (low and high):
        raise InputError(f"--grid={name}={text} must be a list, or for a float LOW:HIGH or LOW:HIGH:log")
    return Range(Config.parse(name, low), Config.parse(name, high), log=bool(scale))


def parse_points(config: Config, entries: Sequence[str], draws: int) -> list[Point]:
    """Every combination of the listed values, each with the same `draws` random values of the ranges."""
    pairs = [entry.partition("=")[::2] for entry in entries]
    if not pairs or not all(text for _, text in pairs):
        raise InputError("a sweep needs --grid=NAME=VALUES, such as --grid=learning_rate=0.01,0.03")
    axes = {name: _parse_axis(name, text) for name, text in pairs}
    if len(axes) < len(pairs):
        raise InputError("--grid names a setting twice")
    ranges = {name: axis for name, axis in axes.items() if isinstance(axis, Range)}
    lists = {name: axis for name, axis in axes.items() if not isinstance(axis, Range)}
    if (point_count := math.prod(map(len, lists.values())) * (draws if ranges else 1)) > MAX_POINTS:
        raise InputError(f"the grid has {point_count:,} points, more than the maximum of {MAX_POINTS:,}")
    range_samples = random_search(config.seed, draws, **ranges) if ranges else [{}]
    points = [
        {**{name: float(f"{value:.6g}") for name, value in draw.items()}, **combination}
        for draw in range_samples
        for combination in grid(**lists)
    ]
    for point in points:
        dataclasses.replace(config, **point).check()
    return points  # type: ignore[return-value]
