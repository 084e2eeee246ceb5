import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import make_random_machine

import hsrbm_jax as hs

KEY = jax.random.key(0)
ROWS = np.random.default_rng(0).integers(0, 2, (200, 6)).astype(np.float32)


def flatten_tree(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def train_rbm(data, stage, hidden=10, batch_size=100, **options):
    return hs.fit(KEY, hs.init_rbm(KEY, data, hidden, **options), data, stage, batch_size)


def skip_epochs(name, phase, state, examples):
    return state, {}


def test_a_penalty_without_a_weight_has_weight_one():
    def fit_bias(*weight):
        stage = hs.Stage(hs.CrossEntropy(0.1), *weight, epochs=500)
        return hs.fit(KEY, hs.init_rbm(KEY, ROWS, 4), ROWS, stage).model.layers[1].bias

    assert_array_equal(fit_bias(), fit_bias(1.0))
    assert (fit_bias() < fit_bias(0.0) - 1).all()


@pytest.mark.parametrize(
    ("units", "penalty"),
    [
        (hs.make_units("bernoulli", 4), hs.CrossEntropy),
        (hs.make_units("rectified", 4), hs.CrossEntropy),
        (hs.make_units("spin", 4), hs.CrossEntropy),
        (hs.gaussian(np.zeros(4), 4.0), hs.RunningCrossEntropy),
    ],
    ids=["bernoulli", "rectified", "spin", "gaussian"],
)
def test_cross_entropy_reaches_its_target_activity_for_each_unit_type(units, penalty):
    model = hs.fit(KEY, hs.init_rbm(KEY, ROWS, units), ROWS, hs.Stage(penalty(0.1), 10.0, epochs=500)).model
    assert_allclose(hs.hidden_means(model, ROWS).mean(0), 0.1, atol=0.01)


@pytest.mark.parametrize(("earlier_count", "count"), [(0, 5), (2, 5), (2, 0)])
def test_a_resumed_fit_records_the_requested_snapshots(earlier_count, count):
    model, stage = hs.init_rbm(KEY, ROWS, 4), hs.Stage(epochs=2)
    state = hs.fit(KEY, model, ROWS, stage, snapshots=earlier_count, loop=skip_epochs).state
    resumed, expected = (hs.fit(KEY, model, ROWS, stage, snapshots=count, resume=resume) for resume in (state, None))
    if count:
        assert resumed.snapshots.weights[0].shape == (1 + count, 6, 4)
        assert_array_equal(resumed.snapshots.weights[0], expected.snapshots.weights[0])
    else:
        assert resumed.snapshots is None


def test_a_resumed_fit_uses_the_given_groups():
    model, stage, groups = hs.init_rbm(KEY, ROWS, 4), hs.Stage(epochs=2), (np.array([0, 0, 2, 2]),)
    state = hs.fit(KEY, model, ROWS, stage, loop=skip_epochs).state
    assert_array_equal(hs.fit(KEY, model, ROWS, stage, groups=groups, resume=state, loop=skip_epochs).groups, groups)


def test_label_units_take_a_column_of_class_indices():
    model, labels = make_random_machine(6, 4, ("categorical", 3, 3), has_labels=True), np.arange(200) % 3
    vector, column = (
        hs.fit(KEY, model, hs.Cases(ROWS, targets), hs.Stage(epochs=1)).model for targets in (labels, labels[:, None])
    )
    assert_array_equal(column.weights[1], vector.weights[1])


def test_bias_penalty_does_not_change_centred_weights(digits):
    def run_first_step(weight):
        stage = hs.Stage(hs.SquaredError(0.05), weight, optax.sgd(0.1), epochs=1)
        return train_rbm(digits[0][:100], stage).model

    assert_allclose(run_first_step(10.0).weights[0], run_first_step(0.0).weights[0], atol=1e-6)
    assert (run_first_step(10.0).layers[1].bias < run_first_step(0.0).layers[1].bias - 0.1).all()


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [10, 100])
@pytest.mark.parametrize("penalty", [hs.CrossEntropy, hs.RunningCrossEntropy, hs.SquaredError])
def test_large_penalty_weight_reaches_the_target_at_any_batch_size(digits, penalty, batch_size):
    # With the default b2, the large initial penalty gradients would still damp Adam's steps.
    optimizer = hs.Optimizer(0.03, options={"b2": 0.9})
    stage = hs.Stage(penalty(0.05), 10.0, optimizer, epochs=2 * batch_size)
    if penalty is hs.SquaredError:  # Adam normalises the gradient, so a large weight would not speed up the biases
        stage = hs.Stage(penalty(0.05), 300.0, hs.Optimizer(0.1, optax.sgd), epochs=2 * batch_size)
    model = train_rbm(digits[0], stage, batch_size=batch_size).model
    assert_allclose(hs.hidden_means(model, digits[0]).mean(), 0.05, atol=0.01)


