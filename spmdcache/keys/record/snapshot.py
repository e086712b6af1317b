"""Every value that a cached function can reach now, by name, with its state.

The walk that takes a snapshot is the same in every process, so a record is checked by taking one
and looking up its names. What the walk cannot know by itself, because only a generation shows it,
is in the `plan`: further roots, and which containers and variables generations change.
"""

from __future__ import annotations

import collections
import re
import types
from collections.abc import Hashable
from typing import Any, NamedTuple

from spmdcache.keys.code import Identity
from spmdcache.keys.parts import Input
from spmdcache.keys.record.history import History
from spmdcache.keys.record.watch import Watches

Plan = frozenset[Input]
THOROUGH = Input("root", "*")  # what ran is not known, so any method may have


class Entry(NamedTuple):
    """An entry of a memo, or a variable that is set at first use."""

    history: History | None
    key: Hashable
    name: str
    is_optional: bool  # if it is absent, using the memo would make the same again
    outer: Entry | None


class Place(NamedTuple):
    """Where the walk is."""

    name: str
    word: str  # the last variable or attribute on the way, by which code would change it
    capture: str
    entry: Entry | None = None
    in_library: bool = False  # installed code, which is not read, may change it
    is_soft: bool = False  # it may well not be an input, so it is no fault if it cannot be keyed
    owners: tuple[type, ...] = ()  # the classes of the objects that it lies in

    def at(self, step: str, word: str = "") -> Place:
        return Place(self.name + step, word or self.word, *self[2:])


class Probe(NamedTuple):
    """Something that a generation may change, as it was. `key` is `WHOLE` for a container."""

    kind: str  # variable, dict, memo, sequence, object or log
    holder: Any
    key: Hashable
    before: Any
    place: Place


def as_written(name: str) -> str:
    """A name without the function whose closure or defaults it is in."""
    return re.sub(r"^[^[:]*:", "", name)


class Snapshot:
    """What a walk found. `walk.py` takes one."""

    def __init__(self, identity: Identity, roots: tuple[object, ...]) -> None:
        self.roots = roots
        self.states: dict[str, str] = {}
        self.inputs: dict[str, Place] = {}  # those of the states that the key does not cover
        self.initial: dict[str, str] = {}  # of objects that generations change
        self.marks: set[Input] = set()  # the plan that leads to this walk
        self.problems: dict[str, str] = {}
        # The entries that the program made in memos that code may go through: all, or the named.
        self.extra_keys: dict[Input, list[str]] = {}
        self.listed: set[Input] = set()  # those of them that are inputs
        self.unsettled: set[str] = set()  # captures that may rightly differ between ranks
        self.absent_modules: list[str] = []
        self.ignored: dict[str, object] = {}
        self.codes: dict[int, types.CodeType] = {}
        self.packages: set[str] = set()
        # The objects that are equal only to themselves, each with its name.
        self.individuals: dict[int, tuple[object, str]] = {}
        self.individual_classes: set[type] = set()
        self.caches: dict[str, Any] = {}  # the user's own `lru_cache`s
        self.streams: dict[str, Any] = {}  # those that could be read, though no code says so
        self.probes: list[Probe] = []
        self.histories: dict[tuple[History, Hashable], str] = {}  # with their words
        self.words: set[str] = set()
        self.written: set[str] = set()
        self.replaced: set[str] = set()
        self.mutators: set[object] = {id(identity)}  # it, and helpers that change what they get
        self.fillers: dict[str, set[int]] = collections.defaultdict(set)  # code, by memo's word
        self.watches = Watches()
        self.memos: set[str] = set()  # the words that code searches and fills
        self.read: set[str] = set()  # and those that it uses otherwise
        self.is_closed = not roots  # it reaches only plain values and code that computes with them

    def holds(self, *, wholly: bool) -> bool:
        try:
            return self.watches.quick.holds() and (not wholly or self.watches.rest.holds())
        except Exception:
            return False

    def is_pure_memo(self, word: str) -> bool:
        """Whether all code that searches this container also fills it."""
        return word in self.memos and word not in self.read

    def may_write(self, place: Place, writers: set[object]) -> bool:
        return place.in_library or place.word in self.written or bool(writers & self.mutators)
