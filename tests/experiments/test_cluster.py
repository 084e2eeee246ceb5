"""Distributed start-up, with `jax.distributed.initialize` and name resolution mocked, or on loopback."""

import os
import signal
import socket
import subprocess
import sys
from unittest import mock

import jax
import pytest
from hsrbm_jax.experiments.cluster import join_processes

import hsrbm_jax as hs

ADDRESSES = {"debian-host": "127.0.1.1", "other-host": "192.0.2.7", "localhost": "127.0.0.1"}
SLURM_STEP = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "node[1-3]", "SLURM_NTASKS": "4", "SLURM_PROCID": "0"}


@pytest.fixture
def initialize(monkeypatch):
    def resolve_host(host, port):
        if host not in ADDRESSES:
            raise socket.gaierror("Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (ADDRESSES[host], 0))]

    monkeypatch.setattr(socket, "getaddrinfo", resolve_host)
    monkeypatch.setattr(jax.distributed, "initialize", mock.Mock())
    with mock.patch.dict(os.environ, clear=True):
        yield jax.distributed.initialize


@pytest.mark.parametrize(
    ("host", "expected"),
    [("debian-host", "[::]"), *((host, host) for host in ("other-host", "localhost", "127.0.0.1", "[::1]"))],
)
def test_bind_address_is_loopback_only_on_request(initialize, host, expected):
    join_processes(f"{host}:7777", 2, 0)
    assert initialize.call_args.args == (f"{host}:7777", 2, 0)
    assert initialize.call_args.kwargs["coordinator_bind_address"] == f"{expected}:7777"


@pytest.mark.parametrize(
    ("coordinator", "message"),
    [("localhost", "HOST:PORT"), ("localhost:70000", "HOST:PORT"), ("typo:1", "'typo'"), ("slurm", "SLURM_JOB_ID")],
)
def test_invalid_coordinator_is_rejected(initialize, coordinator, message):
    with pytest.raises(hs.InputError, match=message):
        join_processes(coordinator, 2, 0)
    initialize.assert_not_called()


@pytest.mark.parametrize(
    ("tasks_per_node", "variables", "expected"),
    [
        ("4(x3)", {"CUDA_VISIBLE_DEVICES": "0", "SLURM_GPUS_PER_TASK": "1"}, [[0], [0], [0], [0]]),
        ("2(x3)", {"CUDA_VISIBLE_DEVICES": "2,3", "SLURM_GPUS_PER_TASK": "a100:2"}, [[0, 1], [0, 1]]),
        ("2(x3)", {"CUDA_VISIBLE_DEVICES": "2,3", "SLURM_GPUS_ON_NODE": "4"}, [[0, 1], [0, 1]]),
        ("4(x3)", {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, [[0], [1], [2], [3]]),
        ("4(x2),2", {"ROCR_VISIBLE_DEVICES": "0,1,2,3"}, [[0, 1], [2, 3]]),
        ("1(x3)", {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, [[0, 1, 2, 3]]),
        ("1(x3)", {}, [[]]),
        ("1(x3)", {"CUDA_VISIBLE_DEVICES": "0,1", "JAX_LOCAL_DEVICE_IDS": "1"}, [None]),
    ],
)
def test_slurm_tasks_use_their_assigned_gpus(initialize, tasks_per_node, variables, expected):
    os.environ.update(SLURM_STEP, SLURM_NODEID="2", SLURM_STEP_TASKS_PER_NODE=tasks_per_node, **variables)
    for task_index in range(len(expected)):
        os.environ["SLURM_LOCALID"] = str(task_index)
        join_processes("slurm", 1, 0)
    assert [call.kwargs["local_device_ids"] for call in initialize.call_args_list] == expected


@pytest.mark.slow
def test_sigterm_ends_a_distributed_process():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    program = (
        "import signal; from hsrbm_jax.experiments.cluster import join_processes;"
        f"join_processes('127.0.0.1:{port}', 1, 0); signal.raise_signal(signal.SIGTERM)"
    )
    assert subprocess.run([sys.executable, "-c", program], timeout=120).returncode == -signal.SIGTERM
