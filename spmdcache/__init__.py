"""Generate code once in an MPI job, and get the same kernel on every rank.

PYTEST_DONT_REWRITE: pytest otherwise warns that `spmdcache run` has imported this plugin before it.
"""

from __future__ import annotations

import importlib

from spmdcache.errors import (
    CacheMissError,
    CodeMismatchError,
    CodeMismatchWarning,
    CollectiveTimeoutError,
    CompileError,
    GenerationError,
    KeyMismatchError,
    SettingsError,
    SPMDError,
    UnkeyableError,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from spmdcache.engine.decorator import cached
    from spmdcache.engine.observers import record
    from spmdcache.keys import fingerprint, register_key
    from spmdcache.languages.canonical import canonicalize, register_canonicalizer
    from spmdcache.languages.difference import Difference
    from spmdcache.native.c import compile_c
    from spmdcache.native.loopy import compile_loopy
    from spmdcache.report.classify import compare
    from spmdcache.settings import configure

__all__ = [
    "CacheMissError",
    "CodeMismatchError",
    "CodeMismatchWarning",
    "CollectiveTimeoutError",
    "CompileError",
    "Difference",
    "GenerationError",
    "KeyMismatchError",
    "SPMDError",
    "SettingsError",
    "UnkeyableError",
    "cached",
    "canonicalize",
    "compare",
    "compile_c",
    "compile_loopy",
    "configure",
    "fingerprint",
    "record",
    "register_canonicalizer",
    "register_key",
]

# Loaded at first use: every rank reads each imported file from the parallel file system.
_HOMES = {
    "Difference": "languages.difference",
    "cached": "engine.decorator",
    "canonicalize": "languages.canonical",
    "compare": "report.classify",
    "compile_c": "native.c",
    "compile_loopy": "native.loopy",
    "configure": "settings",
    "fingerprint": "keys",
    "record": "engine.observers",
    "register_canonicalizer": "languages.canonical",
    "register_key": "keys",
}


def _lazily(namespace: dict[str, object], homes: dict[str, str]) -> Callable[[str], object]:
    """A module's `__getattr__`, which imports each name from its home at first use."""

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        importlib.import_module("spmdcache.integrations")  # declares the hosts that we ship
        importlib.import_module("spmdcache.languages")  # a key must not depend on what is loaded
        namespace[name] = getattr(importlib.import_module(f"spmdcache.{homes[name]}"), name)
        return namespace[name]

    return load


if not TYPE_CHECKING:  # a visible __getattr__ would make type checkers accept any name
    __getattr__ = _lazily(globals(), _HOMES)


def __dir__() -> list[str]:
    return list(__all__)
