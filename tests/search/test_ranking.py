import jax.numpy as jnp
import numpy as np
import pytest

import hsrbm_jax as hs
from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.runs import inputs
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.trained import TrainedModel
from hsrbm_jax.search.ranking import IMPUTATION_ERROR, Ranking, choose_criterion, compute_imputation_metrics
from hsrbm_jax.transforms import Scaling

ACCURACY = "validation_accuracy"


@pytest.mark.parametrize(
    ("axes", "task", "expected"),
    [
        ({"visible": ["gaussian", "bernoulli"]}, "classification", ACCURACY),
        ({"seed": [0, 1]}, "regression", "validation_r2"),
        ({"task": ["classification", "regression"]}, "classification", IMPUTATION_ERROR),
        ({"likelihood": [True], "seed": [0, 1]}, None, "validation_log_likelihood"),
        ({"likelihood": [True, False]}, None, IMPUTATION_ERROR),
        ({"likelihood": [True], "visible": ["gaussian", "bernoulli"]}, None, IMPUTATION_ERROR),
    ],
)
def test_the_criterion_is_one_that_all_points_have_on_one_scale(axes, task, expected):
    assert choose_criterion(Config(), hs.grid(**axes), task) == expected


def test_categorical_and_numeric_units_have_no_common_criterion():
    with pytest.raises(hs.InputError, match="no common scale"):
        choose_criterion(Config(), hs.grid(visible=["categorical", "gaussian"]), None)


def compute_imputation_error(machine, rows, scaling=None):
    data = inputs.prepare_inputs(Config(visible="bernoulli", validation_size=0), Dataset(rows))
    examples = hs.Cases(rows, transforms=(scaling or data.preprocessing,))
    model = TrainedModel(examples.transforms[0], (machine,), (), None, data.schema)
    metrics = compute_imputation_metrics(model, data.splits._replace(train=examples, validation=examples))
    return float(metrics[IMPUTATION_ERROR])


def test_the_imputation_error_rewards_dependencies_and_not_copying():
    rows = np.repeat([[0.0], [1.0]] * 4, 4, axis=1)  # four equal columns
    copying = hs.rbm(40 * jnp.eye(4), jnp.full(4, -20.0), jnp.full(4, -20.0))
    dependent = hs.rbm(jnp.full((4, 4), 10.0), jnp.full(4, -20.0), jnp.full(4, -20.0))
    assert np.abs(hs.reconstruct(copying, rows) - rows).max() < 1e-6
    assert compute_imputation_error(copying, rows) == pytest.approx(0.25, abs=1e-3)  # the variance of a column
    assert compute_imputation_error(dependent, rows) < 1e-6


def test_the_imputation_error_has_one_scale_for_all_unit_types():
    rows = np.random.default_rng(0).random((8, 4)) * [1, 10, 100, 1000] + 5
    low, span, mean = rows.min(0), np.ptp(rows, axis=0), rows.mean(0)
    expected, fractions = np.mean(rows.var(0) / span**2), (mean - low) / span
    bernoulli = hs.rbm(jnp.zeros((4, 4)), jnp.log(fractions / (1 - fractions)), jnp.zeros(4))
    gaussian = bernoulli.replace(layers=(hs.gaussian(jnp.zeros(4)), bernoulli.layers[1]))
    for machine, scaling in [(bernoulli, Scaling(low, span, (0.0, 1.0))), (gaussian, Scaling(mean, rows.std(0)))]:
        assert compute_imputation_error(machine, rows, scaling) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_the_best_point_belongs_to_the_best_mean_in_any_order_of_records(seed):
    generator, points = np.random.default_rng(seed), hs.grid(rate=range(30), seed=range(3))
    scores = generator.integers(8, size=(30, 3)) / 8  # with ties
    setting = scores.mean(1).argmax()
    expected = 3 * setting + scores[setting].argmax()
    ranking, added = Ranking(points, ACCURACY), set()
    for index in generator.permutation(90).tolist():
        ranking.add_record({"point": index, ACCURACY: scores.flat[index]})
        added.add(index)
        assert expected not in added or expected in ranking.get_candidates()
    assert (ranking.get_best_index(), ranking.get_candidates()) == (expected, {expected})
