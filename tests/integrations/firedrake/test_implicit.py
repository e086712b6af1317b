"""Builds for Firedrake report undeclared functions too."""

UNDECLARED = """
import spmdcache.integrations.firedrake
spmdcache.integrations.firedrake.install()
from pyop2 import compilation, mpi

flags = ["-Wno-implicit-function-declaration"]
compilation.load("int f(void) { return getpid(); }", "c", flags, comm=mpi.COMM_WORLD)
"""


def test_an_implicit_declaration_is_reported_once(launch):
    assert launch(UNDECLARED).stderr.count("implicit declaration of getpid") == 1
