"""Asks a package's compiled module which MPI library it is linked to, without starting MPI.

Run as a script, one process for each package: a broken module may crash its process, and an
MPI library that is already loaded would stand in for the one that the next module names.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import importlib.machinery
import importlib.util
import json
import os
import sys
from pathlib import Path

# Where each package keeps a compiled module that calls MPI.
MODULES = {
    "mpi4py": "MPI.*",
    "petsc4py": "lib/**/PETSc.*",
    "slepc4py": "lib/**/SLEPc.*",
    "dolfinx": "cpp.*",
    "h5py": "defs.*",
}


class _SymbolInfo(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("unused", ctypes.c_void_p * 3))


def _compiled_module(package: str) -> str:
    if package == "mpi4py":  # its wheel picks one of several modules, by the library it finds
        importlib.import_module("mpi4py").rc.initialize = False
        return str(importlib.import_module("mpi4py.MPI").__file__)
    spec = importlib.util.find_spec(package)
    folders = map(Path, (spec and spec.submodule_search_locations) or ())
    found = [path for folder in folders for path in folder.glob(MODULES[package] + "so")]
    found.sort(key=lambda path: (path.parent.name != os.environ.get("PETSC_ARCH"), path))
    for path in found:
        if "." + path.name.partition(".")[2] in importlib.machinery.EXTENSION_SUFFIXES:
            return str(path)
    if found:
        raise ImportError(f"{found[0]} was built for another Python")
    return ""


def _load(module: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(module)
    except OSError:  # some builds count on mpi4py having loaded the library
        with contextlib.suppress(ImportError, RuntimeError):
            _compiled_module("mpi4py")
        return ctypes.CDLL(module)


def _linked_mpi(module: str) -> dict[str, str]:
    """The name and file of the MPI library that `module` links to; empty for a serial build."""
    ask = getattr(_load(module), "MPI_Get_library_version", None) if module else None
    if ask is None:
        return {}
    text, place = ctypes.create_string_buffer(1 << 16), _SymbolInfo()
    ask(text, ctypes.byref(ctypes.c_int()))  # one of the few calls allowed before MPI_Init
    ctypes.CDLL(None).dladdr(ask, ctypes.byref(place))
    name = text.value.decode(errors="replace").strip().partition("\n")[0].partition(",")[0]
    return {"name": " ".join(name.split()), "file": os.path.realpath(os.fsdecode(place.file))}


if __name__ == "__main__":
    try:
        answer = _linked_mpi(_compiled_module(sys.argv[1]))
    except Exception as error:
        answer = {"error": "; ".join(str(error).splitlines())}
    print("\n" + json.dumps(answer))
