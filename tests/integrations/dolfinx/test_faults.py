"""What goes wrong with DOLFINx's own cache, and what goes right and has to stay so."""

import os
import signal
import textwrap

import pytest

PRELUDE = """
import os
import ufl
from dolfinx import fem
from mpi4py import MPI
import spmdcache.integrations.dolfinx
from support.dolfinx_programs import square, total
from support.jobs import report

spmdcache.integrations.dolfinx.install()
rank = MPI.COMM_WORLD.rank
domain = square()
dx = ufl.dx(domain)

def literal(value, **options):
    '''The number in this rank's kernel for `value * dx`.'''
    own, one = (fem.assemble_scalar(fem.form(x * dx, **options)) for x in (value, 1.0))
    return round(own / one, 9)

def outcome(action):
    try:
        return action()
    except BaseException as error:
        return [type(error).__name__, str(error)]
"""
THREE = "report(round(total(3.0 * dx), 9))"


@pytest.fixture
def job(launch):
    return lambda body, ranks=2, **more: launch(PRELUDE + textwrap.dedent(body), ranks, **more)


def test_ranks_with_different_forms_each_get_their_own_and_poison_nothing(job):
    # In the second call rank 0 has the kernel in memory and the others do not.
    done = job("report([literal(2.0), literal(2.0 + rank), literal(3.0 + rank // 2)])", 3)
    assert done.reports == [[2, 2, 3], [2, 3, 3], [2, 4, 4]]
    serial = job("report([literal(value) for value in (2.0, 3.0, 4.0)])", 1, env={"SPMD_FROZEN": 1})
    assert serial.reports == [[2, 3, 4]]


def test_strict_mode_names_ranks_with_different_forms(job):
    body = """
    seen = [outcome(lambda: literal(2.0 + rank)), literal(2.0)]
    spmdcache.configure(strict="warn")
    report([*seen, literal(2.0 + rank)])
    """
    done = job(body, env={"SPMD_STRICT": 1})
    quoted = "argument form differs\n    rank 0: 2.0 * dx\n    rank 1: 3.0 * dx\n"
    for rank, ((kind, message), afterwards, warned) in enumerate(done.reports):
        assert (kind, afterwards, warned) == ("KeyMismatchError", 2, 2 + rank)
        assert quoted in message
    assert quoted in done.stderr
    assert "repaired" not in done.stderr


def test_strict_mode_catches_a_form_compiler_that_differs_between_ranks(job, launch):
    done = job(
        """
        import ffcx.compiler
        honest = ffcx.compiler.format_code
        ffcx.compiler.format_code = lambda code: [
            text.replace("2.5", f"2.{5 + rank}") for text in honest(code)
        ]
        report(outcome(lambda: literal(2.5))[0])
        """,
        env={"SPMD_STRICT": 1},
    )
    assert done.reports == ["CodeMismatchError"] * 2
    assert list(launch.folder.glob("mismatching-kernels/ffcx_jit-*/report.txt"))


def test_an_error_reaches_all_ranks_and_the_next_form_compiles(job):
    done = job("""
        v = ufl.TestFunction(fem.functionspace(domain, ("P", 1)))
        bad = {"cffi_extra_compile_args": ["-no-such-flag"]}
        attempts = [
            lambda: fem.form(v * v * dx),
            lambda: fem.form([v, v * v][rank] * dx),
            lambda: fem.form(v * dx, jit_options=[{}, {"optimise": 3}][rank]),
            lambda: fem.form(v * dx(metadata={"tag": [1, open(os.devnull)][rank]})),
            lambda: fem.form(v * dx, jit_options=bad),
            lambda: fem.form(v * dx, jit_options=[{}, bad][rank]),
        ]
        report([[outcome(attempt)[0] for attempt in attempts], literal(2.0)])
    """)
    errors = ["ArityMismatch"] * 2 + ["TypeError", "UnkeyableError"] + ["CompileError"] * 2
    assert done.reports == [[errors, 2]] * 2


@pytest.mark.parametrize("absent", [0, 1])
def test_a_rank_that_skips_the_call_ends_the_job_with_an_error(job, absent):
    body = f"""
        if rank != {absent}:
            fem.form(2.0 * dx)
        MPI.COMM_WORLD.Barrier()
    """
    done = job(body, env={"SPMD_TIMEOUT": 2}, check=False)
    assert done.returncode != 0
    assert "CollectiveTimeoutError" in done.stderr
    assert "ffcx_jit" in done.stderr


def test_truncated_cache_files_are_replaced(job, launch):
    job(THREE, 1)
    for file in filter(os.path.isfile, launch.cache.rglob("*")):
        os.truncate(file, file.stat().st_size // 2)
    assert job(THREE).reports == [3, 3]
    assert job(THREE, 1, env={"SPMD_FROZEN": 1}).reports == [3]


def test_a_compile_that_was_killed_does_not_hold_up_the_next_job(job, launch):
    compiler = launch.folder / "cc"
    compiler.write_text('#!/bin/sh\n[ -z "$VICTIM" ] || exec kill -KILL "$VICTIM"\nexec gcc "$@"\n')
    compiler.chmod(0o755)
    env = {"CC": compiler, "TMPDIR": launch.folder}
    killed = job(f"os.environ['VICTIM'] = str(os.getpid())\n{THREE}", 1, env=env, check=False)
    assert killed.returncode % 128 == signal.SIGKILL
    assert job(THREE, env=env).reports == [3, 3]


def test_a_cold_cache_that_cannot_be_written_costs_one_warning(job, launch):
    launch.cache.mkdir(mode=0o500)
    # Root writes anywhere, unless it gives up the right to.
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    done = job(THREE, prefix=prefix)
    assert done.reports == [3, 3]
    assert list(launch.cache.iterdir()) == []
    assert len([line for line in done.stderr.splitlines() if str(launch.cache) in line]) == 1


def test_node_local_caches_work_with_rank_0_warm_and_rank_1_cold_and_without_a_compiler(
    job, launch
):
    job(THREE, 1)
    elsewhere = {"SPMD_CACHE_DIR": launch.folder / "node1", "CC": "/no/compiler"}
    assert job("report(literal(3.0))", rank_env={1: elsewhere}).reports == [3, 3]
    assert not (launch.folder / "node1").exists()


def test_ensemble_members_compile_in_their_own_order(job):
    body = """
        whole = dx
        dx = ufl.dx(square(MPI.COMM_WORLD.Split(rank // 2)))
        own = [literal(value) for value in [(2.0, 3.0), (3.0, 5.0, 2.0)][rank // 2]]
        report([own, round(total(2.0 * whole), 9)])
    """
    assert job(body, 3).reports == [[[2, 3], 2], [[2, 3], 2], [[3, 5, 2], 2]]
