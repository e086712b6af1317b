"""Unchanged programs under `spmdcache run`, against the host alone."""

import re

import pytest
from support.jobs import Launcher

PROGRAMS = """
from mpi4py import MPI
import ufl
from support.dolfinx_programs import everything, square
from support.jobs import report

for _ in range(HISTORY * MPI.COMM_WORLD.rank):
    ufl.Constant(square(MPI.COMM_SELF).ufl_domain()), ufl.indices(11)
report(everything())
"""


def run_programs(launch, ranks=2, *, ours=True, history=0, **options):
    script = launch.folder / "programs.py"
    script.write_text(PROGRAMS.replace("HISTORY", str(history)))
    env = {"XDG_CACHE_HOME": launch.folder / "host-cache"} | options.pop("env", {})
    words = ["-m", "spmdcache", "run", script] if ours else [script]
    return launch(words, ranks, env=env, timeout=400, **options)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    answers = run_programs(Launcher(tmp_path_factory.mktemp("host")), ours=False).reports[0]
    return {name: pytest.approx(values, rel=1e-12, abs=1e-13) for name, values in answers.items()}


@pytest.fixture(scope="module")
def cold(tmp_path_factory):
    """A first run under strace, with a history of its own on each rank."""
    launch = Launcher(tmp_path_factory.mktemp("ours"))
    return launch, run_programs(launch, history=9, prefix=traced(launch, "cold"))


def traced(launch, name):
    return lambda rank: [
        *("strace", "-f", "--seccomp-bpf", "-e", "trace=%file", "-s", "4096"),
        *("-o", launch.folder / f"{name}.{rank}"),
    ]


def trace(launch, name, rank):
    """The calls that a rank made in a kernel cache, and the programs that it started."""
    calls = (launch.folder / f"{name}.{rank}").read_text().splitlines()
    caches = (str(launch.cache), str(launch.folder / "host-cache"))
    programs = [found for call in calls for found in re.findall(r'execve\("([^"]*)"', call)]
    return [call for call in calls if any(cache in call for cache in caches)], programs[1:]


def test_a_cold_run_gives_the_hosts_answers(cold, expected):
    _, job = cold
    assert job.reports == [expected] * 2


def test_in_a_cold_run_only_rank_0_uses_a_cache_or_a_compiler(cold):
    launch, _ = cold
    calls, programs = trace(launch, "cold", 0)
    assert calls
    assert any(program.endswith("cc1") for program in programs)
    assert trace(launch, "cold", 1) == ([], [])
    assert not (launch.folder / "host-cache" / "fenics").exists()


def test_a_warm_run_generates_nothing_and_only_rank_0_reads(cold, expected):
    launch, _ = cold
    job = run_programs(launch, history=1, env={"SPMD_FROZEN": 1}, prefix=traced(launch, "warm"))
    assert job.reports == [expected] * 2
    assert trace(launch, "warm", 0)[1] == []
    assert trace(launch, "warm", 1) == ([], [])


def test_in_strict_mode_every_rank_generates_the_stored_kernels(cold, expected):
    launch, _ = cold
    seeds = {rank: {"PYTHONHASHSEED": 40 + rank} for rank in range(2)}
    strace = traced(launch, "strict")
    job = run_programs(launch, history=8, env={"SPMD_STRICT": 1}, rank_env=seeds, prefix=strace)
    assert job.reports == [expected] * 2
    assert trace(launch, "strict", 0)[1] == []
    assert trace(launch, "strict", 1) == ([], [])
