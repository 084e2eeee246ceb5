"""hsrbm impute: copies a file with its missing cells filled. Without --run, it first trains a model on that file.

example: hsrbm impute --data=penguins.csv --out=filled.csv
"""

import dataclasses
from collections.abc import Sequence

from hsrbm_jax.runs.config import ReadingConfig
from hsrbm_jax.runs.settings import setting_field

from .flags import parse_flags
from .runtime import exit_on_user_error, start_jax
from .table_flags import TableFlags


@dataclasses.dataclass(frozen=True)
class ImputeFlags(TableFlags):
    data: str | None = setting_field(None, "The file whose missing cells are filled. It is never changed.")
    draws: int | None = setting_field(
        None,
        "Number of random imputations, in files NAME_1 to NAME_N. Default: one file of means and modes.",
        minimum=1,
        maximum=1000,
    )


FLAG_CLASSES = (ImputeFlags, ReadingConfig)


@exit_on_user_error()
def main(arguments: Sequence[str] | None = None) -> None:
    flags, reading = parse_flags(__doc__, arguments, *FLAG_CLASSES)
    start_jax(flags)
    from hsrbm_jax.jobs.impute import run_imputation

    print(run_imputation(flags.build_job(reading), flags.draws))


if __name__ == "__main__":
    main()
