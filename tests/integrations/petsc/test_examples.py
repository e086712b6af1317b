"""The Poisson solver, and the Slurm script that runs it."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from support.docs import check_commands
from support.jobs import run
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
    assert check_commands("generators.md#with-petsc", launch) == [0]


# The job stays queued until the compiler and the login node's cache are gone.
UNDER_SLURM = """
set -e
scontrol update PartitionName=all State=DOWN
bash examples/poisson.slurm -degree 1
rm -r counting-cc "$SPMD_CACHE_DIR"
scontrol update PartitionName=all State=UP
while [ -n "$(squeue --noheader)" ]; do sleep 0.2; done
scontrol show job 1
"""


@pytest.mark.needs("ip", "sbatch", "slurmctld", "slurmd", "unshare")
def test_the_slurm_script_warms_the_cache_for_nodes_with_no_compiler(launch, tmp_path, corpus):
    folder = tmp_path / "my project"
    shutil.copytree(EXAMPLES, folder / "examples")
    cc = CountingCompiler(folder / "counting-cc")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = launch.environment({"PATH": path, "CC": "./counting-cc"})

    with_slurm = corpus.with_name("hosts") / "with_slurm.sh"
    done = run([with_slurm, "bash", "-c", UNDER_SLURM], env=env, cwd=folder, timeout=300)

    assert done.returncode == 0, done.stdout + done.stderr
    output = (folder / "slurm-1.out").read_text()
    assert "JobState=COMPLETED" in done.stdout, output
    assert "NumTasks=4" in done.stdout
    # Tasks that did not join one MPI job would each print the table.
    assert column("order", output) == pytest.approx([2, 2], abs=0.05)
    assert cc.builds == 1
