"""A host plans its work when a step must generate, and errors of that work wait for their calls."""

import contextlib
import signal

import pytest
from mpi4py import MPI

import spmdcache
from spmdcache import host
from spmdcache.native import background

pytestmark = pytest.mark.usefixtures("cache")


def planned_step(plans):
    @contextlib.contextmanager
    def around(comm, n):
        plans.append(n)
        square(comm, n + 1)
        yield

    square = host.step(lambda comm, n: n * n, name="toy.square", identity=1, around_miss=around)
    return square


def test_only_a_call_that_must_generate_is_planned_and_not_in_strict_mode():
    square, comm = planned_step(plans := []), MPI.COMM_SELF
    assert [square(comm, n) for n in (3, 3, 4)] == [9, 9, 16]
    square.cache_clear()
    assert (square(comm, 3), square.cache_info().disk_hits) == (9, 1)
    with spmdcache.configure(strict=True):
        assert square(comm, 7) == 49
    assert plans == [3]


@pytest.mark.mpi(min_size=2)
def test_tentative_work_that_fails_on_one_rank_gives_none_on_all():
    comm = MPI.COMM_WORLD
    assert host.tentatively(comm, "toy", lambda: 1 / (comm.rank - 1)) is None
    assert host.tentatively(comm, "toy", lambda: comm.rank) == comm.rank


def test_a_signal_in_tentative_work_is_not_taken_for_its_failure():
    def handler(*args):
        raise TimeoutError("out of time")

    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(TimeoutError, match="out of time"):
            host.tentatively(MPI.COMM_SELF, "toy", lambda: signal.raise_signal(signal.SIGUSR1))
    finally:
        signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize(
    ("variables", "spare"),
    [
        ({}, 4),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "8"}, 0),
        ({"MPI_LOCALNRANKS": "3"}, 1),
        ({"SLURM_STEP_NUM_TASKS": "64", "SLURM_CPUS_PER_TASK": "3"}, 2),
        ({"SLURM_CPUS_PER_TASK": "8", "MPI_LOCALNRANKS": "8"}, 0),
    ],
)
def test_ranks_share_the_eight_cores_that_they_may_run_on(monkeypatch, variables, spare):
    monkeypatch.setattr(background.os, "sched_getaffinity", lambda pid: set(range(8)))
    monkeypatch.setattr(background.os, "environ", variables)
    monkeypatch.setattr(background, "_quota", lambda: None)
    assert background.spare_cores.__wrapped__() == spare
