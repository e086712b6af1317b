"""The example framework, installed as a package of its own and found by its entry point."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from support.jobs import run

import spmdcache
from spmdcache import host

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples" / "toyfem"
RUN = ["-m", "spmdcache", "run"]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toyfem")
    source = shutil.copytree(EXAMPLE, folder / "source")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target"]
    done = run([*pip, folder / "site-packages", source], env=os.environ, timeout=300)
    assert done.returncode == 0, done.stderr
    return folder / "site-packages"


@pytest.fixture
def toy(launch, installed):
    def job(script, *, check=True, **variables):
        (launch.folder / "script.py").write_text(script)
        path = os.pathsep.join([str(installed), launch.environment()["PYTHONPATH"]])
        env = {"PYTHONPATH": path, "SPMD_LOG": "info", **variables}
        return launch([*RUN, "script.py"], env=env, check=check)

    return job


def test_an_unchanged_script_runs_cold_frozen_and_strict(toy):
    script = (EXAMPLE / "area.py").read_text()
    for variables, generate, load in [
        ({}, "0 from disk, 1 generated, 0", "0 from disk, 1 generated, 0"),
        ({"SPMD_FROZEN": 1}, "1 from disk, 0 generated, 0", "1 from disk, 0 generated, 0"),
        ({"SPMD_STRICT": 1}, "0 from disk, 1 generated, 1", "1 from disk, 0 generated, 0"),
    ]:
        job = toy(script, **variables)
        assert job.stdout == "the integral of 1 + 3 x^2 is 2.0000\n"
        assert job.stderr.splitlines()[-2:] == [
            f"spmdcache: summary: toyfem.generate: 2 hits, {generate} repaired",
            f"spmdcache: summary: toyfem.load: 2 hits, {load} repaired",
        ]


def test_an_error_shows_the_hosts_values_and_the_users_line(toy, launch):
    script = """if True:
    import toyfem
    from mpi4py import MPI
    from support.jobs import report
    try:
        toyfem.integrate(toyfem.Polynomial(1, MPI.COMM_WORLD.rank))
    except Exception as error:
        report(str(error))
    """
    for message in toy(script).reports:
        assert "Polynomial(1, 0) on rank 0; Polynomial(1, 1) on rank 1" in message
        assert f"called at {launch.folder}/script.py:6" in message


def test_a_broken_entry_point_is_named_and_harms_only_its_own_host(launch):
    record = launch.folder / "broken-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[spmdcache.hosts]\njson5 = absent:integration\n")
    (launch.folder / "json5").mkdir()
    (launch.folder / "json5" / "__init__.py").touch()
    (launch.folder / "script.py").write_text("print('before')\nimport json5")
    job = launch([*RUN, "script.py"], ranks=1, check=False)
    assert job.stdout == "before\n"
    assert "the entry point absent:integration in spmdcache.hosts does not load" in job.stderr


def test_every_public_name_loads_and_is_in_the_manual():
    page = (ROOT / "docs" / "internals" / "hosts.md").read_text()
    assert [name for name in host.__all__ if not re.search(rf"`{name}\b", page)] == []
    assert all(getattr(host, name) for name in host.__all__)


def test_the_core_names_no_host():
    package = Path(spmdcache.__file__).parent
    core = ["engine", "host", "keys", "mpi", "native", "report", "store"]
    hosts = re.compile(r"firedrake|dolfinx|petsc|pyop2|ffcx|tsfc", re.IGNORECASE)
    files = [file for folder in core for file in (package / folder).rglob("*.py")]
    assert len(files) > 50
    assert [file.name for file in files if hosts.search(file.read_text())] == []


def test_what_a_step_learned_of_the_machine_serves_where_there_is_nothing_to_ask(cache):
    def version(answer):
        return host.last_known("tool", "cc", lambda: answer)

    step = host.step(version, name="version", identity=json.__name__, persist=False)
    assert [step(None), step("12"), step("13")] == [None, "12", "13"]
    step.cache_clear()
    with spmdcache.configure(frozen=True):
        assert [step(None), step("14")] == ["13", "13"]


def test_processes_that_the_script_starts_stay_frozen(installed, launch):
    (launch.folder / "area.py").write_text((EXAMPLE / "area.py").read_text())
    script = """if True:
    import multiprocessing, runpy, subprocess, sys
    from concurrent.futures import ProcessPoolExecutor
    from support.jobs import mpiexec

    def work():
        runpy.run_path("area.py", run_name="__main__")

    if __name__ == "__main__":
        errors = []
        for method in "spawn", "forkserver":
            with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
                errors.append(repr(pool.submit(work).exception()))
        command = [mpiexec(), "-n", "2", sys.executable, "area.py"]
        errors.append(subprocess.run(command, capture_output=True, text=True, timeout=60).stderr)
        print(["CacheMissError" in error for error in errors])
    """
    (launch.folder / "script.py").write_text(script)
    path = os.pathsep.join([str(installed), launch.environment()["PYTHONPATH"]])
    env = launch.environment({"PYTHONPATH": path, "SPMD_FROZEN": 1})
    done = run([sys.executable, *RUN, "script.py"], env=env, cwd=launch.folder)
    assert done.stdout == "[True, True, True]\n", done.stderr
