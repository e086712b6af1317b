"""`compile_c` on one rank: what is rebuilt, what is not, and what goes wrong."""

import ctypes
import logging
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.native import CountingCompiler

import spmdcache
from spmdcache import CacheMissError, CompileError, compile_c
from spmdcache.host import CompileCommand, build

VALUE = "int f(void) { return VALUE; }\n"
INCLUDING = '#include "outer.h"\n' + VALUE


def project(folder, value):
    """Include folder in which `outer.h` reaches `VALUE` through a second header."""
    (folder / "sub").mkdir(parents=True, exist_ok=True)
    (folder / "outer.h").write_text('#include <stddef.h>\n#include "sub/inner.h"\n')
    (folder / "sub/inner.h").write_text(f"#define VALUE {value}\n")
    return folder


def test_a_library_is_compiled_once_and_links_libm(new_job, cc):
    source = "#include <math.h>\ndouble f(double x) { return cbrt(x); }"
    comm = new_job()
    library = compile_c(source, comm=comm)
    library.f.restype = ctypes.c_double
    assert isinstance(library, ctypes.CDLL)
    assert library.f(ctypes.c_double(8)) == 2
    assert compile_c(source, comm=comm) is library
    assert compile_c(source, comm=new_job()) is library
    assert cc.builds == 1


def test_products_are_not_fused_unless_the_flags_say_so(new_job):
    source = "double f(double a, double b, double c) { return a * b + c; }"
    f = compile_c(source, comm=new_job(), flags=["-march=native"]).f
    f.restype, f.argtypes = ctypes.c_double, [ctypes.c_double] * 3
    assert f(1 + 2**-30, 1 - 2**-30, -1) == 0  # fused, it is -2**-60


def test_a_helper_with_the_name_of_a_libc_function_is_the_sources_own(new_job):
    source = "int getpid(void) { return -7; } int f(void) { return getpid(); }"
    assert compile_c(source, comm=new_job()).f() == -7


def test_a_changed_flag_recompiles(new_job):
    comm = new_job()
    assert compile_c(VALUE, comm=comm, flags=["-DVALUE=1"]).f() == 1
    assert compile_c(VALUE, comm=comm, flags=["-D", "VALUE=2"]).f() == 2
    assert compile_c(VALUE, comm=comm, flags="-O0 -DVALUE='1 + 2'").f() == 3


def test_another_or_an_upgraded_compiler_recompiles(new_job, cc, tmp_path, monkeypatch):
    cc.install("-DVALUE=1")
    assert compile_c(VALUE, comm=new_job()).f() == 1
    cc.install("-DVALUE=2")
    comm = new_job()
    assert compile_c(VALUE, comm=comm).f() == 2
    monkeypatch.setenv("CC", "cc -DVALUE=3")
    assert compile_c(VALUE, comm=comm).f() == 3
    spaced = CountingCompiler(tmp_path / "my cc", "-DVALUE=4")
    assert compile_c(VALUE, comm=comm, compiler=spaced.path).f() == 4


@pytest.mark.needs("ccache")
@pytest.mark.parametrize("command", ["ccache gcc", "gcc"], ids=["prefix", "masquerade"])
def test_the_compiler_behind_ccache_counts(new_job, tmp_path, monkeypatch, command):
    for name in ("links", "real"):
        (tmp_path / name).mkdir()
    if command == "gcc":
        (tmp_path / "links/gcc").symlink_to(shutil.which("ccache"))
    monkeypatch.setenv("PATH", f"{tmp_path}/links:{tmp_path}/real:{os.environ['PATH']}")
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    monkeypatch.setenv("CC", command)
    for value in (1, 2):
        CountingCompiler(tmp_path / "real/gcc", f"-DVALUE={value}")
        assert compile_c(VALUE, comm=new_job()).f() == value


@pytest.mark.parametrize("same_job", [True, False])
def test_a_header_edited_two_includes_deep_recompiles(new_job, cc, tmp_path, same_job):
    first = new_job()
    for value in (1, 2, 2, 1):
        folder = project(tmp_path / "it's a #1 $földer", value)
        comm = first if same_job else new_job()
        assert compile_c(INCLUDING, comm=comm, include_dirs=[folder]).f() == value
    assert cc.builds == 2


