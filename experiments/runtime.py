"""Start-up and error handling that all binaries share.

Neither this module nor a binary imports JAX before the flags are validated.
"""

import atexit
import contextlib
import gc
import sys
from collections.abc import Iterator

from hsrbm_jax.errors import InputError

from .cluster import join_processes
from .flags import DistributedFlags, RuntimeFlags

_SIGINT_EXIT_CODE = 130
_GC_THRESHOLD = 200_000
_GPU_PLATFORMS = ("cuda", "rocm", "oneapi")
_GPU_HINT = "NVIDIA GPUs need the [cuda13] extra with driver 580 or later, and the [cuda12] extra with an older driver"


def start_jax(runtime: RuntimeFlags, device_per_core: bool = False) -> None:
    """Selects the back end, joins the other processes, and enables the compilation cache."""
    # Importing and tracing allocate millions of long-lived objects, which the collector would traverse repeatedly.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    import jax

    from hsrbm_jax.compilation_cache import enable_compilation_cache
    from hsrbm_jax.host import get_core_count

    if runtime.device != "auto":
        # JAX prefers a GPU of any vendor by itself, whereas the platform `gpu` requires the plugins of all vendors.
        jax.config.update("jax_platforms", None if runtime.device == "gpu" else runtime.device)
    with contextlib.suppress(RuntimeError):  # the device count is fixed once JAX is initialised
        if device_per_core and jax.config.jax_num_cpu_devices < 0:  # type: ignore[attr-defined]
            jax.config.update("jax_num_cpu_devices", get_core_count())
    if isinstance(runtime, DistributedFlags) and runtime.coordinator:
        join_processes(runtime.coordinator, runtime.processes, runtime.process)
    enable_compilation_cache()
    _require_backend(runtime.device)


def _require_backend(device: str) -> None:
    import jax

    try:
        backend = jax.default_backend()
    except (RuntimeError, AssertionError) as error:
        cause = str(error) or "no back end is available"
    else:
        if device in ("auto", backend):
            return
        cause = _get_gpu_error() if device == "gpu" else f"its back end is {backend}"
    hint = f" {_GPU_HINT}" if device == "gpu" else ""
    raise InputError(f"--device={device} was requested, but JAX finds no such device: {cause.rstrip('.')}.{hint}")


def _get_gpu_error() -> str:
    """JAX gives the cause of a failed initialisation only for a platform's own name, not for the alias `gpu`."""
    import jax

    errors = []
    for platform in _GPU_PLATFORMS:
        try:
            jax.devices(platform)
        except RuntimeError as error:
            errors.append(str(error))
    return next((error for error in errors if "failed to initialize" in error), "no GPU plugin is loaded")


@contextlib.contextmanager
def exit_on_user_error(is_resumable: bool = False) -> Iterator[None]:
    """Exits with a one-line message on an `InputError`, an `OSError` or an interrupt."""
    try:
        yield
    except (InputError, OSError) as error:
        sys.exit(f"hsrbm: {' '.join(str(error).split())}")
    except KeyboardInterrupt:
        print("\nhsrbm: interrupted" + "; the same command resumes" * is_resumable, file=sys.stderr)
        sys.exit(_SIGINT_EXIT_CODE)
