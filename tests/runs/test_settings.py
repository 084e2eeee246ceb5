"""The flag parser that the command line, `--grid`, `--for_layer` and `flags.txt` share."""

import pytest

import hsrbm_jax as hs
from hsrbm_jax.runs.config import Config


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("seed", "010", 10),
        ("chains", "", None),
        ("chains", "1_000", 1000),
        ("target", "1", 1.0),
        ("centred", "False", False),
        ("task", "", None),
        ("task", "regression", "regression"),
        ("label", " a,b", " a,b"),
        ("data", "", ""),
        ("hidden", "500, 200", (500, 200)),
        ("ignore", "", ()),
        ("ignore", "a, 0", ("a", "0")),
    ],
)
def test_parse_returns_a_value_of_the_field_type(name, text, expected):
    assert repr(Config.parse(name, text)) == repr(expected)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("seed", "", "an integer, not ''"),
        ("hidden", "5,1.5", "an integer, not '1.5'"),
        ("target", "low", "a number, not 'low'"),
        ("centred", "maybe", "true or false, not 'maybe'"),
        ("model", "rbm", "one of dbn, dbm, not 'rbm'"),
    ],
)
def test_parse_error_names_the_flag_and_the_value(name, text, message):
    with pytest.raises(hs.InputError, match=f"^--{name} must be {message}$"):
        Config.parse(name, text)
