import collections
import dataclasses
import decimal
import enum
import fractions
import functools
import itertools
import math
import pathlib
import random
import struct
import sys
import threading
import types

import numpy as np
import pytest
from mako.template import Template
from support.jobs import run

from spmdcache import UnkeyableError, fingerprint, register_key
from spmdcache.keys import content_digest


@dataclasses.dataclass
class Mesh:
    cells: int


@dataclasses.dataclass(frozen=True, slots=True)
class Grid:
    cells: int


class Cell(enum.Enum):
    TRIANGLE = 1
    QUAD = 2


class Plain:
    def __init__(self, degree):
        self.degree = degree

    @functools.cached_property
    def dofs(self):
        return self.degree + 1


class DropsItsCallback:
    def __init__(self, callback):
        self.callback = callback

    def __getstate__(self):
        return {}


def with_middle(value):
    array = np.zeros(100_000)
    array[50_000] = value
    return array


NUMBERS = [1, 1.0, True, np.float32(1), np.float64(1), np.int64(1), 1 + 0j, "1", b"1"]
NUMBERS += [fractions.Fraction(1), decimal.Decimal(1), np.array(1.0), np.array([1.0])]
DISTINCT = [
    *NUMBERS,
    *[(number,) for number in NUMBERS],
    *[frozenset([number]) for number in NUMBERS[:11]],
    *[0.0, -0.0, 0, False, None, "", b"", (), [], {}, set(), frozenset(), math.nan, math.inf],
    *[math.nextafter(1.0, 2.0), -1, 2**64, 2**20_000, "\ud800", pathlib.Path("1")],
    *[("ab", "c"), ("a", "bc"), ["ab", "c"], (("ab",), "c"), ("ab", ("c",))],
    *[{"a": 1, "b": 2}, {"b": 2, "a": 1}, collections.OrderedDict(a=1, b=2)],
    *[with_middle(0), with_middle(1e-300), np.zeros((2, 3)), np.zeros((3, 2)), np.zeros(6, "i8")],
    *[np.zeros((0, 2)), np.zeros((2, 0)), np.array([-0.0]), np.array([0.0])],
    *[np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 2], mask=[1, 0]), np.array([1, 2])],
    *[np.longdouble(1), np.nextafter(np.longdouble(1), 2), np.array([1, "a"], dtype=object)],
    *[np.zeros(2, "i1,f8"), np.ones(2, "i1,f8"), np.dtype("f4"), np.dtype("f8"), np.sin, np.cos],
    *[Mesh(1), Mesh(2), Grid(1), Grid(2), Plain(1), Plain(2), Cell.TRIANGLE, Cell.QUAD, Mesh, Grid],
    *[types.SimpleNamespace(a=1), types.SimpleNamespace(b=1), range(3), range(4), slice(3)],
    *[types.SimpleNamespace(a=1, b=2), types.SimpleNamespace(b=2, a=1)],
    *[DropsItsCallback(math.sin), DropsItsCallback(math.cos), math, np, "a".upper, "b".upper],
    *[Template("${x}"), Template("${y}")],
    *[functools.partial(pow, 2), functools.partial(pow, 3), lambda x: x + 1, lambda x: x + 2],
]


def test_values_that_could_give_other_code_have_other_keys():
    keys = collections.defaultdict(list)
    for index, value in enumerate(DISTINCT):
        keys[fingerprint(value)].append(index)
    assert [indices for indices in keys.values() if len(indices) > 1] == []


ODD_NAN = struct.unpack("<d", struct.pack("<Q", 0xFFF8_0000_0000_0123))[0]
SHARED = [1, 2]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (math.nan, ODD_NAN),
        (np.array([math.nan]), np.array([ODD_NAN])),
        (np.arange(12.0).reshape(3, 4)[:, ::2], np.array([[0.0, 2], [4, 6], [8, 10]])),
        (np.asfortranarray(np.eye(3, 2)), np.eye(3, 2)),
        ({8, 16, 0}, {0, 16, 8}),
        ([SHARED, SHARED], [[1, 2], [1, 2]]),
    ],
)
def test_equal_values_have_one_key(one, other):
    assert fingerprint(one) == fingerprint(other)


