"""`spmdcache cache ...`"""

import collections
import gzip
import io
import json
import os
import pickle
import re
import subprocess
import sys
import tarfile
import time
import zipfile

import pytest
from support.stores import as_version, contents, entry, file_of, flipped, store

import spmdcache
from spmdcache.cli import main
from spmdcache.engine.context import isolated


@pytest.fixture
def path(tmp_path):
    with spmdcache.configure(cache_dir=tmp_path / "cache", cache_size="1M", cache_layers=[]):
        yield tmp_path / "cache"


@pytest.fixture
def cache(path, capsys):
    """Runs a command, and gives what it printed: parsed, with `--json`."""

    def run(*words, status=0):
        assert main(["cache", *map(str, words)]) == status
        out, err = capsys.readouterr()
        return err if status == 2 else json.loads(out) if "--json" in words else out

    return run


@pytest.fixture
def bundle(path, cache, tmp_path):
    """A bundle of `kernel(1)` and `kernel(2)`, beside a cache that holds only `kernel(3)`."""
    store(path, entry(1), entry(2, bytes(100_000)))
    cache("export", tmp_path / "warm.spmd")
    cache("clear")
    store(path, entry(3))
    return tmp_path / "warm.spmd"


def listed(cache, *words):
    return [row["parts"]["argument n"] for row in cache("list", "--json", *words)["entries"]]


def test_stats_counts_by_function(path, cache):
    entries = entry(1), entry(2), entry(1, bytes(5000), function="big")
    store(path, *entries)
    one, two, big = (file_of(path, each).stat().st_size for each in entries)
    assert cache("--json", "stats") == {
        "path": str(path),
        "entries": 3,
        "bytes": one + two + big,
        "unusable": 0,
        "cap": 1 << 20,
        "layers": [],
        "functions": {
            "big": {"entries": 1, "bytes": big},
            "kernel": {"entries": 2, "bytes": one + two},
        },
    }
    assert cache("stats").splitlines()[0] == f"{path}: 3 entries, 5.3 KiB of at most 1.0 MiB"


@pytest.mark.parametrize("action", ["stats", "list", "verify", "prune", "clear"])
def test_a_cache_that_does_not_exist_is_empty_and_is_not_created(path, cache, action):
    assert cache(action, "--json")["path"] == str(path)
    assert not path.exists()


@pytest.mark.parametrize("action", ["stats", "list", "verify", "prune", "clear"])
def test_a_plain_file_for_a_cache_is_bad_input(path, cache, action):
    path.write_text("mine")
    assert f"{path}: Not a directory" in cache(action, status=2)
    assert path.read_text() == "mine"


def test_list_puts_the_last_used_first_and_does_not_count_as_use(path, cache):
    store(path, entry(1), entry(2), entry(3, function="other")).load(entry(1).key)
    cache("verify")
    assert listed(cache) == listed(cache) == ["1", "3", "2"]
    assert listed(cache, "--function", "oth*") == ["3"]
    assert cache("list").splitlines()[0].endswith("kernel(n=1)")


def test_stored_text_cannot_steer_the_terminal(path, cache):
    store(path, entry("\n\udcff", function="\x1b[2J"))
    assert cache("list").endswith("\\x1b[2J(n=\\n\\udcff)\n")


def test_verify_names_the_damaged_and_repair_removes_only_them(path, cache):
    store(path, entry(1), entry(2), entry(3))
    damaged, newer = file_of(path, entry(1)), file_of(path, entry(2))
    damaged.write_bytes(flipped(damaged.read_bytes(), -1))
    newer.write_bytes(as_version(newer.read_bytes(), 2))
    assert cache("verify", "--json", status=1) == {
        "path": str(path),
        "sound": 1,
        "newer": 1,
        "damaged": [{"key": entry(1).key, "fault": "its checksum is wrong"}],
    }
    assert damaged.exists()
    cache("verify", "--repair", status=1)
    assert cache("verify") == f"{path}: 1 sound, 0 damaged, 1 of a newer format\n"


def test_verify_finds_a_cache_that_anyone_may_write_to(path, cache):
    store(path, entry(1))
    path.chmod(0o777)
    assert "anyone may write" in cache("verify", status=1)


