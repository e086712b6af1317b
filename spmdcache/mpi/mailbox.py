"""Messages of a few integers, from any rank."""

from __future__ import annotations

import array
from collections.abc import Callable, Iterable
from typing import Any

from spmdcache.mpi import runtime

_TAG = 2


class Mailbox:
    """`wait` is for a request, given its buffers. One rank's messages arrive in order."""

    def __init__(self, comm: Any, wait: Callable[[Any, object], None]) -> None:
        self.rank: int = comm.Get_rank()
        self.size: int = comm.Get_size()
        self._comm, self._wait = comm, wait
        self._mpi = runtime.library()
        self._status = self._mpi.Status()

    def send(self, ranks: Iterable[int], *numbers: int) -> None:
        """Returns when the message has left, which waits for no rank while MPI has room for it."""
        message = array.array("q", numbers)
        requests = [self._comm.Isend(message, rank, _TAG) for rank in ranks]
        for request in requests:
            self._wait(request, (message, requests))

    def Test(self) -> bool:
        """Whether a message has come. The name lets a mailbox be waited for as a request is."""
        # Between nodes, MPICH 5.0 on UCX can leave an `Irecv` from any source pending for ever.
        return bool(self._comm.Iprobe(self._mpi.ANY_SOURCE, _TAG, self._status))

    def receive(self) -> tuple[int, ...]:
        """The next message's sender, then its numbers."""
        self._wait(self, None)
        sender = self._status.Get_source()
        message = array.array("q", bytes(self._status.Get_count()))
        self._comm.Recv(message, sender, _TAG)
        return (sender, *message)
