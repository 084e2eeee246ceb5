import dataclasses
import itertools

import numpy as np
import pytest

import hsrbm_jax as hs
from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.runs import sample_diagnostics as diagnostics
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.inputs import prepare_inputs

WEIGHTS = np.float32([[4, 0], [3, 1], [-3, 2], [0, -3]])
MACHINE = hs.rbm(WEIGHTS, -WEIGHTS.sum(1) / 2, -WEIGHTS.sum(0) / 2)


def build_run(rows, **settings):
    inputs = prepare_inputs(Config(visible="bernoulli", **settings), Dataset(rows))
    return hs.TrainedModel(inputs.preprocessing, (MACHINE,), (), None, inputs.schema), inputs


def build_stack(visible_size, hidden_size):
    return (
        hs.Machine(
            (hs.Bernoulli(np.zeros(visible_size)), hs.Bernoulli(np.zeros(hidden_size))),
            (np.empty((visible_size, hidden_size), np.float32),),
        ),
    )


@pytest.fixture(scope="module")
def exact_rows():
    """About 500 rows, with each state in proportion to its probability under `MACHINE`."""
    states = np.float32(list(itertools.product([0, 1], repeat=4)))
    centred = states - 0.5
    probabilities = np.cosh(centred @ WEIGHTS / 2).prod(1, dtype=float)
    return np.repeat(states, np.round(500 * probabilities / probabilities.sum()).astype(int), axis=0)


def test_exact_data_give_ideal_metrics_and_the_samples_do_not_depend_on_the_rows(exact_rows):
    model, inputs = build_run(exact_rows)
    comparison = diagnostics.draw_comparison(0, model, inputs.splits.train, "training", 0)
    metrics = comparison.compute_metrics()
    assert [metrics[name] for name in diagnostics.METRIC_NAMES] == pytest.approx([0, 1, 1, 0.5], abs=0.1)
    other = diagnostics.draw_comparison(0, model, hs.Cases(np.ones_like(exact_rows)), "test", 0)
    assert (other.samples == comparison.samples).all()
    assert other.compute_metrics()["sample_mean_error"] == pytest.approx(0.5, abs=0.03)


def test_grey_values_are_quantised_for_the_adversarial_accuracy_only():
    model, _ = build_run(np.full((500, 4), 0.5, np.float32))
    model = dataclasses.replace(model, stack=(hs.rbm(0 * WEIGHTS, np.zeros(4, np.float32), np.zeros(2, np.float32)),))
    comparison = diagnostics.draw_comparison(0, model, hs.Cases(np.full((500, 4), 0.5, np.float32)), "test", 0)
    assert (comparison.data == 0.5).all()
    assert comparison.compute_metrics()["sample_adversarial_accuracy"] == pytest.approx(0.5, abs=0.03)


def test_diverged_chains_give_nan(exact_rows):
    samples = np.where(exact_rows, np.inf, 0)
    metrics = diagnostics.SampleComparison(samples, samples, exact_rows, exact_rows, "test", 10, 1).compute_metrics()
    assert np.isnan([metrics[name] for name in diagnostics.METRIC_NAMES]).all()


def test_no_samples_are_drawn_without_a_stack_or_a_second_row(exact_rows):
    model, _ = build_run(exact_rows)
    assert diagnostics.draw_comparison(0, model, hs.Cases(exact_rows[:1]), "test", 0) is None
    assert diagnostics.draw_comparison(0, dataclasses.replace(model, stack=()), hs.Cases(exact_rows), "test", 0) is None


@pytest.mark.parametrize(
    ("row_count", "validation_size", "expected"),
    [(3000, 0, "training"), (3000, 999, "training"), (3000, 1000, "validation"), (40, 20, "validation")],
)
def test_held_out_rows_are_the_reference_if_there_are_enough(row_count, validation_size, expected):
    _, inputs = build_run(np.eye(4)[np.arange(row_count) % 4], validation_size=float(validation_size))
    assert diagnostics.select_reference_split(inputs) == expected


@pytest.mark.parametrize(("visible_size", "hidden_size", "row_count"), [(784, 500, 60_000), (20_000, 256, 2000)])
def test_sampling_takes_about_a_fifth_of_the_matrix_products_of_training(visible_size, hidden_size, row_count):
    stack, config = build_stack(visible_size, hidden_size), Config(hidden=(hidden_size,), epochs=50)
    cost = diagnostics.estimate_training_cost(stack, config, row_count)
    chain_count, step_count = diagnostics.choose_sampling_size(stack, cost, row_count)
    assert 0.18 < 4 * chain_count * step_count / (5 * 50 * row_count) <= 0.2
