"""A precompiled header saves time, and changes nothing else."""

import ctypes
import os
import tempfile

import pytest

from spmdcache.errors import CompileError
from spmdcache.native import library, precompiled, toolchain
from spmdcache.native.c import make_command

PADDING = "/*" + " " * (1 << 20) + "*/\n"
# The header has no guard, so it must be read exactly once.
HEAVY = PADDING + '#include "inner.h"\nstruct pair { char c; int i; };\nstatic int base = BASE;\n'


class Project:
    """Builds `f`, with a GCC that logs which precompiled headers it makes and reads."""

    def __init__(self, folder, heavy=HEAVY):
        self.folder, self.log = folder, folder / "log"
        for name in ("first", "second"):
            (folder / name).mkdir()
        (folder / "first/heavy.h").write_text(heavy)
        (folder / "second/inner.h").write_text("#define BASE 100\n")
        self.compiler("")

    def compiler(self, first):
        script = f'#!/bin/sh\n{first}\necho "$@" >> {self.log}\nexec gcc -H "$@" 2>> {self.log}\n'
        (self.folder / "gcc").write_text(
            script.replace("echo", '[ "$1" = -E ] && exec gcc "$@"\necho')
        )
        (self.folder / "gcc").chmod(0o755)

    def build(self, value, *flags):
        source = (
            "// generated\n#include <math.h>\n\n#include <heavy.h>\n#include <stdint.h>\n"
            f"int f(void) {{ return base + {value}; }}\n"
        )
        folders = [self.folder / "first", self.folder / "second"]
        command = make_command(flags, folders, compiler=self.folder / "gcc")
        self.log.write_text("")
        try:
            return toolchain.compile_library(source, command, "test", self.folder / "dumps")
        finally:
            log = self.log.read_text()
            self.made, self.used = "-c -MD" in log, "\n! " in log

    def run(self, value, *flags):
        return ctypes.c_int(library.load(self.build(value, *flags).data).f()).value


def test_the_third_build_precompiles_and_gives_the_same_bytes_and_inputs(tmp_path, monkeypatch):
    (scratch := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    project, builds, steps = Project(tmp_path), [], []
    for _ in range(4):
        builds.append(project.build("__LINE__"))
        steps.append((project.made, project.used))
    assert steps == [(False, False), (False, False), (True, True), (False, True)]
    assert builds == [builds[0]] * 4
    assert builds[0].storable
    assert library.load(builds[3].data).f() == 106
    assert not os.listdir(scratch)

    assert (project.run("MORE", "-DMORE=2"), project.used) == (102, False)
    with pytest.raises(CompileError) as caught:
        project.build("undeclared")
    saved = str(caught.value).rpartition("source: ")[2]
    assert "#include <heavy.h>" in open(saved).read()  # noqa: SIM115
    assert (project.run(1), project.made, project.used) == (101, False, True)


@pytest.mark.parametrize("header", ["second/inner.h", "first/inner.h"], ids=["edited", "hidden"])
def test_a_changed_header_is_seen(tmp_path, header):
    project = Project(tmp_path)
    assert [project.run(n) for n in range(3)] == [100, 101, 102]
    assert project.used
    (tmp_path / header).write_text("#define BASE 200\n")
    assert project.run(3) == 203
    assert (project.run(4), project.used) == (204, False)


@pytest.mark.parametrize("present", ["first/a", "first/a/b"])
def test_a_header_that_is_hidden_from_a_subfolder_is_seen(tmp_path, present):
    project = Project(tmp_path, HEAVY.replace('"inner.h"', "<a/b/inner.h>"))
    for folder in ("second/a/b", present):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "second/inner.h").rename(tmp_path / "second/a/b/inner.h")
    assert ([project.run(n) for n in range(3)], project.used) == ([100, 101, 102], True)
    (tmp_path / "first/a/b").mkdir(exist_ok=True)
    (tmp_path / "first/a/b/inner.h").write_text("#define BASE 200\n")
    assert project.run(3) == 203


def test_a_pragma_that_stays_in_force_is_not_lost(tmp_path):
    project = Project(tmp_path, HEAVY + "#pragma pack(1)\n")
    assert [project.run("sizeof(struct { char c; int i; })") for _ in range(3)] == [105] * 3
    assert not project.used


def test_light_headers_are_not_precompiled(tmp_path):
    project = Project(tmp_path, HEAVY.replace(PADDING, ""))
    assert [(project.run(n), project.made) for n in range(3)] == [
        (100 + n, False) for n in range(3)
    ]


@pytest.mark.parametrize(
    "fault", ["exit 1", 'gcc "$@"; for last; do :; done; truncate -s 9999 "$last"; exit']
)
def test_a_fault_in_precompiling_costs_only_time(tmp_path, fault):
    project = Project(tmp_path)
    project.compiler(f'case "$*" in *.pch) {fault};; esac')
    assert [project.run(n) for n in range(4)] == [100, 101, 102, 103]


@pytest.mark.parametrize(
    ("source", "prefixes"),
    [
        ("#include <a.h>\n#include <a.h>\n#include <math.h>\nint i;\n", ["#include <a.h>\n"]),
        ("/* a */\n#define A 1\n #include <a.h>\n", ["#define A 1\n#include <a.h>\n"]),
        ("/*\n#include <a.h>\n*/\n", []),
        ("// a \\\n#include <a.h>\n", []),
        ("#if 0\n#include <a.h>\n#endif\n", []),
        ("#include <a.h> /*\n*/\n", []),
    ],
)
def test_only_plain_leading_directives_are_precompiled(source, prefixes):
    assert [text for text, _ in precompiled._prefixes(source)] == prefixes
