import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.jobs import mpiexec, run

DOCTOR = ["-m", "spmdcache", "doctor"]


@pytest.fixture
def alone(launch):
    """Runs the doctor without our launcher; gives the finished process."""

    def doctor(*words, launcher=(), **env):
        command = [*launcher, sys.executable, *DOCTOR, *words]
        return run(command, env=launch.environment(env), cwd=launch.folder)

    return doctor


@pytest.fixture(scope="module")
def other_mpiexec():
    launcher = os.environ.get("TEST_OTHER_MPIEXEC")
    assert launcher, "set TEST_OTHER_MPIEXEC to another MPI's mpiexec, as scripts/test does"
    return Path(launcher)


def faults(done):
    return {fault["id"]: fault for fault in json.loads(done.stdout)["faults"]}


def install(folder, name, version):
    metadata = folder / f"{name}-{version}.dist-info" / "METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")


def petsc4py_module(folder, source, *flags):
    """A compiled module where petsc4py keeps its own."""
    module = folder / "petsc4py/lib/PETSc.abi3.so"
    module.parent.mkdir(parents=True)
    (folder / "petsc4py/__init__.py").touch()
    command = ["cc", "-shared", "-fPIC", "-o", module, "-x", "c", "-", "-x", "none", *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return module


def test_a_healthy_job_is_reported_once_and_leaves_no_cache(launch):
    job = launch([*DOCTOR, "--json"], ranks=3)
    report = json.loads(job.stdout)
    assert (report["ok"], report["size"], report["differences"]) == (True, 3, {})
    assert [group["ranks"] for group in report["groups"]] == [[0, 1, 2]]
    assert not launch.cache.exists()


def test_ranks_are_grouped_by_what_differs(launch, tmp_path):
    install(tmp_path / "old", "Some_Generator", "1.0")
    install(tmp_path / "new", "Some_Generator", "2.0")
    old, new = {"PYTHONPATH": tmp_path / "old"}, {"PYTHONPATH": tmp_path / "new"}
    rank_env = {0: old, 1: new, 2: old | {"SPMD_STRICT": "maybe"}}
    job = launch(DOCTOR, ranks=3, rank_env=rank_env, check=False)
    assert job.returncode == 1
    _, versions, variable, fault = (block.splitlines() for block in job.stdout.split("\n\n"))
    assert [line.partition(" (on ")[0] for line in versions[1:-1]] == [
        "  ranks 0, 2",
        f"    variable PYTHONPATH: {tmp_path}/old",
        "    package some-generator: 1.0",
        "  rank 1",
        f"    variable PYTHONPATH: {tmp_path}/new",
        "    package some-generator: 2.0",
    ]
    assert variable[2::2] == [f"    variable SPMD_STRICT: {text}" for text in ("(absent)", "maybe")]
    assert fault[0].startswith("FAULT on rank 2: SPMD_STRICT='maybe' is not valid")


def test_a_launcher_from_another_mpi_is_named_once_with_the_right_one(alone, other_mpiexec):
    done = alone("--json", launcher=[other_mpiexec, "-n", "2"])
    assert (done.returncode, list(faults(done))) == (1, ["wrong-launcher"])
    assert "started 2 processes" in faults(done)["wrong-launcher"]["problem"]
    assert os.path.realpath(Path(mpiexec()).parent) in faults(done)["wrong-launcher"]["fix"]


def test_a_misspelt_variable_is_named_and_another_programs_is_not(alone):
    done = alone("--json", SPMD_STRCT=1, SPMD_FROZEN=0, SPMD_GRID_SHAPE="2x2")
    (fault,) = json.loads(done.stdout)["faults"]
    assert (fault["id"], fault["fix"]) == ("bad-setting", "if you meant SPMD_STRICT, set that")


def test_no_mpi_library_says_what_to_install(alone):
    done = alone("--json", MPI4PY_LIBMPI="/absent/libmpi.so")
    assert (done.returncode, list(faults(done))) == (1, ["no-mpi-library"])
    assert "pip install mpich" in faults(done)["no-mpi-library"]["fix"]


def test_one_rank_without_mpi_is_named_and_the_others_do_not_hang(launch):
    broken = {1: {"MPI4PY_LIBMPI": "/absent/libmpi.so"}}
    job = launch([*DOCTOR, "--timeout", "3"], rank_env=broken, check=False)
    assert job.returncode != 0
    assert "FAULT on rank 1: mpi4py finds no MPI library" in job.stderr


def test_mpi4py_built_for_the_other_abi(alone):
    other = "mpich" if shutil.which("ompi_info", path=str(Path(mpiexec()).parent)) else "openmpi"
    done = alone("--json", MPI4PY_MPIABI=other)
    assert (done.returncode, list(faults(done))) == (1, ["wrong-abi"])


def test_petsc4py_on_another_mpi_library_than_mpi4py(alone, tmp_path, other_mpiexec):
    library = next(other_mpiexec.resolve().parents[1].glob("lib/libmpi.so.*"))
    source = "int MPI_Finalize(void); int end(void) { return MPI_Finalize(); }"
    petsc4py_module(tmp_path / "site", source, library, f"-Wl,-rpath,{library.parent}")
    done = alone("--json", PYTHONPATH=tmp_path / "site")
    assert (done.returncode, list(faults(done))) == (1, ["two-mpi-libraries"])
    problem = faults(done)["two-mpi-libraries"]["problem"]
    assert all(word in problem for word in ["petsc4py", "MPICH", "Open MPI"])


@pytest.mark.parametrize(
    ("source", "suffix", "expected"),
    [
        (
            "extern int other_mpi_comm_world; void *w = &other_mpi_comm_world;",
            ".abi3.so",
            "wrong-abi",
        ),
        ("int fine;", ".cpython-39-x86_64-linux-gnu.so", "wrong-abi"),
        (
            "__attribute__((constructor)) void f(void) { __builtin_trap(); }",
            ".so",
            "broken-package",
        ),
    ],
)
def test_a_module_that_cannot_be_loaded(alone, tmp_path, source, suffix, expected):
    module = petsc4py_module(tmp_path / "site", source)
    module.rename(module.with_name("PETSc" + suffix))
    done = alone("--json", PYTHONPATH=tmp_path / "site")
    assert (done.returncode, list(faults(done))) == (1, [expected])


def test_a_report_saved_elsewhere_is_compared_with_this_job(alone, launch, tmp_path):
    saved = json.loads(alone("--json").stdout)
    (tmp_path / "same.json").write_text(json.dumps(saved), encoding="utf-8-sig")
    assert "The same as in same.json." in alone("--against", "same.json").stdout
    saved["groups"][0]["facts"] |= {"package pytest": "0.1", "package laptop-only": "3"}
    (tmp_path / "laptop.json").write_text(json.dumps(saved))
    job = launch([*DOCTOR, "--against", "laptop.json"], check=False)
    assert job.returncode == 1
    assert f"  package pytest: 0.1 -> {pytest.__version__}\n" in job.stdout
    assert "  packages only saved: laptop-only\n" in job.stdout


def test_a_file_that_is_no_report_is_bad_input_on_one_rank(launch, tmp_path):
    (tmp_path / "other.json").write_text('{"format": 1, "kind": "rename"}')
    job = launch([*DOCTOR, "--against", "other.json"], check=False)
    assert job.returncode == 2
    assert job.stderr.count("other.json is not a report") == 1
