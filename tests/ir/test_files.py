"""Atomic writes."""

import os
import stat

import pytest

from fusile.ir.files import write_atomically


@pytest.mark.parametrize("error", [OSError("the disk is full"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, error):
    def fail(temporary):
        temporary.write_text("half")
        raise error

    (tmp_path / "f").write_text("old")
    with pytest.raises(type(error)):
        write_atomically(tmp_path / "f", fail)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("f", "old")]


def test_links_and_permissions_survive(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    write_atomically(link, lambda temporary: temporary.write_text("new"))
    assert (link.is_symlink(), target.read_text()) == (True, "new")
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


def test_an_error_names_the_users_path(tmp_path):
    path = tmp_path / "missing" / "f"
    with pytest.raises(FileNotFoundError) as caught:
        write_atomically(path, print)
    assert caught.value.filename == os.fspath(path)
