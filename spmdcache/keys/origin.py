"""Telling the user's own code, which is read, from installed code, which has a version."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from types import ModuleType

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_SITE_FOLDERS = {"site-packages", "dist-packages"}

# Often installed from a checkout, but too large, and too full of caches, to read as one's own.
_FRAMEWORKS = frozenset(
    {"spmdcache", "mpi4py", "petsc4py", "loopy", "pymbolic", "pytools", "sympy", "pystencils"}
    | {"ufl", "basix", "ffcx", "dolfinx", "FIAT", "finat", "gem", "tsfc", "pyop2", "firedrake"}
    | {"pyadjoint", "petsctools", "devito"}
)


def package_of(module_name: object) -> str:
    return str(module_name).partition(".")[0]


def location(package: str) -> str | None:
    """The file or folder of a top-level module, whether or not it has been imported."""
    if package in sys.modules:
        namespace = getattr(sys.modules[package], "__dict__", {})
        folders, file = namespace.get("__path__"), namespace.get("__file__")
    else:
        try:
            spec = importlib.util.find_spec(package)
        except (ImportError, ValueError):
            return None
        if spec is None:
            return None
        folders, file = spec.submodule_search_locations, spec.origin if spec.has_location else None
    return next(iter(folders or ()), file)


@functools.cache
def is_installed(package: str) -> bool:
    """Whether `package` came with Python or from an installer, or is a known framework."""
    if package in _FRAMEWORKS or package == "__main__":
        return package != "__main__"
    path = location(package)
    if path is None:
        return package in sys.stdlib_module_names
    return _is_installers(path)


def checkouts(*packages: str) -> tuple[ModuleType, ...]:
    """Those of `packages` that are being worked on. In a key, each stands for its source."""
    edited = (name for name in packages if (path := location(name)) and not _is_installers(path))
    return tuple(map(importlib.import_module, edited))


def _is_installers(path: str) -> bool:
    return path.startswith(_STANDARD_LIBRARY) or not _SITE_FOLDERS.isdisjoint(path.split(os.sep))
