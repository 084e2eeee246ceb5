"""The private, size-limited cache of compiled programs that processes share."""

import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

import jax
import platformdirs

from hsrbm_jax.dispatch import set_trace_cache
from hsrbm_jax.trace_cache import TraceCache

# JAX lists the directory on every write, so a larger cache would slow down every compilation.
_MAX_CACHE_BYTES = 2**27
_READ_ERROR = re.compile(r"Error reading persistent compilation cache entry for '([\w.-]+)'")


def enable_compilation_cache() -> None:
    """Keeps traced and compiled programs on disk, as the binaries do, so that later processes start faster.

    Call it before anything is compiled. The directory is `hsrbm_jax/compiled` under the user's cache directory, and is
    used only if no other user has access to it. This does nothing if JAX already has a cache directory.
    """
    if jax.config.jax_compilation_cache_dir is not None:  # type: ignore[attr-defined]
        return
    directory = platformdirs.user_cache_path("hsrbm_jax") / "compiled"
    with contextlib.suppress(OSError):  # with a read-only home directory, run without a cache
        directory.mkdir(0o700, parents=True, exist_ok=True)
        status = directory.stat()
        # Whoever can write to the cache can run code as its user.
        if os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o077):
            jax.config.update("jax_compilation_cache_dir", str(directory))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
            if jax.config.jax_compilation_cache_max_size == -1:  # type: ignore[attr-defined]
                jax.config.update("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)
            _delete_entries_on_read_error(directory)
            if jax.config.jax_enable_compilation_cache:  # type: ignore[attr-defined]
                set_trace_cache(TraceCache(directory))


def _delete_entries_on_read_error(directory: Path) -> None:
    """JAX never overwrites a corrupt entry. It warns before it recompiles, so deleting then lets it write a new one."""
    show_warning = warnings.showwarning

    def handle_warning(message: Warning | str, *details: Any, **options: Any) -> None:
        if match := _READ_ERROR.match(str(message)):
            for path in directory.glob(f"{match[1]}-*"):
                with contextlib.suppress(OSError):  # another process may have deleted it
                    path.unlink()
        else:
            show_warning(message, *details, **options)

    warnings.filterwarnings("always", _READ_ERROR.pattern)
    warnings.showwarning = handle_warning
