"""What `scripts/matrix --short` runs. For the newest release, the other tests cover it."""

from support.hosts import check_every_mode

PROGRAM = """
import ufl
from dolfinx import fem
from support.dolfinx_programs import function, matrix_norm, square, total
from support.jobs import report

domain = square()
V, c = fem.functionspace(domain, ("P", 1)), fem.Constant(domain, 3.0)
x = ufl.SpatialCoordinate(domain)
f = function(V, fem.Expression(c * x[0], V.element.interpolation_points))
mass = f * ufl.TrialFunction(V) * ufl.TestFunction(V) * ufl.ds
report([total(f * f * ufl.dx), matrix_norm(mass)])
"""


def test_a_small_program_gives_dolfinxs_answers_in_every_mode(launch):
    check_every_mode(launch, "dolfinx", PROGRAM, XDG_CACHE_HOME=launch.folder / "host-cache")
