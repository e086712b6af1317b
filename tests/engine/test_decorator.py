"""`cached` in a program of one rank."""

import argparse
import cmath
import concurrent.futures
import dataclasses
import functools
import inspect
import logging
import math
import pickle
import sys
import threading
import time

import numpy as np
import pytest
from support.jobs import run

import spmdcache
from spmdcache import CacheMissError, SettingsError, UnkeyableError, cached, configure

pytestmark = pytest.mark.usefixtures("cache")

DEGREE = 1


@cached
def add(a, b=2, *, c=0):
    """Adds."""
    return a + b + c


def test_memory_then_disk_then_generating():
    add.cache_clear()
    assert [add(1), add(1), add(5)] == [3, 3, 7]
    assert add.cache_info()._asdict() == {"hits": 1, "disk_hits": 0, "misses": 2, "repaired": 0}
    add.cache_clear()
    assert add(1) == 3
    assert add.cache_info() == (0, 1, 0, 0)


def test_every_spelling_of_a_call_is_one_call():
    add.cache_clear()
    assert {add(1), add(1, 2), add(1, b=2), add(b=2, a=1), add(1, c=0)} == {3}
    assert add.cache_info().misses == 1


def test_it_looks_like_the_function():
    assert (add.__name__, add.__doc__) == ("add", "Adds.")
    assert str(inspect.signature(add)) == "(a, b=2, *, c=0)"
    assert add.__wrapped__(1, 1) == 2
    with pytest.raises(TypeError, match=r"add\(\) missing 1 required"):
        add()


def test_every_kind_of_parameter_binds():
    @cached(ignore="verbose")
    def spread(self, /, *rest, last=0, **more):
        return self, rest, last, sorted(more)

    assert spread(1, 2, last=3, self=4) == (1, (2,), 3, ["self"])
    assert spread(1, 2, last=3, self=4, verbose=True) == (1, (2,), 3, ["self"])
    assert spread(1, 2, 3) == (1, (2, 3), 0, [])


def test_equal_arguments_of_other_types_are_other_calls():
    describe = cached(lambda value: repr(value))
    values = [1, 1.0, True, np.float32(1), 0.0, -0.0, (1,), (True,), frozenset([1]), "1", b"1"]
    values += [frozenset([1.0]), ("ab", "c"), ("a", "bc"), None]
    for _ in range(2):
        assert [describe(value) for value in values] == [repr(value) for value in values]
    assert describe.cache_info().hits == len(values)


def test_a_mutated_or_reallocated_argument_is_never_a_stale_hit():
    total = cached(lambda values: int(sum(values)))
    for values in ([1, 2], np.array([1, 2])):
        assert total(values) == 3
        values[0] = 5
        assert total(values) == 7
    assert [total([n]) for n in range(20)] == list(range(20))


def test_results_come_through_pickle_and_are_shared():
    made = []

    @cached
    def table():
        result = [1]
        made.append(result)
        return result

    assert table() is table()
    assert table() == made[0]
    assert table() is not made[0]


def test_a_rebound_global_is_another_call(monkeypatch):
    def helper():
        return DEGREE

    direct, indirect = cached(lambda: DEGREE), cached(lambda: helper())
    assert (direct(), indirect()) == (1, 1)
    monkeypatch.setitem(globals(), "DEGREE", 2)
    assert (direct(), indirect()) == (2, 2)
    monkeypatch.undo()
    assert (direct(), direct.cache_info().hits) == (1, 1)


def test_a_changed_attribute_of_a_captured_object_is_another_call():
    options = argparse.Namespace(degree=1, lock=threading.Lock())
    degree = cached(lambda: options.degree)
    assert degree() == 1
    options.degree = 2
    assert degree() == 2


def test_other_rebindings_are_other_calls_too():
    class Printer:
        width = 1

        def __init__(self, degree):
            self.degree = degree

        def emit(self):
            return "old"

    backend, printer, options = math, Printer(0), argparse.Namespace(degree=1)
    read = cached(
        lambda: (backend.sqrt(4), printer.width, Printer(options.degree).emit(), options.degree)
    )
    assert read() == (2, 1, "old", 1)
    backend = cmath
    assert isinstance(read()[0], complex)
    printer.width = 2
    assert read()[1] == 2
    Printer.emit = lambda self: "new"
    assert read()[2] == "new"
    options.degree = 2
    assert read()[3] == 2


def test_a_dict_changed_after_the_first_call_does_not_mislead_a_later_job():
    def job():
        parameters = {"scalar": "double"}
        return parameters, cached(lambda n: f"{parameters['scalar']} x[{n}]")

    parameters, declare = job()
    declare(1)
    parameters["scalar"] = "float"
    assert declare(2) == "float x[2]"
    assert job()[1](2) == "double x[2]"


def test_a_function_argument_is_read_at_every_call():
    weights = [1]
    apply = cached(lambda fn: fn())
    assert apply(lambda: weights[0]) == 1
    weights[0] = 2
    assert apply(lambda: weights[0]) == 2


