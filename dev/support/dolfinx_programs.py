"""DOLFINx programs that know nothing of spmdcache. Each returns numbers to compare."""

import itertools

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem, la, mesh
from mpi4py import MPI
from ufl import dS, ds, dx, grad, inner


def square(comm=MPI.COMM_WORLD, **options):
    return mesh.create_unit_square(comm, 4, 4, **options)


def total(form, **options):
    compiled = fem.form(form, **options)
    return compiled.mesh.comm.allreduce(fem.assemble_scalar(compiled))


def vector_norm(form, **options):
    vector = fem.assemble_vector(fem.form(form, **options))
    vector.scatter_reverse(la.InsertMode.add)
    return float(la.norm(vector))


def matrix_norm(form):
    matrix = fem.assemble_matrix(fem.form(form))
    matrix.scatter_reverse()
    return matrix.squared_norm()


def function(space, values, **options):
    result = fem.Function(space, **options)
    result.interpolate(values)
    return result


def facet_integrals():
    domain = square()
    V = fem.functionspace(domain, ("DG", 1))
    u, v, n = ufl.TrialFunction(V), ufl.TestFunction(V), ufl.FacetNormal(domain)
    f = function(V, lambda x: 1 + x[0] * x[1])
    left = mesh.locate_entities_boundary(domain, 1, lambda x: np.isclose(x[0], 0))
    marked = ds(subdomain_data=mesh.meshtags(domain, 1, left, 7))
    penalty = 4 / ufl.avg(ufl.CellDiameter(domain)) * ufl.jump(u) * ufl.jump(v)
    a = inner(grad(u), grad(v)) * dx + (penalty - inner(ufl.avg(grad(u)), ufl.jump(v, n))) * dS
    return [matrix_norm(a), vector_norm(f * v * marked(7) + 2 * v * marked + f("+") * v("-") * dS)]


def mixed_elements():
    domain = square()
    parts = [basix.ufl.element("BDM", "triangle", 1), basix.ufl.element("DG", "triangle", 0)]
    W = fem.functionspace(domain, basix.ufl.mixed_element(parts))
    w = fem.Function(W)
    w.sub(0).interpolate(lambda x: (x[1], 2 + x[0]))
    w.sub(1).interpolate(lambda x: 1 + x[0])
    (sigma, p), (tau, q) = ufl.split(w), ufl.TestFunctions(W)
    F = ((1 + p**2) * inner(sigma, tau) + p * ufl.div(tau) + (p + ufl.div(sigma)) * q) * dx
    J = ufl.derivative(F, w)
    diagonal = vector_norm(J, form_compiler_options={"part": "diagonal"})
    return [vector_norm(F), matrix_norm(J), diagonal]


def expressions():
    domain = square()
    V, W = fem.functionspace(domain, ("P", 2)), fem.functionspace(domain, ("DG", 1, (2,)))
    unused, f = function(V, lambda x: x[1]), function(V, lambda x: x[0] ** 2)
    a, b = fem.Constant(domain, 2.0), fem.Constant(domain, 5.0)
    flux = a / b * grad(ufl.diff(f * (t := ufl.variable(unused)), t)) + ufl.SpatialCoordinate(
        domain
    )
    result = function(W, fem.Expression(flux, W.element.interpolation_points))
    basis = fem.Expression(b * ufl.TestFunction(V), np.array([[0.2, 0.3]]))
    values = basis.eval(domain, np.array([0], dtype=np.int32))
    return [float(la.norm(result.x)), float(np.linalg.norm(values))]


def positions():
    """Forms that differ only in which constant or coefficient stands where."""
    domain = square()
    V = fem.functionspace(domain, ("P", 1))
    f, g = function(V, lambda x: x[0]), function(V, lambda x: 3 + x[1])
    constants = [fem.Constant(domain, 1.0 + n) for n in range(12)]
    forms = [f * g.dx(0) * dx, g * f.dx(0) * dx]
    forms += [(a - 2 * b) * a * b * f * dx for a, b in itertools.pairwise(constants)]
    return [total(form) for form in (*forms[:3], *forms[-4:])]


def complex_numbers():
    domain = square()
    a, b = (fem.Constant(domain, np.array(value)) for value in ([1j, 2], [3, 4 + 1j]))
    values = [total(inner(*pair) * dx(domain), dtype=np.complex128) for pair in ((a, b), (b, a))]
    return [part for value in values for part in (value.real, value.imag)]


def two_meshes():
    domain = square()
    cells = mesh.locate_entities(domain, 2, lambda x: x[0] <= 0.5)
    half, cell_map, *_ = mesh.create_submesh(domain, 2, cells)
    f = function(fem.functionspace(domain, ("P", 1)), lambda x: 1 + x[1])
    g = function(fem.functionspace(half, ("P", 1)), lambda x: x[0])
    return [total(f * g.dx(0) * dx(half), entity_maps=[cell_map])]


def compiled_before_the_mesh():
    symbolic = ufl.Mesh(basix.ufl.element("P", "triangle", 1, shape=(2,)))
    c = ufl.Constant(symbolic)
    compiled = fem.compile_form(MPI.COMM_WORLD, c * c * dx)
    domain = square()
    form = fem.create_form(compiled, [], domain, {}, {}, {c: fem.Constant(domain, 3.0)})
    return [domain.comm.allreduce(fem.assemble_scalar(form))]


def everything():
    programs = [facet_integrals, mixed_elements, expressions, positions, complex_numbers]
    programs += [two_meshes, compiled_before_the_mesh]
    return {program.__name__: program() for program in programs}
