"""Install a host's integration at the moment that a program imports the host.

Importing it any earlier would start MPI and PETSc before the program has set them up.
"""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

HOSTS = ("dolfinx", "firedrake")


def install_on_import() -> None:
    """Install the integration of each host that is imported already, or ever will be."""
    for host in HOSTS:
        if host in sys.modules:
            _integration(host).install()
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


def _integration(host: str) -> ModuleType:
    return importlib.import_module(f"spmdcache.integrations.{host}")


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in HOSTS:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                # A script or a folder that merely has a host's name is none of our business.
                if spec.loader is not None and spec.submodule_search_locations is not None:
                    loader: Any = _Loader(spec)
                    spec.loader = loader
                return spec
        return None


class _Loader:
    """The host's own loader, followed by `install`."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        integration = _integration(self._spec.name)
        with getattr(integration, "importing", contextlib.nullcontext)():
            self._loader.exec_module(module)
        integration.install()
