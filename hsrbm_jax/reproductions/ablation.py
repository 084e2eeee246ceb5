"""Ablations of grouping by similarity, and a comparison with the distinct penalty."""

import numpy as np

from hsrbm_jax.evaluation.features import similarity
from hsrbm_jax.reproductions import methods
from hsrbm_jax.reproductions.findings import Findings, compare_means
from hsrbm_jax.reproductions.study import Method, Study, Trial, build_series
from hsrbm_jax.runs import plots
from hsrbm_jax.runs.plot_layout import create_panels
from hsrbm_jax.runs.presets import PAPER_TRAINING
from hsrbm_jax.search.summaries import summarize_metric
from hsrbm_jax.subsampling import subsample_rows

_TRAININGS = {
    "plain": PAPER_TRAINING,
    "long plain": PAPER_TRAINING | {"batch_size": methods.SMALL_BATCH_SIZE},
    "default": {},
}
_SGD_DISTINCT = methods.HYBRID.with_settings(penalty="distinct", cosine_weight=10.0)
_DEFAULT_DISTINCT = Method({"penalty": "distinct", "target": 0.1})
_GROUPINGS = {
    "none": methods.NONE,
    "cross entropy alone": methods.CROSS_ENTROPY,
    "groups by similarity": methods.HYBRID,
    "random groups": methods.HYBRID.with_settings(grouping="random"),
    "singletons": methods.HYBRID.with_settings(grouping="fixed", group_size=1),
    "regrouping": methods.HYBRID.with_settings(regroup_every=2),
}
# Tuning can select a negligible group weight, so the groupings are also compared at a large fixed weight.
_STRONG_GROUPINGS = {
    f"{name}, strong": Method({**_GROUPINGS[name].settings, "penalty_weight": 0.1, "group_weight": 1.0})
    for name in ("groups by similarity", "random groups", "singletons")
}
_CONTROLS = ("cross entropy alone", "random groups", "singletons", "random groups, strong", "singletons, strong")


def _compute_inner_similarity(trial: Trial) -> list[float]:
    """Sim(W) over high-variance inputs, since weights on constant inputs can lower Sim(W) without changing features."""
    deviations = np.asarray(subsample_rows(trial.splits.train, 10_000).values()).std(0)
    return [float(similarity(model.filters[0][deviations > deviations.max() / 5])) for model in trial.load_models()]


def ablation(study: Study) -> Findings:
    trainings = {title: _TRAININGS[title] for title in study.select_by_mode(("plain", "default"), tuple(_TRAININGS))}
    trials = {
        title: {
            name: study.run_trial(methods.configure_single_layer(study, method, training), methods.SEED_COUNT)
            for name, method in (_GROUPINGS | _STRONG_GROUPINGS).items()
            if not study.quick or name in ("groups by similarity", "random groups")
        }
        for title, training in trainings.items()
    }
    claims = []
    for title, by_name in trials.items():
        for name in (name for name in _CONTROLS if name in by_name):
            similar = by_name["groups by similarity" + ", strong" * (name in _STRONG_GROUPINGS)]
            subject = f"{title} training, against {name}: similarity"
            claims += [
                compare_means(f"{subject} lowers Sim(W)", by_name[name]["similarity"], similar["similarity"]),
                compare_means(f"{subject} raises accuracy", similar["svm"], by_name[name]["svm"]),
            ]
    for title, training in trainings.items():
        distinct = methods.configure_single_layer(study, _SGD_DISTINCT if training else _DEFAULT_DISTINCT, training)
        trials[title]["distinct"] = study.run_trial(distinct, methods.SEED_COUNT)
    paper_trials = {title: trials[title]["groups by similarity"] for title, training in trainings.items() if training}
    inner_similarities = {
        (title, name): _compute_inner_similarity(trials[title][name]) for title in trials for name in trials[title]
    }
    for title, paper_trial in paper_trials.items():
        halved = [value / 2 for value in inner_similarities[title, "groups by similarity"]]
        for distinct_training in (title, "default"):
            subject, distinct_trial = (
                f"against the {title} HSRBM, distinct with {distinct_training} training",
                trials[distinct_training]["distinct"],
            )
            claims += [
                compare_means(
                    f"{subject} halves Sim(W)",
                    [value / 2 for value in paper_trial["similarity"]],
                    distinct_trial["similarity"],
                ),
                compare_means(
                    f"{subject} halves the inner Sim(W)", halved, inner_similarities[distinct_training, "distinct"]
                ),
                compare_means(f"{subject} is more accurate", distinct_trial["svm"], paper_trial["svm"]),
            ]
    table = [
        {"training": title, "method": name, "λ": trial.penalty_weight}
        | trial.summarize("groups", "correlation", *methods.REPORTED_METRICS)
        | summarize_metric("inner_similarity", inner_similarities[title, name])
        for title, by_name in trials.items()
        for name, trial in by_name.items()
    ]
    figure, panels = create_panels(2, 5.2, 4.2)
    for (name, title), panel in zip({"similarity": "Sim(W)", "svm": "mean SVM accuracy, %"}.items(), panels):
        lines = {f"{training} training": build_series(by_name, name) for training, by_name in trials.items()}
        plots.plot_series(lines, "", title, panel, joined=False)
        panel.set_xticks(panel.get_xticks(), list(trials["plain"]), rotation=40, ha="right")
    panels[0].get_legend().remove()  # type: ignore[union-attr]
    plotted_trials = {f"HSRBM, {title} training": trial for title, trial in paper_trials.items()}
    plotted_trials["distinct, default training"] = trials["default"]["distinct"]
    figures = {"methods": figure, "filters": methods.draw_filter_grids(plotted_trials, 4)}
    return Findings(methods.describe_training(study, paper_trials["plain"]), table, claims, figures)
