import pytest
from numpy.testing import assert_allclose

from hsrbm_jax.reproductions.findings import FAILS, HOLDS, UNDECIDED, compare_means

pytestmark = pytest.mark.filterwarnings("error")

# The 97.5% quantile of Student's t with 2 degrees of freedom, times the standard error of SAMPLE.
SAMPLE, SAMPLE_MARGIN = [1.0, 2.0, 3.0], 4.302653 / 3**0.5


@pytest.mark.parametrize(("shift", "verdict"), [(9, HOLDS), (0.2, UNDECIDED), (-9, FAILS)])
def test_two_samples_use_welchs_interval(shift, verdict):
    claim = compare_means("", [1 + shift, 2 + shift, 4 + shift], [2.0, 2.5, 2.1, 3.0, 2.2])
    # The squared standard errors are 7/9 and 0.0326, which give 2.169 degrees of freedom.
    assert_allclose([claim.difference, claim.difference_ci95], [shift + 7 / 3 - 2.36, 3.597607], rtol=1e-5)
    assert claim.verdict == verdict


@pytest.mark.parametrize(
    ("larger", "smaller", "expected"),
    [
        (SAMPLE, -1.0, (HOLDS, 3, SAMPLE_MARGIN)),
        (-1.0, SAMPLE, (FAILS, -3, SAMPLE_MARGIN)),
        (SAMPLE, [1.0, 1.0], (UNDECIDED, 1, SAMPLE_MARGIN)),
        ([2.0, 2.0], 1.0, (HOLDS, 1, 0)),
        ([1.0, 1.0], [2.0, 2.0], (FAILS, -1, 0)),
        ([1.0, 1.0], [1.0, 1.0], (UNDECIDED, 0, 0)),
    ],
)
def test_constants_and_samples_without_variance(larger, smaller, expected):
    assert compare_means("", larger, smaller)[1:] == pytest.approx(expected)
