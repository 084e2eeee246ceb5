"""hsrbm mutations: writes the mean change in log probability to a .csv file, for every single mutant or for --variants.

example: hsrbm mutations --run=runs/blat --data=wild_type.fasta --out=mutants.csv
"""

import dataclasses
from collections.abc import Sequence

from hsrbm_jax.runs.config import ReadingConfig
from hsrbm_jax.runs.settings import setting_field

from .flags import parse_flags
from .run_flags import FileFlags
from .runtime import exit_on_user_error, start_jax


@dataclasses.dataclass(frozen=True)
class MutationFlags(FileFlags):
    data: str | None = setting_field(
        None, "Alignment whose first sequence is the wild type. Default: the run's training file."
    )
    variants: str | None = setting_field(
        None, "Text file with a variant such as H24A or H24A:K30R on each line, or a CSV file with a mutant column."
    )
    homologs: int = setting_field(
        16, "Effective number of nearest training sequences in which each effect is averaged; 0 for none.", minimum=0
    )


FLAG_CLASSES = (MutationFlags, ReadingConfig)


@exit_on_user_error()
def main(arguments: Sequence[str] | None = None) -> None:
    flags, reading = parse_flags(__doc__, arguments, *FLAG_CLASSES)
    start_jax(flags)
    from hsrbm_jax.jobs.mutations import write_mutations

    print(write_mutations(flags.run, flags.data, reading, flags.variants, flags.out, flags.overwrite, flags.homologs))


if __name__ == "__main__":
    main()
