"""Imports, encodings, device selection and the compilation cache."""

import os
import subprocess
import sys
from unittest import mock

import jax
import pytest
from hsrbm_jax.experiments.flags import RuntimeFlags
from hsrbm_jax.experiments.runtime import start_jax

import hsrbm_jax as hs

C_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def run_python(*arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if "_CACHE_" not in name} | variables
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=120)


def test_flagfile_is_utf8_and_any_file_name_prints_in_the_c_locale(tmp_path):
    (tmp_path / "flags").write_bytes("--label=größe\n".encode() + b"--data=caf\xe9.csv\n")
    program = (
        "from hsrbm_jax.experiments import flags;"
        "(config,) = flags.parse_flags('', None, flags.Config); print(config.label, config.data)"
    )
    result = run_python("-c", program, f"--flagfile={tmp_path}/flags", **C_LOCALE)
    assert result.stdout.split() == [r"gr\xf6\xdfe", r"caf\udce9.csv"], result.stderr


@pytest.mark.slow
def test_non_ascii_paths_and_columns_are_found_in_the_c_locale(tmp_path):
    (tmp_path / "maße.csv").write_text("a,größe\n1.5,inf\n2.5,1\n", "utf-8")
    (tmp_path / "flags").write_text(f"--data={tmp_path}/maße.csv\n", "utf-8")
    flags = f"--flagfile={tmp_path}/flags", "--label=größe", f"--out={tmp_path}/run"
    result = run_python("-m", "hsrbm_jax.experiments.cli", "train", *flags, XDG_CACHE_HOME=str(tmp_path), **C_LOCALE)
    assert "maße.csv: row 2, column 'größe' is infinite" in result.stderr


@pytest.fixture
def update_config(monkeypatch):
    monkeypatch.setattr(jax.config, "update", mock.Mock())
    return jax.config.update


def test_device_gpu_accepts_any_vendor(update_config, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    start_jax(RuntimeFlags(device="gpu"))
    update_config.assert_called_once_with("jax_platforms", None)


def test_missing_gpu_error_gives_the_cause(update_config, monkeypatch):
    def list_devices(platform):
        failure = "Backend 'cuda' failed to initialize: driver version is insufficient"
        raise RuntimeError(failure if platform == "cuda" else f"Unknown backend {platform}")

    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    monkeypatch.setattr(jax, "devices", list_devices)
    with pytest.raises(hs.InputError, match=r"driver version is insufficient.*\[cuda12\]"):
        start_jax(RuntimeFlags(device="gpu"))


@pytest.mark.slow
def test_compilation_cache_replaces_corrupt_entries_and_evicts_old_ones(tmp_path):
    program = (
        "import jax, numpy; from hsrbm_jax.experiments import runtime; runtime.start_jax(runtime.RuntimeFlags());"
        "hits = []; jax.monitoring.register_event_listener(lambda event: hits.append(event.endswith('cache_hits')));"
        "[jax.jit(jax.numpy.sin)(numpy.ones(size)) for size in (1, 2)]; print(sum(hits))"
    )

    def count_cache_hits():
        result = run_python("-c", program, XDG_CACHE_HOME=str(tmp_path))
        assert (result.returncode, "Warning" in result.stderr) == (0, False), result.stderr
        return int(result.stdout)

    directory = tmp_path / "hsrbm_jax" / "compiled"
    directory.mkdir(0o700, parents=True)
    (old_entry := directory / "old-cache").touch()
    os.truncate(old_entry, 2**27)
    assert count_cache_hits() == 0
    assert not old_entry.exists()
    for path in directory.glob("*-cache"):
        os.truncate(path, 100)
    assert [count_cache_hits(), count_cache_hits()] == [0, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "message"), [("--data=absent.csv", "no such file"), ("--device=tpu", "finds no such device")]
)
def test_user_error_prints_one_line_without_traceback(start, tmp_path, flag, message):
    process = start("train", flag, cwd=tmp_path)
    errors = process.communicate()[1]
    assert (process.returncode, len(errors.splitlines())) == (1, 1)
    assert message in errors


def test_flags_import_no_jax_and_the_core_no_optional_library():
    code = (
        "import sys; from hsrbm_jax.experiments import flag_reference\n"
        "flag_reference.render_flag_reference(); assert not {'jax', 'numpy'} & set(sys.modules)\n"
        "import hsrbm_jax; hsrbm_jax.fit, hsrbm_jax.load, hsrbm_jax.log_partition\n"
        "optional = {'sklearn', 'matplotlib', 'pandas', 'tensorflow_datasets', 'jax.experimental.pallas'}\n"
        "assert not optional & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_help_prints_with_ascii_output_encoding(start):
    process = start("train", "--help", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "--learning_rate" in process.communicate()[0]
    assert process.returncode == 0
