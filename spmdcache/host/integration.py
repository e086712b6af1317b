"""Check that a host is one that an integration knows, replace its functions, and put them back."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

from spmdcache import settings
from spmdcache.errors import SPMDError

_ABSENT = object()


class Integration:
    """Routes a host's code generation through spmdcache.

    Args:
        name: The host's name, for messages.
        module: The top-level package whose import `spmdcache run` waits for.
        releases: The supported release series of each package, as `{"toyfem": ["1.2"]}`.
        seams: What `patch` relies on, as `"module:attribute"`, each with the names of the
            parameters that it must take, or None if it need only exist.
        patch: Makes the changes, once all checks have passed.
        importing: Returns a block to import the host in.
    """

    def __init__(
        self,
        name: str,
        module: str,
        *,
        releases: Mapping[str, Sequence[str]],
        seams: Mapping[str, str | None],
        patch: Callable[[Patches], None],
        importing: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
    ) -> None:
        self.name, self.module, self.importing = name, module, importing
        self._releases, self._seams, self._patch = releases, seams, patch
        self._patches: Patches | None = None

    def install(self) -> None:
        """Patch the host. Call it on all ranks; a second call does nothing.

        Raises `SPMDError`, and changes nothing, if the host is not one that is supported.
        """
        with self.importing():  # under `spmdcache run`, this import installs
            self._find(self.module)
        if self._patches is not None:
            return
        for package, series in self._releases.items():
            self._check_release(package, [series] if isinstance(series, str) else series)
        for path, parameters in self._seams.items():
            self._check_seam(path, parameters)
        patches = Patches()
        try:
            self._patch(patches)
        except BaseException:
            patches.undo()
            raise
        self._patches = patches

    def uninstall(self) -> None:
        """Give the host its own functions back. Call it on all ranks."""
        if self._patches is not None:
            self._patches.undo()
        self._patches = None

    def _check_release(self, package: str, series: Sequence[str]) -> None:
        found = getattr(self._find(package), "__version__", None) or _installed_version(package)
        if not any(re.match(rf"{re.escape(each)}(?!\d)", str(found)) for each in series):
            who = "it" if package == self.module else f"its {package}"
            raise self._refusal(
                f"{who} is version {found}, and spmdcache knows {', '.join(series)}"
            )

    def _check_seam(self, path: str, parameters: str | None) -> None:
        seam = self._find(path)
        if parameters is not None:
            found = list(inspect.signature(seam).parameters) if callable(seam) else []
            if found != parameters.split():
                taken, known = ", ".join(found), ", ".join(parameters.split())
                raise self._refusal(f"{path.replace(':', '.')} takes ({taken}), not ({known})")

    def _find(self, path: str) -> Any:
        module, _, attribute = path.partition(":")
        try:
            names = attribute.split(".") if attribute else []
            return functools.reduce(getattr, names, importlib.import_module(module))
        except (ImportError, AttributeError) as error:
            raise self._refusal(f"it has no {path.replace(':', '.')} ({error})") from error

    def _refusal(self, reason: str) -> SPMDError:
        return SPMDError(
            f"spmdcache cannot be installed into this {self.name}: {reason}. Nothing was changed. "
            f"Use a matching release of spmdcache or {self.name}, or run without the integration."
        )


def _installed_version(package: str) -> str:
    from importlib import metadata

    return next((each.version for each in metadata.distributions(name=package)), "unknown")


class Patches:
    """Changes to a host that can be undone."""

    def __init__(self) -> None:
        self._undo = contextlib.ExitStack()

    def replace(self, replacements: Mapping[Any, Any]) -> None:
        """Rebind each original function under every module-level name that it has.

        The modules that define the replacements keep the originals, in order to call them.
        """
        own = [getattr(new, "__globals__", None) for new in replacements.values()]
        _rebind(replacements, own)
        self._undo.callback(_rebind, {new: old for old, new in replacements.items()}, own)

    def set(self, owner: object, name: str, value: object) -> None:
        """Set one attribute of a class or module."""
        old = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        self._undo.callback(
            lambda: delattr(owner, name) if old is _ABSENT else setattr(owner, name, old)
        )

    def configure(self, **values: object) -> None:
        """Override settings, as `spmdcache.configure` does."""
        before = {name: settings.overrides.get(name) for name in values}
        settings.configure(**values)
        self._undo.callback(settings.configure, **before)

    def default(self, **values: object) -> None:
        """As `configure`, for those of these settings that the user has not set."""
        chosen = settings.from_outside()._replace(**settings.overrides)
        unset = settings.Settings()
        self.configure(
            **{n: v for n, v in values.items() if getattr(chosen, n) == getattr(unset, n)}
        )

    def undo(self) -> None:
        """Restore everything, also in modules that imported a replacement meanwhile."""
        self._undo.close()


def _rebind(replacements: Mapping[Any, Any], spared: Sequence[object]) -> None:
    by_id = {id(old): new for old, new in replacements.items()}
    kept = set(map(id, spared))
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] == "spmdcache" or not issubclass(type(module), ModuleType):
            continue
        names = object.__getattribute__(module, "__dict__")  # vars() would load a lazy module
        if not by_id.keys().isdisjoint(map(id, names.values())) and id(names) not in kept:
            names.update({name: by_id[id(old)] for name, old in names.items() if id(old) in by_id})
