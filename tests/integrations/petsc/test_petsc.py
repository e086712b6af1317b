"""PETSc's communicators, log and options, with real petsc4py."""

import re
import textwrap

import pytest

PRELUDE = """
import sys, warnings
import petsc4py
petsc4py.init(sys.argv)
from petsc4py import PETSc
import spmdcache
from support.jobs import report

world = PETSc.COMM_WORLD

@spmdcache.cached
def maker(label, comm):
    return f"int f(void) {{ return {PETSc.COMM_WORLD.rank}; }}"
"""


def script(text):
    return PRELUDE + textwrap.dedent(text)


def event_counts(log):
    return {name: int(count) for name, count in re.findall(r"^SPMD(\w+) +(\d+)", log, re.M)}


def test_petsc_communicators_and_objects_name_their_ranks(launch):
    job = script("""
        from mpi4py import MPI
        pair = PETSc.Comm(MPI.COMM_WORLD.Split(world.rank // 2))
        places = {
            "world": world,
            "self": PETSc.COMM_SELF,
            "pair": pair,
            "vec": PETSc.Vec().createMPI(6, comm=pair),
            "ksp": PETSc.KSP().create(world),
        }

        maker = spmdcache.cached(maker.__wrapped__, persist=False)  # its result is by rank
        made = {
            label: spmdcache.compile_c(maker(label, comm), comm=comm).f()
            for label, comm in places.items()
        }
        maker("world", MPI.COMM_WORLD)
        report([made, maker.cache_info().hits])
    """)
    for rank, (made, hits) in enumerate(launch(job, ranks=3).reports):
        leader = rank // 2 * 2
        assert made == {"world": 0, "self": rank, "pair": leader, "vec": leader, "ksp": 0}
        assert hits == 1


def test_objects_may_come_and_go(launch):
    job = script("""
        double = spmdcache.cached(lambda n, comm: 2 * n, persist=False)
        total = 0
        for n in range(2100):  # more than MPICH has communicators
            mpi_comm = world.tompi4py().Dup()
            indices = PETSc.IS().createStride(2, comm=mpi_comm)
            total += double(n, indices)
            indices.destroy()
            mpi_comm.Free()
        report(total)
    """)
    assert launch(job, ranks=1).reports == [2100 * 2099]


def test_a_destroyed_object_is_a_clear_error(launch):
    job = script("""
        vector = PETSc.Vec().createMPI(2)
        maker("alive", vector)
        errors = []
        for dead in (vector.destroy(), PETSc.Mat(), PETSc.COMM_NULL):
            try:
                maker("dead", dead)
            except spmdcache.SPMDError as error:
                errors.append("communicator" in str(error))
        report(errors)
    """)
    assert launch(job, ranks=1).reports == [[True] * 3]


def test_phases_show_in_log_view(launch):
    job = script("""
        spmdcache.compile_c(maker("logged", world))
        with spmdcache.configure(strict=True):
            spmdcache.cached(lambda: "int g(void) { return 1; }")()
        with PETSc.Log.Event("UsersOwn"):
            pass
    """)
    cold = launch(job, args=["-log_view"]).stdout
    phases = {"Agree", "Load", "Generate", "Canonicalize", "Store", "Broadcast", "Compare"}
    assert event_counts(cold).keys() == phases
    assert event_counts(cold)["Generate"] == 3
    assert re.search(r"^UsersOwn +1 1\.0", cold, re.M)
    assert event_counts(launch(job, args=["-log_view"]).stdout)["Generate"] == 1  # the strict one


def test_log_view_ends_when_only_some_ranks_made_a_call(launch):
    job = script("""
        if world.rank == 1:
            maker("alone", PETSc.COMM_SELF)
    """)
    assert event_counts(launch(job, args=["-log_view"]).stdout)["Generate"] == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "passed"),
        (["-spmd_strict"], "CodeMismatchError"),
        (["-spmd_strict", "1"], "CodeMismatchError"),
        (["-spmd_strict", "warn"], "CodeMismatchWarning"),
        (["-spmd_strict", "0"], "passed"),
        (["-spmd_strict", "sometimes"], "SettingsError"),
        (["-spmd_frozen"], "CacheMissError"),
    ],
)
def test_settings_are_petsc_options(launch, options, expected):
    job = script("""
        with warnings.catch_warnings(record=True) as caught:
            try:
                maker("differs by rank", world)
                report(caught[0].category.__name__ if caught else "passed")
            except spmdcache.SPMDError as error:
                report(type(error).__name__)
    """)
    done = launch(job, args=[*options, "-options_left"])
    assert done.reports[0] == expected
    assert done.reports[1] == expected or expected == "CodeMismatchWarning"
    assert "no unused options" in done.stdout


def test_calls_work_before_petsc_starts_and_after_it_ends(launch):
    job = """
        from mpi4py import MPI
        import spmdcache
        from support.jobs import report

        square = spmdcache.cached(lambda n, comm: n * n)
        values = [square(2, None)]
        from petsc4py import PETSc
        values.append(square(3, PETSc.COMM_WORLD))
        PETSc._finalize()
        report([*values, square(4, MPI.COMM_WORLD.Dup())])
    """
    assert launch(job).reports == [[4, 9, 16]] * 2
