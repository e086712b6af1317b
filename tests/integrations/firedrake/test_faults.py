"""What hangs, crashes or misleads Firedrake by itself. Every job has two ranks."""

import os
import re
from pathlib import Path

import pytest
from support.firedrake_jobs import HOST_CACHES, unchanged

START = """
from spmdcache.integrations.firedrake import install
install()
from firedrake import *
import pyop2, spmdcache, tsfc
from support.jobs import report

mesh = UnitSquareMesh(2, 2)
rank = mesh.comm.rank

def outcome(fn):
    try:
        return float(fn())
    except Exception as error:
        return [type(error).__name__, str(error)]

def filled_by(body):
    f = Function(FunctionSpace(mesh, "DG", 0))
    kernel = op2.Kernel("static void fill(double *x) { %s }" % body, "fill")
    op2.par_loop(kernel, f.node_set, f.dat(op2.WRITE))
    return f.dat.data_ro.mean()
"""

THREE = START + "report(assemble(3.0 * dx(mesh)))"

IN_ONE_JOB = (
    START
    + """
from unittest import mock

def product():
    a, b = Constant(2.0), Constant(2.0)
    return assemble(a * b * SpatialCoordinate(mesh)[0] * dx)

seen = {"first product": product()}
while rank == 1 and Constant(0).count() < 8:
    pass
seen["second product"] = product()

seen["literal"] = outcome(lambda: assemble((2.0 + rank) * dx(mesh)))
seen["after literal"] = outcome(lambda: assemble(2.0 * dx(mesh)))

V = FunctionSpace(mesh, "DG", 0)
x, y = SpatialCoordinate(mesh)
seen["interpolation"] = outcome(lambda: Function(V).interpolate(x * (2.0 + rank)))
seen["Slate"] = outcome(lambda: assemble(Tensor((2.0 + rank) * TestFunction(V) * dx)))
seen["C kernel"] = outcome(lambda: filled_by(f"x[0] = {2 + rank};"))
seen["after C kernel"] = outcome(lambda: filled_by("x[0] = 3;"))
seen["renamed"] = outcome(lambda: filled_by(f"double t{rank} = 4; x[0] = t{rank};"))

for name, module, function in [
    ("TSFC", tsfc, "compile_form"),
    ("loopy", pyop2.global_kernel, "generate"),
]:
    with mock.patch.object(module, function, side_effect=OSError("out of luck")):
        seen[name] = outcome(lambda: assemble(5.0 * dx(mesh)))
seen["after errors"] = outcome(lambda: assemble(5.0 * dx(mesh)))

try:
    filled_by("x[0] = undeclared;")
except pyop2.exceptions.CompilationError as error:
    seen["bad C"] = [isinstance(error, spmdcache.CompileError), str(error)]

with spmdcache.configure(strict=True):
    seen["hit and miss"] = outcome(lambda: assemble((2.0 + 4 * rank) * dx(mesh)))
    seen["two hits"] = outcome(lambda: filled_by(["x[0] = 3;", "double t0 = 4; x[0] = t0;"][rank]))
    real = tsfc.compile_form
    with mock.patch.object(tsfc, "compile_form", lambda form, **k: real((2 + rank) * form, **k)):
        seen["unstable TSFC"] = outcome(lambda: assemble(7.0 * dx(mesh)))
    seen["after unstable TSFC"] = outcome(lambda: assemble(7.0 * dx(mesh)))
report(seen)
"""
)


@pytest.fixture(scope="module")
def seen(launch):
    """What each rank saw at a step of that job."""
    reports = launch(IN_ONE_JOB).reports
    return lambda step: [each[step] for each in reports]


@pytest.fixture(scope="module")
def serial_three(launch, seen):
    """A serial job after that one. It leaves the cache warm."""
    return launch(THREE, 1).reports


def both(value):
    return pytest.approx([value, value])


def assert_raised(outcomes, error, words):
    assert [name for name, _ in outcomes] == [error, error]
    assert all(words in message for _, message in outcomes)


def test_a_form_whose_constants_are_numbered_9_and_10_on_one_rank_runs(seen):
    assert seen("first product") == seen("second product") == both(2.0)


