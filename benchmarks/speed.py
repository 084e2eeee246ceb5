"""Times this library against its peers and against the device's matrix products alone.

The contenders run sequentially, each in a separate process. Every job starts with empty compilation caches.
The peers are not dependencies: `pip install rbms learnergy` on Python 3.12. Memory is read from Linux's /proc.
"""

import argparse
import contextlib
import gc
import importlib
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from jobs import JOBS, Job

INTERFACES = ("function", "estimator", "binary")
PEERS = {
    "cpu": ("scikit_learn", "rbms_peer", "learnergy_peer", "pytorch"),
    "gpu": ("rbms_peer", "learnergy_peer", "pytorch"),
}
BASELINES = {
    "cpu": ("scikit_learn", "products", "square_product"),
    "gpu": ("products", "square_product", "cuda_graph"),
}


def measure_job(module: Any, job: Job) -> dict[str, float]:
    gc.collect()  # JAX frees the previous job's arrays only on collection
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak resident set size
    work, seconds = getattr(module, job.job_type)(job), []
    for _ in range(1 + job.repeats):
        started = time.perf_counter()
        result = module.wait_for_result(work())
        seconds.append(time.perf_counter() - started)
    process_peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    peak = result.ru_maxrss if isinstance(result, resource.struct_rusage) else process_peak
    return {"first": seconds[0], "steady": statistics.median(seconds[1:] or seconds), "peak GB": peak / 1e6}


def run_contender(name: str, jobs: list[Job]) -> None:
    module = importlib.import_module(f"contenders.{name}")
    for job in (job for job in jobs if hasattr(module, job.job_type)):
        if jax := sys.modules.get("jax"):
            jax.clear_caches()
        with contextlib.redirect_stdout(sys.stderr):
            measurements = measure_job(module, job)
        print(json.dumps({"job": job.name, "who": name, **measurements}), flush=True)


def compare_timings(job: Job, records: list[dict], device: str) -> list[dict]:
    """One row for each interface of this library. A ratio above 1 means that it is faster."""
    seconds = {record["who"]: record["first" if job.includes_compilation else "steady"] for record in records}
    peer = min(seconds.keys() & PEERS[device], key=seconds.__getitem__, default=None)
    rows = []
    for record in (record for record in records if record["who"] in INTERFACES):
        interface_seconds = seconds[record["who"]]
        row = {"job": job.name, "through": record["who"], "seconds": interface_seconds}
        row |= {"first call's extra": record["first"] - record["steady"] if job.repeats else None}
        row |= {"peak GB": record["peak GB"], "fastest peer": peer, "ratio": peer and seconds[peer] / interface_seconds}
        rows.append(
            row
            | {"target": job.target}
            | {key: seconds[key] / interface_seconds for key in BASELINES[device] if key in seconds}
        )
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=JOBS, default="cpu")
    parser.add_argument("--jobs", default="", help="a regular expression for the jobs' names")
    parser.add_argument("--who", default="", help="a regular expression for the contenders' names")
    parser.add_argument("--out", type=Path, help="a CSV file for every contender's measurements")
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    jobs = [job for job in JOBS[flags.device] if re.search(flags.jobs, job.name)]
    if flags.contender:
        run_contender(flags.contender, jobs)
        return 0
    from hsrbm_jax.reporting.tables import format_table, write_records

    records, failed = [], []
    environment = os.environ | {
        "JAX_PLATFORMS": {"gpu": "cuda"}.get(flags.device, "cpu"),
        "JAX_ENABLE_COMPILATION_CACHE": "false",
    }
    contenders = dict.fromkeys(INTERFACES + PEERS[flags.device] + BASELINES[flags.device])
    for name in filter(re.compile(flags.who).search, contenders):
        command = [sys.executable, __file__, *sys.argv[1:], f"--contender={name}"]
        child = subprocess.run(command, env=environment, capture_output=True, text=True)
        records += map(json.loads, child.stdout.splitlines())
        if child.returncode:
            failed.append(f"{name} did not finish, and is missing from the ratios: {child.stderr.splitlines()[-1:]}")
        if flags.out and records:  # after each contender, so that an interrupted run retains its results
            write_records(flags.out, records)
    rows = [
        row for job in jobs for row in compare_timings(job, [r for r in records if r["job"] == job.name], flags.device)
    ]
    print("\n".join([format_table(rows) if rows else "no interface of this library was timed", *failed]))
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