def test_a_header_that_an_edit_brought_in_counts(new_job, tmp_path):
    folder, comm = project(tmp_path / "include", 1), new_job()
    assert compile_c(INCLUDING, comm=comm, include_dirs=folder).f() == 1
    (folder / "outer.h").write_text('#include "new.h"\n')
    for value in (2, 3):
        (folder / "new.h").write_text(f"#define VALUE {value}\n")
        assert compile_c(INCLUDING, comm=comm, include_dirs=folder).f() == value


def test_a_header_that_comes_to_hide_another_recompiles(new_job, tmp_path):
    front, back = tmp_path / "front", project(tmp_path / "back", 1)
    assert compile_c(INCLUDING, comm=new_job(), include_dirs=[front, back]).f() == 1
    project(front, 2)
    assert compile_c(INCLUDING, comm=new_job(), include_dirs=[front, back]).f() == 2
    (front / "stddef.h").write_text("#define f g\n")
    assert compile_c(INCLUDING, comm=new_job(), include_dirs=[front, back]).g() == 2


@pytest.mark.parametrize("way", ["-I", "-isystem", "-include", "absolute", "CPATH"])
def test_a_header_counts_however_it_is_found(new_job, tmp_path, monkeypatch, way):
    monkeypatch.chdir(tmp_path)
    source, flags = INCLUDING, [way, "./include"]
    if way == "-include":
        source, flags = VALUE, [way, "include/outer.h"]
    elif way == "absolute":
        source, flags = INCLUDING.replace("outer.h", f"{tmp_path}/include/outer.h"), []
    elif way == "CPATH":
        monkeypatch.setenv("CPATH", str(tmp_path / "include"))
        flags = []
    comm = new_job()
    for value in (1, 2):
        project(tmp_path / "include", value)
        assert compile_c(source, comm=comm, flags=flags).f() == value


def test_a_link_that_moves_to_another_release_recompiles(new_job, tmp_path):
    link = tmp_path / "the-current-release"
    for value in (1, 2):
        link.unlink(missing_ok=True)
        link.symlink_to(project(tmp_path / f"v{value}", value))
        assert compile_c(INCLUDING, comm=new_job(), flags=["-isystem", link]).f() == value


def test_a_second_source_file_is_never_stale(new_job, tmp_path, caplog):
    (tmp_path / "other.c").write_text(INCLUDING)
    source = "int f(void); int g(void) { return f(); }"
    for value in (1, 2):
        options = {"flags": [tmp_path / "other.c"], "include_dirs": project(tmp_path / "i", value)}
        assert compile_c(source, comm=new_job(), **options).g() == value
    assert "is not stored" in caplog.text


def test_the_compiler_behind_a_wrapper_script_counts(new_job, tmp_path, monkeypatch):
    wrapper, driver = tmp_path / "mpicc", tmp_path / "bin/site-gcc"
    wrapper.write_text('#!/bin/sh\nexec site-gcc "$@"\n')
    wrapper.chmod(0o755)
    driver.parent.mkdir()
    monkeypatch.setenv("PATH", f"{driver.parent}:{os.environ['PATH']}")
    for value in (1, 2):
        # Like GCC, it gives its own name when it is asked to be verbose.
        driver.write_text(f'#!/bin/sh\necho COLLECT_GCC=site-gcc\nexec cc -DVALUE={value} "$@"\n')
        driver.chmod(0o755)
        assert compile_c(VALUE, comm=new_job(), compiler=wrapper).f() == value


def test_a_header_edited_while_the_compiler_runs_poisons_nothing(new_job, tmp_path):
    folder, compiler = project(tmp_path / "include", 1), tmp_path / "editing-cc"
    edit = f"echo '#define VALUE 2' > {folder}/sub/inner.h"
    compiler.write_text(f'#!/bin/sh\ncc "$@" && grep -q 2 {folder}/sub/inner.h || {edit}\n')
    compiler.chmod(0o755)
    comm = new_job()
    values = [
        compile_c(INCLUDING, comm=each, include_dirs=[folder], compiler=compiler).f()
        for each in (comm, comm, new_job())
    ]
    assert values == [1, 2, 2]