def test_zero_weight_equals_no_penalty_and_a_function_equals_its_class(digits):
    def fit_parameters(*penalty):
        return flatten_tree(train_rbm(digits[0], hs.Stage(*penalty, optimizer=optimizer, epochs=2)).model)

    optimizer = optax.sgd(0.1)
    assert_allclose(fit_parameters(hs.MixedNorm(1.0), 0.0), fit_parameters(), atol=1e-6)
    assert_allclose(
        fit_parameters(lambda activity: activity.means.sum(1).mean(), 0.5),
        fit_parameters(hs.MixedNorm(1.0), 0.5),
        atol=1e-4,
    )
    assert np.abs(fit_parameters(hs.MixedNorm(1.0), 0.5) - fit_parameters()).max() > 0.01


def test_hybrid_recipe_works_under_vmap_and_new_floats_do_not_recompile(digits, compilations):
    data, start = digits[0][:200], hs.init_rbm(KEY, digits[0][:200], 8)

    def train(rate, weight, target, alpha):
        return hs.fit(KEY, start, data, hs.hybrid_recipe(4, rate, weight, weight, target, alpha, quantile=False))

    settings = [(0.01, 0.1, 0.1, 0.99), (0.03, 0.5, 0.2, -1.0)]
    separate_results = [train(*settings[0])]
    assert compilations
    compilations.clear()
    separate_results.append(train(*settings[1]))
    assert compilations == []
    swept = jax.jit(jax.vmap(train))(*jnp.array(settings).T)
    for index, result in enumerate(separate_results):
        assert_allclose(swept.model.weights[0][index], result.model.weights[0], atol=1e-4)
    assert swept.history["groups"].tolist() == [[8, 8, 8, 8], [8, 8, 1, 1]]


def test_regrouping_uses_the_weights_of_its_epoch():
    grouping = hs.SimilarityGroups(0.5, quantile=False)
    stage, reports = hs.Stage(grouping=grouping, epochs=6, regroup_every=2), []
    model = hs.init_rbm(KEY, ROWS, 12)
    hs.fit(KEY, model, ROWS, stage, 10, callback=reports.append)
    weights = [model.weights[0], *(report.state.model.weights[0] for report in reports)]
    expected = [jax.jit(type(grouping).__call__)(grouping, KEY, matrix).tolist() for matrix in weights]
    assert len({tuple(expected[epoch_count]) for epoch_count in (0, 2, 4, 6)}) == 4
    # The last epoch does not regroup, since no update would use its groups.
    assert [report.state.groups[0].tolist() for report in reports] == [expected[count] for count in (0, 2, 2, 4, 4, 4)]


def test_gaussian_units_learn_variances_of_any_scale():
    deviations = np.array([0.01, 1, 100])
    raw = np.random.default_rng(0).normal(size=(2000, 3)) * deviations + 5
    scaling = hs.Scaling(jnp.float32(raw.mean(0)), jnp.float32(raw.std(0)))
    examples = hs.Cases(raw, transforms=(scaling,))
    start = hs.init_rbm(KEY, examples, 4, "gaussian")
    start = start.with_parameters(((hs.gaussian(jnp.zeros(3), 5.0), start.layers[1]), start.weights))
    model = hs.fit(KEY, start, examples, hs.Stage(epochs=50)).model
    assert_allclose(np.exp(model.layers[0].log_variance / 2) * scaling.scale, deviations, rtol=0.15)
    exact = -np.log(deviations * (2 * np.pi * np.e) ** 0.5).sum()
    assert_allclose(hs.log_likelihood(KEY, model, examples).mean, exact, atol=0.1)


def test_match_visible_sets_the_initial_visible_bias(digits):
    matched, unmatched = (hs.init_rbm(jax.random.key(0), digits[0], 4, match_visible=match) for match in (True, False))
    assert_allclose(jax.nn.sigmoid(matched.layers[0].bias), digits[0].mean(0), atol=0.01)
    assert not unmatched.layers[0].bias.any()
