"""A dye in a channel: small solvers, made first and then stepped, one of them hybridized."""

import firedrake as fd
from firedrake import div, dot, dS, ds, dx, grad, inner, jump

mesh = fd.RectangleMesh(8, 4, 2, 1)
x, y = fd.SpatialCoordinate(mesh)
n, dt = fd.FacetNormal(mesh), fd.Constant(0.02)
D, C = fd.FunctionSpace(mesh, "DG", 1), fd.FunctionSpace(mesh, "CG", 2)
W = fd.FunctionSpace(mesh, "RT", 2) * D
dye = fd.Function(D).interpolate(fd.exp(-20 * ((x - 0.5) ** 2 + (y - 0.5) ** 2)))
flow, carried, smooth = fd.Function(W), fd.Function(D), fd.Function(C)


def solver(equation, unknown, **options):
    problem = fd.LinearVariationalProblem(fd.lhs(equation), fd.rhs(equation), unknown)
    return fd.LinearVariationalSolver(problem, **options)


(u, p), (v, q) = fd.TrialFunctions(W), fd.TestFunctions(W)
darcy = solver(
    ((1 + dye) * inner(u, v) - p * div(v) + div(u) * q) * dx + (2 - x) * dot(v, n) * ds,
    flow,
    solver_parameters={
        "mat_type": "matfree",
        "ksp_type": "preonly",
        "pc_type": "python",
        "pc_python_type": "firedrake.HybridizationPC",
        "hybridization": {"ksp_type": "preonly", "pc_type": "lu"},
    },
)
c, d, wind = fd.TrialFunction(D), fd.TestFunction(D), flow.subfunctions[0]
outflow = fd.max_value(dot(wind, n), 0)
transport = solver(
    ((c - dye) / dt * d - c * dot(wind, grad(d))) * dx + jump(outflow * c) * jump(d) * dS
    + outflow * c * d * ds,
    carried,
)  # fmt: skip
r, s = fd.TrialFunction(C), fd.TestFunction(C)
smoothing = solver(((r - carried) * s + dt * inner(grad(r), grad(s))) * dx, smooth)
reaction = fd.NonlinearVariationalSolver(
    fd.NonlinearVariationalProblem((dye - carried - dt * smooth * dye * (1 - dye)) * d * dx, dye),
    solver_parameters={"snes_rtol": 1e-11},
)

for _ in range(3):
    for each in (darcy, transport, smoothing, reaction):
        each.solve()
fd.PETSc.Sys.Print(f"RESULT {fd.assemble(x * dye * dx):.6e}")
