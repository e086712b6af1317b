"""Generators that call a collective, or that make cached calls from other threads."""

import contextlib
import functools
import queue
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest
from mpi4py import MPI
from mpi4py.util import pkl5

from spmdcache import SPMDError, cached, compile_c, configure, fingerprint

pytestmark = pytest.mark.mpi

WORLD = MPI.COMM_WORLD
BOUND = WORLD.allreduce
PARTIAL = functools.partial(MPI.Comm.bcast, WORLD)


def swallowed(comm):
    with contextlib.suppress(Exception):
        comm.Barrier()


@cached
def inner(comm):
    return swallowed(comm)


def in_a_thread(comm):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: comm.Barrier())


ACCIDENTS = [
    ("allreduce", lambda comm: comm.allreduce(1)),
    ("bcast", lambda comm: WORLD.bcast("stray")),
    ("Ibarrier", lambda comm: MPI.Comm.Ibarrier(comm)),
    ("Dup", lambda comm: types.SimpleNamespace(comm=comm).comm.Dup()),
    ("Split", lambda comm: comm.Split(0)),
    ("Create_group", lambda comm: comm.Create_group(comm.group)),
    ("Allocate", lambda comm: MPI.Win.Allocate(8, comm=comm)),
    ("Open", lambda comm: MPI.File.Open(comm, "absent")),
    (r"\w+", lambda comm: pkl5.Intracomm(comm).bcast(1)),
    ("Barrier", swallowed),
    ("Barrier", lambda comm: inner(comm)),
    ("Barrier", in_a_thread),
]
if sys.version_info >= (3, 12):
    ACCIDENTS += [("allreduce", lambda comm: BOUND(1)), ("bcast", lambda comm: PARTIAL(1))]


@cached(ignore=["ACCIDENTS"])
def careless(index, n, comm):
    return ACCIDENTS[index][1](comm)


def test_a_collective_is_refused_before_it_is_posted(comm, cache):
    for index, (name, _) in enumerate(ACCIDENTS):
        message = rf'(?s)collective {name} is called at .*test_accidents.py:\d+,.*generate="all"'
        with pytest.raises(SPMDError, match=message):
            careless(index, 0, comm)
        with pytest.raises(SPMDError, match=message):
            careless.map([index] * 5, range(5), [comm] * 5)
        assert WORLD.bcast(index if WORLD.rank == 0 else None) == index
    assert [path for path in cache.rglob("*") if path.is_file()] == []


def test_what_needs_no_waiting_rank_is_allowed(comm):
    alone, barrier = comm.Split(comm.rank), MPI.Comm.Barrier
    kept = []

    @cached(ignore=["alone", "kept"])
    def careful(comm):
        kept.extend([comm, comm.allreduce, fingerprint([MPI.Comm.Barrier, comm.bcast])])
        own = comm.Create_group(comm.group.Incl([comm.rank]))
        own.Free()
        return comm.rank, alone.allreduce(1), MPI.COMM_SELF.bcast(2), type(comm) is MPI.Intracomm

    assert careful(comm) == (0, 1, 2, True)
    assert MPI.Comm.Barrier is barrier
    if comm.rank == 0:
        assert kept[0] is comm
        assert kept[2] == fingerprint([barrier, comm.bcast])
    assert (kept[1] if kept else comm.allreduce)(1) == comm.size
    assert cached(lambda: WORLD.allreduce(1), comm=alone, persist=False)() == WORLD.size
    alone.Free()


def test_where_all_ranks_generate_a_collective_works_unless_some_skip_it(comm, caplog):
    total = cached(lambda comm: comm.allreduce(1), persist=False)
    lonely = cached(lambda comm: comm.rank or comm.allreduce(1), persist=False)
    assert cached(lambda comm: total(comm), generate="all")(comm) == comm.size
    with configure(strict=True):
        assert total(comm) == comm.size
        with pytest.raises(SPMDError, match=r'(?s)not on all ranks.*generate="all"'):
            lonely(comm)
        assert cached(lambda comm: 1)(comm) == 1
    assert ('generate="all"' in caplog.text) == (comm.rank == 0)


def test_another_tool_may_have_the_monitoring_id(comm):
    tools = getattr(sys, "monitoring", None)
    if tools:
        tools.use_tool_id(3, "another")
    with pytest.raises(SPMDError, match="allreduce"):
        careless(0, 0, comm)
    if tools:
        assert tools.get_tool(3) == "another"
        tools.free_tool_id(3)


@cached
def square(n, comm=None):
    return n * n


def started(task):
    results = []
    thread = threading.Thread(target=lambda: results.append(task()))
    thread.start()
    thread.join()
    return results[0]


@pytest.mark.parametrize("strict", [False, True])
def test_threads_that_work_for_a_generator_are_served_locally(comm, strict):
    tasks, answers = queue.Queue(), queue.Queue()
    reader = threading.Thread(target=lambda: [answers.put(task()) for task in iter(tasks.get, 0)])
    reader.start()
    with ThreadPoolExecutor(1) as old, ThreadPoolExecutor(1) as lazy, ThreadPool(1) as classic:
        old.submit(int).result()
        ways = [
            started,
            lambda task: started(lambda: started(task)),
            lambda task: old.submit(task).result(),
            lambda task: lazy.submit(task).result(),
            classic.apply,
            lambda task: (tasks.put(task), answers.get())[1],
        ]

        @cached(ignore=["ways"])
        def outer(way, n, comm):
            source = "int seven(void) { return 7; }"
            return ways[way](lambda: square(n, comm) + compile_c(source, comm=comm).seven())

        with configure(strict=strict, timeout=20):
            for way in range(len(ways)):
                assert outer(way, way, comm) == way * way + 7
                assert outer.map([way] * 2, [10, 20], [comm] * 2) == [107, 407]
            # The pool's thread was started by a generator, but now works for the program.
            assert lazy.submit(cached(lambda: WORLD.rank, comm=comm, strict=False)).result() == 0
    tasks.put(0)
    reader.join()
