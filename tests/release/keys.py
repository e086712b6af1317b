"""A job that reports one digest of each kind, and stores a call and a library."""

import dataclasses
import enum
from fractions import Fraction
from pathlib import PurePosixPath

import basix.ufl
import loopy as lp
import numpy as np
import ufl
from support.jobs import report

import spmdcache

SCALE = 3


class Cell(enum.Enum):
    TRIANGLE = 3


@dataclasses.dataclass(frozen=True)
class Element:
    cell: Cell
    degree: int


def helper(n):
    return SCALE * n


@spmdcache.cached(version=2)
def generator(n, element=None):
    return helper(n)


mesh = ufl.Mesh(basix.ufl.element("P", "triangle", 1, shape=(2,)))
space = ufl.FunctionSpace(mesh, basix.ufl.element("P", "triangle", 2))
u, v, c = ufl.Coefficient(space), ufl.TestFunction(space), ufl.Constant(mesh)
kernel = lp.make_kernel("{[i]: 0 <= i < n}", "y[i] = 2 * x[i]", lang_version=(2018, 2))

VALUES = {
    "scalars": (None, True, 1, 2**70, 1.5, -0.0, float("nan"), 2j, "é", b"b"),
    "containers": [(1,), [1], {"b": 1, "a": 2}, {"x", "y"}, frozenset([1, 2]), range(3)],
    "standard objects": (Fraction(1, 3), PurePosixPath("a/b"), slice(1, 2), float),
    "arrays": (np.arange(6, dtype="<f8").reshape(2, 3).T, np.int32(1), np.dtype("<c8")),
    "UFL form": c * ufl.inner(ufl.grad(u), ufl.grad(v)) * ufl.dx + u * v * ufl.ds(1, degree=3),
    "UFL expression": ufl.sin(ufl.SpatialCoordinate(mesh)[0]) * u,
    "loopy kernel": lp.add_dtypes(kernel, {"x": np.float64}),
    "dataclass": Element(Cell.TRIANGLE, 2),
    "function": helper,
    "cached function": generator,
}

generator(2, element=("P", 1))
spmdcache.compile_c("int f(int x) { int y = x + N; return y; }", flags=["-DN=1"], compiler="cc")
digests = {name: spmdcache.fingerprint(value) for name, value in VALUES.items()}
report({"package": spmdcache.__file__, "values": digests})
