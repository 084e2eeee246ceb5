"""hsrbm predict: writes a run's predictions, one row per example.

A .csv file holds the predicted label and the probability of each class. A .npy file holds the labels, or with
--probabilities the probabilities, in the order of the class names.

example: hsrbm predict --run=runs/iris --data=flowers.csv --out=species.csv
"""

import dataclasses
from collections.abc import Sequence

from hsrbm_jax.runs.config import ReadingConfig
from hsrbm_jax.runs.settings import setting_field

from .flags import parse_flags
from .run_flags import FileFlags
from .runtime import exit_on_user_error, start_jax


@dataclasses.dataclass(frozen=True)
class PredictFlags(FileFlags):
    probabilities: bool = setting_field(False, "Write only the class probabilities.")


FLAG_CLASSES = (PredictFlags, ReadingConfig)


@exit_on_user_error()
def main(arguments: Sequence[str] | None = None) -> None:
    flags, reading = parse_flags(__doc__, arguments, *FLAG_CLASSES)
    start_jax(flags)
    from hsrbm_jax.jobs.predict import write_predictions

    print(write_predictions(flags.run, flags.data, reading, flags.out, flags.overwrite, flags.probabilities))


if __name__ == "__main__":
    main()
