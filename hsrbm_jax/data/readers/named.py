"""Readers of named data sets: embedded, downloaded, and from TensorFlow Datasets."""

import dataclasses
import hashlib
import importlib.util
import io
import os
import platform
import sys
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from hsrbm_jax.data.dataset import Dataset, convert_arrays
from hsrbm_jax.data.memory import require_memory
from hsrbm_jax.data.readers.arrays import SPLIT_WORDS, read_idx_directory, read_npz_arrays
from hsrbm_jax.errors import InputError
from hsrbm_jax.files import write_atomically

IDX_FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)


@dataclasses.dataclass(frozen=True)
class Download:
    """The base URL of the four IDX files, and the SHA-256 of each."""

    url: str
    checksums: tuple[str, ...]


DOWNLOADS = {
    "mnist": Download(
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        (
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
    ),
    "fashion_mnist": Download(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        (
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
    ),
}


def get_data_directory() -> Path:
    """The download directory: `HSRBM_DATA`, or a subdirectory of the user's cache."""
    return Path(os.environ.get("HSRBM_DATA") or platformdirs.user_cache_path("hsrbm_jax") / "data")


def read_embedded(name: str) -> Dataset:
    """scikit-learn's copy of `digits` or `iris`."""
    from sklearn import datasets

    if name == "digits":
        digits = datasets.load_digits()
        return convert_arrays(digits.images.astype(np.uint8), digits.target)
    iris = datasets.load_iris()
    return Dataset(iris.data, iris.target_names[iris.target], columns=tuple(iris.feature_names))


def read_download(name: str) -> Dataset:
    """Downloads and verifies missing files. Existing files are read without verification."""
    import pooch

    directory, download = get_data_directory() / name, DOWNLOADS[name]
    for file, checksum in zip(IDX_FILES, download.checksums):
        if not (directory / file).exists() and not (directory / file).with_suffix("").exists():
            try:
                pooch.retrieve(download.url + file, f"sha256:{checksum}", file, directory)
            except OSError as error:
                raise InputError(
                    f"the download failed; put {', '.join(IDX_FILES)} from {download.url} into {directory}"
                ) from error
            except ValueError as error:
                raise InputError(f"the download of {download.url}{file} has the wrong checksum") from error
    return read_idx_directory(directory)


def read_tfds(name: str) -> Dataset:
    """Reads an image set of TensorFlow Datasets. Decoding is slow, so its arrays are cached."""
    import filelock

    try:
        import tensorflow_datasets as tfds
    except ImportError as error:
        has_no_build = sys.version_info >= (3, 15)
        cause = "array_record and dm-tree have no build for Python 3.15; use Python 3.14" if has_no_build else error
        raise InputError(f"TensorFlow Datasets is unavailable: {cause}") from error
    try:
        builder = tfds.builder(name)
    except tfds.core.registered.DatasetNotFoundError as error:
        raise InputError("TensorFlow Datasets has no set of that name") from error
    digest = hashlib.sha256(str(builder.data_dir).encode()).hexdigest()[:12]
    cache_path = get_data_directory() / "tfds" / f"{builder.name}-{digest}-v2.npz"
    if not cache_path.exists():
        if importlib.util.find_spec("array_record") is None:
            raise InputError(
                "reading this data set needs array_record, which is not installed; "
                f"TensorFlow Datasets installs it only on Linux, and this platform is {platform.system()}"
            )
        try:
            if not builder.is_prepared():
                builder.download_and_prepare(file_format="array_record")
            sources = builder.as_data_source()
        except ImportError as error:
            raise InputError(
                "preparing this data set needs TensorFlow: install hsrbm_jax with the [tfds] extra"
            ) from error
        except (OSError, NotImplementedError, tfds.download.DownloadError) as error:
            raise InputError(f"TensorFlow Datasets failed to load this data set: {error}") from error
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **_decode_splits(builder.info, sources))
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        with buffer, filelock.FileLock(cache_path.with_suffix(".lock")):  # the processes of one job share the cache
            write_atomically(cache_path, buffer.getvalue())
    arrays = read_npz_arrays(cache_path)
    splits = {
        split: dataclasses.replace(
            convert_arrays(arrays[f"x_{split}"], arrays.get(f"y_{split}")), labelled=arrays.get(f"labelled_{split}")
        )
        for split in SPLIT_WORDS
        if f"x_{split}" in arrays
    }
    return dataclasses.replace(splits["train"], validation=splits.get("validation"), test=splits.get("test"))


def _choose_features(info: Any) -> tuple[str, str | None]:
    """The names of the input and the label. `supervised_keys` may list them in either order, or be nested."""
    shapes = {name: getattr(feature, "shape", None) for name, feature in info.features.items()}
    keys = [key for key in (info.supervised_keys or ())[:2] if isinstance(key, str)]
    names = [name for name in (keys if len(keys) == 2 else ("image", "label")) if isinstance(shapes.get(name), tuple)]
    image = max(names, key=lambda name: len(shapes[name] or ()), default="")
    if not (shape := shapes.get(image)) or None in shape:
        raise InputError("the data set needs an image feature of one fixed size")
    return image, next((name for name in names if name != image), None)


def _match_split_names(names: list[str]) -> dict[str, str]:
    """The source's name for each split. A source without a training split trains on its first other one."""
    matches = {
        split: split if split in names else min(words & set(names))
        for split, words in SPLIT_WORDS.items()
        if words & set(names)
    }
    if "train" not in matches:
        if not matches and len(names) != 1:
            raise InputError(f"none of its splits ({', '.join(names)}) is named train, validation or test")
        matches["train"] = matches.pop(next(iter(matches))) if matches else names[0]
    return matches


def _decode_splits(info: Any, sources: Any) -> dict[str, np.ndarray]:
    """The arrays `x_SPLIT`, `y_SPLIT` if any row has a label, and `labelled_SPLIT` if only some have."""
    image, label = _choose_features(info)
    arrays = {}
    for split, name in _match_split_names(list(map(str, sources))).items():
        require_memory(2 * len(sources[name]) * int(np.prod(info.features[image].shape)), f"its {name} split")
        records = list(sources[name])
        arrays[f"x_{split}"] = np.stack([record[image] for record in records])
        if label is None:
            continue
        codes = np.array([record[label] for record in records])
        # A ClassLabel of -1 marks a row without a label; any other feature may be negative.
        labelled = codes != -1 if hasattr(info.features[label], "names") else np.ones(len(codes), bool)
        if labelled.any():
            class_names = getattr(info.features[label], "names", None)
            arrays[f"y_{split}"] = np.array([*class_names, ""])[codes] if class_names else codes
        if labelled.any() and not labelled.all():
            arrays[f"labelled_{split}"] = labelled
    return arrays
