import numpy as np
import pytest

import hsrbm_jax as hs


def draw_one_hot(generator, probabilities, row_count=1000):
    return np.eye(len(probabilities))[generator.choice(len(probabilities), row_count, p=probabilities)]


@pytest.mark.parametrize("seed", range(5))
def test_codes_of_different_sizes_are_found_in_any_column_order(seed):
    generator = np.random.default_rng(seed)
    codes = [draw_one_hot(generator, p) for p in ([0.5, 0.5], [0.6, 0.2, 0.15, 0.05], [0.25] * 4)]
    others = generator.random((1000, 3)) < [0.5, 0.1, 1.0]
    # The last code lacks a column, so at most one of its columns is active.
    rows, order = np.hstack([*codes[:2], codes[2][:, 1:], others]), generator.permutation(12)
    groups, is_exhaustive = hs.find_exclusive_groups(rows[:, order])
    found = {tuple(sorted(order[list(group)])): flag for group, flag in zip(groups, is_exhaustive)}
    assert found == {(0, 1): True, (2, 3, 4, 5): True, (6, 7, 8): False}


def test_an_adjacent_code_keeps_its_rare_and_unseen_levels():
    codes = np.eye(4)[np.repeat([0, 1, 3], [1, 499, 500])]
    assert hs.find_exclusive_groups(codes) == (((0, 1, 2, 3),), (True,))


@pytest.mark.parametrize("row_count", [2, 10, 300, 3000])
def test_independent_rare_columns_form_no_group(row_count):
    generator = np.random.default_rng(0)
    rows = generator.random((row_count, 300)) < np.geomspace(0.001, 0.5, 300)
    assert (np.float32(rows).T @ rows == 0).mean() > 0.05
    assert hs.find_exclusive_groups(rows).groups == ()


def test_a_rare_column_does_not_join_a_group_by_chance():
    rows = np.eye(4)[np.repeat([0, 1, 2, 3], [400, 400, 2, 198])][:, :3]
    assert hs.find_exclusive_groups(rows) == (((0, 1),), (False,))


@pytest.mark.parametrize("value", [1.0, 0.5, np.nan])
def test_one_other_value_prevents_a_group(value):
    rows = np.eye(2)[np.arange(200) % 2]
    assert hs.find_exclusive_groups(rows).groups == ((0, 1),)
    rows[-1, 0] = value
    assert hs.find_exclusive_groups(rows).groups == ()


def test_public_data_have_their_documented_codes(shared_data):
    dna, plants = (
        np.loadtxt(shared_data / "density" / f"{name}.train.data.gz", delimiter=",") for name in ("dna", "plants")
    )
    assert hs.find_exclusive_groups(dna) == (tuple(map(tuple, np.arange(180).reshape(60, 3))), (False,) * 60)
    assert hs.find_exclusive_groups(plants).groups == ()
