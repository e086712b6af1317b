"""What generations have done to the objects that they capture.

A generation runs on one rank, and not at all in a warm run. So what it leaves behind, such as an
entry of a memo, must not count as an input. What the program does to the same object must.
"""

from __future__ import annotations

import itertools
import operator
import os
import weakref
from collections.abc import Hashable
from typing import Any

from spmdcache.keys.parts import Input

# How many entries of a memo are followed: the first, the named ones, and a generation's own.
_FIRST, _NAMED, _LATEST = 32, 1024, 8

Items = tuple[Any, ...]

WHOLE: Any = object()  # in place of a key: the container itself


class History:
    """Of one namespace or container. It lives as long as a cached function that has met it."""

    def __init__(self, holder: Any) -> None:
        self.holder = holder
        # By key: the functions that changed it, and the helpers through which they may have.
        self.writers: dict[Hashable, set[object]] = {}
        # By key: the files and the like that were read to fill it, as they were then.
        self.behind: dict[Hashable, dict[Input, str]] = {}
        # The entries that generations made, each with the states in it as they left them.
        self.made: dict[Hashable, dict[str, str]] = {}
        self.scratch: set[Hashable] = set()  # assigned again and again, like a counter
        # Of those that are no counters: what the program had put there, and what generations left.
        self.given: dict[Hashable, tuple[object, object]] = {}
        self.readers: dict[Hashable, list[str]] = {}  # cached functions that only read it
        self.initial: str | None = None  # the state before any generation changed it
        self.added: list[Hashable] = []  # the keys of a memo, as they were first seen
        self._known: set[Hashable] = set()
        self._followed: dict[Hashable, None] = {}
        self._latest: list[Hashable] = []
        # Of a list or a set: the program's own items, and all items when it was last looked at.
        self._items: tuple[Items, Items] | None = None

    def given_items(self, now: Items) -> Items:
        """The program's own items. What has changed since the last look is its doing."""
        given, last = self._items or (now, now)
        if isinstance(self.holder, set):
            given = tuple(set(now) - (set(last) - set(given)))
        elif len(now) >= len(last) and all(map(operator.is_, now, last)):
            given += now[len(last) :]
        else:
            given = now
        self._items = given, now
        return given

    def leave_items(self, given: Items) -> None:
        """A generation has changed the items, of which these were the program's."""
        self._items = given, tuple(self.holder)

    def followed(self, *, every_name: bool) -> list[Hashable]:
        """The keys of a memo whose entries are inputs. The cost does not grow with the memo."""
        memo, first = self.holder, not self.added
        for key in self.absorb():
            is_setting = (first or every_name) and is_name(key)
            if len(self._followed) < (_NAMED if is_setting else _FIRST):
                self._followed[key] = None
        return [key for key in {**self._followed, **dict.fromkeys(self._latest)} if key in memo]

    def absorb(self) -> list[Hashable]:
        """The keys that the memo has gained."""
        memo, known = self.holder, self._known
        new = [*itertools.takewhile(lambda key: key not in known, reversed(memo))][::-1]
        if len(known) + len(new) != len(memo):  # something was removed or moved
            new = [key for key in list(memo) if key not in known]
            for key in known - memo.keys():
                known.discard(key)
                self.made.pop(key, None)
                self._followed.pop(key, None)
        known.update(new)
        self.added += new
        return new

    def fill(self, since: int) -> bool:
        """Credit a generation with the keys after the first `since`. Whether there are any."""
        self.absorb()
        new = self.added[since:]
        self.made.update((key, {}) for key in new if key in self._known)
        self._followed.update(dict.fromkeys(new[: max(0, _FIRST - len(self._followed))]))
        self._latest = new[:_LATEST] or self._latest
        return bool(new)

    def start_from(self, keys: list[Hashable]) -> int:
        """A dict has turned out to be a memo. These were its keys before."""
        if not self.added:
            self.added, self._known = keys, set(keys)
            self._followed = dict.fromkeys(keys[:_NAMED])
        return len(self.added)


def is_name(key: object) -> bool:
    """Whether a key is like a setting's or a file's, or is that of a call without arguments."""
    if isinstance(key, (tuple, list)):
        return not key or any(map(is_name, key))
    return isinstance(key, (str, os.PathLike))


_histories: weakref.WeakValueDictionary[int, History] = weakref.WeakValueDictionary()


def find(holder: object) -> History | None:
    return _histories.get(id(holder))


def history_of(holder: object) -> History:
    return find(holder) or _histories.setdefault(id(holder), History(holder))
