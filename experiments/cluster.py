"""Joins the processes of a distributed job."""

import ipaddress
import os
import re
import socket

from hsrbm_jax.errors import InputError

_SLURM_VARIABLES = (
    "SLURM_JOB_ID",
    "SLURM_STEP_NODELIST",
    "SLURM_NTASKS",
    "SLURM_PROCID",
    "SLURM_LOCALID",
    "SLURM_NODEID",
    "SLURM_STEP_TASKS_PER_NODE",
)
_VISIBLE_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def join_processes(coordinator: str, process_count: int, process_index: int) -> None:
    """`coordinator` is HOST:PORT, or `slurm` to take all three arguments from the environment."""
    import jax

    # The preemption service would catch SIGTERM and keep the process running.
    jax.config.update("jax_enable_preemption_service", False)
    if coordinator != "slurm":
        jax.distributed.initialize(
            coordinator,
            process_count,
            process_index,
            coordinator_bind_address=_choose_bind_address(coordinator),
            cluster_detection_method="deactivate",
        )
    elif missing := [name for name in _SLURM_VARIABLES if name not in os.environ]:
        raise InputError(f"--coordinator=slurm needs the variable {missing[0]}; start the command with srun")
    else:
        jax.distributed.initialize(local_device_ids=_choose_slurm_devices(), cluster_detection_method="slurm")


def _choose_bind_address(coordinator: str) -> str:
    """`coordinator`, or every interface where a host name resolves to loopback, as a Debian host's own name does."""
    if not (match := re.fullmatch(r"\[?(.+?)\]?:(\d+)", coordinator)) or not 0 < int(match[2]) < 2**16:
        raise InputError(f"--coordinator must be HOST:PORT or slurm, not {coordinator!r}")
    host, port = match.groups()
    is_ip_address = ":" in host or re.fullmatch(r"[\d.]+", host)
    if is_ip_address or re.search(r"(^|\.|^ip6-)localhost\d*(\.|$)", host.lower()):
        return coordinator
    try:
        addresses = [entry[4][0] for entry in socket.getaddrinfo(host, None)]
    except (socket.gaierror, UnicodeError) as error:
        raise InputError(f"--coordinator={coordinator}: cannot resolve {host!r}: {error}") from error
    return f"[::]:{port}" if any(ipaddress.ip_address(address).is_loopback for address in addresses) else coordinator


def _count_node_tasks() -> int:
    """Slurm writes the tasks on each node as in `4(x2),3`."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"])
    counts = [int(count) for count, repeats in groups for _ in range(int(repeats or 1))]
    return counts[int(os.environ["SLURM_NODEID"])]


def _choose_slurm_devices() -> list[int] | None:
    """This task's indices among its visible GPUs. None leaves JAX's default: JAX_LOCAL_DEVICE_IDS, or SLURM_LOCALID."""
    if os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    task_count, task_index = _count_node_tasks(), int(os.environ["SLURM_LOCALID"])
    visible = next(filter(None, map(os.environ.get, _VISIBLE_GPU_VARIABLES)), None)
    if visible is None:
        return [] if task_count == 1 else None  # an empty list selects every device
    gpu_count = len(visible.split(","))
    binding = os.environ.get("SLURM_GPU_BIND", "none")
    gpus_per_task = os.environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]
    node_gpu_count = int(os.environ.get("SLURM_GPUS_ON_NODE", gpu_count))
    if gpus_per_task == str(gpu_count) or gpu_count < node_gpu_count or "per_task" in binding:
        return list(range(gpu_count))  # Slurm has already hidden the other tasks' GPUs
    start = task_index * gpu_count // task_count
    return list(range(start, max((task_index + 1) * gpu_count // task_count, start + 1)))
