"""Runs that released versions wrote must open, evaluate and resume. Never regenerate these fixtures."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import hsrbm_jax as hs
from hsrbm_jax.runs import inputs, resolution
from hsrbm_jax.runs.stored_run import StoredRun
from hsrbm_jax.training.defaults import Defaults

FORMAT_1 = Path(__file__).parent / "stored" / "format_1"
FINISHED = sorted(path.name for path in (FORMAT_1 / "finished").iterdir())
UNFINISHED = sorted(path.name for path in (FORMAT_1 / "unfinished").iterdir())
TOLERANCE = {"atol": 1e-4, "rtol": 1e-3}  # rounding differs between JAX versions and devices
pytestmark = pytest.mark.optimized


def relocate_data(text):
    """The fixtures were trained on files in /data."""
    return text.replace("=/data/", f"={FORMAT_1.resolve() / 'data'}/")


def copy_run(source, destination):
    shutil.copytree(source, destination)
    (destination / "flags.txt").write_text(relocate_data((source / "flags.txt").read_text()))
    return destination


def read_header(path):
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["hsrbm_jax"])


def collect_type_tags(description):
    if isinstance(description, dict):
        return {description.get("type")} | collect_type_tags(list(description.get("fields", {}).values()))
    return set().union(*map(collect_type_tags, description)) if isinstance(description, list) else set()


def test_fixtures_cover_every_type_of_format_1():
    headers = [read_header(FORMAT_1 / "finished" / name / "model.safetensors")["model"] for name in FINISHED]
    assert collect_type_tags(headers) - {None} == {
        *("machine", "network", "trained_model", "schema", "scaling", "one_hot"),
        *("bernoulli", "spin", "rectified", "categorical", "gaussian"),
    }


@pytest.mark.parametrize("name", FINISHED)
def test_finished_run_loads_every_tensor_and_field(name, tmp_path):
    path = FORMAT_1 / "finished" / name / "model.safetensors"
    model = hs.load(path)
    stored, loaded = safetensors.numpy.load_file(path), hs.to_numpy(model)
    assert stored.keys() == loaded.keys()
    for tensor_name, tensor in stored.items():
        assert_array_equal(loaded[tensor_name], tensor, strict=True)
    hs.save(tmp_path / "model", model)
    assert read_header(tmp_path / "model")["model"] == read_header(path)["model"]


@pytest.mark.parametrize("name", FINISHED)
def test_finished_run_computes_its_stored_outputs(name):
    run = StoredRun.open(str(FORMAT_1 / "finished" / name))
    model, config = run.model, run.get_config()
    expected = np.load(FORMAT_1 / "finished" / name / "expected.npz")
    assert len(config.hidden) == len(model.hidden)
    assert_allclose(model.transform(expected["rows"]), expected["features"], **TOLERANCE)
    if "outputs" in expected:
        assert_allclose(model.raw_outputs(expected["rows"]), expected["outputs"], **TOLERANCE)


@pytest.mark.parametrize("name", ["label_units", "rectified_regression"])
def test_finished_run_is_evaluated_on_its_test_split(name, hsrbm, tmp_path, capsys):
    run = copy_run(FORMAT_1 / "finished" / name, tmp_path / "run")
    hsrbm("evaluate", f"--run={run}")
    metrics, stored = json.loads(capsys.readouterr().out), json.loads((run / "metrics.json").read_text())
    expected = {key: value for key, value in stored.items() if key.startswith("test_")}
    assert expected
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", UNFINISHED)
def test_unfinished_run_resumes_to_its_final_tensors_under_other_defaults(name, hsrbm, tmp_path, monkeypatch):
    monkeypatch.setattr(
        resolution, "compute_defaults", lambda *_: Defaults(7, 0.7, "linear", "spin", 0.7, "pt", 7, *[0.7] * 7)
    )
    monkeypatch.setattr(inputs, "compute_default_validation_size", lambda _: 7)
    fixture = FORMAT_1 / "unfinished" / name
    run = copy_run(fixture / "run", tmp_path / "run")
    binary, *flags = relocate_data((fixture / "command.txt").read_text()).split()
    hsrbm(binary, *flags, f"--out={run}")

    result = safetensors.numpy.load_file(run / ("best" if binary == "sweep" else "") / "model.safetensors")
    expected = safetensors.numpy.load_file(fixture / "final.safetensors")
    assert result.keys() == expected.keys()
    for tensor_name, tensor in expected.items():
        assert_allclose(result[tensor_name], tensor, **TOLERANCE, err_msg=tensor_name)
    # Training again from the start would reach the same tensors, but with other timings.
    if binary == "train":
        history = (run / "history.csv").read_text()
        for checkpoint in (fixture / "run" / "checkpoints").iterdir():
            seconds = np.float32(read_header(checkpoint)["history"][0]["seconds"])
            assert f"{seconds:.7g}"[:-1] in history
    else:
        chunk = "chunks/000000.json"
        assert (run / chunk).read_bytes() == (fixture / "run" / chunk).read_bytes()


def test_original_command_of_a_finished_run_trains_nothing(hsrbm, tmp_path):
    run = copy_run(FORMAT_1 / "finished" / "pruned", tmp_path / "run")
    stored = {path.name: path.read_bytes() for path in run.iterdir()}
    flags = relocate_data("--data=/data/classes.csv --hidden=4 --epochs=4 --prune=fisher --keep=2").split()
    hsrbm("train", *flags, f"--out={run}")
    assert {name: (run / name).read_bytes() for name in stored} == stored
