"""The words for a miss."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from spmdcache.keys import Part, changed_parts
from spmdcache.store.entry import Entry
from spmdcache.store.index import is_argument


def explain(
    function: str,
    parts: Mapping[str, Part],
    stored: Iterable[Entry],
    refused: Mapping[str, Exception],
) -> str:
    """How `parts` differ from those of the nearest of the `stored` entries."""

    def distance(entry: Entry) -> tuple[bool, int]:
        changed = {name for name, _ in _digests(entry.parts) ^ _digests(parts)}
        # An entry for these very arguments is the one that the user expected to hit.
        return any(map(is_argument, changed)), len(changed)

    nearest = min(
        (each for each in stored if each.function == function), key=distance, default=None
    )
    if nearest is None:
        return f"nothing is stored for {function}"
    if changes := changed_parts(nearest.parts, parts):
        return "the nearest stored entry differs in " + "; ".join(changes)
    return "its stored entry could not be used"


def _digests(parts: Mapping[str, Part]) -> set[tuple[str, str]]:
    return {(name, part.digest) for name, part in parts.items()}
