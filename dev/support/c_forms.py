"""Prints FFCx's C for some forms as JSON: `python c_forms.py OLDER_MESHES NAME...`."""

import json
import sys

import basix.ufl
import ffcx.compiler
import ffcx.options
import numpy as np
import ufl
from ufl import div, dS, ds, dx, grad, inner


def mesh(cell, dimension, degree=1):
    return ufl.Mesh(basix.ufl.element("P", cell, degree, shape=(dimension,)))


def space(domain, family, degree, shape=None):
    cell = domain.ufl_cell().cellname
    return ufl.FunctionSpace(domain, basix.ufl.element(family, cell, degree, shape=shape))


def mixed(*spaces):
    element = basix.ufl.mixed_element([part.ufl_element() for part in spaces])
    return ufl.FunctionSpace(spaces[0].ufl_domain(), element)


def stokes():
    domain = mesh("triangle", 2)
    both = mixed(space(domain, "P", 2, (2,)), space(domain, "P", 1))
    (u, p), (v, q) = ufl.TrialFunctions(both), ufl.TestFunctions(both)
    return (inner(grad(u), grad(v)) - p * div(v) - div(u) * q) * dx


def wave():
    domain = mesh("triangle", 2)
    flux = space(domain, "BDM", 2)
    both = mixed(flux, flux, space(domain, "DG", 2, (2,)))
    (s0, s1, u), (t0, t1, v) = ufl.TrialFunctions(both), ufl.TestFunctions(both)
    s, t = ufl.as_tensor([s0, s1]), ufl.as_tensor([t0, t1])
    dt = ufl.Constant(domain)
    return (inner(s, t) + inner(u, v) + dt * inner(u, div(t)) - dt * inner(div(s), v)) * dx


def facets():
    domain = mesh("triangle", 2)
    scalars = space(domain, "DG", 1)
    u, v = ufl.TrialFunction(scalars), ufl.TestFunction(scalars)
    n, h = ufl.FacetNormal(domain), ufl.CellDiameter(domain)
    jumps = inner(ufl.jump(u, n), ufl.jump(v, n)) / ufl.avg(h)
    return (jumps - inner(ufl.avg(grad(u)), ufl.jump(v, n))) * dS + u * v / h * ds


def hyperelasticity():
    domain = mesh("tetrahedron", 3)
    vectors = space(domain, "P", 2, (3,))
    u = ufl.Coefficient(vectors)
    f = ufl.Identity(3) + grad(u)
    energy = (ufl.tr(f.T * f) - 2 * ufl.ln(ufl.det(f)) + ufl.ln(ufl.det(f)) ** 2) * dx(degree=4)
    return ufl.derivative(ufl.derivative(energy, u), u)


def maxwell():
    edges = space(mesh("tetrahedron", 3), "N1curl", 2)
    u, v = ufl.TrialFunction(edges), ufl.TestFunction(edges)
    return inner(ufl.curl(u), ufl.curl(v)) * dx - inner(u, v) * dx


def hexahedra():
    scalars = space(mesh("hexahedron", 3), "Q", 3)
    return inner(grad(ufl.TrialFunction(scalars)), grad(ufl.TestFunction(scalars))) * dx


def nonlinear():
    domain = mesh("quadrilateral", 2, degree=2)
    scalars = space(domain, "Q", 1)
    f, g, v = ufl.Coefficient(scalars), ufl.Coefficient(scalars), ufl.TestFunction(scalars)
    x = ufl.SpatialCoordinate(domain)
    switch = ufl.conditional(ufl.And(f > 0.5, x[0] < g), ufl.sin(f), ufl.max_value(f, g))
    return switch * v * dx(degree=2) + ufl.exp(g) * inner(grad(f), grad(v)) * dx(1, degree=3)


def complex_helmholtz():
    scalars = space(mesh("triangle", 2), "P", 2)
    u, v, k = ufl.TrialFunction(scalars), ufl.TestFunction(scalars), ufl.Coefficient(scalars)
    return inner(grad(u), grad(v)) * dx - k**2 * inner(u, v) * dx + 1j * k * inner(u, v) * ds


def expression():
    f = ufl.Coefficient(space(mesh("triangle", 2), "P", 2))
    return ufl.sqrt(1 + f**2) * grad(f), np.array([[0.0, 0.0], [0.25, 0.5]])


FORMS = {
    form.__name__: form
    for form in (
        *(stokes, wave, facets, hyperelasticity, maxwell, hexahedra, nonlinear),
        *(complex_helmholtz, expression),
    )
}


def generate(name):
    scalar = "complex128" if name.startswith("complex") else "float64"
    options = ffcx.options.get_options({"scalar_type": scalar})
    code, _ = ffcx.compiler.compile_ufl_objects([FORMS[name]()], options, namespace="test")
    return code[1]


if __name__ == "__main__":
    for _ in range(int(sys.argv[1])):
        mesh("triangle", 2)
    print(json.dumps({name: generate(name) for name in sys.argv[2:] or FORMS}))
