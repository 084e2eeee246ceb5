"""The hybrid paper on groups: its Table 2 and Figures 4 to 7."""

from hsrbm_jax.reproductions import methods
from hsrbm_jax.reproductions.findings import Findings, compare_means
from hsrbm_jax.reproductions.study import Study, Trial
from hsrbm_jax.runs.presets import PAPER_TRAINING
from hsrbm_jax.search.summaries import summarize_metric
from hsrbm_jax.sparsity.grouping import compute_cosines

DUPLICATE_COSINE = 0.95
_MODELS = {
    "none": methods.NONE,
    "cross entropy": methods.CROSS_ENTROPY,
    "SGRBM, groups of 1": methods.build_group_method(1),
    "SGRBM, groups of 2": methods.build_group_method(2),
    "HSRBM": methods.HYBRID,
}


def _count_duplicates(trial: Trial) -> list[float]:
    """For each seed, the number of filters whose cosine with another exceeds `DUPLICATE_COSINE`."""
    cosines = (compute_cosines(model.filters[0]) for model in trial.load_models())
    return [float(((matrix > DUPLICATE_COSINE).sum(1) > 1).sum()) for matrix in cosines]


def grouping(study: Study) -> Findings:
    table, claims, figures = [], [], {}
    for batch_size in [*study.select_by_mode([], [PAPER_TRAINING["batch_size"]]), methods.SMALL_BATCH_SIZE]:
        trials = {
            name: study.run_trial(
                methods.configure_single_layer(study, method, batch_size=batch_size), methods.SEED_COUNT
            )
            for name, method in _MODELS.items()
        }
        table += [
            {"batch": batch_size, "model": name, "λ": trial.penalty_weight}
            | summarize_metric("twins", _count_duplicates(trial))
            | trial.summarize("groups", *methods.REPORTED_METRICS)
            for name, trial in trials.items()
        ]
        hybrid, subject = trials["HSRBM"], f"batch {batch_size}:"
        claims.append(
            compare_means(f"{subject} duplicates form without a penalty", _count_duplicates(trials["none"]), 1.0)
        )
        for name, baseline in ((name, trial) for name, trial in trials.items() if trial is not hybrid):
            claims += [
                compare_means(
                    f"{subject} HSRBM has a lower Sim(W) than {name}", baseline["similarity"], hybrid["similarity"]
                ),
                compare_means(f"{subject} HSRBM is more accurate than {name}", hybrid["svm"], baseline["svm"]),
            ]
        figures[f"batch-{batch_size}"] = methods.draw_filter_grids(trials, 4)
    return Findings(methods.describe_training(study, hybrid), table, claims, figures)
