"""The ranks share the work on the forms that solvers and assemblers have announced."""

import collections

import pytest

PROGRAM = """
import os, sys, threading
from spmdcache.integrations.firedrake import install, uninstall
install()
import firedrake as fd
from firedrake import dx
from firedrake.assemble import get_assembler
from spmdcache.engine import prefetch
from spmdcache.integrations.firedrake import kernels, wrappers
from spmdcache.keys import content_digest
from spmdcache.native import toolchain
from support.jobs import report

made, seen = [], {}

def watch(module, name, step):
    real = getattr(module, name)
    def watched(*args):
        result = real(*args)
        is_main = threading.current_thread() is threading.main_thread()
        made.append([step, content_digest(args[0] if step == "cc" else result), is_main])
        return result
    setattr(module, name, watched)

watch(wrappers, "_host_generate_code", "wrapper")
watch(toolchain, "compile_library", "cc")

mesh = fd.UnitSquareMesh(2, 2)
V = fd.FunctionSpace(mesh, "DG", 0)
u, v, x = fd.TrialFunction(V), fd.TestFunction(V), fd.SpatialCoordinate(mesh)[0]

def solver(factor, **parameters):
    problem = fd.LinearVariationalProblem(factor * u * v * dx, 6 * v * dx, fd.Function(V))
    return fd.LinearVariationalSolver(problem, solver_parameters=parameters)

explicit = solver(2)
implicit = solver(3, mat_type="matfree", ksp_type="preonly", pc_type="none")
faulty = get_assembler(fd.FacetNormal(mesh)[0] * dx)
weight = fd.Function(V)
weight.dat.data[:] = 1  # `assign` would split it
late = get_assembler(weight * x**2 * dx(degree=2))
if mesh.comm.rank == 1:
    alone = get_assembler(x**5 * dx)

explicit.solve()
seen["solution"] = explicit._problem.u.dat.data_ro.mean()
seen["at first"] = len(made)
seen["is part newer"] = fd.Function(V).count() < weight.subfunctions[0].count()
implicit.solve()
seen["third"] = late.assemble()
seen["later"] = len(made) - seen["at first"]
try:
    faulty.assemble()
except ValueError as error:
    seen["error"] = str(error)
kernel = explicit._ctx._assembler_jac.local_kernels[0][0].kinfo.kernel
seen["is unpickled"] = "code" in vars(kernel)
seen["key holds"] = kernel.cache_key[0] == kernels.key_with_code(kernel, kernel.code)
seen.update(made=made[:], cores=len(os.sched_getaffinity(0)))

if "multigrid" in sys.argv:
    made.clear()
    P = fd.FunctionSpace(fd.MeshHierarchy(mesh, 1)[-1], "CG", 1)
    p, q = fd.Function(P), fd.TestFunction(P)
    cycles = {"snes_type": "ksponly", "ksp_rtol": 1e-12, "pc_type": "mg"}
    problem = fd.NonlinearVariationalProblem((p - 2) * q * dx, p)
    seen["rounds"] = rounds = []
    deal = prefetch._Round._choose
    prefetch._Round._choose = lambda self: rounds.append(len(tasks := deal(self))) or tasks
    fd.NonlinearVariationalSolver(problem, solver_parameters=cycles).solve()
    seen["multigrid"] = [p.dat.data_ro.min(), p.dat.data_ro.max(), len(made)]
    coarse = fd.FunctionSpace(fd.mg.utils.get_level(P.mesh())[0][0], "CG", 1)
    nodes = [fd.mg.utils.physical_node_locations(W).dat for W in (P, coarse)]
    seen["positions"] = [each.data_ro_with_halos.max() for each in nodes]

loop = explicit._ctx._assembler_jac._parloops[0].global_kernel
source = wrappers.generate_code(loop, mesh.cell_set.comm)
uninstall()
seen["is as without shortcuts"] = source == wrappers._host_generate_code(loop, mesh.comm)
report(seen)
"""
# The explicit solver's residual and matrix, the implicit one's residual, and x**2.
KERNELS = 4


@pytest.fixture(scope="module")
def cold(launch):
    return launch(PROGRAM, args=["multigrid"]).reports


def times_made(reports):
    return collections.Counter(
        (step, digest) for report in reports for step, digest, _ in report["made"]
    )


def test_the_first_solve_makes_what_all_ranks_announced_once_and_nothing_else(cold):
    counts = times_made(cold)
    assert sorted(step for step, _ in counts) == ["cc"] * KERNELS + ["wrapper"] * KERNELS
    assert set(counts.values()) == {1}
    assert [report["later"] for report in cold] == [0, 0]


def test_each_rank_generates_and_compiles(cold):
    assert [{step for step, *_ in report["made"]} for report in cold] == [{"wrapper", "cc"}] * 2


def test_answers_are_right_and_an_error_waits_for_the_call_that_needs_the_kernel(cold):
    for report in cold:
        assert [report["solution"], report["third"]] == pytest.approx([3, 1 / 3])
        assert "cannot contain a ReferenceNormal" in report["error"]


def test_work_ahead_leaves_the_order_of_functions_and_so_the_keys_as_in_a_warm_run(cold):
    assert [report["is part newer"] for report in cold] == [True, True]


def test_multigrids_transfers_are_dealt_together_and_their_rehearsal_leaves_nothing(cold):
    # Two forms; their wrappers; then nodes' positions, injection, restriction and prolongation.
    assert cold[0]["rounds"] == [2, 2, 4]
    assert sum(report["multigrid"][2] for report in cold) == 2 * (2 + 4)
    for report in cold:
        assert report["multigrid"][:2] == pytest.approx([2, 2])
        assert report["positions"] == [1, 1]


def test_a_wrapper_is_the_one_that_firedrake_alone_generates(cold):
    assert [report["is as without shortcuts"] for report in cold] == [True, True]


def test_a_warm_run_neither_unpickles_nor_keys_a_loopy_kernel(launch, cold):
    for report in launch(PROGRAM).reports:
        assert (report["made"], report["is unpickled"], report["key holds"]) == ([], False, True)


def test_one_rank_compiles_in_the_background_if_it_has_a_second_core(new_launcher):
    unbound = {"PRTE_MCA_hwloc_default_binding_policy": "none"}
    (report,) = new_launcher()(PROGRAM, 1, env=unbound).reports
    assert [report["solution"], report["third"]] == pytest.approx([3, 1 / 3])
    assert [*times_made([report]).values()] == [1] * 2 * KERNELS
    in_background = [step for step, _, is_main in report["made"] if not is_main]
    assert set(in_background) == ({"cc"} if report["cores"] > 1 else set())
