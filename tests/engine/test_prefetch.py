"""`prefetch`, and what dealt generators make inside. Each test runs on every rank of one job."""

import collections
import gc
import itertools
import os
import signal
import subprocess
import types
import weakref
from pathlib import Path

import numpy
import pytest

import spmdcache
from spmdcache import CacheMissError, CodeMismatchError, CompileError, cached, configure, host
from spmdcache.engine import context, waiting
from spmdcache.mpi.channel import Channel
from spmdcache.store import Store

pytestmark = pytest.mark.mpi


def everywhere(comm, ran):
    return sorted(itertools.chain(*comm.allgather(ran)))


def announce(function, values):
    for value in values:
        function.prefetch(value)


def returning(n):
    return f"int f(void) {{ return {n}; }}"


@pytest.fixture
def compiles(monkeypatch):
    """This rank's runs of the compiler that build a library."""
    seen, start = [], subprocess.Popen.__init__

    def counted(self, argv, *args, **kwargs):
        seen.extend([1] * ("-shared" in argv and "-o" in argv))
        start(self, argv, *args, **kwargs)

    monkeypatch.setattr(subprocess.Popen, "__init__", counted)
    return seen


@pytest.fixture
def only_root_touches_the_store(comm, monkeypatch):
    touched = []
    for name in ("load", "save") if comm.rank else ():
        monkeypatch.setattr(Store, name, lambda *args, **kwargs: touched.append(args))
    yield
    assert touched == []


@pytest.fixture
def own_folder(comm, tmp_path, monkeypatch):
    """Each rank works in another folder, as on nodes that share no files."""
    (folder := tmp_path / f"node{comm.rank}").mkdir()
    monkeypatch.chdir(folder)


@pytest.mark.usefixtures("only_root_touches_the_store")
@pytest.mark.parametrize("storage", ["disk", "persist=False", "no room"])
def test_announced_calls_are_made_once_and_every_rank_works(comm, storage):
    ran = []

    @cached(comm=comm, persist=storage != "persist=False")
    def square(n):
        ran.append(n)
        return n * n

    with configure(**{"cache_size": 0} if storage == "no room" else {}):
        square(7)
        announce(square, [*range(10), 3])
        assert square(10) == 100
        assert all(comm.allgather(ran))
        assert everywhere(comm, ran) == list(range(11))
        assert [square(n) for n in range(10)] == [n * n for n in range(10)]
    assert everywhere(comm, ran) == list(range(11))
    assert square.cache_info() == (1, 0, 11, 0)
    assert not waiting.results


def test_the_call_that_missed_is_dealt_too_where_rank_0_only_deals(comm, monkeypatch):
    monkeypatch.setattr("spmdcache.mpi.dealing._MEMORY_FOLDER", "/no/such/folder")
    monkeypatch.setattr("spmdcache.mpi.dealing.MOST_BIDDERS", 1)
    ran = []
    square = cached(lambda n: ran.append(n) or n * n, comm=comm)
    announce(square, range(1, 8))
    assert [*map(square, range(8))] == [n * n for n in range(8)]
    assert (everywhere(comm, ran), comm.bcast(ran)) == ([*range(8)], [])


def test_methods_announce_their_instance_and_unused_results_are_stored(comm):
    class Scale:
        def __init__(self, factor):
            self.factor = factor

        @cached(comm=comm)
        def of(self, n, *, plus=0):
            return self.factor * n + plus

    Scale(3).of.prefetch(2, plus=1)
    with pytest.raises(TypeError, match="minus"):
        Scale(3).of.prefetch(2, minus=1)
    assert Scale(5).of(1) == 5
    with configure(frozen=True):
        assert Scale(3).of(2, plus=1) == 7


def test_a_warm_run_neither_keys_nor_hoards_what_it_announces(comm):
    keyed = []
    size = cached(lambda array: len(array), comm=comm, key=lambda a: keyed.append(1) or len(a))
    size("ab")
    size.cache_clear()
    arrays = [numpy.zeros(1) for _ in range(context.MOST_ANNOUNCED + 50)]
    alive = [*map(weakref.ref, arrays)]
    announce(size, arrays)
    del arrays[:], keyed[:]
    assert (size("ab"), size.cache_info().disk_hits, len(keyed)) == (2, 1, 1)
    gc.collect()
    assert sum(each() is not None for each in alive) == context.MOST_ANNOUNCED


