"""hsrbm prune: removes hidden units from one layer of a run, and writes the result as a new run.

example: hsrbm prune --run=runs/mnist --keep=250 --out=runs/mnist-250
"""

import dataclasses
import shlex
from collections.abc import Sequence
from pathlib import Path

from hsrbm_jax.errors import InputError
from hsrbm_jax.pruning import DEFAULT_GAMMA, DEFAULT_METHOD, METHODS
from hsrbm_jax.runs import base_config as options
from hsrbm_jax.runs.settings import format_value, setting_field

from .flags import parse_flags
from .run_flags import RunFlags
from .runtime import exit_on_user_error, start_jax


@dataclasses.dataclass(frozen=True)
class PruneFlags(RunFlags):
    out: str | None = setting_field(None, "Output directory of the pruned run.")
    method: str | None = setting_field(
        None, f"Method that ranks the units. Default: {DEFAULT_METHOD}, with or without labels.", choices=METHODS
    )
    layer: int = setting_field(0, "Index of the hidden layer, from 0.", minimum=0)
    keep: float | None = setting_field(None, options.KEEP_HELP, above=0)
    tolerance: float | None = setting_field(None, options.TOLERANCE_HELP, minimum=0)
    gamma: float = setting_field(DEFAULT_GAMMA, options.GAMMA_HELP, minimum=0)
    finetune_epochs: int | None = setting_field(
        None,
        "Epochs of fine-tuning after pruning. Default: those of the original run.",
        minimum=0,
        maximum=options.MAX_EPOCHS,
    )
    data: str | None = setting_field(None, "New location of the run's training data, if they have moved.")

    def check(self) -> None:
        super().check()
        if not self.out:
            raise InputError("--out must name the directory of the new run")
        if self.keep is not None and self.tolerance is not None:
            raise InputError("--keep and --tolerance are mutually exclusive")

    def format_command(self) -> str:
        """Formats the flags that determine the result. The text is part of the pruned run's stored identity."""
        values = vars(self) | {
            "run": self.run and str(Path(self.run).resolve()),
            "out": None,
            "device": None,
            "progress": None,
        }
        arguments = [f"--{name}={format_value(value)}" for name, value in values.items() if value is not None]
        return shlex.join(["hsrbm", "prune", *arguments])


FLAG_CLASSES = (PruneFlags,)


@exit_on_user_error(is_resumable=True)
def main(arguments: Sequence[str] | None = None) -> None:
    (flags,) = parse_flags(__doc__, arguments, *FLAG_CLASSES)
    start_jax(flags)
    from hsrbm_jax.jobs.prune import choose_default_method, run_pruning
    from hsrbm_jax.pruning.selection import Pruning

    flags = dataclasses.replace(flags, method=flags.method or choose_default_method(Path(flags.out)))
    summary = run_pruning(
        flags.run,
        flags.data,
        Pruning(flags.method, flags.keep, flags.tolerance, flags.gamma),
        flags.layer,
        finetune_epochs=flags.finetune_epochs,
        directory=Path(flags.out),
        command=flags.format_command(),
        progress=flags.progress,
    )
    print(summary)


if __name__ == "__main__":
    main()
