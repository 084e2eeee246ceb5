import pytest

import hsrbm_jax as hs
from hsrbm_jax.runs.config import Config
from hsrbm_jax.search.grid import parse_points


def test_grid_entries_are_parsed_and_validated():
    points = parse_points(Config(), ["hidden=16,50x20", "target=0.01:0.3:log"], 3)
    assert [point["hidden"] for point in points] == [(16,), (50, 20)] * 3
    assert len({point["target"] for point in points}) == 3
    for entry, message in [
        ("rate=1", "no setting"),
        ("target=0.5,2", "below 1"),
        ("epochs=1:9", "must be a list"),
        ("data=a,b", "cannot vary"),
        ("seed", "NAME=VALUES"),
    ]:
        with pytest.raises(hs.InputError, match=message):
            parse_points(Config(), [entry], 1)
