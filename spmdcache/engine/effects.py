"""Generators with side effects, which would leave the producer unlike the other ranks."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from spmdcache.engine.function import CachedFunction, functions
from spmdcache.engine.memory import Memory
from spmdcache.keys.code import is_argument_class
from spmdcache.keys.namespaces import holder_of
from spmdcache.keys.record import history
from spmdcache.keys.record.generation import Change
from spmdcache.keys.record.snapshot import Snapshot
from spmdcache.keys.record.walk import Walk

if TYPE_CHECKING:
    from spmdcache.engine.call import Call


class Effects(NamedTuple):
    """What a generation changed that later calls depend on. All ranks must then run it."""

    changed: tuple[str, ...]
    readers: tuple[str, ...]  # the names of cached functions that only read these

    def explanation(self) -> str:
        what = f"it changes {', '.join(self.changed[:4])}"
        if self.readers:
            return (
                f"{what}, which {', '.join(self.readers)} reads, so every rank has to run it. "
                "Return what it adds, and pass that to the reader as an argument"
            )
        return (
            f"{what}, so every rank has to run it. Change a copy, make a lazy attribute a "
            "functools.cached_property, or say what identifies the argument with key="
        )


def of(call: Call, changes: Iterable[Change]) -> Effects | None:
    """Look again at what `call` was given, now that it has run."""
    changed = [_detailed(call, part) for part in call.changed_parts()]
    readers: list[str] = []
    for change in changes:
        # Such an object is an argument elsewhere, where its key would now differ between ranks.
        if (names := _readers(call.producer, change)) or any(map(is_argument_class, change.owners)):
            changed.append(change.name)
            readers += names
    return Effects((*dict.fromkeys(changed),), (*dict.fromkeys(readers),)) if changed else None


def commit(effects: Effects, call: Call, memory: Memory) -> None:
    """On every rank: drop the results that are now out of date."""
    call.producer.has_effects = True
    for name in effects.readers:
        memory.clear(lambda producer: producer.name == name)  # noqa: B023


def _detailed(call: Call, part: str) -> str:
    attributes = call.changed_attributes.get(part.removeprefix("argument "), ())
    return f"its {part}" + (f" ({', '.join(attributes[:3])})" if attributes else "")


def _readers(writer: CachedFunction, change: Change) -> list[str]:
    """The other cached functions that read what `writer` changed, and cannot change it."""
    past = history.history_of(change.holder)
    asked = (change.key, id(writer), len(functions))
    if asked not in past.readers:
        assert writer.subject is not None
        past.readers[asked] = sorted(
            other.name
            for other in list(functions)
            if other is not writer and other.subject is not None
            if other.subject.may_reach(change.holder, change.word)
            if _only_reads(Walk(other.identity, (), apart=writer.function), change, past)
        )
    return past.readers[asked]


def _only_reads(snapshot: Snapshot, change: Change, past: history.History) -> bool:
    return any(
        holder_of(probe.holder) is change.holder
        and probe.key == change.key
        and not snapshot.may_write(probe.place, past.writers.get(change.key, set()))
        for probe in snapshot.probes
    )
