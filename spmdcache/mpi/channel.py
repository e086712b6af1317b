"""Moving bytes between the ranks of one communicator, on a private duplicate of it.

`what` names the call in messages, and is turned into text only for those. A `patient` step
waits for ranks that are known to be working, so it has no deadline.

MPI uses a buffer until its operation ends, and mpi4py holds no reference to those of reductions
and `Idup`. So every wait is given its buffers, and keeps them if it is abandoned.
"""

from __future__ import annotations

import array
import contextlib
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from spmdcache.errors import CollectiveTimeoutError
from spmdcache.mpi import dealing, runtime, serialized, waits
from spmdcache.mpi.pickling import Bytes
from spmdcache.mpi.signals import Shield

# MPI counts are 32-bit in most libraries.
CHUNK = 1 << 30

_HEADER = struct.Struct("<qqq")  # the lengths of the data and of the note, and the tag
_INVERT = bytes(range(255, -1, -1))
_DATA_TAG = 0
_JOINED = 16 << 20


class Channel:
    """For two or more ranks. Making one is collective."""

    def __init__(self, comm: Any, where: str) -> None:
        self.rank: int = comm.Get_rank()
        self.size: int = comm.Get_size()
        self.timeout = 0.0
        self.comm: Any = None
        self.shield: Shield | None = None  # of the call that has its turn
        self.arriving = False  # whether the ranks waited for may not know of the call
        self._any_thread = runtime.allows_threads()
        self._admitted: Shield | None = None  # of a call whose thread is alone in using MPI
        self._where = where
        self._mpi = runtime.library()
        self._steps = 0
        self._stuck: Any = None  # an abandoned request, whose buffers MPI may still write to

    def connect(self, comm: Any, what: object) -> None:
        self.check(what)
        if self.comm is None:
            private, request = comm.Idup()
            self._wait(request, private, what)
            self.comm = private

    def check(self, what: object) -> None:
        if not (self._any_thread or runtime.may_call()):
            is_admitted = self.shield is not None and self.shield is self._admitted
            if not (is_admitted or serialized.is_only_caller()):
                raise runtime.refuse_thread(what)
            self._admitted = self.shield
        if self._stuck is not None:
            raise CollectiveTimeoutError(
                f"{what}: an earlier call on {self._where} never ended, and MPI cannot cancel it."
                " Fix that error first; this job will abort at exit"
            )

    def close(self) -> None:
        if self.comm is not None and self._stuck is None:
            while message := self.comm.improbe():  # a roll call that the late rank cut short
                message.recv()
            self.comm.Free()

    def unanimous(self, claim: bytes, what: object, *, veto: bool, patient: bool) -> bool:
        """Whether all ranks make this claim, and none vetoes. Every rank gets one answer.

        A bit on which two ranks differ is zero in the AND of both the claims and their
        inverses, and so differs from every rank's own ballot.
        """
        ballot = bytes(2 * len(claim)) if veto else claim + claim.translate(_INVERT)
        result = bytearray(len(ballot))
        request = self.comm.Iallreduce(ballot, result, self._mpi.BAND)
        self._wait(request, (ballot, result), what, patient)
        return result == ballot and not veto

    def claims(self, claim: bytes, what: object) -> list[bytes]:
        """Every rank's claim. It grows with the job, so it is for when ranks disagree."""
        width = len(claim)
        result = bytearray(width * self.size)
        self._wait(self.comm.Iallgather(claim, result), (claim, result), what)
        return [bytes(result[at : at + width]) for at in range(0, len(result), width)]

    def barrier(self, what: object) -> None:
        self._wait(self.comm.Ibarrier(), None, what)

    def maximum(self, numbers: Sequence[float], what: object, *, patient: bool) -> list[float]:
        result = array.array("d", numbers)
        request = self.comm.Iallreduce(self._mpi.IN_PLACE, result, self._mpi.MAX)
        self._wait(request, result, what, patient)
        return result.tolist()

    def broadcast(
        self, source: int, what: object, data: Bytes, tag: int = 0, note: Bytes = b""
    ) -> tuple[Bytes, int, Bytes]:
        """Rank `source`'s data, tag and note. The others wait patiently for them."""
        header = bytearray(_HEADER.pack(len(data), len(note), tag))
        self._wait(self.comm.Ibcast(header, source), header, what, patient=True)
        length, noted, tag = _HEADER.unpack(header)
        try:
            if noted and length < _JOINED:  # a copy costs less than a second collective
                both = b"".join((data, note)) if self.rank == source else bytearray(length + noted)
                self.comm.Bcast(both, source)
                return memoryview(both)[:length], tag, both[length:]
            if self.rank != source:
                data, note = bytearray(length), bytearray(noted)
            is_whole = not noted and 0 < length <= CHUNK
            for chunk in (data,) if is_whole else (*_chunks(data), *_chunks(note)):
                self.comm.Bcast(chunk, source)
        except BaseException as error:  # as in `_fatal`, which is too slow for a disk hit
            self._abandon(error)
            raise
        return data, tag, note

    def deliver(self, source: int, data: Bytes, what: object) -> Bytes:
        """Move rank `source`'s data to rank 0. Other ranks take no part."""
        if source == 0 or self.rank not in (0, source):
            return data
        header = bytearray(_HEADER.pack(len(data), 0, 0))
        move, peer = (self.comm.Isend, 0) if self.rank else (self.comm.Irecv, source)
        self._finish(move(header, peer, _DATA_TAG), header, what, patient=True)
        block = self.comm.Send if self.rank else self.comm.Recv
        with self._fatal():
            if self.rank == 0:
                data = bytearray(_HEADER.unpack(header)[0])
            for chunk in _chunks(data):
                block(chunk, peer, _DATA_TAG)
        return data

    def deal(
        self, items: Sequence[int], what: object
    ) -> contextlib.AbstractContextManager[Iterator[int]]:
        """Deal out `items`: a rank takes the next one when it is free."""

        def wait(request: Any, buffers: object) -> None:
            self._finish(request, buffers, what, patient=True)

        def everywhere(true: bool) -> bool:
            return self.unanimous(b"w", what, veto=not true, patient=False)

        return dealing.deal(dealing.Link(self.comm, wait, everywhere, self._fatal), items)

    def _wait(self, request: Any, buffers: object, what: object, patient: bool = False) -> None:
        self._steps += 1
        self._finish(request, buffers, what, patient)

    def _finish(self, request: Any, buffers: object, what: object, patient: bool) -> None:
        try:
            if not (request.Test() or waits.spin(request)):
                waits.sleep_until_done(request, self._ticker(what, patient), self)
        except BaseException:
            self._abandon((request, buffers))
            raise
        finally:
            self.arriving = False

    def _ticker(self, what: object, patient: bool) -> Callable[[float], None]:
        watch, shield = self._watch(what, patient), self.shield

        def tick(waited: float) -> None:
            watch.tick(waited)
            if shield is not None:
                shield.tick(waited, self.timeout, what, arriving=self.arriving)

        return tick

    def _watch(self, what: object, patient: bool) -> waits.Watch | waits.Deadline:
        if patient:
            return waits.Watch(what, speaks=self.rank <= 1)
        place = (self.comm, self.rank, self.size, self._steps)
        return waits.Deadline(what, self._where, self.timeout, *place)

    @contextlib.contextmanager
    def _fatal(self) -> Iterator[None]:
        """Half-way through a transfer there is no telling the others, say of a MemoryError."""
        try:
            yield
        except BaseException as error:
            self._abandon(error)
            raise

    def _abandon(self, cause: object) -> None:
        self._stuck = cause
        _abandoned.append(cause)
        runtime.abort_at_exit()


_abandoned: list[object] = []


def _chunks(data: Bytes) -> Iterator[memoryview]:
    view = memoryview(data)
    return (view[at : at + CHUNK] for at in range(0, len(view), CHUNK))
