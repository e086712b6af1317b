"""Changes that only some ranks know of, and generators with side effects."""

import collections
import functools
import itertools
import os
import signal
import time

import jinja2
import pytest

from spmdcache import KeyMismatchError, cached, configure, host

pytestmark = pytest.mark.mpi


@pytest.mark.parametrize("frozen", [False, True])
def test_a_rank_that_changes_an_object_or_a_variable_serves_itself(
    comm, caplog, monkeypatch, frozen
):
    params = {"degree": 1}
    kernel = cached(lambda: "{degree}".format(**params) + os.environ.get("SUFFIX", ""), comm=comm)
    assert kernel() == "1"
    with configure(frozen=frozen):
        if comm.rank == 1:
            params["degree"] = 2
            assert [kernel(), kernel()] == ["2", "2"]
            monkeypatch.setenv("SUFFIX", "f")
            assert kernel() == "2f"
            assert kernel.cache_info().misses == 3
            (warning,) = caplog.messages
            assert "params['degree'] is not as it was" in warning
            assert "ignore=" in warning
        assert kernel() == ("2f" if comm.rank == 1 else "1")


def test_a_setting_that_differs_from_rank_0s_gives_this_ranks_result(comm):
    precision = "double"

    def scalar(new=None):
        nonlocal precision
        precision = new or precision
        return precision

    scalar(f"real{comm.rank}")
    kernel = cached(lambda n: f"{scalar()} x[{n}]", comm=comm)
    assert [kernel(0), *kernel.map(range(3))] == [f"real{comm.rank} x[{n}]" for n in (0, 0, 1, 2)]


def test_in_strict_mode_a_change_is_a_plain_miss(comm, caplog):
    params = {"degree": 1, "t": 0}
    kernel = cached(lambda: "{degree}".format(**params), comm=comm, strict=True)
    assert kernel() == "1"
    params["t"] = comm.rank
    assert kernel() == "1"
    params["degree"] = 2
    assert (kernel(), kernel.cache_info().misses, caplog.text) == ("2", 3, "")


def test_an_object_that_differs_from_the_start_is_still_an_error(comm):
    fields = ["u", "p"] if comm.rank else ["p", "u"]
    with pytest.raises(KeyMismatchError, match="captured fields"):
        cached(lambda: " ".join(fields), comm=comm)()


def test_unread_entries_memos_and_lazy_values_may_differ_between_ranks(comm, caplog):
    params, memo, table = {"degree": 2, "output": comm.rank}, {}, None

    def rule(store, n):  # the memo is passed in, so no name shows that it is filled
        return store.setdefault(n, n * n)

    def lazy():
        nonlocal table
        if table is None:
            table = [1, 2]
        return table

    mass = cached(lambda: rule(memo, params["degree"]) + lazy()[0], comm=comm)
    stiffness = cached(lambda: rule(memo, params["degree"]) + lazy()[1], comm=comm)
    assert mass() == 5
    rule(memo, 3 + comm.rank), lazy()
    assert (mass(), stiffness(), stiffness()) == (5, 6, 6)
    assert (mass.cache_info().misses, stiffness.cache_info().misses, caplog.text) == (1, 1, "")


def test_a_generator_that_needs_all_ranks_only_warns(comm, caplog):
    sizes = [1]
    total = cached(lambda: comm.allreduce(sum(sizes)), comm=comm, generate="all")
    assert total() == comm.size
    if comm.rank == 1:
        sizes[0] = 2
        assert total() == comm.size
        assert "cannot run alone" in caplog.text


class Element:
    def __init__(self):
        self._table, self.seen = None, collections.defaultdict(int)

    @property
    def table(self):
        if self._table is None:
            self._table = [0, 1]
        return self._table


def test_all_ranks_run_a_generator_that_changes_its_argument(comm, caplog):
    kernel = cached(lambda element, n: element.table[1] + element.seen[n] + n, comm=comm)
    for settings in ({}, {}, {"frozen": True}):  # a cold job, and two warm ones
        kernel.cache_clear()
        element = Element()
        with configure(**settings):
            assert [kernel(element, n) for n in (1, 1, 2, 1)] == [2, 2, 3, 2]
            assert kernel.map([element] * 3, [3, 4, 5]) == [4, 5, 6]
        assert (element._table, [*element.seen]) == ([0, 1], [1, 2, 3, 4, 5])
    assert len(caplog.messages) == (comm.rank == 0)
    assert all("(_table, seen)" in text and "key=" in text for text in caplog.messages)


@pytest.mark.parametrize("options", [{}, {"strict": True}, {"generate": "all"}])
def test_stop_iteration_keeps_its_type(comm, options):
    def first(items):
        return next(iter(items))

    function = cached(first, comm=comm, **options)
    calls = [
        lambda: function(()),
        lambda: function.map([(1,), (), (2,)]),
        cached(lambda: function(()), comm=comm, **options),
        lambda: cached(len, comm=comm, key=first, **options)(()),
        lambda: host.step(first, name="toy.first", identity=1, comm=comm)(()),
        lambda: host.from_root(comm, "first", lambda: first(())),
        lambda: host.on_every_rank(comm, "first", lambda: first(range(comm.rank))),
    ]
    for call in calls:
        with pytest.raises(StopIteration):
            call()


