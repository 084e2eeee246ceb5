import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

from hsrbm_jax.errors import InputError
from hsrbm_jax.runs import plots

DATA = np.random.default_rng(0).normal(size=(50, 4)) * [5, 3, 1, 1]
SAMPLES = 0.5 * DATA[:30] + 1


def test_moment_plot_has_the_data_on_x_and_omits_pairs_within_a_site():
    means, covariances = (
        panel.lines[0].get_xydata() for panel in plots.plot_sample_moments(SAMPLES, DATA, categories=2).axes
    )
    assert_allclose(means.T, [DATA.mean(0), SAMPLES.mean(0)])
    assert_allclose(covariances.T, [np.cov(rows.T)[:2, 2:].ravel() for rows in (DATA, SAMPLES)])


@pytest.mark.parametrize(("column_count", "expected_pair_count"), [(1, 0), (20_000, 256 * 255 // 2)])
def test_moment_plot_has_a_bounded_pair_count(column_count, expected_pair_count):
    rows = np.random.default_rng(0).random((3, column_count))
    assert len(plots.plot_sample_moments(rows, rows).axes[1].lines[0].get_xdata()) == expected_pair_count


def test_projection_plot_uses_the_components_of_the_data():
    scatter_panel, *histogram_panels = plots.plot_sample_projection(SAMPLES, DATA).axes
    expected = PCA(2).fit(DATA).transform(SAMPLES)
    assert_allclose(np.abs(scatter_panel.collections[1].get_offsets()), np.abs(expected))
    assert_allclose([patch.get_data().values.sum() for panel in histogram_panels for patch in panel.patches], [1] * 4)


@pytest.mark.parametrize("plot", [plots.plot_sample_moments, plots.plot_sample_projection])
def test_plots_reject_different_column_counts(plot):
    with pytest.raises(InputError, match="samples has 3 columns"):
        plot(SAMPLES[:, :3], DATA)
