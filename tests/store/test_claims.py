"""Groups that share only a cache folder produce each result once between them."""

import collections
import os
import subprocess
import sys
import textwrap
import time

import pytest
from support.jobs import Launcher

from spmdcache.store import claims
from spmdcache.store.folder import Folder

PRELUDE = """
import ctypes, os, signal, subprocess, sys, time
from mpi4py import MPI
import spmdcache
from spmdcache import cached
from spmdcache.store import claims
from support.jobs import report

world = MPI.COMM_WORLD

def ran(name):
    os.write(os.open("ran", os.O_WRONLY | os.O_CREAT | os.O_APPEND), f"{name}\\n".encode())

def until(name):
    while not os.access(name, os.F_OK):
        time.sleep(0.01)

def step(fn):  # keyed by name, so that it may look at the rank
    return spmdcache.host.step(fn, name=fn.__name__, identity=1)
""".replace("import spmdcache\n", "import spmdcache, spmdcache.host\n")


def program(text):
    return PRELUDE + textwrap.dedent(text)


def counting_compiler(launch):
    compiler = launch.folder / "cc"
    compiler.write_text('#!/bin/sh\ncase "$*" in *-shared*) echo cc >> ran;; esac\nexec cc "$@"\n')
    compiler.chmod(0o755)


def runs(launch):
    return collections.Counter((launch.folder / "ran").read_text().splitlines())


def leftovers(launch):
    return [path.name for path in (launch.cache / "entries").glob("spmd-*")]


def test_members_make_plain_mapped_and_announced_calls_once(launch):
    job = """
    member = world.Split(world.rank // 2)

    @cached
    def kernel(name, comm):
        ran(name)
        time.sleep(0.1)
        return name

    @cached(generate="all", key=lambda comm: comm.size)
    def jointly(comm):
        if comm.rank == 0:
            ran("jointly")
        time.sleep(0.1)
        return comm.allreduce(1)

    @step
    def chain(name, comm):
        kernel(name, comm)

    assert kernel("plain", member) == "plain"
    assert kernel("alone", MPI.COMM_SELF) == "alone"
    assert jointly(member) == 2
    world.Barrier()
    names = [f"mapped {n + world.rank // 2}" for n in range(4)]
    assert kernel.map(names, [member] * 4) == names
    for how in (kernel, chain):
        world.Barrier()
        names = [f"{how.__name__} {n}" for n in range(4)][:: 1 if world.rank < 2 else -1]
        for name in names:
            how.prefetch(name, member)
        assert kernel(f"before {how.__name__}", member)
        assert [kernel(name, member) for name in names] == names
    world.Barrier()
    assert spmdcache.compile_c("int f(void) { return 7; }", comm=member, compiler="./cc").f() == 7
    """
    counting_compiler(launch)
    launch(program(job), 4)
    assert len(runs(launch)) == 3 + 5 + 2 * 5 + 1
    assert [name for name, count in runs(launch).items() if count > 1] == []
    assert leftovers(launch) == []


