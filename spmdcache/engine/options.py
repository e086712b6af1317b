"""The options of a cached function, and what they come to under some settings."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple

from spmdcache.errors import SettingsError
from spmdcache.keys.parts import hexdigest
from spmdcache.settings import Settings, Strictness, parse

Canonical = bool | Literal["compare"] | Callable[[Any], Any]


class KeyParts(dict[str, Any]):
    """A result of `key=` whose items are shown by name in messages, as arguments are."""

    stand_ins: tuple[Mapping[str, object], ...] = ()

    def or_else(self, **parts: str | int | bool | None) -> KeyParts:
        """Let a step take, when frozen or from a layer, the result stored for these other parts."""
        self.stand_ins += (parts,)
        return self


class Options(NamedTuple):
    """The options of `cached`, and those that only `host.step` has."""

    key: Callable[..., object] | None = None
    comm: Any = None
    strict: Strictness | None = None
    canonical: Canonical = True
    generate: Literal["root", "all"] = "root"
    version: object = None
    depends: Iterable[Any] = ()
    ignore: Iterable[str] = ()
    persist: bool = True
    name: str | None = None
    identity: object = None
    compare: bool = True
    pack: Callable[[Any], object] | None = None
    around_miss: Callable[..., AbstractContextManager[object]] | None = None

    def checked(self) -> Options:
        if self.generate not in ("root", "all"):
            raise SettingsError(f'generate={self.generate!r} is not valid: use "root" or "all"')
        if self.key is not None and not callable(self.key):
            raise SettingsError("key= takes a function of the arguments; version= takes a value")
        form = self.canonical
        if not (isinstance(form, bool) or callable(form) or form == "compare"):
            raise SettingsError(
                'canonical= takes True, False, "compare" or a function of the result'
            )
        ignore = _several(self.ignore)
        if not all(isinstance(name, str) for name in ignore):
            raise SettingsError('ignore= takes names, as in ignore=["verbose"]')
        strict = None if self.strict is None else parse("strict", self.strict, "strict")
        return self._replace(strict=strict, ignore=ignore, depends=_several(self.depends))


def _several(value: Any) -> tuple[Any, ...]:
    single = isinstance(value, (str, bytes, os.PathLike)) or not isinstance(value, Iterable)
    return (value,) if single else tuple(value)


def is_exempt(name: str, settings: Settings) -> bool:
    """Whether `SPMD_STRICT_IGNORE` names this function, with or without its class."""
    spellings = (name, name.rpartition(".")[2])
    return any(fnmatch.fnmatchcase(n, glob) for n in spellings for glob in settings.strict_ignore)


class Policy:
    """What one producer's options mean under `settings`. Ranks compare `claim` with the key."""

    def __init__(self, options: Options, name: str, settings: Settings) -> None:
        self.settings = settings
        self.strict = settings.strict if options.strict is None else options.strict
        self.together = options.generate == "all"
        # A generator that communicates may depend on data that only its author can name.
        self.persist = options.persist and (not self.together or options.key is not None)
        # What never reaches the disk cannot be warmed, so freezing it could only fail.
        self.frozen = settings.frozen is True and self.persist
        compares = options.compare and not is_exempt(name, settings)
        self.verify: Strictness = compares and not settings.frozen and self.strict
        self.verify_missing: Strictness = compares and settings.frozen == "warn" and self.strict
        self.terms = {
            "strict": str(self.strict),
            "code comparison": str(self.verify),
            "frozen": str(settings.frozen),
            "timeout": str(settings.timeout),
            "generate": options.generate,
            "persist": str(self.persist),
        }
        self.claim = bytes.fromhex(hexdigest(ascii(self.terms).encode()))[:4]
