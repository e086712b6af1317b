"""What a generator draws from a host's counters on one rank, the other ranks draw too.

The counters cannot be set back on the producer instead: objects with those numbers may live on.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from spmdcache.engine.request import Request
from spmdcache.languages import counters
from spmdcache.mpi import communicators
from spmdcache.mpi.pickling import PickledResult, attempt, pack

_Work = Callable[[], PickledResult]
_Accept = Callable[[PickledResult], None]


class _Drawn(NamedTuple):
    """Travels in place of a result's note."""

    steps: counters.Counts
    note: object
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


def levelled(request: Request, work: _Work, accept: _Accept) -> tuple[_Work, _Accept]:
    """The two halves of sharing a result, with what its producer drew sent along."""
    failures: list[BaseException] = []

    def send() -> PickledResult:
        result, error = attempt(work)
        if error is not None:
            if not request.drawn:
                raise error
            failures.append(error)  # raised in `receive`, so that the others are still told
        result = result or pack(None, request)
        drawn = _Drawn(dict(request.drawn), result.note, error is not None)
        return result._replace(note=drawn) if request.drawn else result

    def receive(result: PickledResult) -> None:
        if failures:
            raise failures.pop()
        if not isinstance(drawn := result.note, _Drawn):
            return accept(result)
        try:
            return None if drawn.failed else accept(result._replace(note=drawn.note))
        finally:  # afterwards, since accepting may run the generator here too
            owed = {name: n - request.drawn.get(name, 0) for name, n in drawn.steps.items()}
            counters.advance(communicators.usable(request.comm, request), owed)

    return send, receive
