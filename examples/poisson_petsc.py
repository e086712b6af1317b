"""Solve -div grad u = f on the unit square with Lagrange triangles, loopy and PETSc.

    mpiexec -n 4 python examples/poisson_petsc.py -degree 2 -spmd_strict -log_view

The element kernel is generated and compiled once, on rank 0, and a second run does neither.
The exact solution is sin(pi x) sin(pi y), so the L2 error should fall as h^(degree + 1).
"""

import sys

import loopy as lp
import numpy as np
import petsc4py

import spmdcache

petsc4py.init(sys.argv)
from petsc4py import PETSc  # noqa: E402


def lattice(degree):
    """The nodes of the reference triangle, times the degree. Also the monomials' powers."""
    return np.array([(i, j) for j in range(degree + 1) for i in range(degree + 1 - j)])


@spmdcache.cached
def tabulate(degree, comm):
    """A quadrature rule, and the basis functions' values and gradients at its points."""
    line, line_weights = np.polynomial.legendre.leggauss(degree + 2)
    s, t = (axis.ravel() for axis in np.meshgrid((line + 1) / 2, (line + 1) / 2))
    points = np.stack([s, t * (1 - s)], axis=1)  # the square, collapsed onto the triangle
    weights = np.outer(line_weights, line_weights).ravel() / 4 * (1 - s)

    def monomials(at, powers):
        return np.prod(at[:, None, :] ** np.maximum(powers, 0), axis=2)

    powers = lattice(degree)
    basis = np.linalg.inv(monomials(powers / degree, powers))
    slopes = [powers @ axis * monomials(points, powers - axis) for axis in np.eye(2, dtype=int)]
    gradients = np.stack([slope @ basis for slope in slopes], axis=2)
    return points, weights, monomials(points, powers) @ basis, gradients


@spmdcache.cached
def element_kernel(degree, comm):
    """Every cell's stiffness matrix A and load vector b, from its vertices x."""
    points, weights, values, gradients = tabulate(degree, comm)
    tables = {"point": points, "weight": weights, "phi": values, "dphi": gradients}
    nq, nb = values.shape
    return lp.make_kernel(
        f"{{[c, q, r, i, j, k]: 0 <= c < cells and 0 <= q, r < {nq} and 0 <= i, j, k < {nb}}}",
        f"""
        J(d, e) := x[c, e + 1, d] - x[c, 0, d]
        det := J(0, 0)*J(1, 1) - J(0, 1)*J(1, 0)
        dx(p, n) := J(1, 1)*dphi[p, n, 0] - J(1, 0)*dphi[p, n, 1]
        dy(p, n) := J(0, 0)*dphi[p, n, 1] - J(0, 1)*dphi[p, n, 0]
        wave(p, d) := sin({np.pi}*(x[c, 0, d] + J(d, 0)*point[p, 0] + J(d, 1)*point[p, 1]))
        A[c, i, j] = sum(q, weight[q]*(dx(q, i)*dx(q, j) + dy(q, i)*dy(q, j)))/abs(det)
        b[c, k] = {2 * np.pi**2}*abs(det)*sum(r, weight[r]*phi[r, k]*wave(r, 0)*wave(r, 1))
        """,
        [
            lp.GlobalArg("x", np.float64, shape="cells, 3, 2"),
            *(constant(name, table) for name, table in tables.items()),
            ...,
        ],
        name="poisson",
        target=lp.CTarget(),
        lang_version=(2018, 2),
    )


def constant(name, table):
    space = lp.AddressSpace.GLOBAL
    return lp.TemporaryVariable(name, initializer=table, read_only=True, address_space=space)


def local_mesh(n, degree, comm):
    """This rank's strip of an n by n grid of halved squares: vertices and unknowns by cell.

    Nodes on the boundary, where u = 0, are numbered -1, which PETSc's assembly passes over.
    """
    rows = np.array_split(np.arange(n), comm.size)[comm.rank]
    squares = np.stack(np.meshgrid(np.arange(n), rows), axis=2).reshape(-1, 1, 2)

    def nodes(order):
        lower, upper = squares * order + lattice(order), (squares + 1) * order - lattice(order)
        return np.concatenate([lower, upper])

    i, j = np.moveaxis(nodes(degree) - 1, 2, 0)
    side = n * degree - 1
    inside = (i >= 0) & (i < side) & (j >= 0) & (j < side)
    return nodes(1) / n, np.where(inside, j * side + i, -1).astype(PETSc.IntType), side**2


def assemble(kernel, x, dofs, size, comm):
    cells, nb = dofs.shape
    A, b = np.empty((cells, nb, nb)), np.empty((cells, nb))
    kernel(x=x, A=A, b=b)

    matrix = PETSc.Mat().createAIJ(size, comm=comm)
    matrix.setPreallocationCOO(np.repeat(dofs, nb, axis=1).ravel(), np.tile(dofs, nb).ravel())
    matrix.setValuesCOO(A.ravel())
    load = matrix.createVecLeft()
    load.setValues(dofs[dofs >= 0], b[dofs >= 0], addv=True)
    load.assemble()
    return matrix, load


def solve(matrix, load):
    ksp = PETSc.KSP().create(matrix.comm)
    ksp.setOperators(matrix)
    ksp.setType("cg")
    ksp.getPC().setType("gamg")
    ksp.setTolerances(rtol=1e-11)
    ksp.setErrorIfNotConverged(True)
    ksp.setFromOptions()
    u = matrix.createVecRight()
    ksp.solve(load, u)
    return u


def l2_error(u, x, dofs, degree):
    wanted = PETSc.IS().createGeneral(dofs[dofs >= 0], comm=u.comm)
    coefficients = np.zeros(dofs.shape)
    coefficients[dofs >= 0] = u.getSubVector(wanted).array

    points, weights, values, _ = tabulate(degree, u.comm)
    edges = x[:, 1:] - x[:, :1]
    exact = np.sin(np.pi * (x[:, :1] + points @ edges)).prod(axis=2)
    local = abs(np.linalg.det(edges)) @ (coefficients @ values.T - exact) ** 2 @ weights
    return np.sqrt(u.comm.tompi4py().allreduce(local))


def main():
    comm = PETSc.COMM_WORLD
    degree = PETSc.Options().getInt("degree", 2)
    kernel = spmdcache.compile_loopy(element_kernel(degree, comm), comm=comm)

    previous = None
    for n in (8, 16, 32):
        x, dofs, size = local_mesh(n, degree, comm)
        error = l2_error(solve(*assemble(kernel, x, dofs, size, comm)), x, dofs, degree)
        order = f"  order {np.log2(previous / error):.2f}" if previous else ""
        PETSc.Sys.Print(f"{size:6d} unknowns  L2 error {error:.4e}{order}")
        previous = error


if __name__ == "__main__":
    main()
