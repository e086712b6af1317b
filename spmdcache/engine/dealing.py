"""The strategy for several misses at once: each is produced on one rank, side by side."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence

from spmdcache.engine import disk
from spmdcache.engine.request import Request
from spmdcache.engine.site import call_site
from spmdcache.engine.strategies import Commit, produce, share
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


def dealt(requests: Sequence[Request], ranks: Collectives, what: object, commit: Commit) -> None:
    """Each rank takes the next request when it is free."""
    _deal(requests, ranks, what, lambda todo: ranks.deal(todo, what), commit)


def by_variant(
    request: Request, variants: Mapping[str, list[int]], ranks: Collectives, commit: Commit
) -> None:
    """The first rank of each variant produces for the others, and rank 0 stores for all."""
    firsts = [members[0] for members in variants.values()]

    def own(todo: list[int]) -> contextlib.AbstractContextManager[list[int]]:
        return contextlib.nullcontext([index for index in todo if firsts[index] == ranks.rank])

    _deal([*map(request.for_variant, variants)], ranks, request, own, commit)


def _deal(
    requests: Sequence[Request], ranks: Collectives, what: object, deal: _Dealer, commit: Commit
) -> None:
    """What was produced before a failure is committed before that is raised."""
    outcomes: dict[int, _Outcome] = {}

    def load_all() -> dict[int, object]:
        for index, request in enumerate(requests):
            if result := disk.load(request):
                outcomes[index] = (result, None)
        return {index: each.note() for index, each in enumerate(requests) if index not in outcomes}

    def produce_at(index: int) -> PickledResult:
        if notes[index] is not None:
            requests[index].learn(notes[index])
        return produce(requests[index])

    def take(index: int) -> PickledResult:
        result, error = outcomes.pop(index)
        if result is None:
            raise error or AssertionError
        return result

    if notes := ranks.ask_root(load_all, what):
        with deal(list(notes)) as own:
            for index in own:
                outcomes[index] = attempt(functools.partial(produce_at, index))
                if outcomes[index][1] is not None:
                    break
    # Two ranks may have taken one request. A failure goes first, since it ended that rank's work.
    holders = [-1] * len(requests)
    for index, (_, failure) in outcomes.items():
        holders[index] = ranks.rank + (0 if failure is None else ranks.size)
    errors = []
    for index, holder in enumerate(map(int, ranks.maximum(holders, what))):
        if holder >= 0:
            work = functools.partial(take, index)
            source = holder % ranks.size
            result, error = attempt(functools.partial(share, requests[index], ranks, work, source))
            if result is None:
                errors.append(error)
            else:
                commit(requests[index], result)
    for error in filter(None, errors):
        raise error
