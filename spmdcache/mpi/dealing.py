"""Dealing out tasks: the next one goes to whichever rank is free, while others are at work.

Between nodes MPI answers nothing for a process that is outside it, not even a one-sided call.
Neither a thread nor a signal handler can be relied on to go in for it: the thread level may forbid
that, and a generator may hold the GIL. So no way of dealing asks anything of a rank that works.
"""

from __future__ import annotations

import array
import contextlib
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from spmdcache.mpi import runtime
from spmdcache.mpi.bidding import Bidding
from spmdcache.mpi.mailbox import Mailbox

# Bids go from every rank to every other. A larger job can better spare one rank to deal.
MOST_BIDDERS = 16

_ONE = array.array("q", [1])


class Link(NamedTuple):
    """What dealing needs of a channel."""

    comm: Any
    wait: Callable[[Any, object], None]  # for a request, given its buffers, with no deadline
    everywhere: Callable[[bool], bool]  # whether this is true on all ranks
    fatal: Callable[[], contextlib.AbstractContextManager[None]]  # no way back from an error in it


class _Way(Protocol):
    def draw(self) -> int:
        """The number of this rank's next task. One past the last, or more, means that none is."""

    def finish(self) -> None:
        """Collective, also for a rank that stopped drawing early."""


@contextlib.contextmanager
def deal(link: Link, items: Sequence[int]) -> Iterator[Iterator[int]]:
    """This rank's share of `items`, drawn one at a time."""
    rank, size, count = link.comm.Get_rank(), link.comm.Get_size(), len(items)
    if count <= size:
        yield iter(items[rank::size])
        return
    way: _Way
    if (window := _shared_window(link)) is not None:
        way = _SharedCounter(link, window)
    elif size <= MOST_BIDDERS:
        way = Bidding(Mailbox(link.comm, link.wait), count)
    else:
        way = _Dealer(Mailbox(link.comm, link.wait), count)

    def share() -> Iterator[int]:
        while True:
            with link.fatal():
                task = way.draw()
            if task >= count:
                return
            yield items[task]

    yield share()
    with link.fatal():
        way.finish()


def _shared_window(link: Link) -> Any:
    """A window in memory that all the ranks share, holding their number, or None."""
    mpi, size, window = runtime.library(), link.comm.Get_size(), None
    node = link.comm.Split_type(mpi.COMM_TYPE_SHARED)
    on_one_node = node.Get_size() == size
    node.Free()
    if not on_one_node:
        return None
    with contextlib.suppress(mpi.Exception):  # a library without one-sided support
        window = mpi.Win.Allocate_shared(8, 8, comm=link.comm)
        window.tomemory()[:8] = struct.pack("q", size)
    return window if link.everywhere(window is not None) else None


class _SharedCounter:
    """On one node, a rank adds to the counter by itself."""

    def __init__(self, link: Link, window: Any) -> None:
        self._link, self._window = link, window
        self._ticket = array.array("q", [-1])
        window.Lock_all(runtime.library().MODE_NOCHECK)

    def draw(self) -> int:
        if self._ticket[0] < 0:
            self._ticket[0] = self._link.comm.Get_rank()
        else:
            self._window.Fetch_and_op(_ONE, self._ticket, 0)
            self._window.Flush(0)
        return self._ticket[0]

    def finish(self) -> None:
        self._window.Unlock_all()
        self._link.wait(self._link.comm.Ibarrier(), None)  # Free would spin while others work
        self._window.Free()


class _Dealer:
    """Rank 0 takes no task, and answers the others until each has said that it has finished."""

    def __init__(self, mail: Mailbox, count: int) -> None:
        self._mail, self._count = mail, count

    def draw(self) -> int:
        if self._mail.rank == 0:
            return self._count
        self._mail.send([0], True)
        return self._mail.receive()[1]

    def finish(self) -> None:
        if self._mail.rank != 0:
            self._mail.send([0], False)
            return
        tasks, working = itertools.count(), self._mail.size - 1
        while working:
            rank, is_free = self._mail.receive()
            if is_free:
                self._mail.send([rank], next(tasks))
            else:
                working -= 1