def test_a_miss_with_nothing_announced_takes_four_steps(comm, monkeypatch):
    double = cached(lambda n: 2 * n, comm=comm)
    double(0)
    steps, wait = [], Channel._wait
    monkeypatch.setattr(Channel, "_wait", lambda *a, **k: steps.append(1) or wait(*a, **k))
    assert (double(1), len(steps)) == (2, 4)


@pytest.mark.parametrize("lists", [([1, 2], [1, 3]), ([1, 2], []), ([], [1, 2]), ([1], [1, 2])])
def test_lists_that_differ_are_dropped(comm, lists):
    ran = []
    double = cached(lambda n: ran.append(n) or 2 * n, comm=comm)
    announce(double, lists[comm.rank > 0])
    assert (double(0), everywhere(comm, ran)) == (0, [0])
    announce(double, [4, 5])
    assert (double(4), everywhere(comm, ran)) == (8, [0, 4, 5])


def test_a_failure_waits_for_the_call_that_needs_the_result(comm):
    inverse = cached(lambda n: 1 / n, comm=comm)
    announce(inverse, [0, 2, (n for n in ()), "a"])
    assert (inverse(1), inverse(2)) == (1, 0.5)
    inverse.prefetch(4)
    with pytest.raises(ZeroDivisionError) as caught:
        inverse(0)
    assert str(caught.traceback[0].statement).strip() == "inverse(0)"
    assert caught.value.__context__ is None
    with configure(frozen=True):
        announce(inverse, [8, 0])
        assert inverse(4) == 0.25
        with pytest.raises(CacheMissError):
            inverse(8)


def test_strict_calls_and_those_of_all_ranks_are_not_made_early(comm):
    ran = []
    shifted = cached(lambda n: ran.append(n) or n * comm.rank, comm=comm, strict=True)
    total = cached(lambda n: ran.append(n) or comm.allreduce(n), comm=comm, generate="all")
    shifted.prefetch(1)
    total.prefetch(2)
    assert (cached(lambda: 3, comm=comm)(), ran) == (3, [])
    assert total(2) == 2 * comm.size
    with pytest.raises(CodeMismatchError):
        shifted(1)


@pytest.mark.parametrize("persist", [True, False])
def test_what_changes_before_the_call_is_seen(comm, persist, monkeypatch):
    table = types.SimpleNamespace(shift=0)

    @cached(comm=comm, persist=persist)
    def total(numbers):
        return sum(numbers) + sum(vars(table).values()) + int(os.environ.get("EXTRA", 0))

    lists = [[n] for n in range(5)]
    announce(total, lists)
    lists[1].append(10)
    assert (total(lists[0]), total(lists[1])) == (0, 11)
    lists[2].append(20)
    assert total(lists[2]) == 22
    table.shift = 100
    assert total(lists[3]) == 103
    table.shift = 0
    monkeypatch.setenv("EXTRA", "1000")
    assert total(lists[4]) == 1004


def test_a_result_that_rests_on_something_without_a_key_does_not_wait(comm):
    source = (n for n in itertools.count())
    peek = cached(lambda n: n + len(source.gi_frame.f_locals), comm=comm)
    announce(peek, range(4))
    assert peek(0) == 1
    next(source)
    assert peek(1) == 3


class Lazy:
    def __init__(self, n):
        self.n, self.log, self.counts = n, [], collections.defaultdict(int)
        self.array = numpy.zeros(2)

    def touch(self):
        self.last = self.n
        self.log.append(self.n)
        self.counts[self.n] += 1
        self.array += 1
        return len(self.log), dict(self.counts), self.array.sum()


