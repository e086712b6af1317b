"""The disk tier on its own: what it serves, what it refuses, and how it says so."""

import os
import random
import shutil
import stat
import tracemalloc

import pytest
from support.stores import as_version, contents, entry, file_of, flipped, store

from spmdcache.settings import Settings
from spmdcache.store import open_store


@pytest.mark.parametrize("size", [0, 1, 10_000, (1 << 16) - 150, 1 << 16, 3_000_000])
def test_another_process_loads_what_was_saved(tmp_path, size):
    saved = entry(1, random.Random(size).randbytes(size), package_ffcx="0.11")
    store(tmp_path, saved)
    assert store(tmp_path).load(saved.key) == saved
    assert store(tmp_path).load(entry(2).key) is None


@pytest.mark.parametrize(
    "name",
    ["<lambda>", "../../up", "/etc/x", "é" * 300, "x" * 70_000, "a\nb", "\udcff", ""],
    ids=lambda name: ascii(name[:10]),
)
def test_any_function_name_works_and_stays_inside_the_folder(tmp_path, name):
    cache = tmp_path / "a 'b' \"c\" ü $x"
    saved = entry(1, function=name)
    assert store(cache, saved).load(saved.key) == saved
    assert set(contents(tmp_path)) == {file_of(cache, saved), cache / "entries/index-1"}


def test_a_nul_in_a_shown_value_does_not_shift_the_other_parts(tmp_path):
    saved = entry("a\0b", code="v1")
    parts = store(tmp_path, saved).load(saved.key).parts
    assert [part.shown for part in parts.values()] == ["kernel", "a\\0b", "v1"]


def test_every_truncation_and_every_flipped_byte_is_a_miss_and_is_replaced(tmp_path, caplog):
    saved = entry(1)
    opened, file = store(tmp_path, saved), file_of(tmp_path, saved)
    good = file.read_bytes()
    damaged = [good[:end] for end in range(len(good))] + [good + b"\0", bytes(len(good))]
    for data in damaged + [flipped(good, position) for position in range(len(good))]:
        file.write_bytes(data)
        assert opened.load(saved.key) is None
        opened.save(saved)
        assert file.read_bytes() == good
    assert caplog.messages == []


def test_another_entrys_bytes_are_a_miss(tmp_path):
    one, two = entry(1), entry(2)
    opened = store(tmp_path, one, two)
    shutil.copy(file_of(tmp_path, two), file_of(tmp_path, one))
    assert opened.load(one.key) is None


def test_a_pipe_in_an_entrys_place_is_not_waited_for(tmp_path, caplog):
    saved = entry(1)
    opened = store(tmp_path, saved)
    for file in file_of(tmp_path, saved), tmp_path / "entries/index-1":
        file.unlink()
        os.mkfifo(file)
    assert opened.load(saved.key) is None
    opened.save(saved)
    assert (opened.load(saved.key), caplog.messages) == (saved, [])


def test_a_newer_format_is_a_miss_and_is_left_alone(tmp_path):
    saved = entry(1)
    opened, file = store(tmp_path, saved), file_of(tmp_path, saved)
    newer = as_version(file.read_bytes(), 2)
    file.write_bytes(newer)
    assert opened.load(saved.key) is None
    assert opened.discard(saved.key)
    opened.save(saved)
    assert file.read_bytes() == newer


def test_discard_removes_only_that_entry(tmp_path):
    opened = store(tmp_path, entry(1), entry(2))
    assert opened.discard(entry(1).key)
    assert opened.discard(entry(3).key)
    assert [opened.load(entry(n).key) for n in (1, 2)] == [None, entry(2)]


def test_looking_creates_nothing(tmp_path):
    opened = store(tmp_path / "cache")
    assert opened.load(entry(1).key) is None
    assert opened.explain_miss("kernel", entry(1).parts) == "nothing is stored for kernel"
    assert list(tmp_path.iterdir()) == []


def test_the_cache_is_private_whatever_the_umask(tmp_path, caplog):
    before = os.umask(0)
    try:
        store(tmp_path / "above/cache", entry(1))
    finally:
        os.umask(before)
    made = [tmp_path / "above", *(tmp_path / "above").rglob("*")]
    assert {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in made} == {
        (True, 0o700),
        (False, 0o600),
    }
    assert caplog.messages == []


@pytest.mark.parametrize("opened_up", [".", "entries"])
def test_a_cache_that_anyone_may_write_to_is_not_used(tmp_path, caplog, opened_up):
    store(tmp_path / "cache", entry(1))
    (tmp_path / "cache" / opened_up).chmod(0o1777)
    before = contents(tmp_path)
    assert store(tmp_path / "cache", entry(2)).load(entry(1).key) is None
    assert contents(tmp_path) == before
    (warning,) = caplog.messages
    assert "anyone may write to" in warning and "chmod" in warning


@pytest.mark.parametrize("level", [0, 1, 2])
def test_nothing_below_a_folder_that_is_opened_up_in_use_is_touched(tmp_path, caplog, level):
    opened = store(tmp_path / "cache", entry(1))
    file_of(tmp_path / "cache", entry(1)).parents[level].chmod(0o777)
    assert opened.load(entry(1).key) is None
    (warning,) = caplog.messages
    assert "anyone may write to" in warning
    assert store(tmp_path / "other", layers=[tmp_path / "cache"]).load(entry(1).key) is None
    file_of(tmp_path / "cache", entry(1)).unlink()
    opened.save(entry(1))
    assert not file_of(tmp_path / "cache", entry(1)).exists()


def test_an_entry_that_anyone_may_write_to_is_not_read(tmp_path):
    opened = store(tmp_path, entry(1))
    file_of(tmp_path, entry(1)).chmod(0o666)
    assert opened.load(entry(1).key) is None


def test_a_cache_deleted_in_use_is_made_anew_with_one_warning(tmp_path, caplog):
    opened = store(tmp_path / "cache", entry(0))
    for n in 1, 2:
        shutil.rmtree(tmp_path / "cache")
        assert opened.load(entry(0).key) is None
        opened.save(entry(n))
        assert opened.load(entry(n).key) == entry(n)
    (warning,) = caplog.messages
    assert "deleted during the run" in warning


def test_the_first_write_removes_old_leftovers_and_spares_a_live_writers(tmp_path):
    store(tmp_path, entry(1))
    old, live = (tmp_path / f"entries/spmd-{digit * 16}.tmp" for digit in "01")
    foreign = tmp_path / "entries/notes.tmp"
    for file in old, live, foreign:
        file.touch()
    for file in old, foreign:
        os.utime(file, (0, 0))
    store(tmp_path, entry(2))
    assert (old.exists(), live.exists(), foreign.exists()) == (False, True, True)


def test_a_large_payload_is_never_copied(tmp_path):
    size = 20_000_000
    saved = entry(1, bytes(size))
    tracemalloc.start()
    try:
        opened = store(tmp_path, saved)
        saving = tracemalloc.get_traced_memory()[1]
        loaded = opened.load(saved.key)
        loading = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert loaded == saved
    assert saving < 0.05 * size and loading < 1.05 * size


def test_settings_that_name_one_cache_share_one_store(tmp_path):
    settings = Settings(cache_dir=tmp_path)
    assert open_store(settings) is open_store(settings._replace(strict=True))
    assert open_store(settings) is not open_store(settings._replace(cache_size=1))
