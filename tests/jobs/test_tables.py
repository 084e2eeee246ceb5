"""The commands on a table with an identifier, text, counts, timestamps, missing cells and missing labels."""

import contextlib
import io
import json
import os

import numpy as np
import pandas as pd
import pytest

import hsrbm_jax as hs
from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.reporting.html_report import build_filter_section, render_report
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.inputs import prepare_inputs, read_inputs
from hsrbm_jax.runs.stored_run import StoredRun
from hsrbm_jax.runs.table_plots import plot_columns

ROW_COUNT = 250
FLAGS = ("--hidden=8", "--epochs=300", "--penalty=none", "--learning_rate=0.05", "--l1_decay=0", "--noreport")
KINDS = np.array(["<b>oak", "=pine", "elm"])
HEIGHTS = np.array([10.0, 20.0, 30.0])
FEATURES = ["kind", "height", "visits", "planted"]


def build_table():
    """The complete table, and a copy with missing cells. `kind` determines the label, and `height` up to noise."""
    generator = np.random.default_rng(0)
    kinds = generator.integers(3, size=ROW_COUNT)
    complete = pd.DataFrame(
        {
            "id": [f"tree-{index:04d}" for index in range(ROW_COUNT)],
            "kind": KINDS[kinds],
            "label": np.where(kinds == 2, "tall", "short"),
            "height": (HEIGHTS[kinds] + generator.normal(size=ROW_COUNT)).round(1),
            "visits": generator.poisson(1, ROW_COUNT),
            "planted": 1_700_000_000 + generator.integers(100, size=ROW_COUNT),
        }
    )
    partial = complete.astype(str)
    partial.loc[::10, "kind"] = partial.loc[1::10, "height"] = partial.loc[2::10, "planted"] = ""
    partial.loc[3::5, "label"] = ""
    return complete, partial


COMPLETE, PARTIAL = build_table()


def write_table(path, frame):
    frame.to_csv(path, index=False)
    return path


def read_text_cells(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False).map(lambda cell: cell.removeprefix("'"))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("table") / "trees.csv", PARTIAL)


@pytest.fixture(scope="module")
def run(hsrbm, table):
    with contextlib.redirect_stderr(io.StringIO()) as console:
        hsrbm("train", f"--data={table}", *FLAGS, f"--out={table.parent / 'run'}")
    (table.parent / "console.txt").write_text(console.getvalue())
    return table.parent / "run"


def test_column_types_are_printed_and_stored_and_only_labelled_rows_are_held_out(run):
    console = (run.parent / "console.txt").read_text()
    for line in ("210 training, 40 test rows", "categorical: kind\n", "count: visits, planted\n", "continuous: height"):
        assert line in console
    assert hs.load(run).preprocessing.types == ("categorical", "continuous", "count", "count")
    assert json.loads((run / "metrics.json").read_text())["test_accuracy"] > 0.9


def test_the_report_names_the_strongest_columns_and_escapes_them(run):
    section = build_filter_section(hs.load(run), StoredRun.open(run).read_inputs().splits, FEATURES)
    assert {column.partition(":")[0] for column in section.units[0].columns[:2]} == {"kind", "height"}
    page = render_report("title", "description", {}, [section], {}, "command")
    assert "<td>kind: &lt;b&gt;oak (" in page or "<td>kind: elm (" in page
    assert "<b>" not in page


def test_column_plots_show_the_fractions_of_the_known_cells():
    data = np.column_stack([[0, 0, 0, 1] + [np.nan] * 16, np.arange(20)])
    samples = np.array([[0, 3], [1, 3], [1, 3], [2, 99]], float)
    bars, histograms = plot_columns(samples, data, ["kind", "count"], [("$a$", "b", "c"), None], [True, False]).axes
    assert [label.get_text() for label in bars.get_yticklabels()] == ["$a$", "b", "(others)"]
    assert [bar.get_width() for bar in bars.patches] == [0.75, 0.25, 0, 0.25, 0.5, 0.25]
    data_fractions, sample_fractions = (patch.get_data().values for patch in histograms.patches)
    np.testing.assert_allclose(data_fractions, np.full(20, 0.05))
    np.testing.assert_allclose(sample_fractions, 0.75 * np.eye(20)[3] + 0.25 * np.eye(20)[19])


