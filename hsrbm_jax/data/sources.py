"""Dispatches a data source to the reader for its format."""

import csv
import dataclasses
import lzma
import zipfile
import zlib
from pathlib import Path

import numpy as np

from hsrbm_jax.data.dataset import Dataset, ReadOptions, mark_unlabelled, require_finite
from hsrbm_jax.data.readers.arrays import (
    IDX_IMAGES,
    read_hdf5,
    read_idx,
    read_idx_directory,
    read_mat,
    read_npy,
    read_npz,
)
from hsrbm_jax.data.readers.named import DOWNLOADS, read_download, read_embedded, read_tfds
from hsrbm_jax.data.readers.selection import select_columns
from hsrbm_jax.data.readers.streams import get_format_suffix
from hsrbm_jax.errors import InputError

HDF5_SUFFIXES = (".h5", ".hdf5")
PARQUET_SUFFIXES = (".parquet", ".pq")
_EMBEDDED_NAMES = ("digits", "iris")
_PICKLE_SUFFIXES = {".pkl", ".pickle", ".joblib", ".pt", ".pth"}


def is_named(source: str) -> bool:
    """Whether `source` is the name of a data set rather than a path."""
    return source in _EMBEDDED_NAMES or source in DOWNLOADS or source.startswith("tfds:")


def read_data(source: str | Path, options: ReadOptions | None = None) -> Dataset:
    """Reads a named data set, a file or a directory. The format is detected, and pickles are never loaded.

    Args:
        source: "digits", "iris", "mnist", "fashion_mnist", "tfds:NAME", or a path. A file may be delimited text,
            Parquet, ARFF, LIBSVM, an alignment, `.npy`, `.npz`, `.mat`, HDF5, IDX, or a multi-frame TIFF or GIF. A
            directory holds images or IDX files.
        options: Overrides what would be inferred, such as the label column. None uses `ReadOptions()`.

    Returns:
        A `Dataset` with the unscaled `inputs`, the `labels`, and any `validation` and `test` splits of the source.
        A missing value is NaN, and a column of text holds indices into its `categories`.

    Raises:
        InputError: If the source is missing, malformed, ambiguous or too large for memory, or has infinite values.

    Examples:
        >>> import hsrbm_jax as hs
        >>> iris = hs.read_data("iris")
        >>> iris.inputs.shape, str(iris.labels[0])
        ((150, 4), 'setosa')
    """
    options = options or ReadOptions()
    try:
        return _validate_splits(_read_source(str(source), options), options)
    except UnicodeError as error:
        raise InputError(f"{source}: the file is not {options.encoding} text; set --encoding") from error
    except (
        ValueError,
        OSError,
        EOFError,
        MemoryError,
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        csv.Error,
    ) as error:
        raise InputError(f"{source}: {error}") from error


def _validate_splits(dataset: Dataset, options: ReadOptions, split_name: str | None = None) -> Dataset:
    """Checks the values of every split. A NaN label marks an unlabelled row."""
    if options.label == "none":
        dataset = dataclasses.replace(dataset, labels=None, labelled=None)
    elif dataset.labels is not None and dataset.labels.dtype.kind == "f":
        dataset = mark_unlabelled(dataset, ~np.isnan(dataset.labels))
    try:
        require_finite(dataset, options.allows_missing)
    except InputError as error:
        raise InputError(f"in its {split_name} split, {error}" if split_name else str(error)) from None
    validation = dataset.validation and _validate_splits(dataset.validation, options, "validation")
    test = dataset.test and _validate_splits(dataset.test, options, "test")
    return dataclasses.replace(dataset, validation=validation, test=test)


def _read_source(source: str, options: ReadOptions) -> Dataset:
    if source in _EMBEDDED_NAMES:
        return read_embedded(source)
    if source in DOWNLOADS:
        return read_download(source)
    if source.startswith("tfds:"):
        return read_tfds(source.removeprefix("tfds:"))
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"no such file or directory, and not one of {', '.join([*_EMBEDDED_NAMES, *DOWNLOADS])}")
    image_shape = options.schema.image_shape if options.schema else None
    if path.is_dir():
        if any(IDX_IMAGES.match(file.name) for file in path.iterdir()):
            return read_idx_directory(path)
        from hsrbm_jax.data.readers.images import read_image_directory

        return read_image_directory(path, image_shape)
    suffix = get_format_suffix(path)
    if path.stat().st_size == 0:
        raise InputError("the file is empty")
    if suffix in _PICKLE_SUFFIXES:
        raise InputError("a pickle can run code, so it is never loaded; save the data as .npz")
    if suffix in (".xls", ".xlsx", ".ods"):
        raise InputError("spreadsheet formats are not supported; save the sheet as CSV")
    if suffix == ".npy":
        return select_columns(read_npy(path), options)
    if suffix == ".npz":
        return read_npz(path, options)
    if suffix == ".mat":
        return read_mat(path, options)
    if suffix in HDF5_SUFFIXES:
        return read_hdf5(path, options)
    if suffix in (".tif", ".tiff", ".gif"):
        from hsrbm_jax.data.readers.images import read_image_frames

        return read_image_frames(path, image_shape)
    if "ubyte" in path.name or suffix == ".idx":
        return read_idx(path)
    # pyarrow is slow to import.
    from hsrbm_jax.data.readers.arrow import read_parquet
    from hsrbm_jax.data.readers.features import convert_table
    from hsrbm_jax.data.readers.text import read_text

    return convert_table(read_parquet(path), options) if suffix in PARQUET_SUFFIXES else read_text(path, options)
