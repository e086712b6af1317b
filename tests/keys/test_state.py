"""State that pickle, or the rule for a base class, would leave out of a key."""

import collections
import enum
import fractions
import functools
import importlib
import itertools
import logging
import pathlib
import threading

import basix.ufl
import numpy as np
import pytest
import sympy
import ufl
from mako.lookup import TemplateLookup
from mako.template import Template
from mpi4py import MPI
from sympy.codegen.ast import String

from spmdcache import UnkeyableError, fingerprint
from spmdcache.keys import step_fingerprint

x, y = sympy.symbols("x y")
MESH = ufl.Mesh(basix.ufl.element("P", "triangle", 1, shape=(2,)))
SPACE = ufl.FunctionSpace(MESH, basix.ufl.element("P", "triangle", 1))


def tagged(base, *arguments, **members):
    """Makes instances of one subclass of `base`, which differ in an attribute."""
    cls = type("Tagged", (base,), members)

    def make(n):
        value = cls.__xnew__(cls, *arguments) if base is sympy.Symbol else cls(*arguments)
        value.degree = n
        return value

    return make


def viewed(array):
    cls = type("Tagged", (type(array),), {"mask": False} if type(array) is np.ndarray else {})

    def make(n):
        value = array.view(cls)
        value.degree = n
        return value

    return make


def including(n):
    lookup = TemplateLookup()
    lookup.put_string("inner", str(n))
    return Template('<%include file="inner"/>', lookup=lookup)


def with_attribute(value, n):
    value.degree = n
    return value


class Source:
    def __init__(self, degree):
        self.degree = degree

    def __fspath__(self):
        return "kernel.c"


class Folder(dict):
    def __fspath__(self):
        return "kernels"


class Strided(sympy.IndexedBase):
    pass


class Cell(enum.Enum):
    TRIANGLE = 1


class Forgetful(dict):
    def __reduce__(self):
        return Forgetful, ()


class Field(ufl.Coefficient):
    def __init__(self, degree):
        super().__init__(SPACE)
        self.degree = degree


DIFFERING = {
    "strides": lambda n: sympy.IndexedBase("A", shape=(3, 4), strides="CF"[n - 1])[x, y],
    "offset": lambda n: sympy.IndexedBase("A", offset=n),
    "subclass with strides": lambda n: Strided("A", strides=(n,)),
    "text": lambda n: String(str(n)),
    "assumptions": lambda n: sympy.IndexedBase(sympy.Symbol("A"), positive=n == 1),
    "function's assumptions": lambda n: sympy.Function("f", real=n == 1)(x),
    "domain": lambda n: sympy.Poly(x + 1, modulus=3 + 2 * n),
    "wild": lambda n: sympy.Wild("w", exclude=[n]),
    "unevaluated": lambda n: sympy.Mul(2, x + y, evaluate=n == 1),
    "symbol": tagged(sympy.Symbol, "x"),
    "symbol with slots": tagged(sympy.Symbol, "x", __slots__=("degree",)),
    "array": viewed(np.zeros(2)),
    "masked array": viewed(np.ma.array([1, 2], mask=[0, 1])),
    "fill value": lambda n: np.ma.array([1, 2], mask=[0, 1], fill_value=n),
    "hard mask": lambda n: np.ma.array([1, 2], mask=[0, 1], hard_mask=n == 1),
    "metadata": lambda n: np.zeros(2, np.dtype("f8", metadata={"degree": n})),
    "scalar with slots": tagged(np.float64, 1, __slots__=("degree",)),
    "path": tagged(pathlib.PosixPath, "a"),
    "path-like": Source,
    "path-like dict": lambda n: Folder(a=n),
    "flavour": lambda n: [pathlib.PurePosixPath, pathlib.PureWindowsPath][n - 1]("a"),
    "enum": lambda n: with_attribute(Cell.TRIANGLE, n),
    "property": tagged(property, len),
    "partial": tagged(functools.partial, len),
    "count": tagged(itertools.count),
    "defaultdict": tagged(collections.defaultdict, list),
    "counter": tagged(collections.Counter, "ab"),
    "fraction": tagged(fractions.Fraction, 1, 2),
    **{base.__name__: tagged(base) for base in (set, dict, list, str, int, tuple)},
    "deque": tagged(collections.deque),
    "items": lambda n: Forgetful(a=n),
    "logger": tagged(logging.Logger, "log"),
    "communicator": tagged(MPI.Intracomm, MPI.COMM_SELF),
    "template": tagged(Template, "${x}"),
    "template's option": lambda n: Template("${x}", enable_loop=n == 1),
    "template's def": lambda n: Template(
        '<%def name="f1()">1</%def><%def name="f2()">2</%def>'
    ).get_def(f"f{n}"),
    "template's lookup": including,
    "ufunc": lambda n: np.frompyfunc(lambda a: a + n, 1, 1),
    "coefficient": Field,
    "form": lambda n: Field(n) * ufl.dx,
    "an array's methods": lambda n: np.zeros(2).view(type("A", (np.ndarray,), {"f": lambda _: n})),
    "a path's methods": lambda n: type("P", (pathlib.PosixPath,), {"f": lambda _: n})("a"),
}


