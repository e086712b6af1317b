"""UFL keys and canonical forms on Firedrake's objects, and what TSFC makes of them."""

import finat.ufl
import firedrake as fd
import numpy as np
import pytest
import tsfc
import ufl
from finat.point_set import PointSet
from finat.quadrature import QuadratureRule
from support.ufl_forms import Expressions, history
from tsfc.ufl_utils import extract_firedrake_constants

from spmdcache import fingerprint
from spmdcache.canonical.ufl import canonical_form, steady_order


@pytest.fixture(scope="module")
def spaces():
    mesh = fd.UnitSquareMesh(1, 1, comm=fd.COMM_SELF)
    return fd.FunctionSpace(mesh, "P", 1), fd.VectorFunctionSpace(mesh, "P", 1)


def random_form(seed, made, V, W):
    """The constants' values vary with the history too."""
    values = np.random.default_rng(made)
    with history(made):
        scalars = [fd.Constant(values.random()) for _ in range(3)] + [fd.Function(V)]
        vectors = [fd.Constant(values.random(2)) for _ in range(2)] + [fd.Function(W)]
        expression = Expressions(seed, scalars, vectors).scalar(2)
        return fd.inner(expression, fd.TestFunction(V)) * fd.dx(degree=2)


@pytest.mark.parametrize("seed", range(8))
def test_every_history_gives_one_key_and_one_kernel_from_tsfc(seed, spaces):
    outcomes = set()
    for made in (8, 9, 98):
        form = random_form(seed, made, *spaces)
        result = canonical_form(form)
        assert result.coefficients() == form.coefficients()
        with history(made + 20), steady_order():
            (kernel,) = tsfc.compile_form(result)
        outcomes.add((fingerprint(form), result.signature(), fingerprint(kernel.ast)))
    assert len(outcomes) == 1


def test_meshes_numbered_across_a_power_of_ten_give_one_kernel():
    def form(first):
        fd.COMM_SELF.Set_attr(fd.utils.FIREDRAKE_UID, first)
        mesh = fd.UnitSquareMesh(1, 1, comm=fd.COMM_SELF)
        fd.COMM_SELF.Set_attr(fd.utils.FIREDRAKE_UID, first + 100)
        part = fd.Submesh(mesh, 2, None)
        dx = fd.Measure("dx", part, intersect_measures=[fd.Measure("dx", mesh)])
        return fd.SpatialCoordinate(mesh)[0] * fd.SpatialCoordinate(part)[0] * dx

    forms = [form(500), form(950)]
    with steady_order():
        kernels = [tsfc.compile_form(canonical_form(each))[0].ast for each in forms]
    assert forms[0].signature() != forms[1].signature()
    assert fingerprint(forms[0]) == fingerprint(forms[1])
    assert fingerprint(kernels[0]) == fingerprint(kernels[1])


if not hasattr(ufl.Measure, "intersect_measures"):  # then a form has one mesh
    del test_meshes_numbered_across_a_power_of_ten_give_one_kernel


def test_constants_keep_their_order_and_shapes_and_the_callers_keep_their_values(spaces):
    with history(9):
        a, b = fd.Constant([5.0, 6.0]), fd.Constant(1.0)
    result = canonical_form(b * a[0] * fd.TestFunction(spaces[0]) * fd.dx)
    assert [c.ufl_shape for c in extract_firedrake_constants(result)] == [(2,), ()]
    assert (a.values().tolist(), float(b)) == ([5.0, 6.0], 1.0)
    assert fingerprint(a) != fingerprint(b) == fingerprint(fd.Constant(7.0, name="nu"))


def test_coefficients_keep_their_order_beside_one_on_a_plain_ufl_mesh(spaces):
    V, _ = spaces
    plain = ufl.FunctionSpace(ufl.Mesh(V.mesh().ufl_coordinate_element()), V.ufl_element())
    with history(50):
        form = fd.Function(V) / ufl.Coefficient(plain) * fd.dx(V.mesh())
    assert canonical_form(form).coefficients() == form.coefficients()


def test_interpolations_ignore_the_history_and_differ_by_target(spaces):
    V, _ = spaces

    def interpolations(made):
        with history(made):
            c = fd.Constant(made) * fd.Constant(1.0) * fd.Function(V)
            mixed = fd.Function(V * V)
            return [
                fd.interpolate(c, V),
                fd.interpolate(c, V.reconstruct(degree=2)),
                fd.interpolate(c * fd.TestFunction(V), fd.Cofunction(V.dual())),
                fd.interpolate(c * mixed, V * V),
                fd.point_expr(lambda x: x, function_space=V)(c) * fd.dx,
            ]

    keys = [fingerprint(each) for each in interpolations(0)]
    assert len(set(keys)) == len(keys)
    assert [fingerprint(canonical_form(each)) for each in interpolations(9)] == keys


def test_finat_elements_go_by_content():
    def elements():
        P2 = fd.FiniteElement("P", "triangle", 2)
        RT = fd.FiniteElement("RT", "triangle", 1)
        line = fd.FiniteElement("P", "interval", 1)
        rules = [QuadratureRule(PointSet([[0.3, 0.3]]), [w]) for w in (0.5, np.nextafter(0.5, 1))]
        points = [fd.FiniteElement("Quadrature", "triangle", 1, quad_scheme=rule) for rule in rules]
        return [
            P2,
            P2.reconstruct(variant="integral"),
            P2["facet"],
            fd.BrokenElement(P2),
            fd.TensorElement(P2),
            fd.TensorElement(P2, symmetry=True),
            fd.MixedElement(P2, RT),
            fd.HDiv(fd.TensorProductElement(RT, line)),
            finat.ufl.WithMapping(RT, "identity"),
            *points,
            *map(fd.VectorElement, points),
        ]

    keys = [fingerprint(element) for element in elements()]
    assert len(set(keys)) == len(keys)
    assert [fingerprint(element) for element in elements()] == keys
