"""C to shared libraries, with PyOP2's choice of compiler and flags."""

from __future__ import annotations

import ctypes
import functools
import shlex
import sys
from collections.abc import Iterable
from typing import Any

import petsctools
from packaging.version import Version
from pyop2 import compilation, exceptions
from pyop2.configuration import configuration
from pyop2.mpi import COMM_SELF

from spmdcache import host
from spmdcache.errors import CompileError
from spmdcache.integrations.firedrake.generators import generator

OPTIONS: dict[str, Any] = {"name": "firedrake.load", "canonical": False, "watch": False}


class CompilationError(CompileError, exceptions.CompilationError):  # type: ignore[misc]
    """Caught as spmdcache's error and as PyOP2's."""


@functools.cache
def _sniff(program: str) -> list[str]:
    found = compilation.sniff_compiler(program, COMM_SELF)
    return [found.func.__name__, str(found.keywords["version"] or "")]


def _find_compiler(comm: Any, program: str) -> list[str]:
    """PyOP2's class for this compiler, and its version, which decide the flags."""
    found = host.last_known(
        "firedrake.compiler",
        program,
        lambda: _sniff(program) if host.find_program(program) else None,
    )
    if found is None:
        raise CompileError(f"cannot find {program!r}, the compiler that PETSc was built with")
    return found


_compiler = generator(_find_compiler, "find_compiler", persist=False, compare=False)


def command(
    extension: str, cppargs: Iterable[str], ldargs: Iterable[str], comm: Any
) -> host.CompileCommand:
    cpp = extension == "cpp"
    make = compilation._compiler  # from set_default_compiler
    if make is None:
        name, version = _compiler(comm, petsctools.get_petscvariables()["CXX" if cpp else "CC"])
        make = functools.partial(
            getattr(compilation, name), version=Version(version) if version else None
        )
    compiler = make(cppargs, ldargs, debug=configuration["debug"])
    link_flags = compilation.expandWl(compiler.ldflags) if compiler.ld else compiler.ldflags
    return host.CompileCommand(
        compiler=(compiler.cxx if cpp else compiler.cc,),
        flags=tuple(map(str, compiler.cxxflags if cpp else compiler.cflags)),
        link_flags=tuple(map(str, link_flags)),
        suffix=f".{extension}",
        linker=tuple(shlex.split(compiler.ld or "")),
        installed_in=(sys.prefix, petsctools.get_petsc_dir()),
    )


def load(
    code: str,
    extension: str,
    cppargs: Iterable[str] = (),
    ldargs: Iterable[str] = (),
    comm: Any = None,
) -> ctypes.CDLL:
    """Compile `code` on one rank of `comm`, and load it from memory on all."""
    try:
        return host.build(code, command(extension, cppargs, ldargs, comm), comm, **OPTIONS)
    except CompileError as error:
        raise CompilationError(*error.args) from None


FUNCTIONS = {compilation.load: load}
