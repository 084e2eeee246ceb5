"""Command-line parsing, presets and the flag reference."""

import dataclasses
from pathlib import Path

import pytest
from hsrbm_jax.experiments.flag_reference import render_flag_reference
from hsrbm_jax.experiments.flags import parse_flags
from hsrbm_jax.experiments.sweep import SweepFlags
from hsrbm_jax.experiments.train import TrainFlags

import hsrbm_jax as hs
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.presets import PRESETS


def test_flagfiles_nest_and_later_flags_override_them(tmp_path):
    (tmp_path / "inner").write_text("\ufeff--epochs=3\r\n// comment\r\n--seed=1\r\n", "utf-8")
    (tmp_path / "outer").write_text(f"# comment\n\n--flagfile={tmp_path}/inner\n--seed=2\n--hidden=5\n")
    (config,) = parse_flags("", ["--flagfile", f"{tmp_path}/outer", "--hidden=6"], Config)
    assert (config.epochs, config.seed, config.hidden) == (3, 2, (6,))
    (tmp_path / "inner").write_text(f"--flagfile={tmp_path}/outer")
    for name, message in (("outer", "includes itself"), ("absent", "cannot read --flagfile=.*absent")):
        with pytest.raises(hs.InputError, match=message):
            parse_flags("", [f"--flagfile={tmp_path}/{name}"], Config)


def test_repeated_flags_accumulate_only_for_lists_of_strings():
    arguments = "--ignore=a,b --ignore= --ignore=c --hidden=3,2 --hidden=4 --grid=seed=0,1 --grid=target=0.1;epochs=2"
    config, flags = parse_flags("", arguments.split(), Config, SweepFlags)
    assert (config.ignore, config.hidden) == (("a", "b", "c"), (4,))
    assert flags.grid == ("seed=0,1", "target=0.1", "epochs=2")


def test_boolean_flags_accept_every_absl_syntax():
    (config,) = parse_flags("", ["--likelihood", "--nocentred", "--augmented=false", "--label_units=1"], Config)
    assert config == Config(likelihood=True, centred=False, augmented=False, label_units=True)


@pytest.mark.parametrize("name", PRESETS)
def test_preset_sets_its_values_and_flags_override_them(name):
    config, _ = parse_flags("", ["--hidden=7,5", "--chains=", f"--preset={name}"], Config, TrainFlags)
    assert vars(config) == vars(Config()) | PRESETS[name] | {"hidden": (7, 5), "chains": None}
    assert Config.from_flagfile(config.format_flagfile()) == config


def test_flag_reference_is_current():
    page = (Path(__file__).parents[2] / "docs" / "flags.md").read_text("utf-8")
    assert page == render_flag_reference(), "run: python -m hsrbm_jax.experiments.flag_reference > docs/flags.md"


def test_flag_reference_lists_each_shared_flag_once():
    page = render_flag_reference().replace("--[no]", "--")
    command_specific_names = {"data", "label", "seed", "sampler", "chains", "replicas", "likelihood"}
    command_specific_names |= {"keep", "tolerance", "gamma", "finetune_epochs", "hidden", "epochs", "column_types"}
    for name in {field.name for field in dataclasses.fields(Config)} - command_specific_names | {"device", "overwrite"}:
        assert page.count(f"| `--{name}`") == 1, name
    assert "| `--first_stage` † | `0.5` | a number, above 0, below 1 |" in page
