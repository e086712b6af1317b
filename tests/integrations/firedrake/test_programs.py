"""Unchanged programs give the answers that Firedrake gives by itself."""

import re
import shlex
import sys
from pathlib import Path

import pytest
from support.firedrake_jobs import unchanged

PROGRAMS = Path(__file__).with_name("programs.py")
EXAMPLE = Path(__file__).parents[3] / "examples" / "firedrake_wave_ensemble.py"


@pytest.fixture(scope="module")
def expected(new_launcher):
    answers = new_launcher()(PROGRAMS).reports[0]
    # (5 * 5 + 1) / (1 + 1). Firedrake's own key takes the two expressions for one.
    return pytest.approx(answers | {"slate_sharing": 13.0}, rel=1e-10)


def seeds(first):
    return {rank: {"PYTHONHASHSEED": first + rank} for rank in (0, 1)}


def traced(launch, log, python=sys.executable, **options):
    """Run the programs. Returns the answers, and rank 1's calls that name a file."""
    strace = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=%file", f"--output={log}"]
    start = ["sh", "-c", f'exec {shlex.quote(str(python))} "$@"']
    job = launch(
        unchanged(PROGRAMS, "uneven"), prefix=lambda rank: strace * rank + start, **options
    )
    return job.reports, log.read_text().splitlines()


@pytest.fixture(scope="module")
def cold(launch):
    return traced(launch, launch.folder / "cold.log")


@pytest.fixture(scope="module")
def frozen(launch, cold):
    """With the environment at another path, and with PETSc's log, neither of which was warmed."""
    (moved := launch.folder / "moved").symlink_to(sys.prefix)
    env = {"SPMD_FROZEN": 1, "PETSC_OPTIONS": "-log_view"}
    python = moved / "bin" / "python"
    return traced(launch, launch.folder / "frozen.log", python, env=env, rank_env=seeds(20))


@pytest.mark.parametrize("run", ["cold", "frozen"])
def test_ranks_with_different_histories_get_firedrakes_answers(request, expected, run):
    answers, _ = request.getfixturevalue(run)
    assert answers == [expected, expected]


@pytest.mark.parametrize("run", ["cold", "frozen"])
def test_rank_1_touches_no_cache_folder_and_compiles_only_when_cold(request, launch, run):
    _, calls = request.getfixturevalue(run)
    assert any("firedrake/__init__.py" in call for call in calls)
    folders = (str(launch.cache), "host-caches", "pyop2-tempcache")
    assert [call for call in calls if any(folder in call for folder in folders)] == []
    compilers = [call for call in calls if re.search(r'execve\("[^"]*(cc|cxx|\+\+)"', call)]
    assert bool(compilers) == (run == "cold")


def test_no_rank_makes_any_of_the_hosts_caches(launch, cold):
    assert not (launch.folder / "host-caches").exists()


def test_pyop2s_strict_mode_finds_every_ranks_code_equal_to_the_stored(launch, cold, expected):
    job = launch(unchanged(PROGRAMS, "uneven"), env={"PYOP2_SPMD_STRICT": 1}, rank_env=seeds(10))
    assert job.reports == [expected, expected]


def test_rarer_programs_get_firedrakes_answers_cold_frozen_and_strict(new_launcher):
    launch = new_launcher()
    expected = [pytest.approx(launch(PROGRAMS, args=["rare"]).reports[0], rel=1e-10)] * 2
    for first, env in enumerate([{}, {"SPMD_FROZEN": 1}, {"SPMD_STRICT": 1}]):
        job = launch(unchanged(PROGRAMS, "rare"), env=env, rank_env=seeds(10 * first))
        assert job.reports == expected


def test_the_wave_ensemble_conserves_energy_on_four_ranks_in_strict_mode(launch):
    output = launch(EXAMPLE, 4, env={"SPMD_STRICT": 1}).stdout
    members = re.findall(r"member (\d): energy (\S+) -> (\S+)", output)
    assert sorted(member for member, _, _ in members) == ["0", "1"]
    for _, before, after in members:
        assert float(before) == pytest.approx(1 / 8, rel=0.02)
        assert float(after) == pytest.approx(float(before))
    assert "area 4.00000000" in output