def test_no_wait_outlasts_what_it_is_for(launch):
    job = """
    alone = MPI.COMM_SELF
    claims.DEAD_AFTER, claims.ANSWER_EVERY = 1.5, 0.1

    def second(function, name):  # rank 1 calls once rank 0 is inside
        world.Barrier()
        if world.rank:
            until(name)
        return function(name, alone)

    def inside(name):
        ran(name)
        open(name, "w").close()

    @step
    def holds_the_gil(name, comm):
        inside(name)
        return ctypes.PyDLL(None).usleep(2_200_000)

    @step
    def fails_once(name, comm):
        inside(name)
        time.sleep(0.2)
        return 1 / world.rank

    @step
    def meets_the_other(name, comm):
        inside(name)
        time.sleep(0.1)
        return world.allreduce(1)

    @step
    def crosswise(n, comm):  # each rank needs what the other has claimed
        if n == world.rank:
            inside(f"crosswise {n}")
            until(f"crosswise {1 - n}")
            crosswise(1 - n, comm)
        return n

    @step
    def beside_the_compiler(name, comm):
        inside(name)
        until("compiling")
        time.sleep(0.3)

    from spmdcache.native import background
    background.spare_cores = lambda: 1
    source = "int f(void) { return 7; }"
    command = spmdcache.host.CompileCommand(("./cc",), (), ("-shared",))
    with spmdcache.host.building_ahead(alone, name="load") as start:
        if world.rank == 0:
            until("beside")
            start(source, command)
            open("compiling", "w").close()
        beside_the_compiler("beside", alone)
    assert spmdcache.host.build(source, command, alone, name="load").f() == 7

    assert second(holds_the_gil, "gil") == 0
    try:
        assert second(fails_once, "fails") == 1
    except ZeroDivisionError:
        assert world.rank == 0
    assert second(meets_the_other, "meets") == 2
    assert crosswise(world.rank, alone) == world.rank
    with spmdcache.configure(strict=True):
        @step
        def compared(name, comm):
            inside(name)
            return claims.any_held()
        assert not second(compared, "strict")

    @step
    def quick(n, rank, comm):
        if n == 200:
            time.sleep(0.01)
        return claims.any_held()

    claimed = [quick(n, world.rank, alone) for n in range(202)]
    assert claimed[0] and not all(claimed) and claimed[201]
    """
    counting_compiler(launch)
    launch(program(job), 2, timeout=60)
    assert runs(launch) == {
        "beside": 1,
        "cc": 1,
        "gil": 1,
        "fails": 2,
        "meets": 2,
        "strict": 2,
        "crosswise 0": 1,
        "crosswise 1": 1,
    }
    assert leftovers(launch) == []


def test_a_stopped_producer_delays_another_job_once(tmp_path):
    launch = Launcher(tmp_path)
    job = """
    @step
    def kernel(n):
        if n < 3 and sys.argv[1] == "stop":
            return kernel(n + 1)
        if sys.argv[1] == "stop":
            print(flush=True)
            os.kill(os.getpid(), signal.SIGSTOP)
        return n

    claims.DEAD_AFTER = 2
    start = time.monotonic()
    assert [kernel(n) for n in range(4)] == [0, 1, 2, 3]
    report(time.monotonic() - start)
    """
    (tmp_path / "stop.py").write_text(program(job))
    command = [sys.executable, "stop.py", "stop"]
    options = {"env": launch.environment(), "cwd": tmp_path, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **options) as producer:
        try:
            producer.stdout.readline()
            assert len(leftovers(launch)) == 4
            for path in (launch.cache / "entries").iterdir():  # its clock is a day ahead
                os.utime(path, (time.time() + 86400,) * 2)
            waited = launch(program(job), 1, args=["go"], timeout=60).reports[0]
        finally:
            producer.kill()
    assert 2 < waited < 4
    assert leftovers(launch) == []


@pytest.mark.parametrize("owner", ["ended", "ancestor", "damaged"])
def test_claims_that_nobody_will_release(tmp_path, monkeypatch, owner):
    with subprocess.Popen(["true"]) as ended:
        pass
    pid = ended.pid if owner == "ended" else os.getppid()
    claim = Folder(tmp_path).claim_for("ab" * 16)
    with open(claim.path, "w") as file:
        file.write("" if owner == "damaged" else f"{'1' * 16} {claims._machine()} {pid}\n")
    naps = []
    monkeypatch.setattr(claims, "_NAMED_WITHIN", 0.05)
    monkeypatch.setattr(claims.time, "sleep", lambda _, nap=time.sleep: naps.append(nap(0.01)))
    claims.wait(claim, 60)
    assert bool(naps) == (owner == "damaged")
    assert os.path.exists(claim.path) == (owner == "ancestor")


def test_upkeep_takes_claims_for_leftovers_and_never_for_entries(tmp_path):
    folder = Folder(tmp_path)
    claim = folder.claim_for("ab" * 16)
    for path in (claim.path, f"{claim.folder}/spmd-{'1' * 16}.knock"):
        open(path, "w").close()
    assert (list(folder.files()), folder.remove_leftovers()) == ([], 0)
    assert folder.remove_leftovers(older_than=-60) == 2
    assert os.listdir(claim.folder) == []
