"""The strategy for several misses at once: each is produced on one rank, side by side."""

from __future__ import annotations

import collections
import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from spmdcache.engine import claims, disk, log
from spmdcache.engine.context import Context
from spmdcache.engine.outbox import Outbox
from spmdcache.engine.request import Request
from spmdcache.engine.site import call_site
from spmdcache.engine.strategies import Commit, produce, share
from spmdcache.errors import CompileError
from spmdcache.keys.parts import Inputs
from spmdcache.languages import counters
from spmdcache.mpi import signals
from spmdcache.mpi.collectives import Collectives
from spmdcache.mpi.pickling import PickledResult, attempt

_Outcome = tuple[PickledResult | None, BaseException | None]
# Given the requests that are not stored, by index, says which of them this rank produces.
_Dealer = Callable[[list[int]], contextlib.AbstractContextManager[Iterable[int]]]


class Batch:
    """Names a batch in messages."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self.name = f"{requests[0].producer.name}.map"
        self._count = len(requests)

    def __str__(self) -> str:
        return f"{self.name} over {self._count} calls at {call_site()}"


class _OutOfTurn(Exception):
    """A call changed what others read. That was taken back, for all ranks to do in order."""


class _Basis(NamedTuple):
    """What a rank's outcome rests on. No `key`: it failed, perhaps for what its node lacks."""

    key: str | None
    inputs: Inputs
    changes: Inputs  # since it was produced, as that rank sees them
    drawn: counters.Counts


def dealt(requests: Sequence[Request], context: Context, what: object, commit: Commit) -> None:
    """Each rank takes the next request when it is free."""
    if left := _deal_all(requests, context, what, commit, may_leave=True):
        _deal_all(left, context, what, commit, may_leave=False)


def _deal_all(
    requests: Sequence[Request], context: Context, what: object, commit: Commit, *, may_leave: bool
) -> list[Request]:
    ranks, outbox = context.ranks, Outbox(is_early=False)
    for request in requests:
        request.outbox = outbox

    def review(outcomes: dict[int, _Outcome]) -> None:
        """Drop the outcomes that would not have been rank 0's."""

        def may_drop(at: int) -> bool:
            return ranks.rank != 0 or isinstance(outcomes[at][1], _OutOfTurn)

        ranks.maximum([0], what)  # look at files only when no generator may be writing them
        bases = {at: _basis(requests[at], outcomes[at]) for at in outcomes if may_drop(at)}
        own = {at: basis for at, basis in bases.items() if basis}

        def decide(reports: list[dict[int, _Basis]]) -> tuple[set[int], counters.Counts]:
            rows = [row for report in reports for row in report.items()]
            refused = {at for at, basis in rows if not _holds(requests[at], basis)}
            drawn = (collections.Counter(basis.drawn) for at, basis in rows if at in refused)
            return refused, sum(drawn, collections.Counter())

        refused, drawn = outbox.send(ranks, context.settings, own or None, decide, what)
        owed = collections.Counter(drawn)
        for at in refused & own.keys():
            owed.subtract(own[at].drawn)
            del outcomes[at]
            requests[at].disown()
        counters.advance(context.comm, owed)
        for request in requests:
            request.outbox = None

    def deal(todo: list[int]) -> contextlib.AbstractContextManager[Iterable[int]]:
        return ranks.deal(todo, what)

    return _deal(
        requests, ranks, what, deal, commit, review, _produce_any_time, may_leave=may_leave
    )


def _produce_any_time(request: Request) -> PickledResult:
    restore = request.checkpoint()
    try:
        return produce(request)
    finally:
        is_interrupted = (error := sys.exception()) and signals.is_interruption(error)
        if request.has_left_effects(for_readers=True) and not is_interrupted and restore():
            raise _OutOfTurn


def _basis(request: Request, outcome: _Outcome) -> _Basis | None:
    """None if the outcome must stand. Every rank repeats what has side effects."""
    error = outcome[1]
    if isinstance(error, _OutOfTurn):
        return _Basis(None, {}, {}, dict(request.drawn))
    if request.has_left_effects() or (error and signals.is_interruption(error)):
        return None
    if error and not isinstance(error, (OSError, ImportError, CompileError)):
        return None
    inputs, drawn = request.inputs or {}, dict(request.drawn)
    with contextlib.suppress(Exception):
        if error is None:
            return _Basis(
                disk.key_without_inputs(request), inputs, _changes(request, inputs), drawn
            )
    return _Basis(None, {}, {}, drawn)


