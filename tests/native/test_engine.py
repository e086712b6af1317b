"""A build is served as a generator is: the same collectives, journal, log and memory tier."""

import json

from spmdcache import compile_c
from spmdcache.engine import memory

JOB = """
from mpi4py import MPI
import spmdcache
from support.jobs import report

calls = []

def counted(name):
    def method(self, *arguments):
        calls.append(name)
        return getattr(MPI.Intracomm, name)(self, *arguments)
    return method

names = ["Iallreduce", "Iallgather", "Ibarrier", "Ibcast", "Bcast"]
comm = type("Counting", (MPI.Intracomm,), {n: counted(n) for n in names})(MPI.COMM_WORLD)

@spmdcache.cached
def generator(n, comm):
    return n

def build(n, comm):
    return spmdcache.compile_c(f"int f(void) {{ return {n}; }}", comm=comm).f()

def count(function, n):
    calls.clear()
    assert function(n, comm) == n
    return len(calls)

generator(0, comm)
counts = {}
for function in generator, build:
    counts[function.__name__] = [count(function, 1), count(function, 1)]
    with spmdcache.configure(strict=True):
        count(function, 1)
        counts[function.__name__].append(count(function, 1))
report(counts)
"""


def test_collectives_journal_and_summary_are_a_generators(launch):
    def outcomes(run, rank):
        lines = (launch.folder / run / f"rank-{rank}.1.jsonl").read_text().splitlines()
        calls = map(json.loads, lines)
        return [call["outcome"] for call in calls if call.get("function") == "compile_c"]

    for run, first, summary in [
        ("cold", ["generated", "received"], "0 from disk, 1 generated"),
        ("warm", ["disk", "disk"], "1 from disk, 0 generated"),
    ]:
        job = launch(JOB, env={"SPMD_JOURNAL": run, "SPMD_LOG": "info"})
        assert job.reports == [{"generator": [5, 0, 1], "build": [5, 0, 1]}] * 2
        assert [outcomes(run, rank) for rank in (0, 1)] == [[one] + ["hit"] * 3 for one in first]
        assert job.stderr.endswith(f"summary: compile_c: 3 hits, {summary}, 0 repaired\n")


def test_libraries_count_towards_the_memory_tiers_cap(new_job, cc, monkeypatch):
    from spmdcache.engine.context import context_of

    monkeypatch.setattr(memory, "CAPACITY", 250_000)
    comm, source = new_job(), "const char table[100000] = {%d}; int f(void) { return *table; }"
    assert [compile_c(source % n, comm=comm).f() for n in (1, 2, 3, 1)] == [1, 2, 3, 1]
    assert len(context_of(comm, "").memory._sizes) == 2
    assert cc.builds == 3
