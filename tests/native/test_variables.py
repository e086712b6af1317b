"""Variables that a compiler or a wrapper reads."""

import os
import shutil

import pytest
from support.native import CountingCompiler

import spmdcache
from spmdcache import CacheMissError, compile_c

SOURCE = "#ifndef VALUE\n#define VALUE 0\n#endif\nint f(void) { return VALUE; }"


@pytest.mark.parametrize("name", ["OMPI_CPPFLAGS", "OMPI_LDFLAGS", "I_MPI_CFLAGS"])
def test_each_value_has_its_build_in_memory_and_on_disk(new_job, cc, monkeypatch, name):
    cc.install(f"${name}")
    comm = new_job()
    for value, job in [(0, comm), (1, comm), (2, new_job()), (1, new_job()), (0, comm)]:
        monkeypatch.setenv(name, f"-DVALUE={value}") if value else monkeypatch.delenv(name, False)
        monkeypatch.setenv("OMPI_MCA_unrelated", str(id(job)))
        assert compile_c(SOURCE, comm=job).f() == value
    assert cc.builds == 3


@pytest.mark.needs("clang")
def test_clangs_own_variable_counts(new_job, monkeypatch):
    comm = new_job()
    for value in (1, 2):
        monkeypatch.setenv("CCC_OVERRIDE_OPTIONS", f"# +-DVALUE={value}")
        assert compile_c(SOURCE, comm=comm, compiler="clang").f() == value


def test_the_installed_mpi_wrapper_obeys_its_variables(new_job, monkeypatch):
    comm = new_job()
    monkeypatch.setenv("OMPI_CC", "cc")
    for value in (1, 2):
        monkeypatch.setenv("OMPI_CFLAGS", f"-DVALUE={value}")
        monkeypatch.setenv("MPICH_CC", f"cc -DVALUE={value}")
        assert compile_c(SOURCE, comm=comm, compiler="mpicc").f() == value


def test_search_paths_count_within_a_process(new_job, tmp_path, monkeypatch):
    comm, source = new_job(), "#include <stddef.h>\n" + SOURCE
    assert compile_c(source, comm=comm).f() == 0
    CountingCompiler(tmp_path / "cc").path.write_text(
        f'#!/bin/sh\nexec {shutil.which("cc")} -DVALUE=1 "$@"\n'
    )
    with monkeypatch.context() as patch:
        patch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        assert compile_c(source, comm=comm).f() == 1
    assert compile_c(source, comm=comm).f() == 0
    (tmp_path / "stddef.h").write_text("#define VALUE 2\n")
    monkeypatch.setenv("CPATH", str(tmp_path))
    assert compile_c(source, comm=comm).f() == 2


def test_a_frozen_job_gets_the_build_for_its_options_or_none(new_job, cc, monkeypatch):
    def value_under(value):
        monkeypatch.setenv("OMPI_CFLAGS", f"-DVALUE={value}")
        return compile_c(SOURCE, comm=new_job()).f()

    cc.install("$OMPI_CFLAGS")
    assert [value_under(1), value_under(2)] == [1, 2]
    monkeypatch.setenv("OPAL_PREFIX", "/on/a/compute/node")
    with spmdcache.configure(frozen=True):
        assert [value_under(1), value_under(2)] == [1, 2]
        with pytest.raises(CacheMissError, match="variable OMPI_CFLAGS changed"):
            value_under(3)


JOB = """
import os
from pathlib import Path
from mpi4py import MPI
import spmdcache
from support.jobs import report

Path("a.h").touch()
values = []
for head in "", '#include "a.h"\\n':
    for of_ranks in (1, 2), (1, 3), (4, 3), (5, 5), (1, 2):
        os.environ["OMPI_CFLAGS"] = f"-DVALUE={of_ranks[MPI.COMM_WORLD.rank]}"
        source = head + "int f(void) { return VALUE; }"
        values.append(spmdcache.compile_c(source, include_dirs=".").f())
report(values)
"""


def test_no_rank_waits_when_only_some_ranks_variable_changes(launch, cc):
    cc.install("$OMPI_CFLAGS")
    first, second = launch(JOB, env={"SPMD_TIMEOUT": 30}).reports
    # A hit is local, so a rank whose variable changed is on its own. With a header, rank 0 decides.
    assert first == [1, 1, 4, 5, 1] * 2
    assert second == [1, 3, 3, 5, 1, 1, 1, 4, 5, 1]
