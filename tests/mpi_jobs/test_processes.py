"""Whole jobs with signals, forks, thread levels and pools of workers."""

import textwrap

import pytest

PRELUDE = """
import os, signal, sys, threading, time, spmdcache
from mpi4py import MPI
from support.jobs import report

world = MPI.COMM_WORLD
SEVEN = "int seven(void) { return 7; }"

@spmdcache.cached
def square(n, comm=None):
    return n * n

@spmdcache.cached(generate="all")
def total(n, comm=world):
    return comm.allreduce(n)

@spmdcache.cached(persist=False)
def slow(seconds, tag=None):
    time.sleep(seconds)
    return seconds

def outcome(call, *args):
    try:
        return call(*args)
    except BaseException as error:
        return f"{type(error).__name__}: {error}"

class Stop(Exception):
    def __init__(self, number, frame):
        super().__init__("stop")

def stop(number, frame):
    raise Stop(number, frame)
"""


def program(body):
    return PRELUDE + textwrap.dedent(body)


def test_a_signal_in_a_miss_is_raised_on_all_ranks_and_the_job_goes_on(launch):
    compiler = launch.folder / "slow-cc"
    compiler.write_text('#!/bin/sh\ncase "$*" in *-DSLOW*) sleep 1;; esac\nexec cc "$@"\n')
    compiler.chmod(0o755)
    script = program("""
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        strict = spmdcache.cached(slow.__wrapped__, strict=True)
        together = spmdcache.cached(slow.__wrapped__, generate="all")
        nested = spmdcache.cached(lambda tag: slow(0.6, tag), persist=False)
        calls = [
            lambda tag: slow(0.6, tag),
            lambda tag: slow.map([0.6, 0.01], [tag] * 2),
            lambda tag: strict(0.6, tag),
            lambda tag: together(0.6, tag),
            nested,
            lambda tag: spmdcache.compile_c(SEVEN, flags=["-DSLOW", f"-DTAG={len(tag)}{tag[0]}"]),
        ]
        for call in calls[:-1]:
            call("first")
        spmdcache.compile_c(SEVEN)
        seen = []
        for call in calls:
            for ranks in ([0], [1], [0, 1]):
                world.Barrier()
                if world.rank in ranks:
                    signal.setitimer(signal.ITIMER_REAL, 0.3)
                seen.append(outcome(call, ranks))
        report([seen, square(3), signal.getsignal(signal.SIGALRM) is signal.default_int_handler])
    """)
    reports = launch(script, env={"CC": compiler}).reports
    assert reports == [[["KeyboardInterrupt: "] * 18, 9, True]] * 2


def test_a_signal_at_any_line_of_a_miss_leaves_the_ranks_in_step(launch):
    script = program("""
        from spmdcache.mpi import signals
        signal.signal(signal.SIGUSR1, stop)
        square(0)

        def strike_at(line):
            def trace(frame, event, argument):
                nonlocal line
                if signals._armed and event == "line":
                    line -= 1
                    if line == 0:
                        struck.append(signal.getsignal(signal.SIGUSR1) is not stop)
                        if struck[-1]:
                            signal.raise_signal(signal.SIGUSR1)
                return trace
            sys.settrace(trace)

        stops = 0
        for culprit in (0, 1):
            for line in range(1, 100_000, 23):
                struck = []
                square.cache_clear()
                if world.rank == culprit:
                    strike_at(line)
                seen = outcome(square, line % 2 * line)
                sys.settrace(None)
                assert seen == "Stop: stop" or (seen == (line % 2 * line) ** 2 and not any(struck))
                stops += seen == "Stop: stop"
                if not world.bcast(struck, culprit):
                    break
        report([stops > 20, square(5)])
    """)
    assert launch(script, env={"SPMD_TIMEOUT": 20}).reports == [[True, 25]] * 2


def test_a_handler_may_write_a_checkpoint_itself(launch):
    script = program("""
        sums = []
        signal.signal(signal.SIGALRM, lambda *_: sums.append(world.allreduce(1)))
        slow(0)
        world.Barrier()
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        report([slow(1), sums])
    """)
    assert launch(script).reports == [[1, [2]]] * 2


