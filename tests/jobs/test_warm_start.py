"""`hsrbm train --init_from`."""

import dataclasses
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris

import hsrbm_jax as hs
from hsrbm_jax.runs.directory import read_record
from hsrbm_jax.runs.stored_run import StoredRun
from hsrbm_jax.runs.warm_inputs import prepare_warm_start
from hsrbm_jax.runs.warm_settings import inherit_settings
from hsrbm_jax.training import callbacks

SOURCE_FLAGS = ("--hidden=6", "--penalty=none", "--epochs=20", "--batch_size=20", "--split_seed=3", "--noreport")
STORED = Path(__file__).parents[1] / "stored" / "format_1"
INPUTS, CLASSES = load_iris(return_X_y=True)
TABLE = pd.DataFrame(INPUTS, columns=list("abcd")).assign(label=np.array(["x", "y", "z"])[CLASSES])


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_phases(run):
    return pd.read_csv(run / "history.csv").groupby("phase").size().to_dict()


def write_table(path, table):
    table.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def source(hsrbm, tmp_path_factory):
    directory = tmp_path_factory.mktemp("warm_start")
    hsrbm("train", f"--data={write_table(directory / 'iris.csv', TABLE)}", *SOURCE_FLAGS, f"--out={directory}/run")
    return directory / "run"


@pytest.fixture
def continue_run(hsrbm, tmp_path):
    def run_command(source, name, *flags):
        hsrbm("train", f"--init_from={source}", *flags, "--noreport", f"--out={tmp_path / name}")
        return tmp_path / name

    return run_command


def test_training_starts_from_the_source_model_with_its_settings_and_split(source, continue_run):
    source_files = read_files(source)
    frozen, trained = continue_run(source, "frozen", "--learning_rate=1e-9"), continue_run(source, "trained")
    assert read_files(source) == source_files
    assert_allclose(hs.load(frozen).filters[0], hs.load(source).filters[0], atol=1e-6)
    errors = [json.loads((run / "metrics.json").read_text())["test_reconstruction_error"] for run in (source, trained)]
    assert errors[1] < 0.9 * errors[0]
    old, new = read_record(source), read_record(trained)
    assert vars(new.config) == vars(old.config) | {"init_from": str(source)}
    assert new.fingerprints.items() > old.fingerprints.items()
    repeated = continue_run(source, "repeated", f"--flagfile={trained}/flags.txt")
    assert read_files(repeated)["model.safetensors"] == read_files(trained)["model.safetensors"]


def test_new_data_use_the_source_scaling_and_are_matched_by_column_name(source, continue_run, tmp_path):
    shifted = TABLE.assign(a=TABLE["a"] + 0.5)
    run = continue_run(
        source, "run", f"--data={write_table(tmp_path / 'new.csv', shifted[['label', *'dcba']])}", "--test_size=0.2"
    )
    assert hs.load(run).schema == hs.load(source).schema
    assert_array_equal(hs.load(run).preprocessing.offset, hs.load(source).preprocessing.offset)
    old, new = (StoredRun.open(str(path)).read_inputs().get_dataset("test").inputs for path in (source, run))
    assert_allclose(new - old, np.tile([0.5, 0, 0, 0], (30, 1)), atol=1e-6)


def test_a_file_with_appended_rows_gives_no_test_split_of_old_training_rows(source, tmp_path):
    path = write_table(tmp_path / "longer.csv", pd.concat([TABLE, TABLE[:10]]))
    inputs = prepare_warm_start({"init_from": str(source), "data": str(path)}, None).inputs
    assert (len(inputs.splits.train), inputs.splits.test) == (160, None)


@pytest.mark.parametrize(
    ("flags", "table", "message"),
    [
        ("--hidden=7", None, "--hidden=7 conflicts with the model to continue, which has --hidden=6"),
        ("--hidden_units=spin", None, "which has --hidden_units=bernoulli"),
        ("--task=regression", None, "which has --task=classification"),
        ("--adapt_width", None, "changes the widths"),
        ("--epochs=0", None, "trains nothing"),
        ("--learning_rate=-1", None, "above 0"),
        ("--split_seed=0", None, "must stay test rows"),
        ("--label=none", None, "must stay test rows"),
        ("--test_size=0.1", TABLE, "must stay test rows"),
        ("", TABLE.drop(columns="b"), "needs the column 'b'"),
        ("", TABLE.replace({"label": {"z": "new"}}), "the label 'new' does not occur"),
        ("", TABLE.assign(a=1000 * TABLE["a"]), "scale of the training data"),
        ("--init_from=.", None, "not a finished run"),
    ],
)
def test_conflicts_give_a_one_line_error_and_write_nothing(source, continue_run, tmp_path, flags, table, message):
    data_flags = [] if table is None else [f"--data={write_table(tmp_path / 'new.csv', table)}"]
    with pytest.raises(SystemExit, match=message) as error:
        continue_run(source, "run", *flags.split(), *data_flags)
    assert "\n" not in str(error.value)
    assert not (tmp_path / "run").exists()


