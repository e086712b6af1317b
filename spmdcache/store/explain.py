"""Explains a miss by comparing the call with the nearest stored entry. Opens few entries."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping

from spmdcache.errors import SPMDError
from spmdcache.keys import Part, changed_parts
from spmdcache.keys.parts import combine
from spmdcache.store import index
from spmdcache.store.bundle import Bundle
from spmdcache.store.entry import Entry
from spmdcache.store.folder import Folder


def explain(
    function: str,
    parts: Mapping[str, Part],
    places: Iterable[Folder | Bundle],
    refused: Mapping[str, Exception],
) -> str:
    """Say why the call missed. `refused` gives, by key, why a stored entry could not be loaded."""
    if fault := refused.get(combine(parts)):
        return f"its stored entry is unusable, as {fault}"
    summary = index.summarize(function, parts)
    candidates: list[Entry] = []
    for place in places:
        for record in index.resembling(place.table(), summary):
            with contextlib.suppress(OSError, SPMDError):
                entry = place.read(record.key.hex(), whole=False)
                if entry and entry.function == function:
                    candidates.append(entry)
    if not candidates:
        return f"nothing is stored for {function}"
    nearest = min(candidates, key=lambda entry: _distance(entry.parts, parts))
    old, new = (
        {n: part for n, part in each.items() if n != "inputs"} for each in (nearest.parts, parts)
    )
    if (
        "inputs" in parts
        and "inputs" not in nearest.parts
        and not changed_parts({n: old[n] for n in old.keys() & new.keys()}, new)
    ):
        return "its stored entry is of an earlier release, and has no record of its inputs"
    if changes := changed_parts(old, new):
        phrases = (change.removesuffix(": changed") for change in changes)
        return "the nearest stored entry differs in " + "; ".join(phrases)
    return "its stored entry could not be used"


def _distance(old: Mapping[str, Part], new: Mapping[str, Part]) -> tuple[bool, int]:
    before, after = ({(name, part.digest) for name, part in each.items()} for each in (old, new))
    changed = {name for name, _ in before ^ after} - {"inputs"}
    # An entry for these very arguments is the one that the user expected to hit.
    return any(map(index.is_argument, changed)), len(changed)
