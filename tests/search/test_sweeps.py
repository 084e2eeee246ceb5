import functools
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hsrbm_jax as hs
from hsrbm_jax.training import executable_cache


def train_weights(point, data):
    key = jax.random.key(point["seed"])
    recipe = hs.hybrid_recipe(2, point["rate"], target=0.2)
    return hs.fit(key, hs.init_rbm(key, data, point["hidden"]), data, recipe, 10).model.weights[0]


DATA = (np.random.default_rng(0).random((30, 8)) < 0.3).astype(np.float32)


@functools.cache
def train_single_point(seed, **point):
    return train_weights(point | {"seed": np.uint32(seed)}, DATA)


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [2, None])
def test_each_point_equals_its_single_run_with_one_compilation_per_group(lanes, compilations, monkeypatch):
    monkeypatch.setattr(executable_cache, "_executables", {})
    points = hs.grid(hidden=[3, 4], rate=[0.01, 0.02, 0.04], seed=[0, 4_000_000_000])
    results = hs.sweep(train_weights, points, DATA, lanes=lanes)
    assert sum("run_block" in name for name in compilations) == 2
    for point, result in zip(points, results):
        assert_allclose(result, train_single_point(**point), atol=1e-6)


@pytest.mark.slow
def test_points_and_batches_are_sharded_over_four_devices():
    code = """
import jax, numpy as np, hsrbm_jax as hs
jax.config.update("jax_num_cpu_devices", 4)
from test_sweeps import DATA, train_weights
points = hs.grid(hidden=[3], rate=[0.01, 0.02, 0.04], seed=[0, 1, 2])
expected = [train_weights(point, DATA) for point in points]
np.testing.assert_allclose(hs.sweep(train_weights, points, DATA), expected, atol=1e-6)
sharded = train_weights(points[0], hs.Cases(DATA, mesh=hs.device_mesh()))
assert len(sharded.devices()) == 4
np.testing.assert_allclose(sharded, expected[0], atol=1e-6)
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=False).returncode == 0


def test_random_search_covers_decades_evenly():
    points = hs.random_search(0, 3000, rate=hs.Range(1e-4, 1e-1, log=True), size=[1, 2])
    assert_allclose(np.histogram(np.log10([point["rate"] for point in points]), 3, (-4, -1))[0], 1000, rtol=0.1)
    assert {point["size"] for point in points} == {1, 2}


@pytest.mark.slow
def test_a_sweep_of_the_full_pipeline_isolates_diverged_points(hsrbm, tmp_path):
    flags = "--data=iris --hidden=8,5 --batch_size=10 --epochs=30 --penalty=hybrid"
    flags += " --prune=mdt --finetune_epochs=5 --validation_size=30 --noreadout_start"
    grid = "--grid=learning_rate=0.03,100 --grid=gamma=0.2,2 --grid=dropout=0.1 --grid=seed=0,1"
    hsrbm("sweep", *flags.split(), *grid.split(), f"--out={tmp_path}/sweep")
    results = pd.read_csv(tmp_path / "sweep/results.csv")
    assert (results["status"] == "ok").tolist() == [True] * 4 + [False] * 4
    assert results["status"][7].startswith("diverged in epoch")
    assert results["hidden"][0] != results["hidden"][2]
    summary = pd.read_csv(tmp_path / "sweep/summary.csv")
    assert summary["seeds"].tolist() == [2, 2, 0, 0]
    assert summary["similarity_ci95"][0] == pytest.approx(
        12.706 * np.ptp([float(text.split()[0]) for text in results["similarity"][:2]]) / 2, rel=1e-3
    )
    assert (tmp_path / "sweep/gamma.png").exists()
    hsrbm("train", f"--flagfile={tmp_path}/sweep/best/flags.txt", "--noreport", f"--out={tmp_path}/single")
    best, single = (json.loads((tmp_path / run / "metrics.json").read_text()) for run in ("sweep/best", "single"))
    best_setting = summary["validation_accuracy"].idxmax()
    assert best["validation_accuracy"] == results["validation_accuracy"][2 * best_setting : 2 * best_setting + 2].max()
    assert {"idle_units", "duplicate_units"} <= set(results)
    assert not any(name.startswith("sample_") for name in [*results, *best])
    for name, value in best.items():
        assert_allclose(single[name], value, atol=1e-3, err_msg=name)
    for name, array in hs.to_numpy(hs.load(tmp_path / "single")).items():
        assert_allclose(hs.to_numpy(hs.load(tmp_path / "sweep/best"))[name], array, atol=1e-3, err_msg=name)


def start_two_processes(start, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        distributed_flags = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--processes=2"
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    return [
        start(*arguments, *distributed_flags, f"--process={index}", "--noprogress", env=environment)
        for index in range(2)
    ]


def wait_for_processes(processes):
    try:
        for process in processes:
            errors = process.communicate(timeout=240)[1]
            assert process.returncode == 0, errors
    finally:
        for process in processes:
            process.kill()


SMALL_RUN_FLAGS = ("--data=iris", "--label=none", "--hidden=3", "--penalty=none")


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.extended
def test_two_processes_run_a_sweep_and_resume_it_after_being_killed(hsrbm, start, tmp_path):
    flags = *SMALL_RUN_FLAGS, "--epochs=600", "--grid=seed=" + ",".join(map(str, range(24)))
    processes = start_two_processes(start, "sweep", *flags, f"--out={tmp_path}/shared")
    while not (chunk_paths := sorted((tmp_path / "shared").glob("chunks/*.json"))):
        assert processes[0].poll() is None, processes[0].communicate()[1]
        time.sleep(0.01)
    for process in reversed(processes):  # as a job scheduler does once one process has died
        process.kill()
        process.communicate()
    assert not (tmp_path / "shared/results.csv").exists()
    modification_time = chunk_paths[0].stat().st_mtime_ns
    wait_for_processes(start_two_processes(start, "sweep", *flags, f"--out={tmp_path}/shared"))
    assert chunk_paths[0].stat().st_mtime_ns == modification_time
    hsrbm("sweep", *flags, f"--out={tmp_path}/single")
    pd.testing.assert_frame_equal(
        *(pd.read_csv(tmp_path / name / "results.csv") for name in ("shared", "single")), atol=1e-4
    )


@pytest.mark.slow
def test_two_processes_train_with_data_parallelism(hsrbm, start, tmp_path):
    wait_for_processes(start_two_processes(start, "train", *SMALL_RUN_FLAGS, "--epochs=5", f"--out={tmp_path}/shared"))
    hsrbm("train", *SMALL_RUN_FLAGS, "--epochs=5", "--noreport", f"--out={tmp_path}/single")
    assert_allclose(*(hs.load(tmp_path / name).machine.weights[0] for name in ("shared", "single")), atol=1e-5)
