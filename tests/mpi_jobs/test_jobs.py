"""Whole jobs: restarts, deadlines, exits, and variables that differ between ranks."""

import os
import textwrap

import pytest

PRELUDE = """
import time, spmdcache
from mpi4py import MPI
from support.jobs import report

world = MPI.COMM_WORLD
ran = []

@spmdcache.cached
def square(n, comm=None):
    ran.append(n)
    return n * n
"""


def program(body):
    return PRELUDE + textwrap.dedent(body)


@pytest.mark.parametrize(("first", "second"), [(1, 4), (2, 3), (3, 1), (4, 2)])
def test_a_second_job_of_another_size_generates_nothing(launch, first, second):
    script = program("report([square(3), ran])")
    assert launch(script, first).reports == [[9, [3]]] + [[9, []]] * (first - 1)
    assert launch(script, second).reports == [[9, []]] * second


def test_64_ranks(launch):
    script = program("""
        values = square.map(range(70))
        with spmdcache.configure(strict=True):
            values.append(square(70))
        report([values == [n * n for n in range(71)], len(ran)])
    """)
    reports = launch(script, 64, timeout=600).reports
    assert all(right for right, _ in reports)
    assert sum(count for _, count in reports) == 70 + 64


@pytest.mark.parametrize(
    ("before", "callers", "after", "absent"),
    [
        ("", [0], "", "some ranks"),
        ("", [1, 2], "MPI.Finalize()", "some ranks"),
        ("square(1)", [0], "MPI.Finalize()", "ranks 1-2"),
        ("square(1)", [1, 2], "", "rank 0"),
        ("square(1)", [0, 1], "", "rank 2"),
    ],
)
def test_a_rank_that_skips_a_miss_ends_the_job(launch, before, callers, after, absent):
    script = program(f"""
        {before}
        world.Barrier()
        errors = []
        with spmdcache.configure(timeout=2):
            for n in (2, 3) if world.rank in {callers} else ():
                try:
                    square(n)
                except spmdcache.CollectiveTimeoutError as error:
                    errors.append(str(error))
        report(errors)
        {after}
    """)
    job = launch(script, 3, check=False, timeout=60)
    assert job.returncode != 0
    if os.environ.get("TEST_REMOTE") and f"for {absent} to join" in job.stderr:
        return  # MPI kept the callers, so they could not raise: see tests/engine/test_between_nodes
    for first, later in (job.reports[rank] for rank in callers):
        assert first.startswith(f"square(n=2) at {launch.folder / 'job.py'}:")
        assert f"for {absent} to join" in first
        assert "an earlier call" in later


def test_a_hit_on_one_rank_and_a_miss_on_another_end_the_job(launch):
    script = program("square(0); world.Barrier(); square(world.rank)")
    job = launch(script, env={"SPMD_TIMEOUT": 3}, check=False, timeout=60)
    assert job.returncode != 0
    assert "CollectiveTimeoutError: square(n=1)" in job.stderr
    assert "SPMD_STRICT=1" in job.stderr


def test_a_rank_that_comes_after_the_deadline_does_not_wait_for_ever(launch):
    script = program("""
        square(1)
        spmdcache.configure(timeout=1)
        if world.rank == 1:
            world.recv(source=0)
        try:
            square(2)
        except spmdcache.CollectiveTimeoutError:
            report("timed out")
        if world.rank == 0:
            world.send(None, 1)
        world.Barrier()
    """)
    assert launch(script, check=False, timeout=60).reports == ["timed out"] * 2


def test_a_rank_that_fails_while_the_others_are_in_the_generators_collective(launch):
    script = program("""
        @spmdcache.cached(generate="all")
        def total():
            return world.allreduce(1 // world.rank)

        square(1)
        spmdcache.configure(timeout=1)
        total()
    """)
    job = launch(script, check=False, timeout=60)
    assert job.returncode != 0
    assert "ZeroDivisionError" in job.stderr


def test_generating_may_outlast_the_deadline_and_the_others_sleep(launch):
    script = program("""
        from spmdcache.mpi import waits
        waits.WARN_AFTER = 0.7

        @spmdcache.cached
        def slow():
            time.sleep(3.5)
            return "done"

        square(1)
        spmdcache.configure(timeout=2)
        start = time.process_time()
        report([slow(), (time.process_time() - start) / 3.5 < 0.1])
    """)
    job = launch(script, 3)
    assert job.reports == [["done", True]] * 3
    assert job.stderr.count('generate="all"') == 3


