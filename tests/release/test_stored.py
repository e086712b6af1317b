"""What the last release stored serves today's code: cache, bundle, journal and dump."""

from pathlib import Path

import pytest
from support.jobs import Launcher
from support.release import Release

pytestmark = pytest.mark.needs("git")

PROGRAM = Path(__file__).with_name("program.py")
VALUES = {
    "kinds": [15, 2, ["z", "a"]],
    "total": 90.0,
    "helper": 7,
    "functions": True,
    "closures": [2, 3],
    "depends": "n = 5",
    "key": -4,
    "ignore": 7,
    "methods": [10, "Space!"],
    "all": 10,
    "nested": 11,
    "map": [31, 34, 37],
    "spelled": 2,
    "header": 10.0,
    "native": 42,
    "canonical": 5,
    "loopy": [1.0, 3.0, 5.0],
}

MISMATCH = """
import spmdcache
from mpi4py import MPI
from support.jobs import report

@spmdcache.cached(strict=True)
def kernel():
    return f"double f(double x) {{ return {MPI.COMM_WORLD.rank + 2}.0 * x; }}"

try:
    kernel()
except spmdcache.CodeMismatchError as error:
    report({"package": spmdcache.__file__, "values": [str(error.dump_dir), error.kind]})
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    release = Release(Launcher(tmp_path_factory.mktemp("release")))
    (release.folder / "template.txt").write_text("n = {}")
    (release.folder / "include" / "sub").mkdir(parents=True)
    (release.folder / "include" / "sub" / "own.h").write_text("#define OWN 4.0\n")
    assert release.warm(PROGRAM) == [VALUES] * 2
    return release


def test_its_cache_serves_a_frozen_job_whose_journal_agrees_with_its_own(release):
    assert release.frozen(PROGRAM, "folder", SPMD_JOURNAL="new-journal") == [VALUES] * 2
    comparison = release.command("compare", "old-journal", "new-journal")
    assert comparison["agree"]
    assert comparison["steps"] >= len(VALUES)


def test_its_bundle_serves_as_a_layer_also_for_another_spelling(release):
    assert release.frozen([PROGRAM, "other_name"], "layer") == [VALUES] * 2


def test_its_bundle_can_be_imported(release):
    assert release.frozen(PROGRAM, "import") == [VALUES] * 2


def test_its_dump_can_be_read(release):
    (folder, kind), _ = release.old(MISMATCH)
    found = release.command("diff", folder, status=1)
    assert found["kind"] == kind == "different"
    assert len(found["mismatches"][0]["variants"]) == 2
