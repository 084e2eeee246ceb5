"""Figures of a model of sequences. `plots` exports them."""

import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from jaxtyping import ArrayLike, Float, Int
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.textpath import TextPath

from hsrbm_jax.numerics import ceil_divide
from hsrbm_jax.runs.plot_layout import create_panels

MAX_LOGO_UNITS, MAX_LOGO_SITES = 200, 32
MIN_CONTACT_SEPARATION = 5
_MIN_LETTER_HEIGHT = 0.1
# In widths of a letter: the height of a logo's highest stack, the distance between logos, and the margin on their left.
_STACK_HEIGHT, _ROW_HEIGHT, _MARGIN = 2.2, 6.0, 3.5
_RESIDUE_COLORS = {"KRH": "C0", "DE": "C3", "STNQ": "C4", "FWY": "C1", "AVILM": "0.1", "C": "C2", "GP": "C5"}
_NUCLEOTIDE_COLORS = {"A": "C2", "C": "C0", "G": "C1", "TU": "C3"}


@functools.lru_cache(4096)
def _build_glyph(text: str, weight: str) -> Path:
    """The outline of `text`, stretched to the unit square."""
    path = TextPath(
        (0, 0), text.replace("$", r"\$").strip() or "_", 1, FontProperties(family="monospace", weight=weight)
    )
    vertices = np.asarray(path.vertices)
    outline = vertices[np.asarray(path.codes) != Path.CLOSEPOLY]
    return Path((vertices - outline.min(0)) / np.ptp(outline, axis=0), path.codes)


def _place_text(text: str, x: float, y: float, width: float, height: float, weight: str = "normal") -> Path:
    """A path, since thousands of text artists would take seconds to draw."""
    glyph = _build_glyph(text, weight)
    return Path(np.asarray(glyph.vertices) * (width, height) + (x, y), glyph.codes)


def _stack_letters(heights: Float[np.ndarray, "symbols"]) -> Iterator[tuple[int, float, float]]:
    """The symbol index, lower edge and height of each visible letter. The largest are farthest from the axis."""
    for sign in (1, -1):
        edge = 0.0
        for index in np.argsort(sign * heights):
            if (height := sign * heights[index]) > _MIN_LETTER_HEIGHT:
                yield index, edge if sign > 0 else -edge - height, height
                edge += height


def plot_logos(weights: ArrayLike, symbols: Sequence[str]) -> Figure:
    """Plots each unit's weights as a sequence logo, for up to 200 units by decreasing norm.

    Args:
        weights: A (sites × symbols, units) matrix, usually in the zero-sum gauge.
        symbols: The alphabet.

    Returns:
        A figure in which a letter's height is its weight, relative to the unit's highest stack. Each logo has the
        unit's index from 0 and its 32 strongest sites, numbered from 1.
    """
    filters = np.asarray(weights, float).T.reshape(np.shape(weights)[1], -1, len(symbols))
    site_norms = np.linalg.norm(filters, axis=2)
    units = np.argsort(-np.linalg.norm(site_norms, axis=1), kind="stable")[:MAX_LOGO_UNITS]
    palette = _NUCLEOTIDE_COLORS if set(symbols) <= set("ACGTU-") else _RESIDUE_COLORS
    colors = [next((color for group, color in palette.items() if symbol in group), "0.6") for symbol in symbols]
    column_width, shapes = _MARGIN + min(filters.shape[1], MAX_LOGO_SITES), []
    for rank, unit in enumerate(units):
        left, baseline = rank % 2 * column_width + _MARGIN, -(rank // 2) * _ROW_HEIGHT
        label_width = 0.6 * len(str(unit))
        shapes.append((_place_text(str(unit), left - 0.5 - label_width, baseline - 0.4, label_width, 0.8), "0.1"))
        sites = np.sort(np.argsort(-site_norms[unit], kind="stable")[:MAX_LOGO_SITES])
        max_stack = max(np.maximum(sign * filters[unit], 0).sum(1).max() for sign in (1, -1)) or 1
        for x, site in enumerate(sites):
            for index, bottom, height in _stack_letters(filters[unit, site] * _STACK_HEIGHT / max_stack):
                letter = _place_text(symbols[index], left + x, baseline + bottom, 0.9, height, "bold")
                shapes.append((letter, colors[index]))
            width, y = min(0.36 * len(number := str(site + 1)), 0.86), baseline - _STACK_HEIGHT - 0.75
            shapes.append((_place_text(number, left + x + 0.45 - width / 2, y, width, 0.52), "0.35"))
    height = ceil_divide(len(units), 2) * _ROW_HEIGHT
    inches_per_letter = min(10 / (2 * column_width), 0.3)
    figure = Figure(figsize=(2 * column_width * inches_per_letter, height * inches_per_letter))
    axes, (paths, face_colors) = figure.add_axes((0, 0, 1, 1)), zip(*shapes)
    axes.add_collection(PathCollection(paths, facecolors=face_colors, linewidths=0), autolim=False)
    axes.set(xlim=(0, 2 * column_width), ylim=(_STACK_HEIGHT + 0.3 - height, _STACK_HEIGHT + 0.3))
    axes.set_axis_off()
    return figure


def plot_contacts(scores: ArrayLike) -> Figure:
    """Plots a contact map.

    Args:
        scores: A symmetric (sites, sites) matrix, as from `sequences.compute_contact_scores`.

    Returns:
        A figure with the scores below the diagonal and, above it, as many of the highest pairs as there are sites,
        among those at least 5 sites apart. Sites are numbered from 1.
    """
    scores = np.asarray(scores)
    site_count, (figure, (panel,)) = len(scores), create_panels(1, 6.6, 5.6)
    first, second = np.triu_indices(site_count, MIN_CONTACT_SEPARATION)
    top = np.argsort(-scores[first, second])[:site_count]
    lower_triangle, edge = np.where(np.tri(site_count, k=-1), scores, np.nan), site_count + 0.5
    limits: dict = {"vmin": 0, "vmax": scores[first, second].max(initial=0) or None}
    image = panel.imshow(lower_triangle, "Blues", extent=(0.5, edge, edge, 0.5), interpolation="nearest", **limits)
    panel.scatter(second[top] + 1, first[top] + 1, max((250 / site_count) ** 2, 4), "C3", linewidths=0)
    panel.axline((1, 1), slope=1, color="0.7", linewidth=0.8)
    figure.colorbar(image, label="score", shrink=0.8)
    panel.set(xlabel="site", ylabel="site")
    return figure


def plot_nearest_distances(distances: Mapping[str, Int[np.ndarray, "sequences"]]) -> Figure:
    """Plots histograms of the distance to the nearest training sequence.

    Args:
        distances: For each name, the result of `sequences.compute_nearest_distances`.

    Returns:
        A figure with one panel.
    """
    figure, (panel,) = create_panels(1, 6.6)
    for (name, values), color in zip(distances.items(), ("C3", "0.4", "C0")):
        fractions = np.bincount(values) / len(values)
        panel.stairs(fractions, np.arange(len(fractions) + 1) - 0.5, color=color, label=name, linewidth=1.5)
    panel.set(xlabel="sites that differ from the nearest training sequence", ylabel="fraction of sequences")
    panel.legend(frameon=False)
    return figure