def test_a_memo_a_log_or_a_counter_does_not_make_calls_miss():
    memo, log, tally, count = {}, [], argparse.Namespace(calls=0), 0
    logger, stream = logging.getLogger("generator"), sys.stderr

    @cached
    def square(n):
        nonlocal count
        count += 1
        tally.calls += 1
        log.append(n)
        logger.debug("squaring")
        print(end="", file=stream)
        return memo.setdefault(n, n * n)

    assert [square(n) for n in (2, 3, 2, 3)] == [4, 9, 4, 9]
    assert (log, count, tally.calls) == ([2, 3], 2, 2)


def test_an_unkeyable_argument_is_named_with_the_ways_out():
    with pytest.raises(UnkeyableError, match=r"(?s)argument b.*ignore=.*key=.*register_key"):
        add(1, threading.Lock())


def test_key_stands_in_for_the_arguments():
    @cached(key=lambda name, handle: name.lower())
    def label(name, handle):
        return name

    assert [label("A", object()), label("a", object()), label("b", None)] == ["A", "A", "b"]


@dataclasses.dataclass
class Element:
    degree: int

    @cached
    def dofs(self, dimension):
        return (self.degree + 1) ** dimension

    @classmethod
    @cached
    def family(cls, prefix):
        return prefix + cls.__name__


def test_methods_are_keyed_by_their_instance():
    assert [Element(1).dofs(2), Element(2).dofs(2), Element(1).dofs(2)] == [4, 9, 4]
    assert Element(1).dofs.cache_info().hits == 1
    assert Element(2).dofs.map([1, 3]) == [3, 27]
    assert str(inspect.signature(Element(1).dofs)) == "(dimension)"
    assert Element.family("my ") == "my Element"


def test_partials_and_wrapped_functions_work():
    def doubled(fn):
        @functools.wraps(fn)
        def wrapper(*args, **kwargs):
            return 2 * fn(*args, **kwargs)

        return wrapper

    assert [cached(functools.partial(pow, base))(3) for base in (2, 3)] == [8, 27]
    twice = cached(doubled(lambda a, b=1: a + b))
    assert (twice(1), twice(a=1, b=1), twice.cache_info().hits) == (4, 4, 1)


def test_version_depends_and_canonical_are_in_the_key(tmp_path):
    header = tmp_path / "a.h"
    header.write_text("1")

    def misses(**options):
        function = cached(lambda: "text", **options)
        function()
        return function.cache_info().misses

    variants = [{}, {"version": 1}, {"version": (1, 2)}, {"canonical": False}, {"depends": header}]
    variants += [{"canonical": str.upper}, {"depends": [np]}, {"depends": [lambda: 1]}]
    assert [misses(**options) for options in variants] == [1] * len(variants)
    assert [misses(**options) for options in variants] == [0] * len(variants)
    header.write_text("2")
    assert misses(depends=[header]) == 1
    with pytest.raises(UnkeyableError, match=r"absent\.h"):
        misses(depends=[tmp_path / "absent.h"])


def test_persist_false_leaves_the_disk_alone(cache):
    assert cached(lambda: 1, persist=False)() == 1
    assert not cache.exists()


def test_frozen_serves_what_is_stored_and_explains_the_rest():
    add(1)
    add.cache_clear()
    with configure(frozen=True):
        assert add(1) == 3
        with pytest.raises(CacheMissError, match="argument a: 1 -> 4"):
            add(4)
    assert add(4) == 6


def test_recursion_generates_each_value_once():
    @cached
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    assert fibonacci(40) == 102334155
    assert fibonacci.cache_info().misses == 41
    limit = sys.getrecursionlimit()
    assert fibonacci(120) == 5358359254990966640871840
    with pytest.raises(RecursionError):
        fibonacci(10_000)
    assert sys.getrecursionlimit() == limit


def test_threads_that_ask_for_one_key_generate_it_once():
    @cached
    def slow(n):
        time.sleep(0.1)
        return n

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(slow, [7] * 4)) == [7] * 4
    assert slow.cache_info() == (3, 0, 1, 0)


def test_a_generator_may_call_cached_functions_from_its_own_threads():
    @cached
    def outer():
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            return list(pool.map(add, [10, 20]))

    assert outer() == [12, 22]


@pytest.mark.parametrize(
    "options",
    [{"generate": "every"}, {"strict": "maybe"}, {"key": 3}, {"canonical": "c"}, {"ignore": [1]}],
)
def test_a_bad_option_is_refused_at_once(options):
    with pytest.raises(SettingsError, match=f"{next(iter(options))}="):
        cached(**options)


def test_errors_pickle_with_their_attributes():
    for name in spmdcache.__all__:
        if name.endswith("Error"):
            error = pickle.loads(pickle.dumps(getattr(spmdcache, name)("text")))
            assert isinstance(error, spmdcache.SPMDError)
            assert (type(error).__name__, str(error)) == (name, "text")
    for cls in (spmdcache.CodeMismatchError, spmdcache.CodeMismatchWarning):
        error = pickle.loads(pickle.dumps(cls("text", "rename", "dump", [[0], [1]])))
        assert (error.kind, error.dump_dir, error.groups) == ("rename", "dump", [[0], [1]])


def test_importing_and_decorating_start_nothing(launch):
    script = """
import sys, spmdcache
spmdcache.cached(lambda: 1)
print({"mpi4py.MPI", "loopy", "ufl", "petsc4py", "numpy", "pycparser"} & set(sys.modules))
"""
    assert run([sys.executable, "-c", script], env=launch.environment()).stdout == "set()\n"
