"""What identifies a run: its settings, the fingerprints of its data, and their text in `flags.txt`.

The hashed bytes are part of the stored formats, so nothing here may depend on a tuned constant or on pytree order.
"""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Shaped

from hsrbm_jax.cases import Cases
from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.data.schema import Preprocessing
from hsrbm_jax.errors import InputError
from hsrbm_jax.files import encode_text
from hsrbm_jax.host import map_on_cores, read_rows
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.inputs import SPLIT_NAMES, Inputs, prepare_inputs, read_training_data
from hsrbm_jax.runs.storage import to_numpy
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.transforms import Scaling

_BLOCK_ELEMENTS = 2**21
_FINGERPRINTS = "# fingerprints: "
_DERIVED = "# derived from the data: "
_GROUP_DEFAULTS = "# derived for each group of points: "
_FORMAT_1_FINGERPRINT = "# data of fingerprint "
_FORMAT_1_KEY = "format_1"
# Format 1 does not record which settings were derived. These are all that could be.
_FORMAT_1_DERIVED: tuple[str, ...] = (
    *("epochs", "learning_rate", "penalty_weight", "group_weight", "cosine_weight"),
    *("hidden_bias", "validation_size", "visible", "task"),
)
# These had a constant default in format 1. A run that has that value keeps it.
_FORMAT_1_CONSTANTS = {
    "hidden_units": "bernoulli",
    "sampler": "cd",
    "gibbs_steps": 1,
    "momentum": 0.9,
    "l1_decay": 0.0,
    "schedule": "cosine",
    "target": 0.1,
    "weight_decay": 0.01,
}
_SWEEP_FLAGS = ("--grid=", "--draws=")
_ABSENT = "none"


def compute_digest(text: str) -> str:
    return hashlib.sha256(encode_text(text)).hexdigest()[:8]


