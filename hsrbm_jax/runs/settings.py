"""Dataclasses whose fields are flags, with their parsing, validation and serialisation."""

import dataclasses
import math
import operator
import typing
from collections.abc import Sequence
from typing import Any

from absl import flags

from hsrbm_jax.errors import InputError

_COMPARISONS = {
    "minimum": (operator.ge, "at least"),
    "above": (operator.gt, "above"),
    "maximum": (operator.le, "at most"),
    "below": (operator.lt, "below"),
}
# Counts become int32 in compiled programs.
_INTEGER_LIMITS = {"maximum": 2**31 - 1}
_NO_LEGACY_VALUE = object()
_ELEMENT_PARSERS: dict[type, tuple[flags.ArgumentParser, str]] = {
    int: (flags.IntegerParser(), "an integer"),
    float: (flags.FloatParser(), "a number"),
    bool: (flags.BooleanParser(), "true or false"),
    str: (flags.ArgumentParser(), "a string"),
}


def setting_field(
    default: Any,
    description: str,
    *,
    choices: Sequence[str] = (),
    per_layer: bool = False,
    traced: bool | None = None,
    separator: str = ",",
    legacy_value: Any = _NO_LEGACY_VALUE,
    **limits: float,
) -> Any:
    """Declares a field of `Settings`. The keywords of `limits` are `minimum`, `above`, `maximum` and `below`.

    A sweep varies a `traced` setting without recompiling; by default only floats are traced.
    An integer without an upper limit is at most 2³¹ − 1.

    A `Config` field that format 1 lacks needs a `legacy_value`, the value that gives the earlier behaviour: a stored
    file without the field gets it, and digests omit the field at that value.
    """
    metadata = {
        "help": description,
        "choices": choices,
        "per_layer": per_layer,
        "traced": traced,
        "limits": limits,
        "separator": separator,
    }
    if legacy_value is not _NO_LEGACY_VALUE:
        metadata["legacy_value"] = legacy_value
    return dataclasses.field(default=default, metadata=metadata)


def format_value(value: Any) -> str:
    """Formats a value in flag syntax."""
    if isinstance(value, tuple):
        return ",".join(map(format_value, value))
    return str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)


def _get_element_type(field: dataclasses.Field) -> Any:
    return (typing.get_args(field.type) or (field.type,))[0]


class _FieldParser(flags.ArgumentParser):
    """Extends the parser of one element to tuples and None. Its errors name the flag."""

    def __init__(self, *, field: dataclasses.Field, element_parser: flags.ArgumentParser, expected: str) -> None:
        self._field, self._element_parser = field, element_parser
        self.syntactic_help = expected

    def parse(self, argument: str) -> Any:
        if typing.get_origin(self._field.type) is tuple:
            parts = argument.split(self._field.metadata["separator"]) if argument else ()
            return tuple(self._parse_element(part.strip()) for part in parts)
        if not argument and type(None) in typing.get_args(self._field.type):
            return None
        return self._parse_element(argument)

    def _parse_element(self, text: str) -> Any:
        try:
            return self._element_parser.parse(text)
        except ValueError:
            raise InputError(f"--{self._field.name} must be {self.syntactic_help}, not {text!r}") from None


def build_flag_parser(field: dataclasses.Field) -> flags.ArgumentParser:
    """Builds the parser of a field, for the command line, `--grid`, `--for_layer` and `flags.txt`.

    An empty string is None for an optional field. Limits are left to `Settings.check`, which Python values need too.
    """
    element_parser, expected = _ELEMENT_PARSERS[_get_element_type(field)]
    if choices := field.metadata["choices"]:
        element_parser, expected = flags.EnumParser(choices), f"one of {', '.join(choices)}"
    return _FieldParser(field=field, element_parser=element_parser, expected=expected)


def describe_allowed_values(field: dataclasses.Field) -> str:
    """Describes a field's type and declared limits, as in `a number, above 0, below 1`."""
    limits = field.metadata["limits"].items()
    bounds = [f"{_COMPARISONS[name][1]} {limit}" for name, limit in limits if math.isfinite(limit)]
    element = ", ".join([build_flag_parser(field).syntactic_help, *bounds])
    is_tuple = typing.get_origin(field.type) is tuple
    return f"a list separated by '{field.metadata['separator']}'; each {element}" if is_tuple else element


def _check_element(field: dataclasses.Field, value: Any) -> None:
    if (choices := field.metadata["choices"]) and value not in choices:
        raise InputError(f"--{field.name} must be one of {', '.join(choices)}, not {value!r}")
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"--{field.name} must be a finite number, not {value}")
    limits = field.metadata["limits"]
    if _get_element_type(field) is int and not limits.keys() & {"maximum", "below"}:
        limits = limits | _INTEGER_LIMITS
    for name, limit in limits.items():
        compare, relation = _COMPARISONS[name]
        if not compare(value, limit):
            raise InputError(f"--{field.name} must be {relation} {limit}, not {value}")


@dataclasses.dataclass(frozen=True)
class Settings:
    """The base class of every command's flags."""

    @classmethod
    def get_field(cls, name: str) -> dataclasses.Field:
        if name not in cls.__dataclass_fields__:
            raise InputError(f"there is no setting named {name!r}")
        return cls.__dataclass_fields__[name]

    @classmethod
    def get_field_type(cls, name: str) -> type:
        """Returns the type of a setting, or of its elements if it is a tuple."""
        return _get_element_type(cls.get_field(name))

    @classmethod
    def is_traced(cls, name: str) -> bool:
        traced = cls.get_field(name).metadata["traced"]
        return cls.get_field_type(name) is float if traced is None else traced

    @classmethod
    def parse(cls, name: str, text: str) -> Any:
        """Parses `text` as the value of the flag `name`."""
        return build_flag_parser(cls.get_field(name)).parse(text)

    def check(self) -> None:
        """Raises an `InputError` for the first invalid setting."""
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            for element in () if value is None else value if isinstance(value, tuple) else (value,):
                _check_element(field, element)

    @classmethod
    def _get_legacy_values(cls) -> dict[str, Any]:
        fields = dataclasses.fields(cls)
        return {field.name: field.metadata["legacy_value"] for field in fields if "legacy_value" in field.metadata}

    def format_flag(self, name: str) -> str:
        """One line of a flagfile, without its line break."""
        text = format_value(getattr(self, name))
        if "\n" in text or "\r" in text:
            raise InputError(
                f"--{name}={text!r} contains a line break, which flags.txt cannot store; "
                "rename the file, or give the column's index"
            )
        return f"--{name}={text}"

    def format_flagfile(self, omit_legacy: bool = False) -> str:
        """An absl flagfile that sets every field; with `omit_legacy`, every field that is not at its legacy value."""
        omitted = self._get_legacy_values() if omit_legacy else {}
        names = (name for name, value in vars(self).items() if value != omitted.get(name, _NO_LEGACY_VALUE))
        return "".join(f"{self.format_flag(name)}\n" for name in names)

    @classmethod
    def from_flagfile(cls, text: str) -> typing.Self:
        """The inverse of `flagfile`."""
        pairs = (line.removeprefix("--").partition("=")[::2] for line in text.split("\n") if line.startswith("--"))
        return cls(**cls._get_legacy_values() | {name: cls.parse(name, value) for name, value in pairs})
