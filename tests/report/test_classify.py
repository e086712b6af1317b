import collections
import dataclasses
import decimal
import fractions
import math
import pickle
import types
from pathlib import Path

import loopy
import numpy as np
import pytest

from spmdcache import compare

KERNEL = "void f(double *A, double x) { double s = x * x; A[0] = s - 1.5; }"
RENAMED = "void f(double *A, double x) { double t = x * x; A[0] = t - 1.5; }"
WRONG = "void f(double *A, double x) { double s = x * x; A[0] = s + 1.5; }"

Pair = collections.namedtuple("Pair", "header source")


@dataclasses.dataclass(frozen=True)
class Frozen:
    code: object


class Plain:
    def __init__(self, code):
        self.code = code


class Slotted:
    __slots__ = ("code",)

    def __init__(self, code):
        self.code = code


class Memoizing(Plain):
    def __getstate__(self):
        return {"code": self.code}


@pytest.mark.parametrize(
    "value",
    [
        None,
        math.nan,
        10**5000,
        "",
        b"\0\1",
        {"b", "a", frozenset({1, 2})},
        {(1, "x"): [1.5j], Frozen(3): None},
        np.array([np.nan, -0.0, np.inf]),
        np.array(["NaT", "2020"], dtype="datetime64[Y]"),
        np.array([(1, np.nan)], dtype=[("i", "i1"), ("x", "f8")]),
        np.array([None, "a"], dtype=object),
        np.ma.masked_array([1.0, 2.0], [True, False], fill_value=0),
        np.zeros((0, 3)),
        np.longdouble(1) / 3,
        np.dtype("f4"),
        [fractions.Fraction(1, 3), decimal.Decimal("NaN"), Path("a"), range(3), math.sin, Plain],
        collections.defaultdict(list, a=[1]),
        Slotted(KERNEL),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_is_identical_to_its_copy(value):
    assert compare(value, pickle.loads(pickle.dumps(value))).kind == "identical"


@pytest.mark.parametrize(
    ("wrap", "path"),
    [
        (lambda code: (1, code), "result[1]"),
        (lambda code: {"cell": [code]}, "result['cell'][0]"),
        (lambda code: Pair("", code), "result.source"),
        (lambda code: collections.deque([code]), "result[0]"),
        (lambda code: types.SimpleNamespace(code=code), "result.code"),
        (Frozen, "result.code"),
        (Plain, "result.code"),
        (Slotted, "result.code"),
    ],
)
def test_code_inside_a_container_is_classified_with_the_path_to_it(wrap, path):
    difference = compare(wrap(KERNEL), wrap(RENAMED))
    assert (difference.kind, difference.renames) == ("rename", {"s": "t"})
    assert difference.evidence.startswith(f"in {path}: ")


def test_the_worst_part_decides():
    difference = compare([KERNEL, 1.0, KERNEL], [RENAMED, 1.0 + 2e-16, KERNEL + " /* end */"])
    assert difference.kind == "last-digits"
    assert difference.evidence == "in result[1]: 1.0 against 1.0000000000000002"
    assert compare([KERNEL, KERNEL], [RENAMED, WRONG]).kind == "different"


def test_loopy_kernels_inside_a_container_are_classified():
    def kernel(iname):
        domain, work = f"{{[{iname}]: 0<={iname}<4}}", f"y[{iname}] = 2*x[{iname}]"
        return loopy.make_kernel(domain, work, lang_version=(2018, 2))

    assert compare({"k": kernel("i")}, {"k": kernel("j")}).kind == "rename"


@pytest.mark.parametrize(
    ("a", "b", "evidence"),
    [
        (1, 1.0, "type int against type float"),
        (1, True, "type int against type bool"),
        (2**60, 2**60 + 1, f"{2**60} against {2**60 + 1}"),
        (1.0, 1.000001, "1.0 against 1.000001"),
        (math.inf, 1e308, "inf against 1e+308"),
        (math.nan, 0.0, "nan against 0.0"),
        ([1, 2], [1, 2, 3], "length 2 against 3"),
        ({"a": 1}, {"b": 1}, "only one of them has ['a']"),
        ({1, 2}, {1, 3}, "in result{1}: 2 against 3"),
        (b"abc", b"abde", "3 and 4 bytes that part at offset 2"),
        (math.sin, math.cos, "sin against cos"),
        (np.ones(2), np.ones(3), "float64(2,) against float64(3,)"),
        (np.ones(2), np.ones(2, "f4"), "float64(2,) against float32(2,)"),
        (np.eye(2), np.ones((2, 2)), "0.0 against 1.0 at [0, 1]; 2 of 4 entries changed"),
        (np.array([3]), np.array([4]), "3 against 4 at [0]; 1 of 1 entries changed"),
    ],
)
def test_different_values_come_with_evidence(a, b, evidence):
    difference = compare(a, b)
    assert (difference.kind, difference.evidence) == ("different", evidence)


@pytest.mark.parametrize(
    ("a", "b", "kind"),
    [
        (0.1 + 0.2, 0.3, "last-digits"),
        (0.0, -0.0, "last-digits"),
        (1j * (0.1 + 0.2), 0.3j, "last-digits"),
        (np.float32(1), np.float32(1.0000001), "last-digits"),
        (np.array([0.1 + 0.2, np.nan]), np.array([0.3, np.nan]), "last-digits"),
        (np.array([1j * (0.1 + 0.2)]), np.array([0.3j]), "last-digits"),
        (np.array([0.5, 1e-17]), np.array([0.5, -2e-17]), "last-digits"),
        (np.array([1e-17]), np.array([-2e-17]), "different"),
        (np.array([1e20, 1.0]), np.array([1e20, 2.0]), "different"),
        (np.array([np.inf]), np.array([-np.inf]), "different"),
        (np.arange(6.0)[::2], np.array([0.0, 2.0, 4.0]), "identical"),
        (fractions.Fraction(1, 3), fractions.Fraction(1, 4), "different"),
        (decimal.Decimal("1.5"), decimal.Decimal("2.5"), "different"),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, "identical"),
        ({"a": 1, "b": 2}, {"b": 1, "a": 2}, "different"),
        (collections.OrderedDict(a=1, b=2), collections.OrderedDict(b=2, a=1), "different"),
        ({(((((1,),),),),): 0}, {(((((2,),),),),): 0}, "different"),
    ],
)
def test_the_kind_of_numbers_and_data(a, b, kind):
    assert compare(a, b).kind == kind


@pytest.mark.parametrize(
    ("a", "b", "kind"),
    [
        ("def f(x):\n  return x+1", "def f(x):\n    return x + 1  # next\n", "formatting"),
        (
            "def f(x):\n if x:\n  x=1\n  return x",
            "def f(x):\n if x:\n  x=1\n return x",
            "different",
        ),
        ("def f():\n return 'a b'", "def f():\n return 'a  b'", "different"),
        ("def f():\n return 1", "def f():\n return 1.0", "different"),
        ("def f(x):\n return x", "def f(y):\n return y", "different"),
        ("#define N 1\n", "#define N 2\n", "different"),
        ("all:\n\tcc a.c\n", "all:\n cc a.c\n", "different"),
        ("x = 1\n", "x = 1", "different"),
        ("version 1.1", "version 1.10", "different"),
        ("w = 0.30000000000000004d0", "w = 0.3d0", "last-digits"),
        ("w = 0.30000000000000004\nn = 1", "w = 0.3\nn = 2", "different"),
        (KERNEL, "not C { at all", "different"),
    ],
)
def test_text_that_is_not_c_is_only_promised_what_can_be_known(a, b, kind):
    assert compare(a, b).kind == kind


def test_text_evidence_is_the_first_line_that_really_differs():
    difference = compare("w = 0.30000000000000004\nn = 1\n", "w = 0.3\nn = 2\n")
    assert (difference.evidence, difference.lines) == ("line 2", ("n = 1", "n = 2"))


def test_evidence_from_a_long_line_shows_the_place():
    a, b = compare("x, " * 9999 + "left", "x, " * 9999 + "right").lines
    assert (a[-7:], b[-8:]) == ("x, left", "x, right")
    assert len(a) < 120


def test_what_an_object_leaves_out_of_its_pickle_is_no_difference():
    a, b = Memoizing(KERNEL), Memoizing(KERNEL)
    a.memo = 1
    assert compare(a, b).kind == "identical"


def test_cycles_and_deep_nesting_end():
    def cycle(item):
        value = [item]
        value.insert(0, value)
        return value

    def nest(item):
        for _ in range(10_000):
            item = [item]
        return item

    assert compare(cycle(1), cycle(1)).kind == "identical"
    assert compare(cycle(1), cycle(2)).evidence == "in result[1]: 1 against 2"
    assert compare(nest(1), nest(2)).evidence.endswith("[0][0]: 1 against 2")


@pytest.mark.parametrize(("ulps", "kind"), [(32, "last-digits"), (33, "different")])
def test_last_digits_of_a_double_are_the_same_in_data_and_in_source(ulps, kind):
    a, b = 1.5, 1.5 + ulps * 2.0**-52
    for holding in (float, np.atleast_1d, "w = {}".format, "double f() {{ return {}; }}".format):
        assert compare(holding(a), holding(b)).kind == kind


@pytest.mark.parametrize(("ulps", "kind"), [(4, "last-digits"), (5, "different")])
def test_last_digits_of_a_single_are_the_same_in_data_and_in_source(ulps, kind):
    a, b = 1.5, 1.5 + ulps * 2.0**-23
    for holding in (np.float32, "float f() {{ return {}f; }}".format):
        assert compare(holding(a), holding(b)).kind == kind