def _split_rows(matrix: Any) -> list[slice]:
    block_rows = max(1, _BLOCK_ELEMENTS // matrix.shape[1])
    return [slice(start, start + block_rows) for start in range(0, matrix.shape[0], block_rows)]


def compute_format_1_fingerprint(train: Cases, preprocessing: Preprocessing) -> str:
    """The fingerprint of the preprocessed training split, which format 1 stores and default directory names hash."""
    digest = hashlib.sha256()
    scaling = (preprocessing.offset, preprocessing.scale) if isinstance(preprocessing, Scaling) else ()
    for rows in _split_rows(train.inputs):
        block = train.take(rows)
        for leaf in (block.inputs, block.targets, block.weights, *scaling):
            if leaf is not None:
                is_narrow = leaf.dtype.itemsize <= 4 and leaf.dtype.isnative
                digest.update(np.ascontiguousarray(leaf, None if is_narrow else np.float32).data)
    return digest.hexdigest()[:16]


def _hash_values(values: Shaped[np.ndarray, "..."]) -> bytes:
    """Hashes the narrowest dtype that holds the values exactly, so that their own dtype does not matter."""
    with np.errstate(invalid="ignore", over="ignore"):
        for dtype in (np.uint8, np.float32, np.float64):
            narrowed = np.ascontiguousarray(values, dtype)
            if narrowed.dtype == values.dtype or ((narrowed == values) | np.isnan(narrowed)).all():
                break
    return hashlib.sha256(narrowed.data).digest()


def _combine_hashes(description: Any, hashes: Iterable[bytes]) -> str:
    return hashlib.sha256(json.dumps(description).encode() + b"".join(hashes)).hexdigest()[:16]


def compute_split_fingerprint(inputs: Inputs, name: str) -> str:
    dataset, schema = inputs.datasets[name], inputs.schema
    if dataset is None:
        return _ABSENT
    examples = inputs.get_examples(name)
    matrix = examples.inputs if schema.symbols else dataset.inputs

    hashes = map_on_cores(lambda rows: _hash_values(read_rows(matrix, rows)), _split_rows(matrix))
    if examples.targets is not None:
        labels = np.asarray(examples.targets)
        if not schema.label_names:  # real targets are rounded in `examples`
            labels = np.where(np.isnan(labels[:, 0]), np.nan, np.asarray(dataset.labels, np.float64))
        hashes.append(_hash_values(labels))
    description = [matrix.shape, schema.columns, schema.label_names, schema.symbols]
    return _combine_hashes([*description, dataset.categories] if dataset.categories else description, hashes)


def compute_tensor_fingerprint(model: Any) -> str:
    """The fingerprint of the arrays of anything that `save` accepts."""
    arrays = dict(sorted(to_numpy(model).items()))
    return _combine_hashes(list(arrays), map(_hash_values, arrays.values()))


def _compute_preprocessing_fingerprint(inputs: Inputs) -> str:
    shifts = inputs.schema.input_shift, inputs.schema.target_shift, inputs.schema.target_scale
    return _combine_hashes([compute_tensor_fingerprint(inputs.preprocessing), *shifts], [])


def compute_fingerprints(inputs: Inputs) -> dict[str, str]:
    """Fingerprints of each raw split, of the row weights, and of the preprocessing."""
    weights = inputs.splits.train.weights
    return {name: compute_split_fingerprint(inputs, name) for name in SPLIT_NAMES} | {
        "weights": _ABSENT if weights is None else _combine_hashes(None, [_hash_values(np.asarray(weights))]),
        "preprocessing": _compute_preprocessing_fingerprint(inputs),
    }


def _parse_group_defaults(text: str) -> list[dict[str, Any]]:
    try:
        return [dict(defaults) for defaults in json.loads(text)]
    except (ValueError, TypeError):
        raise InputError("the derived settings of the sweep are not a JSON list of objects") from None


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """The content of a `flags.txt`.

    Attributes:
        comments: what else defines the job: a `prune` command, or the digest of a sweep's points.
        derived_names: the settings that the user left to be derived from the data.
        absent_names: the settings that were added, or whose default became derived, after the file was written.
        group_defaults: a sweep's derived settings, for each group of its points. Format 1 has none.
    """

    config: Config
    fingerprints: Mapping[str, str]
    comments: tuple[str, ...] = ()
    sweep_flags: tuple[str, ...] = ()
    derived_names: tuple[str, ...] = ()
    absent_names: tuple[str, ...] = ()
    group_defaults: Sequence[Mapping[str, Any]] = ()

    @property
    def is_format_1(self) -> bool:
        return _FORMAT_1_KEY in self.fingerprints

    def format_text(self) -> str:
        """Format 2. The fingerprints come last, so that a truncated file has none."""
        lines = [
            *self.sweep_flags,
            *(f"# {' '.join(comment.splitlines())}" for comment in self.comments),
            *([_GROUP_DEFAULTS + json.dumps(self.group_defaults)] if self.group_defaults else []),
            _DERIVED + " ".join(self.derived_names),
            _FINGERPRINTS + " ".join(f"{name}={value}" for name, value in self.fingerprints.items()),
        ]
        return self.config.format_flagfile() + "".join(f"{line}\n" for line in lines)

    @classmethod
    def parse_text(cls, text: str, config_type: type[Config] = Config) -> Self:
        """Reads format 1 or 2."""
        fingerprints: dict[str, str] = {}
        group_defaults: Sequence[Mapping[str, Any]] = ()
        comments, sweep_flags, flags, derived_names = [], list[str](), list[str](), _FORMAT_1_DERIVED
        for line in text.split("\n")[:-1]:
            if line.startswith(_FINGERPRINTS):
                fingerprints = dict(pair.partition("=")[::2] for pair in line.removeprefix(_FINGERPRINTS).split())
            elif line.startswith(_FORMAT_1_FINGERPRINT):
                fingerprints = {_FORMAT_1_KEY: line.removeprefix(_FORMAT_1_FINGERPRINT)}
            elif line.startswith(_DERIVED):
                derived_names = tuple(line.removeprefix(_DERIVED).split())
            elif line.startswith(_GROUP_DEFAULTS):
                group_defaults = _parse_group_defaults(line.removeprefix(_GROUP_DEFAULTS))
            elif line.startswith("# "):
                comments.append(line.removeprefix("# "))
            else:
                (sweep_flags if line.startswith(_SWEEP_FLAGS) else flags).append(line)
        if _FORMAT_1_KEY not in fingerprints and not fingerprints.keys() >= {*SPLIT_NAMES, "weights"}:
            raise InputError("it is truncated: the fingerprint of the data is missing")
        config = config_type.from_flagfile("\n".join(flags))
        stored_names = {line.removeprefix("--").partition("=")[0] for line in flags}
        absent_names = tuple(name for name in vars(config) if name not in stored_names)
        if _FORMAT_1_KEY in fingerprints:
            absent_names += tuple(name for name, value in _FORMAT_1_CONSTANTS.items() if getattr(config, name) == value)
        return cls(
            config, fingerprints, tuple(comments), tuple(sweep_flags), derived_names, absent_names, group_defaults
        )

    def apply_stored_defaults(self, config: Config) -> Config:
        """`config` with this run's values for the derived and later-added settings that it leaves at default."""
        names = [name for name in self.derived_names if getattr(config, name, False) is None]
        names += [name for name in self.absent_names if getattr(config, name) == config.get_field(name).default]
        return dataclasses.replace(config, **{name: getattr(self.config, name) for name in names})

    def has_training_split(self, inputs: Inputs) -> bool:
        """Whether `inputs`, prepared with the run's model, have the run's training rows."""
        if self.is_format_1:
            fingerprint = compute_format_1_fingerprint(inputs.splits.train, inputs.preprocessing)
            return fingerprint == self.fingerprints[_FORMAT_1_KEY]
        return compute_split_fingerprint(inputs, "training") == self.fingerprints["training"]

    def read_dataset(self, config: Config) -> Dataset:
        """`read_training_data` for this run.

        Format 1 read class codes such as 007 as numbers, as regression does, and had no missing values.
        """
        if self.is_format_1:
            return read_training_data(dataclasses.replace(config, task="regression"), missing=False)
        return read_training_data(config)

    def repeat_split(self, config: Config, dataset: Dataset, model: TrainedModel | None = None) -> Inputs:
        """`prepare_inputs` for this run. Format 1 held out the last rows of a streamed file, which had no labels."""
        inputs = prepare_inputs(config, dataset, model=model)
        row_count = len(inputs.splits.validation or ())
        may_differ = self.is_format_1 and row_count and dataset.labels is None and dataset.validation is None
        if not may_differ or self.has_training_split(inputs):
            return inputs
        train, validation = dataset.take(slice(-row_count)), dataset.take(slice(-row_count, None))
        return prepare_inputs(config, dataclasses.replace(train, validation=validation), model=model)

    def find_changed_source(self, config: Config, inputs: Inputs) -> str | None:
        """The files of `config` that do not hold what this run read, if there are any."""
        if self.is_format_1:
            return None if self.has_training_split(inputs) else " or ".join(filter(None, (config.data, config.weights)))
        current = compute_fingerprints(inputs)
        sources = dict(zip(SPLIT_NAMES, (None, config.validation_data, config.test_data)), weights=config.weights)
        changed = (
            source or config.data for name, source in sources.items() if current[name] != self.fingerprints[name]
        )
        return next(changed, None)


@dataclasses.dataclass(frozen=True, eq=False)
class RunIdentity:
    """A job that is about to run. The attributes are those of `RunRecord`.

    Attributes:
        source_model: the model that a pruning job or a warm start starts from.
    """

    config: Config
    inputs: Inputs
    comments: tuple[str, ...] = ()
    sweep_flags: tuple[str, ...] = ()
    derived_names: tuple[str, ...] = ()
    source_model: Any = None
    group_defaults: Sequence[Mapping[str, Any]] = ()

    def _compute_model_fingerprint(self) -> dict[str, str]:
        return {} if self.source_model is None else {"source_model": compute_tensor_fingerprint(self.source_model)}

    def _build_record(self, fingerprints: Mapping[str, str]) -> RunRecord:
        return RunRecord(
            self.config, fingerprints, self.comments, self.sweep_flags, self.derived_names, (), self.group_defaults
        )

    def format_text(self) -> str:
        """The job's `flags.txt`."""
        return self._build_record(compute_fingerprints(self.inputs) | self._compute_model_fingerprint()).format_text()

    def compute_digest(self) -> str:
        """The digest in a default directory's name. It hashes the text of format 1, so that released names persist."""
        fingerprint = compute_format_1_fingerprint(self.inputs.splits.train, self.inputs.preprocessing)
        lines = [*(f"# {comment}" for comment in self.comments), _FORMAT_1_FINGERPRINT + fingerprint, *self.sweep_flags]
        lines += self._compute_model_fingerprint().values()
        return compute_digest(self.config.format_flagfile(omit_legacy=True) + "".join(f"{line}\n" for line in lines))

    def require_match(self, stored: RunRecord, directory: Path, stored_preprocessing: Preprocessing | None) -> None:
        """Rejects the record of another job. A finished run has a `stored_preprocessing`, and refits none."""
        # Values are compared as they would be read back, whatever their Python type or the locale.
        text = encode_text(self._build_record(stored.fingerprints).format_text())
        current = RunRecord.parse_text(text.decode(errors="surrogateescape"), type(self.config))
        differences = [
            stored.config.format_flag(name)
            for name, value in vars(current.config).items()
            if getattr(stored.config, name) != value
        ]
        differences += [flag for flag in stored.sweep_flags if flag not in current.sweep_flags]
        if differences:
            raise InputError(f"{directory} holds another run, with {differences[0]}; choose another --out")
        inputs = self.inputs._replace(preprocessing=stored_preprocessing or self.inputs.preprocessing)
        if source := stored.find_changed_source(self.config, inputs):
            raise InputError(
                f"{directory} holds another run, with data that differ from {source}; choose another --out"
            )
        if (stored.comments, stored.sweep_flags) != (current.comments, current.sweep_flags):
            detail = "".join(f", with {comment}" for comment in stored.comments[:1])
            raise InputError(f"{directory} holds another run{detail}; choose another --out")
        expected = self._compute_model_fingerprint()
        if stored_preprocessing is None:
            expected["preprocessing"] = _compute_preprocessing_fingerprint(inputs)
        for name, fingerprint in expected.items():
            if stored.fingerprints.get(name, fingerprint) != fingerprint:
                raise InputError(f"{directory} holds another run, with a different {name}; choose another --out")
