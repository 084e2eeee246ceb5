import dataclasses

import numpy as np
import pytest

import hsrbm_jax as hs
from hsrbm_jax.data.categories import encode_categories, find_class_names
from hsrbm_jax.data.schema import fit_schema, prepare_examples


def encode_labels(labels, class_names):
    return encode_categories(np.array(labels), class_names, is_label=True).tolist()


@pytest.mark.parametrize("variant", ["fern.", "ｆｅｒｎ", "FERN", "Fern."])
def test_spelling_variants_in_a_table_are_one_class(tmp_path, variant):
    labels = [variant, "moss", "fern", "moss"]
    rows = "".join(f"{index}.5,{index}.25,{label}\n" for index, label in enumerate(labels))
    (tmp_path / "plants.csv").write_text("height,width,species\n" + rows, "utf-8")
    dataset = hs.read_data(tmp_path / "plants.csv")
    schema = fit_schema(dataset, "gaussian", "classification")
    assert schema.label_names == ("fern", "moss")
    assert prepare_examples(dataset, schema, None).targets.tolist() == [0, 1, 0, 1]
    # Runs that were stored with the variant as a separate class retain it.
    stored = dataclasses.replace(schema, label_names=("fern", "moss", variant))
    assert prepare_examples(dataset, stored, None).targets.tolist() == [2, 1, 0, 1]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["Fern", "fern", "Fern"], ("Fern",)),
        (["ros\u00e9", "rose\u0301", "ROSÉ"], ("rosé",)),
        (["yes", "YES", "no", "No", "no."], ("no", "yes")),
        (["iPhone", "IPHONE", "iPhone", "iPhone."], ("iPhone",)),
    ],
)
def test_class_is_named_by_its_most_frequent_spelling(labels, expected):
    assert find_class_names(np.array(labels)) == expected


@pytest.mark.parametrize(
    "labels", [["AA", "Aa", "aa"], ["AABB", "AaBb", "aaBB", "aabb"], ["007", "7", "7."], ["1E3", "1e3"], [".", ".."]]
)
def test_short_codes_genotypes_and_numeric_codes_are_distinct(labels):
    assert find_class_names(np.array(labels)) == tuple(labels)
    assert encode_labels(labels, labels) == list(range(len(labels)))


def test_inference_labels_match_stored_names_after_normalisation():
    assert encode_labels([">50K.", "<=50K.", ">50k", "M."], ("<=50K", ">50K", "M")) == [1, 0, 1, 2]
    for label, class_names in (("FERN", ("fern", "fern.")), ("aa", ("AA", "BB"))):
        with pytest.raises(hs.InputError, match=f"label '{label}' does not occur"):
            encode_labels([label], class_names)


def test_symbols_are_not_normalised():
    with pytest.raises(hs.InputError, match="symbol 'ALA' does not occur"):
        encode_categories(np.array(["ALA"]), ("ala",), is_label=False)
