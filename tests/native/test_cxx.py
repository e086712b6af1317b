"""C++, in which text that parses as C can mean more."""

import pytest
from support.native import CountingCompiler

from spmdcache import CompileError, compile_c

pytestmark = pytest.mark.needs("g++")

HEADER = """
static int last;
struct One { One() { last = 1; } };
struct Two { Two() { last = 2; } };
extern "C" int f(void);
"""
# As C, these are one program.
ORDERS = [
    f'#include "types.h"\nint f(void) {{ {body} return last; }}'
    for body in ("struct One a; struct Two b;", "struct Two b; struct One a;")
]


@pytest.mark.parametrize("way", ["named", "variable", "wrapper", "flag"])
def test_each_text_is_its_own_program(new_job, tmp_path, monkeypatch, way):
    (tmp_path / "types.h").write_text(HEADER)
    (wrapper := tmp_path / "wrapper").write_text('#!/bin/sh\nexec g++ "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("CC", "g++" if way == "variable" else "cc")
    options = {
        "named": {"compiler": "c++"},
        "wrapper": {"compiler": wrapper},
        "flag": {"flags": "-x c++"},
    }.get(way, {})
    comm = new_job()
    for job in (comm, comm, new_job()):
        built = [compile_c(text, comm=job, include_dirs=tmp_path, **options) for text in ORDERS]
        assert [library.f() for library in built] == [2, 1]


@pytest.mark.parametrize(
    "compiler", ["g++", "mpicxx", pytest.param("clang++", marks=pytest.mark.needs("clang++"))]
)
def test_libraries_do_not_share_the_statics_of_inline_functions(new_job, compiler):
    source = 'inline int &n() { static int n = N; return n; } extern "C" int f() { return n(); }'
    for n in (1, 2):
        flags = ["-Werror", f"-DN={n}"]
        assert compile_c(source, comm=new_job(), compiler=compiler, flags=flags).f() == n


def test_the_usual_slips_are_explained(new_job):
    library = compile_c("int f(int x) { return x; }", comm=new_job(), compiler="g++")
    with pytest.raises(AttributeError, match='declare it extern "C"'):
        library.f(1)
    with pytest.raises(AttributeError, match=r"undefined symbol: g$"):
        library.g(1)
    with pytest.raises(CompileError, match=r'compiler="c\+\+"'):
        compile_c('extern "C" int f() { return 1; }', comm=new_job(), compiler="gcc")
    with pytest.raises(CompileError, match='compiler="nvcc"'):
        compile_c("__global__ void f(int *x) {}", comm=new_job(), compiler="gcc")


JOB = """
from mpi4py import MPI
import spmdcache
from support.jobs import report

def source(name):
    return f"int f(int {name}) {{ return {name}; }}"

rank, seen = MPI.COMM_WORLD.rank, []
for number, compiler in enumerate([None, "./wrapper"]):
    first = spmdcache.compile_c(source("x"), compiler=compiler)
    if rank == number:  # a hit needs no other rank
        assert spmdcache.compile_c(source("x"), compiler=compiler) is first
    try:
        spmdcache.compile_c(source(f"y{rank}"), compiler=compiler)
    except spmdcache.KeyMismatchError as error:
        seen.append("C++" in str(error))
report(seen)
"""


def test_ranks_learn_from_rank_0_that_it_is_cxx(launch):
    CountingCompiler(launch.folder / "wrapper", "-x c++")
    done = launch(JOB, rank_env={0: {"CC": "g++"}}, env={"SPMD_TIMEOUT": 30})
    assert done.reports == [[True, True]] * 2
