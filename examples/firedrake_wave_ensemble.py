"""An ensemble of elastic-like waves, whose ranks have made different numbers of constants.

    SPMD_STRICT=1 mpiexec -n 4 python examples/firedrake_wave_ensemble.py

Two members of two ranks each solve the vector wave equation in mixed form, each at its own
speed. Then all four ranks assemble one form together. Their constants are numbered differently
by then, which changes how UFL orders the form: without `install()`, that last step hangs.
"""

import spmdcache.integrations.firedrake

spmdcache.integrations.firedrake.install()

import firedrake as fd  # noqa: E402
from firedrake import div, dx, inner  # noqa: E402

RANKS_PER_MEMBER = 2
STEPS = 10


def simulate(comm, speed):
    """Step by the implicit midpoint rule, which conserves energy. Returns it before and after."""
    mesh = fd.UnitSquareMesh(4, 4, comm=comm)
    W = fd.VectorFunctionSpace(mesh, "BDM", 2) * fd.VectorFunctionSpace(mesh, "DG", 2)
    old, new = fd.Function(W), fd.Function(W)
    x, y = fd.SpatialCoordinate(mesh)
    bump = fd.sin(fd.pi * x) * fd.sin(fd.pi * y)
    old.sub(1).interpolate(fd.as_vector([bump, 0]))

    c, dt = fd.Constant(speed), fd.Constant(0.05)
    (stress, velocity), (tau, v) = fd.TrialFunctions(W), fd.TestFunctions(W)
    old_stress, old_velocity = fd.split(old)
    residual = (
        inner(stress - old_stress, tau)
        + inner(velocity - old_velocity, v)
        + c * dt * inner((velocity + old_velocity) / 2, div(tau))
        - c * dt * inner(div(stress + old_stress) / 2, v)
    ) * dx
    problem = fd.LinearVariationalProblem(
        fd.lhs(residual), fd.rhs(residual), new, constant_jacobian=True
    )
    solver = fd.LinearVariationalSolver(problem)

    energy = inner(old, old) / 2 * dx
    before = fd.assemble(energy)
    for _ in range(STEPS):
        solver.solve()
        old.assign(new)
    return before, fd.assemble(energy)


def area(mesh):
    width, height = fd.Constant(2.0), fd.Constant(2.0)
    return fd.assemble(width * height * fd.SpatialCoordinate(mesh)[0] * 2 * dx)


def main():
    whole = fd.UnitSquareMesh(4, 4)
    area(whole)

    ensemble = fd.Ensemble(fd.COMM_WORLD, RANKS_PER_MEMBER)
    member = ensemble.ensemble_rank
    # Member 1's next constants cross from 9 to 10, which UFL compares as text.
    speeds = [fd.Constant(1.0 + member) for _ in range(1 + 4 * member)]
    before, after = simulate(ensemble.comm, float(speeds[-1]))
    if ensemble.comm.rank == 0:
        print(f"member {member}: energy {before:.8f} -> {after:.8f}", flush=True)

    fd.PETSc.Sys.Print(f"all ranks together: area {area(whole):.8f}")


if __name__ == "__main__":
    main()
