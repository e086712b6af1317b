"""The memory tier of one communicator.

A hit is local, so every rank must hold the same keys. What is held therefore depends only on
the order of collective misses and on sizes that all ranks know.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import cachetools

from spmdcache import locks
from spmdcache.keys.parts import Inputs
from spmdcache.settings import Strictness

CAPACITY = 1 << 30

_BYTES_PER_ENTRY = 512


class MemoryEntry(NamedTuple):
    value: Any
    key: str
    verified: Strictness  # the mode in which the ranks' outputs were compared
    watched: Inputs | None = None  # inputs that rank 0 checks at every call

    def satisfies(self, verify: Strictness) -> bool:
        """Whether the value has been compared as strictly as `verify` asks."""
        return not verify or self.verified in (True, verify)


# FIFO, not LRU: hits are local, so an order that depends on them would differ between ranks.
class _Sizes(cachetools.FIFOCache):  # type: ignore[type-arg]
    def __init__(self, table: dict[Hashable, MemoryEntry]) -> None:
        super().__init__(CAPACITY, getsizeof=int)
        self._table = table

    def popitem(self) -> tuple[Any, Any]:
        slot, size = super().popitem()
        del self._table[slot]
        return slot, size


class Memory:
    def __init__(self) -> None:
        self.table: dict[Hashable, MemoryEntry] = {}  # a plain dict, which hits read without a lock
        self._sizes = _Sizes(self.table)
        self._lock = locks.new()

    def put(self, slot: Any, entry: MemoryEntry, payload_size: int) -> None:
        texts = sum(len(token) for token in slot[2] if type(token) is str)
        size = payload_size + texts + _BYTES_PER_ENTRY
        with self._lock:
            self.drop(slot)
            if size <= self._sizes.maxsize:
                self._sizes[slot] = size
                self.table[slot] = entry

    def drop(self, slot: Hashable) -> None:
        with self._lock:
            if self.table.pop(slot, None) is not None:
                del self._sizes[slot]

    def clear(self, producer: object = None) -> None:
        """Drop one producer's entries, or all."""
        with self._lock:
            slots: list[Any] = list(self.table)
            for slot in slots:
                if producer is None or slot[0] is producer:
                    self.drop(slot)
