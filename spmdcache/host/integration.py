"""Check that a host is one we know, replace its functions, and put them back."""

from __future__ import annotations

import functools
import importlib
import inspect
import re
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from spmdcache.errors import SPMDError

_ABSENT = object()


def require_version(host: str, found: str, known: Sequence[str]) -> None:
    """Refuse a version outside the release series in `known`, such as `("0.11",)`."""
    if not any(re.match(rf"{re.escape(series)}(?!\d)", found) for series in known):
        raise _refusal(host, f"it is version {found}, and spmdcache knows {', '.join(known)}")


def require_seam(host: str, path: str, parameters: Sequence[str] | None = None) -> Any:
    """The object at `path` (`"module:attribute"`), which must take exactly `parameters`."""
    module, _, attribute = path.partition(":")
    name = f"{module}.{attribute}"
    try:
        seam: Any = functools.reduce(getattr, attribute.split("."), importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise _refusal(host, f"it has no {name} ({error})") from error
    if parameters is not None:
        found = list(inspect.signature(seam).parameters) if callable(seam) else []
        if found != list(parameters):
            raise _refusal(
                host, f"{name} takes ({', '.join(found)}), not ({', '.join(parameters)})"
            )
    return seam


def _refusal(host: str, reason: str) -> SPMDError:
    return SPMDError(
        f"spmdcache cannot be installed into this {host}: {reason}. Nothing was changed. "
        f"Use a matching release of spmdcache or {host}, or run without the integration."
    )


class Patches:
    """Changes to a host that can be undone. True while there are any."""

    def __init__(self) -> None:
        self._functions: dict[Any, Any] = {}
        self._attributes: list[tuple[object, str, object]] = []

    def __bool__(self) -> bool:
        return bool(self._functions or self._attributes)

    def replace(self, replacements: Mapping[Any, Any]) -> None:
        """Rebind each original function under every module-level name that it has."""
        _rebind(replacements)
        self._functions.update(replacements)

    def set(self, owner: object, name: str, value: object) -> None:
        """Set one attribute of a class or module."""
        self._attributes.append((owner, name, vars(owner).get(name, _ABSENT)))
        setattr(owner, name, value)

    def undo(self) -> None:
        """Restore everything, also in modules that imported a replacement meanwhile."""
        while self._attributes:
            owner, name, value = self._attributes.pop()
            if value is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, value)
        _rebind({new: old for old, new in self._functions.items()})
        self._functions.clear()


def _rebind(replacements: Mapping[Any, Any]) -> None:
    by_id = {id(old): new for old, new in replacements.items()}
    for module_name, module in list(sys.modules.items()):
        # Our own modules keep the originals in order to call them.
        if module_name.partition(".")[0] == "spmdcache" or not issubclass(type(module), ModuleType):
            continue
        names = object.__getattribute__(module, "__dict__")  # vars() would load a lazy module
        if not by_id.keys().isdisjoint(map(id, names.values())):
            names.update({name: by_id[id(old)] for name, old in names.items() if id(old) in by_id})