def test_the_source_directory_is_no_output_directory_and_a_sweep_is_rejected(hsrbm, source):
    with pytest.raises(SystemExit, match="only read"):
        hsrbm("train", f"--init_from={source}", f"--out={source}/more")
    with pytest.raises(SystemExit, match="a sweep cannot continue"):
        hsrbm("sweep", f"--init_from={source}", "--grid=seed=0,1")


def test_derived_settings_are_derived_again_for_another_objective(source):
    def get_config(**given):
        return prepare_warm_start({"init_from": str(source), **given}, None).config

    assert get_config().penalty_weight == read_record(source).config.penalty_weight is not None
    assert (get_config(penalty="hybrid").penalty_weight, get_config(penalty="hybrid").epochs) == (None, 20)


def test_an_interrupted_run_resumes_exactly_and_only_from_the_same_model(source, continue_run, tmp_path, monkeypatch):
    source, run_epoch, epochs = shutil.copytree(source, tmp_path / "source"), callbacks.run_epoch, iter(range(99))
    with monkeypatch.context() as patch:
        patch.setattr(
            callbacks,
            "run_epoch",
            lambda *arguments: run_epoch(*arguments) if next(epochs) < 2 else signal.default_int_handler(2, None),
        )
        with pytest.raises(SystemExit, match="130"):
            continue_run(source, "interrupted")
    assert (tmp_path / "interrupted/checkpoints/layer_1.safetensors").exists()
    expected = read_files(continue_run(source, "uninterrupted"))["model.safetensors"]
    assert read_files(continue_run(source, "interrupted"))["model.safetensors"] == expected
    (source / "model.safetensors").write_bytes(expected)
    with pytest.raises(SystemExit, match="different source_model"):
        continue_run(source, "interrupted")


def test_an_unlabelled_run_takes_the_classes_of_new_data(hsrbm, continue_run, tmp_path):
    unlabelled = write_table(tmp_path / "unlabelled.csv", TABLE.drop(columns="label")[:120])
    hsrbm("train", f"--data={unlabelled}", *SOURCE_FLAGS, f"--out={tmp_path}/source")
    run = continue_run(
        tmp_path / "source",
        "run",
        f"--data={write_table(tmp_path / 'iris.csv', TABLE)}",
        "--label=label",
        "--test_size=0.2",
    )
    assert (hs.load(run).predict(TABLE[list("abcd")]) == TABLE["label"]).mean() > 0.8
    assert len(StoredRun.open(str(run)).read_inputs().splits.test) == 30


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("dbm", {}, {"epochs": 0, "joint_epochs": 0, "finetune_epochs": 100, "label_units": True}),
        ("dbm", {"epochs": 3, "finetune_epochs": 0}, {"epochs": 0, "joint_epochs": 3}),
        ("rectified_regression", {}, {"epochs": 0, "finetune_epochs": 4}),
        ("rectified_regression", {"epochs": 2}, {"epochs": 2, "finetune_epochs": 4}),
        ("pruned", {"hidden": (4,), "prune": "fisher"}, {"hidden": (2,), "prune": None, "keep": None, "epochs": 4}),
    ],
)
def test_the_phases_to_continue_depend_on_the_source_model(name, given, expected):
    run = StoredRun.open(str(STORED / "finished" / name))
    config = inherit_settings({"init_from": run.path, **given}, run.record.config, run.model, ())
    assert {setting: getattr(config, setting) for setting in expected} == expected


def test_an_adapted_layer_continues_at_its_final_rate_unless_a_rate_was_given(source):
    config, model = read_record(source).config, hs.load(source)
    adapted = dataclasses.replace(config, adapt_width=True)
    rates = [
        inherit_settings({}, each, model, derived_names).learning_rate / config.learning_rate
        for each, derived_names in ((adapted, ["learning_rate"]), (adapted, []), (config, ["learning_rate"]))
    ]
    assert rates == [0.25, 1, 1]
