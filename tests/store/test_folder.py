"""The size cap, and writers that die."""

import os
import random
import subprocess
import sys

import pytest
from support.stores import contents, entry, file_of, store

from spmdcache.store.folder import Folder

TEN_KB = bytes(10_000)


def stored_numbers(path, among):
    return [n for n in among if file_of(path, entry(n)).exists()]


def bytes_in(path):
    return sum(map(len, contents(path).values()))


def test_the_least_recently_used_goes_first(tmp_path):
    store(tmp_path, *(entry(n, TEN_KB) for n in range(4)))
    assert store(tmp_path).load(entry(0).key)
    store(tmp_path, entry(4, TEN_KB), cap=48_000)
    assert stored_numbers(tmp_path, range(5)) == [0, 2, 3, 4]


def test_the_cap_holds_after_every_write_of_many_short_jobs(tmp_path):
    rng = random.Random(1)
    for n in range(200):
        saved = entry(n, bytes(rng.choice([10, 1000, 20_000, 95_000])))
        assert store(tmp_path, saved, cap=100_000).load(saved.key) == saved
        assert bytes_in(tmp_path) <= 100_000


def test_a_lowered_cap_holds_from_the_next_write(tmp_path):
    store(tmp_path, *(entry(n, TEN_KB) for n in range(20)))
    store(tmp_path, entry(20, TEN_KB), cap=35_000)
    assert stored_numbers(tmp_path, range(21)) == [18, 19, 20]


def test_rewriting_one_entry_evicts_no_other(tmp_path):
    store(tmp_path, entry(0, TEN_KB), *[entry(1, TEN_KB)] * 50, cap=35_000)
    assert stored_numbers(tmp_path, range(2)) == [0, 1]


def test_a_result_larger_than_the_cap_evicts_nothing(tmp_path, caplog):
    store(tmp_path, entry(0), entry(1, TEN_KB), entry(2, TEN_KB), cap=5000)
    assert stored_numbers(tmp_path, range(3)) == [0]
    (warning,) = caplog.messages
    assert "SPMD_CACHE_SIZE allows 5000" in warning


def test_a_cap_of_zero_stores_nothing_and_says_nothing(tmp_path, caplog):
    store(tmp_path, entry(0), cap=0)
    assert (contents(tmp_path), caplog.messages) == ({}, [])


@pytest.mark.parametrize(
    "damage",
    [None, b"", b"short", bytes(480), b"\xff" * 480, random.Random(0).randbytes(480)],
    ids=["lost", "empty", "torn", "zeroed", "ones", "noise"],
)
def test_the_cap_holds_whatever_happens_to_the_index(tmp_path, caplog, damage):
    store(tmp_path, *(entry(n, TEN_KB) for n in range(10)))
    index = tmp_path / "entries/index-1"
    index.unlink()
    if damage is not None:
        index.write_bytes(damage)
    store(tmp_path, entry(10, TEN_KB), cap=35_000)
    assert (stored_numbers(tmp_path, range(11)), caplog.messages) == ([8, 9, 10], [])


@pytest.mark.parametrize("held", [100, 1000])
def test_a_write_to_a_full_cache_looks_at_about_ten_files_at_any_size(tmp_path, monkeypatch, held):
    store(tmp_path, entry(1000, b""))
    each = bytes_in(tmp_path)
    opened = store(tmp_path, *(entry(1000 + n, b"") for n in range(held)), cap=held * each)
    seen, walk = [], Folder.files
    monkeypatch.setattr(Folder, "files", lambda self: [seen.append(f) or f for f in walk(self)])
    for n in range(500):
        opened.save(entry(5000 + n, b""))
    assert 8 <= len(seen) / 500 <= 12


KILLED_WRITERS = """
import os, random, signal, sys, time
from support.stores import entry, store

cache, rng = sys.argv[1], random.Random(7)
entries = [entry(n, bytes([n]) * 200_000) for n in range(12)]
for _ in range(60):
    started, tell = os.pipe()
    if (writer := os.fork()) == 0:
        opened = store(cache, cap=1_500_000)
        os.write(tell, b"!")
        for _ in range(10_000):
            opened.save(rng.choice(entries))
        os._exit(0)
    os.read(started, 1)
    time.sleep(rng.uniform(0, 0.01))
    os.kill(writer, signal.SIGKILL)
    os.waitpid(writer, 0)
"""


def test_writers_killed_at_random_points_leave_only_whole_entries(launch, caplog):
    command = [sys.executable, "-c", KILLED_WRITERS, launch.cache]
    subprocess.run(command, env=launch.environment(), check=True, timeout=120)
    opened, present = store(launch.cache), stored_numbers(launch.cache, range(12))
    assert present
    for n in present:
        assert opened.load(entry(n).key).payload == bytes([n]) * 200_000

    for file in contents(launch.cache):
        os.utime(file, (0, 0))
    assert store(launch.cache, entry(99)).load(entry(99).key) == entry(99)
    assert (list(launch.cache.rglob("*.tmp")), caplog.messages) == ([], [])


def test_a_clear_that_takes_unfinished_files_is_no_fault(tmp_path, monkeypatch, caplog):
    rename = os.replace

    def clear_first(source, target):
        assert Folder(tmp_path).remove_leftovers(older_than=-60) == 1
        rename(source, target)

    store(tmp_path, entry(0))
    (tmp_path / "entries/index-1").unlink()
    monkeypatch.setattr(os, "replace", clear_first)
    store(tmp_path, entry(1))
    assert (stored_numbers(tmp_path, range(2)), caplog.messages) == ([0], [])
