"""Firedrake's own tests, with the integration installed.

A sample runs by default. `FIREDRAKE_SHIPPED_TESTS=all` runs them all: two hours of CPU.
"""

import importlib.util
import os
import re
import shutil
from pathlib import Path

import pytest

SHIPPED = Path(importlib.util.find_spec("firedrake").origin).parent / "_check" / "tests"

# These fail or hang without spmdcache too: for want of mesh files, or on one rank of three.
BROKEN = "(test_io_function and ([triangle- or [triangle] or [quadrilateral or [hexahedral))"
LOPSIDED = [
    f"--deselect=tests/firedrake/regression/test_interpolate_cross_mesh.py::{test}"
    for test in ("test_exact_refinement[nprocs=3]", "test_interpolate_cross_mesh_interval[True]")
]

# In Firedrake 2025.10 its cases are numbered.
IS_NUMBERED = "cell_family_degree" in (SHIPPED / "firedrake/output/test_io_function.py").read_text()
SMALL = "cell_family_degree2" if IS_NUMBERED else "triangle_small-DP-0"

SAMPLE = {
    1: [
        "regression/test_stokes_mini.py::test_stokes_mini[aij]",
        "regression/test_locate_cell.py::test_locate_cell_not_found",
        "supermesh/test_assemble_mixed_mass_matrix.py::test_assemble_mixed_mass_matrix[2-CG-CG-0-0]",
    ],
    2: [
        f"output/test_io_function.py::test_io_function_base[{SMALL}]",
        "regression/test_interpolate_cross_mesh.py::test_voting_algorithm_edgecases[nprocs=2]",
    ],
}
EVERY = os.environ.get("FIREDRAKE_SHIPPED_TESTS") == "all"
if EVERY:
    SAMPLE = {ranks: [""] for ranks in (1, 2, 3, 4)}

NEVER_STORED = "firedrake.find_compiler"

PYTEST = """
import os, sys
os.environ["FIREDRAKE_DISABLE_OPTIONS_LEFT"] = "1"
import pytest
from spmdcache.integrations.firedrake import install
install()
sys.exit(pytest.main(sys.argv[1:]))
"""


@pytest.mark.parametrize("ranks", SAMPLE)
@pytest.mark.parametrize("modes", [("0", "1"), ("1", "0")], ids=["then strict", "strict first"])
def test_they_pass_cold_and_then_warm(new_launcher, ranks, modes):
    launch = new_launcher()
    shutil.copytree(SHIPPED, launch.folder / "tests")
    args = ["-xq", "--color=no", "-p", "no:cacheprovider", "-m", f"parallel[{ranks}]"]
    args += ["-k", f"not {BROKEN}", *(f"tests/firedrake/{test}" for test in SAMPLE[ranks])]
    args += LOPSIDED

    def run(strict):
        """The names of the generators and builds that ran, from the summary at exit."""
        env = {"SPMD_STRICT": strict, "SPMD_LOG": "info"}
        job = launch(PYTEST, ranks, args=args, env=env, timeout=14400 if EVERY else 900)
        passed = [int(count) for count in re.findall(r"(\d+) passed", job.stdout)]
        assert len(passed) == ranks
        assert min(passed) >= len(SAMPLE[ranks])
        counts = re.findall(r"summary: (\S+): .* (\d+) generated", job.stderr)
        assert counts, job.stderr
        return {name for name, count in counts if int(count)} - {NEVER_STORED}

    assert run(modes[0])
    stored = set(launch.cache.rglob("*.spmd"))
    assert stored

    generated = run(modes[1])
    assert set(launch.cache.rglob("*.spmd")) == stored
    if modes[1] == "0":  # strict mode generates again, to compare with what is stored
        assert generated == set()