def _changes(request: Request, inputs: Inputs) -> Inputs:
    changes = request.changes(inputs) if inputs else ()
    return {used: state for used, state in changes if used.kind != "unkeyable"}


def _holds(request: Request, basis: _Basis) -> bool:
    """Whether rank 0 sees the files, variables and values that another rank saw."""
    with contextlib.suppress(Exception):
        is_same_call = basis.key == disk.key_without_inputs(request)
        if is_same_call and _changes(request, basis.inputs).items() <= basis.changes.items():
            return True
    log.logger.info("%s is made again on rank 0", request.title)
    return False


def by_variant(
    request: Request, variants: Mapping[str, list[int]], ranks: Collectives, commit: Commit
) -> None:
    """The first rank of each variant produces for the others, and rank 0 stores for all."""
    details = ranks.from_each([*variants.values()], request.variant_details, request)
    requests = [*map(request.for_variant, variants, details)]
    firsts = {id(each): kind[0] for each, kind in zip(requests, variants.values(), strict=True)}

    def own(todo: list[int]) -> contextlib.AbstractContextManager[list[int]]:
        return contextlib.nullcontext([at for at in todo if firsts[id(requests[at])] == ranks.rank])

    try:
        if left := _deal(requests, ranks, request, own, commit, may_leave=True):
            requests = left
            _deal(requests, ranks, request, own, commit, may_leave=False)
    finally:
        claims.release(requests)


def _deal(
    requests: Sequence[Request],
    ranks: Collectives,
    what: object,
    deal: _Dealer,
    commit: Commit,
    review: Callable[[dict[int, _Outcome]], None] = lambda outcomes: None,
    make: Callable[[Request], PickledResult] = produce,
    *,
    may_leave: bool,
) -> list[Request]:
    """What was produced before a failure is committed before that is raised.

    Returns the requests that other groups are producing, for a second round that waits for them.
    """
    outcomes: dict[int, _Outcome] = {}

    def load_all() -> tuple[dict[int, object], set[int]]:
        claims.wait_for_left()
        notes, left = {}, set()
        for index, request in enumerate(requests):
            result = disk.load(request)
            if not (result or claims.take(request, or_leave=may_leave)):
                left.add(index)
            elif result := result or disk.find(request):
                outcomes[index] = (result, None)
            else:
                notes[index] = request.note()
        return notes, left

    def produce_at(index: int) -> PickledResult:
        if notes[index] is not None:
            requests[index].learn(notes[index])
        return make(requests[index])

    def take(index: int) -> PickledResult:
        if index not in outcomes:
            return produce(requests[index])
        result, error = outcomes.pop(index)
        if result is None:
            raise error or AssertionError
        return result

    notes, left = ranks.ask_root(load_all, what)
    if notes:
        with deal(list(notes)) as own:
            for index in own:
                outcomes[index] = attempt(functools.partial(produce_at, index))
                if outcomes[index][1] is not None:
                    break
        review(outcomes)
    # Two ranks may have taken one request. A failure goes first, since it ended that rank's work.
    holders = [-1] * len(requests)
    for index, (_, failure) in outcomes.items():
        holders[index] = ranks.rank + (0 if failure is None else ranks.size)
    holders = [*map(int, ranks.maximum(holders, what))]
    errors: list[BaseException | None] = []
    for index, holder in enumerate(holders):
        # What no rank holds is rank 0's to make, unless the call has failed by then.
        if holder >= 0 or not (errors or index in left):
            work = functools.partial(take, index)
            source = max(holder, 0) % ranks.size
            result, error = attempt(functools.partial(share, requests[index], ranks, work, source))
            if result is None:
                errors.append(error)
            else:
                commit(requests[index], result)
    claims.release(requests)
    for error in filter(None, errors):
        raise error
    return [requests[index] for index in sorted(left)]
