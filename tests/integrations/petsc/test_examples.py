"""The Poisson solver, and the Slurm script that runs it."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from support.docs import check_commands
from support.jobs import mpiexec, run
from support.native import CountingCompiler

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"


def column(name, output):
    return [float(number) for number in re.findall(rf"{name} (\S+)", output)]


@pytest.mark.parametrize(("degree", "rank_counts"), [(1, [2]), (2, [4, 2, 1])])
def test_the_error_falls_at_the_expected_order(launch, tmp_path, degree, rank_counts):
    cc = CountingCompiler(tmp_path / "counting-cc")
    errors = []
    for ranks in rank_counts:
        args = ["-degree", degree, "-spmd_strict", "0" if errors else "1"]
        output = launch(EXAMPLES / "poisson_petsc.py", ranks, args=args, env={"CC": cc.path}).stdout
        assert column("order", output) == pytest.approx([degree + 1] * 2, abs=0.05)
        errors.append(column("error", output))
    assert all(each == pytest.approx(errors[0], rel=1e-3) for each in errors)
    assert cc.builds == 1


def test_the_manual_shows_what_the_solver_prints(launch):
    assert check_commands("petsc.md", launch) == [0]


def test_the_slurm_script_warms_then_runs_frozen_and_strict(launch, tmp_path):
    """The stand-in compute nodes have no compiler, and not the login node's cache."""
    stand_ins = {
        "sbatch": 'cp "$1" spooled && shift && SPMD_CACHE_DIR=$PWD/node exec bash spooled "$@"',
        "srun": 'echo "frozen $SPMD_FROZEN strict $SPMD_STRICT"; rm counting-cc; '
        f'exec "{mpiexec()}" -n 2 "$@"',
    }
    tools, folder = tmp_path / "bin", tmp_path / "my project"
    tools.mkdir()
    for name, body in stand_ins.items():
        (tools / name).write_text(f"#!/bin/sh\n{body}\n")
        (tools / name).chmod(0o755)
    shutil.copytree(EXAMPLES, folder / "examples")
    cc = CountingCompiler(folder / "counting-cc")
    path = os.pathsep.join([str(tools), str(Path(sys.executable).parent), os.environ["PATH"]])

    env = launch.environment({"PATH": path, "CC": "./counting-cc"})
    done = run(["bash", "examples/poisson.slurm", "-degree", "1"], env=env, cwd=folder)

    assert done.returncode == 0, done.stderr
    _, in_the_job = done.stdout.split("frozen 1 strict 1")
    assert column("order", in_the_job) == pytest.approx([2, 2], abs=0.05)
    assert cc.builds == 1
