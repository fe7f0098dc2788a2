"""The kernel cache on disk saves compiles, and never does harm."""

import os
import stat

import pytest

from fusile.backends.cpu import disk_cache
from tests.processes import finish, run, start

SCENARIOS = "tests.service.scenarios"


def compiles(folder, **environment):
    return int(run(SCENARIOS, "compiles()", FUSILE_CACHE_DIR=folder, **environment))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSILE_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels"


def test_processes_fill_it_at_once_and_a_damaged_entry_is_rebuilt(tmp_path, folder):
    processes = [start(SCENARIOS, "compiles()", FUSILE_CACHE_DIR=tmp_path) for _ in range(3)]
    assert [finish(process)[::2] for process in processes] == [(0, "")] * 3
    assert compiles(tmp_path) == 0
    whole = {entry: entry.read_bytes() for entry in folder.iterdir()}
    for entry, content in whole.items():
        entry.write_bytes(content[:200] + bytes(100) + content[300:])
    assert compiles(tmp_path) > 0
    assert all(disk_cache.load(entry.name) for entry in whole)
    assert compiles(tmp_path) == 0


def test_another_target_has_entries_of_its_own(tmp_path):
    from fusile.backends.cpu.target import host_target

    if "avx2" not in host_target().features:
        pytest.skip("needs two targets that this machine runs")
    assert compiles(tmp_path, FUSILE_TARGET="x86-64-v3") > 0
    assert compiles(tmp_path, FUSILE_TARGET="x86-64") > 0


def test_it_is_private(folder):
    disk_cache.store("key", b"code")
    assert disk_cache.load("key") == b"code"
    assert [stat.S_IMODE(x.stat().st_mode) for x in (folder, folder / "key")] == [0o700, 0o600]


def test_a_folder_that_others_can_write_to_is_not_used(folder):
    disk_cache.store("key", b"code")
    folder.chmod(0o777)
    disk_cache.store("other", b"code")
    assert disk_cache.load("key") is None and os.listdir(folder) == ["key"]


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-1], lambda x: x + b"\0"])
def test_a_damaged_entry_is_not_loaded(folder, damage):
    disk_cache.store("key", b"code")
    (folder / "key").write_bytes(damage((folder / "key").read_bytes()))
    assert disk_cache.load("key") is None


def test_an_entry_under_the_wrong_name_is_not_loaded(folder):
    disk_cache.store("key", b"code")
    (folder / "key").rename(folder / "other")
    assert disk_cache.load("other") is None


def test_a_folder_that_cannot_be_made_costs_only_a_compile(tmp_path):
    (tmp_path / "file").touch()
    assert compiles(tmp_path / "file" / "cache") > 0


def test_a_full_disk_leaves_nothing_behind(tmp_path):
    call = "compiles_with_a_full_disk()"
    assert int(run(SCENARIOS, call, FUSILE_CACHE_DIR=tmp_path, PYTHONDONTWRITEBYTECODE=1)) > 0
    assert os.listdir(tmp_path / "kernels") == []


def test_it_is_bounded(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "ENTRY_LIMIT", 10)
    for number in range(50):
        disk_cache.store(f"{number}00", b"code")
    assert 0 < len(os.listdir(folder)) <= 10
