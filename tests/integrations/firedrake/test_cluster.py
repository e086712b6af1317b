"""A day on a cluster: warming under Slurm, and a debugger on a crashing kernel."""

import os
import re
import sys
from pathlib import Path

import pytest
from support.firedrake_jobs import unchanged
from support.jobs import ROOT, run
from support.native import GDB

UNDER_SLURM = """
set -e
bash "$0" 2 2 8
while [ -n "$(squeue --noheader)" ]; do sleep 0.2; done
"""


@pytest.mark.needs("ip", "sbatch", "slurmctld", "slurmd", "unshare")
def test_a_small_job_warms_an_ensemble_for_a_large_frozen_one(launch, corpus):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with_slurm = corpus.with_name("hosts") / "with_slurm.sh"
    command = [with_slurm, "bash", "-c", UNDER_SLURM, ROOT / "examples" / "ensemble.slurm"]
    done = run(command, env=launch.environment({"PATH": path}), cwd=launch.folder, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
    small = (launch.folder / "slurm-1.out").read_text()
    assert small.count("spmdcache: generated") == 1, small
    large = (launch.folder / "slurm-2.out").read_text()
    assert sorted(re.findall("member .*", large)) == [
        "member 0 on 2: 0.500000",
        "member 1 on 2: 0.333333",
    ], large
    assert large.count("spmdcache: ran frozen") == 1


CRASH = r"""
from firedrake import op2
code = "static void crashing(double *v)\n{\n  double *volatile nowhere = 0;\n  *v = *nowhere;\n}"
cells = op2.Set(2)
op2.par_loop(op2.Kernel(code, "crashing"), cells, op2.Dat(cells)(op2.WRITE))
"""


@pytest.mark.needs("gdb")
def test_gdb_shows_the_line_of_a_crash_under_pyop2_debug(launch):
    (launch.folder / "crash.py").write_text(CRASH)
    env = {"PYOP2_DEBUG": 1, "TMPDIR": launch.folder}
    shown = launch(unchanged("crash.py"), 1, env=env, prefix=GDB, check=False).stdout
    assert re.search(r"crashing \(.*\n\d+\s+\*v = \*nowhere;", shown), shown