def test_a_rebuilt_archive_recompiles_and_a_shared_library_is_found(new_job, tmp_path):
    def make(name, value, command):
        (tmp_path / "g.c").write_text(f"int {name}(void) {{ return {value}; }}")
        subprocess.run(["cc", "-fPIC", "-c", "g.c"], cwd=tmp_path, check=True)
        subprocess.run(command.split(), cwd=tmp_path, check=True)

    source = "int fixed(void), moving(void); int f(void) { return fixed() + moving(); }"
    make("fixed", 10, "cc -shared -o libfixed.so g.o")
    for value in (1, 2):
        make("moving", value, "ar rcs libmoving.a g.o")
        options = {"libraries": ["fixed", "moving"], "library_dirs": [tmp_path]}
        assert compile_c(source, comm=new_job(), **options).f() == 10 + value


def test_another_spelling_is_the_same_library(new_job, cc):
    comm = new_job()
    library = compile_c("int f(int a) { int b = a * 3; return b; }", comm=comm)
    assert compile_c("int f(int x) { int y = 3 * x; /* 4 */ return y; }", comm=comm) is library
    assert compile_c("int f(int p) { int q = p * 3; return q; }", comm=new_job()) is library
    assert cc.builds == 1
    assert compile_c("int f(int a) { int b = a + 3; return b; }", comm=comm).f(5) == 8


@pytest.mark.parametrize(
    ("flag", "one", "other", "values"),
    [
        ("-DPICK=a", "(int a, int b) { return PICK; }", "(int b, int a) { return PICK; }", [2, 5]),
        ("-DS=1-4", "(int a) { return a * S; }", "(int a) { return S * a; }", [-2, -7]),
        ("-O1", "() { return __LINE__; }", "() {\n return __LINE__; }", [1, 2]),
    ],
)
def test_spellings_that_a_macro_tells_apart_stay_apart(new_job, flag, one, other, values):
    comm = new_job()
    found = [compile_c("int f" + each, comm=comm, flags=[flag]).f(2, 5) for each in (one, other)]
    assert found == values


@pytest.mark.parametrize(
    ("header", "macro", "one", "other", "values"),
    [
        ("grid.h", "AT(i) i * a", "int a, int b) { AT(1)", "int b, int a) { AT(1)", [2, 5]),
        ("math.h", "abs(i) i * a", "int a, int b) { abs(1)", "int b, int a) { abs(1)", [2, 5]),
        ("grid.h", "labs(i) 3 * i", "int a) { labs(a + 1)", "int a) { labs(1 + a)", [7, 5]),
        ("grid.h", "HERE __LINE__", "void) { HERE", "\nvoid) { HERE", [2, 3]),
    ],
)
def test_spellings_that_a_macro_in_an_own_header_tells_apart_stay_apart(
    new_job, cc, tmp_path, header, macro, one, other, values
):
    (tmp_path / header).write_text(f"#define {macro}\n")
    sources = [f"#include <{header}>\nint f({x.replace('{', '{ return')}; }}" for x in (one, other)]
    for comm in new_job(), new_job():
        assert [compile_c(s, comm=comm, include_dirs=tmp_path).f(2, 5) for s in sources] == values
    assert cc.builds == 2


def test_spellings_merge_beside_macros_that_are_constants(new_job, cc, tmp_path):
    (tmp_path / "a.h").write_text("#define M_PI 3\n#define UNUSED x\n")
    for name in "xy":
        source = f"#include <a.h>\nint f(int {name}) {{ return M_PI * N * {name}; }}"
        assert compile_c(source, comm=new_job(), include_dirs=tmp_path, flags="-DN=2").f(5) == 30
    assert cc.builds == 1


def test_a_guard_that_is_moved_to_the_front_gives_a_new_library(new_job, cc):
    for condition in "x > 0 && known", "known && x > 0":
        source = f"int f(int known, double x) {{ return {condition}; }}"
        assert compile_c(source, comm=new_job()).f(0, ctypes.c_double(1)) == 0
    assert cc.builds == 2


