"""hsrbm transform: writes a run's features, one row per example, to a .npy or .csv file.

example: hsrbm transform --run=runs/mnist --data=images.npy --out=features.npy
"""

import dataclasses
from collections.abc import Sequence

from hsrbm_jax.runs.config import ReadingConfig
from hsrbm_jax.runs.settings import setting_field

from .flags import parse_flags
from .run_flags import FileFlags
from .runtime import exit_on_user_error, start_jax


@dataclasses.dataclass(frozen=True)
class TransformFlags(FileFlags):
    layer: int = setting_field(
        -1, "Index of the hidden layer, from 0; -1 is the top layer.", above=-(2**31), below=2**31
    )


FLAG_CLASSES = (TransformFlags, ReadingConfig)


@exit_on_user_error()
def main(arguments: Sequence[str] | None = None) -> None:
    flags, reading = parse_flags(__doc__, arguments, *FLAG_CLASSES)
    start_jax(flags)
    from hsrbm_jax.jobs.predict import write_features

    print(write_features(flags.run, flags.data, reading, flags.out, flags.overwrite, flags.layer))


if __name__ == "__main__":
    main()
