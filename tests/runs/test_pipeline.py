import dataclasses

import jax
import numpy as np
import pytest

from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.runs.checkpoints import WatchedLoop
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.inputs import prepare_inputs
from hsrbm_jax.runs.pipeline import train_generative
from hsrbm_jax.runs.plans import build_training_plan
from hsrbm_jax.runs.resolution import resolve_config
from hsrbm_jax.search.runner import SweepRunner
from hsrbm_jax.training import callbacks

FACTORS = np.random.default_rng(0).integers(2, size=(120, 2))
DATASET = Dataset(FACTORS.repeat(3, 1).astype(np.uint8))
ADAPTIVE = Config(hidden=(1,), adapt_width=True, penalty="none", epochs=8, batch_size=4, validation_size=20.0)


def train_stack(config, loop, dataset=DATASET):
    inputs = prepare_inputs(config, dataset)
    return train_generative(build_training_plan(resolve_config(config, inputs)), inputs.splits, inputs.schema, loop)


@pytest.mark.slow
def test_an_interrupt_after_every_epoch_resumes_exactly_through_each_width(tmp_path, monkeypatch):
    expected, histories = train_stack(ADAPTIVE, WatchedLoop())
    widths = [history["width"][0] for history in histories.values()]
    assert widths[0] < max(widths) > widths[-1] == expected.hidden[0]
    assert all(np.isfinite(history["validation_score"]).tolist() == [False, True] for history in histories.values())
    run_epoch, epoch_counts = callbacks.run_epoch, []

    def run_one_epoch(*arguments):
        if epoch_counts[-1]:
            raise KeyboardInterrupt
        epoch_counts[-1] += 1
        return run_epoch(*arguments)

    monkeypatch.setattr(callbacks, "run_epoch", run_one_epoch)
    for _ in range(2 * len(histories) - 1):
        epoch_counts.append(0)
        with pytest.raises(KeyboardInterrupt):
            train_stack(ADAPTIVE, WatchedLoop(tmp_path))
    epoch_counts.append(0)
    resumed, _ = train_stack(ADAPTIVE, WatchedLoop(tmp_path))
    np.testing.assert_equal(*(jax.device_get(jax.tree.leaves(model)) for model in (resumed, expected)))


@pytest.mark.slow
def test_an_adaptive_sweep_point_equals_its_run(tmp_path):
    runner = SweepRunner(ADAPTIVE, DATASET, [{"seed": 0}, {"seed": 1}], tmp_path, keep_models=True)
    runner.run()
    expected, _ = train_stack(dataclasses.replace(ADAPTIVE, seed=1), WatchedLoop())
    np.testing.assert_allclose(runner.load_model(1).stack[0].weights[0], expected.stack[0].weights[0], atol=1e-4)


def test_the_layer_above_a_pruned_one_trains_on_the_kept_units_only():
    config = Config(hidden=(4, 3), prune="variance", keep=2.0, penalty="none", epochs=1)
    sizes = []

    def record_sizes(name, phase, state, examples):
        sizes.append(state.model.sizes)
        return state, {"diverged": np.zeros(1, bool)}

    model, _ = train_stack(config, record_sizes)
    assert sizes == [(6, 4), (2, 3)]
    assert [rbm.sizes for rbm in model.stack] == [(6, 2), (2, 2)]
    assert [groups.tolist() for groups in model.groups] == [[0, 1], [0, 1]]
    assert not SweepRunner(config, DATASET, [{"seed": 0}]).prepare_point({"seed": 0})[0].shrink
