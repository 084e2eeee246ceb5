"""A run's directory: its name, its lock, and the job that it holds."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from hsrbm_jax.errors import InputError
from hsrbm_jax.files import write_atomically
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.identity import RunIdentity, RunRecord
from hsrbm_jax.runs.storage import MODEL_FILE, load_run_model, read_json

FLAGS_FILE = "flags.txt"
METRICS_FILE = "metrics.json"
CHECKPOINTS = "checkpoints"
_LOCK_FILE = ".lock"


def get_default_directory(command: str, identity: RunIdentity) -> Path:
    """A path that depends only on the job, so that the same command resumes it."""
    name = Path(identity.config.data.removeprefix("tfds:")).name.split(".")[0]
    return Path("runs") / f"{command}-{name}-{identity.compute_digest()}"


def _read_flags_text(directory: Path) -> str:
    return (directory / FLAGS_FILE).read_text("utf-8", "surrogateescape")


def read_record(directory: Path, config_type: type[Config] = Config) -> RunRecord | None:
    """The content of a directory's `flags.txt`, if it has one."""
    if not (directory / FLAGS_FILE).exists():
        return None
    try:
        return RunRecord.parse_text(_read_flags_text(directory), config_type)
    except InputError as error:
        raise InputError(f"cannot read {directory / FLAGS_FILE}: {error}") from None


def apply_stored_defaults(directory: Path, config: Config) -> Config:
    """`config` with the defaults that the run in `directory` was started with, which a later release may change."""
    record = read_record(directory, type(config))
    if record is None:
        return config
    if record.is_format_1 and (directory / METRICS_FILE).exists():
        # The run may have had its derived values as flags, and must then not match a command without them.
        record = dataclasses.replace(record, derived_names=())
    return record.apply_stored_defaults(config)


def _require_empty_or_run(directory: Path) -> None:
    if directory.exists() and not directory.is_dir():
        raise InputError(f"--out={directory} is a file, not a directory")
    has_files = directory.exists() and any(not path.name.startswith(".") for path in directory.iterdir())
    if has_files and not (directory / FLAGS_FILE).exists():
        raise InputError(f"{directory} is not empty; choose another --out")


def _require_same_job(directory: Path, identity: RunIdentity | str) -> None:
    if isinstance(identity, str):
        if _read_flags_text(directory) != identity:
            raise InputError(f"{directory} holds another run; choose another --out")
    elif record := read_record(directory, type(identity.config)):
        preprocessing = load_run_model(directory).preprocessing if (directory / METRICS_FILE).exists() else None
        identity.require_match(record, directory, preprocessing)


@contextlib.contextmanager
def lock_directory(directory: Path, identity: RunIdentity | str) -> Iterator[None]:
    """Locks a directory that is new, empty, or holds this job. Any other is rejected and left unchanged.

    A string identifies a directory that holds several jobs, and is the complete text of its `flags.txt`.
    """
    _require_empty_or_run(directory)
    has_record = (directory / FLAGS_FILE).exists()
    if has_record:
        _require_same_job(directory, identity)
    text = None if has_record else identity if isinstance(identity, str) else identity.format_text()
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / _LOCK_FILE, timeout=0).acquire()
    except filelock.Timeout:
        raise InputError(f"another process is working in {directory}") from None
    with lock:
        if text is not None and (directory / FLAGS_FILE).exists():  # written by another process since the check
            _require_same_job(directory, identity)
        elif text is not None:
            write_atomically(directory / FLAGS_FILE, text)
        yield


def read_finished_metrics(directory: Path) -> dict[str, Any] | None:
    """The metrics of a finished run, or None. They are the last file that a run writes."""
    path = directory / METRICS_FILE
    if not path.exists():
        return None
    if not isinstance(metrics := read_json(path), dict) or "hidden" not in metrics:
        raise InputError(f"{path} does not hold the metrics of a run; delete it to compute them again")
    return metrics


def read_run_record(run: str | Path) -> RunRecord | None:
    """The record of a run, given its directory or its model file. A model file under another name has none."""
    if Path(run).is_dir():
        return read_record(Path(run))
    return read_record(Path(run).parent) if Path(run).name == MODEL_FILE else None
