"""Results that were made before their calls, and wait for them beside rank 0's store.

One is served on the terms of a stored entry: under its key on disk, and while its inputs hold.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import cachetools

from spmdcache import locks
from spmdcache.keys.parts import Inputs, Part

CAPACITY = 1 << 28

_BYTES_PER_ROW = 256


class EarlyResult(NamedTuple):
    """A result with all that it takes to store it, as the rank that made it saw things."""

    name: str
    key: str  # of `parts`, without the inputs
    parts: Mapping[str, Part]
    inputs: Inputs | None
    payload: bytes
    to_store: bool
    is_new: bool  # no call has been counted for making it


def _size(result: EarlyResult) -> int:
    return len(result.payload) + _BYTES_PER_ROW * (len(result.parts) + len(result.inputs or ()))


results: cachetools.FIFOCache[str, EarlyResult] = cachetools.FIFOCache(CAPACITY, _size)
_lock = locks.new()


def keep(result: EarlyResult) -> None:
    with _lock:
        if _size(result) <= results.maxsize:
            results[result.key] = result


def take(key: str) -> EarlyResult | None:
    with _lock:
        return results.pop(key, None)


def forget(name: str | None = None) -> None:
    """Drop one producer's results, or all."""
    with _lock:
        for key in [key for key, each in results.items() if name in (None, each.name)]:
            del results[key]
