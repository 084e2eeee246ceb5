import bz2
import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file

import hsrbm_jax as hs
from hsrbm_jax.data.schema import fit_schema

VALUES = np.array(
    [[5.1, 3.5, -1.4], [4.9, 3.0, 1.25], [7.0, 3.2, 4.7], [6.4, 3.2, 4.5], [6.3, 3.3, 6.0], [5.8, 2.7, 5.1]]
)
LABELS = ["rosé", "rosé", "菖蒲", "菖蒲", "NA", "NA"]
NAMES = ["length", "width", "depth"]
FRAME = pd.DataFrame(VALUES, columns=NAMES).assign(kind=LABELS)
CLEAN, HEADERLESS = FRAME.to_csv(index=False), FRAME.to_csv(index=False, header=False)

VARIANTS = {
    "clean": CLEAN,
    "no header": HEADERLESS,
    "byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "title": "Flowers, measured in 2020\n\n" + CLEAN,
    "padded title": "Flowers,,,\n,,,\n" + CLEAN,
    "title and no header": "Flowers\n" + HEADERLESS,
    "units under the names": CLEAN.replace("kind\n", "kind\n-,cm,-,name\n"),
    "commented header": "# made today\n# " + CLEAN,
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "decimal commas and no header": FRAME.to_csv(index=False, header=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "spaces and decimal commas": FRAME.to_csv(index=False, header=False, sep=" ", decimal=","),
    "tabs": CLEAN.replace(",", "\t"),
    "runs of spaces": FRAME.to_string(index=False),
    "spaces after commas": CLEAN.replace(",", ", "),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "blank rows": CLEAN.replace("\n7.0", "\n\n,,,\n7.0") + "\n\n",
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "index": FRAME.to_csv(),
    "index and no header": FRAME.to_csv(header=False),
    "row names as R writes them": FRAME.set_axis(list("abcdef")).to_csv(index_label=False),
    "identifiers": FRAME.assign(sample_id=[90, 14, 7, 33, 2, 61], code=list("uvwxyz")).to_csv(index=False),
    "label first": FRAME[["kind", *NAMES]].to_csv(index=False),
    "numbered columns": FRAME.set_axis(range(4), axis=1).to_csv(index=False),
    "long preamble": "# note\n" * 200 + CLEAN,
    "code fence": f"```csv\n{CLEAN}```\n",
    "comments between rows": CLEAN.replace("\n7.0", "\n# second day\n7.0"),
    "full-width digits": CLEAN.replace("5.1,3.5", "５．１,3.5"),
    "NUL padding": CLEAN.replace("rosé\n7.0", "rosé\0\n7.0\0"),
    "spaces before quotes": FRAME.to_csv(index=False, quoting=1).replace(",", ", "),
    "empty column": FRAME.assign(note="").to_csv(index=False),
    "dates": FRAME.assign(day=["2020-01-05", "2020-01-06"] * 3, sown=["5/1/2020 9:30"] * 5 + [""]).to_csv(index=False),
    "month names": FRAME.assign(day=["5 Jan 2020", "March 6, 2020", "07-Feb-20"] * 2).to_csv(index=False),
    "lists in a cell": FRAME.assign(tags=[f"{tag}|z" for tag in "abcdef"]).to_csv(index=False),
    "typographic minus": CLEAN.replace("-", "−"),
}


@pytest.fixture
def read_table(tmp_path):
    def read_text(text, **options):
        (tmp_path / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return hs.read_data(tmp_path / "table.csv", hs.ReadOptions(**options))

    return read_text


def assert_matches_frame(dataset):
    assert_allclose(dataset.inputs, VALUES, rtol=1e-6)
    assert dataset.labels.tolist() == LABELS


@pytest.mark.parametrize("variant", VARIANTS)
def test_format_variants_give_the_same_dataset(read_table, variant):
    dataset = read_table(VARIANTS[variant])
    assert_matches_frame(dataset)
    assert dataset.columns == (
        None
        if "no header" in variant or "spaces and" in variant
        else ("0", "1", "2")
        if "numbered" in variant
        else tuple(NAMES)
    )


def test_compressed_parquet_and_other_encodings(tmp_path, read_table):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    (tmp_path / "a.txt.bz2").write_bytes(bz2.compress(CLEAN.encode()))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("inner.csv", CLEAN)
    FRAME.set_axis([9, 3, 5, 1, 0, 2]).to_parquet(tmp_path / "a.parquet")
    for path in tmp_path.glob("a.*"):
        assert_matches_frame(hs.read_data(path))
    assert_matches_frame(read_table(CLEAN.encode("utf-16"), encoding="utf-16"))


NUMBERED = "".join(f"{row * 0.37:.2f},{row * row * 0.11:.2f},{row % 3}\n" for row in range(1, 13))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADERLESS.replace("5.1,3.5", "#DIV/0!,3.5"), "line 1 has '#DIV/0!'"),
        (CLEAN.replace("7.0", "inf"), "row 4, column 'length' is infinite"),
        (CLEAN.replace("7.0", "7.O"), "row 4, column 'length' holds '7.O'"),
        (CLEAN.replace("4.7,菖蒲", '4.7,"菖蒲'), "line 4 opens a quote"),
        (CLEAN.replace("\n7.0", "\n\n,,,\n7.O"), "row 6, column 'length' holds '7.O'"),
        (CLEAN.replace("4.7,菖蒲", "4.7,菖蒲,1"), "line 4 has 5 cells"),
        (CLEAN.replace("3.2,4.7,菖蒲", "3.2"), "line 4 has 2 cells"),
        (HEADERLESS.replace("3.5,-1.4,rosé", "3.5"), "line 1 has 2 cells"),
        (CLEAN + "35.5,18.9,20.15,Total\n", "row of totals"),
        (CLEAN.replace("width", "length"), "two columns are named 'length'"),
        ("userId,movieId,rating\n1,1,4\n1,2,1\n2,1,3\n2,3,5\n", "long format, with one row for each 'userId' and"),
        (FRAME.assign(share=[f"{n}%" for n in range(6)]).to_csv(index=False), "holds '0%'"),
        ("a;b\n1,234;2,500\n3,100;4,750\n", "decimals or thousands"),
        (NUMBERED, "--label=-1"),
        ("length,width\n", "no rows|no feature column|could be"),
        ("\n\n", "no rows"),
        (CLEAN.encode("utf-16"), "--encoding"),
    ],
)
def test_invalid_tables_are_rejected_with_the_location(read_table, text, message):
    with pytest.raises(hs.InputError, match=message.replace("?", r"\?")):
        read_table(text)


