"""Writes a copy of a data file in which only the missing cells differ."""

from pathlib import Path

import numpy as np

from hsrbm_jax.data.dataset import Dataset, ReadOptions
from hsrbm_jax.data.filling.arrays import fill_array_file
from hsrbm_jax.data.filling.values import FilledValues
from hsrbm_jax.data.readers.streams import compress_content, get_format_suffix, is_compressed
from hsrbm_jax.data.sources import HDF5_SUFFIXES, PARQUET_SUFFIXES, is_named
from hsrbm_jax.errors import InputError
from hsrbm_jax.files import write_atomically

_FORMATS = {
    ".npy": "npy",
    ".npz": "npz",
    ".mat": "mat",
    ".arff": "arff",
    **dict.fromkeys(HDF5_SUFFIXES, "hdf5"),
    **dict.fromkeys(PARQUET_SUFFIXES, "parquet"),
}


def check_fillable(source: str | Path, options: ReadOptions, output_path: Path) -> str:
    """The format of `source`. Rejects one that has no missing cells to fill, and an `output_path` of another format."""
    from hsrbm_jax.data.readers.text import detect_text_format, read_first_lines  # pyarrow is slow to import

    path = Path(source).expanduser()
    if is_named(str(source)) or not path.is_file():
        raise InputError(f"{source} is not a file; only a table or an array file can be filled")
    file_format = _FORMATS.get(get_format_suffix(path))
    if file_format is None:
        file_format = detect_text_format(read_first_lines(path, options.encoding), options)
        if file_format not in ("delimited", "arff"):
            raise InputError(f"{source} is not a table or an array file; `hsrbm sample --data` completes other data")
    is_text = file_format in ("delimited", "arff")
    output_format = _FORMATS.get(get_format_suffix(output_path), "text")
    if output_format not in (file_format, is_text and "text") or (is_compressed(output_path) and not is_text):
        raise InputError(f"the output has the format of {path.name}, so it cannot be named {output_path.name}")
    return file_format


def write_filled(
    source: str | Path,
    options: ReadOptions,
    dataset: Dataset,
    filled_inputs: np.ndarray,
    output_path: Path,
    *,
    validation: np.ndarray | None = None,
    test: np.ndarray | None = None,
) -> int:
    """Writes `source` to `output_path` with the missing cells of its features filled.

    Args:
        source: A file of delimited text, ARFF, Parquet, `.npy`, `.npz`, `.mat` or HDF5.
        options: The options with which `dataset` was read.
        dataset: The result of `read_data(source, options)`.
        filled_inputs: Values in the shape and coding of `dataset.inputs`. Only those of missing cells are used.
        output_path: A path for the same format. Text is compressed as its suffix says.
        validation: `filled_inputs` for `dataset.validation`, if that has missing cells.
        test: `filled_inputs` for `dataset.test`, if that has missing cells.

    Returns:
        The number of filled cells. A category that the model does not know is left as it is.
    """
    file_format, path = check_fillable(source, options, output_path), Path(source).expanduser()
    splits = {
        "train": (dataset, filled_inputs),
        "validation": (dataset.validation, validation),
        "test": (dataset.test, test),
    }
    values = {
        name: FilledValues(split, split.inputs if filled is None else filled, options.schema)
        for name, (split, filled) in splits.items()
        if split is not None
    }
    if file_format in ("delimited", "arff"):
        from hsrbm_jax.data.filling.text import fill_text_file

        content, filled_count = fill_text_file(path, file_format, options, values["train"])
    elif file_format == "parquet":
        from hsrbm_jax.data.filling.parquet import fill_parquet_file

        content, filled_count = fill_parquet_file(path, values["train"])
    else:
        content = fill_array_file(path, file_format, options, values)
        filled_count = sum(int(split.is_missing.sum()) for split in values.values())
    write_atomically(output_path, compress_content(content, output_path))
    return filled_count
