"""A stored library survives what does not change its code, and can be debugged."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.native import GDB
from support.release import Release

import spmdcache
from spmdcache import CacheMissError, compile_c
from spmdcache.host import CompileCommand, build
from spmdcache.native import build as builds
from spmdcache.native import command as commands

ONE = "int f(void) { return 1; }"


@pytest.fixture
def on_cpu(tmp_path, monkeypatch):
    def forget():
        commands.this_cpu.cache_clear()
        builds._cpu_part.cache_clear()

    def become(flags):
        (tmp_path / "cpuinfo").write_text(f"model : 1\nflags : {flags}\n")
        forget()

    monkeypatch.setattr(commands, "_CPU_INFO", str(tmp_path / "cpuinfo"))
    yield become
    forget()


@pytest.mark.parametrize(
    ("flags", "is_portable"),
    [
        ("-march=native -O2 -march=x86-64-v2 -mtune=generic", True),
        ("-mtune=native -march=native -march=x86-64 -mtune=generic", True),
        ("-march=x86-64-v2 -march=native", False),
        ("-mtune=native -march=x86-64-v2", False),
        ("-march=native -mtune=generic", False),
    ],
)
def test_the_last_flag_decides_whether_the_cpu_counts(flags, is_portable):
    command = CompileCommand(flags=tuple(flags.split()))
    assert (command.target() == CompileCommand().target()) == is_portable
    assert ("native" in str(command.without_overridden())) != is_portable


def test_mitigations_do_not_count_and_instruction_sets_do(new_job, on_cpu):
    on_cpu("fpu ssse3 pti ssbd avx2")
    compile_c(ONE, flags=["-march=native"], comm=new_job())
    with spmdcache.configure(frozen=True):
        on_cpu("fpu ssse3 ibrs_enhanced amd_stibp avx2 md_clear flush_l1d arch_capabilities")
        assert compile_c(ONE, flags=["-march=native"], comm=new_job()).f() == 1
        on_cpu("fpu pti ssbd avx2")
        with pytest.raises(CacheMissError, match="CPU"):
            compile_c(ONE, flags=["-march=native"], comm=new_job())


@pytest.mark.needs("git")
def test_the_last_releases_builds_for_each_cpu_still_serve(launch):
    job = """if True:
    import sys, spmdcache, spmdcache.native.c
    from mpi4py import MPI
    from support.jobs import report
    name = f"cpuinfo{MPI.COMM_WORLD.rank}"
    with open(name, "w") as file:
        file.write(f"flags : pti avx{name[-1]}")
    (module,) = (m for n, m in sys.modules.items() if "spmd" in n and "_CPU_INFO" in vars(m))
    module._CPU_INFO = name
    flags = [["-march=native"], ["-march=native", "-march=x86-64"]]
    values = [spmdcache.compile_c("int f(void) { return 1; }", flags=each).f() for each in flags]
    report(dict(package=spmdcache.__file__, values=values))
    """
    release = Release(launch)
    assert release.old(job) == release.frozen(job, "folder") == [[1, 1]] * 2


def install(prefix, value=4):
    """An environment with its path in a header, a script and a program, as installers leave it."""
    for name in "bin", "include", "lib":
        (prefix / name).mkdir(parents=True)
    (prefix / "include/host.h").write_text(f'#define HOME "{prefix}"\n#define VALUE {value}\n')
    (prefix / "include/table.bin").write_bytes(os.fsencode(prefix / "share").ljust(400, b"\0"))
    (prefix / "bin/hostcc").write_text(f'#!/bin/sh\nexec cc -I{prefix}/include "$@"\n')
    (prefix / "bin/hostcc").chmod(0o755)
    return CompileCommand(
        compiler=(f"{prefix}/bin/hostcc",),
        flags=("-fPIC", f"-I{prefix}/include", f"-frandom-seed={prefix}/include/table.bin"),
        link_flags=("-shared", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmovedhost"),
        installed_in=(str(prefix),),
    )


def test_an_environment_can_move_but_not_change(tmp_path, new_job):
    source = "#include <host.h>\nint two(void);\nint f(void) { return VALUE + two(); }"

    def value(command):
        return build(source, command, new_job(), name="host", canonical=False, watch=False)

    old, new = tmp_path / "env", tmp_path / "another place" / "env-2"
    command, library = install(old), old / "lib/libmovedhost.so"
    cc = ["cc", "-shared", "-fPIC", "-xc", "-", "-Wl,-soname,libmovedhost.so", "-o", library]
    subprocess.run(cc, input=b"int two(void) { return 2; }", check=True, timeout=60)
    if (child := os.fork()) == 0:  # so that this process has never loaded from the old path
        try:
            spmdcache.host.build(source, command, name="host", canonical=False, watch=False)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    moved, edited = install(new), install(tmp_path / "edited", value=5)
    for prefix in new, tmp_path / "edited":
        shutil.copy(library, prefix / "lib")
    shutil.rmtree(old)
    with spmdcache.configure(frozen=True):
        assert value(moved).f() == 6
        with pytest.raises(CacheMissError, match=r"header host\.h changed"):
            value(edited)
    assert value(moved) is value(moved)
    assert value(edited).f() == 7


def test_a_path_that_is_defined_as_a_macro_stays_in_the_key():
    def key(prefix, *flags):
        words = tuple(flag.format(prefix) for flag in flags)
        return CompileCommand(flags=words, installed_in=(prefix,)).key_texts()

    assert key("/a", "-L{}/lib", "-Wl,-rpath,{}") == key("/b/c", "-L{}/lib", "-Wl,-rpath,{}")
    for flags in ['-DHOME="{}"'], ["-D", "HOME={}"], ["-L{}-other/lib"], ["-L/opt{}/lib"]:
        assert key("/a", *flags) != key("/b", *flags)


CRASH = """
import sys, spmdcache
source = "int crashing(int *p)\\n{\\n  return *p + 41;\\n}\\n"
library = spmdcache.compile_c(source, flags=["-g"])
if "crash" in sys.argv:
    library.crashing(None)
"""


@pytest.mark.needs("gdb")
def test_gdb_shows_the_line_from_a_cache_that_was_warmed_without_debugging(launch):
    (scratch := launch.folder / "tmp").mkdir()
    launch(CRASH, 1, env={"TMPDIR": scratch})
    env = {"SPMD_DEBUG_DIR": "debug", "SPMD_FROZEN": 1}
    shown = launch(CRASH, 1, args=["crash"], env=env, prefix=GDB, check=False).stdout
    assert re.search(r"crashing \(p=0x0\).*\n3\s+return \*p \+ 41;", shown), shown


def test_a_debugged_library_is_a_file_beside_its_source(tmp_path, new_job, monkeypatch, caplog):
    def mapped():
        return set(re.findall(f"{tmp_path}/debug/.*", Path("/proc/self/maps").read_text()))

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    source = f"int f(void) {{ return {os.getpid()}; }}"
    with spmdcache.configure(debug_dir=tmp_path / "debug"):
        # DOLFINx passes -g0 unless it is told otherwise.
        assert compile_c(source, flags=["-g", "-g0"], comm=new_job()).f() == os.getpid()
    (library,) = map(Path, mapped())
    assert library.with_suffix(".c").read_text() == source
    assert b".debug_line" in library.read_bytes()

    compile_c(ONE, comm=new_job())
    with spmdcache.configure(debug_dir=library, frozen=True):  # no lines, and no folder either
        assert compile_c(ONE, comm=new_job()).f() == 1
    assert "(SPMD_DEBUG_DIR): Not a directory" in caplog.text
