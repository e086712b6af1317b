"""Results that pickle would change, and arguments that answer to any attribute."""

import collections
import math
import pickle
import threading
import types
from unittest import mock

import numpy as np
import pytest
import sympy
from mpi4py import MPI

from spmdcache import GenerationError, SPMDError, cached
from spmdcache.mpi import exact
from spmdcache.mpi.communicators import held_by

pytestmark = pytest.mark.usefixtures("cache")

x, y = sympy.symbols("x y")


class Typed(sympy.Symbol):
    def __new__(cls, name, dtype):
        self = sympy.Symbol.__xnew__(cls, name)
        self.dtype = dtype
        return self


class Rule:
    def __init__(self, points, order=1):
        self.points, self.order = points, order

    def __reduce__(self):
        return Rule, (self.points,)


class Gauss(Rule):
    pass


class Kernel:
    def __init__(self):
        self.source, self.lock, self._cache = "int f;", threading.Lock(), {1: 2}

    def __getstate__(self):
        return {"source": self.source}

    def __setstate__(self, state):
        self.source, self.lock, self._cache = state["source"], threading.Lock(), {}


class Doubled(float):
    def __new__(cls, value):
        return super().__new__(cls, 2 * value)


class Forgetful(dict):
    def __reduce__(self):
        return Forgetful, ()


class Rounded(float):
    def __reduce__(self):
        return Rounded, (round(self),)


class Truncated:
    def __init__(self, size):
        self.size = size

    def __setstate__(self, state):
        self.size = int(state["size"])


class RewordedError(Exception):
    def __init__(self, what):
        super().__init__(f"no {what}")


class Array(np.ndarray):
    pass


class Table(collections.defaultdict):
    pass


class Raising(dict):
    __getattr__ = dict.__getitem__


class Silent(dict):
    __getattr__ = dict.get


class Growing(dict):
    def __getattr__(self, name):
        return self.setdefault(name, Growing())


class Mirror(dict):
    def __init__(self, **entries):
        super().__init__(entries)
        self.__dict__ = self


class Wrapper:
    def __init__(self, **entries):
        self.entries = entries

    def __getattr__(self, name):
        return self.entries[name]


def with_unit(value):
    value.unit = "m"
    return value


RESULTS = {
    "factored": (lambda: sympy.factor(2 * x + 2 * y), sympy.srepr),
    "nested": (lambda: {"a": sympy.Matrix([sympy.Add(x, x, evaluate=False)])}, str),
    "function": (lambda: sympy.sin(0, evaluate=False) + sympy.Function("f")(x), str),
    "strides": (lambda: sympy.IndexedBase("A", (3, 4), strides="F", offset=2)[x, y], sympy.ccode),
    "domain": (lambda: sympy.Poly(x + 1, modulus=5), lambda p: str(p * 7)),
    "assumed": (lambda: sympy.IndexedBase(x, positive=True)[y], lambda e: (e, e.is_positive)),
    "symbol": (lambda: Typed("t", "float") + 1, lambda e: e.args[1].dtype),
    "dropped": (lambda: Rule(3, order=2), vars),
    "subclass": (lambda: Gauss(3), type),
    "converted": (lambda: Doubled(1), float),
    "set state": (lambda: Truncated(1.5), vars),
    "exception": (lambda: RewordedError("rule"), str),
    "items": (lambda: Forgetful(a=1), dict),
    "array": (lambda: with_unit(np.ones(2).view(Array)), lambda a: (a.unit, a.tolist())),
    "hard mask": (lambda: np.ma.array([1], mask=[1], hard_mask=True), lambda a: a.hardmask),
    "defaultdict": (lambda: with_unit(Table(list, a=[1])), lambda t: (t.unit, t["a"], t["b"])),
    "NaN": (lambda: [math.nan, Rule(math.nan).points], str),
    "handles": (Kernel, lambda k: (k.source, k.lock.locked())),
    "attribute dict": (lambda: Wrapper(a=Raising(b=Mirror(c=1))), lambda w: w.a.b.c),
}


@pytest.mark.parametrize("name", RESULTS)
def test_the_caller_gets_what_the_generator_made(name):
    make, look = RESULTS[name]
    generator = cached(lambda name: RESULTS[name][0](), ignore="RESULTS")
    cold = generator(name)
    generator.cache_clear()
    assert look(cold) == look(generator(name)) == look(make())
    assert generator.cache_info().disk_hits == 1


def test_a_dropped_cache_is_not_carried():
    assert cached(Kernel)()._cache == {}


def test_what_cannot_be_put_back_is_an_error():
    with pytest.raises(GenerationError, match=r"pickle changes a Rounded.*__reduce__"):
        cached(lambda: Rounded(1.5))()


def test_ordinary_results_have_the_usual_pickle():
    value = ["text", b"bytes", np.ones(3), {"x": x}, types.SimpleNamespace(a=1)]
    assert exact.dumps(value) == pickle.dumps(value, 5)


def test_a_large_result_is_mended_too():
    text, rule = pickle.loads(exact.dumps(["a" * (17 << 20), Rule(3, order=2)]))
    assert (len(text), rule.order) == (17 << 20, 2)


def test_every_rank_gets_a_factored_expression_cold_warm_and_strict(launch):
    script = """
import sympy, spmdcache
from support.jobs import report
def factored(n): return sympy.factor(sympy.sympify(f"{n}*x + {n}*y"))
plain, strict = spmdcache.cached(factored), spmdcache.cached(factored, strict=True)
results = [plain(2), strict(2), strict(3), *plain.map([4, 5])]
plain.cache_clear()
report([*map(str, results), str(plain(2)), plain.cache_info().disk_hits])
"""
    expected = [f"{n}*(x + y)" for n in (2, 2, 3, 4, 5, 2)]
    assert launch(script).reports == [[*expected, 1]] * 2


@pytest.mark.parametrize("cls", [Raising, Silent, Growing, Mirror, Wrapper])
@pytest.mark.parametrize("strict", [False, True])
def test_an_attribute_dict_is_an_argument_like_any_other(cls, strict):
    generator = cached(lambda first, rest: (first.degree, rest[0].degree), strict=strict)
    for a, b in [(1, 1), (1, 2), (2, 1), (1, 2)]:
        first = cls(degree=a)
        assert generator(first, [cls(degree=b, items=0)]) == (a, b)
        assert cls is Wrapper or first == {"degree": a}
    assert generator.cache_info().misses == 3


def test_a_comm_that_is_no_communicator_is_only_data():
    degree = cached(lambda options: options.degree, key=lambda options: options.degree)
    assert degree(types.SimpleNamespace(comm="ring", degree=1)) == 1
    assert degree(Raising(comm=0.5, degree=2)) == 2
    assert degree(mock.MagicMock(degree=3)) == 3
    assert cached(lambda options: options.degree)(mock.Mock(degree=4)) == 4
    assert held_by(Raising(comm=MPI.COMM_SELF)) is MPI.COMM_SELF
    with pytest.raises(SPMDError, match="not a communicator"):
        cached(lambda comm: 1)(Silent(comm="ring"))
