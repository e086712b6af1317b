"""Misses on several ranks. Each test runs on every rank of one job."""

import gc
import random
import threading
import traceback

import pytest
from mpi4py import MPI

from spmdcache import (
    GenerationError,
    KeyMismatchError,
    SPMDError,
    UnkeyableError,
    cached,
    configure,
)
from spmdcache.engine import memory
from spmdcache.mpi import channel

pytestmark = pytest.mark.mpi

both_modes = pytest.mark.parametrize("strict", [False, True])


@cached
def square(degree, comm):
    return degree * degree


def test_rank_0_generates_once_for_all(comm):
    ran = []

    @cached
    def kernel(degree, comm):
        ran.append(degree)
        return degree, comm.rank

    assert [kernel(2, comm), kernel(2, comm)] == [(2, 0), (2, 0)]
    assert ran == ([2] if comm.rank == 0 else [])
    assert kernel.cache_info() == (1, 0, 1, 0)
    kernel.cache_clear()
    assert (kernel(2, comm), kernel.cache_info()) == ((2, 0), (0, 1, 0, 0))


def test_a_warm_hit_needs_no_other_rank(comm):
    square(3, comm)
    if comm.rank == 1:
        assert square(3, comm) == 9
    assert square(4, comm) == 16


def test_every_way_to_name_a_communicator(comm):
    class Mesh:
        comm = MPI.COMM_SELF

    def rank(*args, **kwargs):
        return MPI.COMM_WORLD.rank

    own = comm.rank
    assert cached(rank, persist=False)() == 0
    assert cached(rank, persist=False)(Mesh()) == own
    assert cached(rank, persist=False)(comm=MPI.COMM_SELF) == own
    assert cached(rank, persist=False, comm=Mesh())() == own
    assert cached(rank, persist=False, comm=lambda n, mesh: mesh)(1, Mesh()) == own
    explicit = cached(lambda mesh, comm=None: rank(), persist=False)
    assert (explicit(Mesh()), explicit(Mesh(), comm), explicit(Mesh())) == (own, 0, own)


@both_modes
def test_another_argument_on_one_rank_is_an_error_on_all(comm, strict):
    with configure(strict=strict):
        with pytest.raises(KeyMismatchError, match=r"argument degree: 2 on rank.*; 3 on rank 1\n"):
            square(3 if comm.rank == 1 else 2, comm)
        assert square(3, comm) == 9


def test_another_function_on_one_rank_is_an_error_on_all(comm):
    @cached
    def cube(degree, comm):
        return degree**3

    with pytest.raises(KeyMismatchError, match=r"function: square on rank.*; cube on rank 1\n"):
        (cube if comm.rank == 1 else square)(2, comm)
    assert cube(2, comm) == 8


def test_a_captured_rank_is_named_and_can_be_ignored(comm):
    rank = comm.rank

    def chatty():
        return rank * 0

    for generator in (chatty, lambda: chatty()):
        with pytest.raises(KeyMismatchError, match=r"(?s)captured rank: 0 on.*ignore=\['rank'\]"):
            cached(generator, comm=comm)()
        assert cached(generator, comm=comm, ignore=["rank"])() == 0


def test_a_rank_that_another_method_captures_is_named_too(comm):
    rank = comm.rank

    class Compiler:
        def is_root(self):
            return rank == 0

    with pytest.raises(KeyMismatchError, match="captured rank: 0 on rank 0"):
        cached(lambda self: 1, comm=comm)(Compiler())
    assert cached(lambda self: 1, comm=comm, ignore=["rank"])(Compiler()) == 1


def test_a_memo_that_only_rank_0_has_filled_is_no_mismatch(comm):
    memo = {}

    def rule(n):
        return memo.setdefault(n, n + 1)

    first, second = cached(lambda: rule(1), comm=comm), cached(lambda: rule(2), comm=comm)
    apply = cached(lambda fn, n: fn(n), comm=comm)
    assert [first(), second(), apply(rule, 3), apply(rule, 3)] == [2, 3, 4, 4]
    assert apply.cache_info().hits == 1


def test_settings_are_checked_with_the_key(comm):
    with configure(strict=comm.rank == 1), pytest.raises(KeyMismatchError, match="setting strict"):
        square(2, comm)
    with pytest.raises(KeyMismatchError, match="setting strict"):
        cached(lambda: 1, comm=comm, strict=comm.rank == 0)()


@pytest.mark.parametrize("error", [ValueError("bad form"), SystemExit(3), KeyboardInterrupt()])
def test_an_exception_reaches_every_rank_and_is_not_cached(comm, error):
    pending = [error]

    @cached(ignore=["pending"])
    def fails_once(comm):
        if pending:
            raise pending.pop()
        return "fine"

    with pytest.raises(type(error)) as caught:
        fails_once(comm)
    assert caught.value.args == error.args
    assert "raise pending.pop()" in "".join(traceback.format_exception(caught.value))
    assert fails_once(comm) == "fine"


class Refuses:
    """Unpickles on every rank but 1."""

    def __reduce__(self):
        return eval, ("1 / (__import__('mpi4py').MPI.COMM_WORLD.rank - 1)",)


def raise_locked():
    raise ValueError(threading.Lock())


