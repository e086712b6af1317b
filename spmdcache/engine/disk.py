"""A request's entries in the store. Only a communicator's rank 0 comes here.

Some inputs of a result, such as headers, are known only once it has been produced. Then there
are two kinds of entry:

    <name>.inputs   key                       -> the inputs of the latest results, newest first
    <name>          key and the inputs' states -> a result

The first only says where to look, and a result with no such inputs needs none. A result is served
on the strength of the second key alone.
"""

from __future__ import annotations

import contextlib
import functools
import pickle
from collections.abc import Iterator, Mapping
from typing import Any

from spmdcache.engine import log, tally, waiting
from spmdcache.engine.observers import phase
from spmdcache.engine.request import Origin, Request
from spmdcache.errors import CacheMissError, GenerationError
from spmdcache.keys.parts import Input, Inputs, Part, combine, text_part
from spmdcache.mpi.pickling import Bytes, PickledResult
from spmdcache.settings import Settings
from spmdcache.store import Entry, open_store

_INPUT_SETS_LISTED = 16
_CHANGES_SHOWN = 5


def load(request: Request) -> PickledResult | None:
    """The stored result. None means that it is to be produced, and that this is allowed."""
    if not request.uses_disk or _is_deferred(request):
        return None
    result = take_early(request) or find(request)
    if result is None and request.frozen and _could_be_warmed(request):
        raise CacheMissError(
            f"{request} is not in the cache, and SPMD_FROZEN forbids generating it\n"
            f"  why: {explain_miss(request)}\n"
            "  run once without SPMD_FROZEN to warm the cache, or import a bundle that has it"
        )
    if result is None:
        log_miss(request)
        if request.is_listed_if_missing and _could_be_warmed(request):
            tally.note_missing(request, explain_miss(request))
    return result


def _could_be_warmed(request: Request) -> bool:
    return request.policy.persist and not (_is_never_stored(request) or _has_raised(request))


def find(request: Request) -> PickledResult | None:
    """The stored result whose inputs still hold, if there is one."""
    if not request.policy.persist:
        return None
    settings, name = request.policy.settings, request.producer.name
    for parts, inputs, is_fallback in _candidates(request):
        key = key_of(name, _with_inputs(parts, inputs))
        layers_only = is_fallback and not settings.frozen
        if (payload := read(settings, key, layers_only=layers_only)) is not None:
            try:
                result = PickledResult(request.preview(payload), payload, Origin.DISK)
            except GenerationError as error:  # such as a class that has since been removed
                log.logger.info("ignoring a stored entry: %s", error)
            else:
                if not is_fallback or request.trusts_fallback(result.value):
                    request.inputs = inputs
                    return result
    return None


def take_early(request: Request) -> PickledResult | None:
    """The result that waits beside the store, if there is one and its inputs still hold."""
    if waiting.results and not request.frozen:
        with contextlib.suppress(Exception):  # a call that is not stored needs no key on disk
            early = waiting.take(key_without_inputs(request))
            if early and (not early.inputs or request.present(early.inputs) == early.inputs):
                value, request.inputs = request.preview(early.payload), early.inputs
                origin = Origin.EARLY if early.is_new else Origin.DISK
                return PickledResult(value, early.payload, origin)
    return None


def has(request: Request) -> bool:
    """Whether a result may be waiting, or is stored."""
    return key_without_inputs(request) in waiting.results or find(request) is not None


def save_early(settings: Settings, early: waiting.EarlyResult) -> None:
    """Keep what some rank has produced before the call for it."""
    if early.to_store:
        _save(settings, early.name, early.parts, early.inputs, early.payload)
    key = key_of(early.name, _with_inputs(early.parts, early.inputs))
    if early.is_new or read(settings, key) is None:
        waiting.keep(early)


def save(request: Request, result: PickledResult) -> None:
    if not (request.uses_disk and request.policy.persist and request.storable):
        return
    if request.unstored_because:  # a frozen run must know that it could not have been warmed
        name = f"{request.producer.name}.unstored"
        jot(request.policy.settings, name, request.stored_parts, request.unstored_because)
    else:
        parts = request.stored_parts  # now, while an error can still reach all ranks
        place = request.policy.settings, request.producer.name, parts
        work = functools.partial(_save, *place, request.inputs, result.payload)
        if request.outer and _is_deferred(request):
            request.outer.pending.append(work)
        else:
            work()


def save_failure(request: Request) -> None:
    """A host may catch a step's error and go another way, which a frozen run must take too."""
    if request.uses_disk and request.policy.persist and not request.frozen:
        jot(request.policy.settings, f"{request.producer.name}.raised", request.stored_parts, True)


def _has_raised(request: Request) -> bool:
    name = f"{request.producer.name}.raised"
    return bool(recall(request.policy.settings, name, request.stored_parts))


def discard(request: Request, inputs: Inputs | None) -> bool:
    """Remove a stored result. False if it can still be loaded, from a read-only place."""
    key = key_of(request.producer.name, _parts(request, inputs))
    return open_store(request.policy.settings).discard(key)


def log_miss(request: Request) -> None:
    if log.is_verbose():
        log.logger.info("miss: %s: %s", request.title, explain_miss(request))


