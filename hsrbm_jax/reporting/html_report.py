"""`report.html`: a self-contained page with a run's metrics and plots."""

import base64
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import numpy as np
from jax.tree_util import Partial
from matplotlib.figure import Figure

from hsrbm_jax.api import encode
from hsrbm_jax.batching import compute_batch_values, map_rows
from hsrbm_jax.cases import UNLABELLED, Cases
from hsrbm_jax.data.splits import Splits
from hsrbm_jax.models.column_encoding import ColumnEncoding
from hsrbm_jax.models.inference import reconstruct
from hsrbm_jax.models.pooling import limit_row_count
from hsrbm_jax.models.stack import Stack, decode
from hsrbm_jax.models.units import MaxPooled, States
from hsrbm_jax.reporting.convolution_sections import MAX_PLOTTED_MAPS, plot_feature_maps
from hsrbm_jax.reporting.table_sections import MAX_PLOTTED_COLUMNS, ColumnInputs, UnitSummary, plot_column_distributions
from hsrbm_jax.runs import plots
from hsrbm_jax.runs.sample_diagnostics import SampleComparison
from hsrbm_jax.runs.table_plots import plot_column_strengths
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.subsampling import subsample_rows

_MAX_PLOTTED_ROWS = 1000
_IMAGES_PER_ROW = 20
_IMAGE_SAMPLE_COUNT = 60
_MAX_CONFUSION_CLASSES = 50


class Section(NamedTuple):
    title: str
    caption: str
    figure: Figure
    units: Sequence[UnitSummary] = ()


def encode_png(figure: Figure, dpi: int = 100) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the font may lack glyphs of a column name
        figure.savefig(buffer, format="png", dpi=dpi)
    return buffer.getvalue()


def format_metric(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(format_metric, value))
    if not isinstance(value, float):
        return "undefined" if value is None else str(value)
    return f"{value:,.4g}" if abs(value) < 100 else f"{value:,.2f}"


def build_filter_section(model: TrainedModel, splits: Splits, names: Sequence[str]) -> Section:
    """The first layer's weights and, for a table, each unit's strongest columns."""
    schema, is_mixed = model.schema, isinstance(model.preprocessing, ColumnEncoding)
    caption = "Weights of up to 200 first-layer units: red is positive, blue negative. Numbers identify groups."
    units: Sequence[UnitSummary] = ()
    if is_mixed or (schema.columns and not schema.symbols and not schema.image_shape and not model.convolution):
        examples = subsample_rows(splits.train, _MAX_PLOTTED_ROWS)
        column_inputs = ColumnInputs(model, examples)
        activations = map_rows(model.encoder(0, pretrained=True), model.fill_examples(examples))
        units = column_inputs.summarize_units(names, np.asarray(activations).mean(0).tolist())
    if is_mixed:
        caption = (
            "The strength of each column for up to 200 first-layer units: the standard deviation, over training rows, "
            "of the input that the column gives to the unit."
        )
        return Section("Filters", caption, plot_column_strengths(column_inputs.strengths, names), units)
    groups = model.groups[0] if model.groups else None
    figure = plots.plot_filters(model.filters[0], schema.image_shape, groups, schema.columns)
    return Section("Filters", caption, figure, units)


def _reconstruct_stack(stack: Stack, visible: States) -> States:
    return reconstruct(stack[0], visible) if len(stack) == 1 else decode(stack, encode(stack, visible))


def _build_reconstruction_section(model: TrainedModel, examples: Cases) -> Section:
    visible = np.asarray(compute_batch_values(examples))
    reconstructions = np.asarray(map_rows(Partial(_reconstruct_stack, model.stack), examples))
    if (shape := model.schema.image_shape) is None:
        figure = plots.plot_projection(visible, {"reconstructions": reconstructions})
        return Section("Reconstructions", "On the data's principal components.", figure)
    indices = np.linspace(0, len(visible) - 1, _IMAGES_PER_ROW).astype(int)
    pairs = model.restore_inputs(np.concatenate([visible[indices], reconstructions[indices]]))
    figure = plots.plot_cases(pairs, shape, _IMAGES_PER_ROW)
    return Section("Reconstructions", "Examples (top) and their reconstructions (bottom).", figure)