def test_a_late_rank_is_warned_of_and_then_served(launch):
    script = program("""
        from spmdcache.mpi import waits
        waits.WARN_AFTER = 0.5
        comm = world.Dup()
        square(1, comm)
        time.sleep(2 * (world.rank == 2))
        report(square(2, comm))
        comm.Free()
    """)
    job = launch(script, 3, env={"SPMD_TIMEOUT": 0})
    assert job.reports == [4] * 3
    assert "for rank 2 to join" in job.stderr


def test_exit_in_a_generator_ends_every_rank_with_its_status(launch):
    job = launch(program("import sys; spmdcache.cached(lambda: sys.exit(7))()"), check=False)
    assert job.returncode == 7


def test_variables_on_some_ranks_only(launch):
    rank_env = {2: {"SPMD_STRICT": "1"}, 1: {"SPMD_CACHE_DIR": launch.folder / "other"}}
    job = launch(program("report([square(3), ran])"), 3, rank_env=rank_env)
    assert job.reports == [[9, [3]]] * 3
    assert launch.cache.exists()
    assert not (launch.folder / "other").exists()


def test_a_bad_variable_on_one_rank_is_an_error_on_all(launch):
    script = program("""
        try:
            square(3)
        except spmdcache.SettingsError as error:
            report(str(error).partition(":")[0])
    """)
    job = launch(script, 3, rank_env={1: {"SPMD_STRICT": "maybe"}})
    assert job.reports == ["SPMD_STRICT='maybe' is not valid"] * 3


def test_communicators_are_not_leaked_or_confused(launch):
    script = program("""
        import gc
        from spmdcache.engine.context import Context

        once = spmdcache.cached(square.__wrapped__, persist=False)
        for _ in range(2500):  # MPICH has room for about 2,000
            comm = world.Dup()
            once(2, comm)
            comm.Free()
        gc.collect()
        report([once.cache_info().misses, sum(type(o) is Context for o in gc.get_objects()) < 3])
    """)
    assert launch(script, timeout=600).reports == [[2500, True]] * 2


def test_an_explicit_finalize_is_clean_and_later_calls_say_so(launch):
    script = program("""
        comms = [world, world.Dup(), world.Split(world.rank), MPI.COMM_SELF]
        errors = [square(2, comm) for comm in comms]
        MPI.Finalize()
        for comm in reversed(comms):
            try:
                square(2, comm)
            except spmdcache.SPMDError as error:
                errors.append(str(error).partition(":")[0])
        report(errors)
    """)
    assert launch(script).reports == [[4] * 4 + ["MPI has been finalized"] * 4] * 2


def test_info_gives_one_line_per_miss_and_a_summary(launch):
    job = launch(program("square(1); square(2); square(2)"), 3, env={"SPMD_LOG": "info"})
    first, second, summary = job.stderr.splitlines()
    assert first.startswith("spmdcache: miss: square(n=1): ")
    assert second.endswith("argument n: 1 -> 2")
    assert summary == "spmdcache: summary: square: 1 hits, 0 from disk, 2 generated, 0 repaired"


def test_map_between_nodes(launch):
    """MPICH then treats each rank as a node."""
    script = program("report([square.map(range(40)), ran])")
    reports = launch(script, 3, env={"MPIR_CVAR_NOLOCAL": 1}).reports
    assert [values for values, _ in reports] == [[n * n for n in range(40)]] * 3
    assert sorted(n for _, ran in reports for n in ran) == list(range(40))


def test_a_rank_that_comes_after_the_deadline_does_not_write_to_freed_memory(launch):
    script = program("""
        import gc
        square(1)
        if world.rank == 0:
            try:
                with spmdcache.configure(timeout=0.2):
                    square(2)
            except spmdcache.CollectiveTimeoutError:
                gc.collect()
            # These take the place of whatever the abandoned call has freed.
            fresh = [bytearray(b"x" * size) for size in range(40, 130) for _ in range(200)]
            world.send(None, 1)
            for _ in range(100):
                world.iprobe()
                time.sleep(0.005)
            report(all(set(each) == set(b"x") for each in fresh))
        else:
            world.recv(source=0)
            square(2)
    """)
    assert launch(script, check=False).reports[0] is True
