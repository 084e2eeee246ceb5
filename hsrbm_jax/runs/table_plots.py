"""Figures of a table's columns, for its report."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hsrbm_jax.numerics import ceil_divide
from hsrbm_jax.runs.plot_layout import draw_heatmap
from hsrbm_jax.runs.sample_plots import DATA_COLOR, SAMPLE_COLOR

type _Cells = Float[np.ndarray, "rows"]

_PANELS_PER_ROW = 4
_MAX_BARS = 10
_BIN_COUNT = 25
_MAX_GRID_STEPS = 1000
_TAIL_QUANTILE = 0.005
_MAX_LABEL_LENGTH, _MAX_TITLE_LENGTH = 14, 28


def _shorten(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def _draw_bars(panel: Axes, data: _Cells, samples: _Cells, names: Sequence[str] | None) -> None:
    """The fractions of the most frequent values, and of all others together."""
    values, counts = np.unique(data, return_counts=True)
    values = values[np.sort(np.argsort(-counts, kind="stable")[: _MAX_BARS - (len(values) > _MAX_BARS)])]
    labels = [_shorten(names[int(value)] if names else f"{value:.6g}", _MAX_LABEL_LENGTH) for value in values]
    has_others = not np.isin(np.concatenate([data, samples]), values).all()
    for cells, color, offset in ((data, DATA_COLOR, -0.2), (samples, SAMPLE_COLOR, 0.2)):
        fractions = list((cells[:, None] == values[None]).mean(0))
        fractions += [1 - sum(fractions)] * has_others
        panel.barh(np.arange(len(fractions)) + offset, fractions, 0.4, color=color)
    panel.set_yticks(range(len(labels) + has_others), labels + ["(others)"] * has_others, parse_math=False)
    panel.invert_yaxis()


def _draw_histograms(panel: Axes, data: _Cells, samples: _Cells) -> None:
    """The end bins include the tails, which would otherwise compress the other bins."""
    low, high = np.quantile(data, (_TAIL_QUANTILE, 1 - _TAIL_QUANTILE), method="nearest")
    low, high = (low, high) if high > low else (data.min(), data.max())
    edges = np.linspace(low, high, _BIN_COUNT + 1)
    resolution = np.diff(np.unique(data)).min()
    # Of rounded numbers, each bin must hold equally many possible values.
    if high - low < _MAX_GRID_STEPS * resolution:
        step = resolution * np.ceil(((high - low) / resolution + 1) / _BIN_COUNT)
        edges = np.arange(low - resolution / 2, high + step, step)
    data_fractions, sample_fractions = (np.histogram(v.clip(low, high), edges)[0] / len(v) for v in (data, samples))
    panel.stairs(data_fractions, edges, color=DATA_COLOR, fill=True)
    panel.stairs(sample_fractions, edges, color=SAMPLE_COLOR, linewidth=1.5)
    panel.locator_params(nbins=4)


def plot_columns(
    samples: Float[np.ndarray, "samples columns"],
    data: Float[np.ndarray, "rows columns"],
    titles: Sequence[str],
    categories: Sequence[Sequence[str] | None],
    is_categorical: Sequence[bool],
) -> Figure:
    """A panel for each of `titles`, with the distribution of that column's known values in `data` and in `samples`."""
    row_count = ceil_divide(len(titles), _PANELS_PER_ROW)
    figure = Figure(figsize=(2.5 * min(len(titles), _PANELS_PER_ROW), 2.0 * row_count), layout="constrained")
    for index, title in enumerate(titles):
        panel = figure.add_subplot(row_count, min(len(titles), _PANELS_PER_ROW), index + 1)
        panel.spines[["top", "right"]].set_visible(False)
        panel.set_title(_shorten(title, _MAX_TITLE_LENGTH), size=9, parse_math=False)
        panel.tick_params(labelsize=7)
        if not len(known := data[~np.isnan(data[:, index]), index]):
            continue
        distinct = np.unique(np.concatenate([known, samples[:, index]]))
        if is_categorical[index] or len(distinct) <= _MAX_BARS or known.min() == known.max():
            _draw_bars(panel, known, samples[:, index], categories[index])
        else:
            _draw_histograms(panel, known, samples[:, index])
    return figure


def plot_column_strengths(strengths: Float[np.ndarray, "units columns"], names: Sequence[str]) -> Figure:
    """A heat map of non-negative `strengths`, with a row for each hidden unit."""
    figure = draw_heatmap(strengths, names, "hidden unit", cmap="Blues", vmin=0)
    figure.axes[0].set(xlabel="column")
    return figure
