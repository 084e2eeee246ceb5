"""hsrbm train: trains an RBM, a DBN or a DBM, and writes a run directory. The same command resumes an interrupted run.

example: hsrbm train --data=mnist --hidden=500 --penalty=hybrid --out=runs/mnist
"""

import dataclasses
from collections.abc import Sequence

from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.presets import PRESETS
from hsrbm_jax.runs.settings import setting_field

from .flags import DistributedFlags, build_settings, parse_given_values
from .runtime import exit_on_user_error, start_jax


@dataclasses.dataclass(frozen=True)
class JobFlags(DistributedFlags):
    out: str | None = setting_field(
        None, "Output directory. Default: a directory under runs/, named after the settings."
    )
    preset: str | None = setting_field(
        None, "Named set of defaults, which other flags override.", choices=tuple(PRESETS)
    )


@dataclasses.dataclass(frozen=True)
class TrainFlags(JobFlags):
    data_parallel: bool = setting_field(False, "Shard each batch over all devices of all processes.")
    report: bool = setting_field(True, "Write report.html and filters.png, which take a few seconds.")


FLAG_CLASSES = (Config, TrainFlags)


@exit_on_user_error(is_resumable=True)
def main(arguments: Sequence[str] | None = None) -> None:
    given, given_job_flags = parse_given_values(__doc__, arguments, *FLAG_CLASSES)
    # The settings of a warm start are valid only together with those of its source run.
    config = None if given.get("init_from") else build_settings(Config, given)
    flags = build_settings(TrainFlags, given_job_flags)
    start_jax(flags)
    from hsrbm_jax.jobs.train import run_training, run_warm_start

    options = flags.out, flags.data_parallel or bool(flags.coordinator), flags.report, flags.progress
    print(run_warm_start(given, *options) if config is None else run_training(config, *options, "hidden" not in given))


if __name__ == "__main__":
    main()