def explain_miss(request: Request) -> str:
    if not request.policy.persist:
        return "it is kept in memory only"
    if reason := _is_never_stored(request):
        return f"it is never stored: {reason}"
    parts = request.stored_parts
    if request.inputs is not None and (listed := input_sets(request, parts)):
        nearest = min((list(request.changes(recorded)) for recorded in listed), key=len)
        phrases = [
            f"{request.describe_input(each)} {'changed' if state else 'is missing'}"
            for each, state in nearest
        ]
        phrases = [*dict.fromkeys(phrases)]
        if len(phrases) > _CHANGES_SHOWN:
            phrases[_CHANGES_SHOWN:] = [f"and {len(phrases) - _CHANGES_SHOWN} more"]
        return ", ".join(phrases) or "its stored entry was evicted or damaged"
    parts = _with_inputs(parts, None if request.inputs is None else {})
    return open_store(request.policy.settings).explain_miss(request.producer.name, parts)


def may_be_stored(request: Request) -> bool:
    """False if an earlier attempt has shown that producing it leaves no entry."""
    return not (_is_never_stored(request) or _has_raised(request))


def _is_never_stored(request: Request) -> str | None:
    name = f"{request.producer.name}.unstored"
    reason: str | None = recall(request.policy.settings, name, request.stored_parts)
    return reason


def key_without_inputs(request: Request) -> str:
    return key_of(request.producer.name, request.stored_parts)


def key_of(name: str, parts: Mapping[str, Part]) -> str:
    is_named = "function" in parts and parts["function"].shown == name
    return combine(parts if is_named else {**parts, "function": text_part(name)})


def read(settings: Settings, key: str, *, layers_only: bool = False) -> Bytes | None:
    with phase("load"):
        entry = open_store(settings).load(key, layers_only=layers_only)
    return entry.payload if entry else None


def write(settings: Settings, entry: Entry) -> None:
    with phase("store"):
        open_store(settings).save(entry)


def recall(settings: Settings, name: str, parts: Mapping[str, Part]) -> Any:
    """A plain value that `jot` stored, or None."""
    payload = read(settings, key_of(name, parts))
    try:
        return None if payload is None else pickle.loads(payload)
    except Exception as error:  # a fault of the cache costs time, never the job
        log.logger.info("ignoring a stored entry: %s", error)
        return None


def jot(settings: Settings, name: str, parts: Mapping[str, Part], value: object) -> None:
    """Store a plain value that helps to find results."""
    write(settings, Entry(key_of(name, parts), name, parts, pickle.dumps(value)))


def _is_deferred(request: Request) -> bool:
    """Whether the result is part of a generator's output that strict mode has yet to compare."""
    return bool(request.outer and request.outer.fresh and request.producer.options.compare)


def _candidates(request: Request) -> Iterator[tuple[Mapping[str, Part], Inputs | None, bool]]:
    """The parts and the inputs to look under, and whether they are an earlier release's."""
    parts, settings = request.stored_parts, request.policy.settings
    if request.inputs is None:
        yield parts, None, False
    else:
        for own in filter(None, (parts, request.former_parts())):
            yield own, {}, False
            yield from ((own, request.present(each), False) for each in input_sets(request, own))
    if settings.frozen or settings.cache_layers:
        yield from ((*older, True) for older in request.fallbacks())


def _save(
    settings: Settings, name: str, parts: Mapping[str, Part], inputs: Inputs | None, payload: Bytes
) -> None:
    whole = _with_inputs(parts, inputs)
    write(settings, Entry(key_of(name, whole), name, whole, payload))
    if inputs:
        # A set is found by its names, so the first to go are those whose names are listed already.
        others = [each for each in _input_sets(settings, name, parts) if each != inputs]
        sets = [inputs, *others]
        if len(sets) > _INPUT_SETS_LISTED:
            names = [each.keys() for each in sets]
            del sets[max((at for at, each in enumerate(names) if each in names[:at]), default=-1)]
        listed = [*map(_rows, sets)]
        jot(settings, f"{name}.inputs", parts, listed)


def input_sets(request: Request, parts: Mapping[str, Part]) -> list[Inputs]:
    """The inputs of the latest results under these parts."""
    return _input_sets(request.policy.settings, request.producer.name, parts)


def _input_sets(settings: Settings, name: str, parts: Mapping[str, Part]) -> list[Inputs]:
    listed = recall(settings, f"{name}.inputs", parts) or []
    return [{Input(kind, name): state for kind, name, state in rows} for rows in listed]


def _rows(inputs: Inputs) -> list[tuple[str, str, str]]:
    return [(*each, state) for each, state in sorted(inputs.items())]


def _parts(request: Request, inputs: Inputs | None) -> Mapping[str, Part]:
    return _with_inputs(request.stored_parts, inputs)


def _with_inputs(parts: Mapping[str, Part], inputs: Inputs | None) -> Mapping[str, Part]:
    if inputs is None:
        return parts
    return {**parts, "inputs": part_for(inputs) if inputs else _NO_INPUTS}


def part_for(inputs: Inputs) -> Part:
    digest = text_part("\0".join("\0".join(row) for row in _rows(inputs))).digest
    return Part(digest, digest[:8])


_NO_INPUTS = part_for({})