def test_prune_by_size_and_by_age(path, cache):
    store(path, *(entry(n, bytes(10_000)) for n in range(5)))
    assert cache("prune", "--json")["removed"]["entries"] == 0
    assert cache("prune", "--size", "35k", "--json")["removed"]["entries"] == 2
    assert listed(cache) == ["4", "3", "2"]
    os.utime(file_of(path, entry(3)), (0, time.time() - 31 * 86400))
    cache("prune", "--older-than", "30d")
    assert listed(cache) == ["4", "2"]


def test_a_bad_size_or_age_is_refused_with_an_example(path, cache, capsys):
    assert "such as 500M" in cache("prune", "--size", "lots", status=2)
    with pytest.raises(SystemExit, match="2"):
        cache("prune", "--older-than", "30")
    assert "such as 90m" in capsys.readouterr().err


@pytest.mark.parametrize("words", [["clear"], ["prune", "--size", "0"]])
def test_only_our_own_files_are_removed(path, cache, tmp_path, words):
    store(path, entry(1), entry(2))
    shard = file_of(path, entry(1)).parent
    (path / f"entries/spmd-{'0' * 16}.tmp").touch()
    mine = [path / "thesis.tex", path / "entries/a.tmp", shard / "a.spmd", tmp_path / "outside"]
    for file in mine:
        file.write_text("mine")
    link = shard / f"{shard.name * 32}.spmd"
    link.symlink_to(tmp_path / "outside")
    for file in contents(tmp_path):
        os.utime(file, (0, 0))
    report = cache(*words, "--json")
    assert (report["removed"]["entries"], report["leftovers"]) == (2, 1)
    assert contents(tmp_path) == dict.fromkeys([*mine, link], b"mine")


def test_clear_can_take_one_function(path, cache):
    store(path, entry(1), entry(2, function="other"))
    cache("clear", "--function", "kernel")
    assert listed(cache) == ["2"]


def test_a_bundle_carries_entries_into_another_cache(path, cache, bundle):
    assert cache("import", bundle, "--json")["entries"] == 2
    assert store(path).load(entry(2).key) == entry(2, bytes(100_000))
    assert sorted(listed(cache)) == ["1", "2", "3"]


def test_a_bundle_can_be_looked_into(cache, bundle):
    assert sorted(listed(cache, bundle)) == ["1", "2"]
    assert cache("stats", bundle, "--json")["entries"] == 2
    assert cache("verify", bundle, "--json")["sound"] == 2


def test_export_takes_the_sound_entries_of_the_chosen_functions(path, cache, tmp_path):
    store(path, entry(1), entry(2), entry(3, function="other"))
    file_of(path, entry(2)).write_bytes(b"")
    report = cache("export", tmp_path / "some", "--function", "kernel", "--json")
    assert (report["entries"], report["unusable"]) == (1, 1)
    assert listed(cache, tmp_path / "some") == ["1"]


def test_export_refuses_a_place_that_cannot_be_a_file(cache, tmp_path):
    assert "not a regular file" in cache("export", tmp_path, status=2)
    assert "folder does not exist" in cache("export", tmp_path / "no/warm", status=2)


def tar_that_climbs(_):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("../escaped"))
    return buffer.getvalue()


def zip_that_climbs(_):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("../escaped", "x")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: flipped(data, 50_000), "checksum is wrong"),
        (lambda data: flipped(data, -30), "table of entries is damaged"),
        (lambda data: data[:-20] + b"\xff" * 8 + data[-12:], "table of entries is damaged"),
        (lambda data: as_version(data, 2), "needs a newer spmdcache"),
        (lambda data: gzip.compress(bytes(10_000_000)), "not an spmdcache bundle"),
        (tar_that_climbs, "not an spmdcache bundle"),
        (zip_that_climbs, "not an spmdcache bundle"),
    ],
)
def test_a_bad_bundle_is_refused_and_nothing_changes(cache, bundle, tmp_path, spoil, reason):
    bundle.write_bytes(spoil(bundle.read_bytes()))
    before = contents(tmp_path)
    error = cache("import", bundle, status=2)
    assert reason in error and str(bundle) in error
    assert contents(tmp_path) == before


def test_a_bundle_beyond_the_cap_is_refused(path, cache, bundle):
    before = contents(path)
    with spmdcache.configure(cache_size=50_000):
        assert "SPMD_CACHE_SIZE allows 50000" in cache("import", bundle, status=2)
    assert contents(path) == before


