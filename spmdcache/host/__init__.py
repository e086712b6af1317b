"""The interface for putting spmdcache under a framework. See `docs/internals/hosts.md`."""

from __future__ import annotations

from spmdcache import _lazily

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spmdcache.engine.observers import PHASES, Profiler, register_profiler
    from spmdcache.engine.options import KeyParts
    from spmdcache.engine.steps import (
        distinct,
        from_root,
        is_recorded,
        last_known,
        memo_of,
        on_every_rank,
        settings_of,
        split_by,
        strictness,
        tentatively,
    )
    from spmdcache.host.integration import Integration, Patches
    from spmdcache.host.seams import Seam
    from spmdcache.host.steps import step
    from spmdcache.host.versions import snapshots
    from spmdcache.keys import step_fingerprint
    from spmdcache.keys.origin import checkouts, register_packages
    from spmdcache.languages import Language, register_language
    from spmdcache.languages.counters import register_counters
    from spmdcache.languages.difference import Kind
    from spmdcache.languages.ufl.canonical import canonical_form as canonical_form
    from spmdcache.languages.ufl.canonical import steady_order as steady_order
    from spmdcache.mpi.communicators import are_congruent, register_handles
    from spmdcache.native.ahead import building_ahead
    from spmdcache.native.background import spare_cores
    from spmdcache.native.build import build, build_all
    from spmdcache.native.command import CompileCommand
    from spmdcache.native.inputs import find_program
    from spmdcache.ranks import spans
    from spmdcache.settings import register_options

__all__ = [
    "PHASES",
    "CompileCommand",
    "Integration",
    "KeyParts",
    "Kind",
    "Language",
    "Patches",
    "Profiler",
    "Seam",
    "are_congruent",
    "build",
    "build_all",
    "building_ahead",
    "checkouts",
    "distinct",
    "find_program",
    "from_root",
    "is_recorded",
    "last_known",
    "memo_of",
    "on_every_rank",
    "register_counters",
    "register_handles",
    "register_language",
    "register_options",
    "register_packages",
    "register_profiler",
    "settings_of",
    "snapshots",
    "spans",
    "spare_cores",
    "split_by",
    "step",
    "step_fingerprint",
    "strictness",
    "tentatively",
]

_MODULES = {
    "engine.observers": "PHASES Profiler register_profiler",
    "engine.options": "KeyParts",
    "engine.steps": "distinct from_root is_recorded last_known memo_of on_every_rank settings_of "
    "split_by strictness tentatively",
    "host.integration": "Integration Patches",
    "host.seams": "Seam",
    "host.steps": "step",
    "host.versions": "snapshots",
    "keys": "step_fingerprint",
    "keys.origin": "checkouts register_packages",
    "languages": "Language register_language",
    "languages.counters": "register_counters",
    "languages.difference": "Kind",
    "languages.ufl.canonical": "canonical_form steady_order",  # they need UFL: not in __all__
    "mpi.communicators": "are_congruent register_handles",
    "native.ahead": "building_ahead",
    "native.background": "spare_cores",
    "native.build": "build build_all",
    "native.command": "CompileCommand",
    "native.inputs": "find_program",
    "ranks": "spans",
    "settings": "register_options",
}

if not TYPE_CHECKING:
    __getattr__ = _lazily(
        globals(), {name: home for home, names in _MODULES.items() for name in names.split()}
    )


def __dir__() -> list[str]:
    return list(__all__)
