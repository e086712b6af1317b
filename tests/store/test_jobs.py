"""The store as jobs meet it: through the decorator, under `mpiexec`."""

import json
import os
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.jobs import Launcher
from support.stores import as_version, contents, flipped, make_read_only

# `before` is what a test adds to the job; it is no part of the generator's key.
JOB = """
import os, resource, shutil, signal
from mpi4py import MPI
import spmdcache
from support.jobs import report
from support.stores import obey_permissions

@spmdcache.cached
def kernel(n):
    return f"kernel {{n}};" * 1000

def calls(*numbers):
    for n in numbers:
        assert kernel(n) == f"kernel {{n}};" * 1000

{before}
calls(*{numbers})
info = kernel.cache_info()
report({{"disk_hits": info.disk_hits, "misses": info.misses}})
"""


def job(*numbers, before=""):
    return JOB.format(numbers=numbers, before=before)


def counts(done):
    return done.reports[0]["disk_hits"], done.reports[0]["misses"]


def warnings(done):
    return [line for line in done.stderr.splitlines() if "spmdcache" in line]


def entry_files(launch):
    return sorted(launch.cache.rglob("*.spmd"))


def command(launch, *words):
    line = [sys.executable, "-m", "spmdcache", "cache", *words, "--json"]
    return json.loads(subprocess.check_output(line, env=launch.environment(), cwd=launch.folder))


def test_damaged_entries_are_replaced_and_a_newer_one_is_left_alone(launch):
    assert counts(launch(job(*range(6)), 1)) == (0, 6)
    empty, truncated, bit_flipped, swapped, newer, sound = entry_files(launch)
    empty.write_bytes(b"")
    truncated.write_bytes(truncated.read_bytes()[:-1])
    bit_flipped.write_bytes(flipped(bit_flipped.read_bytes(), 5000))
    swapped.write_bytes(sound.read_bytes())
    newer.write_bytes(newer_bytes := as_version(newer.read_bytes(), 2))
    assert counts(launch(job(*range(6)))) == (1, 5)
    assert counts(launch(job(*range(6)), 1)) == (5, 1)
    assert newer.read_bytes() == newer_bytes


def test_an_entry_whose_class_no_longer_imports_is_a_miss(launch):
    script = """
        import os, spmdcache
        from support.jobs import report

        @spmdcache.cached
        def kernel():
            return __import__(os.environ["HOME_OF_KERNEL"]).Kernel()

        report([type(kernel()).__module__, kernel.cache_info().misses])
    """
    (launch.folder / "old.py").write_text("class Kernel: pass")
    assert launch(script, 1, env={"HOME_OF_KERNEL": "old"}).reports[0] == ["old", 1]
    (launch.folder / "old.py").rename(launch.folder / "new.py")
    assert launch(script, env={"HOME_OF_KERNEL": "new"}).reports[0] == ["new", 1]
    assert launch(script, 1, env={"HOME_OF_KERNEL": "new"}).reports[0] == ["new", 0]


@pytest.mark.parametrize("byte", [0, random.Random(1).randrange(1, 9000)])
def test_a_job_killed_while_it_writes_does_not_hinder_the_next(launch, byte):
    die_at_byte = f"""
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
if MPI.COMM_WORLD.rank == 0:
    resource.setrlimit(resource.RLIMIT_FSIZE, ({byte}, {byte}))
"""
    killed = launch(job(1, before=die_at_byte), env={"PYTHONDONTWRITEBYTECODE": 1}, check=False)
    # With no byte to spare, it dies on writing its claim.
    (leftover,) = launch.cache.glob("entries/*.tmp" if byte else "entries/*.claim")
    assert killed.returncode != 0 and leftover.stat().st_size == byte
    os.utime(leftover, (0, 0))
    done = launch(job(1))
    assert (counts(done), warnings(done)) == ((0, 1), [])
    assert not [*launch.cache.glob("entries/spmd-*")]


def test_eight_jobs_fill_read_and_prune_one_cache_at_once(launch):
    churn = """
import contextlib, io, random, sys, time
from spmdcache.cli import main

rng, arrivals = random.Random(sys.argv[1]), sys.argv[2]
open(os.path.join(arrivals, sys.argv[1]), "w").close()
while len(os.listdir(arrivals)) < 8:
    time.sleep(0.02)
for _ in range(8):
    calls(*rng.sample(range(40), 15))
    kernel.cache_clear()
    action = rng.choice([["prune", "--size", "100k"], ["verify"], ["clear"]])
    if MPI.COMM_WORLD.rank == 0:
        assert main(["cache", *action]) == 0
"""
    arrivals = launch.folder / "arrivals"
    arrivals.mkdir()

    def one_job(number):
        own = Launcher(launch.folder / str(number))
        own.folder.mkdir()
        env = {"SPMD_CACHE_DIR": launch.cache, "SPMD_CACHE_SIZE": "200k"}
        return own(job(1, before=churn), 1 + number % 2, args=[number, arrivals], env=env)

    with ThreadPoolExecutor(8) as pool:
        assert [warnings(done) for done in pool.map(one_job, range(8))] == [[]] * 8
    assert command(launch, "verify")["damaged"] == []


def test_a_read_only_cache_serves_hits_and_costs_one_warning(launch):
    launch(job(1), 1)
    make_read_only(launch.cache)
    before = contents(launch.cache)
    done = launch(job(1, 2, 3, before="obey_permissions()"))
    (warning,) = warnings(done)
    assert "Permission denied" in warning and str(launch.cache) in warning
    assert (counts(done), contents(launch.cache)) == ((1, 2), before)