def test_an_interrupted_rank_does_not_wait_for_one_that_never_made_the_call(launch):
    script = program("""
        square(1)
        signal.signal(signal.SIGALRM, stop)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        seen = outcome(square if world.rank else time.sleep, 50)
        report(world.allgather(seen))
        world.Barrier()
    """)
    assert launch(script, check=False, timeout=40).reports == [["Stop: stop"] * 2] * 2


def test_an_interrupted_rank_ends_the_job_at_the_deadline(launch):
    script = program("""
        slow(0)
        signal.signal(signal.SIGALRM, stop)
        spmdcache.configure(timeout=1)
        signal.setitimer(signal.ITIMER_REAL, 0.5 * world.rank)
        outcome(slow, 100)
        world.Barrier()
    """)
    job = launch(script, check=False, timeout=40)
    assert job.returncode != 0
    assert "was interrupted by Stop, and the other ranks have not left" in job.stderr


def test_a_long_generation_says_where_it_is_even_if_c_code_holds_the_gil(launch):
    script = program("""
        import ctypes
        from spmdcache.mpi import waits
        waits.WARN_AFTER = 0.5

        def stuck_in_c():
            ctypes.PyDLL(None).sleep(2)

        slow(0.9)
        spmdcache.cached(lambda: stuck_in_c())()
    """)
    stderr = launch(script).stderr
    assert "slow: still generating on rank 0" in stderr
    assert "    time.sleep(seconds)" in stderr
    assert " in stuck_in_c" in stderr


@pytest.mark.parametrize("strict", [0, 1])
def test_forked_workers_are_served_without_the_other_ranks(launch, strict):
    script = program("""
        import multiprocessing
        from spmdcache.engine.context import all_contexts

        def task(n):
            spmdcache.record("in a worker", n)
            return sum(square.map([n, 1])) + square(0) + spmdcache.compile_c(SEVEN).seven()

        def others(_):
            careless = spmdcache.cached(lambda: world.allreduce(1))
            return [total(1), outcome(total, 2), outcome(careless), total(3, MPI.COMM_SELF)]

        def in_a_pool(task, items):
            with multiprocessing.get_context("fork").Pool(2) as pool:
                return pool.map(task, items)

        def hold_locks():
            with all_contexts()[0].lock, all_contexts()[0].memory._lock:
                held.set()
                done.wait()

        first = in_a_pool(task, [world.rank])
        square(0), total(1)
        held, done = threading.Event(), threading.Event()
        threading.Thread(target=hold_locks).start()
        held.wait()
        second = in_a_pool(task, range(2, 4 + world.rank))
        [rest] = in_a_pool(others, [0])
        done.set()
        inside = spmdcache.cached(lambda: in_a_pool(task, [5, 6]), ignore=["task"])()
        report([first, second, inside, square(2), rest])
    """)
    env = {"SPMD_STRICT": strict, "SPMD_JOURNAL": launch.folder / "journal"}
    for rank, (*values, rest) in enumerate(launch(script, env=env, timeout=60).reports):
        assert values == [[8 + rank], [12, 17, 24][: 2 + rank], [33, 44], 4]
        assert rest[::3] == [2, 3]
        assert 'generate="all", but was called in a worker process' in rest[1]
        assert "the collective allreduce is called at" in rest[2]
    journals = [file.read_text() for file in (launch.folder / "journal").glob("*.jsonl")]
    assert [text.count('"type": "call"') for text in journals] == [4, 4]
    assert not any("in a worker" in text for text in journals)


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_spawned_worker_does_not_start_mpi(launch, method):
    script = f"""
        import multiprocessing, sys, spmdcache
        from support.jobs import report

        @spmdcache.cached
        def square(n):
            return n * n

        def task(n):
            return square(n), "mpi4py.MPI" in sys.modules

        square(1)  # the worker comes here too, as it imports the script
        if __name__ == "__main__":
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                report(pool.apply(task, [3]))
    """
    assert launch(script).reports == [[9, False]] * 2