def test_column_types_follow_the_training_rows_and_the_flag(table):
    train = np.column_stack([np.arange(40) % 2, np.arange(40) % 5]).astype(float)
    test = Dataset(np.array([[0.5, np.nan]]))
    assert prepare_inputs(Config(), Dataset(train, test=test)).preprocessing.types == ("binary", "count")
    assert prepare_inputs(Config(), Dataset(train)).visible != "mixed"
    # The index is that of the file, whose identifier and label are no inputs.
    config = Config(data=str(table), column_types=("4:categorical", "height:skewed"))
    assert read_inputs(config).preprocessing.types == ("categorical", "skewed", "categorical", "count")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--column_types=id:count", "must be COLUMN:TYPE"),
        ("--column_types=height:tall", "'height' must be one of binary"),
        ("--column_types=kind:count", "'kind' has text"),
        ("--visible=gaussian", "'kind' holds text, which needs --visible=mixed"),
    ],
)
def test_an_invalid_column_type_is_rejected(hsrbm, table, tmp_path, flag, message):
    with pytest.raises(SystemExit, match=message):
        hsrbm("train", f"--data={table}", flag, f"--out={tmp_path / 'run'}")
    assert not (tmp_path / "run").exists()


def test_an_unseen_category_is_a_missing_value(hsrbm, run, tmp_path, capsys):
    rows = COMPLETE[FEATURES[::-1]].head(8)
    for name, kind in (("unseen", "birch"), ("missing", "")):
        path = write_table(tmp_path / f"{name}.csv", rows.assign(kind=kind))
        hsrbm("transform", f"--run={run}", f"--data={path}", f"--out={tmp_path / name}.npy")
    assert "column 'kind' counts as missing" in capsys.readouterr().err
    features = np.load(tmp_path / "unseen.npy")
    np.testing.assert_array_equal(features, np.load(tmp_path / "missing.npy"))
    np.testing.assert_array_equal(features, hs.load(run).transform(rows.assign(kind=None)))
    assert hs.load(run).predict(rows.assign(kind="birch")).tolist() == COMPLETE["label"].head(8).tolist()


def test_a_numeric_column_on_another_scale_is_rejected(run):
    with pytest.raises(hs.InputError, match="column 'height' ranges from"):
        hs.load(run).transform(COMPLETE.assign(height=100 * COMPLETE["height"]))


def test_samples_have_the_names_categories_ranges_and_precision_of_the_table(hsrbm, run, tmp_path):
    hsrbm("sample", f"--run={run}", "--count=200", "--steps=50", f"--out={tmp_path}/samples.csv")
    samples = read_text_cells(tmp_path / "samples.csv")
    assert list(samples) == list(COMPLETE)[1:]
    assert set(samples["kind"]) == set(KINDS)
    assert "'=pine" in (tmp_path / "samples.csv").read_text()
    for name, pattern in (("height", r"\d+(\.\d)?"), ("visits", r"\d"), ("planted", r"\d{10}")):
        assert samples[name].str.fullmatch(pattern).all()
        assert samples[name].astype(float).between(COMPLETE[name].min(), COMPLETE[name].max()).all()
    assert ((samples["kind"] == "elm") == (samples["label"] == "tall")).mean() > 0.9


def test_impute_fills_the_missing_cells_and_changes_nothing_else(hsrbm, run, table, tmp_path):
    hsrbm("impute", f"--run={run}", f"--data={table}", f"--out={tmp_path}/filled.csv")
    filled, is_missing = read_text_cells(tmp_path / "filled.csv"), (PARTIAL == "").assign(label=False)
    pd.testing.assert_frame_equal(filled.mask(is_missing, ""), PARTIAL)
    assert (filled["kind"] == COMPLETE["kind"])[::10].mean() > 0.9
    assert np.abs(filled["height"].astype(float) - COMPLETE["height"])[1::10].mean() < 2  # the mean gives 7
    assert filled["planted"].astype(int).between(1_700_000_000, 1_700_000_099).all()


