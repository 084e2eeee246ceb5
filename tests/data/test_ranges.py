import numpy as np
import pytest
from sklearn.datasets import load_iris

from hsrbm_jax.data.dataset import Dataset, Schema
from hsrbm_jax.data.ranges import require_training_range
from hsrbm_jax.data.schema import fit_training_ranges
from hsrbm_jax.errors import InputError


def fit_ranges(rows, columns=None):
    return fit_training_ranges(Schema(rows.shape[1], columns), Dataset(rows))


@pytest.mark.parametrize(("factor", "maximum"), [(1 / 16, 1), (16, 256)])
def test_rescaled_images_are_rejected_with_both_ranges(factor, maximum, digits):
    with pytest.raises(InputError, match=f"from 0 to {maximum}, but the training data from 0 to 16;"):
        require_training_range(16 * digits[0] * factor, fit_ranges(16 * digits[0]))


def test_a_column_in_another_unit_is_named():
    rows = load_iris().data
    with pytest.raises(InputError, match=r"column 'b' ranges from 20 to 44, but the training data from 2 to 4\.4;"):
        require_training_range(rows * [[1, 10, 1, 1]], fit_ranges(rows, tuple("abcd")))


def test_outliers_subsets_and_missing_values_are_accepted(digits):
    for rows in (16 * digits[0], load_iris().data):
        schema, outliers, incomplete = fit_ranges(rows), rows.copy(), rows.copy()
        outliers[::10, 2], incomplete[:, 0] = 1e6, np.nan
        for later in (outliers, incomplete, rows[:50], 100 * rows[:1], rows[:1] / 100, 1.2 * rows):
            require_training_range(later, schema)
    require_training_range(np.zeros((20, 64)), fit_ranges(digits[0]))


@pytest.mark.parametrize("shape", [(20, 1), (20, 3000), (200, 4)])
def test_rows_of_the_training_distribution_are_accepted(shape):
    for generator in map(np.random.default_rng, range(20)):
        normal, size = generator.normal(size=(2, *shape)), (2, *shape)
        scaled = normal * generator.lognormal(0, 3, shape[1])
        for train, later in (normal, scaled, np.exp(2 * normal), generator.poisson(0.3, size)):
            require_training_range(later[:20], fit_ranges(train))
