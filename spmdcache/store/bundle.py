"""A whole cache in one file, read in place. `docs/internals/formats.md` has the layout.

A bundle holds no file names and nothing compressed, so it can neither place a file outside a
cache nor unpack to more than its own size.
"""

from __future__ import annotations

import bisect
import os
import stat
import struct
from collections.abc import Iterable, Iterator
from zlib import crc32

from spmdcache import formats
from spmdcache.store import files, index
from spmdcache.store.entry import (
    STAMP,
    Entry,
    Unusable,
    check_stamp,
    encode_head,
    read_entry,
    read_range,
    stamp,
)
from spmdcache.store.files import File

_MAGIC = b"SPMDBNDL"
_TRAILER = struct.Struct("<QI8s")  # number of entries, checksum of the table, magic


def write_bundle(path: str, entries: Iterable[Entry]) -> None:
    """Write `entries`, which must be sorted by key, holding only one in memory at a time."""

    def chunks() -> Iterator[bytes | bytearray | memoryview]:
        yield stamp(_MAGIC, formats.BUNDLE)
        rows = []
        for entry in entries:
            head = encode_head(entry)
            yield from (head, entry.payload)
            summary = index.summarize(entry.function, entry.parts)
            rows.append((entry.key, summary, len(head) + len(entry.payload)))
        table = index.pack(rows)
        yield table + _TRAILER.pack(len(rows), crc32(table), _MAGIC)

    files.publish(path, chunks(), os.path.dirname(path) or os.curdir, 0o644)


class Bundle:
    """An open bundle. Its table is checked at once, and each entry when it is read."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        file = os.open(self.path, files.READ)
        try:
            status = os.fstat(file)
            if not stat.S_ISREG(status.st_mode):
                raise Unusable("it is not a regular file")
            self._table = _read_table(file, status.st_size)
            files.check_private(self.path, status)
        finally:
            os.close(file)
        self._written = status.st_mtime
        self._positions = range(len(self._table) // index.RECORD.size)

    def table(self) -> bytes:
        return self._table

    def files(self) -> Iterator[File]:
        start = 0
        for record in index.records(self._table):
            yield File(self._written, record.key.hex(), record.total - start)
            start = record.total

    def read(self, key: str, *, whole: bool = True) -> Entry | None:
        wanted = bytes.fromhex(key)
        position = bisect.bisect_left(self._positions, wanted, key=self._key_at)
        if self._key_at(position) != wanted:
            return None
        start, end = _end_of(self._table, position), _end_of(self._table, position + 1)
        if not start < end <= _end_of(self._table, len(self._positions)):
            raise Unusable("the bundle's table misplaces it")
        file = os.open(self.path, files.READ)
        try:
            return read_entry(file, STAMP.size + start, end - start, key, whole=whole)
        finally:
            os.close(file)

    def _key_at(self, position: int) -> bytes:
        start = position * index.RECORD.size
        return self._table[start : start + 16]


def _end_of(table: bytes, count: int) -> int:
    """How many bytes the first `count` entries take."""
    return index.record_at(table, count - 1).total if count else 0


def _read_table(file: int, size: int) -> bytes:
    check_stamp(os.pread(file, STAMP.size, 0), _MAGIC, formats.BUNDLE, "an spmdcache bundle")
    end = size - _TRAILER.size
    trailer = os.pread(file, _TRAILER.size, max(end, STAMP.size))
    if len(trailer) < _TRAILER.size or not trailer.endswith(_MAGIC):
        raise Unusable("it is truncated")
    count, checksum, _ = _TRAILER.unpack(trailer)
    start = end - count * index.RECORD.size
    if start >= STAMP.size:
        table = read_range(file, start, end - start)
        if crc32(table) == checksum and STAMP.size + _end_of(table, count) == start:
            return table
    raise Unusable("its table of entries is damaged")
