"""Run identity: settings, fingerprints, default directory names and checkpoints."""

import dataclasses
import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import scipy.sparse

import hsrbm_jax as hs
from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.runs import checkpoints, identity, inputs
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.directory import apply_stored_defaults, get_default_directory, lock_directory, read_record
from hsrbm_jax.runs.identity import RunIdentity, RunRecord, compute_fingerprints
from hsrbm_jax.runs.resolution import resolve_config
from hsrbm_jax.runs.settings import setting_field
from hsrbm_jax.runs.storage import read_arrays, write_arrays
from hsrbm_jax.search.runner import SweepRunner


@dataclasses.dataclass(frozen=True)
class LaterConfig(Config):
    later_setting: bool = setting_field(True, "A field whose default changes the behaviour.", legacy_value=False)


RELEASED = {"hidden_units": "bernoulli", "sampler": "cd", "gibbs_steps": 1, "schedule": "cosine", "target": 0.1}
RELEASED |= {"collapse_weight": 0.0, "saturation_weight": 0.0, "allow_binomial": False}
RELEASED |= {"momentum": 0.9, "l1_decay": 0.0, "prior_precision": 0.0, "readout": "fixed_decay"}
RELEASED |= {"sequence_identity": 0.0, "squared_l1_weight": 0.0, "zero_sum_gauge": False, "weight_decay": 0.01}


def build_identity(config):
    data = inputs.read_inputs(config)
    return RunIdentity(resolve_config(config, data), data)


@pytest.mark.parametrize(
    ("settings", "released_name"),
    [
        ({"data": "digits"}, "train-digits-290b8036"),
        ({"data": "iris"}, "train-iris-4258ae69"),
        ({"data": "iris", "labels": 30, "visible": "bernoulli"}, "train-iris-6b6da497"),
        ({"data": "iris", "visible": "categorical"}, "train-iris-5661ff3b"),
    ],
)
def test_released_settings_keep_their_default_directory(settings, released_name):
    def get_name(config):
        return get_default_directory("train", build_identity(config)).name

    assert get_name(Config(**RELEASED, **settings)) == released_name
    assert get_name(LaterConfig(**RELEASED, **settings, later_setting=False)) == released_name
    assert get_name(LaterConfig(**RELEASED, **settings)) != released_name


def test_sweep_digests_keep_their_released_values():
    def build_sweep(config):
        return SweepRunner(config, hs.read_data("iris"), [{"seed": 0}, {"seed": 1}])

    for config in (Config(data="iris", **RELEASED), LaterConfig(data="iris", **RELEASED, later_setting=False)):
        sweep = build_sweep(config)
        assert sweep.build_identity().compute_digest() == "2bd3b108"  # the directory of a `Study.trial`
        assert sweep.build_identity(["--grid=seed=0,1", "--draws=20"]).compute_digest() == "f188c056"
    assert build_sweep(LaterConfig(data="iris", **RELEASED)).build_identity().compute_digest() != "2bd3b108"


def test_a_file_without_a_later_field_gets_its_legacy_value_and_resumes(tmp_path):
    with lock_directory(tmp_path, build_identity(Config(data="iris"))):
        text = (tmp_path / "flags.txt").read_text()
    assert read_record(tmp_path, LaterConfig).config.later_setting is False
    with lock_directory(tmp_path, build_identity(apply_stored_defaults(tmp_path, LaterConfig(data="iris")))):
        assert (tmp_path / "flags.txt").read_text() == text
    with (
        pytest.raises(hs.InputError, match="another run, with --later_setting=false"),
        lock_directory(tmp_path, build_identity(LaterConfig(data="iris"))),
    ):
        pass


def test_settings_are_compared_by_value_not_by_spelling(tmp_path):
    run_identity = build_identity(Config(data="iris", test_size=30))
    flags, _, comments = run_identity.format_text().partition("# ")
    flags = flags.replace("--weight_decay=0.01", "--weight_decay=1e-2").replace("--centred=true", "--centred=1")
    (tmp_path / "flags.txt").write_text("".join(reversed(flags.splitlines(keepends=True))) + "# " + comments)
    with lock_directory(tmp_path, run_identity):
        assert read_record(tmp_path).config == run_identity.config


def test_every_truncation_of_a_record_is_rejected():
    text = build_identity(Config(data="iris")).format_text()
    assert RunRecord.parse_text(text).config.data == "iris"
    for length in range(len(text)):
        with pytest.raises(hs.InputError, match="truncated"):
            RunRecord.parse_text(text[:length])


def compute_split_fingerprints(matrix, labels=None, weights=None):
    config = Config(visible="gaussian", validation_size=5, task="regression")
    fingerprints = compute_fingerprints(inputs.prepare_inputs(config, Dataset(matrix, labels, weights=weights)))
    return {name: value for name, value in fingerprints.items() if name != "preprocessing"}