@pytest.mark.parametrize("key", [None, lambda each: each.n])
def test_an_announced_call_leaves_its_arguments_as_they_were(comm, key):
    touch = cached(lambda each: each.touch(), comm=comm, key=key)
    objects = [Lazy(n) for n in range(6)]
    announce(touch, objects)
    assert touch(objects[0]) == (1, {0: 1}, 2)
    assert [hasattr(each, "last") for each in objects] == [True] + [False] * 5
    assert [touch(each) for each in objects[1:]] == [(1, {n: 1}, 2) for n in range(1, 6)]
    assert [each.log for each in objects] == [[n] for n in range(6)]


def add(to, item):
    to.append(item)


@pytest.mark.parametrize("how", ["prefetch", "map"])
@pytest.mark.parametrize("through_a_helper", [False, True])
def test_a_call_that_changes_what_another_reads_is_made_in_its_turn(comm, how, through_a_helper):
    declared = []
    declare = cached(lambda name: declared.append(name) or name, comm=comm)
    if through_a_helper:
        declare = cached(lambda name: add(declared, name) or name, comm=comm)
    header = cached(lambda: " ".join(declared), comm=comm)
    announce(declare, "dcba" if how == "prefetch" else ())
    assert (declare.map("abc") if how == "map" else [*map(declare, "abc")]) == [*"abc"]
    assert (header(), declared) == ("a b c", [*"abc"])


def test_an_effect_that_cannot_be_taken_back_reaches_every_rank(comm):
    draw = cached(lambda rng: int(rng.integers(1000)), comm=comm)
    generators = [numpy.random.default_rng(seed) for seed in range(4)]
    announce(draw, generators)
    drawn = [draw(each) for each in generators], [each.random() for each in generators]
    assert comm.allgather(drawn) == [drawn] * comm.size


def test_counters_stay_level(comm, monkeypatch):
    counter = collections.Counter()
    counting = (lambda comm: dict(counter), lambda comm, name, steps: counter.update({name: steps}))
    monkeypatch.setattr("spmdcache.languages.counters._registered", {"test": counting})

    def draw(n):
        counter["ids"] += n
        return 1 / (n - 3)

    step = host.step(draw, name="draw", identity=1, comm=comm)
    announce(step, range(1, 7))
    assert (step(2), counter["ids"], step(4), counter["ids"]) == (-1, 21, 1, 21)


def test_a_signal_in_an_announced_call_ends_the_call_that_dealt_it(comm):
    @cached(comm=comm)
    def work(n):
        if n == 1:
            signal.raise_signal(signal.SIGINT)
        return n

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        announce(work, range(3))
        with pytest.raises(KeyboardInterrupt):
            work(0)
    finally:
        signal.signal(signal.SIGINT, before)
    assert (work(0), work(2)) == (0, 2)


def test_a_signal_during_a_collection_is_not_lost(comm):
    def signalling(phase, info):
        if armed and armed.pop():
            signal.raise_signal(signal.SIGINT)

    armed = []
    work = cached(lambda: armed.append(1) or gc.collect(0), comm=comm)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.callbacks.append(signalling)
    try:
        with pytest.raises(KeyboardInterrupt):
            work()
    finally:
        gc.callbacks.remove(signalling)
        signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("only_root_touches_the_store")
@pytest.mark.parametrize("size", [1 << 30, 0])
def test_a_chain_of_steps_lands_under_the_keys_of_the_real_calls(comm, compiles, size):
    ran = []
    command = host.CompileCommand(flags=("-fPIC",), link_flags=("-shared",))
    options = {"identity": 1, "comm": comm}
    lower = host.step(lambda n: ran.append(("lower", n)) or n + 1, name="lower", **options)
    wrap = host.step(lambda n: ran.append(("wrap", n)) or returning(n), name="wrap", **options)

    def load(n):
        return host.build(wrap(lower(n)), command, comm, name="load", watch=False).f()

    chain = host.step(lambda n: load(n) and None, name="chain", **options)
    with configure(cache_size=size):
        announce(chain, range(comm.size))
        assert host.step(lambda: "start", name="start", **options)() == "start"
        made = len(ran), len(compiles)
        assert [load(n) for n in reversed(range(comm.size))] == [*range(comm.size, 0, -1)]
    assert (len(ran), len(compiles)) == made
    assert [*map(comm.allreduce, made)] == [2 * comm.size, comm.size]
    assert lower.cache_info() == (0, 0, comm.size, 0)


