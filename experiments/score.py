"""hsrbm score: writes each row's anomaly score, free energy and log-likelihood to a .csv or .npy file.

Without --run, it first trains a model on --data.

example: hsrbm score --data=transactions.csv --out=scores.csv
"""

import dataclasses
from collections.abc import Sequence

from hsrbm_jax.runs.config import ReadingConfig
from hsrbm_jax.runs.settings import setting_field

from .flags import parse_flags
from .runtime import exit_on_user_error, start_jax
from .table_flags import TableFlags


@dataclasses.dataclass(frozen=True)
class ScoreFlags(TableFlags):
    likelihood: bool = setting_field(True, "Also write the log-likelihood, which needs an estimate of log Z.")


FLAG_CLASSES = (ScoreFlags, ReadingConfig)


@exit_on_user_error()
def main(arguments: Sequence[str] | None = None) -> None:
    flags, reading = parse_flags(__doc__, arguments, *FLAG_CLASSES)
    start_jax(flags)
    from hsrbm_jax.jobs.score import run_scoring

    print(run_scoring(flags.build_job(reading), flags.likelihood))


if __name__ == "__main__":
    main()
