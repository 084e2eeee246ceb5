"""hsrbm reproduce NAME: runs one experiment of the papers and tests its claims. The same command resumes it.

  penalties  the hybrid paper's Table 1: three penalties, 16 to 500 units
  grouping   its Table 2 and Figures 4 to 7: sparse groups against the hybrid
  tau        its Figure 2
  faces      its Figures 8 to 12; needs --data
  hsdbm      its deep result
  iris       the pruning paper's Figure 2
  structure  its Table 1: error by layer sizes; and whether the final width depends on the start
  mdt        its Figures 3 and 4, with dropout and DropConnect
  ablation   whether grouping by similarity helps, and the distinct penalty

example: hsrbm reproduce grouping --quick
"""

import dataclasses
import importlib
import re
from collections.abc import Sequence
from pathlib import Path

from hsrbm_jax.errors import InputError
from hsrbm_jax.runs.settings import setting_field

from .flags import RuntimeFlags, parse_flags
from .runtime import exit_on_user_error, start_jax

EXPERIMENTS = {
    "penalties": "penalties",
    "grouping": "grouping",
    "tau": "tau",
    "faces": "faces",
    "hsdbm": "deep",
    "iris": "pruning",
    "structure": "pruning",
    "mdt": "pruning",
    "ablation": "ablation",
}
"""The module of `hsrbm_jax.reproductions` that defines each experiment."""


@dataclasses.dataclass(frozen=True)
class ReproduceFlags(RuntimeFlags):
    name: str | None = setting_field(None, "Name of the experiment.", choices=tuple(EXPERIMENTS))
    out: str = setting_field(
        "runs/reproduce", "Output directory. Experiments with the same directory reuse each other's runs."
    )
    quick: bool = setting_field(
        False, "Smoke test with tiny models on the bundled digits. Its verdicts are not meaningful."
    )
    data: str | None = setting_field(None, "Labelled data that replace the experiment's default data.")
    label: str | None = setting_field(None, "Label of --data: a column name or index, or an array name.")

    def check(self) -> None:
        super().check()
        if self.name is None:
            raise InputError(f"name an experiment: {', '.join(EXPERIMENTS)}")
        if self.name in ("tau", "iris") and (self.data or self.label):
            raise InputError(f"{self.name} takes no --data or --label")


FLAG_CLASSES = (ReproduceFlags,)


def _run_experiment(flags: ReproduceFlags) -> str:
    """Writes the findings of an experiment, and returns their text."""
    from hsrbm_jax.reproductions.study import Study

    name = str(flags.name)
    experiment = getattr(importlib.import_module(f"hsrbm_jax.reproductions.{EXPERIMENTS[name]}"), name)
    study = Study(Path(flags.out), flags.quick, flags.data, flags.label, flags.progress)
    findings = experiment(study)
    # The suffix keeps results for --data or --quick from overwriting those of the full experiment.
    suffixes = [flags.data and Path(flags.data).name.split(".")[0], flags.label, "quick" if flags.quick else None]
    stem = re.sub(r"[^\w-]", "_", "-".join(filter(None, [name, *suffixes])))
    study.claim_directory()
    findings.write(study.directory, stem)
    return (
        f"{findings.format_text()}\n\ntable: {study.directory / stem}.csv; claims and plots are in the same directory"
    )


@exit_on_user_error(is_resumable=True)
def main(arguments: Sequence[str] | None = None) -> None:
    (flags,) = parse_flags(__doc__, arguments, *FLAG_CLASSES, positional="name")
    start_jax(flags, device_per_core=True)
    print(_run_experiment(flags))


if __name__ == "__main__":
    main()
