"""Readers of images: a directory with an optional subdirectory per class, or the frames of one file."""

import contextlib
import dataclasses
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Real, UInt8
from PIL import Image, ImageFile, ImageOps, ImageSequence

from hsrbm_jax.data.dataset import Dataset, convert_arrays
from hsrbm_jax.data.memory import require_memory
from hsrbm_jax.errors import InputError

_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".pgm", ".ppm", ".pbm", ".tif", ".tiff", ".webp"}
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")
_SPLIT_DIRECTORY = re.compile(
    r"((?P<train>train|training)|(?P<validation>val|valid|validation)|(?P<test>test|testing))([ _-]?(set|data|images))?"
)
_UINT16_PER_UINT8 = 257
_SUBFILE_TYPE_TAG = 254  # TIFF's NewSubfileType
_REDUCED_RESOLUTION = 1

type Pixels = Real[np.ndarray, "height width channels"]


def _get_raw_mode(file: ImageFile.ImageFile) -> str:
    arguments = file.tile[0].args if file.tile else None
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _read_low_bytes(path: Path, frame_index: int, raw_mode: str) -> UInt8[np.ndarray, "height width channels"]:
    """Pillow decodes only the high byte of 16-bit colour. Declaring the opposite byte order gives the low byte."""
    is_big_endian = raw_mode[-1] == "B" or (raw_mode[-1] == "N" and sys.byteorder == "big")
    swapped = raw_mode[:-1] + ("L" if is_big_endian else "B")
    with Image.open(path) as file:
        file.seek(frame_index)
        file.tile = [
            tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
            for tile in file.tile
        ]
        return np.asarray(ImageOps.exif_transpose(file))


def _decode_frame(file: ImageFile.ImageFile, path: Path) -> Pixels:
    """The current frame in its stored dtype, with 1 or 3 channels. Transparency is composited over white."""
    raw_mode = _get_raw_mode(file)
    image = ImageOps.exif_transpose(file)
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)[..., None]
        is_widened = file.format == "PPM" and image.mode == "I"  # Pillow widens 16-bit PGM to int32
        return values.astype(np.uint16 if is_widened else values.dtype.newbyteorder("="))
    if re.fullmatch(r"RGBA?;16[BLN]", raw_mode):
        values = np.asarray(image).astype(np.uint16) << 8 | _read_low_bytes(path, file.tell(), raw_mode)
        opacity = values[..., 3:] / 0xFFFF if image.mode == "RGBA" else 1.0
        return np.rint(values[..., :3] * opacity + 0xFFFF * (1 - opacity)).astype(np.uint16)
    if raw_mode.startswith(("LA;16", "CMYK;16")):
        raise InputError(f"cannot read {path} at 16 bits; save it as greyscale without alpha, or as RGB")
    opaque = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(opaque)[..., :3]


