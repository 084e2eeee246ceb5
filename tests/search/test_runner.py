import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

import hsrbm_jax as hs
from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.runs import inputs, resolution
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.directory import lock_directory, read_record
from hsrbm_jax.runs.pipeline import train_model
from hsrbm_jax.runs.plans import build_training_plan
from hsrbm_jax.search import runner
from hsrbm_jax.search.ranking import IMPUTATION_ERROR
from hsrbm_jax.search.runner import SweepRunner
from hsrbm_jax.search.store import PointResult
from hsrbm_jax.training.defaults import Defaults
from hsrbm_jax.training.loop import scan_epochs

ACCURACY = "validation_accuracy"
TABLE = np.column_stack([np.random.default_rng(0).normal(size=(40, 4)).round(3), np.arange(40) % 2])
DATASET = Dataset(TABLE[:, :4], TABLE[:, 4])


# For 3 and for 200 hidden units.
def make_defaults(epochs, learning_rate, penalty_weight, group_weight, cosine_weight, hidden_bias):
    weights = penalty_weight, group_weight, cosine_weight, 0.0, 0.0
    return Defaults(epochs, learning_rate, "cosine", "bernoulli", hidden_bias, "cd", 1, 0.1, *weights, momentum=0.9)


FORMAT_1_DEFAULTS = {
    "gaussian": (make_defaults(500, 0.011, 0.3, 0.01, 0.3, -3.0), make_defaults(500, 0.02, 0.3, 0.01, 0.3, -3.0)),
    "bernoulli": (make_defaults(500, 0.0063, 0.3, 0.02, 0.59, -3.0), make_defaults(500, 0.0067, 3.0, 0.02, 0.59, -3.0)),
    "spin": (make_defaults(20, 0.0016, 0.3, 0.01, 0.3, 0.0), make_defaults(20, 0.013, 0.3, 0.01, 0.3, 0.0)),
}


@pytest.mark.parametrize(
    ("axes", "expected"),
    [
        ({"l1_decay": [0.0, 0.1], "dropout": [0.0, 0.5]}, [[0, 1, 2, 3]]),
        ({"optimizer": ["sgd"], "momentum": [0.0, 0.9]}, [[0, 1]]),
        ({"learning_rate": [None, 0.1]}, [[0, 1]]),
        ({"consistency": [0.0, 0.5, 1.0]}, [[0], [1, 2]]),
        ({"seed": [0, 1], "hidden": [(3,), (4,)]}, [[0, 2], [1, 3]]),
        ({"split_seed": [0, 1]}, [[0], [1]]),
    ],
)
def test_points_are_grouped_by_plan_structure_and_data_split(axes, expected):
    groups = SweepRunner(Config(finetune_epochs=1), DATASET, hs.grid(**axes)).group_plans()
    assert list(map(list, groups)) == expected