def _build_sample_sections(
    model: TrainedModel, comparison: SampleComparison, names: Sequence[str]
) -> Iterator[Section]:
    samples, data, step_count = comparison.samples, comparison.data, comparison.step_count
    sampling = f"annealed from the independent model in {step_count} Gibbs sweeps, then run for {step_count} more"
    if model.sampler:
        sampling = f"started from independent units and stopped at random within {step_count} sweeps, as in training"
    if shape := model.schema.image_shape:
        images = model.restore_inputs(comparison.means[:_IMAGE_SAMPLE_COUNT])
        yield Section(
            "Samples", f"Visible means of chains {sampling}.", plots.plot_cases(images, shape, _IMAGES_PER_ROW)
        )
    if comparison.sample_cells is not None:
        yield Section(
            "Columns",
            f"The fraction of the known cells in {len(data):,} {comparison.split_name} rows (grey) and of "
            f"{len(samples):,} samples (red), for up to {MAX_PLOTTED_COLUMNS} columns. End bins include the tails.",
            plot_column_distributions(model, comparison, names),
        )
    scale = "on the scale of the visible units, where standardised columns have mean 0"
    if isinstance(model.preprocessing, ColumnEncoding):
        scale = "as standardised scores: a number's rank, or whether a category is the most frequent one"
    yield Section(
        "Sample moments" + ": site frequencies and connected correlations" * (comparison.categories > 1),
        f"{len(samples):,} chains, {sampling}, against {len(data):,} {comparison.split_name} rows, {scale}. "
        "A point is a column (left) or a pair of columns (right). "
        "Sampling noise scatters the points of even an exact model about the identity line.",
        plots.plot_sample_moments(samples, data, categories=comparison.categories),
    )
    yield Section(
        "Sample projection",
        "The same samples and rows, on the first two principal components of the rows. Grey values are "
        "randomly quantised to the states of the visible units.",
        plots.plot_sample_projection(samples, comparison.data_states),
    )


def build_model_sections(
    model: TrainedModel,
    splits: Splits,
    histories: Mapping[str, Any],
    comparison: SampleComparison | None,
    names: Sequence[str],
) -> Iterator[Section]:
    held_out = splits.test or splits.validation
    examples = subsample_rows(held_out or splits.train, limit_row_count(model.stack, _MAX_PLOTTED_ROWS))
    filled = model.fill_examples(examples)
    if histories := {name: history for name, history in histories.items() if "read-out" not in name}:
        yield Section("Training", "Measured after each epoch.", plots.plot_history(histories))
    if any("width" in history for history in histories.values()):
        caption = (
            "Each layer's units, and after each round the held-out score of a least-squares read-out: the accuracy, "
            "R², or without labels the explained fraction of the variance of the layer's input."
        )
        yield Section("Width", caption, plots.plot_widths(histories))
    groups = model.groups[0] if model.groups else None
    yield Section(
        "Similarity", "Cosines between first-layer filters, by group.", plots.plot_cosines(model.filters[0], groups)
    )
    activations = map_rows(model.encoder(0, pretrained=True), filled)
    yield Section(
        "Activity",
        "Activations of the first hidden layer.",
        plots.plot_activity(np.asarray(activations).reshape(-1, model.hidden[0])),
    )
    for index, units in enumerate(model.hidden_layers):
        if isinstance(units, MaxPooled):
            caption = f"Pooling units of up to {MAX_PLOTTED_MAPS} filters (columns) for a few examples (rows)."
            caption = caption if units.pooled_shape[0] > 1 else "Pooling units of each filter for one example."
            yield Section(f"Feature maps of layer {index + 1}", caption, plot_feature_maps(model, filled, index))
    if model.stack:
        yield _build_reconstruction_section(model, filled)
    if comparison and not comparison.has_diverged:
        yield from _build_sample_sections(model, comparison, names)
    if model.network and held_out and examples.targets is not None and examples.targets.ndim == 2:
        targets, predictions = map(model.schema.restore_targets, (examples.targets, model.outputs(examples)))
        yield Section("Predictions", "On held-out examples.", plots.plot_predictions(targets, predictions))


def build_confusion_table(model: TrainedModel, examples: Cases | None) -> dict[str, list[int]]:
    """Maps each true class to its prediction counts per class. Empty if the report has no confusion matrix."""
    names = model.schema.label_names
    if (
        not names
        or len(names) > _MAX_CONFUSION_CLASSES
        or examples is None
        or examples.targets is None
        or not model.network
    ):
        return {}
    targets, predicted = np.asarray(examples.targets), np.asarray(model.outputs(examples)).argmax(1)
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (targets[targets != UNLABELLED], predicted[targets != UNLABELLED]), 1)
    return dict(zip(names, counts.tolist()))


def render_report(
    title: str,
    description: str,
    metrics: Mapping[str, Any],
    sections: Sequence[Section],
    confusion: Mapping[str, list[int]],
    command: str,
) -> str:
    template = jinja2.Template(resources.files(__package__).joinpath("report.html").read_text("utf-8"), autoescape=True)
    return template.render(
        title=title,
        description=description,
        metrics={name.replace("_", " "): format_metric(value) for name, value in metrics.items() if name != "before"},
        sections=[
            section._asdict() | {"image": base64.b64encode(encode_png(section.figure)).decode()} for section in sections
        ],
        confusion=confusion,
        command=command,
    )
