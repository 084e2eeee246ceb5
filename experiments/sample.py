"""hsrbm sample: draws samples from a run, on the scale of the raw data, into a .npy, .csv, .png or .fasta file.

With --data it imputes instead: values that are empty, NaN, unknown residues or masked by --erase are sampled.

example: hsrbm sample --run=runs/mnist --count=100 --sampler=pt --out=samples.png
"""

import dataclasses
from collections.abc import Sequence

from hsrbm_jax.errors import InputError
from hsrbm_jax.runs.config import ReadingConfig
from hsrbm_jax.runs.settings import setting_field

from .flags import parse_flags
from .run_flags import FileFlags
from .runtime import exit_on_user_error, start_jax


@dataclasses.dataclass(frozen=True)
class SampleFlags(FileFlags):
    data: str | None = setting_field(None, "Rows whose missing values are imputed.")
    erase: str | None = setting_field(
        None, "Treat this half of each image of --data as missing.", choices=("top", "bottom", "left", "right")
    )
    count: int | None = setting_field(
        None, "Number of samples. Default: 100, or every row of --data to impute.", minimum=1, below=2**31
    )
    steps: int | None = setting_field(None, "Number of sampler steps. Default: 1000.", minimum=1, below=2**31)
    sampler: str | None = setting_field(
        None,
        "Gibbs sampling, parallel or trajectory tempering, or restarted chains. Default: rpcd for a run trained with "
        "it or ccd, unless --steps or --data is set; otherwise gibbs.",
        choices=("gibbs", "pt", "ptt", "rpcd"),
    )
    replicas: int = setting_field(16, "Number of replicas, for pt and ptt.", minimum=2, maximum=1000)
    of_class: str | None = setting_field(None, "Class to condition on; the run must have --label_units.")
    means: bool = setting_field(
        False, "Write the visible means instead of sampled states. A .png file always shows means."
    )
    seed: int = setting_field(0, "Random seed.", minimum=0, below=2**32)
    temperature: float = setting_field(
        1.0, "Divides the energy: below 1, samples are more probable and less diverse.", minimum=0.01, maximum=100
    )
    fixed_sites: tuple[str, ...] = setting_field(
        (), "Sites of --data to keep, from 1, as in 5,10-20. The others are sampled, cycling through its rows."
    )

    def check(self) -> None:
        super().check()
        if self.sampler == "rpcd" and self.steps:
            raise InputError("--sampler=rpcd draws each chain's number of steps; omit --steps")
        for name in ("erase", "fixed_sites"):
            if getattr(self, name) and not self.data:
                raise InputError(f"--{name} needs --data")


FLAG_CLASSES = (SampleFlags, ReadingConfig)


@exit_on_user_error()
def main(arguments: Sequence[str] | None = None) -> None:
    flags, reading = parse_flags(__doc__, arguments, *FLAG_CLASSES)
    start_jax(flags)
    from hsrbm_jax.jobs.sample import SamplingOptions, sample_run

    options = SamplingOptions(
        flags.seed,
        flags.count,
        flags.steps,
        flags.sampler,
        flags.replicas,
        flags.of_class,
        flags.means,
        flags.temperature,
    )
    print(
        sample_run(flags.run, flags.data, reading, flags.out, flags.overwrite, options, flags.erase, flags.fixed_sites)
    )


if __name__ == "__main__":
    main()
