"""A hyperelastic beam in three dimensions: few and large kernels, then its stress, projected."""

import firedrake as fd
from firedrake import dot, ds, dx, grad, inner

mesh = fd.BoxMesh(4, 2, 2, 2, 1, 1)
V = fd.VectorFunctionSpace(mesh, "CG", 2)
u, v = fd.Function(V), fd.TestFunction(V)
shear, bulk, pressure = fd.Constant(1), fd.Constant(5), fd.Constant(0)
F = fd.variable(fd.Identity(3) + grad(u))
J = fd.det(F)
energy = shear / 2 * (J ** (-2 / 3) * inner(F, F) - 3) + bulk / 2 * fd.ln(J) ** 2
stress = fd.diff(energy, F)
follower = pressure * dot(fd.cofac(F) * fd.FacetNormal(mesh), v) * ds(6, degree=4)
residual = inner(stress, grad(v)) * dx(degree=4) + follower + dot(u, v) * ds(2)
problem = fd.NonlinearVariationalProblem(residual, u, fd.DirichletBC(V, 0, 1))
solver = fd.NonlinearVariationalSolver(problem, solver_parameters={"snes_rtol": 1e-11})
for load in (0.02, 0.04):
    pressure.assign(load)
    solver.solve()

deviator = fd.dev(stress * F.T / J)
von_mises = fd.project(
    fd.sqrt(1.5 * inner(deviator, deviator)),
    fd.FunctionSpace(mesh, "DG", 1),
    form_compiler_parameters={"quadrature_degree": 4},
)
fd.PETSc.Sys.Print(f"RESULT {fd.assemble((energy + von_mises) * dx(degree=4)):.6e}")
