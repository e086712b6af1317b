"""One stored result, and its bytes. `docs/internals/formats.md` specifies the layout."""

from __future__ import annotations

import functools
import os
import struct
from collections import UserDict
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple
from zlib import crc32

from spmdcache import formats
from spmdcache.errors import SPMDError

if TYPE_CHECKING:
    from spmdcache.keys import Part

_MAGIC = b"SPMDNTRY"
# Every format starts so. The complement tells a newer version from a flipped bit.
STAMP = struct.Struct("<8sHH")  # magic, version, its complement
_CHECKSUM = struct.Struct("<I")  # of every byte after it
_FIELDS = struct.Struct("<16sIQ")  # key, length of the description, length of the payload
_FIELDS_AT = STAMP.size + _CHECKSUM.size
_HEADER_SIZE = _FIELDS_AT + _FIELDS.size
SMALL = 1 << 16  # an entry up to this size is read or written in one system call


class Unusable(SPMDError):
    """Stored bytes that must not be used. The message says why."""


class NewerFormat(Unusable):
    """Written by a later release, and not ours to replace."""


class Entry(NamedTuple):
    key: str
    function: str
    parts: Mapping[str, Part]
    payload: bytes | bytearray | memoryview


class _StoredParts(UserDict[str, "Part"]):
    """The parts of a stored key. They are parsed at first use, since a hit never looks at them."""

    def __init__(self, encoded: bytes) -> None:
        self._encoded = encoded

    @functools.cached_property
    def data(self) -> dict[str, Part]:  # type: ignore[override]
        from spmdcache.keys import Part

        fields = iter(_text(self._encoded).split("\0"))
        triples = zip(fields, fields, fields, strict=False)
        return {name: Part(digest, shown) for name, digest, shown in triples}


def utf8(text: str) -> bytes:
    """Encode `text`, even the lone surrogates that stand for a path's undecodable bytes."""
    return text.encode("utf-8", "surrogatepass")


def _text(data: bytes) -> str:
    try:
        return data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return data.decode("utf-8", "replace")


def stamp(magic: bytes, version: int) -> bytes:
    return STAMP.pack(magic, version, version ^ 0xFFFF)


def check_stamp(data: bytes, magic: bytes, version: int, what: str) -> None:
    """Raise unless `data` starts with `magic` and `version`. `what` names the kind of file."""
    if len(data) >= STAMP.size:
        found_magic, found, complement = STAMP.unpack_from(data)
        if found_magic == magic and found ^ complement == 0xFFFF:
            if found == version:
                return
            if found > version:
                raise NewerFormat(f"it has format {found}, which needs a newer spmdcache")
    raise Unusable(f"it is not {what}" if data else "it is empty")


def encode_head(entry: Entry) -> bytes:
    """Encode all that precedes the payload, which is written separately to avoid a copy."""
    texts = [entry.function]
    for name, part in entry.parts.items():
        texts += name, *part
    description = utf8("\0".join([text.replace("\0", "\\0") for text in texts]))
    length = memoryview(entry.payload).nbytes
    body = _FIELDS.pack(bytes.fromhex(entry.key), len(description), length) + description
    return stamp(_MAGIC, formats.ENTRY) + _CHECKSUM.pack(crc32(entry.payload, crc32(body))) + body


def read_entry(file: int, offset: int, size: int, key: str, *, whole: bool = True) -> Entry:
    """The entry for `key`, which fills `size` bytes of the descriptor `file` from `offset`.

    Unless `whole`, the payload is left out and the checksum is not tested.
    """
    head = os.pread(file, min(size, SMALL), offset)
    check_stamp(head, _MAGIC, formats.ENTRY, "an spmdcache entry")
    if len(head) < _HEADER_SIZE:
        raise Unusable("it is truncated")
    stored_key, described, length = _FIELDS.unpack_from(head, _FIELDS_AT)
    start = _HEADER_SIZE + described
    if start + length != size:
        raise Unusable(f"it has {size} bytes and should have {start + length}")
    if stored_key.hex() != key:
        raise Unusable("it holds another key's entry")
    if start > len(head):
        head = read_range(file, offset, start)
    payload = b""
    if whole:
        payload = head[start:] if len(head) == size else read_range(file, offset + start, length)
        (checksum,) = _CHECKSUM.unpack_from(head, STAMP.size)
        if crc32(payload, crc32(head[_FIELDS_AT:start])) != checksum:
            raise Unusable("its checksum is wrong")
    function, _, parts = head[_HEADER_SIZE:start].partition(b"\0")
    return Entry(key, _text(function), _StoredParts(parts), payload)


def read_range(file: int, offset: int, length: int) -> bytes:
    """Read into one buffer, even beyond the 2 GiB at which a system call stops."""
    with open(file, "rb", closefd=False) as stream:
        stream.seek(offset)
        return stream.read(length)
