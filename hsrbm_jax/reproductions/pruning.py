"""The pruning paper: its Figure 2 on Iris, its Table 1 of layer sizes, and its Figures 3 and 4 on MDT."""

import jax
import numpy as np

from hsrbm_jax.data.sources import read_data
from hsrbm_jax.pruning.scores import fisher_scores, laplacian_scores, variance_scores
from hsrbm_jax.pruning.selection import Pruning, prune
from hsrbm_jax.reproductions.findings import Findings, compare_means, make_exact_claim
from hsrbm_jax.reproductions.start_width import compare_starting_widths
from hsrbm_jax.reproductions.study import Method, Study, Trial, build_series
from hsrbm_jax.runs import plots
from hsrbm_jax.runs.plot_layout import create_panels

_SEED_COUNT = 3
_PAPER_ORDERS = {"variance": "F3 F4 F1 F2", "Laplacian": "F4 F3 F1 F2", "Fisher": "F3 F4 F1 F2"}
_REGULARIZERS = {"dropout": 0.2, "dropconnect": 0.2}


def iris(study: Study) -> Findings:
    data, features = read_data("iris"), np.array(["F1", "F2", "F3", "F4"])
    scores = {
        "variance": variance_scores(data.inputs),
        "Laplacian": laplacian_scores(data.inputs),
        "Fisher": fisher_scores(data.inputs, np.unique(np.asarray(data.labels), return_inverse=True)[1]),
    }
    figure, panels = create_panels(len(scores), 3, 2.6)
    table, claims = [], []
    for (name, values), panel in zip(scores.items(), panels):
        smaller_is_better = name == "Laplacian"
        order = " ".join(features[np.argsort(values if smaller_is_better else -values)])
        table.append({"score": name, **dict(zip(features.tolist(), values.tolist())), "order": order})
        claims.append(make_exact_claim(f"{name} ranks {_PAPER_ORDERS[name]}", order == _PAPER_ORDERS[name]))
        panel.bar_label(panel.bar(features, values), fmt="%.3g")
        panel.set_ylabel(f"{name} ({'smaller' if smaller_is_better else 'larger'} is better)")
    method = "Iris, as scikit-learn has it. The Laplacian score's graph joins the 5 nearest neighbours by cosine."
    return Findings(method, table, claims, {"scores": figure})


def _get_paper_sizes(study: Study) -> tuple[int, int]:
    return study.select_by_mode((20, 40), (500, 2000))


def _run_dbn_trial(study: Study, hidden: tuple[int, int], *first_layer: str, **settings: object) -> Trial:
    shared = {
        "hidden": hidden,
        "penalty": "none",
        "epochs": study.select_by_mode(100, 5),
        "for_layer": (f"1:epochs={study.select_by_mode(40, 2)}", *(f"0:{setting}" for setting in first_layer)),
        "validation_size": 0.0,
        "finetune_epochs": study.select_by_mode(200, 6),
        "finetune_batch_size": 200,
        "finetune_learning_rate": 0.006,
        "readout_start": False,
    }
    return study.run_trial(Method(shared | settings), _SEED_COUNT, with_probes=False)


def _describe_training(study: Study, trial: Trial) -> str:
    config = trial.sweep.config
    return (
        f"{study.source_name}: DBNs without a penalty, pretrained for {config.epochs} and "
        f"{config.resolve_layer(1).epochs} epochs and fine-tuned for {config.finetune_epochs}. "
        "Test error in %; ± is a 95% interval over seeds."
    )


def _compare_layer_sizes(study: Study) -> Findings:
    others = study.select_by_mode([(10, 10)], [(250, 1000), (500, 200), (500, 1000), (1000, 200)])
    names = {hidden: "-".join(map(str, hidden)) for hidden in sorted([*others, _get_paper_sizes(study)])}
    trials = {name: _run_dbn_trial(study, hidden) for hidden, name in names.items()}
    best = names[_get_paper_sizes(study)]
    return Findings(
        _describe_training(study, trials[best]),
        [{"hidden": name} | trial.summarize("test_error") for name, trial in trials.items()],
        [
            compare_means(f"{best} is more accurate than {name}", trial["test_error"], trials[best]["test_error"])
            for name, trial in trials.items()
            if name != best
        ],
        {
            "errors": plots.plot_series(
                {"": build_series(trials, "test_error")}, "hidden units", "test error, %", joined=False
            )
        },
    )


def structure(study: Study) -> Findings:
    sizes, starts = _compare_layer_sizes(study), compare_starting_widths(study)
    return Findings(
        f"{sizes.method}\n{starts.method}",
        sizes.table + starts.table,
        sizes.claims + starts.claims,
        sizes.figures | starts.figures,
    )


def mdt(study: Study) -> Findings:
    hidden = _get_paper_sizes(study)
    unpruned, step_size = _run_dbn_trial(study, hidden), hidden[0] // 5
    by_removed = {0: unpruned}
    for removed in study.select_by_mode([step_size], [step_size, 3 * step_size]):
        by_removed[removed] = _run_dbn_trial(
            study, hidden, f"keep={hidden[0] - removed}", prune="fisher", keep=float(hidden[1])
        )
    baselines = {"unpruned": unpruned} | {
        name: _run_dbn_trial(study, hidden, **{name: rate}) for name, rate in _REGULARIZERS.items()
    }
    trials = baselines | {f"MDT, {removed} removed": trial for removed, trial in by_removed.items() if removed}
    examples = unpruned.splits.train
    selections = [
        prune(jax.random.key(0), model.machine, examples, Pruning("mdt")).selection for model in unpruned.load_models()
    ]
    removed_counts = [hidden[0] - int(selection.kept.sum()) for selection in selections]
    pruned_errors = by_removed[step_size]["test_error"]
    claims = [
        compare_means(f"removing {step_size} units is more accurate than {name}", trial["test_error"], pruned_errors)
        for name, trial in baselines.items()
    ]

    figure, (left, middle, right) = create_panels(3, 3.6)
    removed_axis = np.arange(hidden[0], -1, -1)
    for selection in selections:
        left.plot(np.sort(selection.scores)[::-1], "C0", linewidth=1)
        middle.plot(removed_axis, np.asarray(selection.mdf), "C0", linewidth=1)
    left.set(xlabel="first-layer unit, best first", ylabel="Fisher's ratio")
    middle.set(xlabel="units removed", ylabel=f"MDF at γ = {Pruning.gamma}")
    for index, name in enumerate(_REGULARIZERS, start=1):
        right.axhline(float(np.mean(baselines[name]["test_error"])), color=f"C{index}", linestyle="--", label=name)
    plots.plot_series({"MDT": build_series(by_removed, "test_error")}, "units removed", "test error, %", right)
    right.legend(frameon=False, fontsize="small")
    method = (
        f"{_describe_training(study, unpruned)}\n"
        f"The first of the layers {hidden} is pruned before the second is trained. "
        f"The minimum MDF would remove {', '.join(map(str, removed_counts))} units, by seed."
    )
    table = [{"model": name} | trial.summarize("test_error") for name, trial in trials.items()]
    return Findings(method, table, claims, {"curves": figure})
