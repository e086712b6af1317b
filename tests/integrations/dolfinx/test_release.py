"""What the last release stored for DOLFINx serves today's code, unless it is wrong."""

import pytest
from support.jobs import Launcher
from support.release import Release

pytestmark = pytest.mark.needs("git", "/usr/bin/gcc")

PRELUDE = """
import numpy as np, spmdcache, spmdcache.integrations.dolfinx, ufl
from dolfinx import fem
from support.dolfinx_programs import function, matrix_norm, square, total
from support.jobs import report

spmdcache.integrations.dolfinx.install()
domain = square()
c, dx = fem.Constant(domain, 1.0), ufl.dx(domain)
"""

SOUND = f"""{PRELUDE}
V = fem.functionspace(domain, ("DG", 0))
x = ufl.SpatialCoordinate(domain)
f = function(V, fem.Expression(3 * c * x[0], V.element.interpolation_points))
values = [
    total(ufl.sin(c) * f * dx),
    matrix_norm(ufl.TrialFunction(V) * ufl.TestFunction(V) * dx),
    total(ufl.bessel_J(1, c) * dx, jit_options=dict(cffi_extra_compile_args=["-std=gnu17"])),
]
report(dict(package=spmdcache.__file__, values=values))
"""
VALUES = [pytest.approx([1.5 * 0.8414709848, 1 / 32, 0.4400505857])] * 2

BESSEL = f"""{PRELUDE}
values = []
for bessel in (ufl.bessel_J, ufl.bessel_Y):
    try:
        values.append(total(bessel(1, c) * dx))
    except spmdcache.CacheMissError:
        values.append("miss")
report(dict(package=spmdcache.__file__, values=values))
"""
RIGHT = [pytest.approx([0.4400505857, -0.7812128213])] * 2
GCC = {"CC": "/usr/bin/gcc"}
# Where gcc is 14 or later, the release needs this to build the wrong libraries at all.
LENIENT = GCC | {"CFLAGS": "-Wno-error=implicit-function-declaration"}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    release = Release(Launcher(tmp_path_factory.mktemp("release")))
    # A journal makes the release compile another spelling, so it stores both.
    assert release.old(SOUND, **GCC) == VALUES
    assert release.warm(SOUND, **GCC) == VALUES
    return release


@pytest.mark.parametrize("source", ["folder", "layer", "import"])
def test_it_serves_a_frozen_job(release, source):
    assert release.frozen(SOUND, source, **GCC) == VALUES


def test_its_journal_agrees_with_a_new_one(release):
    assert release.new(SOUND, SPMD_JOURNAL="new-journal", **GCC) == VALUES
    assert release.command("compare", "old-journal", "new-journal")["agree"]


def test_its_libraries_with_undeclared_bessel_functions_are_never_served(tmp_path):
    release = Release(Launcher(tmp_path))
    assert release.old(BESSEL, **LENIENT) != RIGHT
    release.warm(BESSEL, **LENIENT)
    for source in ("folder", "layer"):
        assert release.frozen(BESSEL, source, **LENIENT) == [["miss", "miss"]] * 2
    layered = {"SPMD_CACHE_DIR": "empty", "SPMD_CACHE_LAYERS": release.bundle}
    assert release.new(BESSEL, **layered, **LENIENT) == RIGHT
    assert release.new(BESSEL, **LENIENT) == RIGHT
    assert release.frozen(BESSEL, "folder", **LENIENT) == RIGHT
