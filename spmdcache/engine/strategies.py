"""Who produces a missing result. See also `strict.py` and `dealing.py`.

A strategy is collective. It yields each result once all ranks hold it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from spmdcache.engine import disk
from spmdcache.engine.observers import phase
from spmdcache.engine.request import Origin, Request
from spmdcache.mpi.collectives import Collectives
from spmdcache.mpi.pickling import PickledResult, attempt, dumps, loads

Results = Iterator[tuple[Request, PickledResult]]


def on_root(request: Request, ranks: Collectives) -> Results:
    """Rank 0 loads or produces."""
    yield request, share(request, ranks, lambda: disk.load(request) or produce(request))


def together(request: Request, ranks: Collectives) -> Results:
    """For generators that communicate: unless rank 0 can load it, all ranks run them."""
    stored: list[PickledResult | None] = []

    def look() -> bool:
        stored.append(disk.load(request))
        return stored[0] is not None

    if not ranks.ask_root(look, request):
        value, error = attempt(lambda: request.produce(request.scope(together=True)))
        ranks.report(b"", request, error, together=True)
    yield request, share(request, ranks, lambda: stored[0] or pickled(request, value))


def produce(request: Request) -> PickledResult:
    """Produce on this rank alone."""
    payload = dumps(request.produce(request.scope()), request)  # the original is freed here
    return PickledResult(loads(payload, request), payload, Origin.PRODUCED)


def pickled(request: Request, value: object) -> PickledResult:
    """`value` as it comes through pickle, which is all that a warm run will get."""
    payload = dumps(value, request)
    return PickledResult(loads(payload, request), payload, Origin.PRODUCED)


def share(
    request: Request, ranks: Collectives, work: Callable[[], PickledResult], source: int = 0
) -> PickledResult:
    """Run `work` on one rank, and have every rank's request accept the result."""

    def accept(result: PickledResult) -> None:
        if result.note is not None and ranks.rank != source:
            request.learn(result.note)
        request.accept(result)

    def noted() -> PickledResult:
        result = work()
        return result if (note := request.note()) is None else result._replace(note=note)

    with phase("broadcast"):
        return ranks.from_rank(source, noted, request, accept)
