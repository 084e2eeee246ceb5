"""Flags that are shared by the commands that load a stored run."""

import dataclasses

from hsrbm_jax.runs.settings import setting_field

from .flags import RuntimeFlags


@dataclasses.dataclass(frozen=True)
class RunFlags(RuntimeFlags):
    run: str | None = setting_field(None, "Run directory.")


@dataclasses.dataclass(frozen=True)
class DataFlags(RunFlags):
    data: str | None = setting_field(
        None,
        "Input data; for a source with splits, its test or validation split. Default: the run's held-out rows.",
    )


@dataclasses.dataclass(frozen=True)
class FileFlags(DataFlags):
    out: str | None = setting_field(None, "Output file.")
    overwrite: bool = setting_field(False, "Replace the output file if it exists.")
