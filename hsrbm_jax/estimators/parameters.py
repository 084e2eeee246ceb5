"""Validates the estimators' parameters through `Config`, with errors that name parameters instead of flags."""

import contextlib
import numbers
import re
import typing
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hsrbm_jax.errors import InputError
from hsrbm_jax.runs.config import Config, ReadingConfig

_FLAG = re.compile(r"(?<![\w'-])--(\w+)")
# Flags that select or read files, or that only add metrics, which an estimator would ignore.
_INAPPLICABLE_SETTINGS = {
    *("data", "test_data", "validation_data", "weights", "init_from", "task", "likelihood"),
    *ReadingConfig.__dataclass_fields__,
}
_ACCEPTED_TYPES: dict[type, tuple[Any, str]] = {
    int: (numbers.Integral, "an integer"),
    float: (numbers.Real, "a number"),
    bool: (numbers.Integral | np.bool_, "True or False"),
    str: (str, "a string"),
}


@contextlib.contextmanager
def translate_flags(parameter_names: Mapping[str, str]) -> Iterator[None]:
    """Replaces each `--flag` in an `InputError` with its entry in `parameter_names`, or else with its bare name."""
    try:
        yield
    except InputError as error:
        error.args = (_FLAG.sub(lambda match: parameter_names.get(match[1], match[1]), str(error)),)
        raise


def check_extra_settings(settings: Any) -> dict[str, Any]:
    """Validates an estimator's `settings` parameter, and returns it as a dict."""
    if not isinstance(settings, Mapping | None):
        raise InputError(f"settings must be a dict or None, not {settings!r}")
    if inapplicable := _INAPPLICABLE_SETTINGS.intersection(settings or ()):
        raise InputError(f"settings[{min(inapplicable)!r}] does not apply to an estimator")
    return dict(settings or {})


def build_config(settings: Mapping[str, Any]) -> Config:
    """A checked `Config`. Unlike flags, Python values have not been parsed, so their types are checked too."""
    config = Config(**{name: _convert_setting(name, value) for name, value in settings.items()})
    config.check()
    return config


def _convert_setting(name: str, value: Any) -> Any:
    annotation, (accepted_type, description) = Config.get_field(name).type, _ACCEPTED_TYPES[Config.get_field_type(name)]
    if name == "column_types" and isinstance(value, Mapping):
        value = [f"{column}:{column_type}" for column, column_type in value.items()]
    if value is None and type(None) in typing.get_args(annotation):
        return None
    is_tuple = typing.get_origin(annotation) is tuple
    elements = tuple(value) if is_tuple and isinstance(value, tuple | list | range | np.ndarray) else (value,)
    for element in elements:
        if not isinstance(element, accepted_type):
            raise InputError(f"--{name} must be {description}, not {element!r}")
    return tuple(map(Config.get_field_type(name), elements)) if is_tuple else value
