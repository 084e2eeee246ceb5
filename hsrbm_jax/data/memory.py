"""The memory that this process can still allocate."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from hsrbm_jax.errors import InputError

_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# For each controller (empty in cgroup v2): the limit file, the usage file, and the prefix of keys in memory.stat.
_CONTROLLERS = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def _read_cgroup_headroom() -> Iterator[int]:
    """The bytes left under the limit of this process's cgroup and of each ancestor."""
    for line in _MEMBERSHIP_FILE.read_text("utf-8").splitlines() if _MEMBERSHIP_FILE.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in _CONTROLLERS:
            continue
        limit_name, usage_name, prefix = _CONTROLLERS[controller]
        group = PurePosixPath(path.lstrip("/"))
        for directory in (_CGROUP_ROOT / controller / ancestor for ancestor in (group, *group.parents)):
            try:
                limit, usage = (int((directory / name).read_bytes()) for name in (limit_name, usage_name))
                statistics = dict(map(str.split, (directory / "memory.stat").read_text("utf-8").splitlines()))
            except (OSError, ValueError):  # not mounted in this container, or the limit is "max"
                continue
            # The usage includes the page cache, which the kernel reclaims before it kills a process.
            cached = sum(int(statistics.get(f"{prefix}{state}_file", 0)) for state in ("active", "inactive"))
            yield max(0, limit - usage + cached)


def get_available_memory() -> int:
    """Free bytes on the host or under a cgroup limit (containers, Slurm), whichever is smaller."""
    return min([psutil.virtual_memory().available, *_read_cgroup_headroom()])


def require_memory(required_bytes: float, description: str, available_bytes: float | None = None) -> None:
    """Rejects an operation that needs more than `available_bytes`, by default the free host memory."""
    available_bytes = available_bytes or get_available_memory()
    if required_bytes > available_bytes:
        raise InputError(
            f"{description} needs {required_bytes / 1e9:,.1f} GB of memory, "
            f"and {available_bytes / 1e9:,.1f} GB are free"
        )
