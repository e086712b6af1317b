"""Who produces a missing result. See also `prefetch.py`, `strict.py` and `dealing.py`.

A strategy is collective. It calls `commit` with each result once all ranks hold it. It cannot
yield them instead: Python would turn a producer's `StopIteration` into a `RuntimeError`.
"""

from __future__ import annotations

import time
from collections.abc import Callable

from spmdcache.engine import claims, levelling, log
from spmdcache.engine.observers import phase
from spmdcache.engine.request import Origin, Request
from spmdcache.errors import SPMDError
from spmdcache.mpi import communicators
from spmdcache.mpi.collectives import Collectives, Outdated
from spmdcache.mpi.pickling import Bytes, PickledResult, attempt, pack

Commit = Callable[[Request, PickledResult], None]


def _from_root(request: Request, ranks: Collectives) -> PickledResult:
    return share(request, ranks, lambda: claims.load(request) or produce(request))


def together(request: Request, ranks: Collectives, commit: Commit) -> None:
    """For generators that communicate: unless rank 0 can load it, all ranks run them."""
    require_ranks(request, ranks)
    stored: list[PickledResult] = []

    def look() -> bool:
        stored.extend(filter(None, [claims.load(request)]))
        return bool(stored)

    def run() -> PickledResult:
        if ranks.ask_root(look, request):
            return share(request, ranks, stored.pop, again=run)
        value, error = attempt(lambda: request.produce(request.scope(together=True)))
        ranks.report(b"", request, error, together=True)
        return share(request, ranks, lambda: pickled(request, value))

    commit(request, run())


def require_ranks(request: Request, ranks: Collectives) -> None:
    """One process cannot stand in for the ranks that a `generate="all"` generator needs."""
    if ranks.cut_off and communicators.peek(getattr(request, "comm", None)).Get_size() > 1:
        raise SPMDError(
            f'{request} has generate="all", but was called {ranks.cut_off}, where the other ranks '
            "cannot join it. Make the call on all ranks beforehand, or pass comm=MPI.COMM_SELF"
        )


def produce(request: Request) -> PickledResult:
    """Produce on this rank alone."""
    start = time.perf_counter()
    with levelling.counting(request):
        result = pickled(request, request.produce(request.scope()))
    claims.note_duration(request, time.perf_counter() - start)
    return result


def pickled(request: Request, value: object) -> PickledResult:
    """Callers get `value` as it comes through pickle, which is all that a warm run will get."""
    is_step = request.producer.options.identity is not None  # a host answers for its own results
    if (lighten := request.producer.options.pack) is not None:
        value = lighten(value)
    result = pack(value, request, Origin.PRODUCED, exactly=not is_step)
    annex = request.annex()
    return result._replace(payload=b"".join((result.payload, annex))) if annex else result


def share(
    request: Request,
    ranks: Collectives,
    work: Callable[[], PickledResult],
    source: int = 0,
    again: Callable[[], PickledResult] | None = None,
) -> PickledResult:
    """Run `work` on one rank, and have every rank's request accept the result.

    A stored result that does not unpickle is passed over: `again`, or else rank 0, finds another.
    """

    sent: list[Bytes] = []

    def accept(result: PickledResult) -> None:
        if result.note is not None and ranks.rank != source:
            request.learn(result.note)
        request.accept(result)

    def noted() -> PickledResult:
        result = work()
        sent.append(result.payload)
        return result if (note := request.note()) is None else result._replace(note=note)

    try:
        with phase("broadcast"):
            return levelling.from_rank(request, ranks, source, noted, accept)
    except Outdated as error:
        if sent:
            log.logger.info("ignoring a stored entry: %s", error)
            request.outdated += tuple(sent)
    return again() if again else _from_root(request, ranks)
