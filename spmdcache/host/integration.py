"""Check that an integration fits its host, replace the host's functions, and put them back."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

from spmdcache import settings
from spmdcache.errors import SettingsError, SPMDError
from spmdcache.host.seams import Seams, faults, find
from spmdcache.host.versions import is_release_of, version_of

_ABSENT = object()
_MOST_FAULTS = 4  # in one message


class Integration:
    """Routes a host's code generation through spmdcache.

    Args:
        name: The host's name, for messages.
        module: The top-level package whose import `spmdcache run` waits for.
        releases: The supported release series of each package, as `{"toyfem": ["1.2"]}`. Any
            other version runs too, with a warning, if all `seams` check out.
        seams: What `patch` relies on, as `"module:attribute"`, each with a `Seam`, the names of
            the parameters that it must take, or None if it need only exist.
        patch: Makes the changes, once all checks have passed.
        importing: Returns a block to import the host in.
    """

    def __init__(
        self,
        name: str,
        module: str,
        *,
        releases: Mapping[str, Sequence[str]],
        seams: Seams,
        patch: Callable[[Patches], None],
        importing: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
    ) -> None:
        self.name, self.module, self.importing = name, module, importing
        self._releases = {
            package: [series] if isinstance(series, str) else list(series)
            for package, series in releases.items()
        }
        self._seams, self._patch = seams, patch
        self._patches: Patches | None = None

    def install(self) -> None:
        """Patch the host. Call it on all ranks; a second call does nothing.

        Raises `SPMDError`, and changes nothing, if a seam does not check out.
        """
        with self.importing():  # under `spmdcache run`, this import installs
            self._import(self.module)
        if self._patches is not None:
            return
        is_known = self._is_known()
        if found := list(faults(self._seams, thorough=not is_known)):
            more = f"; and {len(found) - _MOST_FAULTS} more" * (len(found) > _MOST_FAULTS)
            raise self._refusal("; ".join(found[:_MOST_FAULTS]) + more)
        patches = Patches()
        try:
            self._patch(patches)
        except BaseException as error:
            patches.undo()
            if is_known or isinstance(error, SPMDError) or not isinstance(error, Exception):
                raise
            raise self._refusal(f"patching it fails ({type(error).__name__}: {error})") from error
        self._patches = patches
        if not is_known:
            _warn_once(self.status())

    def uninstall(self) -> None:
        """Give the host its own functions back. Call it on all ranks."""
        if self._patches is not None:
            self._patches.undo()
        self._patches = None

    def status(self) -> str:
        """After `install`: a sentence on the host's release, and whether it is a supported one."""
        if self._is_known():
            return f"{self._found()} is supported"
        return (
            f"{self._found()} is not a release that spmdcache was tested with. Every seam checks "
            f"out, so it is used; the supported releases are {self._supported()}"
        )

    def _is_known(self) -> bool:
        return all(
            is_release_of(version_of(self._import(package)), series)
            for package, series in self._releases.items()
        )

    def _import(self, package: str) -> Any:
        try:
            return find(package)
        except (ImportError, AttributeError) as error:
            raise self._refusal(f"it has no {package} ({error})") from error

    def _found(self) -> str:
        loaded = {name: sys.modules[name] for name in self._releases if sys.modules.get(name)}
        return self._naming({name: version_of(module) for name, module in loaded.items()})

    def _supported(self) -> str:
        return self._naming({name: ", ".join(series) for name, series in self._releases.items()})

    def _naming(self, versions: Mapping[str, str]) -> str:
        """The host's, and in brackets those of its other packages."""
        others = [f"{name} {text}" for name, text in versions.items() if name != self.module]
        own = f"{self.name} {versions.get(self.module, '')}".strip()
        return f"{own} ({'; '.join(others)})" if others else own

    def _refusal(self, reason: str) -> SPMDError:
        return SPMDError(
            f"spmdcache cannot be installed into {self._found()}: {reason}. Nothing was changed. "
            f"The supported releases are {self._supported()}: use one of them, or a matching "
            "release of spmdcache, or run without the integration."
        )


def _warn_once(message: str) -> None:
    """For the whole job, without a collective: MPI need not have started."""
    from spmdcache.engine import log
    from spmdcache.mpi import launch, runtime

    if launch.place()[0] == 0 and not runtime.is_child():
        with contextlib.suppress(SettingsError):  # the first cached call reports it, on all ranks
            log.set_level(settings.from_environment()._replace(**settings.overrides).log)
        log.logger.warning("%s", message)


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