@both_modes
@pytest.mark.parametrize(
    ("generator", "message"),
    [
        (lambda: threading.Lock(), "does not pickle"),
        (lambda: lambda: 1, "does not pickle"),
        (raise_locked, "ValueError.*does not pickle"),
        (lambda: Refuses(), "cannot be unpickled"),
    ],
)
def test_what_cannot_travel_is_a_generation_error(comm, cache, strict, generator, message):
    with pytest.raises(GenerationError, match=message):
        cached(generator, comm=comm, strict=strict)()
    assert [path for path in cache.rglob("*") if path.is_file()] == []
    assert square(2, comm) == 4


def test_a_key_that_fails_on_one_rank_fails_on_all(comm):
    with pytest.raises(UnkeyableError, match=r"(?s)argument degree.*raised on rank 1 "):
        square(threading.Lock() if comm.rank == 1 else 2, comm)
    with pytest.raises(ZeroDivisionError):
        cached(lambda: 1, comm=comm, key=lambda: 0 * (1 // (comm.rank - 1)))()
    assert square(2, comm) == 4


@both_modes
def test_an_ensemble_has_no_cross_talk(comm, strict):
    colour = comm.rank % 2
    member = comm.Split(colour)
    degrees = [1, 2, 3] if colour else [3, 4, 1, 5]
    with configure(strict=strict):
        assert [square(degree, member) for degree in degrees] == [n * n for n in degrees]
        assert [square(degree, comm) for degree in (2, 3, 4)] == [4, 9, 16]
    member.Free()


def test_a_pending_wildcard_receive_gets_nothing_of_ours(comm):
    inbox = bytearray(4)
    request = comm.Irecv(inbox, MPI.ANY_SOURCE, MPI.ANY_TAG)
    assert square.map(range(9), [comm] * 9)[-1] == 64
    with configure(strict="warn"), pytest.warns(UserWarning, match="different"):
        cached(lambda: comm.rank, comm=comm)()
    assert not request.Test()
    comm.Send(b"mine", comm.rank)
    request.Wait()
    assert inbox == b"mine"


def test_eviction_is_the_same_whatever_each_rank_hits(comm, monkeypatch):
    monkeypatch.setattr(memory, "CAPACITY", 120_000_000)
    big = cached(lambda n: bytes([n]) * 50_000_000, comm=comm, persist=False)
    rng = random.Random(comm.rank)
    for n in range(4):
        assert big(n)[-1] == n
        for recent in rng.choices(range(max(n - 1, 0), n + 1), k=comm.rank + 1):
            assert big(recent)[0] == recent
        if rng.random() < 0.5:
            gc.collect()
    assert (big(1)[0], big.cache_info().misses) == (1, 5)


def test_a_result_larger_than_one_message_arrives(comm, monkeypatch):
    monkeypatch.setattr(channel, "CHUNK", 1000)
    assert cached(lambda: list(range(5000)), comm=comm)() == list(range(5000))


@both_modes
def test_calls_inside_a_generator_are_local(comm, strict):
    @cached
    def total(n, comm):
        return square(n, comm) + total(n - 1, comm) if n else 0

    with configure(strict=strict):
        assert total(3, comm) == 14
        assert [square(3, comm), total(2, comm), total(4, comm)] == [9, 5, 30]


def test_generate_all_runs_a_generator_that_communicates(comm):
    def largest(comm):
        return comm.allreduce(comm.rank, MPI.MAX), comm.rank

    for options, disk_hits in [({}, 0), ({"key": lambda comm: "mesh"}, 1)]:
        function = cached(largest, generate="all", **options)
        assert function(comm) == (comm.size - 1, 0)
        function.cache_clear()
        assert (function(comm), function.cache_info().disk_hits) == ((comm.size - 1, 0), disk_hits)
    assert function(MPI.COMM_SELF) == (0, 0)


@both_modes
def test_generate_all_nests_only_in_its_own_kind(comm, strict):
    count = cached(lambda: comm.allreduce(1), comm=comm, generate="all")

    def outer(failing):
        if comm.rank == failing:
            raise LookupError("before the inner call")
        return count() + square(2, comm)

    with configure(strict=strict):
        with pytest.raises(SPMDError, match="inside a generator that runs on one rank"):
            cached(outer, comm=comm)(None)
        with pytest.raises(LookupError, match="before the inner call"):
            cached(outer, comm=comm, generate="all")(1)
        assert cached(outer, comm=comm, generate="all")(None) == comm.size + 4


def test_threads_with_their_own_communicators(comm):
    comms, results = [comm.Dup(), comm.Dup()], {}

    def work(index):
        results[index] = [square(10 * index + n, comms[index]) for n in range(10)]

    threads = [threading.Thread(target=work, args=(index,)) for index in range(2)]
    for thread in threads[:: 1 if comm.rank else -1]:
        thread.start()
    for thread in threads:
        thread.join()
    assert results[0] + results[1] == [n * n for n in range(20)]
    for each in comms:
        each.Free()


def test_unusable_communicators_are_named(comm):
    freed, half = comm.Dup(), comm.Split(comm.rank % 2)
    square(2, freed)
    freed.Free()
    inter = half.Create_intercomm(0, comm, 1 - comm.rank % 2)
    cases = [(MPI.COMM_NULL, "null"), (freed, "freed"), (inter, "inter-comm"), (3, "not a comm")]
    for bad, message in cases:
        with pytest.raises(SPMDError, match=message):
            square(2, bad)
    inter.Free()
    half.Free()