@pytest.mark.parametrize(
    ("text", "location"),
    [
        (CLEAN.replace("4.9,3.0", "4.9,"), "row 3, column 'width'"),
        (HEADERLESS.replace("4.9,3.0", "4.9,NaN"), "row 2, column 2"),
        (HEADERLESS.replace("5.1,3.5", "?,3.5"), "row 1, column 1"),
    ],
)
def test_missing_cells_are_rejected_for_a_model_that_takes_none(read_table, text, location):
    assert np.isnan(read_table(text).inputs).sum() == 1
    for options in ({"missing": False}, {"schema": fit_schema(read_table(CLEAN), "gaussian", "classification")}):
        with pytest.raises(hs.InputError, match=f"{location} is empty or marks a missing value"):
            read_table(text, **options)


def test_options_resolve_ambiguity(read_table):
    assert read_table(NUMBERED, label="-1").labels.tolist() == [1, 2, 0] * 4
    assert read_table(NUMBERED, label="none").inputs.shape == (12, 3)
    assert_matches_frame(
        read_table(FRAME.assign(site=list("aabbab")).to_csv(index=False), label="KIND", ignore=("site",))
    )
    assert read_table("a;b\n1,234;2,500\n3,100;4,750\n", decimal="point", label="none").inputs[0].tolist() == [
        1234,
        2500,
    ]
    assert read_table("a;b\n1.234,5;2,5\n3,1;4,75\n").inputs[0].tolist() == [1234.5, 2.5]


@pytest.mark.parametrize("trained_on", [CLEAN, HEADERLESS], ids=["names", "no names"])
@pytest.mark.parametrize(
    "inference_text", [CLEAN, HEADERLESS, FRAME[NAMES].to_csv(), FRAME[NAMES].to_csv(index=False, header=False)]
)
def test_label_column_is_optional_at_inference(read_table, trained_on, inference_text):
    schema = fit_schema(read_table(trained_on), "gaussian", "classification")
    assert_allclose(read_table(inference_text, schema=schema).inputs, VALUES, rtol=1e-6)


def test_inference_columns_are_matched_by_name(read_table):
    schema = fit_schema(read_table(CLEAN), "gaussian", "classification")
    assert_matches_frame(
        read_table(FRAME.assign(extra="x")[["depth", "extra", "kind", "width", "length"]].to_csv(), schema=schema)
    )
    with pytest.raises(hs.InputError, match="needs the column 'width'"):
        read_table(FRAME.drop(columns="width").to_csv(), schema=schema)


def test_libsvm_features_are_aligned_by_index(tmp_path, read_table):
    dump_svmlight_file(VALUES, [1, -1] * 3, str(tmp_path / "train"), zero_based=False)
    dataset = hs.read_data(tmp_path / "train")
    assert_allclose(dataset.inputs, VALUES, rtol=1e-6)
    assert read_table("+1 2:7\n", schema=fit_schema(dataset, "gaussian", "classification")).inputs.tolist() == [
        [0, 7, 0]
    ]
    with pytest.raises(hs.InputError, match="GB of memory"):
        read_table("1 2000000000:1\n" * 100)


def test_fer_2013_and_sequences(read_table):
    rows = [(3, "Training"), (0, "Training"), (3, "PublicTest"), (0, "PrivateTest")]
    faces = read_table(
        "emotion,pixels,Usage\n"
        + "".join(f"{emotion},{' '.join([str(emotion)] * 2304)},{usage}\n" for emotion, usage in rows)
    )
    assert (faces.image_shape, faces.labels.tolist(), len(faces.validation), len(faces.test)) == (
        (48, 48),
        ["happy", "angry"],
        1,
        1,
    )
    for text in (">one\nAC\nG-\n>two\nacgt\n", "ACG-\nACGT\n", "A,C,G,-\nA,C,G,T\n"):
        assert read_table(text, symbols=True).inputs.tolist() == [list("ACG-"), list("ACGT")]


@pytest.mark.parametrize("header", [True, False])
def test_wide_table_retains_values_and_labels(read_table, header):
    values = np.random.default_rng(0).normal(size=(40, 3500)).round(2)
    table = pd.DataFrame(values).add_prefix("gene").assign(kind=["a", "b"] * 20)
    dataset = read_table("Expression\n\n" + table.to_csv(sep=";", decimal=",", header=header))
    assert_allclose(dataset.inputs, values, rtol=1e-6)
    assert dataset.labels.tolist() == ["a", "b"] * 20
