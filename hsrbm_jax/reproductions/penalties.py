"""The hybrid paper's Table 1: three penalties at several sizes."""

from hsrbm_jax.reproductions import methods
from hsrbm_jax.reproductions.findings import Findings, compare_means
from hsrbm_jax.reproductions.study import Study, build_series
from hsrbm_jax.runs import plots
from hsrbm_jax.runs.plot_layout import create_panels

_METHODS = {"none": methods.NONE, "squared error": methods.SQUARED_ERROR, "cross entropy": methods.CROSS_ENTROPY}
_PANELS = {"similarity": "Sim(W)", "rbf_svm": "RBF SVM accuracy, %", "linear_svm": "linear SVM accuracy, %"}
_MAX_RBF_ADVANTAGE_SIZE = 100


def penalties(study: Study) -> Findings:
    sizes = study.select_by_mode((16, 32), (16, 50, 100, 200, 500))
    trials = {
        name: {
            size: study.run_trial(
                methods.configure_single_layer(study, method, hidden=(size,)), methods.SEED_COUNT if size <= 50 else 3
            )
            for size in sizes
        }
        for name, method in _METHODS.items()
    }
    table = [
        {"hidden": size, "penalty": name, "λ": trials[name][size].penalty_weight}
        | trials[name][size].summarize(*methods.REPORTED_METRICS)
        for size in sizes
        for name in trials
    ]
    unpenalized, smallest, largest = trials["none"], sizes[0], sizes[-1]
    claims = [
        compare_means(
            "more units lower Sim(W)", unpenalized[smallest]["similarity"], unpenalized[largest]["similarity"]
        ),
        compare_means("more units raise accuracy", unpenalized[largest]["svm"], unpenalized[smallest]["svm"]),
    ]
    for size in sizes:
        for better, worse in (("squared error", "none"), ("cross entropy", "none"), ("cross entropy", "squared error")):
            first, second, subject = trials[better][size], trials[worse][size], f"M = {size}: {better}"
            claims += [
                compare_means(f"{subject} has a lower Sim(W) than {worse}", second["similarity"], first["similarity"]),
                compare_means(f"{subject} is more accurate than {worse}", first["svm"], second["svm"]),
            ]
        better_kernel, worse_kernel = ("rbf", "linear") if size <= _MAX_RBF_ADVANTAGE_SIZE else ("linear", "rbf")
        claims.append(
            compare_means(
                f"M = {size}: the {better_kernel} SVM wins",
                *(unpenalized[size][f"{kernel}_svm"] for kernel in (better_kernel, worse_kernel)),
            )
        )
    figure, panels = create_panels(len(_PANELS), 3.6)
    for (name, title), panel in zip(_PANELS.items(), panels):
        plots.plot_series(
            {key: build_series(by_size, name) for key, by_size in trials.items()}, "hidden units", title, panel
        )
        panel.set_xticks(sizes, map(str, sizes))
        panel.minorticks_off()
    return Findings(methods.describe_training(study, unpenalized[smallest]), table, claims, {"sizes": figure})
