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
_LIBRARIES = frozenset(
    {"spmdcache", "mpi4py", "loopy", "pymbolic", "pytools", "sympy", "pystencils", "devito"}
)
host_packages: set[str] = set()


def register_packages(*packages: str) -> None:
    """Declare top-level packages to be a framework, and not the user's own code.

    Keys then identify them by version, or a checkout by its files, and messages give the line
    of the user's program that called into them.
    """
    _require_names("register_packages", packages)
    host_packages.update(packages)
    is_installed.cache_clear()


def _require_names(function: str, packages: tuple[object, ...]) -> None:
    for each in packages:
        if not isinstance(each, str):
            example = package_of(each.__name__) if isinstance(each, ModuleType) else "myhost"
            raise TypeError(
                f"{function} takes the name of each package, not a {type(each).__name__}: "
                f"write {function}({example!r})"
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
    if package in _LIBRARIES or package in host_packages or package == "__main__":
        return package != "__main__"
    path = location(package)
    if path is None:
        return package in sys.stdlib_module_names
    return is_installers(path)


def checkouts(*packages: str) -> tuple[ModuleType, ...]:
    """Those of `packages` that are being worked on. In a key, each stands for its source."""
    _require_names("checkouts", packages)
    edited = (name for name in packages if (path := location(name)) and not is_installers(path))
    return tuple(map(importlib.import_module, edited))


def is_installers(path: str) -> bool:
    return path.startswith(_STANDARD_LIBRARY) or not _SITE_FOLDERS.isdisjoint(path.split(os.sep))
