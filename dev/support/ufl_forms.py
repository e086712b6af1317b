"""Seeded random UFL expressions, built as by processes with different histories."""

import contextlib
import itertools
import random

import ufl
from ufl import classes
from ufl.utils.counted import Counted

# Chosen so that the objects of one form are numbered across 9/10, 99/100 and 999/1000.
HISTORIES = (0, 8, 9, 97, 98, 99, 985)


@contextlib.contextmanager
def history(made):
    """Inside, UFL counts on as if `made` objects of every kind existed."""
    kinds = (classes.Coefficient, classes.Constant, classes.Label, classes.Index, Counted)
    before = [kind._counter for kind in kinds], ufl.Mesh._ufl_global_id
    for kind in kinds:
        kind._counter = itertools.count(made)
    ufl.Mesh._ufl_global_id = made
    try:
        yield
    finally:
        for kind, counter in zip(kinds, before[0], strict=True):
            kind._counter = counter
        ufl.Mesh._ufl_global_id = before[1]


def basix_mesh():
    import basix.ufl

    return ufl.Mesh(basix.ufl.element("P", "triangle", 1, shape=(2,)))


def basix_space(mesh, degree=1, shape=None):
    import basix.ufl

    return ufl.FunctionSpace(mesh, basix.ufl.element("P", "triangle", degree, shape=shape))


class Shift(classes.Operator):
    """An operator of a user's, with a parameter that is no operand."""

    ufl_shape = ufl_free_indices = ufl_index_dimensions = ()

    def __init__(self, operand, offset):
        super().__init__((operand,))
        self.offset = offset

    def _ufl_expr_reconstruct_(self, operand):
        return Shift(operand, self.offset)


class Expressions:
    """Draws expressions from given scalars and 2-vectors. Equal seeds write the same source."""

    def __init__(self, seed, scalars, vectors, *, zeros=True):
        self.zeros = zeros  # FFCx cannot compile a zero that has free indices
        self.choose = random.Random(seed).choice
        self.scalars, self.vectors = list(scalars), list(vectors)
        self.i, self.j = ufl.indices(2)

    def scalar(self, depth):
        if depth == 0:
            return self.choose(self.scalars)
        i, j = self.choose([(self.i, self.j), ufl.indices(2)])

        def s():
            return self.scalar(depth - 1)

        def v():
            return self.vector(depth - 1)

        def positive():
            return ufl.gt(ufl.real(self.choose(self.scalars)), 0.5)

        def zero_or(term):
            return ufl.conditional(positive(), (0 if self.zeros else 2) * term, term)

        def derivative():
            x = ufl.variable(s())
            return ufl.diff(x * x * s(), x)

        def two_indices():
            w = self.choose(self.vectors)
            matrix = ufl.outer(self.choose(self.vectors), self.choose(self.vectors))
            pair = self.choose(
                [lambda: zero_or(w[i]) * zero_or(w[j]), lambda: zero_or(w[i] * w[j])]
            )
            return pair() * matrix[i, j]

        result = self.choose(
            [
                lambda: s() + s(),
                lambda: s() - s(),
                lambda: s() * s(),
                lambda: s() * s() * s(),
                lambda: s() / (2 + s() ** 2),
                lambda: ufl.sin(s()),
                lambda: ufl.inner(v(), v()),
                lambda: abs(ufl.inner(v(), v())),
                lambda: ufl.dot(v(), v()),
                lambda: v()[self.choose([0, 1])],
                lambda: zero_or(self.choose(self.vectors)[i]) * self.choose(self.vectors)[i],
                two_indices,
                derivative,
            ]
        )()
        self.scalars.append(result)  # later draws share it
        return result

    def vector(self, depth):
        if depth == 0:
            return self.choose(self.vectors)
        return self.choose(
            [
                lambda: self.choose(self.vectors),
                lambda: self.vector(depth - 1) + self.vector(depth - 1),
                lambda: self.scalar(depth - 1) * self.vector(depth - 1),
                lambda: ufl.as_vector([self.scalar(depth - 1), self.scalar(depth - 1)]),
            ]
        )()


def random_expression(seed, made, *, depth=3, meshes=2, zeros=True):
    """A scalar on Basix elements, built after `made` other objects of every kind."""
    with history(made):
        domains = [basix_mesh() for _ in range(meshes)]
        mesh = domains[0]
        scalars = [ufl.Constant(mesh) for _ in range(3)]
        scalars += [ufl.Coefficient(basix_space(mesh)) for _ in range(2)]
        vectors = [ufl.Constant(mesh, (2,)) for _ in range(2)]
        vectors += [ufl.Coefficient(basix_space(mesh, shape=(2,)))]
        vectors += [ufl.SpatialCoordinate(domain) for domain in domains]
        return Expressions(seed, scalars, vectors, zeros=zeros).scalar(depth), mesh
