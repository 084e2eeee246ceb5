"""Models and checkpoints on disk: safetensors, with a JSON description in the header and no pickle."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy

from hsrbm_jax.data.dataset import Schema
from hsrbm_jax.errors import InputError
from hsrbm_jax.files import write_atomically
from hsrbm_jax.models.column_encoding import ColumnEncoding
from hsrbm_jax.models.couplings import Convolution, Dense
from hsrbm_jax.models.directed import DirectedLayer
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.network import Network
from hsrbm_jax.models.units import UNIT_TYPES, Exclusive, MaxPooled, Mixed, StationaryGaussian
from hsrbm_jax.models.whitening import Whitening
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.transforms import OneHot, Scaling

FORMAT_VERSION = 2
MODEL_FILE = "model.safetensors"
_HEADER_KEY = "hsrbm_jax"
# A file can name these types and those in `UNIT_TYPES`, and no others. Their field names are part of the format.
_TYPES: dict[str, type] = {
    "machine": Machine,
    "network": Network,
    "trained_model": TrainedModel,
    "schema": Schema,
    "scaling": Scaling,
    "one_hot": OneHot,
    "column_encoding": ColumnEncoding,
    "mixed": Mixed,
    "exclusive": Exclusive,
    "directed_layer": DirectedLayer,
    "whitening": Whitening,
    "dense": Dense,
    "convolution": Convolution,
    "max_pooled": MaxPooled,
    "stationary_gaussian": StationaryGaussian,
}


def read_json(path: Path) -> Any:
    """The content of a JSON file that a run wrote."""
    try:
        return json.loads(path.read_text("utf-8"))
    except ValueError as error:
        raise InputError(f"{path} is truncated or is not JSON; delete it to compute its content again") from error


def write_arrays(path: Path, arrays: dict[str, Any], description: dict[str, Any]) -> None:
    # safetensors would write a strided array's memory as if it were contiguous.
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    header = json.dumps({"version": FORMAT_VERSION, **description})
    write_atomically(path, safetensors.numpy.save(contiguous, {_HEADER_KEY: header}))


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The inverse of `write_arrays`. Raises an `InputError` for any other file."""
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            description = json.loads((file.metadata() or {})[_HEADER_KEY])
            if (version := description["version"]) > FORMAT_VERSION:
                raise InputError(f"{path} has format version {version}, newer than {FORMAT_VERSION}: upgrade hsrbm_jax")
            return {name: file.get_tensor(name) for name in file.keys()}, description  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is truncated or is not a safetensors file") from error
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(f"{path} was not written by hsrbm_jax") from error


def _serialize_value(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    def serialize_child(key: object, item: Any) -> Any:
        return _serialize_value(item, f"{name}.{key}" if name else str(key), arrays)

    if isinstance(value, jax.Array | np.ndarray):
        arrays[name] = value
        return {"array": name}
    if isinstance(value, tuple | list):
        return [serialize_child(index, item) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {"fields": {key: serialize_child(key, item) for key, item in value.items()}}
    if value is None or isinstance(value, str | int | float):
        return value
    for tag, value_type in (UNIT_TYPES | _TYPES).items():
        if type(value) is value_type:
            fields = {
                field.name: getattr(value, field.name)
                for field in dataclasses.fields(value_type)
                if not (field.metadata.get("is_optional") and getattr(value, field.name) is None)
            }
            return {"type": tag, **_serialize_value(fields, name, arrays)}
    raise InputError(f"cannot save a {type(value).__name__}")


def _deserialize_value(description: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(description, list):
        return tuple(_deserialize_value(item, arrays) for item in description)
    if not isinstance(description, dict):
        return description
    if "array" in description:
        return jnp.asarray(arrays[description["array"]])
    fields = {key: _deserialize_value(item, arrays) for key, item in description["fields"].items()}
    return (UNIT_TYPES | _TYPES)[description["type"]](**fields) if "type" in description else fields


def to_numpy(model: Any) -> dict[str, np.ndarray]:
    """Copies a model's arrays to the host.

    Args:
        model: a `Machine`, a stack of them, a `Network` or a `TrainedModel`.

    Returns:
        The arrays by their names in a saved file, which are their field paths, such as `weights.0`.

    Raises:
        InputError: if `model` contains an unsupported type.
    """
    arrays: dict[str, Any] = {}
    _serialize_value(model, "", arrays)
    return {name: np.array(array) for name, array in arrays.items()}


def save(path: str | Path, model: Any) -> None:
    """Writes a model to a safetensors file, atomically.

    Args:
        path: the file to create or replace.
        model: a `Machine`, a stack of them, a `Network` or a `TrainedModel`.

    Raises:
        InputError: if `model` contains an unsupported type, or `path` is not a regular file.

    >>> import tempfile
    >>> import numpy as np
    >>> import hsrbm_jax as hs
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     hs.save(f"{directory}/rbm.safetensors", hs.rbm(np.ones((3, 2)), np.zeros(3), np.zeros(2)))
    ...     hs.load(f"{directory}/rbm.safetensors").sizes
    (3, 2)
    """
    arrays: dict[str, Any] = {}
    write_arrays(Path(path), arrays, {"model": _serialize_value(model, "", arrays)})


def load(path: str | Path) -> Any:
    """Reads a model that `save` or a command wrote. No code from the file is executed.

    Args:
        path: a safetensors file, or a run directory.

    Returns:
        The saved model; for a run directory, its `TrainedModel`.

    Raises:
        InputError: if the file is missing, truncated, of a newer format, or does not hold a model.
    """
    path = Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
    arrays, description = read_arrays(path)
    try:
        return _deserialize_value(description["model"], arrays)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} does not hold a model") from error


def load_run_model(run: str | Path | None) -> TrainedModel:
    """The model of a run, given its directory or its model file."""
    if not run:
        raise InputError("--run must name a run directory")
    model = load(run)
    if not isinstance(model, TrainedModel):
        raise InputError(f"{run} holds a bare model, not a run")
    return model
