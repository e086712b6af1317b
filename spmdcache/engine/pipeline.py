"""The path of every call, except the hits that need no check.

    key -> memory (local)
             | miss
       check the key -> load, if its inputs still hold -> else produce -> share -> commit

A `Request` says what is produced, and a strategy who produces it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from spmdcache.engine import (
    agreement,
    claims,
    dealing,
    disk,
    observers,
    prefetch,
    strategies,
    strict,
)
from spmdcache.engine.context import Context
from spmdcache.engine.memory import MemoryEntry
from spmdcache.engine.request import Origin, Request
from spmdcache.engine.strategies import Commit
from spmdcache.mpi.pickling import PickledResult

_Strategy = Callable[[Commit], None]


def resolve(request: Request, context: Context) -> Any:
    """Handle a memory miss, or a hit that must be checked or recorded."""
    request.enter(context)
    ranks = context.ranks
    with context.turn(request.slot, request):
        entry = _find(request, context)
        if entry is None or request.policy.strict or entry.watched or ranks.size == 1:
            hit, variants = agreement.check_key(request, entry, ranks)
            entry = entry if hit else None
        if entry is not None:
            _serve(request, entry, None)
        else:
            _miss(_strategy(request, variants, context), [request], context, request)
    return _value(request, context)


def _strategy(request: Request, variants: dict[str, list[int]], context: Context) -> _Strategy:
    if variants:
        return functools.partial(dealing.by_variant, request, variants, context.ranks)
    if request.verify:
        return functools.partial(strict.compared, request, context)
    if request.policy.verify_missing and context.is_shared:
        return functools.partial(strict.compared_if_missing, request, context)
    if request.policy.together:
        return functools.partial(strategies.together, request, context.ranks)
    return functools.partial(prefetch.on_root, request, context)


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
        alike = policy.verify or policy.together or requests[0].producer.has_effects
        if (
            alike
            or policy.frozen
            or policy.verify_missing
            or (policy.strict and any(entries.values()))
        ):
            return [resolve(request, context) for request in requests]  # there is nothing to deal
        if first := [each for each in requests if missing.get(each.slot) is each]:
            _miss(functools.partial(dealing.dealt, first, context, what), first, context, what)
        for request in requests:
            if (twin := missing.get(request.slot)) is not request:
                _serve(request, twin.entry if twin else entries[request.slot], None)
    return [_value(request, context) for request in requests]


def _miss(strategy: _Strategy, requests: Sequence[Request], context: Context, what: object) -> None:
    """Run a strategy, which loads or produces each result and shares it, and commit them."""
    context.ranks.confirm(what)
    try:
        strategy(functools.partial(_commit, context=context))
    except BaseException:
        for request in requests:
            request.abandon(context.memory)
        raise
    finally:
        claims.release(requests)


def _commit(request: Request, result: PickledResult, context: Context) -> None:
    if result.tag == Origin.PRODUCED:
        disk.save(request, result)  # only now: every rank has been able to use it
    if (outbox := request.outer_outbox) and result.tag in (Origin.PRODUCED, Origin.EARLY):
        outbox.add(request, result, is_saved=request.uses_disk)
    if hasattr(request, "value"):  # not another variant's
        entry = request.remember(context.memory, len(result.payload), request.verify)
        _serve(request, entry, Origin(result.tag))


def _find(request: Request, context: Context) -> MemoryEntry | None:
    entry = None if request.error else request.find(context.memory)
    return entry if entry is not None and entry.satisfies(request.verify) else None


def _serve(request: Request, entry: MemoryEntry | None, origin: Origin | None) -> None:
    assert entry is not None
    request.entry, request.value = entry, entry.value
    request.own = request.divergent(entry)
    if request.own is None and not ((outbox := request.outer_outbox) and outbox.is_early):
        observers.served(request, origin)


def _value(request: Request, context: Context) -> Any:
    """After the last collective, so that a rank that fails alone leaves none waiting."""
    return request.value if request.own is None else resolve(request.own, context.private.follow())
