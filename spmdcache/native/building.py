"""What the ranks do together to get one library.

    known here -> return it, with no communication
    agree on the command and on what the source means
    rank 0: disk, else compile -> broadcast -> every rank loads from memory

What a communicator knows changes only in collective steps, and is looked up by meaning, not
by spelling. So ranks that pass one program all hit or all miss.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection
from typing import NamedTuple

from spmdcache.engine import scope
from spmdcache.engine import steps as collectives
from spmdcache.engine.site import call_site
from spmdcache.errors import CompileError
from spmdcache.keys.parts import Part, combine
from spmdcache.languages.canonical import canonicalize
from spmdcache.mpi import world
from spmdcache.native.agreement import agree
from spmdcache.native.command import CompileCommand
from spmdcache.native.fetching import Fetcher
from spmdcache.native.inputs import States
from spmdcache.native.library import Library
from spmdcache.native.shelf import command_parts
from spmdcache.native.source import Source
from spmdcache.native.toolchain import Built


class _Known(NamedTuple):
    """A loaded library, and the user's files that it has to be rebuilt for."""

    library: Library
    meaning: str
    watched: States | None


class _Catalogue:
    """What one communicator has built with one recipe."""

    def __init__(self) -> None:
        self._known: dict[str, _Known] = {}
        self._meanings: dict[str, str] = {}
        self._sketches: set[str] = set()
        self._locks: dict[str, threading.Lock] = {}

    def lock_for(self, source: Source) -> threading.Lock:
        """Threads that want one source compile it once."""
        return self._locks.setdefault(source.digest, threading.Lock())

    def find(self, source: Source) -> _Known | None:
        meaning = self._meanings.get(source.text)
        if meaning is None and self._sketches and source.sketch in self._sketches:
            meaning = self._meanings[source.text] = source.meaning
        return self._known.get(meaning or "")

    def add(self, source: Source, known: _Known) -> None:
        self._known[known.meaning] = known
        self._meanings[source.text] = known.meaning
        if source.keep is not None:
            self._sketches.add(source.sketch)


def build(
    source: str,
    recipe: CompileCommand,
    comm: object,
    *,
    name: str = "compile_c",
    respell: bool = True,
    watch: bool = True,
    load: Callable[[Library], object] = Library.cdll,
) -> Library:
    """Compile `source` once, and run `load` on the library on every rank. Collective.

    With `respell`, all spellings of a program are one library. With `watch`, a library that
    depends on the user's files is checked against them at each call, which is then collective.
    """
    own = Source(source, recipe, respell=respell)
    slot = (_Catalogue, recipe, os.environ.get("CC"), respell, watch)
    catalogue: _Catalogue = collectives.memo_of(comm).setdefault(slot, _Catalogue())
    known = before = catalogue.find(own)
    if not known or known.watched is not None or collectives.strictness(comm, name):
        with catalogue.lock_for(own):
            agreed, targets = agree(own, known.meaning if known else own.digest, comm, name)
            known, fetcher = catalogue.find(agreed), Fetcher(agreed, comm, name)
            if not known or (known.watched is not None and fetcher.changed(known.watched)):
                meaning, builds = fetcher.fetch(targets)
                library = Library.of(builds[recipe.target()].data)
                collectives.on_every_rank(comm, name, lambda: _load(name, load, library))
                known = _Known(library, meaning, _to_watch(builds.values()) if watch else None)
                catalogue.add(agreed, known)
    _journal(name, own, known, comm, hit=known is before)
    return known.library


def _to_watch(builds: Collection[Built]) -> States | None:
    states = {each: state for built in builds for each, state in built.states.items()}
    files = {each: state for each, state in states.items() if each.is_project}
    if not all(built.settled for built in builds):
        return dict.fromkeys(files, "unknown")
    return files if any(files.values()) else None


def _journal(name: str, source: Source, known: _Known, comm: object, *, hit: bool) -> None:
    """The step's code is the source: binaries hold temporary paths, and never compare equal."""
    if (folder := collectives.settings_of(comm).journal) is not None:
        from spmdcache.report.journal import open_journal

        parts = command_parts(source.recipe, known.meaning) | {
            str(each): Part(state, "") for each, state in (known.watched or {}).items() if state
        }
        open_journal(folder, *world()).call(
            function=name,
            arguments="...",
            site=call_site(),
            key=combine(parts),
            parts=parts,
            outcome="hit" if hit else "generated",
            nested=scope.current() is not None,
            value=source.text,
            raw=None if hit else source.text,
            comparable=canonicalize if source.respell else lambda text: text,
        )


def _load(name: str, load: Callable[[Library], object], library: Library) -> None:
    try:
        load(library)
    except (OSError, ImportError) as error:
        message = f"{name} compiled a library that cannot be loaded: {error}"
        if "symbol" in str(error):
            message += "\n  define it, or link its library with libraries= and library_dirs="
        raise CompileError(message) from None
