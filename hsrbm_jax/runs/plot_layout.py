"""Panels, image grids and axis labels that the plots share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hsrbm_jax.numerics import ceil_divide

_MAX_LABELLED_TICKS = 30


def create_panels(count: int = 1, width: float = 4.2, height: float = 3.0) -> tuple[Figure, list[Axes]]:
    """Creates a figure with `count` panels, at most three per row."""
    columns, rows = min(count, 3), ceil_divide(count, 3)
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def get_figure(axes: Axes) -> Figure:
    return axes.figure  # type: ignore[return-value]


def tile_images(images: np.ndarray, shape: Sequence[int], columns: int | None = None) -> np.ndarray:
    """Arranges flattened images with values in [0, 1] in a grid, with NaN between the tiles."""
    columns = columns or min(len(images), math.ceil(math.sqrt(2 * len(images))))
    rows, (height, width, *channels) = ceil_divide(len(images), columns), shape
    mosaic = np.full((rows * columns, height + 1, width + 1, *channels), np.nan)
    mosaic[: len(images), :height, :width] = np.clip(images, 0, 1).reshape(-1, *shape)
    mosaic = mosaic.reshape(rows, columns, *mosaic.shape[1:]).swapaxes(1, 2)
    return mosaic.reshape(rows * (height + 1), columns * (width + 1), *channels)[:-1, :-1]


def draw_mosaic(mosaic: np.ndarray, colormap: str, axes: Axes | None = None) -> Axes:
    axes = axes or Figure(figsize=(9, min(9 * mosaic.shape[0] / mosaic.shape[1], 7))).add_axes((0, 0, 1, 1))
    axes.imshow(
        np.nan_to_num(mosaic, nan=1) if mosaic.ndim == 3 else mosaic, colormap, vmin=0, vmax=1, interpolation="nearest"
    )
    axes.set_axis_off()
    return axes


def set_tick_labels(axis: Any, names: Sequence[str] | None, **style: Any) -> None:
    if names and len(names) <= _MAX_LABELLED_TICKS:
        axis.set_ticks(range(len(names)), [name[:24] for name in names], parse_math=False, **style)
    else:
        axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def draw_heatmap(
    values: np.ndarray, names: Sequence[str] | None, row_title: str, axes: Axes | None = None, **style: Any
) -> Figure:
    axes = axes or create_panels(1, 9, 3.6)[1][0]
    figure = get_figure(axes)
    figure.colorbar(axes.imshow(values, aspect="auto", interpolation="nearest", **style))
    axes.set(xlabel="feature", ylabel=row_title)
    set_tick_labels(axes.xaxis, names, rotation=30, ha="right")
    set_tick_labels(axes.yaxis, None)
    return figure
