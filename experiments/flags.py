"""Flag definitions, parsing and help. This module does not import JAX."""

import dataclasses
import io
import re
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from hsrbm_jax.errors import InputError
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.convolution_flags import add_convolution_defaults
from hsrbm_jax.runs.presets import PRESETS
from hsrbm_jax.runs.settings import Settings, build_flag_parser, format_value, setting_field


@dataclasses.dataclass(frozen=True)
class RuntimeFlags(Settings):
    """Flags that change where and how a job runs, but not its result."""

    device: str = setting_field(
        "auto", "JAX back end. An unavailable one is an error.", choices=("auto", "cpu", "gpu", "tpu")
    )
    progress: bool = setting_field(True, "Show progress on standard error.")


@dataclasses.dataclass(frozen=True)
class DistributedFlags(RuntimeFlags):
    """Flags for a job that runs in several processes."""

    coordinator: str | None = setting_field(
        None, "HOST:PORT on which process 0 listens, or slurm to read the distributed flags from Slurm."
    )
    processes: int = setting_field(1, "Number of processes in the job.", minimum=1)
    process: int = setting_field(0, "Index of this process, from 0.", minimum=0)

    def check(self) -> None:
        super().check()
        if self.process >= self.processes or (self.processes > 1 and not self.coordinator):
            raise InputError("a distributed job needs --coordinator, and a unique --process below --processes")


def _is_boolean(field: dataclasses.Field) -> bool:
    return field.type in (bool, bool | None)


class _SettingFlag(flags.Flag):
    """The flag of a field. Its default is the dataclass's, and a list of strings accumulates over repeats."""

    def __init__(self, field: dataclasses.Field) -> None:
        parser, description = build_flag_parser(field), field.metadata["help"]
        super().__init__(parser, None, field.name, None, description, boolean=_is_boolean(field))
        self._is_repeatable = field.type == tuple[str, ...]

    def parse(self, argument: str) -> None:
        value: Any = self.parser.parse(argument)
        self.value = self.value + value if self._is_repeatable and self.present else value
        self.present += 1


def format_flag_name(field: dataclasses.Field) -> str:
    return f"--[no]{field.name}" if _is_boolean(field) else f"--{field.name}"


def _format_help(description: str, fields: Sequence[dataclasses.Field]) -> str:
    lines = [description.strip(), "", "flags (also read from --flagfile=FILE):"]
    for field in fields:
        choices = field.metadata["choices"]
        text = field.metadata["help"] + (f" ({' | '.join(choices)})" if choices else "")
        separator = ", default " if field.type is bool else "" if _is_boolean(field) else "="
        lines += [
            f"  {format_flag_name(field)}{separator}{format_value(field.default)}",
            textwrap.indent(textwrap.fill(text, 90), " " * 6),
        ]
    return "\n".join(lines)


def _collect_given_values(flag_class: type[Settings], values: flags.FlagValues) -> dict[str, Any]:
    """Command-line values override the preset."""
    preset = PRESETS.get(str(values["preset"].value), {}) if flag_class is Config and "preset" in values else {}
    names = (field.name for field in dataclasses.fields(flag_class))
    return add_convolution_defaults(preset | {name: values[name].value for name in names if values[name].present})


def build_settings[T: Settings](flag_class: type[T], given: Mapping[str, Any]) -> T:
    """A validated instance with the values `given`, and otherwise the defaults."""
    settings = flag_class(**given)
    settings.check()
    return settings


def _expand_flagfiles(arguments: Sequence[str], parents: tuple[Path, ...] = ()) -> Iterator[str]:
    """Replaces each --flagfile with its flags, read as UTF-8: absl would use the locale's encoding."""
    remaining = iter(arguments)
    for argument in remaining:
        if not (match := re.fullmatch(r"--?flagfile(?:=(.*))?", argument, re.DOTALL)):
            yield argument
            continue
        name = (next(remaining, "") if match[1] is None else match[1]).strip()
        try:
            path = Path(name).expanduser()
            lines = [line.strip() for line in path.read_text("utf-8-sig", "surrogateescape").split("\n")]
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"cannot read --flagfile={name}: {error}") from error
        if path.resolve() in parents:
            raise InputError(f"--flagfile={name} includes itself")
        file_flags = [line for line in lines if line and not line.startswith(("#", "//"))]
        yield from _expand_flagfiles(file_flags, (*parents, path.resolve()))


def parse_given_values(
    description: str | None,
    arguments: Sequence[str] | None,
    *flag_classes: type[Settings],
    positional: str | None = None,
) -> list[dict[str, Any]]:
    """For each class, the values that the user set. A leading positional argument sets the flag named `positional`."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    fields = [field for flag_class in flag_classes for field in dataclasses.fields(flag_class)]
    if isinstance(sys.stdout, io.TextIOWrapper):  # the encoding of a pipe on Windows cannot represent λ
        sys.stdout.reconfigure(errors="backslashreplace")
    if {"-h", "--help", "--helpfull"} & set(arguments):
        print(_format_help(description or "", fields))
        sys.exit(0)
    if positional and arguments and not arguments[0].startswith("-"):
        arguments[0] = f"--{positional}={arguments[0]}"
    values = flags.FlagValues()
    for field in fields:
        flags.DEFINE_flag(_SettingFlag(field), values)
    try:
        if unparsed := values(["hsrbm", *_expand_flagfiles(arguments)])[1:]:
            raise InputError(f"unexpected argument {unparsed[0]!r}; flags are written --name=value")
    except flags.Error as error:
        raise InputError(str(error)) from None
    return [_collect_given_values(flag_class, values) for flag_class in flag_classes]


def parse_flags(
    description: str | None,
    arguments: Sequence[str] | None,
    *flag_classes: type[Settings],
    positional: str | None = None,
) -> list[Any]:
    """Returns a validated instance of each class, from the result of `parse_given_values`."""
    given = parse_given_values(description, arguments, *flag_classes, positional=positional)
    return list(map(build_settings, flag_classes, given))
