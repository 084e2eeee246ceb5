"""A run's inputs and outputs keep the scale, precision and column names of the data."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hsrbm_jax as hs
from hsrbm_jax.reporting.tables import write_matrix

NAMES = ["f0", "f1", "f2", "f3"]
NOISE = np.random.default_rng(0).normal(size=(256, 5))
TABLE = pd.DataFrame(NOISE[:, :4] * [[1, 1, 1, 0]] + [[1e9, 0, 0, 0.1]], columns=NAMES)
TARGETS = 1.7e9 + 10 * NOISE[:, 0] + NOISE[:, 4]
LEVELS = np.array([[0, 1, 0.1, 0], [1, 2, 0.7, 1]])


def train_run(hsrbm, directory, table, *flags):
    table.to_csv(directory / "data.csv", index=False)
    hsrbm("train", f"--data={directory}/data.csv", "--hidden=4", "--noreport", f"--out={directory}/run", *flags)
    return directory / "run"


def read_metrics(run):
    return json.loads((run / "metrics.json").read_text())


@pytest.fixture(scope="module")
def offset_run(hsrbm, tmp_path_factory):
    """A regression whose first input and whose target vary by less than the resolution of float32."""
    flags = "--epochs=5", "--penalty=none", "--finetune_epochs=200", "--validation_size=0", "--noreadout_start"
    return train_run(hsrbm, tmp_path_factory.mktemp("offset"), TABLE.assign(target=TARGETS), *flags)


def test_a_large_offset_preserves_input_and_target_precision(offset_run, hsrbm, tmp_path):
    metrics = read_metrics(offset_run)
    assert metrics["test_r2"] > 0.9
    assert 0.7 < metrics["test_rmse"] < 3
    hsrbm("predict", f"--run={offset_run}", f"--data={offset_run.parent}/data.csv", f"--out={tmp_path}/p.csv")
    predictions = pd.read_csv(tmp_path / "p.csv")["prediction"]
    assert_allclose(predictions, hs.load(offset_run).predict(TABLE), rtol=0, atol=1e-3)
    assert np.sqrt(np.mean(np.square(predictions - TARGETS))) < 3


def test_named_columns_are_matched_in_any_order(offset_run, tmp_path):
    model, reordered = hs.load(offset_run), TABLE[NAMES[::-1]]
    reordered.to_csv(tmp_path / "reordered.csv", index=False)
    for data in (reordered, reordered.assign(target=np.nan, note="x"), hs.read_data(tmp_path / "reordered.csv")):
        assert_allclose(model.transform(data), model.transform(TABLE.to_numpy()), atol=1e-5)
        assert_allclose(model.predict(data), model.predict(TABLE.to_numpy()), rtol=0, atol=1e-3)
    with pytest.raises(hs.InputError, match="'f2'"):
        model.transform(TABLE.rename(columns={"f2": "other"}))


def test_another_scale_is_rejected_but_an_outlier_row_is_not(offset_run, hsrbm, tmp_path):
    (TABLE / 16).to_csv(tmp_path / "scaled.csv", index=False)
    with pytest.raises(SystemExit, match=r"to 62500000.*training data"):
        hsrbm("predict", f"--run={offset_run}", f"--data={tmp_path}/scaled.csv", f"--out={tmp_path}/p.csv")
    model = hs.load(offset_run)
    with pytest.raises(hs.InputError, match="training data"):
        model.predict(TABLE * 16)
    assert np.isfinite(model.predict(TABLE[:1] * 16)).all()


def test_completion_keeps_known_values_and_samples_on_each_columns_scale(offset_run, hsrbm, tmp_path):
    (tmp_path / "in.csv").write_text("f0,f1,f2,f3\n1000000000.123,0.123456789,,16777217\n,1,-2.5,\n")
    hsrbm("sample", f"--run={offset_run}", f"--data={tmp_path}/in.csv", f"--out={tmp_path}/out.csv")
    _, first, second = (line.split(",") for line in (tmp_path / "out.csv").read_text().splitlines())
    assert first[:2] + first[3:] == ["1000000000.123", "0.123456789", "16777217"]
    assert second[1:] == ["1", "-2.5", "0.1"]  # f3 is constant in the training rows
    assert 0 < abs(float(second[0]) - 1e9) < 6


def test_binary_columns_are_sampled_at_their_levels_and_have_a_training_likelihood(hsrbm, tmp_path):
    bits = (np.arange(256)[:, None] >> np.arange(4)[None]) % 2  # all 16 states, equally often
    table = pd.DataFrame(np.take_along_axis(LEVELS, bits, 0), columns=NAMES)
    run = train_run(hsrbm, tmp_path, table, "--label=none", "--epochs=5", "--penalty=none", "--likelihood")
    assert -4 * np.log(2) - 0.05 < read_metrics(run)["training_log_likelihood"] <= -4 * np.log(2) + 1e-5
    hsrbm("sample", f"--run={run}", "--steps=10", f"--out={tmp_path}/s.csv")
    for column, expected in zip(np.loadtxt(tmp_path / "s.csv", delimiter=",", skiprows=1).T, LEVELS.T):
        assert_array_equal(np.unique(column), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exact_output_reads_back_unchanged(dtype, tmp_path):
    values = (NOISE * 10.0 ** np.arange(-20, 30, 10)[None]).astype(dtype)
    write_matrix(tmp_path / "out.csv", values, list("abcde"), exact=True)
    assert_array_equal(np.loadtxt(tmp_path / "out.csv", dtype, delimiter=",", skiprows=1), values)


def test_a_gap_symbol_is_written_verbatim_and_a_formula_is_escaped(tmp_path):
    symbols = np.array([["A", "-", "=1+1"], ["-", "-1.5", "@"]])
    write_matrix(tmp_path / "out.csv", symbols, NAMES[:3])
    assert (tmp_path / "out.csv").read_text() == "f0,f1,f2\nA,-,'=1+1\n-,-1.5,'@\n"


@pytest.mark.parametrize(("binary", "flag"), [("sample", "steps"), ("sample", "count"), ("transform", "layer")])
def test_an_integer_beyond_32_bits_is_rejected_by_name(binary, flag, hsrbm):
    with pytest.raises(SystemExit, match=f"--{flag} must be below 2147483648"):
        hsrbm(binary, f"--{flag}={2**32}")