@pytest.mark.parametrize(
    ("step", "part"),
    [
        ("literal", "form"),
        ("interpolation", "expression"),
        ("Slate", "expression"),
        ("C kernel", "code"),
    ],
)
def test_a_literal_that_differs_between_ranks_is_an_error_on_both(seen, step, part):
    assert_raised(seen(step), "KeyMismatchError", f"argument {part}")


@pytest.mark.parametrize("step", ["literal", "interpolation", "Slate"])
def test_that_error_quotes_the_numbers_and_names_the_scripts_line(seen, step):
    for _, message in seen(step):
        assert re.search(r"rank 0: .*\b2.0 \*.*\n +rank 1: .*\b3.0 \*", message)
        assert re.search(r"called at \S+/job.py:\d+\n.*wrap a factor in a Constant\n", message)


def test_that_error_poisons_neither_this_job_nor_a_later_serial_one(seen, serial_three):
    assert seen("after literal") == both(2.0)
    assert seen("after C kernel") == both(3.0)
    assert serial_three == pytest.approx([3.0])


def test_kernels_that_differ_between_ranks_only_in_names_run(seen):
    assert seen("renamed") == both(4.0)


@pytest.mark.parametrize("generator", ["TSFC", "loopy"])
def test_an_error_while_rank_0_generates_reaches_both_and_is_not_cached(seen, generator):
    assert_raised(seen(generator), "OSError", "out of luck")
    assert seen("after errors") == both(5.0)


def test_a_compiler_error_is_pyop2s_and_ours_with_the_compilers_words(seen):
    assert_raised(seen("bad C"), True, "undeclared")


@pytest.mark.parametrize("step", ["hit and miss", "two hits"])
def test_strict_mode_checks_kernels_that_are_already_loaded(seen, step):
    assert_raised(seen(step), "KeyMismatchError", "firedrake.")


def test_strict_mode_catches_a_form_compiler_that_differs_between_ranks(seen):
    assert_raised(seen("unstable TSFC"), "CodeMismatchError", "different")
    assert seen("after unstable TSFC") == both(7.0)


def test_a_rank_that_skips_the_call_ends_the_job(launch):
    script = START + "if rank == 1: assemble(11.0 * dx(mesh))\nmesh.comm.barrier()"
    job = launch(script, env={"SPMD_TIMEOUT": 3}, check=False, timeout=180)
    assert job.returncode != 0
    assert "CollectiveTimeoutError" in job.stderr
    assert "firedrake.compile_form" in job.stderr


def test_truncated_cache_files_are_replaced(launch, serial_three):
    files = [path for path in launch.cache.rglob("*") if path.is_file()]
    assert files
    for path in files:
        os.truncate(path, path.stat().st_size // 2)
    assert launch(THREE).reports == both(3.0)
    assert launch(THREE, 1, env={"SPMD_FROZEN": 1}).reports == pytest.approx([3.0])


def test_an_unchanged_script_runs_when_every_cache_is_cold_and_read_only(new_launcher):
    launch = new_launcher()
    script, locked = launch.folder / "three.py", launch.folder / "locked"
    script.write_text(THREE[THREE.index("from firedrake") :])
    locked.mkdir(0o500)
    env = dict.fromkeys(["SPMD_CACHE_DIR", *HOST_CACHES], locked)
    # Root may write anywhere, unless it gives that up.
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    assert launch(unchanged(script), env=env, prefix=prefix).reports == both(3.0)
    assert not any(locked.iterdir())


def test_node_local_caches_with_rank_0_warm_and_rank_1_cold(launch, serial_three, tmp_path):
    own = {name: Path(tmp_path, name) for name in ["SPMD_CACHE_DIR", *HOST_CACHES]}
    assert launch(THREE, rank_env={1: own}).reports == both(3.0)
    assert not any(tmp_path.iterdir())


def test_a_build_with_other_integers_does_not_get_this_ones_kernels(launch, serial_three):
    script = """
        import firedrake, numpy, pyop2.datatypes as types
        types.IntType = numpy.dtype("int64" if types.IntType == "int32" else "int32")
        from spmdcache.integrations.firedrake import install
        install()
        mesh = firedrake.UnitSquareMesh(2, 2)
        firedrake.assemble(3.0 * firedrake.dx(mesh))
    """
    assert "CacheMissError" in launch(script, 1, env={"SPMD_FROZEN": 1}, check=False).stderr
