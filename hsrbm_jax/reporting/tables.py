"""Formats and writes tables and arrays."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from hsrbm_jax.batching import BlockSize, count_block_rows, split_matrix
from hsrbm_jax.data.escaping import escape_formula
from hsrbm_jax.errors import InputError
from hsrbm_jax.files import write_atomically


def _format_csv_value(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return " ".join(map(str, value))
    if isinstance(value, str):
        return escape_formula(value)
    return f"{value:.7g}" if isinstance(value, float) else value


def format_csv(rows: Iterable[Iterable[Any]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_format_csv_value, row) for row in rows)
    return buffer.getvalue()


def _tabulate_records(records: Sequence[Mapping[str, Any]]) -> list[list[Any]]:
    """Returns a header with the union of the keys, followed by a row per record."""
    names = list({name: None for record in records for name in record})
    return [names, *([record.get(name) for name in names] for record in records)]


def write_records(path: Path, records: Sequence[Mapping[str, Any]]) -> None:
    """Writes a CSV file with a row per record and a column per key."""
    write_atomically(path, format_csv(_tabulate_records(records)))


def format_table(records: Sequence[Mapping[str, Any]]) -> str:
    """Formats records as a text table with aligned columns."""
    text_rows = [
        [f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value) for value in row]
        for row in _tabulate_records(records)
    ]
    widths = [max(map(len, column)) for column in zip(*text_rows)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in text_rows)


def check_output(path: str | None, suffixes: Sequence[str], overwrite: bool, source: str | None = None) -> Path:
    """Validates `--out` before the computation starts, and creates its parent directory.

    Without `suffixes`, any is allowed. The input file `source` is never replaced.
    """
    if not path or (suffixes and Path(path).suffix.lower() not in suffixes):
        raise InputError(f"--out must name a {' or '.join(suffixes)} file")
    if (
        source
        and Path(path).exists()
        and Path(source).expanduser().exists()
        and Path(source).expanduser().samefile(path)
    ):
        raise InputError(f"{path} is the input, which is never replaced; choose another --out")
    if Path(path).is_dir():
        raise InputError(f"--out={path} is a directory, not a file")
    if Path(path).exists() and not overwrite:
        raise InputError(f"{path} exists; choose another name, or pass --overwrite")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path)


def _format_exactly(values: Float[np.ndarray, "rows columns"]) -> str:
    """Formats CSV lines with the shortest representation that round-trips in the array's dtype."""
    return "".join(",".join(text.removesuffix(".0") for text in row) + "\n" for row in values.astype(str).tolist())


def write_matrix(path: Path, values: np.ndarray, names: Sequence[str], exact: bool = False) -> None:
    """Writes a `.npy` file, or a `.csv` file with columns `names`, whose floats have 7 digits unless `exact`."""
    buffer = io.BytesIO()
    if path.suffix.lower() == ".npy":
        np.save(buffer, values, allow_pickle=False)
    else:
        buffer.write(format_csv([names]).encode())
        rows = values.reshape(len(values), -1)
        for block in (
            rows[indices] for indices in split_matrix(rows, count_block_rows(rows.shape[1], BlockSize.CSV_TEXT))
        ):
            if block.dtype.kind != "f":
                buffer.write(format_csv(block.tolist()).encode())
            elif exact:
                buffer.write(_format_exactly(block).encode())
            else:
                np.savetxt(buffer, block, "%.7g", ",")
    write_atomically(path, buffer.getbuffer())