def test_a_frozen_job_needs_no_compiler_and_the_project_may_move(new_job, cc, tmp_path):
    compile_c(INCLUDING, comm=new_job(), include_dirs=[project(tmp_path / "here", 4)])
    moved = (tmp_path / "here").rename(tmp_path / "there")
    cc.path.unlink()
    with spmdcache.configure(frozen=True):
        assert compile_c(INCLUDING, comm=new_job(), include_dirs=[moved]).f() == 4


def test_a_frozen_miss_says_what_changed(new_job, cc, tmp_path):
    folder = project(tmp_path / "include", 1)
    compile_c(INCLUDING, comm=new_job(), include_dirs=[folder])

    def reason(**options):
        with spmdcache.configure(frozen=True), pytest.raises(CacheMissError) as caught:
            compile_c(INCLUDING, comm=new_job(), include_dirs=[folder], **options)
        return str(caught.value)

    assert re.search("flags: .*-O3", reason(flags=["-O3"]))
    cc.install("-g")
    assert f"compiler {cc.path} changed" in reason()
    cc.path.unlink()
    project(folder, 2)
    assert "why: header sub/inner.h changed\n" in reason()
    (folder / "sub/inner.h").unlink()
    assert "why: header sub/inner.h is missing\n" in reason()
    assert cc.builds == 1


def test_a_miss_is_explained_in_the_log(new_job, tmp_path, caplog):
    compile_c(INCLUDING, comm=new_job(), include_dirs=[project(tmp_path / "include", 1)])
    with spmdcache.configure(log="info"), caplog.at_level(logging.INFO, "spmdcache"):
        compile_c(INCLUDING, comm=new_job(), include_dirs=[project(tmp_path / "include", 2)])
    assert "header sub/inner.h changed" in caplog.text


def test_damaged_entries_are_rebuilt(new_job, cc, cache):
    source = "int f(void) { return 12; }"
    compile_c(source, comm=new_job())
    for file in filter(Path.is_file, cache.rglob("*")):
        os.truncate(file, file.stat().st_size // 2)
    assert [compile_c(source, comm=new_job()).f() for _ in range(2)] == [12, 12]
    assert cc.builds == 2


def test_a_syntax_error_points_into_the_saved_source(new_job):
    source = "// é\nint f(void) {\n  return 1 +;\n}\n"
    with pytest.raises(CompileError, match="expected expression") as caught:
        compile_c(source, comm=new_job())
    saved = re.search("source: (.*)", str(caught.value))[1]
    assert Path(saved).read_text() == source
    assert f"{saved}:3:" in str(caught.value)


def test_a_compiler_that_writes_nothing_is_an_error(new_job):
    with pytest.raises(CompileError, match="wrote no library"):
        compile_c(VALUE, comm=new_job(), compiler="true")


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        (Path("kernel.c"), {}, "takes C source as a str"),
        (b"int x;", {}, "not bytes"),
        ("int x;", {"flags": [3]}, "flags takes strings or paths, not 3"),
        ("int x;", {"flags": {"-O1", "-g"}}, "flags is a set"),
        ("int x;", {"include_dirs": [""]}, "include_dirs has an item that is empty"),
    ],
)
def test_bad_arguments_are_named(new_job, source, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        compile_c(source, comm=new_job(), **options)


def test_threads_that_want_one_source_compile_it_once(new_job, cc):
    comm, sources = new_job(), [f"int f(void) {{ return {n}; }}" for n in (31, 31, 31, 32)]
    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(lambda source: compile_c(source, comm=comm).f(), sources))
    assert values == [31, 31, 31, 32]
    assert cc.builds == 2


@pytest.mark.needs("g++")
def test_a_host_can_give_the_whole_command(new_job):
    source = 'template <int N> int g() { return N; }\nextern "C" int f() { return g<6>(); }'
    command = CompileCommand(("g++",), ("-fPIC",), ("-shared",), suffix=".cpp", linker=("ld",))
    assert build(source, command, new_job(), name="host", canonical=False, watch=False).f() == 6
