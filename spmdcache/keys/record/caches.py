"""The user's `lru_cache`s that go on answering after a value that their function reads has changed.

The plain function gets those answers too, but a later run would not. So they stay off the disk.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from spmdcache.keys.code import Identity
from spmdcache.keys.record.snapshot import as_written
from spmdcache.keys.record.walk import Walk

# What each function could read when a generation first used its cache.
_filled_under: weakref.WeakKeyDictionary[Any, dict[str, str]] = weakref.WeakKeyDictionary()


class Caches:
    """Those within a generation's reach, by name, from before it ran."""

    def __init__(self, ignore: frozenset[str]) -> None:
        self._ignore = ignore
        self._before: dict[str, tuple[Any, Any]] = {}

    def add(self, caches: Mapping[str, Any]) -> None:
        for name, cache in caches.items():
            self._before.setdefault(name, (cache, cache.cache_info()))

    def outdated(self) -> Iterator[tuple[str, str]]:
        """Those that may have given the generation an old answer, each with the reason."""
        for name, (cache, before) in [*self._before.items()]:
            if not before.currsize:
                _filled_under.pop(cache, None)
            if (after := cache.cache_info()) == before:
                continue
            if after.hits == before.hits and cache in _filled_under:
                continue
            walk = Walk(Identity(cache.__wrapped__, ignore=self._ignore), ())
            now = {
                each: walk.states[each]
                for each, place in walk.inputs.items()
                if place.entry is None and place.capture not in walk.unsettled
            }
            then = _filled_under.setdefault(cache, now)
            if changed := [each for each in now if then.get(each, now[each]) != now[each]]:
                yield name, f"it holds results from before {as_written(changed[0])} changed"
