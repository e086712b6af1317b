"""What `scripts/matrix --short` runs. For the newest release, the other tests cover it."""

from support.hosts import check_every_mode

PROGRAM = """
from firedrake import *
from support.jobs import report

mesh = UnitIntervalMesh(4)
V = FunctionSpace(mesh, "DG", 0)
u, v, solution = TrialFunction(V), TestFunction(V), Function(V)
f = Function(V).interpolate(Constant(3) * SpatialCoordinate(mesh)[0])
solve(2 * u * v * dx == f * v * dx, solution)
local = assemble(Tensor(f * f * v * dx))
report([*solution.dat.data_ro, *local.dat.data_ro])
"""


def test_a_small_program_gives_firedrakes_answers_in_every_mode(launch):
    check_every_mode(launch, "firedrake", PROGRAM)