@pytest.mark.parametrize("maximum", [200, 2**20, 2**40])
def test_fingerprints_do_not_depend_on_dtype_or_storage(maximum, tmp_path):
    matrix = np.random.default_rng(0).integers(maximum, size=(30, 4))
    np.save(tmp_path / "rows.npy", matrix)
    variants = [
        np.asfortranarray(matrix.astype(np.float64)),
        matrix.astype(np.min_scalar_type(maximum)),
        matrix.astype(">i8"),
        np.load(tmp_path / "rows.npy", mmap_mode="r"),
        scipy.sparse.csr_matrix(matrix),
    ]
    for variant in variants:
        assert compute_split_fingerprints(variant) == compute_split_fingerprints(matrix)


def test_a_change_of_any_value_label_or_weight_changes_one_fingerprint():
    generator = np.random.default_rng(0)
    arrays = [1e9 + generator.random((30, 2)), 1e9 + generator.random(30), generator.random(30, np.float32)]
    expected, changed_names = compute_split_fingerprints(*arrays), []
    for array_index, row in np.ndindex(3, 30):
        changed = [array.copy() for array in arrays]
        changed[array_index][row] += 1e-3  # below the resolution of float32 at 1e9
        changed_names += [
            name for name, value in compute_split_fingerprints(*changed).items() if value != expected[name]
        ]
    counts = {name: changed_names.count(name) for name in expected}
    assert counts == {"training": 2 * 19, "validation": 2 * 5, "test": 2 * 6, "weights": 19}


def test_fingerprints_do_not_depend_on_tuned_block_sizes(monkeypatch, set_block_elements):
    run_identity = build_identity(Config(data="digits"))
    expected = run_identity.format_text(), run_identity.compute_digest()
    set_block_elements(640)
    assert (run_identity.format_text(), run_identity.compute_digest()) == expected
    monkeypatch.setattr(identity, "_BLOCK_ELEMENTS", 640)
    assert run_identity.compute_digest() != expected[1]


def test_an_unfinished_run_rejects_another_preprocessing(tmp_path):
    run_identity = build_identity(Config(data="iris"))
    (tmp_path / "flags.txt").write_text(run_identity.format_text())
    rescaled = run_identity.inputs._replace(
        preprocessing=run_identity.inputs.preprocessing.replace(scale=np.ones(4, np.float32))
    )
    with (
        pytest.raises(hs.InputError, match="different preprocessing"),
        lock_directory(tmp_path, RunIdentity(run_identity.config, rescaled)),
    ):
        pass


def test_a_value_with_a_line_break_is_rejected_before_it_corrupts_the_record():
    with pytest.raises(hs.InputError, match=r"--label=.*line break"):
        Config(label="weight\n--seed=1").format_flagfile()
    assert Config.from_flagfile(Config(label="a\u2028b").format_flagfile()).label == "a\u2028b"


def test_a_streamed_run_of_format_1_keeps_its_last_rows_for_validation():
    rows = np.random.default_rng(0).integers(2, size=(30, 8), dtype=np.uint8)
    scaling = np.zeros(8, np.float32).tobytes() + np.ones(8, np.float32).tobytes()
    fingerprint = hashlib.sha256(rows[:25].tobytes() + scaling).hexdigest()[:16]
    record = RunRecord.parse_text(f"--validation_size=5.0\n# data of fingerprint {fingerprint}\n")
    data = record.repeat_split(record.config, Dataset(rows))
    assert record.find_changed_source(record.config, data) is None
    np.testing.assert_array_equal(data.splits.validation.inputs, rows[25:])
    assert record.find_changed_source(record.config, record.repeat_split(record.config, Dataset(rows[::-1])))


def test_a_run_of_format_1_reads_zero_padded_labels_as_numbers(tmp_path):
    (tmp_path / "codes.csv").write_text("a,b,label\n" + "1,2,007\n3,4,008\n" * 4)
    record = RunRecord.parse_text(f"--data={tmp_path}/codes.csv\n--task=classification\n# data of fingerprint 0\n")
    assert set(inputs.read_training_data(record.config).labels) == {"007", "008"}
    assert set(record.read_dataset(record.config).labels) == {7, 8}


class State(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray


class ReorderedState(NamedTuple):
    variance: np.ndarray
    mean: np.ndarray


def test_a_checkpoint_rejects_reordered_leaves_of_equal_shape(tmp_path: Path):
    state, path = State(np.zeros(2, np.float32), np.ones(2, np.float32)), tmp_path / "phase.safetensors"
    checkpoints._save_checkpoint(path, state, [{"loss": 1.0}])
    arrays, description = read_arrays(path)
    assert (description["version"], description["paths"]) == (2, ["mean", "variance"])
    with pytest.raises(hs.InputError, match=r"phase\.safetensors does not belong"):
        checkpoints._load_checkpoint(path, ReorderedState(*state))
    write_arrays(path, arrays, {"version": 1, "history": description["history"]})
    assert checkpoints._load_checkpoint(path, state)[0].variance.tolist() == [1, 1]
