"""Loading shared objects from memory."""

import subprocess
import sys
from pathlib import Path

import pytest

from spmdcache import compile_c
from spmdcache.native import library


def shared_object(folder, source):
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-o", folder / "made.so", "-"]
    subprocess.run(command, input=source.encode(), check=True)
    return (folder / "made.so").read_bytes()


def test_2000_libraries_with_one_symbol_name_fit_in_1024_descriptors(launch, tmp_path):
    shared_object(tmp_path, "const volatile int n = 0x5A6B7C1D; int f(void) { return n; }")
    job = launch(
        """
        import resource, struct
        from pathlib import Path
        import spmdcache
        from spmdcache.native import library
        from support.jobs import report

        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        before, after = Path("made.so").read_bytes().split(struct.pack("i", 0x5A6B7C1D))
        loaded = [
            library.load(before + struct.pack("i", n) + after)
            if n % 500
            else spmdcache.compile_c(f"int f(void) {{ return {n}; }}")
            for n in range(2000)
        ]
        report([each.f() for each in loaded])
        """,
        ranks=1,
    )
    assert job.reports == [list(range(2000))]


def test_without_memory_files_a_temporary_file_is_used_and_removed(tmp_path, monkeypatch):
    def unavailable(name):
        raise OSError("no memfd_create")

    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(library, "_memory_file", unavailable)
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    for value in (71, 72):
        made = library.load(shared_object(tmp_path, f"int f(void) {{ return {value}; }}"))
        assert made.f() == value
        assert str(scratch) in Path("/proc/self/maps").read_text()
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("start_up", ["", "fesetround(FE_UPWARD);"])
def test_loading_leaves_the_floating_point_mode_as_it_was(new_job, start_up):
    source = f"#include <fenv.h>\n__attribute__((constructor)) void f(void) {{ {start_up} }}"
    compile_c(source, comm=new_job(), flags=["-Ofast"])
    smallest = sys.float_info.min
    assert (smallest / 4 * 4, 1 + smallest) == (smallest, 1)


def test_bytes_that_are_no_library_are_refused_in_the_loaders_words():
    with pytest.raises(OSError, match=r"^invalid ELF header$"):
        library.load(b"not a library" * 100)
