"""`map`. Each test runs on every rank of one job."""

import itertools
import time

import pytest

from spmdcache import CacheMissError, CodeMismatchError, KeyMismatchError, cached, configure

pytestmark = pytest.mark.mpi


def test_each_miss_is_generated_once_and_every_rank_works(comm):
    ran = []

    @cached
    def power(base, exponent, comm):
        ran.append(base)
        return base**exponent

    power(5, 2, comm)
    bases = [*range(12), 3]
    results = power.map(bases, itertools.repeat(2), itertools.repeat(comm))
    assert results == [base**2 for base in bases]
    shares = comm.allgather(ran)
    assert all(shares)
    assert sorted(itertools.chain(*shares)) == list(range(12))
    assert power.cache_info() == (2, 0, 12, 0)
    power.cache_clear()
    assert (power(11, 2, comm), power.cache_info().disk_hits) == (121, 1)


@pytest.mark.parametrize("slow", [0, 1])
def test_other_ranks_take_the_work_while_one_is_busy(comm, tmp_path, slow):
    last_done = comm.bcast(tmp_path) / "done"

    @cached(comm=comm)
    def worker(n):
        if n == 15:
            last_done.touch()
        for _ in range(2000 if n == slow else 0):
            if not last_done.exists():
                time.sleep(0.01)
        return comm.rank

    workers = worker.map(range(16))
    assert workers.count(workers[slow]) == 1


def test_a_failure_reaches_all_and_the_rest_is_kept(comm):
    inverse = cached(lambda n: 1 / n, comm=comm)
    with pytest.raises(ZeroDivisionError):
        inverse.map([1, 0, 2, 4])
    with configure(frozen=True):
        inverse.cache_clear()
        assert inverse.map([1, 2, 4]) == [1, 0.5, 0.25]
        with pytest.raises(CacheMissError):
            inverse.map([1, 8])


def test_lists_that_differ_are_an_error_on_all(comm):
    double = cached(lambda n: 2 * n, comm=comm)
    with pytest.raises(KeyMismatchError, match=r"call 1: <lambda>\(n=2\) on rank 0; .*n=3"):
        double.map([1, 3] if comm.rank else [1, 2])
    with pytest.raises(KeyMismatchError, match="call 1"):
        double.map([1] if comm.rank else [1, 2])
    assert (double.map([]), double.map([1, 2])) == ([], [2, 4])


def test_a_counter_that_generations_advance_is_no_disagreement(comm):
    serials, limit = itertools.count(), iter([comm.rank])
    double = cached(lambda n: [next(serials) for _ in range(n)] and 2 * n, comm=comm)
    assert (double.map([1, 2]), double.map([2, 3, 4]), double(5)) == ([2, 4], [4, 6, 8], 10)
    with pytest.raises(KeyMismatchError, match="captured limit"):
        cached(lambda n: n + len(repr(limit)), comm=comm).map([1, 2])


def test_strict_still_compares_every_result(comm):
    shifted = cached(lambda n: n * comm.rank, comm=comm, strict=True)
    assert shifted.map([0, 0]) == [0, 0]
    with pytest.raises(CodeMismatchError):
        shifted.map([0, 1])