def test_impute_writes_a_file_for_each_draw(hsrbm, run, table, tmp_path):
    hsrbm("impute", f"--run={run}", f"--data={table}", "--draws=2", f"--out={tmp_path}/filled.csv.gz")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["filled_1.csv.gz", "filled_2.csv.gz"]
    first, second = map(read_text_cells, tmp_path.iterdir())
    assert (first["height"] != second["height"])[1::10].mean() > 0.8
    assert (first == second).to_numpy()[PARTIAL != ""].all()


def test_no_command_replaces_its_input(hsrbm, run, tmp_path):
    path = write_table(tmp_path / "data_2.csv", PARTIAL)
    content = path.read_bytes()
    os.link(path, tmp_path / "link.csv")
    for command in ("impute", "score", "predict", "transform", "sample"):
        with pytest.raises(SystemExit, match="is the input"):
            hsrbm(command, f"--run={run}", f"--data={path}", f"--out={tmp_path}/link.csv", "--overwrite")
    with pytest.raises(SystemExit, match="is the input"):
        hsrbm("impute", f"--data={path}", f"--out={tmp_path}/data.csv", "--draws=2", "--overwrite")
    assert path.read_bytes() == content


def test_score_ranks_an_impossible_combination_first_in_any_row_order(hsrbm, run, tmp_path):
    rows = COMPLETE.head(40).copy()
    rows.loc[17, ["kind", "height"]] = KINDS[0], HEIGHTS[2]
    for name, frame in (("forward", rows), ("reversed", rows[::-1])):
        path = write_table(tmp_path / f"{name}.csv", frame)
        hsrbm("score", f"--run={run}", f"--data={path}", "--nolikelihood", f"--out={tmp_path}/{name}_scores.csv")
    scores = pd.read_csv(tmp_path / "forward_scores.csv")
    assert list(scores) == ["anomaly_score", "free_energy"]
    assert scores["anomaly_score"].idxmax() == 17
    np.testing.assert_allclose(pd.read_csv(tmp_path / "reversed_scores.csv")[::-1], scores, rtol=1e-5)


def test_a_renamed_category_is_detected_as_a_change_of_the_data(hsrbm, run, tmp_path):
    path = write_table(tmp_path / "renamed.csv", PARTIAL.replace("elm", "fir"))
    with pytest.raises(SystemExit, match=r"renamed\.csv differs from the data"):
        hsrbm("prune", f"--run={run}", f"--data={path}", "--keep=4", f"--out={tmp_path}/pruned")


def test_a_scaling_ignores_missing_values():
    rows = np.array([[1.0, 0], [np.nan, 4], [5, np.nan], [3, 0]])
    gaussian, bernoulli = (prepare_inputs(Config(visible=name), Dataset(rows)) for name in ("gaussian", "bernoulli"))
    np.testing.assert_allclose(gaussian.preprocessing.offset, np.nanmean(rows, 0), rtol=1e-6)
    np.testing.assert_allclose(gaussian.preprocessing.scale, np.nanstd(rows, 0), rtol=1e-6)
    assert (bernoulli.schema.column_minima, bernoulli.schema.column_maxima) == ((1, 0), (5, 4))


@pytest.mark.extended
@pytest.mark.parametrize(
    "commands",
    [
        [
            "train --data={table} --hidden=6,4 --model=dbm --epochs=4 --finetune_epochs=100 --likelihood --out=first",
            "train --init_from=first --finetune_epochs=2 --noreport --out=second",
            "prune --run=second --keep=5 --layer=0 --finetune_epochs=20 --out=last",
        ],
        ["sweep --data={table} --label=none --ignore=label --epochs=4 --grid=learning_rate=0.01,0.02 --out=last"],
    ],
    ids=["deep", "sweep"],
)
def test_other_commands_accept_the_table(hsrbm, table, tmp_path, monkeypatch, capsys, commands):
    monkeypatch.chdir(tmp_path)
    for command in commands:
        hsrbm(*command.format(table=table).split())
    capsys.readouterr()
    (report,) = (tmp_path / "last").glob("**/report.html")
    assert "<h2>Columns</h2>" in report.read_text()
    hsrbm("evaluate", f"--run={report.parent}", "--most_steps=100")
    metrics = json.loads(capsys.readouterr().out)
    assert None not in metrics.values()
    assert metrics.get("test_accuracy", 1) > 0.9