def test_a_point_without_consistency_equals_its_single_run(tmp_path):
    config = Config(hidden=(3,), epochs=0, finetune_epochs=2, finetune_batch_size=4, labels=8, validation_size=8)
    sweep = SweepRunner(config, DATASET, hs.grid(consistency=[0.0, 0.5, 1.0]), tmp_path, keep_models=True)
    sweep.run(only=[0])
    resolved, data = sweep.prepare_point(sweep.points[0])
    expected, histories = train_model(build_training_plan(resolved), data.splits, data.schema, scan_epochs)
    assert list(histories) == ["fine-tuning"]
    for name, tensor in hs.to_numpy(expected).items():
        np.testing.assert_allclose(hs.to_numpy(sweep.load_model(0))[name], tensor, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("has_stored_defaults", [True, False])
@pytest.mark.parametrize(
    ("shape", "visible", "hidden_units"),
    [((40, 4), "gaussian", "bernoulli"), ((300, 2000), "bernoulli", "rectified"), ((120_000, 2), "spin", "spin")],
)
def test_a_stored_sweep_keeps_its_defaults_after_they_change(
    has_stored_defaults, shape, visible, hidden_units, tmp_path, monkeypatch
):
    dataset = Dataset(np.random.default_rng(0).integers(2, size=shape, dtype=np.uint8))
    config, points = Config(visible=visible, hidden_units=hidden_units), hs.grid(hidden=[(3,), (200,)], seed=[0, 1])
    if not has_stored_defaults:  # a sweep of format 1 had these values, whatever the current defaults are
        expected = FORMAT_1_DEFAULTS[visible]
        config = dataclasses.replace(config, sampler="cd", gibbs_steps=1, momentum=0.9, schedule="cosine", target=0.1)
        config = dataclasses.replace(config, collapse_weight=0.0, saturation_weight=0.0)
        monkeypatch.setattr(resolution, "compute_defaults", lambda _, request: expected[request.hidden[0] > 3])
        monkeypatch.setattr(inputs, "compute_default_validation_size", lambda count: min(count // 10, 10_000))
    original = SweepRunner(config, dataset, points)
    identity, configs = original.build_identity(), [original.prepare_point(point)[0] for point in points]
    stored = identity if has_stored_defaults else dataclasses.replace(identity, group_defaults=())
    (tmp_path / "flags.txt").write_text(stored.format_text())

    monkeypatch.setattr(
        resolution, "compute_defaults", lambda *_: Defaults(7, 0.7, "linear", "bernoulli", 0.7, "pt", 7, *[0.7] * 7)
    )
    monkeypatch.setattr(inputs, "compute_default_validation_size", lambda _: 7)
    assert SweepRunner(config, dataset, points).build_identity().compute_digest() != identity.compute_digest()
    resumed = SweepRunner(config, dataset, points, tmp_path)
    with lock_directory(tmp_path, resumed.build_identity()):
        assert [resumed.prepare_point(point)[0] for point in points] == configs


def test_stored_defaults_do_not_make_another_sweep_match(tmp_path):
    def lock_sweep(config, **axes):
        with lock_directory(tmp_path, SweepRunner(config, DATASET, hs.grid(**axes), tmp_path).build_identity()):
            pass

    lock_sweep(Config(), hidden=[(3,)])
    for config, hidden in [(Config(learning_rate=0.5), [(3,)]), (Config(), [(4,)]), (Config(), [(3,), (4,)])]:
        with pytest.raises(hs.InputError, match="another run"):
            lock_sweep(config, hidden=hidden)
    path = tmp_path / "flags.txt"
    path.write_text(path.read_text().replace("points: [", "points: "))
    with pytest.raises(hs.InputError, match=r"flags\.txt.*JSON"):
        read_record(tmp_path)


def test_a_sweep_reads_each_record_once_and_keeps_two_models(tmp_path, monkeypatch):
    class CountedRecord(dict):
        read_count = 0

        def get(self, *arguments):
            CountedRecord.read_count += 1
            return super().get(*arguments)

    points, model_counts = hs.grid(seed=[0, 1], dropout=np.linspace(0.1, 0.9, 100).tolist()), []

    def train_points(train, plans, splits, lanes, requested_indices):
        for index in requested_indices:
            model_counts.append(len(list(tmp_path.glob("chunks/best-*"))))
            yield {index: PointResult(np.zeros(1), {ACCURACY: plans[index].finetuning.dropout}, {})}

    build_record = SweepRunner._build_record
    monkeypatch.setattr(runner, "_train_stacked_plans", train_points)
    monkeypatch.setattr(SweepRunner, "_build_record", lambda *arguments: CountedRecord(build_record(*arguments)))
    sweep = SweepRunner(Config(), DATASET, points, tmp_path)
    assert len(sweep.run()) == CountedRecord.read_count == 200
    assert (max(model_counts), sweep.ranking.get_best_index()) == (2, 99)


def test_an_unlabelled_sweep_writes_the_first_row_of_its_ranking_and_rejects_changed_data(hsrbm, tmp_path, capsys):
    for name, rows in (("data", TABLE[:32, :4]), ("test", TABLE[32:, :4])):
        np.save(tmp_path / f"{name}.npy", rows)
    flags = f"--data={tmp_path}/data.npy --test_data={tmp_path}/test.npy --hidden=3 --epochs=2 --penalty=none"
    flags += f" --validation_size=8 --grid=seed=0,1,2 --grid=weight_scale=0.1,1 --out={tmp_path}/sweep"
    hsrbm("sweep", *flags.split())
    errors = pd.read_csv(tmp_path / "sweep/results.csv").groupby("weight_scale")[IMPUTATION_ERROR]
    best_scale, best = errors.mean().idxmin(), tmp_path / "sweep/best"
    assert float(capsys.readouterr().out.splitlines()[1].split()[0]) == best_scale
    assert Config.from_flagfile((best / "flags.txt").read_text()).weight_scale == best_scale
    assert json.loads((best / "metrics.json").read_text())[IMPUTATION_ERROR] == errors.min()[best_scale]

    expected = hs.to_numpy(hs.load(best))
    for path in [best / "metrics.json", *tmp_path.glob("sweep/chunks/best-*")]:
        path.unlink()
    hsrbm("sweep", *flags.split())
    for name, tensor in hs.to_numpy(hs.load(best)).items():
        np.testing.assert_allclose(tensor, expected[name], atol=1e-5, err_msg=name)
    np.save(tmp_path / "test.npy", TABLE[:8, :4])
    with pytest.raises(SystemExit, match=r"differ from .*test\.npy"):
        hsrbm("sweep", *flags.split())
