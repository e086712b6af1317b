"""The memory tier of one communicator.

A hit is local, so every rank must hold the same keys. What is held therefore depends only on
the order of collective misses and on sizes that all ranks know.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import cachetools

from spmdcache import locks
from spmdcache.keys.parts import Inputs
from spmdcache.settings import Strictness

if TYPE_CHECKING:
    from spmdcache.keys.record.subject import Record

CAPACITY = 1 << 30

_BYTES_PER_ENTRY = 512


@dataclass(slots=True)  # a hit reads slots faster than a named tuple's fields
class MemoryEntry:
    value: Any
    key: str
    verified: Strictness  # the mode in which the ranks' outputs were compared
    watched: Inputs | None = None  # inputs that rank 0 checks at every call
    record: Record | None = None  # inputs that each rank checks for itself
    doubt: Callable[[], object] | None = None  # whether the record must be looked at

    def satisfies(self, verify: Strictness) -> bool:
        """Whether the value has been compared as strictly as `verify` asks."""
        return not verify or self.verified in (True, verify)


# FIFO, not LRU: hits are local, so an order that depends on them would differ between ranks.
class _Sizes(cachetools.FIFOCache):  # type: ignore[type-arg]
    def __init__(self, evict: Callable[[Any], object]) -> None:
        super().__init__(CAPACITY, getsizeof=int)
        self._evict = evict

    def popitem(self) -> tuple[Any, Any]:
        slot, size = super().popitem()
        self._evict(slot)
        return slot, size


class Memory:
    """A producer that is freed takes its results with it. Their sizes go on counting until their
    turn comes, since ranks collect garbage at different times.
    """

    def __init__(self) -> None:
        self._sizes = _Sizes(self._evict)
        self._lock = locks.new()

    def table_of(self, producer: Any) -> dict[Any, MemoryEntry]:
        """A plain dict, which hits read without a lock."""
        table: dict[Any, MemoryEntry] = producer.tables.setdefault(self, {})
        return table

    def get(self, slot: Any) -> MemoryEntry | None:
        return self.table_of(slot[0]()).get(slot)

    def put(self, slot: Any, entry: MemoryEntry, payload_size: int) -> None:
        size = payload_size + _BYTES_PER_ENTRY
        for token in slot[2]:
            size += len(token) if type(token) is str else 0
        with self._lock:
            if slot in self._sizes:
                self.drop(slot)
            if size <= self._sizes.maxsize:
                self._sizes[slot] = size
                self.table_of(slot[0]())[slot] = entry

    def drop(self, slot: Any) -> None:
        with self._lock:
            if self._sizes.pop(slot, None) is not None:
                self._evict(slot)

    def _evict(self, slot: Any) -> None:
        if (producer := slot[0]()) is not None:
            self.table_of(producer).pop(slot, None)

    def clear(self, of: Callable[[Any], bool] | None = None) -> None:
        """Drop the entries of some producers, or all."""
        with self._lock:
            for slot in list(self._sizes):
                if of is None or ((producer := slot[0]()) is not None and of(producer)):
                    self.drop(slot)
