"""Dealing out tasks: the next one goes to whichever rank is free, while others are at work.

Between nodes MPI answers nothing for a process that is outside it, not even a one-sided call.
Neither a thread nor a signal handler can be relied on to go in for it: the thread level may forbid
that, and a generator may hold the GIL. So no way of dealing asks anything of a rank that works.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import io
import itertools
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from spmdcache.mpi import runtime
from spmdcache.mpi.bidding import Bidding
from spmdcache.mpi.mailbox import Mailbox

# Bids go from every rank to every other. A larger job can better spare one rank to deal.
MOST_BIDDERS = 16

_COUNT = struct.Struct("q")
_MEMORY_FOLDER = "/dev/shm"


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
    if (file := _shared_file(link)) is not None:
        way = _SharedCounter(file, rank)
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


def _shared_file(link: Link) -> io.FileIO | None:
    """A file in memory that all the ranks have open, holding their number, or None.

    An MPI window would do, but for the first one Open MPI starts UCX, which may print errors.
    """
    rank, size, file = link.comm.Get_rank(), link.comm.Get_size(), None
    node = link.comm.Split_type(runtime.library().COMM_TYPE_SHARED)
    on_one_node = node.Get_size() == size
    node.Free()
    if not on_one_node:
        return None
    name = bytearray(os.urandom(16))
    link.wait(link.comm.Ibcast(name, 0), name)
    path = os.path.join(_MEMORY_FOLDER, f"spmdcache-{name.hex()}")
    try:
        with contextlib.suppress(OSError):
            if rank == 0:
                with open(path, "xb", opener=functools.partial(os.open, mode=0o600)) as new:
                    new.write(_COUNT.pack(size))
        link.wait(link.comm.Ibarrier(), None)
        with contextlib.suppress(OSError):
            if _may_share_memory() and os.path.getsize(path) == _COUNT.size:
                file = io.FileIO(path, "r+")
        if link.everywhere(file is not None):
            return file
    finally:
        with contextlib.suppress(OSError):
            os.unlink(path)
    if file is not None:
        file.close()
    return None


def _may_share_memory() -> bool:
    """False where Open MPI is told to keep its own windows out of shared memory."""
    components = os.environ.get("OMPI_MCA_osc", "")  # noqa: SIM112
    return not (components.startswith("^") and "sm" in components[1:].split(","))


class _SharedCounter:
    """On one node, a rank adds to the counter by itself. Its first task is its own number."""

    def __init__(self, file: io.FileIO, rank: int) -> None:
        self._file, self._first = file, [rank]

    def draw(self) -> int:
        if self._first:
            return self._first.pop()
        fcntl.lockf(self._file, fcntl.LOCK_EX)
        try:
            task: int = _COUNT.unpack(os.pread(self._file.fileno(), _COUNT.size, 0))[0]
            os.pwrite(self._file.fileno(), _COUNT.pack(task + 1), 0)
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)
        return task

    def finish(self) -> None:
        self._file.close()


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
