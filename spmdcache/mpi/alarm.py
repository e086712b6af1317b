"""A rank's word to all others that it has failed, which reaches them while they wait."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from spmdcache.mpi import runtime
from spmdcache.mpi.channel import Channel


class Alarm:
    """For the whole job. Making one is collective."""

    def __init__(self) -> None:
        self._mpi = runtime.running()
        self._comm = self._mpi.COMM_WORLD.Dup()
        self._sending: list[Any] = []

    def sound(self) -> None:
        ranks = range(self._comm.Get_size())
        self._sending += [self._comm.Isend(b"", rank) for rank in ranks]

    def sounded_in(self, channel: Channel) -> list[int]:
        """The world ranks that have sounded it, and that `channel` may be waiting for."""
        ranks = [rank for rank in range(self._comm.Get_size()) if self._comm.Iprobe(rank)]
        if not ranks or channel.comm is None:  # it does not know its members yet
            return ranks
        world, members = self._comm.Get_group(), channel.comm.Get_group()
        places = world.Translate_ranks(ranks, members)
        world.Free()
        members.Free()
        return [r for r, place in zip(ranks, places, strict=True) if place != self._mpi.UNDEFINED]

    def reset(self, sounded_by: Iterable[int]) -> None:
        """Collective, once all ranks know who has sounded it."""
        for rank in sounded_by:
            self._comm.Recv(bytearray(), rank)
        self._mpi.Request.Waitall(self._sending)
        self._sending.clear()
