"""Lists of forms are spread over the ranks, and no form is built or loaded twice."""

import pytest

JOB = """
import gc, inspect, subprocess, weakref
import ufl
from dolfinx import fem
from dolfinx.fem.petsc import LinearProblem, NonlinearProblem
from mpi4py import MPI
import ffcx.compiler
import spmdcache.integrations.dolfinx
from spmdcache.store import Store
from support.dolfinx_programs import square, total
from support.jobs import report

spmdcache.integrations.dolfinx.install()
world, events, seen = MPI.COMM_WORLD, [], {}

def count(owner, name, event):
    original = getattr(owner, name)
    def counted(*args, **kwargs):
        events.append(event(*args))
        return original(*args, **kwargs)
    setattr(owner, name, counted)

count(ffcx.compiler, "generate_code", lambda *args: "ffcx")
count(subprocess, "run", lambda argv: "-shared" in argv and "cc")
count(Store, "load", lambda *args: "load")

def note(name, value):
    seen[name] = [value, *map(events.count, ("ffcx", "cc")), "load" in events]
    events.clear()

def areas(forms):
    return [round(world.allreduce(fem.assemble_scalar(each)), 9) for each in forms if each]

domain = square()
dx = ufl.dx(domain)
note("block", [*map(areas, fem.form([[2.0 * dx, None], [3.0 * dx, 2.0 * dx]]))])
note("new mesh", areas(fem.form([n * ufl.dx(mesh) for mesh in [square()] for n in (2.0, 3.0)])))
note("lists differ", len(fem.form([2.0 * dx, (4.0 + world.rank) * dx])))
note("known to one rank", round(total(4.0 * ufl.dx(square())), 9))
world.Barrier()
if "jit_comm" in inspect.signature(fem.form).parameters:
    note("jit_comm", round(total(6.0 * dx, jit_comm=MPI.COMM_SELF), 9))
else:
    note("jit_comm", round(total(6.0 * ufl.dx(square(MPI.COMM_SELF))), 9))

V = fem.functionspace(domain, ("P", 1))
u, v, w = ufl.TrialFunction(V), ufl.TestFunction(V), fem.Function(V)
lu = {"petsc_options": {"ksp_type": "preonly", "pc_type": "lu"}, "petsc_options_prefix": "p"}
note("linear", round(LinearProblem(u * v * dx, 7 * v * dx, **lu).solve().x.array.mean(), 6))
gc.disable()  # its destructor is collective, and ranks collect garbage at different times
problem = NonlinearProblem((w**3 + w - 10) * v * dx, w, **lu)
problem.solve()
problem = weakref.ref(problem)
seen["is freed at once"] = problem() is None
note("nonlinear", round(w.x.array.mean(), 4))
try:
    fem.form([3.0 * dx, v * v * dx, 8.0 * dx])
except BaseException as error:
    seen["error"] = type(error).__name__
report(seen)
"""


def test_ranks_share_the_forms_of_a_list_or_a_problem(launch):
    first, second = launch(JOB).reports
    # The value, this rank's runs of FFCx and of the compiler, and whether it looked in the cache.
    for name, value in {"block": [[2], [3, 2]], "linear": 7, "nonlinear": 2}.items():
        assert (first[name], second[name]) == ([value, 1, 1, True], [value, 1, 1, False])
    assert first["new mesh"] == second["new mesh"] == [[2, 3], 0, 0, False]
    assert first["lists differ"] == second["lists differ"] == [2, 1, 1, True]
    assert first["known to one rank"][:3] == second["known to one rank"][:3] == [4, 0, 0]
    assert [a + b for a, b in zip(first["jit_comm"], second["jit_comm"], strict=True)][:3] == [
        pytest.approx(12), 1, 1,
    ]  # fmt: skip
    assert first["is freed at once"] is second["is freed at once"] is True
    assert first["error"] == second["error"] == "ArityMismatch"
