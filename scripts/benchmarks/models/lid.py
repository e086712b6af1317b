"""Flow under a moving lid, matrix-free: a Schur complement whose blocks come one at a time."""

import firedrake as fd
from firedrake import div, dot, dx, grad, inner

mesh = fd.UnitSquareMesh(6, 6)
Z = fd.VectorFunctionSpace(mesh, "CG", 2) * fd.FunctionSpace(mesh, "CG", 1)
state, reynolds = fd.Function(Z), fd.Constant(10)
(u, p), (v, q) = fd.split(state), fd.TestFunctions(Z)
viscous = inner(grad(u), grad(v)) / reynolds
residual = (viscous + inner(dot(grad(u), u), v) - p * div(v) + div(u) * q) * dx
walls = [fd.DirichletBC(Z.sub(0), fd.Constant((1, 0)), 4), fd.DirichletBC(Z.sub(0), 0, (1, 3))]
parameters = {
    "mat_type": "matfree",
    "snes_rtol": 1e-10,
    "ksp_type": "fgmres",
    "ksp_gmres_restart": 100,
    "pc_type": "fieldsplit",
    "pc_fieldsplit_type": "schur",
    "fieldsplit_ksp_type": "preonly",
    "fieldsplit_pc_type": "python",
    "fieldsplit_0_pc_python_type": "firedrake.AssembledPC",
    "fieldsplit_0_assembled_pc_type": "lu",
    "fieldsplit_1_pc_python_type": "firedrake.MassInvPC",
    "fieldsplit_1_Mp_pc_type": "jacobi",
}
fd.solve(residual == 0, state, bcs=walls, solver_parameters=parameters)
fd.PETSc.Sys.Print(f"RESULT {fd.assemble(inner(u, u) * dx):.6e}")
