from types import SimpleNamespace

import psutil
import pytest

from hsrbm_jax.data import memory
from hsrbm_jax.data.memory import require_memory
from hsrbm_jax.errors import InputError

GB = 10**9


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    """Mocks a host with 64 GB free, and writes the files of a cgroup hierarchy."""
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=64 * GB))
    monkeypatch.setattr(memory, "_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)

    def write_files(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write_files


@pytest.mark.parametrize(("limit", "expected"), [(4 * GB, 3 * GB), (100 * GB, 64 * GB), ("max", 64 * GB)])
def test_the_limit_of_an_ancestor_in_cgroup_v2_applies(limit, expected, write_cgroups):
    statistics = f"anon {GB}\nactive_file {GB}\ninactive_file {GB}"
    for directory, maximum in (("job", limit), ("job/step", "max")):
        files = {"memory.max": maximum, "memory.current": 3 * GB, "memory.stat": statistics}
        write_cgroups({f"{directory}/{name}": content for name, content in files.items()})
    write_cgroups({"membership": "0::/job/step"})
    assert memory.get_available_memory() == expected


def test_a_container_with_cgroup_v1_rejects_a_job_above_its_limit(write_cgroups):
    files = {"limit_in_bytes": 4 * GB, "usage_in_bytes": 3 * GB, "stat": f"total_inactive_file {GB}"}
    write_cgroups({f"memory/memory.{name}": content for name, content in files.items()})
    write_cgroups({"membership": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc"})
    require_memory(2 * GB, "a model")
    with pytest.raises(InputError, match=r"3\.0 GB of memory, and 2\.0 GB"):
        require_memory(3 * GB, "a model")


def test_without_cgroups_the_host_limit_applies(write_cgroups):
    assert memory.get_available_memory() == 64 * GB
