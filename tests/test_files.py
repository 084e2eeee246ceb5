import errno
import os
import stat

import pytest

import hsrbm_jax as hs
from hsrbm_jax.files import write_atomically


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes and symlinks")
def test_overwriting_keeps_the_mode_and_the_symlink(tmp_path):
    (target := tmp_path / "private.csv").write_text("old")
    target.chmod(0o600)
    (link := tmp_path / "link.csv").symlink_to(target)
    for path in (target, link):
        write_atomically(path, path.name)
        assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == (path.name, 0o600)
    assert link.is_symlink()
    assert set(tmp_path.iterdir()) == {target, link}


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_keeps_the_old_file_and_removes_the_temporary_file(failure, tmp_path, monkeypatch):
    def fail_sync(descriptor):
        raise failure

    (path := tmp_path / "features.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", fail_sync)
    with pytest.raises(type(failure), match=r"No space left.*features\.csv'" if failure.args else None):
        write_atomically(path, "new")
    assert [(entry, entry.read_text()) for entry in tmp_path.iterdir()] == [(path, "old")]


def test_a_directory_is_not_overwritten_and_a_long_name_is_written(tmp_path):
    with pytest.raises(hs.InputError, match="not a regular file"):
        write_atomically(tmp_path, "new")
    write_atomically(path := tmp_path / ("x" * 255), "new")
    assert path.read_text() == "new"