def test_padding_bytes_are_not_content():
    layout = np.dtype("i1,f8", align=True)
    dirty = np.full(32, 0xAB, np.uint8).view(layout)
    dirty["f0"], dirty["f1"] = 0, 0
    assert fingerprint(dirty) == fingerprint(np.zeros(2, layout))


def test_using_a_cached_property_keeps_the_key():
    used = Plain(2)
    assert used.dofs == 3
    assert fingerprint(used) == fingerprint(Plain(2))


def test_keys_do_not_depend_on_the_hash_seed(launch):
    script = """
import dataclasses, enum, spmdcache
class Cell(enum.Enum):
    A = 1; B = 2
class Names(frozenset): pass
@dataclasses.dataclass(frozen=True)
class Term:
    name: str
import mako.template, sympy
class Field(sympy.Symbol): pass
unknown = sympy.Function("u")(Field("x", real=True)).diff(Field("x", real=True))
def pick(x): return x in {"p", "q", "r", "s"}
words = {"alpha", "beta", "gamma", "delta"}
print(spmdcache.fingerprint([words, frozenset(map(frozenset, words)), set(Cell), Names(words),
                             set(map(Term, words)), pick, {pick, Term, Cell}, unknown,
                             mako.template.Template("${x}")]))
"""
    environments = [launch.environment({"PYTHONHASHSEED": seed}) for seed in range(4)]
    printed = {run([sys.executable, "-c", script], env=env).stdout for env in environments}
    assert [len(key.strip()) for key in printed] == [32]


def test_the_encoding_is_pinned_because_stored_entries_depend_on_it():
    value = (None, True, -7, 0.5, 1j, "é", b"x" * 40, [1], {"a": {2, 3}}, np.arange(3, dtype="<i4"))
    assert fingerprint(value) == "18e05c7b146dbedb595a1839682d0764"


def test_cycles_have_keys():
    def ring(*items):
        items = list(items)
        items.append(items)
        return items

    assert fingerprint(ring(1)) == fingerprint(ring(1)) != fingerprint(ring(2))


def test_dense_cycles_and_shared_parts_take_no_time():
    clique = [[] for _ in range(40)]
    for node in clique:
        node += clique
    doubled = ()
    for _ in range(200):
        doubled = (doubled, doubled)
    assert fingerprint(clique) != fingerprint(doubled)


def test_deep_nesting_has_a_key():
    def nest(leaf):
        return functools.reduce(lambda inner, _: [inner], range(10_000), leaf)

    assert fingerprint(nest(1)) == fingerprint(nest(1)) != fingerprint(nest(2))


def test_a_key_function_that_never_ends_is_refused():
    class Endless:
        pass

    register_key(Endless, lambda _: Endless())
    with pytest.raises(UnkeyableError, match="nested more than"):
        fingerprint(Endless())


@pytest.mark.parametrize(
    "value", [object(), threading.Lock(), (n for n in ()), [Plain(threading.Lock())], sys.__stdin__]
)
def test_what_has_only_an_address_is_refused(value):
    with pytest.raises(UnkeyableError, match="register_key"):
        fingerprint(value)


def test_register_key_covers_subclasses():
    class Handle:
        def __init__(self, name):
            self.name, self.lock = name, threading.Lock()

    class Special(Handle):
        pass

    register_key(Handle, lambda handle: handle.name)
    assert fingerprint(Special("a")) == fingerprint(Special("a")) != fingerprint(Special("b"))
    assert fingerprint(Special("a")) not in (fingerprint(Handle("a")), fingerprint("a"))


def test_random_values_share_a_key_only_if_they_are_the_same():
    rng = random.Random(0)

    def make(depth):
        if depth == 0 or rng.random() < 0.3:
            return rng.choice([0, 1, 1.0, True, None, "", "a", "aa", b"a"])
        return rng.choice([tuple, list])(make(depth - 1) for _ in range(rng.randrange(3)))

    pairs = {(fingerprint(value), repr(value)) for value in map(make, itertools.repeat(3, 5000))}
    assert len(pairs) == len(dict(pairs)) == len({text for _, text in pairs}) > 1000


def test_results_compare_by_content():
    assert content_digest({"a": 1, "b": [SHARED, SHARED]}) == content_digest(
        {"b": [[1, 2], [1, 2]], "a": 1}
    )
    assert content_digest({"a": 1, "b": 2}) != content_digest({"a": 2, "b": 1})