def test_a_full_cache_costs_one_warning_and_keeps_no_half_written_file(launch):
    done = launch(job(1, 2, before="resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"))
    assert (counts(done), len(warnings(done)), contents(launch.cache)) == ((0, 2), 1, {})


def test_a_plain_file_for_a_cache_costs_one_warning(launch):
    launch.cache.write_text("mine")
    done = launch(job(1, 2), env={"PYTHONWARNINGS": "error"})
    assert (counts(done), len(warnings(done)), launch.cache.read_text()) == ((0, 2), 1, "mine")


def test_a_cache_deleted_during_the_run_costs_one_warning(launch):
    delete = """
calls(0)
if MPI.COMM_WORLD.rank == 0:
    shutil.rmtree(os.environ["SPMD_CACHE_DIR"])
"""
    done = launch(job(1, 2, before=delete))
    assert (counts(done), len(warnings(done)), len(entry_files(launch))) == ((0, 3), 1, 2)


@pytest.mark.needs("strace")
@pytest.mark.parametrize(("call", "error"), [("%file", "ESTALE"), ("pread64", "EIO")])
def test_a_file_system_that_answers_with_errors_costs_one_warning(launch, call, error):
    launch(job(1, 2), 1)
    failing = ["strace", "-o", os.devnull, "-e", f"inject={call}:error={error}"]
    failing += [f"--trace-path={file}" for file in entry_files(launch)]
    done = launch(job(1, 2), prefix=lambda rank: [] if rank else failing)
    assert (counts(done), len(warnings(done))) == ((0, 2), 1)


def test_a_user_without_a_home_gets_one_warning_and_no_folder_named_tilde(launch):
    unknown_user = "os.getuid = lambda: 2_000_000_123"
    unset = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "SPMD_CACHE_DIR"])
    done = launch(job(1, 2, before=f"del os.environ['HOME']\n{unknown_user}"),
                  env=unset | {"HOME": launch.folder})  # fmt: skip
    (warning,) = warnings(done)
    assert "set SPMD_CACHE_DIR" in warning
    assert not (launch.folder / "~").exists()


def test_the_default_cache_is_in_the_users_cache_folder(launch):
    launch(job(1), 1, env={"SPMD_CACHE_DIR": None, "XDG_CACHE_HOME": launch.folder / "ü 'x'"})
    assert len(list((launch.folder / "ü 'x'/spmdcache").rglob("*.spmd"))) == 1


@pytest.mark.needs("strace")
@pytest.mark.parametrize("private", [False, True], ids=["one folder", "a folder each"])
def test_only_rank_0_touches_a_cache_folder(launch, private):
    def traced(rank):
        return [
            "strace",
            "-f",
            "--seccomp-bpf",
            "-e",
            "trace=%file",
            "-o",
            launch.folder / f"trace{rank}",
        ]

    own = {rank: {"SPMD_CACHE_DIR": f"{launch.cache}{rank}"} for rank in range(3) if private}
    for expected, strict in ((0, 2), 0), ((2, 0), 0), (None, 1):
        done = launch(job(1, 2), 3, prefix=traced, rank_env=own, env={"SPMD_STRICT": strict})
        traces = [(launch.folder / f"trace{rank}").read_text() for rank in range(3)]
        assert [str(launch.cache) in trace for trace in traces] == [True, False, False]
        assert strict or counts(done) == expected


def test_a_frozen_job_runs_from_a_bundle_and_explains_what_is_missing(launch):
    launch(job(1, 2), 1)
    command(launch, "export", "warm.spmd")
    shutil.rmtree(launch.cache)
    missing = """
try:
    kernel(3)
except spmdcache.CacheMissError as error:
    assert "argument n: " in str(error) and " -> 3" in str(error), error
else:
    raise AssertionError("generated")
"""
    env = {"SPMD_CACHE_LAYERS": "warm.spmd", "SPMD_FROZEN": 1, "SPMD_STRICT": 1}
    assert counts(launch(job(1, 2, before=missing), 3, env=env))[0] == 2
    assert not launch.cache.exists()


def test_a_logged_miss_names_the_argument_the_code_or_the_package_that_changed(launch):
    def reasons(script, version, ranks=1):
        metadata = launch.folder / "site/tables-0.dist-info"
        metadata.mkdir(parents=True, exist_ok=True)
        (metadata / "METADATA").write_text(f"Name: tables\nVersion: {version}\n")
        (metadata / "RECORD").write_text("tables.py,,\n")
        (launch.folder / "site/tables.py").write_text(f"__version__ = {version!r}\ndef of(n): ...")
        path = os.pathsep.join([str(launch.folder / "site"), launch.environment()["PYTHONPATH"]])
        env = {"SPMD_LOG": "info", "PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": 1}
        return [
            line for line in launch(script, ranks, env=env).stderr.splitlines() if "stored" in line
        ]

    script = job(1, 2, before="import tables").replace("    return", "    tables.of(n)\n    return")
    first, second = reasons(script, "1.0", ranks=2)
    assert "nothing is stored for" in first and "differs in argument n: 1 -> 2" in second
    for reason in reasons(script, "1.1"):
        assert "differs in package tables: 1.0 -> 1.1" in reason
    for reason in reasons(script.replace("of(n)", "of(-n)"), "1.1"):
        assert "code" in reason.partition("differs in")[2] and "argument" not in reason
