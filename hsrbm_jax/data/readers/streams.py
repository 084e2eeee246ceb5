"""Opens optionally compressed files as binary or text streams."""

import bz2
import contextlib
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from hsrbm_jax.data.memory import require_memory
from hsrbm_jax.errors import InputError

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in (".zip", *_OPENERS)


def get_format_suffix(path: Path) -> str:
    """The lower-case suffix before that of any compression."""
    return (path.with_suffix("") if is_compressed(path) else path).suffix.lower()


@contextlib.contextmanager
def open_binary(path: Path) -> Iterator[IO[bytes]]:
    if path.suffix.lower() != ".zip":
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
        return
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(members) != 1:
            raise InputError(f"the archive contains {len(members)} files; extract the one to read")
        require_memory(archive.getinfo(members[0]).file_size, "decompressing the file")
        with archive.open(members[0]) as file:
            yield file


def compress_content(content: bytes, path: Path) -> bytes:
    """`content` in the compression that the suffix of `path` names, if any."""
    if not is_compressed(path):
        return content
    buffer = io.BytesIO()
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(path.stem, content)
    else:
        with _OPENERS[path.suffix.lower()](buffer, "wb") as file:
            file.write(content)
    return buffer.getvalue()


def _decode_stream(file: IO[bytes], encoding: str) -> io.TextIOWrapper:
    try:
        return io.TextIOWrapper(file, "utf-8-sig" if encoding == "utf-8" else encoding)
    except LookupError as error:
        raise InputError(f"--encoding={encoding} is not a known encoding") from error


@contextlib.contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    with open_binary(path) as file, _decode_stream(file, encoding) as text:
        yield text