@pytest.mark.parametrize("options", [{}, {"key": lambda element, n: n}, {"strict": True}])
def test_a_generator_that_changes_its_argument_and_fails_leaves_the_ranks_level(comm, options):
    @cached(comm=comm, **options)
    def kernel(element, n):
        element.seen[n] += element.table[1]
        if n % 2:
            raise ValueError(f"odd on {comm.rank}")
        return n or (each for each in ())

    element, size = Element(), cached(lambda element: len(element.seen), comm=comm)
    with pytest.raises(ValueError, match="odd on 0"):
        kernel(element, 1)
    assert (size(element), element._table) == (1, [0, 1])
    with pytest.raises(ValueError, match="odd"):
        kernel.map([element], [3])
    with pytest.raises(Exception, match="does not pickle"):
        kernel(element, 0)
    assert (kernel(element, 2), size(element)) == (2, 4)
    assert element.seen == {1: 1, 3: 1, 0: 1, 2: 1}


@pytest.mark.parametrize("strict", [False, True])
def test_what_a_failed_generator_added_is_read_on_every_rank(comm, strict):
    declarations = []

    @cached(comm=comm, strict=strict)
    def declare(name):
        declarations.append(name)
        raise ValueError(name)

    header = cached(lambda: " ".join(declarations), comm=comm)
    assert header() == ""
    with pytest.raises(ValueError, match="u"):
        declare("u")
    assert (header(), declarations) == ("u", ["u"])


def test_a_failed_rank_waits_past_the_deadline_for_those_that_catch_up(comm):
    @cached(comm=comm)
    def kernel(element):
        time.sleep(2 * element.table[comm.rank > 0])
        raise ValueError("late")

    comm.Barrier()
    with configure(timeout=1.5):
        assert host.settings_of(comm).timeout == 1.5
        with pytest.raises(ValueError, match="late"):
            kernel(Element())


def test_a_generator_that_a_signal_ended_is_not_started_elsewhere(comm):
    def expire(number, frame):
        raise TimeoutError

    @cached(comm=comm)
    def endless(element):
        element.seen[0] += 1
        signal.raise_signal(signal.SIGUSR2)

    element, before = Element(), signal.signal(signal.SIGUSR2, expire)
    try:
        with pytest.raises(TimeoutError):
            endless(element)
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert len(element.seen) == (comm.rank == 0)


def test_an_argument_behind_a_key_stays_level_and_the_result_is_stored(comm, caplog):
    last = cached(lambda given, n: given["all"][n].table[-1], comm=comm, key=lambda given, n: n)
    count = cached(lambda given: len(given["all"]), comm=comm)
    for misses, settings in ((4, {}), (0, {}), (0, {"frozen": True})):
        last.cache_clear()
        given = {"all": [Element() for _ in range(100)]}
        with configure(**settings):
            assert [*last.map([given] * 3, range(3)), last(given, 99)] == [1] * 4
        assert count(given) == 100
        assert last.cache_info().misses == misses
        assert sum(each._table is not None for each in given["all"]) == misses
    assert caplog.text == ""


def test_a_cached_property_behind_a_key_is_filled_on_one_rank(comm):
    class Rule:
        @functools.cached_property
        def points(self):
            return [0.5]

    rule = Rule()
    assert cached(lambda rule: rule.points, comm=comm, key=lambda rule: 0)(rule) == [0.5]
    assert ("points" in vars(rule)) == (comm.rank == 0)


def test_a_cached_property_that_one_rank_assigns_is_that_ranks_own(comm):
    class Rule:
        @functools.cached_property
        def points(self):
            return [0.5]

    rule, kernel = Rule(), cached(lambda rule: rule.points, comm=comm)
    assert [kernel(rule), kernel(rule), kernel(Rule())] == [[0.5]] * 3
    assert kernel.cache_info().misses == 1
    if comm.rank == comm.size - 1:
        rule.points = [1.0]
    assert kernel(rule) == rule.points


def test_an_argument_elsewhere_that_a_generator_captures_stays_level(comm):
    element = Element()
    size = cached(lambda element: 2, comm=comm)
    last = cached(lambda: element.table[-1], comm=comm)
    assert [size(element), last(), size(element)] == [2, 1, 2]


def test_a_jinja_environment_on_an_argument_is_no_side_effect(comm, caplog):
    class Printer:
        def __init__(self):
            self.environment = jinja2.Environment(loader=jinja2.DictLoader({"a": "x[{{ n }}]"}))

        @cached(comm=comm)
        def kernel(self, n):
            return self.environment.get_template("a").render(n=n)

    printer = Printer()
    assert [printer.kernel(n) for n in (1, 1, 2)] == ["x[1]", "x[1]", "x[2]"]
    Printer.kernel.cache_clear()
    assert (Printer().kernel(2), Printer.kernel.cache_info().misses, caplog.text) == ("x[2]", 0, "")


def test_what_one_generator_adds_another_reads_on_every_rank(comm, caplog):
    for _ in ("cold", "warm"):
        declarations = []

        @cached(comm=comm)
        def declare(name):
            declarations.append(name)  # noqa: B023
            return name

        header = cached(lambda: " ".join(declarations), comm=comm)  # noqa: B023
        assert [header(), declare("u"), header(), declare("p"), header()][::2] == ["", "u", "u p"]
        assert declarations == ["u", "p"]
    assert len(caplog.messages) == 2 * (comm.rank == 0)


def test_generators_may_draw_from_one_counter(comm):
    numbers = itertools.count()

    def fresh(n):
        return f"t{next(numbers)}"[0] * n

    for version in range(2):
        kernel = cached(fresh, comm=comm, version=version)
        assert [kernel(1), *kernel.map([2, 3, 4])] == ["t", "tt", "ttt", "tttt"]
