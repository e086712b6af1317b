"""What a generator draws from a host's counters on one rank, the other ranks draw too.

The counters cannot be set back on the producer instead: objects with those numbers may live on.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from spmdcache.engine.request import Origin, Request
from spmdcache.languages import counters
from spmdcache.mpi import communicators
from spmdcache.mpi.collectives import Collectives
from spmdcache.mpi.pickling import PickledResult, attempt, pack

_Work = Callable[[], PickledResult]
_Accept = Callable[[PickledResult], None]


class _Drawn(NamedTuple):
    """Travels in place of a result's note."""

    steps: counters.Counts
    note: object  # the result's, or the aftermath of a failure
    failed: bool


@contextlib.contextmanager
def counting(request: Request) -> Iterator[None]:
    """Set `request.drawn` to what the block draws, also if it fails."""
    if request.size == 1 or not hasattr(request, "comm"):
        yield
        return
    comm = communicators.usable(request.comm, request)
    before = counters.read(comm)
    try:
        yield
    finally:
        moved = {name: now - before.get(name, 0) for name, now in counters.read(comm).items()}
        request.drawn = {name: steps for name, steps in moved.items() if steps > 0}


def from_rank(
    request: Request, ranks: Collectives, source: int, work: _Work, accept: _Accept
) -> PickledResult:
    """Share a result or a failure, with what its producer drew and changed sent along."""
    failures: list[BaseException] = []

    def send() -> PickledResult:
        result, error = attempt(work)
        if result is not None:
            drawn = _Drawn(dict(request.drawn), result.note, failed=False)
            return result._replace(note=drawn) if request.drawn else result
        assert error is not None
        aftermath = request.aftermath()
        if aftermath is None and not request.drawn:
            raise error
        failures.append(error)
        return pack(None, request)._replace(note=_Drawn(dict(request.drawn), aftermath, True))

    def receive(result: PickledResult) -> None:
        if not isinstance(drawn := result.note, _Drawn):
            return accept(result)
        try:
            if not drawn.failed:
                accept(result._replace(note=drawn.note))
            elif drawn.note is not None:
                request.catch_up(drawn.note)
        finally:  # afterwards, since the generator may have run here too
            if drawn.steps:
                owed = {name: n - request.drawn.get(name, 0) for name, n in drawn.steps.items()}
                counters.advance(communicators.usable(request.comm, request), owed)

    result = ranks.from_rank(source, send, request, receive, Origin.DISK)
    if isinstance(result.note, _Drawn) and result.note.failed:
        # A vote of its own: in the last one, a failed rank would wait only until the deadline.
        ranks.report(b"", request, failures.pop() if failures else None)
    return result
