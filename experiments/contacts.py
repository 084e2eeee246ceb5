"""hsrbm contacts: writes a contact score for each pair of sites of a sequence family to a .csv file, highest first.

example: hsrbm contacts --run=runs/kunitz --out=contacts.csv
"""

import dataclasses
from collections.abc import Sequence

from hsrbm_jax.runs.config import ReadingConfig
from hsrbm_jax.runs.settings import setting_field

from .flags import parse_flags
from .run_flags import FileFlags
from .runtime import exit_on_user_error, start_jax


@dataclasses.dataclass(frozen=True)
class ContactFlags(FileFlags):
    data: str | None = setting_field(
        None, "Alignment over which the couplings are averaged. Default: the run's training sequences."
    )
    min_separation: int = setting_field(1, "Omit the pairs of sites that are fewer than this many apart.", minimum=1)


FLAG_CLASSES = (ContactFlags, ReadingConfig)


@exit_on_user_error()
def main(arguments: Sequence[str] | None = None) -> None:
    flags, reading = parse_flags(__doc__, arguments, *FLAG_CLASSES)
    start_jax(flags)
    from hsrbm_jax.jobs.contacts import write_contacts

    print(write_contacts(flags.run, flags.data, reading, flags.out, flags.overwrite, flags.min_separation))


if __name__ == "__main__":
    main()