@contextlib.contextmanager
def _open_image(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(path) as file:
            yield file
    except (OSError, EOFError, SyntaxError, TypeError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from error


def _list_frame_indices(file: Any) -> list[int]:
    """The frames of an image file, excluding the previews that cameras and scanners embed."""
    if file.format == "MPO" or not getattr(file, "is_animated", False):
        return [file.tell()]
    if file.format != "TIFF":
        return list(range(file.n_frames))
    pages = enumerate(ImageSequence.Iterator(file))
    return [index for index, page in pages if not page.getexif().get(_SUBFILE_TYPE_TAG, 0) & _REDUCED_RESOLUTION] or [0]


def _read_single_frame(path: Path) -> Pixels:
    with _open_image(path) as file:
        if len(indices := _list_frame_indices(file)) > 1:
            raise InputError(
                f"{path} has {len(indices):,} frames; save each frame as a file, "
                "or pass this file alone to read its frames as rows"
            )
        file.seek(indices[0])
        return _decode_frame(file, path)


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX"))


def _is_image(path: Path) -> bool:
    """By suffix, so that a corrupt image is an error, and otherwise by content."""
    if path.suffix.lower() in _SUFFIXES:
        return True
    if not path.is_file():
        return False
    try:
        with Image.open(path, formats=_FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except (Image.UnidentifiedImageError, ValueError):
        return False


def _list_subdirectories(directory: Path) -> list[Path]:
    return sorted(child for child in directory.iterdir() if child.is_dir() and _is_visible(child.name))


def _list_direct_images(directory: Path) -> Iterator[Path]:
    return (path for path in directory.iterdir() if _is_visible(path.name) and not path.is_dir() and _is_image(path))


def _list_images(directory: Path, ancestors: tuple[str, ...] = ()) -> Iterator[Path]:
    """Follows symbolic links, except those to an ancestor."""
    if (real_path := os.path.realpath(directory)) not in ancestors:
        yield from _list_direct_images(directory)
        for child in _list_subdirectories(directory):
            yield from _list_images(child, (*ancestors, real_path))


def _skip_wrappers(directory: Path) -> Path:
    """Descends while the only content is one directory of directories, as in an unpacked archive."""
    children = _list_subdirectories(directory)
    if len(children) == 1 and not any(_list_direct_images(directory)) and not any(_list_direct_images(children[0])):
        return directory if children[0].is_symlink() else _skip_wrappers(children[0])
    return directory


def _find_splits(directory: Path) -> dict[str, Path]:
    """The directory of each split. A `train` directory of images beside other names is a class."""
    children = _list_subdirectories(directory)
    splits: dict[str, Path] = {}
    for child in children:
        if match := _SPLIT_DIRECTORY.fullmatch(child.name.lower()):
            split = next(name for name, word in match.groupdict().items() if word)
            if splits.setdefault(split, child) != child:
                raise InputError(f"both {splits[split].name} and {child.name} could be the {split} split")
    if "train" not in splits or (len(splits) == 1 < len(children) and not _list_subdirectories(splits["train"])):
        return {"train": directory}
    return {"train": splits["train"]} | splits


def _read_images[Source](sources: Sequence[Source], read: Callable[[Source], Pixels], prefix: str = "") -> list[Pixels]:
    """Reads images of one size and dtype. A mixture of 8 and 16 bits takes the smaller dtype that is lossless."""
    images, first_name = [read(sources[0])], f"{prefix}{sources[0]}"
    height, width, _ = images[0].shape
    require_memory(2 * len(sources) * images[0].nbytes, f"{len(sources):,} images of {width} × {height}")
    for source in sources[1:]:
        images.append(image := read(source))
        if image.shape[:2] != (height, width):
            size = f"{image.shape[1]} × {image.shape[0]}"
            raise InputError(f"{prefix}{source} is {size} but {first_name} is {width} × {height}")
        if image.dtype != images[0].dtype and {image.dtype.name, images[0].dtype.name} != {"uint8", "uint16"}:
            raise InputError(f"{prefix}{source} has {image.dtype} pixels but {first_name} has {images[0].dtype} pixels")
    if len({image.dtype for image in images}) == 1:
        return images
    widened = [image * np.uint16(_UINT16_PER_UINT8) if image.dtype == np.uint8 else image for image in images]
    if any((image % _UINT16_PER_UINT8).any() for image in widened):
        return widened
    return [(image // _UINT16_PER_UINT8).astype(np.uint8) for image in widened]


def _convert_channels(image: Pixels, has_colour: bool) -> Real[np.ndarray, "height width ..."]:
    if has_colour:
        return np.broadcast_to(image, (*image.shape[:2], 3))
    return image[..., 0] if image.shape[2] == 1 else (image.sum(-1, dtype=np.uint32) // 3).astype(image.dtype)


def _has_colour(images: list[Pixels], image_shape: tuple[int, ...] | None) -> bool:
    """Whether the model takes colour or, without a model, any image has channels that differ."""
    return len(image_shape) == 3 if image_shape else any((image != image[..., :1]).any() for image in images)


def read_image_frames(path: Path, image_shape: tuple[int, ...] | None = None) -> Dataset:
    """Reads each frame of one file as a row. `image_shape` is the model's, if there is one."""
    with _open_image(path) as file:

        def read_frame(index: int) -> Pixels:
            file.seek(index)
            return _decode_frame(file, path)

        images = _read_images(_list_frame_indices(file), read_frame, "frame ")
    has_colour = _has_colour(images, image_shape)
    dataset = convert_arrays(np.stack([_convert_channels(image, has_colour) for image in images]))
    return dataset.add_notes(f"one row per frame of {path.name}")


def _list_examples(directory: Path) -> tuple[list[Path], np.ndarray | None]:
    """The sorted paths of a split's images, and their classes."""
    if not (paths := sorted(_list_images(directory))):
        raise InputError("the directory contains neither images nor IDX files; for a table, pass its path")
    top_level_paths = [path for path in paths if path.parent == directory]
    if 0 < len(top_level_paths) < len(paths):
        raise InputError(f"{top_level_paths[0].name} is outside the class directories")
    return paths, None if top_level_paths else np.array([path.relative_to(directory).parts[0] for path in paths])


def read_image_directory(source: Path, image_shape: tuple[int, ...] | None = None) -> Dataset:
    """Subdirectories named train, validation and test are splits. `image_shape` is the model's, if there is one."""
    root = _skip_wrappers(source)
    directories = _find_splits(root)
    examples = {split: _list_examples(_skip_wrappers(directory)) for split, directory in directories.items()}
    all_paths, (train_paths, train_labels) = (
        [path for paths, _ in examples.values() for path in paths],
        examples["train"],
    )
    if len(all_paths) == 1 and train_labels is None:
        return read_image_frames(all_paths[0], image_shape)
    images = _read_images(all_paths, _read_single_frame)
    has_colour = _has_colour(images[: len(train_paths)], image_shape)  # the training split comes first
    splits = {}
    for split, (paths, labels) in examples.items():
        split_images, images = images[: len(paths)], images[len(paths) :]
        splits[split] = convert_arrays(
            np.stack([_convert_channels(image, has_colour) for image in split_images]), labels
        )
    dataset = dataclasses.replace(splits["train"], validation=splits.get("validation"), test=splits.get("test"))
    unused = [child.name for child in _list_subdirectories(root) if child not in directories.values()]
    if unused and directories["train"] != root:
        dataset = dataset.add_notes(f"skipped directories that are not splits: {', '.join(unused)}")
    return dataset.add_notes("images in the order of their paths")
