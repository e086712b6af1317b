from pathlib import Path

import pytest

from spmdcache.settings import Settings
from spmdcache.store import Entry
from spmdcache.store.folder import Folder
from spmdcache.tools.doctor.health import cache_health
from spmdcache.tools.doctor.mounts import sqlite_faults


@pytest.fixture
def cache(tmp_path):
    folder = Folder(tmp_path / "cache")
    for digit in "012":
        folder.write(Entry(digit * 32, "f", {}, b"payload"))
    return folder


def faults(path, **settings):
    return [fault.id for fault in cache_health(Settings(cache_dir=Path(path), **settings))[1]]


def test_a_sound_cache_is_counted(cache):
    summary, found = cache_health(Settings(cache_dir=Path(cache.path)))
    assert (summary["entries"], summary["checked"], summary["damaged"], found) == (3, 3, 0, [])


def test_a_damaged_entry(cache):
    entry = Path(cache.path_of("1" * 32))
    entry.write_bytes(entry.read_bytes().replace(b"payload", b"paYload"))
    assert faults(cache.path) == ["cache-damaged"]


def test_a_cache_that_anyone_may_write_to(cache):
    Path(cache.path).chmod(0o777)
    assert faults(cache.path) == ["cache-unusable"]


def test_a_file_in_place_of_the_cache(tmp_path):
    (tmp_path / "file").touch()
    assert faults(tmp_path / "file") == faults(tmp_path / "file/cache") == ["cache-unusable"]


def test_a_frozen_job_needs_entries(cache, tmp_path):
    assert faults(tmp_path / "new", frozen=True) == ["cache-frozen-empty"]
    assert faults(tmp_path / "new", frozen=True, cache_layers=(Path(cache.path),)) == []


def test_a_missing_layer(cache, tmp_path):
    assert faults(cache.path, cache_layers=(tmp_path / "absent.spmd",)) == ["cache-layer"]


def test_a_cache_that_is_off_is_a_fault_only_if_nothing_can_serve_a_frozen_job():
    assert cache_health(Settings(cache_dir="off", frozen="warn")) == ({}, [])
    (fault,) = cache_health(Settings(cache_dir="off", frozen=True))[1]
    assert fault.id == "cache-frozen-empty"


@pytest.mark.parametrize(("folder", "kind"), [("my home", "lustre"), ("my home/local", None)])
def test_loopys_files_on_a_network_file_system_are_a_fault(tmp_path, monkeypatch, folder, kind):
    (tmp_path / "mounts").write_text(
        "server:/ / nfs4 rw 0 0\n"
        f"/dev/sda {tmp_path}/my\\040home/local ext4 rw 0 0\n"
        f"10.0.0.1@o2ib:/home {tmp_path}/my\\040home lustre rw 0 0\n"
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / folder / "cache"))
    faults = [(each.id, f"({kind})" in each.problem) for each in sqlite_faults(tmp_path / "mounts")]
    assert faults == [("sqlite-on-network", True)] * bool(kind)
