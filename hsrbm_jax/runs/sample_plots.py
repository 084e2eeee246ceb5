"""Figures that compare generated rows with the data. `plots` exports them."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import ArrayLike, Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hsrbm_jax.evaluation.samples import check_sample_arguments, compute_pair_covariances
from hsrbm_jax.host import choose_row_indices
from hsrbm_jax.runs.plot_layout import create_panels

type _Points = Float[np.ndarray, "2 rows"]

_MAX_COVARIANCE_COLUMNS = 256
_MAX_SCATTERED_ROWS = 2000
_HISTOGRAM_BIN_COUNT = 30
_COMPONENT_LABELS = ("first component", "second component")
DATA_COLOR, SAMPLE_COLOR = "0.7", "C3"


def _project_on_components(data: ArrayLike, *others: ArrayLike) -> list[_Points]:
    """The coordinates of `data` and of each of `others` on the first two principal components of `data`."""
    from sklearn.utils.extmath import randomized_svd

    values = np.asarray(data, float)
    mean = values.mean(0)
    components = np.resize(randomized_svd(values - mean, 2, random_state=0)[2], (2, len(mean)))
    return [components @ (np.asarray(rows) - mean).T for rows in (values, *others)]


def _draw_projection(panel: Axes, data_points: _Points, points: _Points, name: str) -> None:
    for label, color, (x, y) in (("data", DATA_COLOR, data_points), (name, SAMPLE_COLOR, points)):
        panel.scatter(x, y, s=6, color=color, label=label, linewidths=0)
    panel.set(xlabel=_COMPONENT_LABELS[0], ylabel=_COMPONENT_LABELS[1])
    panel.legend(frameon=False, markerscale=2, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)


def plot_projection(data: ArrayLike, others: Mapping[str, ArrayLike]) -> Figure:
    """Plots sets of rows together with the data, on the data's first two principal components.

    Args:
        data: The reference data, of shape (rows, features).
        others: For each name, rows with the same features, such as samples or reconstructions.

    Returns:
        A figure with a scatter plot for each entry of `others`.
    """
    data_points, *other_points = _project_on_components(data, *others.values())
    figure, axes = create_panels(len(others), height=3.6)
    for name, points, panel in zip(others, other_points, axes):
        _draw_projection(panel, data_points, points, name)
    return figure


def plot_sample_projection(samples: ArrayLike, data: ArrayLike) -> Figure:
    """Plots samples and data on the data's first two principal components, with their marginal distributions.

    Args:
        samples: The generated rows, of shape (samples, columns).
        data: The reference rows, of shape (rows, columns), on the same scale.

    Returns:
        A figure with a scatter plot of equally many rows of each set, at most 2,000, and for each component the
        histograms of all rows, which show the weight of each cluster.

    Raises:
        InputError: If `samples` and `data` are not finite matrices with equal column counts and at least two rows.
    """
    samples, data = np.asarray(samples), np.asarray(data)
    check_sample_arguments(samples, data)
    projections = _project_on_components(data, samples)
    figure, (scatter_panel, *histogram_panels) = create_panels(3, 3.3, 3.2)
    row_count = min(len(samples), len(data), _MAX_SCATTERED_ROWS)
    data_points, sample_points = (points[:, choose_row_indices(points.shape[1], row_count)] for points in projections)
    _draw_projection(scatter_panel, data_points, sample_points, "samples")
    for panel, label, *coordinates in zip(histogram_panels, _COMPONENT_LABELS, *projections):
        edges = np.histogram_bin_edges(np.concatenate(coordinates), _HISTOGRAM_BIN_COUNT)
        data_fractions, sample_fractions = (np.histogram(values, edges)[0] / len(values) for values in coordinates)
        panel.stairs(data_fractions, edges, color=DATA_COLOR, fill=True)
        panel.stairs(sample_fractions, edges, color=SAMPLE_COLOR, linewidth=1.5)
        panel.set(xlabel=label, ylabel="fraction of rows")
    return figure


def plot_sample_moments(samples: ArrayLike, data: ArrayLike, *, categories: int = 1) -> Figure:
    """Plots the samples' means and pairwise covariances against the data's.

    Args:
        samples: The generated rows, of shape (samples, columns).
        data: The reference rows, of shape (rows, columns), on the same scale.
        categories: The number of consecutive columns of each one-hot site. Pairs within a site are excluded.

    Returns:
        A figure with two scatter plots and their identity lines: the means of all columns, and the covariances of
        the pairs among a fixed random subset of about 256 columns.

    Raises:
        InputError: If `samples` and `data` are not finite matrices with equal column counts and at least two rows,
            or if `categories` does not divide the column count.
    """
    samples, data = np.asarray(samples), np.asarray(data)
    check_sample_arguments(samples, data, categories)
    site_columns = np.arange(data.shape[1]).reshape(-1, categories)
    columns = site_columns[choose_row_indices(len(site_columns), max(_MAX_COVARIANCE_COLUMNS // categories, 2))].ravel()
    mean_name, pair_name = ("mean", "covariance") if categories == 1 else ("site frequency", "connected correlation")
    moments = {
        mean_name: [values.mean(0, dtype=float) for values in (data, samples)],
        pair_name: [compute_pair_covariances(values[:, columns], categories) for values in (data, samples)],
    }
    figure, panels = create_panels(2, height=3.8)
    for (name, (x, y)), panel in zip(moments.items(), panels):
        panel.plot(x, y, "o", color=SAMPLE_COLOR, markersize=4 if len(x) < 1000 else 1.5, markeredgewidth=0)
        if len(x):
            panel.plot(*[[min(x.min(), y.min()), max(x.max(), y.max())]] * 2, color="0.5", linewidth=1)
        panel.locator_params(nbins=5)
        panel.set(xlabel=f"{name} of the data", ylabel=f"{name} of the samples")
    return figure
