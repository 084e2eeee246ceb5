"""The inference of column types, and the encoding that results."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import hsrbm_jax as hs

ROW_COUNT = 4000
RNG = np.random.default_rng(0)
COLUMNS = {
    "binary": RNG.choice([2.5, 7.0], ROW_COUNT),
    "categorical": RNG.zipf(1.2, ROW_COUNT) % 3000,
    "count": RNG.poisson(3, ROW_COUNT),
    "continuous": RNG.normal(-5, 2, ROW_COUNT).round(3),
    "skewed": RNG.lognormal(0, 2, ROW_COUNT).round(3),
    "zero_inflated": (RNG.random(ROW_COUNT) < 0.3) * RNG.integers(1, 500, ROW_COUNT),
}
ROWS = np.column_stack(list(COLUMNS.values()))
CATEGORIES = None, tuple(map(str, range(3000))), *[None] * 4
encode_rows = jax.jit(hs.ColumnEncoding.__call__)


@pytest.fixture(scope="module")
def encoding():
    return hs.fit_column_encoding(ROWS, CATEGORIES)


def test_types_are_inferred_and_rare_categories_are_pooled(encoding):
    assert encoding.types == tuple(COLUMNS)
    pooled_count = len(np.unique(ROWS[:, 1])) - 99
    assert encoding.describe_columns()[1] == f"categorical, 100 levels, {pooled_count:,} rare categories pooled"


def test_restored_rows_keep_each_columns_distribution_and_range(encoding, tmp_path):
    hs.save(tmp_path / "encoding.safetensors", encoding)
    encoding = hs.load(tmp_path / "encoding.safetensors")
    restored = encoding.restore(encode_rows(encoding, ROWS), jax.random.key(0))
    assert_array_equal(restored[:, [0, 2]], ROWS[:, [0, 2]])
    assert_array_equal(restored[:, 5] == 0, ROWS[:, 5] == 0)
    assert_array_equal(restored[:, 5], restored[:, 5].round())
    assert np.isin(restored[:, 1], ROWS[:, 1]).all()
    assert_array_equal(restored, restored.clip(ROWS.min(0), ROWS.max(0)))
    assert stats.ks_2samp(restored, ROWS, method="asymp").statistic.max() < 0.02
    assert np.std(encoding.restore(encode_rows(encoding, ROWS))[:, 3] - ROWS[:, 3]) < 0.06 * ROWS[:, 3].std()


def test_missing_and_unseen_cells_are_nan_and_numbers_out_of_range_are_clipped(encoding):
    rows = ROWS.copy()
    rows[:2] = [3.0, np.nan, 1e6, np.nan, -1e6, 0], [2.5, 1, np.nan, -5, 1, 0]
    states = np.asarray(encode_rows(encoding, rows))[:2]
    assert_array_equal(np.isnan(states), [np.isin(encoding.unit_columns, (0, 1, 3)), encoding.unit_columns == 2])
    assert_allclose(encoding.restore(states)[0], [np.nan, np.nan, ROWS[:, 2].max(), np.nan, 0, 0], atol=0.1)


@pytest.mark.parametrize("column", [[1.0] * 3, [np.nan] * 3, [-3e38, 0, 3e38], [1e-30, 2e-30, 3e-30]])
@pytest.mark.parametrize("column_type", ["continuous", "skewed", "categorical"])
def test_degenerate_columns_have_finite_states(column, column_type):
    encoding = hs.fit_column_encoding(np.array(column)[:, None], types={0: column_type})
    assert np.isfinite(encoding.features).all()
    assert (np.diff(encoding.features[..., 0]) > 0).all()


@pytest.mark.parametrize(
    ("types", "message"),
    [
        ({"size": "count"}, "no input column"),
        ({"count": "real"}, "must be one of"),
        ({"categorical": "count"}, "has text"),
        ({2: "binary"}, "'count' cannot be binary"),
        ({"skewed": "count"}, "not integers"),
    ],
)
def test_unsuitable_overrides_are_rejected(types, message):
    with pytest.raises(hs.InputError, match=message):
        hs.fit_column_encoding(ROWS, CATEGORIES, types, list(COLUMNS))
