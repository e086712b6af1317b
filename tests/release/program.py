"""A job that uses each kind of key and of build. Both the release and today's code run it."""

import ctypes
import dataclasses
import enum
import functools
import math
import sys
from pathlib import Path

import loopy as lp
import numpy as np
from mpi4py import MPI
from support.jobs import report

import spmdcache

SCALE = 3
TABLE = {"a": 1, "b": [2, 3]}


class Cell(enum.Enum):
    TRIANGLE = 3


@dataclasses.dataclass(frozen=True)
class Element:
    cell: Cell
    degree: int


class Space:
    def __init__(self, degree):
        self.degree, self.comm = degree, MPI.COMM_WORLD

    @spmdcache.cached
    def nodes(self, dimension):
        return math.comb(self.degree + dimension, dimension)

    @classmethod
    @spmdcache.cached
    def name(cls, suffix):
        return cls.__name__ + suffix


def helper(n):
    return SCALE * n + TABLE["a"]


@spmdcache.cached
def kinds(*values, power=2, **named):
    return [len(values), power, list(named)]


@spmdcache.cached
def total(array, element):
    return float(np.sum(array)) * element.degree * element.cell.value


@spmdcache.cached
def with_helper(n):
    return helper(n)


@spmdcache.cached
def applied(function, n):
    return function(n)


def shifter(shift):
    @spmdcache.cached
    def shifted(n):
        return n + shift

    return shifted


@spmdcache.cached(depends=["template.txt", helper], version=2)
def filled(n):
    return Path("template.txt").read_text().format(n)


@spmdcache.cached(key=lambda lock, n: n)
def keyed(lock, n):
    return -n


@spmdcache.cached(ignore=["rank"], canonical=False)
def ignoring(n, rank):
    return Element(Cell.TRIANGLE, n)


@spmdcache.cached(generate="all")
def together(n, comm):
    return comm.allreduce(n)


@spmdcache.cached
def outer(n):
    spmdcache.record("inside", n)
    return with_helper(n) + 1


@spmdcache.cached(canonical=spmdcache.canonicalize)
def respelled(n):
    return spmdcache.canonicalize(f"int plus(int x) {{ int y = x + {n}; return y; }}")


@spmdcache.cached
def source(n):
    return f"int times(int x) {{ int factor = {n}; return factor * x; }}"


@spmdcache.cached
def axpy(dtype):
    kernel = lp.make_kernel("{[i]: 0 <= i < n}", "y[i] = y[i] + a * x[i]", lang_version=(2018, 2))
    return lp.add_dtypes(kernel, {"a,x,y": dtype})


def generators():
    mixed = (None, True, 1, 1.5, 2j, "é", b"b", (1, [2]), {"k": 1}, {"x", "y"}, Path("a/b"))
    return {
        "kinds": kinds(*mixed, range(3), np.float32(1), np.dtype("i4"), float, z=1, a=2),
        "total": total(np.arange(6.0).reshape(2, 3), Element(Cell.TRIANGLE, 2)),
        "helper": with_helper(2),
        "functions": [
            applied(each, 4) for each in (helper, math.sqrt, functools.partial(pow, 3), np.square)
        ]
        == [13, 2, 81, 16],
        "closures": [shifter(1)(1), shifter(2)(1)],
        "depends": filled(5),
        "key": keyed(object(), 4),
        "ignore": ignoring(7, MPI.COMM_WORLD.rank).degree,
        "methods": [Space(2).nodes(3), Space.name("!")],
        "all": together(5, MPI.COMM_WORLD),
        "nested": outer(3),
        "map": with_helper.map([10, 11, 12]),
    }


def libraries():
    # A last argument asks for a spelling that the release has never seen.
    name = sys.argv[-1] if len(sys.argv) > 1 else "x"
    spelled = spmdcache.compile_c(f"int next(int {name}) {{ return {name} + 1; }}")
    headed = spmdcache.compile_c(
        '#include <math.h>\n#include "sub/own.h"\n'
        "double norm(double x) { return SCALE * hypot(x, OWN); }",
        flags=["-DSCALE=2", "-Wall"],
        include_dirs=["include"],
    )
    headed.norm.restype = ctypes.c_double
    tuned = spmdcache.compile_c(source(6), flags="-O3 -march=native")
    y = np.ones(3)
    spmdcache.compile_loopy(axpy(np.float64))(a=2.0, x=np.arange(3.0), y=y)
    spmdcache.record("y", y)
    return {
        "spelled": spelled.next(1),
        "header": headed.norm(ctypes.c_double(3)),
        "native": tuned.times(7),
        "canonical": spmdcache.compile_c(respelled(4), compiler="cc").plus(1),
        "loopy": y.tolist(),
    }


report({"package": spmdcache.__file__, "values": generators() | libraries()})
