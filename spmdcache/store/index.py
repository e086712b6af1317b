"""Fixed-size records that summarize entries: a folder's index, and a bundle's table.

They answer two questions without a look at the entries: how many bytes are stored, and which
entries resemble a call that missed.
"""

from __future__ import annotations

import heapq
import itertools
import operator
import os
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple
from zlib import crc32

from spmdcache.store.entry import utf8

if TYPE_CHECKING:
    from spmdcache.keys import Part

RECORD = struct.Struct("<16s24sQ")  # key, summary, running total of bytes
_SUMMARY = struct.Struct("<I8HI")  # checksums: the function, its arguments, the other parts
_SUMMARY_AT = 16
_TAIL = 8 * RECORD.size
_COMPARED = 2048  # records of one function, newest first
_CANDIDATES = 8


class Record(NamedTuple):
    key: bytes
    summary: bytes
    total: int


def is_argument(name: str) -> bool:
    return name.startswith("argument")


def summarize(function: str, parts: Mapping[str, Part]) -> bytes:
    """Summarize a key, so that keys that differ in few parts differ in few fields."""
    arguments, others = [0] * 8, []
    slots = itertools.cycle(range(8))
    for name in sorted(parts):
        text = name + parts[name].digest
        if is_argument(name):
            arguments[next(slots)] ^= crc32(utf8(text)) & 0xFFFF
        else:
            others.append(text)
    return _SUMMARY.pack(crc32(utf8(function)), *arguments, crc32(utf8("".join(others))))


def records(table: bytes) -> Iterator[Record]:
    whole = len(table) - len(table) % RECORD.size
    return map(Record._make, RECORD.iter_unpack(table[:whole]))


def record_at(table: bytes, position: int) -> Record:
    return Record._make(RECORD.unpack_from(table, position * RECORD.size))


def pack(rows: Iterable[tuple[str, bytes, int]]) -> bytes:
    """The table for rows of key, summary and size."""
    table = bytearray()
    total = 0
    for key, summary, size in rows:
        total += size
        table += RECORD.pack(bytes.fromhex(key), summary, total)
    return bytes(table)


def append(path: str, key: str, summary: bytes, size: int) -> int | None:
    """Count a new entry and return the total, or `None` if the index must be rebuilt."""
    try:
        file = os.open(path, os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW)
    except OSError:
        return None
    try:
        end = os.lseek(file, 0, os.SEEK_END)
        tail = os.pread(file, _TAIL, max(0, end - _TAIL))
        if len(tail) % RECORD.size or end % RECORD.size:
            return None
        # The largest, not the last: a writer that was held up appends an outdated total.
        before: int = max([total for _, _, total in RECORD.iter_unpack(tail)], default=0)
        if not 0 < before < 1 << 60:
            return None
        os.write(file, RECORD.pack(bytes.fromhex(key), summary, before + size))
        return before + size
    except OSError:  # such as ESTALE, when another job has just replaced it
        return None
    finally:
        os.close(file)


def resembling(table: bytes, summary: bytes) -> list[Record]:
    """A few records of the same function: those with equal arguments, then the most alike."""
    fields = _SUMMARY.unpack(summary)

    def distance(record: Record) -> int:
        return sum(map(operator.ne, _SUMMARY.unpack(record.summary), fields))

    found = []
    for prefix in summary[:-4], summary[:4]:
        newest = itertools.islice(_starting_with(table, prefix), _COMPARED)
        found += heapq.nsmallest(_CANDIDATES, newest, distance)
    return found


def _starting_with(table: bytes, prefix: bytes) -> Iterator[Record]:
    """The records whose summary starts with `prefix`, last first."""
    end = len(table) - len(table) % RECORD.size
    while (found := table.rfind(prefix, 0, end)) >= 0:
        position, offset = divmod(found, RECORD.size)
        if offset == _SUMMARY_AT:
            yield record_at(table, position)
        end = found + len(prefix) - 1
