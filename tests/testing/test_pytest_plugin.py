"""The `spmd_cache` fixture, as a project's own pytest run meets it."""

import sys
import textwrap

import pytest
from support.jobs import run

HEAD = """
import os, time
import pytest, spmdcache
from mpi4py import MPI

WORLD = MPI.COMM_WORLD
RANK = WORLD.rank

@spmdcache.cached
def kernel(n, comm=None):
    return f"kernel {n}"
"""

CONFTEST = """
import os
from support.jobs import report

seen = {}

def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        text = "\\n".join([str(report.longrepr), *(body for _, body in report.sections)])
        seen[report.nodeid.partition("::test_")[2]] = [f"{report.when} {report.outcome}", text]

def pytest_sessionfinish():
    report(seen)
"""


@pytest.fixture
def project(launch):
    """Runs a test file under `mpiexec`. `Job.reports[rank][name]` is [outcome, text]."""

    def run_tests(tests, ranks, *options, **keywords):
        (launch.folder / "pytest.ini").touch()
        (launch.folder / "conftest.py").write_text(CONFTEST)
        (launch.folder / "test_it.py").write_text(HEAD + textwrap.dedent(tests))
        words = [
            "-m",
            "pytest",
            "-q",
            "--color=no",
            "-p",
            "no:cacheprovider",
            "-p",
            "no:hypothesispytest",
        ]
        env = {"PYTEST_DEBUG_TEMPROOT": launch.folder} | keywords.pop("env", {})
        return launch([*words, *options], ranks, check=False, env=env, **keywords)

    return run_tests


def outcomes(job):
    """Each test's outcome, which must be the same on every rank."""
    assert None not in job.reports, job.stdout + job.stderr
    first, *rest = ({name: seen[0] for name, seen in each.items()} for each in job.reports)
    assert rest == [first] * len(rest), job.stdout
    return first


@pytest.mark.parametrize("ranks", [1, 2])
def test_each_test_gets_an_empty_strict_cache_that_the_ranks_share(project, launch, ranks):
    tests = """
        def test_before():
            with spmdcache.configure(frozen=False):
                kernel(1)

        @pytest.mark.mpi
        @pytest.mark.parametrize("again", [0, 1])
        def test_isolated(spmd_cache, again):
            assert not spmd_cache.exists()
            assert kernel(1) == kernel(1) == kernel(2).replace("2", "1")
            assert kernel.cache_info()[:3] == (1, 0, 2)
            assert len(list(spmd_cache.rglob("*.spmd"))) == 2 or RANK
            assert WORLD.allgather(spmd_cache) == [spmd_cache] * WORLD.size

        def test_strict(spmd_cache):
            unstable = spmdcache.cached(lambda: os.urandom(8))
            with pytest.raises(spmdcache.CodeMismatchError) as caught:
                unstable(), unstable.cache_clear(), unstable()
            assert caught.value.dump_dir.is_relative_to(spmd_cache.parent)

        def test_after():
            hits = kernel.cache_info().hits
            assert (kernel(1), kernel.cache_info().hits) == ("kernel 1", hits + 1)
            with pytest.raises(spmdcache.CacheMissError):
                kernel(2)
    """
    job = project(tests, ranks, "--with-mpi", env={"SPMD_FROZEN": 1, "SPMD_STRICT_IGNORE": "*"})
    assert job.returncode == 0, job.stdout
    assert list(outcomes(job).values()) == ["call passed"] * 5
    assert len(list(launch.cache.rglob("*.spmd"))) == 1


