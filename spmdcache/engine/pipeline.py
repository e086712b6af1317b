"""The path of every call, except the hits that need no check.

    key -> memory (local)
             | miss
       check the key -> load, if its inputs still hold -> else produce -> share -> commit

A `Request` says what is produced, and a strategy who produces it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spmdcache.engine import agreement, dealing, disk, observers, strategies, strict
from spmdcache.engine.context import Context
from spmdcache.engine.memory import MemoryEntry
from spmdcache.engine.request import Origin, Request
from spmdcache.engine.strategies import Results
from spmdcache.mpi.pickling import PickledResult


def resolve(request: Request, context: Context) -> Any:
    """Handle a memory miss, or a hit that must be checked or recorded."""
    request.enter(context)
    ranks = context.ranks
    with context.turn(request.slot, request):
        entry = _find(request, context)
        if entry is not None and not (request.policy.strict or entry.watched):
            return _hit(request, entry)
        hit, variants = agreement.check_key(request, entry, ranks)
        if entry is not None and hit:
            return _hit(request, entry)
        if variants:
            results = dealing.by_variant(request, variants, ranks)
        elif request.verify:
            results = strict.compared(request, context)
        elif request.policy.together:
            results = strategies.together(request, ranks)
        else:
            results = strategies.on_root(request, ranks)
        _miss(results, context, request)
        return request.value


def resolve_all(requests: Sequence[Request], context: Context) -> list[Any]:
    """Resolve requests to one producer, with their misses dealt over the ranks."""
    ranks, what = context.ranks, dealing.Batch(requests)
    if ranks.size == 1:
        return [resolve(request, context) for request in requests]
    with context.turn(None, what):
        for request in requests:
            request.enter(context)
        policy = requests[0].policy
        entries = {request.slot: _find(request, context) for request in requests}
        missing = {each.slot: each for each in reversed(requests) if entries[each.slot] is None}
        if missing or policy.strict:
            agreement.check_keys(requests, len(missing), ranks, what)
        if policy.verify or policy.together or policy.settings.frozen:  # nothing to deal
            return [resolve(request, context) for request in requests]
        if first := [each for each in requests if missing.get(each.slot) is each]:
            _miss(dealing.dealt(first, ranks, what), context, what)
        for request in requests:
            if (entry := entries[request.slot]) is not None:
                _hit(request, entry)
            elif (twin := missing[request.slot]) is not request:
                _hit(request, MemoryEntry(twin.value, twin.key, False))
        return [request.value for request in requests]


def _miss(results: Results, context: Context, what: object) -> None:
    """Run a strategy, which loads or produces each result and shares it, and commit them."""
    context.ranks.confirm(what)
    for request, result in results:
        _commit(request, result, context)


def _commit(request: Request, result: PickledResult, context: Context) -> None:
    if result.tag == Origin.PRODUCED:
        disk.save(request, result)  # only now: every rank has been able to use it
    if hasattr(request, "value"):  # not another variant's
        request.remember(context.memory, len(result.payload), request.verify)
        observers.served(request, Origin(result.tag))


def _find(request: Request, context: Context) -> MemoryEntry | None:
    entry = None if request.error else request.find(context.memory)
    return entry if entry is not None and entry.satisfies(request.verify) else None


def _hit(request: Request, entry: MemoryEntry) -> Any:
    request.value = entry.value
    observers.served(request, None)
    return entry.value
