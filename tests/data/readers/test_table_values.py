"""Reading preserves the values, names and labels of a table."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import hsrbm_jax as hs
from hsrbm_jax.data.dataset import Schema
from hsrbm_jax.data.escaping import escape_formula, unescape_formula
from hsrbm_jax.data.schema import fit_schema


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, **options):
        (tmp_path / "table.csv").write_bytes(text.encode())
        return hs.read_data(tmp_path / "table.csv", hs.ReadOptions(**options))

    return write_and_read


def format_csv(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue()


@pytest.mark.parametrize("cell", ["1700000123", "0.123456789", "16777217", "-16777217", "1000000000.126", "1e-60"])
def test_long_numbers_are_unchanged(read_text, cell):
    for text in (f"a,b,target\n{cell},3,{cell}\n7,5,2.5\n", f"{cell} 1:{cell} 2:3\n2.5 1:7 2:5\n"):
        dataset = read_text(text)
        assert dataset.inputs.tolist() == [[float(cell), 3], [7, 5]]
        assert dataset.labels.tolist() == [float(cell), 2.5]


@pytest.mark.parametrize("dialect", [{}, {"sep": ";", "decimal": ","}])
def test_float64_values_round_trip(read_text, tmp_path, dialect):
    values = np.random.default_rng(0).normal(size=(200, 4)) * [1, 1e-4, 1e12, 1] + [1e9, 0, 0, 0]
    frame = pd.DataFrame(values, columns=["a", "b", "c", "target"])
    frame.to_parquet(tmp_path / "table.parquet")
    for dataset in (read_text(frame.to_csv(index=False, **dialect)), hs.read_data(tmp_path / "table.parquet")):
        assert_array_equal(np.c_[dataset.inputs, dataset.labels], values)


def test_every_decimal_prints_as_in_the_file(read_text):
    generator = np.random.default_rng(0)
    for digits in range(1, 13):
        cells = [f"{mantissa}e-{digits // 2}" for mantissa in generator.integers(-(10**digits) + 1, 10**digits, 40)]
        inputs = read_text("a,b\n" + "".join(f"0.5,{cell}\n" for cell in cells), label="none").inputs
        assert [float(str(value)) for value in inputs[:, 1]] == list(map(float, cells))
        assert inputs.dtype == (np.float32 if digits <= 6 else np.float64)


def test_missing_values_do_not_hide_long_numbers(read_text):
    inputs = read_text("a,b\n0.5,16777217\n1.5,\n2.5,NA\n", missing=True, label="none").inputs
    assert_array_equal(inputs, [[0.5, 16777217], [1.5, np.nan], [2.5, np.nan]])


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " "])
@pytest.mark.parametrize("preamble", ["", '# pots,"5 inch\n'])
def test_quoted_line_breaks_in_the_header(tmp_path, delimiter, preamble):
    rows = [[1.5 + index, 60.25 - index, 0.5 * index] for index in range(5)]
    text = preamble + format_csv([["height", "weight\n(kg)", "target"], *rows], delimiter=delimiter)
    (tmp_path / "table.csv").write_bytes(text.encode("utf-8-sig"))
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress(text.encode()))
    for path in tmp_path.iterdir():
        dataset = hs.read_data(path, hs.ReadOptions("height"))
        assert dataset.columns == ("weight\n(kg)", "target")
        assert np.c_[dataset.labels, dataset.inputs].tolist() == rows


@pytest.mark.parametrize("index", range(4))
def test_quoted_line_breaks_in_any_row(read_text, index):
    rows = [[f"bed {row}", 1.5 + row, 0.25 * row, "ab"[row % 2]] for row in range(4)]
    rows[index][0] = "north\n\nbed"
    dataset = read_text(format_csv([["name", "height", "width", "species"], *rows]))
    assert dataset.inputs.tolist() == [row[1:3] for row in rows]


def format_labelled_rows(labels):
    return "".join(f"{0.5 + index},{0.25 * index},{label}\n" for index, label in enumerate(labels))


@pytest.mark.parametrize(("header", "label"), [("a,b,class\n", None), ("a,b,code\n", "CODE"), ("", "-1"), ("", "2")])
def test_zero_padded_classes_keep_their_spelling(read_text, header, label):
    labels = ["7", "8"] * 40 + ["007"]
    dataset = read_text(header + format_labelled_rows(labels), label=label)
    assert dataset.labels.tolist() == labels
    schema = fit_schema(dataset, "gaussian", "classification")
    assert read_text(header + format_labelled_rows(["007"] * 3), schema=schema).labels.tolist() == ["007"] * 3


def test_task_decides_whether_trailing_zeros_distinguish_labels(read_text):
    labels = ["1.1", "1.10", "1.2"]
    assert read_text("a,b,target\n" + format_labelled_rows(labels), task="classification").labels.tolist() == labels
    assert read_text("a,b,y\n" + format_labelled_rows(["007", "7", "8"]), task="regression").labels.tolist() == [
        7,
        7,
        8,
    ]


@pytest.mark.parametrize(
    ("header", "labels", "expected"),
    [
        ('"a","b","class"', ['"x"', "NA", '"z"', '"x"'], ["x", "z", "x"]),
        ("a,b,class", ["x", "?", "z", "NA"], ["x", "z", "NA"]),
        ("a,b,target", ["0.5", "NA", "2.5", "1.25"], [0.5, 2.5, 1.25]),
    ],
)
def test_missing_labels_are_unlabelled_rows(read_text, header, labels, expected):
    dataset = read_text(f"{header}\n{format_labelled_rows(labels)}")
    assert dataset.labelled.tolist() == [True, False, True, True]
    assert dataset.labels[dataset.labelled].tolist() == expected


def test_long_labels_are_not_padded(read_text):
    labels = ["a", "b"] * 500 + ["c" * 1000] * 2
    dataset = read_text("a,b,kind\n" + format_labelled_rows(labels))
    assert dataset.labels.tolist() == labels
    assert dataset.labels.nbytes <= 8 * len(labels)


def test_first_data_row_is_never_skipped(read_text):
    text = "height;seeds;species\n12,5;1\u00a0200;fern\n30,25;340;moss\n7,75;15;fern\n22,5;750;moss\n"
    assert read_text(text).inputs[:, 1].tolist() == [1200, 340, 15, 750]
    with pytest.raises(hs.InputError, match="row 2, column 'seeds' holds 'many'"):
        read_text(text.replace("1\u00a0200", "many"))


def test_parameter_comment_is_not_a_header(read_text):
    dataset = read_text("# T = 2.27 L=2\n1 -1 1 -1\n-1 1 -1 1\n")
    assert (dataset.columns, dataset.inputs.shape) == (None, (2, 4))


def test_bit_strings_give_a_column_for_each_bit(read_text):
    assert read_text("0010\r\n1101\r\n").inputs.tolist() == [[0, 0, 1, 0], [1, 1, 0, 1]]
    with pytest.raises(hs.InputError, match="bit string 101 has"):
        read_text("0010\n" * 100 + "0020\n")


def test_other_numeric_labels_are_numbers(read_text):
    for labels in (["1", "1.0", "2", "+2"], ["1.1", "1.10", "1.2"], [f"{value:04}" for value in range(30)]):
        assert read_text("a,b,target\n" + format_labelled_rows(labels)).labels.tolist() == list(map(float, labels))


def test_boolean_labels_name_their_classes(read_text):
    dataset = read_text("a,b,class\n" + format_labelled_rows(["TRUE", "FALSE", "TRUE"]))
    assert fit_schema(dataset, "gaussian", "classification").label_names == ("False", "True")


def test_ignored_name_may_contain_a_comma(read_text):
    text = 'a,"weight, kg",kg,d\n1.5,2,3.5,4\n2.5,3,4.5,5\n'
    for ignore in (("weight, kg", "d"), ("d", "weight", " kg")):
        assert read_text(text, ignore=ignore).columns == ("a", "kg")


def test_escape_is_reversible():
    generator = np.random.default_rng(0)
    for length in generator.integers(0, 5, 2000):
        text = "".join(generator.choice(list("'=+-@ \t1.a"), length))
        assert unescape_formula(escape_formula(text)) == text
    assert list(map(escape_formula, ["-", "-1.5", "=A1", "-dx", "'tis"])) == ["-", "-1.5", "'=A1", "'-dx", "'tis"]


def test_escaped_names_labels_and_symbols_are_restored(read_text):
    dataset = read_text("'-dx,'tis,class\n1.5,2,'=A1\n2.5,3,'em\n3.5,5,'=A1\n")
    assert (dataset.columns, dataset.labels.tolist()) == (("-dx", "'tis"), ["=A1", "'em", "=A1"])
    schema = Schema(2, symbols=("+", "-", "1"))
    symbols = read_text("x0,x1\n1,'+\n1,-\n-,'+\n", symbols=True, schema=schema).inputs
    assert symbols.tolist() == [["1", "+"], ["1", "-"], ["-", "+"]]


@pytest.mark.parametrize("names", [("400", "410"), ("%fat", "#seeds"), ("a;b", "c d")])
def test_a_header_of_the_models_columns_is_recognised(read_text, names):
    dataset = read_text(format_csv([names, [1.5, 2], [2.5, 3]]), schema=Schema(2, names))
    assert dataset.inputs.tolist() == [[1.5, 2], [2.5, 3]]
