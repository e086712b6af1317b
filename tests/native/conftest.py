import pytest
from support.native import CountingCompiler


@pytest.fixture
def new_job(cache):
    """Makes communicators, each of which knows nothing but what is in this test's disk cache."""
    from mpi4py import MPI

    made = []

    def make():
        made.append(MPI.COMM_SELF.Dup())
        return made[-1]

    yield make
    for comm in made:
        comm.Free()


@pytest.fixture
def cc(tmp_path, monkeypatch):
    """The compiler that `$CC` names, in this process and in launched jobs."""
    compiler = CountingCompiler(tmp_path / "counting-cc")
    monkeypatch.setenv("CC", str(compiler.path))
    return compiler
