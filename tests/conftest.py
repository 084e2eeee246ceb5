import gc
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from hsrbm_jax.batching import BLOCK_ELEMENTS, BlockSize

jax.config.update("jax_numpy_rank_promotion", "raise")
gc.set_threshold(200_000)  # as in the binaries: tracing allocates many long-lived objects
# On small data, LLVM's level 1 gives code as fast as the default level 3 does, in less time.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true "
    f"--xla_backend_extra_options=xla_cpu_disable_loop_unrolling {os.environ.get('XLA_FLAGS', '')}"
)
LONG_RUNNING_PROGRAMS = {"jit(_draw_samples)", "jit(gibbs_chain)"}


def select_optimization(event, seconds, fun_name=None, **details):
    if event.endswith("jaxpr_to_mlir_module_duration"):  # the last event before a program is compiled
        is_disabled = os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] == "True" and fun_name not in LONG_RUNNING_PROGRAMS
        jax.config.update("jax_disable_most_optimizations", is_disabled)


def pytest_configure():
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "True"
    jax.monitoring.register_event_duration_secs_listener(select_optimization)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Most programs compile for longer than they run, so LLVM optimises only for tests that are marked `optimized`.

    Subprocesses inherit the variable.
    """
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str("optimized" not in item.keywords)


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    """Workers and the processes they start share compiled programs, and leave the user's caches alone."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared
    os.environ["XDG_CACHE_HOME"] = str(shared / "cache")
    os.environ.pop("HSRBM_DATA", None)
    jax.config.update(
        "jax_compilation_cache_dir", os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(shared / "compiled"))
    )
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(scope="module", autouse=True)
def limit_memory_mappings():
    """Each compiled program maps memory, and XLA aborts at Linux's default limit of 65,530 mappings."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def shared_data():
    if "HSRBM_TEST_DATA" not in os.environ:
        pytest.skip("HSRBM_TEST_DATA does not name the directory of public data")
    return Path(os.environ["HSRBM_TEST_DATA"])


@pytest.fixture(scope="session")
def digits():
    """The first 1,000 digits, scaled to [0, 1], and their labels."""
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    return (images[:1000] / 16).astype(np.float32), labels[:1000].astype(np.int32)


@pytest.fixture(scope="session")
def hsrbm():
    """Runs a binary in this process, where its compiled programs are at hand."""
    import importlib

    def run(name, *arguments):
        importlib.import_module(f"hsrbm_jax.experiments.{name}").main([*map(str, arguments), "--noprogress"])

    return run


@pytest.fixture(scope="session")
def start():
    """Starts a binary in a process of its own."""

    def popen(*arguments, **options):
        command = [sys.executable, "-m", "hsrbm_jax.experiments.cli", *map(str, arguments)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)

    return popen


@pytest.fixture
def compilations():
    """The names of the programs that XLA is asked for from now on."""
    names = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def set_block_elements(monkeypatch):
    """Sets the element count of the named block sizes, by default those of host and device blocks."""

    def set_elements(element_count, *names):
        for name in names or ("HOST", "DEVICE"):
            monkeypatch.setitem(BLOCK_ELEMENTS, BlockSize[name], element_count)

    return set_elements
