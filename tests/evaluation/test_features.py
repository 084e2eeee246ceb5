import numpy as np

import hsrbm_jax as hs
from hsrbm_jax.evaluation.features import count_duplicate_units


def test_duplicates_are_later_units_with_a_signed_cosine_above_the_threshold():
    angles = np.array([0, np.arccos(0.91), -np.arccos(0.89), np.pi, 0, 0, 0])
    norms = np.array([1, 5, 1, 1, 0, 0, 0.01])  # two units are masked
    assert count_duplicate_units(norms * np.array([np.cos(angles), np.sin(angles)])) == 2


def test_idle_units_are_counted_over_unequal_chunks_without_masked_units(set_block_elements):
    pattern = np.repeat([0.0, 1.0], [8, 3])  # constant within most chunks
    activities = 100 + pattern[:, None] / pattern.std() * np.array([0.049, 0.051, 0, 3, 0])
    activities[:, -1] = 0
    set_block_elements(20)
    assert hs.compute_activity_statistics(activities, np.arange(5) < 4).idle_units == 2


def test_dead_and_always_on_units_are_counted_with_the_given_thresholds():
    activities = np.array([[0.3, 1.0, 2.0], [0.4, 1.5, 3.0]])
    statistics = hs.compute_activity_statistics(activities, saturation_means=(0.42, 1.75))
    assert (statistics.dead_units, statistics.always_on_units) == (1, 1)
