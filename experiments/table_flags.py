"""Flags that are shared by the commands that train a model of their input unless they get a run."""

import dataclasses
from typing import TYPE_CHECKING

from hsrbm_jax.errors import InputError
from hsrbm_jax.runs.base_config import COLUMN_TYPES_HELP, MAX_EPOCHS, MAX_UNITS
from hsrbm_jax.runs.config import Config, ReadingConfig
from hsrbm_jax.runs.settings import setting_field

from .flags import build_settings
from .run_flags import FileFlags

if TYPE_CHECKING:
    from hsrbm_jax.jobs.table_job import TableJob

_TRAINING_NAMES = ("hidden", "epochs", "column_types")


@dataclasses.dataclass(frozen=True)
class TableFlags(FileFlags):
    run: str | None = setting_field(None, "Run directory. Default: train a model on --data, without storing it.")
    hidden: int | None = setting_field(
        None, "Number of hidden units, without --run. Default: derived from the data.", minimum=1, maximum=MAX_UNITS
    )
    epochs: int | None = setting_field(
        None, "Training epochs, without --run. Default: derived from the data.", minimum=2, maximum=MAX_EPOCHS
    )
    column_types: tuple[str, ...] = setting_field((), COLUMN_TYPES_HELP)
    seed: int = setting_field(0, "Random seed.", minimum=0, below=2**32)

    def check(self) -> None:
        super().check()
        for name in _TRAINING_NAMES:
            if self.run and getattr(self, name):
                raise InputError(f"--{name} is a training setting, so it cannot be combined with --run")

    def build_job(self, reading: ReadingConfig) -> "TableJob":
        from hsrbm_jax.jobs.table_job import TableJob

        settings = vars(reading) | {"epochs": self.epochs, "column_types": self.column_types, "seed": self.seed}
        config = build_settings(Config, settings | ({"hidden": (self.hidden,)} if self.hidden else {}))
        return TableJob(self.run, self.data, config, not self.hidden, self.out, self.overwrite, self.progress)
