"""Atomic file writes."""

import contextlib
import os
import shutil
import zlib
from pathlib import Path

from hsrbm_jax.errors import InputError

_PARTIAL_NAME_LENGTH = 50  # so that a temporary name stays below 255 bytes


def encode_text(text: str) -> bytes:
    """Encodes as UTF-8 in any locale. The bytes of a file name in another encoding are preserved."""
    return text.encode(errors="surrogateescape")


def write_atomically(path: Path, content: bytes | memoryview | str) -> None:
    """Replaces a file, so that a crash leaves the old or the new content. Preserves its mode and symlinks to it."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    partial = target.with_name(f".{target.name[:_PARTIAL_NAME_LENGTH]}{zlib.crc32(os.fsencode(target.name))}.partial")
    try:
        partial.unlink(missing_ok=True)
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.write(encode_text(content) if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
