"""Loading shared objects from memory."""

import ctypes
import subprocess

import pytest

from spmdcache.native import CompileCommand, Library, build, library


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
        from spmdcache.native import Library
        from support.jobs import report

        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        before, after = Path("made.so").read_bytes().split(struct.pack("i", 0x5A6B7C1D))
        loaded = [
            Library.of(before + struct.pack("i", n) + after).cdll()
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
        made = Library.of(shared_object(tmp_path, f"int f(void) {{ return {value}; }}"))
        assert made.cdll().f() == value
        with made.path() as path:
            assert path.startswith(str(scratch))
    assert list(scratch.iterdir()) == []


def test_a_path_serves_any_loader(tmp_path):
    for value in (73, 74):
        made = Library.of(shared_object(tmp_path, f"int f(void) {{ return {value}; }}"))
        with made.path() as path:
            assert ctypes.CDLL(path).f() == value


def test_bytes_that_are_no_library_are_refused_in_the_loaders_words():
    with pytest.raises(OSError, match=r"^invalid ELF header$"):
        Library.of(b"not a library" * 100).cdll()


def test_extension_modules_of_one_name_stay_apart(new_job):
    """The stable ABI's `PyModuleDef` is spelled out: Python's headers may not be installed."""
    recipe = CompileCommand((), ("-fPIC",), ("-shared",))
    for value in (1, 2):
        source = f"""
        static struct {{ long references; void *base[4]; char *name, *doc; void *rest[6]; }}
            definition = {{1, {{0}}, "made", "number {value}"}};
        void *PyModuleDef_Init(void *);
        void *PyInit_made(void) {{ return PyModuleDef_Init(&definition); }}
        """
        built = build(source, recipe, new_job(), respell=False, load=lambda it: it.module("made"))
        assert built.module("made").__doc__ == f"number {value}"
