"""Figures for reports and notebooks. Each function returns a matplotlib `Figure`, and none needs a display."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hsrbm_jax.runs.plot_layout import (
    create_panels,
    draw_heatmap,
    draw_mosaic,
    get_figure,
    set_tick_labels,
    tile_images,
)
from hsrbm_jax.runs.sample_plots import plot_projection as plot_projection
from hsrbm_jax.runs.sample_plots import plot_sample_moments as plot_sample_moments
from hsrbm_jax.runs.sample_plots import plot_sample_projection as plot_sample_projection
from hsrbm_jax.runs.sequence_plots import plot_contacts as plot_contacts
from hsrbm_jax.runs.sequence_plots import plot_logos as plot_logos
from hsrbm_jax.runs.sequence_plots import plot_nearest_distances as plot_nearest_distances
from hsrbm_jax.sparsity.grouping import compute_cosines

_MAX_TILES = 200


def sort_by_group(groups: ArrayLike) -> np.ndarray:
    """Returns the unit indices sorted by group, in descending order of group size."""
    group_ids = np.asarray(groups)
    return np.lexsort((group_ids, -np.bincount(group_ids)[group_ids]))


def plot_filters(
    weights: ArrayLike,
    image_shape: Sequence[int] | None = None,
    groups: ArrayLike | None = None,
    names: Sequence[str] | None = None,
    columns: int | None = None,
    axes: Axes | None = None,
) -> Figure:
    """Plots up to 200 filters, each scaled by its maximum magnitude. Positive weights are red, negative ones blue.

    Args:
        weights: The weight matrix, of shape (visible, hidden), or a convolution's kernel, which sets `image_shape`.
        image_shape: The (height, width) or (height, width, channels) of a filter. None draws a heat map.
        groups: The group index of each hidden unit. If given, units are sorted and labelled by group.
        names: The feature names, for the x axis of a heat map.
        columns: The number of images per row. By default the grid is about twice as wide as high.
        axes: The axes to draw on. By default a new figure is created.

    Returns:
        A figure with one tile, or one heat map row, per hidden unit.
    """
    *filter_shape, filter_count = np.shape(weights)
    filters = np.asarray(weights).reshape(-1, filter_count).T
    if len(filter_shape) == 3:
        height, width, channels = filter_shape
        image_shape, names = {1: (height, width), 3: filter_shape}.get(channels) if height > 1 else None, None
    order = (np.arange(len(filters)) if groups is None else sort_by_group(groups))[:_MAX_TILES]
    filters = filters[order] / (np.abs(filters[order]).max(1, keepdims=True) + 1e-30)
    if image_shape is None:
        return draw_heatmap(filters, names, "hidden unit", axes, cmap="RdBu_r", vmin=-1, vmax=1)
    mosaic = tile_images((filters + 1) / 2, image_shape, columns)
    axes, columns = draw_mosaic(mosaic, "RdBu_r", axes), (mosaic.shape[1] + 1) // (image_shape[1] + 1)
    if groups is not None:
        group_ids = np.asarray(groups)[order]
        display_ids = np.r_[True, group_ids[1:] != group_ids[:-1]].cumsum()
        for index in np.flatnonzero(np.bincount(np.asarray(groups))[group_ids] > 1):
            corner = (index % columns * (image_shape[1] + 1) - 0.5, index // columns * (image_shape[0] + 1) - 0.5)
            box = {"facecolor": "white", "pad": 1, "linewidth": 0}
            axes.text(*corner, str(display_ids[index]), va="top", size=7 if columns > 10 else 11, bbox=box)
    return get_figure(axes)


def plot_cases(examples: ArrayLike, image_shape: Sequence[int] | None = None, columns: int | None = None) -> Figure:
    """Plots up to 200 examples on a common colour scale.

    Args:
        examples: The data, of shape (rows, features).
        image_shape: The (height, width) or (height, width, channels) of a row. None draws a heat map.
        columns: The number of images per row. By default the grid is about twice as wide as high.

    Returns:
        A figure with one tile, or one heat map row, per example.
    """
    values = np.asarray(examples, float)[:_MAX_TILES]
    if image_shape is None:
        return draw_heatmap(values, None, "example", cmap="viridis")
    low, high = np.nanquantile(values, (0.002, 0.998))
    return get_figure(draw_mosaic(tile_images((values - low) / (high - low + 1e-30), image_shape, columns), "gray"))


def plot_history(histories: Mapping[str, Mapping[str, ArrayLike]]) -> Figure:
    """Plots training metrics against the epoch, with consecutive phases on one axis.

    Args:
        histories: For each phase name, a mapping from metric names to one value per epoch.

    Returns:
        A figure with a panel for each of `reconstruction_error`, `mean_activation`, `similarity`, `swap_rate`,
        `loss` and `validation_error` that a phase recorded.
    """
    metric_names = ("reconstruction_error", "mean_activation", "similarity", "swap_rate", "loss", "validation_error")
    names = [name for name in metric_names if any(name in history for history in histories.values())]
    figure, axes = create_panels(len(names))
    for name, panel in zip(names, axes):
        start = 1
        for index, (phase, history) in enumerate(histories.items()):
            if name in history:
                values = np.asarray(history[name])
                panel.plot(
                    start + np.arange(len(values)),
                    values,
                    f"C{index % 10}",
                    marker="." if len(values) < 30 else "",
                    label=phase,
                )
                start += len(values)
        panel.set(xlabel="epoch", ylabel=name.replace("_", " "))
        set_tick_labels(panel.xaxis, None)
        if name in (names[0], "loss"):
            panel.legend(frameon=False, fontsize="small")
    return figure


def plot_widths(histories: Mapping[str, Mapping[str, ArrayLike]]) -> Figure:
    """Plots each layer's width and validation score against the epoch, for a training with `adapt_width`.

    Args:
        histories: For each phase name, such as "layer 1 round 2", a mapping from metric names to one value per epoch.
            Phases without `width` are omitted, and so is a `validation_score` of NaN.

    Returns:
        A figure with a panel for each of the two metrics, and a line for each layer.
    """
    layers: dict[str, list[Mapping[str, ArrayLike]]] = {}
    for phase, history in histories.items():
        if "width" in history:
            layers.setdefault(" ".join(phase.split()[:2]), []).append(history)
    figure, (left, right) = create_panels(2)
    for name, phases in layers.items():
        widths, scores = (np.concatenate([phase[key] for phase in phases]) for key in ("width", "validation_score"))
        epochs, is_scored = 1 + np.arange(len(widths)), np.isfinite(scores)
        left.step(epochs, widths, where="mid", alpha=0.7, label=f"{name}: {widths[-1]:.0f} units")
        right.plot(epochs[is_scored], scores[is_scored], marker="o")
    left.set(xlabel="epoch", ylabel="width", ylim=(0, None))
    right.set(xlabel="epoch", ylabel="validation score", xlim=left.get_xlim())
    for panel in (left, right):
        set_tick_labels(panel.xaxis, None)
    left.legend(frameon=False, fontsize="small")
    return figure


def plot_cosines(weights: ArrayLike, groups: ArrayLike | None = None) -> Figure:
    """Plots the cosine similarities between filters.

    Args:
        weights: The weight matrix, of shape (visible, hidden), or a convolution's kernel.
        groups: The group index of each hidden unit. If given, the matrix is sorted by group.

    Returns:
        A figure with the cosine matrix and a histogram of each filter's maximum cosine with another filter.
    """
    matrix = np.array(compute_cosines(np.asarray(weights)))  # type: ignore[arg-type]
    order = np.arange(len(matrix)) if groups is None else sort_by_group(groups)
    figure, (left, right) = create_panels(2, height=3.4)
    figure.colorbar(left.imshow(matrix[np.ix_(order, order)], "RdBu_r", vmin=-1, vmax=1), label="cosine")
    left.set(xlabel="hidden unit", ylabel="hidden unit")
    set_tick_labels(left.xaxis, None)
    set_tick_labels(left.yaxis, None)
    np.fill_diagonal(matrix, -1)
    right.hist(matrix.max(1).clip(0), 40, range=(0, 1))
    right.set(xlabel="cosine with the nearest other feature", ylabel="units")
    return figure


def plot_activity(activities: ArrayLike) -> Figure:
    """Plots the distribution of hidden activations.

    Args:
        activities: The hidden activations, of shape (rows, hidden).

    Returns:
        A figure with the sorted mean activation of each unit and a histogram of all activations.
    """
    values = np.asarray(activities)
    figure, (left, right) = create_panels(2)
    left.stairs(np.sort(values.mean(0))[::-1], fill=True)
    left.set(xlabel="hidden unit, sorted", ylabel="mean activation")
    right.hist(values.ravel(), 40, range=(min(values.min(), 0), max(values.max(), 1)), log=True)
    right.set(xlabel="activation", ylabel="count")
    return figure


def plot_confusion(counts: ArrayLike, names: Sequence[str]) -> Figure:
    """Plots a confusion matrix.

    Args:
        counts: The number of examples for each true class (row) and predicted class (column).
        names: The class names.

    Returns:
        A figure of the matrix, annotated with the counts if there are at most 15 classes.
    """
    values = np.asarray(counts)
    figure, (axes,) = create_panels(1, 5.5, 5)
    axes.imshow(np.sqrt(values), "Blues")
    axes.set(xlabel="predicted", ylabel="true")
    set_tick_labels(axes.xaxis, names, rotation=30, ha="right")
    set_tick_labels(axes.yaxis, names)
    for row, column in np.argwhere(values).tolist() if len(names) <= 15 else ():
        color = "white" if values[row, column] > values.max() / 3 else "black"
        axes.text(column, row, values[row, column], ha="center", va="center", size=8, color=color)
    return figure


def plot_predictions(targets: ArrayLike, predictions: ArrayLike) -> Figure:
    """Plots the predictions of a regression against its targets.

    Args:
        targets: The true values.
        predictions: The predicted values, of the same shape.

    Returns:
        A figure with a scatter plot and the identity line.
    """
    figure, (axes,) = create_panels(1, 4.5, 4)
    axes.scatter(np.asarray(targets), np.asarray(predictions), s=8)
    axes.plot(*[[np.nanmin(targets), np.nanmax(targets)]] * 2, color="0.5")
    axes.set(xlabel="true", ylabel="predicted")
    return figure


def plot_pruning(selection: Any) -> Figure:
    """Plots the unit scores and the error curves of a pruning result.

    Args:
        selection: The `Selection` that `prune` returns.

    Returns:
        A figure with the sorted scores, and a panel for each curve that `selection` has (reconstruction error,
        MDF, validation error) against the number of removed units.
    """
    count = len(selection.order)
    curves = [
        ("reconstruction error", np.arange(count + 1), selection.errors),
        ("MDF", np.arange(count + 1), selection.mdf),
    ]
    curves.append(("validation error", selection.sizes, selection.validation_errors))
    curves = [curve for curve in curves if curve[2] is not None]
    figure, (first, *others) = create_panels(1 + len(curves))
    first.plot(np.asarray(selection.scores)[np.asarray(selection.order)])
    first.axvline(kept := int(selection.kept.sum()), color="C3", linestyle="--", label=f"{kept} kept")
    first.set(xlabel="unit, best first", ylabel="score")
    first.legend(frameon=False)
    for (name, sizes, values), panel in zip(curves, others):
        panel.plot(count - np.asarray(sizes), np.asarray(values))
        panel.axvline(count - kept, color="C3", linestyle="--")
        panel.set(xlabel="units removed", ylabel=name)
    return figure


def plot_series(
    series: Mapping[str, tuple[ArrayLike, ArrayLike, ArrayLike | None]],
    x_title: str,
    y_title: str,
    axes: Axes | None = None,
    joined: bool = True,
) -> Figure:
    """Plots series with error bars. The x axis is logarithmic if x is positive and spans a factor of 30 or more.

    Args:
        series: For each name, a tuple (x, y, error), where error may be None.
        x_title: The label of the x axis.
        y_title: The label of the y axis.
        axes: The axes to draw on. By default a new figure is created.
        joined: Whether to connect the points of a series with a line.

    Returns:
        The figure that contains the axes.
    """
    axes = axes or create_panels(1, 5.5, 3.8)[1][0]
    for name, (x, y, error) in series.items():
        axes.errorbar(
            np.asarray(x),
            np.asarray(y),
            error,
            marker="o" if np.size(x) < 40 or not joined else "",
            linestyle="-" if joined else "",
            markersize=4,
            capsize=2,
            label=name,
        )  # type: ignore[arg-type]
    all_x = np.concatenate([np.asarray(x) for x, _, _ in series.values()])
    if all_x.dtype.kind in "if" and all_x.min() > 0 and all_x.max() >= 30 * all_x.min():
        axes.set_xscale("log")
    axes.set(xlabel=x_title, ylabel=y_title)
    if 1 < len(series) <= 12:
        axes.legend(frameon=False, fontsize="small")
    return get_figure(axes)
