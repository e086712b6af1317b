"""`compile_c` sees the whole program, so its static names and its `#line`s are only spelling."""

import ctypes

import pytest
from support.native import CountingCompiler

from spmdcache import compile_c


def program(first, second, table, *, swapped=False, head="", result="0"):
    items = [
        f"static int {first}(int n) {{ return n + 1; }}",
        f"static int {second}(int n) {{ return 10 * n; }}",
        f"static const int {table}[2] = {{3, 4}};",
    ]
    body = f"return {first}({second}({table}[1])) + {result};"
    return "\n".join([head, *items[:: -1 if swapped else 1], f"int f(void) {{\n{body} }}"])


def test_static_names_their_order_and_line_marks_make_no_new_build(new_job, cc):
    marked = program("h", "g", "w", head="#include <stdint.h>\n#include <math.h>")
    sources = [
        program("g", "h", "t", head='#include <math.h>\n#include <stdint.h>\n#line 5 "/a/f.dsl"'),
        program("s1", "s0", "math", swapped=True, head="#include <stdint.h>\n#include <math.h>"),
        marked.replace("return h(", '#line 9 "/b/f.dsl"\nreturn h('),
    ]
    comm = new_job()
    for job in (comm, new_job()):
        assert [compile_c(source, comm=job).f() for source in sources] == [41] * 3
    assert cc.builds == 1
    assert compile_c(sources[0].replace("g(h(", "h(g("), comm=comm).f() == 50


@pytest.mark.parametrize("include", ['"uses.h"', "<uses.h>", "<time.h>"])
def test_a_static_name_that_a_header_may_use_counts(new_job, tmp_path, include):
    (tmp_path / include[1:-1]).write_text("static int g(int); int first(void) { return g(5); }")
    comm = new_job()
    sources = [program(*names, "t", head=f"#include {include}") for names in ("gh", "hg")]
    for job in (comm, new_job()):
        built = [compile_c(source, comm=job, include_dirs=tmp_path) for source in sources]
        assert [library.first() for library in built] == [6, 50]


def test_static_names_count_where_a_flag_makes_them_public(new_job):
    built = [compile_c(program(*n, "t"), comm=new_job(), flags="-Dstatic=") for n in ("gh", "hg")]
    assert [library.g(5) for library in built] == [6, 50]


@pytest.mark.parametrize(
    "source",
    [
        "static const char *NAME(void) { return __func__; } const char *f(void) { return NAME(); }",
        '#line 1 "NAME"\nconst char *f(void) { return __FILE__; }',
        '#include <where.h>\n#line 1 "NAME"\nconst char *f(void) { return WHERE; }',
    ],
)
def test_a_name_that_the_program_can_read_counts(new_job, tmp_path, source):
    (tmp_path / "where.h").write_text("#define WHERE __FILE__\n")
    comm = new_job()
    for name in ("one", "two"):
        f = compile_c(source.replace("NAME", name), comm=comm, include_dirs=tmp_path).f
        f.restype = ctypes.c_char_p
        assert f() == name.encode()


@pytest.mark.parametrize("macro", ["__FILE__", "__LINE__"])
def test_a_place_that_a_flag_asks_for_counts(new_job, macro):
    comm, text = new_job(), '#line {0} "{0}"\nlong f(void) {{ return {1}; }}'
    value = "AT" if macro == "__LINE__" else "AT[0] - 48"
    built = [compile_c(text.format(n, value), comm=comm, flags=f"-DAT={macro}") for n in (1, 2)]
    assert [library.f() for library in built] == [1, 2]


def test_a_name_is_static_through_a_macro_only_if_that_surely_holds(new_job, cc):
    comm = new_job()
    sources = [program(*names, "t").replace("static", "LOCAL") for names in ("gh", "hg")]
    assert [compile_c("#define LOCAL static" + text, comm=comm).f() for text in sources] == [41] * 2
    assert cc.builds == 1
    head = "#ifndef LOCAL\n#define LOCAL static\n#endif"
    built = [compile_c(head + text, comm=comm, flags="-DLOCAL=extern") for text in sources]
    assert [library.g(5) for library in built] == [6, 50]


def test_the_order_of_quoted_headers_counts_if_one_is_your_own(new_job, tmp_path):
    for name, value in ("math", 1), ("time", 2):
        (tmp_path / f"{name}.h").write_text(f"#ifndef V\n#define V {value}\n#endif\n")
    comm, text = new_job(), '#include "{}.h"\n#include "{}.h"\nint f(void) {{ return V; }}'
    sources = [text.format("math", "time"), text.format("time", "math")]
    assert [compile_c(s, comm=comm, include_dirs=tmp_path).f() for s in sources] == [1, 2]


@pytest.mark.needs("g++")
def test_spellings_of_a_cxx_kernel_are_one_library_on_all_ranks(launch, tmp_path):
    compiler = CountingCompiler(tmp_path / "g++", "-x c++")
    job = f"""
        from mpi4py import MPI
        import spmdcache
        name = f"n{{MPI.COMM_WORLD.rank}}"
        source = f'extern "C" int f(int {{name}}) {{{{ return 2 * {{name}}; }}}}'
        for text in (source, source.replace(name, "other")):
            assert spmdcache.compile_c(text, compiler={str(compiler.path)!r}).f(4) == 8
    """
    for strict in ("0", "1"):
        launch(job, 2, env={"SPMD_STRICT": strict})
    assert compiler.builds == 1
