import jax
import numpy as np
import pytest

import hsrbm_jax as hs

pytestmark = [pytest.mark.slow, pytest.mark.optimized]

KEY = jax.random.key(0)
ROW_COUNT, MISSING_COUNT = 300, 60


@pytest.fixture(scope="module")
def rows():
    """Two collinear columns, then three copies of a binary column, whose modes a Gibbs chain rarely crosses."""
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(ROW_COUNT, 1)) * [1, -2] + 0.1 * rng.normal(size=(ROW_COUNT, 2))
    return np.column_stack([numbers, *[np.arange(ROW_COUNT) % 10 < 3] * 3])


@pytest.fixture(scope="module")
def fitted(rows):
    incomplete = rows.copy()
    incomplete[:MISSING_COUNT, 1] = np.nan
    encoding = hs.fit_column_encoding(incomplete)
    return hs.fit_table(KEY, incomplete, encoding).model, incomplete, encoding


def test_the_default_table_model_imputes_a_collinear_column(rows, fitted):
    errors = (hs.impute(KEY, *fitted) - rows)[:MISSING_COUNT, 1]
    assert np.sqrt(np.square(errors).mean()) < 0.3 * rows[:, 1].std()


def test_samples_have_the_marginals_of_the_table_and_are_new_rows(rows, fitted):
    model, _, encoding = fitted
    states = hs.sample(KEY, model, 2000, sampler="rpcd", base=(encoding.build_units(), model.layers[1])).visible
    samples = encoding.restore(states, KEY)
    assert samples[:, 2:].mean(0) == pytest.approx([0.3] * 3, abs=0.05)
    assert (np.ptp(samples[:, 2:], axis=1) == 0).mean() > 0.95
    assert (abs(samples.mean(0) - rows.mean(0)) < 0.15 * rows.std(0)).all()
    assert np.isclose(samples[:, None], rows[None]).all(2).any(1).mean() < 0.01


def test_no_unit_is_idle_or_a_duplicate(fitted):
    weights = np.asarray(fitted[0].weights[0])
    norms = np.linalg.norm(weights, axis=0)
    assert norms.min() > 0.02
    assert abs(np.triu(weights.T @ weights / np.outer(norms, norms), 1)).max() < 0.97
