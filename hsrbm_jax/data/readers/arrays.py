"""Readers of array files: NumPy, SciPy, HDF5, IDX and MATLAB."""

import gzip
import math
import re
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hsrbm_jax.data.dataset import Dataset, ReadOptions, convert_arrays
from hsrbm_jax.data.memory import get_available_memory, require_memory
from hsrbm_jax.data.readers.selection import is_column_index, select_columns
from hsrbm_jax.errors import InputError

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
IDX_IMAGES = re.compile(r"(?P<split>.*)images[-.]idx3[-.]ubyte(\.gz)?$")

_INPUT_WORDS = {"x", "data", "images", "inputs", "features", "fea"}
_LABEL_WORDS = {"y", "label", "labels", "target", "targets", "gnd", "classes"}
_WEIGHT_WORDS = {"weight", "weights", "sample_weight", "sample_weights"}
SPLIT_WORDS = {
    "validation": {"valid", "validation", "val", "dev"},
    "test": {"test", "testing", "tst", "te"},
    "train": {"train", "training", "trn", "tr"},
}
_TORONTO_EXPRESSIONS = 7


def read_npy(path: Path) -> Dataset:
    """Loads the array, or memory-maps it if it needs at least a quarter of the free memory."""
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    if array.nbytes < get_available_memory() / 4:
        array = np.load(path, allow_pickle=False)
    return convert_arrays(array)


def read_weights(path: Path, count: int) -> np.ndarray:
    """Reads `count` non-negative row weights from a `.npy` or text file."""
    try:
        weights = np.load(path, allow_pickle=False) if path.suffix == ".npy" else np.loadtxt(path, encoding="utf-8-sig")
        weights = weights.astype(np.float32)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path}: {error}") from error
    return _validate_weights(weights, count, str(path))


def _validate_weights(weights: np.ndarray, count: int, description: str) -> np.ndarray:
    weights = weights.astype(np.float32).ravel()
    if len(weights) != count or not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise InputError(f"{description} must hold {count:,} finite weights, none negative and not all zero")
    return weights


def read_npz(path: Path, options: ReadOptions) -> Dataset:
    """Reads named arrays, or a matrix that `scipy.sparse.save_npz` wrote."""
    if not is_sparse_archive(arrays := read_npz_arrays(path)):
        return convert_named_arrays(arrays, options, "rows")
    import scipy.sparse

    matrix = scipy.sparse.load_npz(path)
    require_memory(matrix.dtype.itemsize * math.prod(matrix.shape), f"a dense matrix of shape {matrix.shape}")
    if hasattr(matrix, "check_format"):  # `toarray` would write out of bounds for invalid indices
        matrix.check_format()
    return select_columns(convert_arrays(matrix.toarray()).add_notes("a sparse matrix"), options)


def is_sparse_archive(arrays: Mapping[str, np.ndarray]) -> bool:
    return {"format", "shape", "data"} <= arrays.keys()


def read_npz_arrays(path: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        require_memory(sum(member.file_size for member in archive.infolist()), "decompressing the file")
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)


def read_hdf5(path: Path, options: ReadOptions) -> Dataset:
    return convert_named_arrays(read_hdf5_arrays(path), options, "rows")


