"""A stored entry as a person wants to see it: its key's parts, recorded inputs and source."""

from __future__ import annotations

import contextlib
import io
import pickle
import pickletools
import re
import zlib
from collections.abc import Sequence

from spmdcache.engine import disk
from spmdcache.errors import SPMDError
from spmdcache.keys.parts import Input
from spmdcache.mpi.pickling import is_plain, loads
from spmdcache.report.render import as_text
from spmdcache.store import Entry
from spmdcache.store.bundle import Bundle
from spmdcache.store.entry import Unusable
from spmdcache.store.folder import Folder

_Places = Sequence[Folder | Bundle]
_KEYS_LISTED = 5


def find(prefix: str, places: _Places) -> Entry:
    """The one entry whose key starts with `prefix`."""
    if not re.fullmatch(r"[0-9a-f]{1,32}", prefix := prefix.strip().lower()):
        raise SPMDError(f"{prefix!r} is not a key: `spmdcache cache list` shows the keys")
    keys = {file.key for place in places for file in place.files() if file.key.startswith(prefix)}
    if len(keys) > 1:
        some = ", ".join(sorted(keys)[:_KEYS_LISTED]) + ", ..." * (len(keys) > _KEYS_LISTED)
        raise SPMDError(f"{len(keys)} keys start with {prefix} ({some}): give more digits")
    if not (keys and (entry := _read(keys.pop(), places))):
        where = " or ".join(place.path for place in places)
        raise SPMDError(f"no key in {where} starts with {prefix}: `spmdcache cache list` has them")
    return entry


def _read(key: str, places: _Places) -> Entry | None:
    fault = None
    for place in places:
        try:
            if entry := place.read(key):
                return entry
        except Unusable as error:
            fault = Unusable(f"the entry {key} in {place.path} is unusable, as {error}")
    if fault:
        raise fault
    return None


def inputs_of(entry: Entry, places: _Places) -> dict[Input, str] | None:
    """What making the result used, with the states then. None if that is no longer listed."""
    parts = dict(entry.parts)
    if (wanted := parts.pop("inputs", None)) is None or wanted == disk.part_for({}):
        return {}
    key = disk.key_of(f"{entry.function}.inputs", parts)
    for place in places:
        with contextlib.suppress(Unusable):
            if not ((listing := place.read(key)) and is_plain(listing.payload)):
                continue
            for rows in pickle.loads(listing.payload):
                inputs = {Input(kind, name): state for kind, name, state in rows}
                if disk.part_for(inputs) == wanted:
                    return inputs
    return None


def source_of(entry: Entry, *, unpickle: bool) -> tuple[str, str]:
    """The result as text, and a remark. Unless `unpickle`, no code that the entry names runs."""
    stream = io.BytesIO(entry.payload)
    try:
        constants = [argument for _, argument, _ in pickletools.genops(stream)]
        if annex := stream.read():
            return zlib.decompress(annex).decode(errors="replace"), ""
    except (ValueError, zlib.error):
        return bytes(entry.payload).decode(errors="replace"), ""  # a host's note, in JSON
    if unpickle or is_plain(entry.payload):
        value = loads(entry.payload, entry.function)
        if isinstance(value, bytes) and "CPU" in entry.parts:
            return "", "this library was stored without its source, by an earlier release"
        return as_text(value)[0], ""
    texts = [each for each in constants if isinstance(each, str) and "\n" in each.strip()]
    remark = "the result holds objects: --unpickle loads them, as a job would, and shows it whole"
    return "\n".join(texts), remark