def test_an_import_evicts_older_entries_and_none_of_its_own(path, cache, bundle):
    store(path, entry(4, bytes(50_000)))
    with spmdcache.configure(cache_size=101_000):
        cache("import", bundle)
    assert sorted(listed(cache)) == ["1", "2"]


def test_an_import_leaves_a_newer_entry_alone(path, cache, bundle):
    store(path, entry(1))
    file = file_of(path, entry(1))
    file.write_bytes(newer := as_version(file.read_bytes(), 2))
    assert cache("import", bundle, "--json")["entries"] == 1
    assert file.read_bytes() == newer


def test_the_commands_do_not_load_mpi(launch):
    store(launch.cache, entry(1))
    script = """
import sys
from spmdcache.cli import main
for words in "stats", "list", "verify", "export b", "clear", "import b", "prune":
    assert main(["cache", *words.split()]) == 0
print([name for name in sys.modules if name.startswith("mpi4py")])
"""
    command = [sys.executable, "-c", script]
    out = subprocess.check_output(command, env=launch.environment(), cwd=launch.folder, text=True)
    assert out.splitlines()[-1] == "[]"


def test_a_reader_that_stops_early_is_no_error(launch):
    store(launch.cache, entry(1))
    closed, pipe = os.pipe()
    os.close(closed)
    command = [sys.executable, "-m", "spmdcache", "cache", "list"]
    done = subprocess.run(command, env=launch.environment(), stdout=pipe, stderr=subprocess.PIPE)
    os.close(pipe)
    assert (done.returncode, done.stderr) == (0, b"")


def test_an_empty_export_warns(path, tmp_path, capsys):
    for words, says in [([], "spmdcache run SCRIPT"), (["--function", "none"], "no entry matches")]:
        assert main(["cache", "export", str(tmp_path / "warm.spmd"), *words]) == 0
        assert re.search(f"warning: .*warm.spmd is empty: .*{says}", capsys.readouterr().err)
        store(path, entry(1))
    assert main(["cache", "export", str(tmp_path / "warm.spmd")]) == 0
    assert capsys.readouterr().err == ""


class Kernel:
    loaded = 0

    def __init__(self, code):
        self.code = code

    def __setstate__(self, state):
        Kernel.loaded += 1
        vars(self).update(state)


def test_show_prints_an_entrys_parts_inputs_and_source(path, cache, tmp_path):
    (template := tmp_path / "body.txt").write_text("return")
    name = str(template)

    @spmdcache.cached(canonical=False)
    def source(n):
        with open(name) as file:
            return f"int number(void)\n{{\n  {file.read()} {n}; /* \x1b[2J */\n}}\n"

    def key_of(function):
        (row,) = cache("list", "--json", "--function", function)["entries"]
        return row["key"]

    with isolated():
        spmdcache.compile_c(text := source(41))
    key = key_of("*source")
    shown = cache("show", key[:9].upper())
    assert "\n  argument n: 41\n" in shown
    assert re.search(r"\ninputs:\n(.*\n)*  file .*body.txt: \w+\n", shown)
    assert shown.endswith("source:\nint number(void)\n{\n  return 41; /* \\x1b[2J */\n}\n")
    assert "return 41" in cache("show", "--json", key_of("compile_c"))["source"]

    cache("export", bundle := tmp_path / "warm.spmd")
    with spmdcache.configure(cache_dir="off", cache_layers=[bundle]):
        assert cache("show", "--json", key)["source"] == text
        assert "SPMD_CACHE_DIR is off" in cache("clear", status=2)

    store(path, stored := entry(1, pickle.dumps([Kernel(text), 0.25])))
    assert (cache("show", "--json", stored.key)["source"], Kernel.loaded) == (text, 0)
    assert "result[1] = 0.25" in cache("show", "--unpickle", stored.key)


def test_show_refuses_what_is_not_one_sound_entry(path, cache):
    entries = [entry(n) for n in range(17)]
    store(path, *entries)
    ((digit, _),) = collections.Counter(each.key[0] for each in entries).most_common(1)
    assert "give more digits" in cache("show", digit, status=2)
    assert "no key in" in cache("show", "0" * 32, status=2)
    assert "is not a key" in cache("show", "../index", status=2)
    file = file_of(path, entries[0])
    file.write_bytes(flipped(file.read_bytes(), -1))
    assert "its checksum is wrong" in cache("show", entries[0].key, status=2)
