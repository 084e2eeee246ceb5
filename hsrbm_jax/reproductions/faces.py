"""The hybrid paper's Figures 8 to 12: 20 filters on faces, and their groups."""

from typing import Any

import numpy as np

from hsrbm_jax.batching import map_rows
from hsrbm_jax.cases import Cases
from hsrbm_jax.errors import InputError
from hsrbm_jax.pruning.scores import fisher_scores
from hsrbm_jax.reproductions import methods
from hsrbm_jax.reproductions.findings import Findings, compare_means
from hsrbm_jax.reproductions.study import Study
from hsrbm_jax.runs import plots
from hsrbm_jax.runs.plot_layout import create_panels
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.search.summaries import summarize_metric

_METHODS = {"none": methods.NONE, "cross entropy": methods.CROSS_ENTROPY, "hybrid": methods.HYBRID}
_PLOT_COLUMNS = 5


def _compute_explained_variance(model: TrainedModel, examples: Cases) -> float:
    """The between-class fraction of the variance of a group's summed activity, averaged over groups."""
    members = np.unique(model.groups[0])[None] == np.asarray(model.groups[0])[:, None]
    ratios = np.asarray(fisher_scores(np.asarray(map_rows(model.encoder(), examples)) @ members, examples.targets))
    return float(np.mean(ratios / (1 + ratios)))


def faces(study: Study) -> Findings:
    if not (study.data or study.quick):
        raise InputError("the Toronto faces cannot be downloaded; give --data=TFD_48x48.mat, or other labelled faces")
    settings: dict[str, Any] = {
        "hidden": (20,),
        "visible": "bernoulli",
        "epochs": study.select_by_mode(60, 500),
        "batch_size": methods.SMALL_BATCH_SIZE,
    }
    trials = {
        name: study.run_trial(methods.configure_single_layer(study, method, **settings), methods.SEED_COUNT)
        for name, method in _METHODS.items()
    }
    table = []
    for name, trial in trials.items():
        assert trial.splits.labelled is not None
        explained = [_compute_explained_variance(model, trial.splits.labelled) for model in trial.load_models()]
        row = {"penalty": name, "λ": trial.penalty_weight} | trial.summarize("groups", *methods.REPORTED_METRICS)
        table.append(row | summarize_metric("explained_by_label", explained))
    claims = [
        compare_means(
            f"{better} has a lower Sim(W) than {worse}", trials[worse]["similarity"], trials[better]["similarity"]
        )
        for better, worse in (("cross entropy", "none"), ("hybrid", "cross entropy"))
    ]
    sparse, hybrid = (next(iter(trials[name].load_models())) for name in ("cross entropy", "hybrid"))
    figure, (left, right) = create_panels(2, 4.6, 4)
    shape, change = hybrid.schema.image_shape, np.abs(hybrid.filters[0] - sparse.filters[0])
    plots.plot_filters(hybrid.filters[0], shape, columns=_PLOT_COLUMNS, axes=left)
    plots.plot_filters(change, shape, columns=_PLOT_COLUMNS, axes=right)
    left.set_title("hybrid, in unit order")
    right.set_title("|hybrid − cross entropy|")
    data_note = "" if "Toronto" in "".join(trials["none"].sweep.dataset.notes) else "A stand-in for the Toronto faces. "
    figures = {"filters": methods.draw_filter_grids(trials, _PLOT_COLUMNS), "difference": figure}
    return Findings(data_note + methods.describe_training(study, trials["none"]), table, claims, figures)