@pytest.mark.parametrize("make", DIFFERING.values(), ids=DIFFERING)
def test_all_state_counts(make):
    assert fingerprint(make(1)) == fingerprint(make(1)) != fingerprint(make(2))


LIBRARY = """
import threading
class Rule:
    def __init__(self, points, weights, order=1):
        self.points, self.weights, self.order = points, weights, order
        self.lock, self._table, self._rows = threading.Lock(), None, {}
    def __reduce__(self):
        return Rule, (self.points, self.weights)
    def reset(self):
        self.order = self.points + 1
    def table(self):
        if self._table is None:
            self._table = [self.points] * self.weights
        return self._table
    def row(self, n):
        if n not in self._rows:
            self._rows[n] = self.table()[n]
        return self._rows[n]
"""


def test_an_installed_class_counts_by_what_it_drops_but_for_memos_and_locks(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "quadrature_rules.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(folder)
    rule = importlib.import_module("quadrature_rules").Rule
    assert len({fingerprint(rule(1, 2, order)) for order in (1, 2, 3)}) == 3
    used = rule(1, 2)
    assert used.row(0) == 1
    assert fingerprint(used) == fingerprint(rule(1, 2))
    with pytest.raises(UnkeyableError):
        fingerprint(rule(1, 2, {"order": 1, "lock": threading.Lock()}))


def test_using_a_value_keeps_its_key():
    class Kept(sympy.Symbol):
        def __getstate__(self):
            return {}

    expressions = [Kept("k") + 1, DIFFERING["strides"](2) + 1, DIFFERING["symbol"](1) ** 2]
    expressions += [sympy.ImmutableMatrix([x]), sympy.Poly(x, modulus=3), sympy.Sum(x, (x, 1, y))]
    path, masked = DIFFERING["path"](1), np.ma.array([1, 2], "i1", mask=[0, 1])
    before = fingerprint([expressions, path, masked])
    for expression in expressions:
        for part in sympy.preorder_traversal(expression):
            _ = hash(part), part.is_positive, part.is_real, str(part), part.free_symbols
    _ = hash(path), path.parts, str(path), masked.fill_value, masked.filled()
    assert fingerprint([expressions, path, masked]) == before


def test_what_a_logger_needs_for_logging_does_not_count():
    class Prefixed(logging.LoggerAdapter):
        def __init__(self, prefix):
            super().__init__(logging.getLogger("log"))
            self.prefix = prefix

        def process(self, message, options):
            return f"{self.prefix} {message}", options

    assert fingerprint(Prefixed("rank 0")) == fingerprint(logging.getLogger())


def test_a_host_compiles_a_form_once_whatever_a_subclass_adds():
    forms = [each * ufl.dx for each in (Field(1), Field(2), ufl.Coefficient(SPACE))]
    assert len(set(map(step_fingerprint, forms))) == 1