def read_hdf5_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays of every group, named by their paths."""
    try:
        import h5py
    except ImportError as error:
        raise InputError("HDF5 files need h5py, which is not installed on Python 3.15; save as .npz") from error
    with h5py.File(path) as file:
        names: list[str] = []
        file.visit(names.append)
        stored = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset) and file[name].ndim}
        require_memory(sum(array.nbytes for array in stored.values()), "reading the file")
        return {name: array[()] for name, array in stored.items()}


def read_mat_arrays(path: Path) -> dict[str, np.ndarray]:
    import scipy.io
    import scipy.sparse

    try:
        require_memory(8 * sum(math.prod(shape) for _, shape, _ in scipy.io.whosmat(path)), "decompressing the file")
        contents = {name: value for name, value in scipy.io.loadmat(path).items() if not name.startswith("__")}
    except NotImplementedError as error:
        raise InputError("this is a MATLAB 7.3 file; save it again with save(..., '-v7')") from error
    except (scipy.io.matlab.MatReadError, IndexError, TypeError) as error:
        raise InputError("the file is truncated or is not a MATLAB file") from error
    return {name: value.toarray() if scipy.sparse.issparse(value) else value for name, value in contents.items()}


def read_mat(path: Path, options: ReadOptions) -> Dataset:
    arrays = read_mat_arrays(path)
    if {"images", "labs_ex", "folds"} <= arrays.keys():
        return _convert_toronto_faces(arrays)
    return convert_named_arrays(arrays, options, options.cases_in)


def _convert_toronto_faces(arrays: Mapping[str, np.ndarray]) -> Dataset:
    """Uses the first of the five folds. Unlabelled faces are added to the training split."""
    labels, fold = arrays["labs_ex"].ravel().astype(int), arrays["folds"][:, 0]
    faces = replace(convert_arrays(arrays["images"], labels), labelled=(labels >= 1) & (labels <= _TORONTO_EXPRESSIONS))
    train = replace(faces.take(fold <= 1), validation=faces.take(fold == 2), test=faces.take(fold == 3))
    return train.add_notes("Toronto faces, fold 1")


def _split_words(name: str) -> list[str]:
    """`X_train`, `trainX` and `Xtrain` all give x and train."""
    return [word.lower() for word in re.findall(r"^[XYxy](?=t[res]|val)|[A-Z]?[a-z]+|[A-Z]+|\d+", name)]


class ArrayRoles(NamedTuple):
    """The names of the arrays of one split."""

    inputs: str
    labels: str | None
    weights: str | None


def locate_arrays(
    arrays: Mapping[str, np.ndarray], options: ReadOptions, cases_in: str
) -> tuple[dict[str, ArrayRoles], bool]:
    """The arrays of each split, found by their names, and whether their last axis indexes examples."""
    # A model that was trained on a named label array is evaluated on the same array.
    label = options.label or (options.schema.label_name if options.schema else None)
    label = "none" if is_column_index(label) and label not in arrays else label
    by_split: dict[str, dict[str, np.ndarray]] = {}
    for name, array in arrays.items():
        split = next((split for split, words in SPLIT_WORDS.items() if words & set(_split_words(name))), "train")
        by_split.setdefault(split, {})[name] = array
    if "train" not in by_split:
        by_split = {"train": dict(arrays)}
    roles = {split: _find_array_roles(group, label) for split, group in by_split.items()}
    if options.label is not None and label != "none" and roles["train"].labels is None:
        raise InputError(f"there is no array named {label!r}; there are {', '.join(arrays)}")
    pairs = [(arrays[names.inputs], arrays[names.labels] if names.labels else None) for names in roles.values()]
    return roles, _has_examples_in_columns(pairs) if cases_in == "auto" else cases_in == "columns"


def convert_named_arrays(arrays: Mapping[str, np.ndarray], options: ReadOptions, cases_in: str) -> Dataset:
    """Builds a `Dataset` from the arrays that `locate_arrays` finds."""
    roles, is_transposed = locate_arrays(arrays, options, cases_in)

    def convert_split(names: ArrayRoles) -> Dataset:
        inputs, labels = arrays[names.inputs], _decode_labels(arrays[names.labels]) if names.labels else None
        return convert_arrays(
            np.moveaxis(inputs, -1, 0) if is_transposed else inputs,
            labels.T if is_transposed and labels is not None and labels.shape[-1] == inputs.shape[-1] else labels,
        )

    splits = {split: convert_split(names) for split, names in roles.items()}
    inputs_name, label_name, weights_name = roles["train"]
    note = f"inputs from {inputs_name!r}" + (f", labels from {label_name!r}" if label_name else "")
    train = replace(splits["train"], validation=splits.get("validation"), test=splits.get("test"))
    if weights_name and arrays[weights_name].size == len(train):
        weights = _validate_weights(arrays[weights_name], len(train), f"the array {weights_name!r}")
        train, note = replace(train, weights=weights), f"{note}, row weights from {weights_name!r}"
    train = replace(train, label_name=options.label if label_name else None)
    train = train.add_notes(note + (", one example per column" if is_transposed else ""))
    return select_columns(train, replace(options, label=None) if label_name else options)


def _decode_labels(labels: np.ndarray) -> np.ndarray:
    """Unpacks a MATLAB cell array, and decodes byte strings as UTF-8."""
    if labels.dtype.kind == "O":
        if any(np.size(cell) != 1 for cell in labels.flat):
            raise InputError("each cell of the labels must hold one string or one number")
        labels = np.array([np.asarray(cell).item() for cell in labels.flat]).reshape(labels.shape)
    return np.strings.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels


def _find_array_roles(arrays: Mapping[str, np.ndarray], label: str | None) -> ArrayRoles:
    all_split_words = set().union(*SPLIT_WORDS.values())
    stems = {name: "_".join(word for word in _split_words(name) if word not in all_split_words) for name in arrays}
    labels = [name for name in arrays if label in (name, stems[name])]
    conventional_labels = [name for name in arrays if stems[name] in _LABEL_WORDS]
    weights = [name for name in arrays if stems[name] in _WEIGHT_WORDS and name not in labels]
    matrices = [
        name
        for name, array in arrays.items()
        if name not in labels + conventional_labels and array.ndim > 1 and array.size > max(array.shape)
    ]
    inputs = [name for name in arrays if stems[name] in _INPUT_WORDS] or matrices
    if len(inputs) != 1:
        raise InputError(f"cannot infer which array holds the inputs among: {', '.join(arrays)}; name it x")
    if label is None:
        row_count = len(arrays[inputs[0]])
        vectors = [name for name in arrays if name not in inputs + weights and arrays[name].size == row_count]
        labels = conventional_labels or vectors
        if len(labels) > 1:
            raise InputError(f"the labels could be {' or '.join(labels)}; choose with --label, or pass --label=none")
    return ArrayRoles(inputs[0], labels[0] if labels else None, weights[0] if weights else None)


def _has_examples_in_columns(pairs: list[tuple[np.ndarray, np.ndarray | None]]) -> bool:
    """Whether the last axis indexes examples, by the labels' length or else by the axes that the splits share."""
    inputs, labels = pairs[0]
    if labels is not None:
        in_rows, in_columns = (length in labels.shape for length in (inputs.shape[0], inputs.shape[-1]))
    else:
        in_rows = len({other.shape[1:] for other, _ in pairs}) == 1
        in_columns = len({other.shape[:-1] for other, _ in pairs}) == 1
    if in_rows == in_columns:
        raise InputError(f"cannot infer the example axis of shape {inputs.shape}; pass --cases_in=rows or columns")
    return in_columns


