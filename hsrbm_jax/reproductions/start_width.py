"""The pruning paper's claim that the final width does not depend on the starting width."""

from collections.abc import Mapping, Sequence
from typing import Any

from hsrbm_jax.reproductions.findings import UNDECIDED, Claim, Findings, compare_means
from hsrbm_jax.reproductions.study import Method, Study, build_series
from hsrbm_jax.runs import plots
from hsrbm_jax.runs.plot_layout import create_panels
from hsrbm_jax.search.summaries import summarize_metric

_SEED_COUNT = 3
_MAX_WIDTH_RATIO = 1.5
_SETTINGS: dict[str, dict[str, Any]] = {"MDT": {"prune": "mdt"}, "adaptive width": {"adapt_width": True}}


def judge_independence(name: str, final_widths: Sequence[Mapping[int, float]]) -> Claim:
    """Tests the ratio of a seed's largest to its smallest final width. Each start has a mapping by seed."""
    claim = f"{name}: the final widths from all starts are within a factor of {_MAX_WIDTH_RATIO}"
    seeds = set.intersection(*map(set, final_widths))
    by_seed = [[widths[seed] for widths in final_widths] for seed in seeds]
    if len(by_seed) < 2:  # other seeds diverged
        return Claim(claim, UNDECIDED)
    return compare_means(claim, _MAX_WIDTH_RATIO, [max(widths) / min(widths) for widths in by_seed])


def compare_starting_widths(study: Study) -> Findings:
    """Trains one layer from several widths, with MDT and with `adapt_width`."""
    starts = study.select_by_mode((20, 80), (100, 400, 1600))
    shared = {"penalty": "none", "epochs": study.select_by_mode(100, 5), "validation_size": 0.0}
    table, claims = list[dict[str, Any]](), []
    figure, panels = create_panels(2)
    series: dict[str, dict[str, Any]] = {"hidden": {}, "test_error": {}}
    for name, settings in _SETTINGS.items():
        trials = {
            start: study.run_trial(Method({**shared, **settings, "hidden": (start,)}), _SEED_COUNT, with_probes=False)
            for start in starts
        }
        for start, trial in trials.items():
            widths = summarize_metric("final_width", trial["hidden"])
            table.append({"hidden": f"{name} from {start}"} | trial.summarize("test_error") | widths)
        claims.append(
            judge_independence(name, [dict(zip(trial.metrics, trial["hidden"])) for trial in trials.values()])
        )
        for metric, values in series.items():
            values[name] = build_series(trials, metric)
    for panel, values, title in zip(panels, series.values(), ("final width", "test error, %")):
        plots.plot_series(values, "starting width", title, panel)
    method = (
        f"The rows with a final width have one layer, pretrained for {shared['epochs']} epochs, and a linear read-out."
    )
    return Findings(method, table, claims, {"widths": figure})
