"""What the last release stored for Firedrake serves today's code."""

import pytest
from support.release import Release

pytestmark = pytest.mark.needs("git")

PROGRAM = """
import spmdcache, spmdcache.integrations.firedrake
spmdcache.integrations.firedrake.install()
import firedrake as fd
from firedrake import dx
from support.jobs import report

mesh = fd.UnitSquareMesh(2, 2)
V = fd.FunctionSpace(mesh, "DG", 1)
u, v, x = fd.TrialFunction(V), fd.TestFunction(V), fd.SpatialCoordinate(mesh)
f = fd.Function(V).interpolate(fd.Constant(3.0) * x[0])
projected = fd.assemble(fd.Tensor(u * v * dx).inv * fd.Tensor(2 * f * v * dx))
doubled = fd.Function(V, val=projected.dat)
values = [
    fd.assemble(f * dx),
    fd.assemble(doubled * dx),
    fd.PointEvaluator(mesh, [[0.3, 0.4]]).evaluate(f).item(),
]
report(dict(package=spmdcache.__file__, values=values))
"""
VALUES = [pytest.approx([1.5, 3.0, 0.9])] * 2


@pytest.fixture(scope="module")
def release(new_launcher):
    release = Release(new_launcher())
    assert release.warm(PROGRAM) == VALUES
    stored = {each["function"] for each in release.command("cache", "list")["entries"]}
    assert {"firedrake.compile_form", "firedrake.compile_slate", "firedrake.load"} <= stored
    return release


def test_its_cache_serves_a_frozen_job_whose_journal_agrees_with_its_own(release):
    assert release.frozen(PROGRAM, "folder", SPMD_JOURNAL="new-journal") == VALUES
    assert release.command("compare", "old-journal", "new-journal")["agree"]


@pytest.mark.parametrize("source", ["layer", "import"])
def test_its_bundle_serves_a_frozen_job(release, source):
    assert release.frozen(PROGRAM, source) == VALUES
