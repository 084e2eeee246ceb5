"""hsrbm sweep: trains a grid of settings in one compiled program. The same command resumes an interrupted sweep.

It takes the flags of `hsrbm train`, and writes results.csv, summary.csv, plots, and the best point as a run.

example: hsrbm sweep --grid=learning_rate=0.01,0.03 --grid=seed=0,1,2 --out=runs/rates
"""

import dataclasses
from collections.abc import Sequence

from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.settings import setting_field

from .flags import build_settings, parse_given_values
from .runtime import exit_on_user_error, start_jax
from .train import JobFlags


@dataclasses.dataclass(frozen=True)
class SweepFlags(JobFlags):
    grid: tuple[str, ...] = setting_field(
        (),
        "A grid axis; repeatable. Values, as in seed=0,1,2 or hidden=100,500x200, or a range: target=0.01:0.3:log.",
        separator=";",
    )
    draws: int = setting_field(20, "Number of random points to draw from the ranges.", minimum=1)
    lanes: int | None = setting_field(
        None,
        "Maximum number of points that a device trains in parallel. Default: the fastest that fits in memory.",
        minimum=1,
    )


FLAG_CLASSES = (Config, SweepFlags)


@exit_on_user_error(is_resumable=True)
def main(arguments: Sequence[str] | None = None) -> None:
    given, given_job_flags = parse_given_values(__doc__, arguments, *FLAG_CLASSES)
    config, flags = build_settings(Config, given), build_settings(SweepFlags, given_job_flags)
    start_jax(flags, device_per_core=True)
    from hsrbm_jax.jobs.sweep import run_sweep

    if summary := run_sweep(
        config, flags.grid, flags.draws, flags.out, flags.lanes, flags.progress, "hidden" not in given
    ):
        print(summary)


if __name__ == "__main__":
    main()
