import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

import hsrbm_jax as hs

KEY = jax.random.key(0)


def make_unit_vectors(*degrees):
    return np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


def test_greedy_groups_hold_direct_neighbours_and_components_are_transitive():
    weights = make_unit_vectors(0, 40, 80, 180, 120)  # cos 40° = 0.77; opposite columns are dissimilar
    assert hs.SimilarityGroups(0.7)(KEY, weights).tolist() == [0, 0, 2, 3, 2]
    assert hs.SimilarityGroups(0.7, components=True)(KEY, weights).tolist() == [0, 0, 0, 3, 0]
    count_groups = jax.vmap(lambda alpha: hs.count_groups(hs.SimilarityGroups(alpha)(KEY, weights)))
    assert count_groups(jnp.array([0.99, 0.7, -1.0])).tolist() == [5, 3, 2]


@pytest.mark.parametrize("seed", range(4))
def test_grouping_matches_a_reference_implementation(seed):
    weights = np.random.default_rng(seed).normal(size=(4, 30))
    directions = weights / np.linalg.norm(weights, axis=0)
    is_similar = directions.T @ directions > 0.8
    expected = {}
    for seed_unit in range(30):
        if seed_unit not in expected:
            expected |= {unit: seed_unit for unit in np.flatnonzero(is_similar[seed_unit]) if unit not in expected}
    assert hs.SimilarityGroups(0.8)(KEY, weights).tolist() == [expected[unit] for unit in range(30)]
    groups, components = (
        np.asarray(hs.SimilarityGroups(0.8, components=True)(KEY, weights)),
        connected_components(is_similar)[1],
    )
    assert ((groups[:, None] == groups) == (components[:, None] == components)).all()


def test_a_quantile_groups_where_a_fixed_threshold_does_not():
    weights = np.random.default_rng(0).normal(size=(300, 200))
    assert hs.count_groups(hs.SimilarityGroups(0.7)(KEY, weights)) == 200
    groups = np.asarray(hs.SimilarityGroups(0.5, quantile=True)(KEY, weights))
    assert 70 <= (np.bincount(groups)[groups] > 1).sum() <= 100


def test_random_groups_permute_fixed_groups():
    weights = np.zeros((2, 20))
    fixed, shuffled = hs.FixedGroups(3)(KEY, weights), hs.RandomGroups(hs.FixedGroups(3))(KEY, weights)
    assert np.bincount(fixed).tolist() == [3] * 6 + [2]
    assert sorted(shuffled.tolist()) == fixed.tolist() != shuffled.tolist()