def _read_idx_array(path: Path) -> np.ndarray:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES:
            raise InputError(f"{path.name} is not an IDX file")
        dtype = np.dtype(_IDX_TYPES[magic[2]])
        shape = tuple(int(length) for length in np.frombuffer(file.read(4 * magic[3]), ">u4"))
        size = math.prod(shape) * dtype.itemsize
        require_memory(size, f"the shape {shape} in the header of {path.name}")
        content = file.read(size)
    if len(content) < size:
        raise InputError(f"{path.name} is truncated: it has {len(content):,} of {size:,} bytes")
    return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def read_idx(images: Path) -> Dataset:
    """Reads an IDX image file, and the matching label file in its directory."""
    match = IDX_IMAGES.match(images.name)
    label_paths = sorted(images.parent.glob(f"{match['split']}labels?idx1?ubyte*")) if match else []
    labels = next((_read_idx_array(path) for path in label_paths if path.is_file()), None)
    return convert_arrays(_read_idx_array(images), labels)


def read_idx_directory(directory: Path) -> Dataset:
    """Reads a directory with the file names of MNIST."""
    files = {match["split"]: path for path in directory.iterdir() if (match := IDX_IMAGES.match(path.name))}
    test_paths = [path for split, path in files.items() if "t10k" in split or "test" in split]
    train_paths = [path for path in files.values() if path not in test_paths] or test_paths[:1]
    if len(train_paths) != 1 or len(test_paths) > 1:
        raise InputError("the directory contains several IDX data sets; pass the path of one image file")
    return replace(
        read_idx(train_paths[0]), test=read_idx(test_paths[0]) if test_paths and test_paths != train_paths else None
    )