def test_a_failure_on_one_rank_is_every_ranks_and_the_run_goes_on(project):
    tests = """
        @pytest.fixture
        def broken():
            assert RANK != 1, "only rank one"

        @pytest.fixture
        def broken_later(spmd_cache):
            yield
            assert RANK != 1, "only rank one"
            kernel(1)

        def test_at_the_end(spmd_cache):
            kernel(1)
            assert RANK != 1, "only rank one"

        @pytest.mark.parametrize("culprit", [0, 2])
        def test_before_a_call(spmd_cache, culprit):
            assert RANK != culprit, "only rank one"
            kernel(1)

        def test_before_a_map(spmd_cache):
            assert RANK != 1, "only rank one"
            kernel.map(range(5))

        def test_while_others_swallow_errors(spmd_cache):
            assert RANK != 1, "only rank one"
            for argument in 1, (n for n in "unkeyable"):
                with pytest.raises(spmdcache.SPMDError):
                    kernel(argument)

        def test_in_an_earlier_fixture(broken, spmd_cache): ...
        def test_in_a_later_fixture(spmd_cache, broken): ...
        def test_in_teardown(broken_later): ...

        def test_next(spmd_cache):
            assert kernel(1) == "kernel 1"
    """
    job = project(tests, 3)
    assert outcomes(job) == {
        "at_the_end": "call failed",
        "before_a_call[0]": "call failed",
        "before_a_call[2]": "call failed",
        "before_a_map": "call failed",
        "while_others_swallow_errors": "call failed",
        "in_an_earlier_fixture": "setup failed",
        "in_a_later_fixture": "setup failed",
        "in_teardown": "teardown failed",
        "next": "call passed",
    }
    for seen in job.reports:
        assert [name for name in seen if "only rank one" not in seen[name][1]] == ["next"]
        assert "KeyMismatchError" not in seen["before_a_map"][1]
    assert job.returncode == 1 and "abort" not in job.stderr


def test_a_call_that_one_rank_leaves_out_fails_and_skips_and_xfails_are_shared(project):
    tests = """
        def test_left_out(spmd_cache):
            if RANK == 0:
                kernel(1)

        @pytest.fixture
        def picky():
            if RANK == 1:
                pytest.skip("not here")

        def test_skipped_after(spmd_cache, picky):
            kernel(1)

        @pytest.mark.skipif(RANK == 1, reason="not here")
        def test_skipped_before(spmd_cache):
            kernel(1)

        @pytest.mark.xfail(strict=True)
        def test_expected(spmd_cache):
            assert RANK == 0
    """
    assert outcomes(project(tests, 2)) == {
        "left_out": "call failed",
        "skipped_after": "setup skipped",
        "skipped_before": "setup skipped",
        "expected": "call skipped",
    }


def test_ranks_that_wait_on_another_communicator_are_released(project):
    tests = """
        @pytest.mark.parametrize("calls_before", [0, 1])
        def test_split(spmd_cache, calls_before):
            comm = WORLD.Split(RANK // 2)
            for n in range(calls_before):
                kernel(n, comm)
            assert RANK != 1, "only rank one"
            kernel(7, comm)

        def test_next(spmd_cache):
            assert kernel(1) == kernel(1, WORLD.Split(RANK // 2)) == "kernel 1"
    """
    job = project(tests, 3)
    assert list(outcomes(job).values()) == ["call failed", "call failed", "call passed"]
    assert job.returncode != 0 and job.stdout.count("2 failed, 1 passed") == 3


def test_ranks_blocked_in_their_own_mpi_call_end_the_job_with_the_failure_shown(project):
    tests = """
        def test_blocked(spmd_cache):
            assert RANK != 1, "only rank one"
            WORLD.Barrier()
    """
    job = project(tests, 2, "-o", "spmd_patience=0.5")
    assert job.returncode != 0
    assert "only rank one" in job.stderr and "spmd_patience" in job.stderr


def test_a_rank_that_stops_early_ends_the_job(project):
    tests = """
        def test_first(spmd_cache): ...
        def test_without_the_fixture():
            assert RANK == 0
        def test_last(spmd_cache): ...
    """
    job = project(tests, 2, "-x")
    assert job.returncode != 0 and "not running the same test" in job.stderr


def test_an_unrelated_run_loads_neither_mpi_nor_the_library(launch):
    (launch.folder / "test_it.py").write_text(
        """
import sys

def test_it():
    loaded = {name for name in sys.modules if name.startswith(("spmdcache", "mpi4py"))}
    assert loaded == {"spmdcache", "spmdcache.errors", "spmdcache.pytest_plugin"}
"""
    )
    done = run([sys.executable, "-m", "pytest"], env=launch.environment(), cwd=launch.folder)
    assert done.returncode == 0, done.stdout
