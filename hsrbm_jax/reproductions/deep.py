"""The hybrid paper's result for a DBM."""

from hsrbm_jax.reproductions.findings import Findings, compare_means
from hsrbm_jax.reproductions.study import Method, Study, build_series
from hsrbm_jax.runs import plots
from hsrbm_jax.runs.presets import PRESETS

_PAPER_TEST_ERROR = 0.98
_QUICK_SETTINGS = {"hidden": (20, 10), "epochs": 100, "joint_epochs": 1, "finetune_epochs": 100}


def hsdbm(study: Study) -> Findings:
    names = study.select_by_mode(("hsdbm", "dbm"), ("hsdbm", "dbm", "hsdbn", "dbn", "random_start"))
    trials = {
        name: study.run_trial(Method(PRESETS[name] | study.select_by_mode(_QUICK_SETTINGS, {})), 3, with_probes=False)
        for name in names
    }
    errors = trials["hsdbm"]["test_error"]
    claims = [
        compare_means(f"hsdbm is more accurate than {name}", trials[name]["test_error"], errors) for name in names[1:]
    ]
    if not study.quick:
        claims.append(compare_means(f"hsdbm's error is below {_PAPER_TEST_ERROR}%", _PAPER_TEST_ERROR, errors))
    return Findings(
        f"{study.source_name}: presets of `hsrbm train`. Test error in %; ± is a 95% interval over seeds.",
        [{"preset": name} | trial.summarize("test_error") for name, trial in trials.items()],
        claims,
        {"errors": plots.plot_series({"": build_series(trials, "test_error")}, "", "test error, %", joined=False)},
    )
