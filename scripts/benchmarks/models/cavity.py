"""Buoyant flow in a heated cavity: Newton on a mixed space, field-split, multigrid on heat."""

import firedrake as fd
from firedrake import div, dot, dx, grad, inner

mesh = fd.MeshHierarchy(fd.UnitSquareMesh(4, 4), 1)[-1]
x, y = fd.SpatialCoordinate(mesh)
P1 = fd.FunctionSpace(mesh, "CG", 1)
Z = fd.VectorFunctionSpace(mesh, "CG", 2) * P1 * P1
state = fd.Function(Z)
state.subfunctions[2].interpolate(1 - x)
(u, p, T), (v, q, S) = fd.split(state), fd.TestFunctions(Z)
rayleigh, up = fd.Constant(100), fd.Constant((0, 1))
viscosity = fd.exp(-T / 2)
residual = (
    2 * viscosity * inner(fd.sym(grad(u)), grad(v))
    + inner(dot(grad(u), u) - rayleigh * T * up, v)
    - p * div(v)
    - (div(u) + 1e-6 * p) * q
    + dot(u, grad(T)) * S
    + inner(grad(T), grad(S))
) * dx(degree=5) + (T - 0.5) * S * fd.ds(4)
walls = [
    fd.DirichletBC(Z.sub(0), 0, "on_boundary"),
    fd.DirichletBC(Z.sub(2), 1, 1),
    fd.DirichletBC(Z.sub(2), 0, 2),
]
parameters = {
    "mat_type": "aij",
    "snes_rtol": 1e-11,
    "ksp_type": "fgmres",
    "ksp_gmres_restart": 200,
    "ksp_rtol": 1e-9,
    "pc_type": "fieldsplit",
    "pc_fieldsplit_type": "multiplicative",
    "pc_fieldsplit_0_fields": "0,1",
    "pc_fieldsplit_1_fields": "2",
    "fieldsplit_ksp_type": "preonly",
    "fieldsplit_0_pc_type": "lu",
    "fieldsplit_0_pc_factor_mat_solver_type": "mumps",
    "fieldsplit_1_pc_type": "mg",
}
fd.solve(residual == 0, state, bcs=walls, solver_parameters=parameters)
nusselt = fd.assemble(dot(grad(T), fd.FacetNormal(mesh)) * fd.ds(1))
fd.PETSc.Sys.Print(f"RESULT {nusselt + fd.assemble(inner(u, u) * dx):.6e}")
