"""The one-layer methods that the hybrid paper's experiments compare."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from hsrbm_jax.reproductions.study import SVM_ROW_COUNT, Method, Study, Trial
from hsrbm_jax.runs import plots
from hsrbm_jax.runs.plot_layout import create_panels
from hsrbm_jax.runs.presets import PAPER_TRAINING, PRESETS

NONE = Method({"penalty": "none"})
SQUARED_ERROR = Method({"penalty": "squared_error"}, ("penalty_weight",))
CROSS_ENTROPY = Method({"penalty": "cross_entropy"}, ("penalty_weight",))
HYBRID = Method({"penalty": "hybrid"}, ("penalty_weight", "group_weight"))
SEED_COUNT = 10
SMALL_BATCH_SIZE = 20
"""Gives ten times the updates of the paper's training, which removes duplicate filters."""
REPORTED_METRICS = ("similarity", "largest_cosine", "mean_activation", "rbf_svm", "linear_svm")


def build_group_method(size: int) -> Method:
    return Method({"penalty": "group", "group_size": size}, ("group_weight",))


def configure_single_layer(
    study: Study, method: Method, training: Mapping[str, Any] = PAPER_TRAINING, **settings: Any
) -> Method:
    """A method at 16 units, by default with the paper's SGD training."""
    shared = {"hidden": (16,), "epochs": study.select_by_mode(60, PRESETS["paper"]["epochs"]), "validation_size": 1 / 6}
    shared |= study.select_by_mode({"batch_size": SMALL_BATCH_SIZE}, {})
    return method._replace(settings={**training, **shared, **method.settings, **settings})


def describe_training(study: Study, trial: Trial) -> str:
    splits, weights = trial.splits, ", ".join(f"{λ:g}" for λ in study.penalty_weights)
    assert splits.labelled is not None
    return (
        f"{study.source_name}: {trial.sweep.config.epochs} epochs on {len(splits.train):,} rows. λ is the best of "
        f"{weights} on validation data.\nThe SVMs are fitted on {min(SVM_ROW_COUNT, len(splits.labelled)):,} rows and "
        "scored, in %, on the test set. ± is a 95% interval over seeds."
    )


def draw_filter_grids(trials: Mapping[str, Trial], columns: int) -> Figure:
    """The first seed's filters for each method, by group."""
    figure, panels = create_panels(len(trials), 3.4, 3.6)
    figure.set_layout_engine("constrained", wspace=0.08, hspace=0.05)
    for (name, trial), panel in zip(trials.items(), panels):
        model = next(iter(trial.load_models()))
        plots.plot_filters(model.filters[0], model.schema.image_shape, model.groups[0], columns=columns, axes=panel)
        panel.set_title(name)
    return figure
