"""A filled file differs from its source only in the missing cells."""

import csv
import dataclasses
import decimal
import gzip
import io

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

import hsrbm_jax as hs
from hsrbm_jax.data.dataset import Schema
from hsrbm_jax.data.filling import write_filled

NO_LABEL = hs.ReadOptions("none", missing=True)


def fill_file(source, output, values, options=NO_LABEL):
    """Fills every missing cell of a feature with its entry in `values`, and returns the cell count."""
    dataset = hs.read_data(source, options)
    return write_filled(source, options, dataset, np.broadcast_to(values, dataset.inputs.shape), output)


@pytest.fixture
def fill_text(tmp_path):
    def fill_and_decode(text, values, options=NO_LABEL, name="table.csv", codec="utf-8"):
        (tmp_path / name).write_bytes(text.encode(codec))
        fill_file(tmp_path / name, tmp_path / f"filled_{name}", values, options)
        return (tmp_path / f"filled_{name}").read_bytes().decode(codec)

    return fill_and_decode


# For each dialect: a template with a slot for a number and one for a category, their markers, and their filled text.
DIALECTS = {
    "plain": ("id,a,b\n007,1.50,x\n8,{},y z\n9,+2.25,{}\n10,3.00,x\n", ("", "NA"), ("7.13", "y z")),
    "spaces after commas": ("1.5, x\n{}, y\n2, {}\n3, x", ("?", "?"), ("7.1", "y")),
    "title, comments and blank rows": (
        "\ufeffPlants\r\n\r\na,b\r\n1,x\r\n\r\n,\r\n# later\r\n{},y\r\n2,{}\r\n3,x\r\n\r\n",
        ("n/a", ""),
        ("7", "y"),
    ),
    "decimal commas": ("a;b\n1.200,5;x\n{};y\n2,25;{}\n3,5;x\n", ("-", ""), ("7,13", "y")),
    "quoted decimal commas": ('a,b\n"1,5",x\n{},y\n"2,5",{}\n3,x\n', ("", '""'), ('"7,1"', "y")),
    "R": ('"","a","b"\n"1",1.5,"x"\n"2",{},"y"\n"3",2,{}\n"4",3,"x"\n', ("NA", "NA"), ("7.1", '"y"')),
    "line breaks": ('note,a,b\n"p\n""q"",r",{},x\ns,1,"y,z"\n"t\r\nu",2,{}\nv,3,x\n', ("", ""), ("7", '"y,z"')),
    "aligned": ('  a    b\n 1.5   x\n {} \t "y z"\n 2.5   {}  \n 3.5   x\n', ("NaN", "?"), ("7.1", '"y z"')),
    "tabs": ("a\tb\n{}\tx\n1e-3\ty\n2\t{}\n3\tx\n", ("", ""), ("7.126", "y")),
    "formula": ("a,b\n1,=x\n{},=y\n2,{}\n3,=x\n", ("", ""), ("7", "'=y")),
    "booleans": ("a,b\n1,TRUE\n{},FALSE\n2,{}\n3,TRUE\n", ("", ""), ("7", "TRUE")),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_only_missing_cells_change(fill_text, dialect):
    template, markers, expected = DIALECTS[dialect]
    assert fill_text(template.format(*markers), [7.126, 1]) == template.format(*expected)


@pytest.mark.parametrize(
    ("encoding", "codec"), [("cp1252", "cp1252"), ("utf-16", "utf-16-le"), ("utf-16", "utf-16-be")]
)
def test_encoding_is_preserved(fill_text, encoding, codec):
    template = "\ufeff" * (encoding == "utf-16") + "größe,b\n1.5,rosé\n2.5,{}\n3.5,rosé\n4.5,blé\n"
    options = dataclasses.replace(NO_LABEL, encoding=encoding)
    assert fill_text(template.format(""), 1, options, codec=codec) == template.format("rosé")


def test_label_ignored_columns_and_unseen_categories_are_unchanged(fill_text):
    schema = Schema(2, ("a", "b"), "class", categories=(None, ("x", "y")), column_decimals=(2, None))
    template = "b,class,extra,a\nnew,,,1\n{},p,,{}\nx,?,NA,3\n"
    assert fill_text(template.format("", ""), [-0.256, 1], hs.ReadOptions(schema=schema)) == template.format("y", -0.26)


def test_symbols_and_arff_are_filled(fill_text):
    votes = "q1,q2\ny,{}\nn,y\n{},n\n"
    assert fill_text(votes.format("?", ""), "n", hs.ReadOptions(symbols=True)) == votes.format("n", "n")
    arff = "@relation r\n@attribute a real\n@attribute b {{x,'y z'}}\n@data\n% a,b\n1.5,x\n{},'y z'\n2.5,{}\n"
    assert fill_text(arff.format("?", "?"), [7.126, 1], name="t.arff") == arff.format(7.1, "'y z'")


@pytest.mark.parametrize("seed", range(20))
def test_random_tables_are_restored(tmp_path, seed):
    """Removes cells from a complete table, and fills them with the values of that table."""
    generator = np.random.default_rng(seed)
    words = ["north", "a,b", "p;q", 'say "x"', "two\nlines", "菖蒲", "None"]
    columns = [generator.choice(words, 80), generator.integers(-50, 50, 80), generator.choice(["u", "v"], 80)]
    columns.append([f"{value:.3f}" for value in generator.normal(size=80)])
    cells = np.array(columns, object).T[:, generator.permutation(4)]
    is_removed = (generator.random(cells.shape) < 0.3) & (np.arange(4) != generator.integers(4, size=(80, 1)))
    dialect = {"delimiter": ",;\t|"[seed % 4], "lineterminator": ["\n", "\r\n"][seed % 3 == 0]}
    header = [list("abcd")] if seed % 5 else []
    for name, rows in (("complete", cells), ("partial", np.where(is_removed, ["", "NA", "?"][seed % 3], cells))):
        csv.writer(buffer := io.StringIO(), **dialect).writerows([*header, *rows])
        (tmp_path / name).write_bytes(buffer.getvalue().encode())
    complete = hs.read_data(tmp_path / "complete", NO_LABEL)
    assert fill_file(tmp_path / "partial", tmp_path / "filled.gz", complete.inputs) == is_removed.sum()
    assert gzip.decompress((tmp_path / "filled.gz").read_bytes()) == (tmp_path / "complete").read_bytes()


def test_parquet_retains_types_and_metadata(tmp_path):
    def build_table(is_filled):
        def build_column(values, data_type=None):
            return pa.array([values[0], values[1] if is_filled else None, *values[2:]], data_type)

        frame = pd.DataFrame({"day": pd.to_datetime(["2020-01-01", None] * 2)}, pd.Index([9, 3, 5, 1], name="key"))
        frame["size"] = pd.Categorical(["s", "l" if is_filled else None, "l", "s"], ["s", "m", "l"], ordered=True)
        table = pa.Table.from_pandas(frame)
        columns = {
            "count": build_column([2**60 + 1, 7, 3, 3]),
            "length": build_column([0.25, 7.13, 1.5, 2], pa.float32()),
            "price": build_column(list(map(decimal.Decimal, ["1.5", "7.1", "2", "3"])), pa.decimal128(5, 1)),
            "wait": build_column([1000, 7126, 20, 30], pa.duration("ms")),
            "flag": build_column([False, True, True, False]),
            "vector": build_column([[1.0, 2.0], [0.5, 0.75], [3.0, 4.0], [5.0, 6.0]]),
        }
        for name, column in columns.items():
            table = table.append_column(name, column)
        return table

    pyarrow.parquet.write_table(build_table(False), tmp_path / "a.parquet")
    pyarrow.parquet.write_table(build_table(True), tmp_path / "expected.parquet")
    assert fill_file(tmp_path / "a.parquet", tmp_path / "b.pq", [0, 7.126, 7.126, 7.126, 7.126, 1, 0.5, 0.75]) == 8
    assert pd.read_parquet(tmp_path / "b.pq").equals(pd.read_parquet(tmp_path / "expected.parquet"))
    assert pyarrow.parquet.read_table(tmp_path / "b.pq").equals(
        pyarrow.parquet.read_table(tmp_path / "expected.parquet")
    )


MATRIX = np.array([[1, np.nan, 3], [np.nan, 5, 6], [7, 8, np.nan], [1, 2, 3]], np.float32)


def test_array_files_retain_their_layout(tmp_path):
    expected = np.where(np.isnan(MATRIX), [10, 20, 30], MATRIX)
    np.save(tmp_path / "a.npy", MATRIX)
    assert fill_file(tmp_path / "a.npy", tmp_path / "b.npy", [20, 30], hs.ReadOptions(ignore=("0",))) == 2
    assert_array_equal(np.load(tmp_path / "b.npy"), np.c_[MATRIX[:, 0], expected[:, 1:]].astype("f"), strict=True)
    scipy.io.savemat(tmp_path / "a.mat", {"X": MATRIX.T, "y": [True, False] * 2})
    fill_file(tmp_path / "a.mat", tmp_path / "b.mat", [10, 20, 30], hs.ReadOptions())
    assert_array_equal(scipy.io.loadmat(tmp_path / "b.mat")["X"], expected.T)
    assert scipy.io.whosmat(tmp_path / "b.mat") == scipy.io.whosmat(tmp_path / "a.mat")
    scipy.sparse.save_npz(tmp_path / "a.npz", scipy.sparse.csr_array(MATRIX))
    fill_file(tmp_path / "a.npz", tmp_path / "b.npz", [10, 20, 30])
    assert_array_equal(scipy.sparse.load_npz(tmp_path / "b.npz").toarray(), expected)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("run/samples", data=MATRIX[:, :, None]).attrs["unit"] = "cm"
    fill_file(tmp_path / "a.h5", tmp_path / "b.h5", [10, 20, 30])
    with h5py.File(tmp_path / "b.h5") as file:
        assert_array_equal(file["run/samples"], expected[:, :, None])
        assert file["run/samples"].attrs["unit"] == "cm"


def test_every_split_needs_values(tmp_path):
    np.savez(source := tmp_path / "a.npz", x_train=MATRIX, x_test=MATRIX[:2], y_train=[0, 1, 0, 1])
    with pytest.raises(hs.InputError, match="no finite value"):
        fill_file(source, tmp_path / "b.npz", 0)
    write_filled(source, NO_LABEL, hs.read_data(source), np.zeros((4, 3)), tmp_path / "b.npz", test=np.ones((2, 3)))
    with np.load(tmp_path / "b.npz") as arrays:
        assert arrays["x_test"].tolist() == [[1, 1, 3], [1, 5, 6]]
        assert (arrays["x_train"][0].tolist(), arrays["y_train"].tolist()) == ([1, 0, 3], [0, 1, 0, 1])


@pytest.mark.parametrize("name", ["b.parquet", "b.npy", "b.arff"])
def test_output_of_another_format_is_rejected(tmp_path, name):
    (tmp_path / "a.csv").write_text("a,b\n1.5,\n2.5,1\n")
    with pytest.raises(hs.InputError, match=f"cannot be named {name}"):
        fill_file(tmp_path / "a.csv", tmp_path / name, 0)
    assert not (tmp_path / name).exists()
