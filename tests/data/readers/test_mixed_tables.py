"""Tables with categories, missing cells and typed columns."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_array_equal

import hsrbm_jax as hs
from hsrbm_jax.data.dataset import Schema
from hsrbm_jax.data.readers.frames import convert_frame

NAN = np.nan
HEADER, ROWS = "colour,size,alone,site\n", "red,1.5,True,b\n,NA,False,a\nblue,?,,a\nred,4,True,?\n"
CATEGORIES = (("blue", "red"), None, ("False", "True"), ("a", "b"))
CODES = [[1, 1.5, 1, 1], [NAN, NAN, 0, 0], [0, NAN, NAN, 0], [1, 4, 1, NAN]]


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, **options):
        (tmp_path / "table.csv").write_bytes(text.encode())
        return hs.read_data(tmp_path / "table.csv", hs.ReadOptions(**options))

    return write_and_read


def format_column(cells):
    return "x,column\n" + "".join(f"{index}.5,{cell}\n" for index, cell in enumerate(cells))


@pytest.mark.parametrize("header", [HEADER, ""])
@pytest.mark.parametrize("shift", range(4))
def test_text_columns_are_categories_whichever_row_is_first(read_text, header, shift):
    dataset = read_text(header + "".join(np.roll(ROWS.splitlines(True), shift)))
    assert (dataset.categories, dataset.labels) == (CATEGORIES, None)
    assert_array_equal(dataset.inputs, np.roll(CODES, shift, 0))
    assert "--label" in dataset.notes[0]


def test_label_and_missing_cells_are_read_together(read_text):
    dataset = read_text(HEADER + ROWS, label="colour")
    assert_array_equal(dataset.inputs, np.array(CODES)[:, 1:])
    assert dataset.labels[dataset.labelled].tolist() == ["red", "blue", "red"]
    assert dataset.labelled.tolist() == [True, False, True, True]


@pytest.mark.parametrize("header", [HEADER, ""])
def test_later_files_use_the_models_categories(read_text, header):
    schema = Schema(4, tuple(HEADER.strip().split(",")), categories=CATEGORIES)
    dataset = read_text(header + "RED.,1,TRUE,c\ngreen,2,TRUE,b\n", schema=schema)
    assert_array_equal(dataset.inputs, [[1, 1, 1, NAN], [NAN, 2, 1, 1]])
    with pytest.raises(hs.InputError, match="holds 'big', not a number"):
        read_text(header + "red,1,True,a\nred,2,True,a\nred,big,True,a\n", schema=schema)


def test_one_row_without_a_header_keeps_its_categories_and_label(read_text):
    schema = Schema(2, label_position=2, label_names=("no", "yes"), categories=CATEGORIES[:2])
    dataset = read_text("red,1.5,yes\n", schema=schema)
    assert (dataset.inputs.tolist(), dataset.labels.tolist()) == ([[1, 1.5]], ["yes"])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["male", "female", "NA", "N/A", "NULL", "nan", "?"], ("female", "male")),
        (["EU", "AS", "NA", ""], ("AS", "EU", "NA")),
        (["AA", "AG", "NA"], ("AA", "AG")),
        (["None", "Brick", "-"], ("-", "Brick", "None")),
        (["Male", "Male", "male", " Female "], ("Female", "Male")),
        (["0", "1", "2", "3+"], ("0", "1", "2", "3+")),
        (["1st", "2nd", "3rd"], ("1st", "2nd", "3rd")),
        (["2wd", "4wd"], ("2wd", "4wd")),
        (["1", "2", "None", "-", "."], None),
    ],
)
def test_markers_of_missing_cells_depend_on_the_column(read_text, cells, expected):
    dataset = read_text(format_column(cells * 3), label="none")
    assert dataset.categories == (expected and (None, expected))


@pytest.mark.parametrize(
    "cells",
    [
        [f"model {index % 30}" for index in range(40)],
        [f"PC {index}" if index % 3 == 0 else 1000 + index for index in range(90)],
        ["NA"] * 5,
    ],
    ids=["names", "tickets", "no values"],
)
def test_names_codes_and_empty_columns_are_dropped(read_text, cells):
    dataset = read_text(format_column(cells))
    assert (dataset.columns, dataset.labels) == (("x",), None)
    assert dataset.notes[0].startswith("dropped as")


def test_cells_after_the_sampled_rows_decide_the_type_too(read_text):
    assert_array_equal(read_text(format_column([1, 2] * 50 + [2.5, "null"])).inputs[-3:, 1], [2, 2.5, NAN])
    assert read_text(format_column([""] * 100 + ["a", "b"] * 2), label="none").categories == (None, ("a", "b"))
    with pytest.raises(hs.InputError, match=r"row 102, column 'column' holds '<0\.5'"):
        read_text(format_column([1.5, 2] * 50 + ["<0.5"]))


def test_a_row_of_markers_is_a_row_and_a_blank_row_is_not(read_text):
    assert_array_equal(read_text("a,b\n1.5,2\nNA,NA\n,\n2.5,3\n").inputs, [[1.5, 2], [NAN, NAN], [2.5, 3]])


def test_na_is_no_class_in_a_file_that_marks_missing_numbers_with_it(read_text):
    assert read_text("a,sex\n1.5,f\nNA,NA\n2.5,m\n3,m\n").labelled.tolist() == [True, False, True, True]


def test_a_name_may_be_a_category_of_its_column(read_text):
    assert read_text("smoker,sex,town\n" + "smoker,f,a\nno,m,b\n" * 3).columns == ("smoker", "sex", "town")


def test_genotypes_keep_a_constant_site(read_text):
    text = "name,s1,s2,s3\nann,AA,CT,GG\nbob,AG,CC,GG\ncat,GG,CT,GG\n"
    assert read_text(text).categories == (("AA", "AG", "GG"), ("CC", "CT"), ("GG",))
    assert read_text(text, symbols=True).inputs[1].tolist() == ["AG", "CC", "GG"]


def test_question_mark_is_a_missing_symbol(read_text):
    text = "q1,q2\ny,n\nn,?\ny,y\nn,n\n"
    assert read_text(text).categories == (("n", "y"), ("n", "y"))
    assert read_text(text, symbols=True).inputs[1].tolist() == ["n", ""]
    assert read_text(text, symbols=True, missing=False).inputs[1].tolist() == ["n", "?"]


@pytest.mark.parametrize("labels", [["0.5", "", "2.25"], ["fern", "", "moss"], ["1", "NaN", "0"]])
def test_row_with_an_empty_label_is_unlabelled(read_text, labels):
    dataset = read_text(format_column(labels), label="column")
    assert dataset.labelled.tolist() == [True, False, True]
    assert list(map(str, dataset.labels[dataset.labelled])) == labels[::2]


def test_parquet_types(tmp_path):
    columns = {
        "vector": [[1, 2], None, [5, 6], [7, 8]],
        "wait": [datetime.timedelta(minutes=minutes) for minutes in (1, 1, 2.5, 2.5)],
        "day": [datetime.date(2020, 1, day) for day in (1, 1, 2, 2)],
        "time": pa.array([0, 0, 10**9 + 1, None], pa.timestamp("ns", "UTC")),
        "price": [decimal.Decimal("0.1"), None, decimal.Decimal("2.3"), decimal.Decimal(4)],
        "kind": pa.array(["u", None, "v", "u"]).dictionary_encode(),
    }
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "table.parquet")
    dataset = hs.read_data(tmp_path / "table.parquet")
    assert dataset.columns == ("vector_0", "vector_1", "wait", "price")
    assert_array_equal(
        dataset.inputs, np.float32([[1, 2, 60, 0.1], [NAN, NAN, 60, NAN], [5, 6, 150, 2.3], [7, 8, 150, 4]])
    )
    assert dataset.labels[dataset.labelled].tolist() == ["u", "v", "u"]
    assert dataset.notes[0] == "dropped as dates: column 'day', 'time'"


def test_arff_attributes(read_text):
    header = "% a comment\n" * 70 + "@relation r\n@attribute größe real\n@attribute b {1,2}\n@attribute class {é,y}\n"
    dataset = read_text(header + "@data\n1.5,2,é\n?,1,y\n% more\n3,?,?\n")
    assert (dataset.columns, dataset.categories) == (("größe", "b"), (None, ("1", "2")))
    assert_array_equal(dataset.inputs, [[1.5, 1], [NAN, 0], [3, NAN]])
    assert dataset.labels[dataset.labelled].tolist() == ["é", "y"]
    for text in (header, header + "@data\n{0 1.5, 2 y}\n", header + "@data\n1.5,2\n", header + "@data\n"):
        with pytest.raises(hs.InputError, match=r"ARFF|line 76 has 2 cells"):
            read_text(text)


def test_frames_keep_every_column_and_spelling():
    frame = pd.DataFrame(
        {
            "id": pd.array([1, None, 3], "Int64"),
            "grade": pd.Categorical([2, 1, None]),
            "word": ["NA", "na", None],
            "flag": [True, False, True],
            "day": pd.to_datetime([0, 60, None], unit="s"),
        }
    )
    dataset = convert_frame(frame)
    assert dataset.categories == (None, ("1", "2"), ("NA", "na"), ("False", "True"), None)
    assert_array_equal(dataset.inputs, [[1, 1, 0, 1, 0], [NAN, 0, 1, 0, 60], [3, NAN, NAN, 1, NAN]])
    schema = Schema(5, dataset.columns, categories=dataset.categories)
    assert_array_equal(convert_frame(frame.iloc[1:, ::-1], schema).inputs, dataset.inputs[1:])


@pytest.mark.parametrize(
    ("name", "header", "dropped"),
    [
        ("abalone.csv", None, []),
        ("adult-train.csv.gz", None, []),
        ("horse-colic.csv", None, []),
        ("mpg.csv", 0, ["name"]),
        ("penguins.csv", 0, []),
        ("titanic.csv", 0, []),
    ],
)
def test_public_tables_agree_with_pandas(shared_data, name, header, dropped):
    path = shared_data / "tables" / name
    frame = pd.read_csv(path, header=header, na_values="?", skipinitialspace=True).drop(columns=dropped)
    dataset = hs.read_data(path, hs.ReadOptions("none"))
    assert len(hs.read_data(path)) == len(frame)
    for values, categories, (_, column) in zip(dataset.inputs.T, dataset.categories or [None] * 28, frame.items()):
        if categories:
            column = column.astype(str).map(
                {category: index for index, category in enumerate(categories)}.__getitem__, na_action="ignore"
            )
        assert_array_equal(values, column.to_numpy(values.dtype))
    assert dataset.inputs.shape == frame.shape


def test_adult_test_file_has_the_training_classes_and_categories(shared_data):
    train = hs.read_data(shared_data / "tables/adult-train.csv.gz", hs.ReadOptions("none"))
    schema = Schema(15, categories=train.categories)
    test = hs.read_data(shared_data / "tables/adult-test.csv.gz", hs.ReadOptions(schema=schema))
    assert train.categories[-1] == ("<=50K", ">50K")
    assert np.bincount(test.inputs[:, -1].astype(int)).tolist() == [12_435, 3_846]