def test_an_edit_to_code_that_ran_in_a_fork_server_is_seen(launch):
    script = """
        import multiprocessing, plugin, spmdcache
        from support.jobs import report

        @spmdcache.cached
        def generate(expression):
            with multiprocessing.get_context("forkserver").Pool(1) as pool:
                return pool.apply(eval, [expression])

        if __name__ == "__main__":
            report(generate("__import__('plugin').size()"))
    """
    for size in (1, 20):
        (launch.folder / "plugin.py").write_text(f"def size(): return {size}")
        assert launch(script, 1).reports == [size]


@pytest.mark.parametrize("level", ["funneled", "serialized"])
def test_threads_below_thread_multiple(launch, level):
    script = f"import mpi4py; mpi4py.rc.thread_level = {level!r}" + program("""
        from concurrent.futures import ThreadPoolExecutor
        used, fresh, alone = world.Dup(), world.Dup(), world.Split(world.rank)
        square(1, used)
        strict = spmdcache.cached(square.__wrapped__, strict=True)
        strict(1, used)
        calls = [(square, 2, used), (square, 2, fresh), (strict, 1, used), (square, 1, used)]
        calls += [(square, n, comm) for n in range(20) for comm in (alone, MPI.COMM_SELF)]
        with ThreadPoolExecutor(4) as pool:
            seen = list(pool.map(lambda call: outcome(*call), calls))
            inside = spmdcache.cached(lambda: list(pool.map(square, [6, 7])), ignore=["pool"])()
        report([seen, inside, square(2, used), square(2, fresh)])
    """)
    for seen, *later in launch(script).reports:
        for error in seen[:3]:
            assert error.startswith("SPMDError: ")
            assert f"THREAD_{level.upper()}" in error
        assert seen[3:] == [1] + [n * n for n in range(20) for _ in range(2)]
        assert later == [[36, 49], 4, 4]


def test_one_thread_at_a_time_under_thread_serialized(launch):
    script = "import mpi4py; mpi4py.rc.thread_level = 'serialized'" + program("""
        import threading
        from concurrent.futures import ThreadPoolExecutor
        own = spmdcache.cached(lambda n, comm: n + comm.rank)
        seen = []
        thread = threading.Thread(target=lambda: seen.append(own(1, world)))
        thread.start()
        thread.join()
        with ThreadPoolExecutor(3) as pool:
            seen += [pool.submit(own, n, world).result() for n in (2, 3, 1)]
        report(seen)
    """)
    assert launch(script).reports == [[1, 2, 3, 1]] * 2


TASKS = """
    from mpi4py.futures import MPICommExecutor, MPIPoolExecutor

    def task(n):
        return square(n) + square(1, world) + spmdcache.compile_c(SEVEN).seven()
"""


def test_the_workers_of_mpi4py_futures_make_their_own_calls(launch):
    launch.folder.joinpath("pool.py").write_text(
        program(f"""{TASKS}
    square(2)
    if __name__ == "__main__":
        with MPIPoolExecutor() as pool:
            report([task(9), list(pool.map(task, range(4))), outcome(pool.submit(total, 1).result)])
    """)
    )
    own, values, error = launch(["-m", "mpi4py.futures", "pool.py"], 3, timeout=60).reports[0]
    assert (own, values) == (89, [8, 9, 12, 17])
    assert "COMM_SELF" in error


@pytest.mark.parametrize("strict", [0, 1])
def test_calls_are_collective_again_after_an_executors_block(launch, strict):
    script = program(f"""{TASKS}
    square(1), square(0)
    with MPICommExecutor() as pool:
        values = pool and [square(0), task(9), *pool.map(task, range(4))]
    report([values, square.map(range(4)), square(9), total(1)])
    """)
    reports = launch(script, 3, env={"SPMD_STRICT": strict}, timeout=60).reports
    assert reports[0][0] == [0, 89, 8, 9, 12, 17]
    assert [each[1:] for each in reports] == [[[0, 1, 4, 9], 81, 3]] * 3