def test_a_miss_leaves_no_cycle_that_holds_the_callers_objects(comm):
    """The collector would free them at another moment on each rank."""
    step = host.step(lambda n: 1 // n, name="step", identity=1, comm=comm)

    def use(solver):
        announce(step, [0, 2, 3])
        assert (step(1), host.tentatively(comm, "plan", lambda: step(0))) == (1, None)
        return weakref.ref(solver)

    gc.disable()
    try:
        solver = use(type("Solver", (), {})())
        assert solver() is None
    finally:
        gc.enable()


@pytest.mark.usefixtures("only_root_touches_the_store")
def test_what_is_built_under_map_is_not_built_again(comm, compiles):
    @cached(comm=comm)
    def source(n):
        spmdcache.compile_c(returning(n), comm=comm)
        return returning(n)

    texts = source.map(range(comm.size))
    with configure(frozen=True):
        assert [spmdcache.compile_c(text, comm=comm).f() for text in texts] == [*range(comm.size)]
    assert comm.allgather(len(compiles)) == [1] * comm.size


@pytest.mark.usefixtures("own_folder")
@pytest.mark.parametrize("how", ["map", "prefetch"])
@pytest.mark.parametrize("fault", ["differs", "absent", "declared"])
def test_a_result_made_from_another_nodes_file_is_made_again(comm, how, fault):
    if fault != "absent" or comm.rank == 0:
        Path("table").write_text(f"rank {comm.rank}")
    read = cached(lambda n: f"{n} {Path('table').read_text()}", comm=comm)
    if fault == "declared":
        read = cached(
            lambda n: f"{n} {subprocess.getoutput('cat table')}", comm=comm, depends=["table"]
        )
    announce(read, range(6) if how == "prefetch" else ())
    results = read.map(range(6)) if how == "map" else [*map(read, range(6))]
    assert results == [*map(read, range(6))] == [f"{n} rank 0" for n in range(6)]


@pytest.mark.usefixtures("only_root_touches_the_store")
def test_compile_c_map_deals_each_program_once(comm, compiles):
    count = comm.size
    spelled = f"int f(void) {{ int a{comm.rank} = %d; return a{comm.rank} + K; }}"
    sources = [spelled % n for n in range(count)]
    libraries = spmdcache.compile_c.map(iter([*sources, sources[1]]), comm=comm, flags=["-DK=10"])
    assert [each.f() for each in libraries] == [*range(10, 10 + count), 11]
    assert spmdcache.compile_c(sources[1], comm=comm, flags=["-DK=10"]) is libraries[1]
    assert spmdcache.compile_c.map(sources, comm=comm, flags=["-DK=10"]) == libraries[:-1]
    assert comm.allgather(len(compiles)) == [1] * count
    assert not context.context_of(comm, "").announced
    with configure(frozen=True), pytest.raises(CacheMissError):
        spmdcache.compile_c.map(sources, comm=comm, flags=["-DK=11"])
    with pytest.raises(TypeError, match="a list of sources"):
        spmdcache.compile_c.map(sources[0] if comm.rank else sources, comm=comm)
    assert spmdcache.compile_c.map([], comm=comm) == []


@pytest.mark.usefixtures("own_folder")
def test_compile_c_map_gives_rank_0s_headers_and_errors(comm):
    Path("k.h").write_text(f"#define K {comm.rank + 5}\n")
    sources = [f'#include "k.h"\n{returning(f"K + {n}")}' for n in range(2)]
    libraries = spmdcache.compile_c.map(sources, comm=comm, include_dirs=["."])
    assert [each.f() for each in libraries] == [5, 6]
    with pytest.raises(CompileError, match="nothing_of_this_name"):
        spmdcache.compile_c.map([returning(1), returning("nothing_of_this_name")], comm=comm)
