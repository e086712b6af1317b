"""Install a host's integration at the moment that a program imports the host.

Importing it any earlier would start MPI before the program has set it up.
"""

from __future__ import annotations

import contextlib
import gc
import importlib.metadata
import pkgutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from spmdcache.errors import SPMDError
from spmdcache.host.integration import Integration

GROUP = "spmdcache.hosts"


def install_on_import(shipped: Mapping[str, str]) -> set[str]:
    """Install the integration of each host that is imported already, or ever will be.

    An entry point's name is the host's package, and its value names an `Integration`. `shipped`
    has more of the same, which must work in a checkout that is not installed. Returns the names.
    """
    hosts = declared(shipped)
    for host in hosts.keys() & sys.modules.keys():
        load(hosts[host]).install()
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder(hosts))
    return set(hosts)


def declared(shipped: Mapping[str, str]) -> dict[str, str]:
    """The name of each host's `Integration`, by the host's package."""
    points = importlib.metadata.entry_points(group=GROUP)
    return {**shipped, **{point.name: point.value for point in points}}


def load(name: str) -> Integration:
    try:
        integration = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise SPMDError(f"the entry point {name} in {GROUP} does not load: {error}") from error
    if not isinstance(integration, Integration):
        raise SPMDError(f"the entry point {name} in {GROUP} must name a spmdcache.host.Integration")
    return integration


class _Finder:
    def __init__(self, hosts: dict[str, str]) -> None:
        self._hosts = hosts

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._hosts:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                # A script or a folder that merely has a host's name is none of our business.
                if spec.loader is not None and spec.submodule_search_locations is not None:
                    loader: Any = _Loader(spec, self._hosts[name])
                    spec.loader = loader
                return spec
        return None


class _Loader:
    """The host's own loader, followed by `install`."""

    def __init__(self, spec: ModuleSpec, integration: str) -> None:
        self._spec, self._integration = spec, integration
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        with _uncollected():
            integration = load(self._integration)
            with integration.importing():
                self._loader.exec_module(module)
            integration.install()


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """Spare the garbage collector its walks over what an import makes, which is there to stay."""
    if not gc.isenabled() or _has_frozen():  # the program has plans of its own
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not _has_frozen():
            gc.freeze()
            gc.unfreeze()  # all is now in the oldest generation, and can still be collected
        gc.enable()


def _has_frozen() -> bool:
    """Whether `gc.freeze` is in force. Python 3.12 itself freezes a few hundred objects."""
    return gc.get_freeze_count() > 1000
