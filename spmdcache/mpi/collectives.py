"""The ranks of one communicator: agreeing, and giving all of them one outcome."""

from __future__ import annotations

import contextlib
import enum
import math
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeVar

from spmdcache.errors import CollectiveTimeoutError, GenerationError, KeyMismatchError
from spmdcache.mpi import communicators, leftovers, signals
from spmdcache.mpi.channel import Channel
from spmdcache.mpi.failures import Failure
from spmdcache.mpi.pickling import (
    UNREAD,
    Bytes,
    PickledResult,
    attempt,
    dumps,
    is_plain,
    pack,
    unpickled,
)
from spmdcache.ranks import named
from spmdcache.settings import LEAST_STRICT_FIRST, Settings

T = TypeVar("T")

Factions = list[list[int]]  # the ranks, in groups that agree
Claims = dict[bytes, list[int]]  # the ranks that make each claim

_CLAIM_BYTES = 40
_NOTHING_FOLLOWS = -1
_SIGNAL = b"s"  # the claim of a failure that goes before others: a handler's exception
_VOTE_AGAIN = b"v".ljust(_CLAIM_BYTES)


class Outdated(Exception):
    """A stored result no longer unpickles, as when its class has been removed."""


class _Step(bytes, enum.Enum):
    ARRIVE = b"a"
    REPORT = b"r"


def _ballot(step: _Step, claim: bytes, failed: bool = False) -> bytes:
    return (step + (b"!" if failed else b" ") + claim).ljust(_CLAIM_BYTES)


class _Shielded:
    __slots__ = ("_channel", "_outer", "_shield")

    def __init__(self, channel: Channel, shield: signals.Shield) -> None:
        self._channel, self._shield = channel, shield

    def __enter__(self) -> None:
        self._outer, self._channel.shield = self._channel.shield, self._shield
        leftovers.enter()

    def __exit__(self, kind: object, raised: object, trace: object) -> None:
        self._channel.shield = self._outer
        leftovers.leave()
        self._shield.close(raised)


class Collectives:
    """Every method that takes `what` is collective, and ends the same way on every rank."""

    def __init__(self, comm: Any) -> None:
        """`comm` is an mpi4py communicator, or None for this process alone, without MPI."""
        self.rank: int = comm.Get_rank() if comm else 0
        self.size: int = comm.Get_size() if comm else 1
        self.description = communicators.describe(comm) if comm else "this rank"
        self.channel = Channel(comm, self.description) if self.size > 1 else None
        self.cut_off: str | None = None  # where this process is, if it stands in for several ranks
        self._children: list[Any] = []

    def go_alone(self, where: str) -> None:
        """From now on be one rank, and make no call to MPI."""
        self.rank, self.size, self.channel, self.cut_off = 0, 1, None, where
        self._children.clear()

    def in_world(self, ranks: Sequence[int]) -> list[int]:
        return communicators.in_world(self.channel.comm, ranks) if self.channel else list(ranks)

    def named(self, ranks: Sequence[int]) -> str:
        """`rank 1`; or `world rank 3`, where this communicator numbers its ranks otherwise."""
        everyone = [*range(self.size)]
        return "world " * (self.in_world(everyone) != everyone) + named(self.in_world(ranks))

    def shielded(self, depth: int = 1) -> contextlib.AbstractContextManager[None]:
        """A block of the function at `depth` in which, once ranks meet, a signal fails them all."""
        if self.channel is None:
            return contextlib.nullcontext()
        return _Shielded(self.channel, signals.Shield(sys._getframe(depth)))

    def open(
        self, comm: Any, read: Callable[[], Settings], seconds: float | None, what: object
    ) -> Settings:
        """Connect the ranks and agree on settings: the strictest of some, rank 0's otherwise.

        Until then a rank waits for `seconds`, or else for as long as its own settings say.
        """
        own, error = attempt(read)
        if self.channel is not None:
            self.channel.timeout = (own or Settings()).timeout if seconds is None else seconds
            self._set_out(self.channel, what)
            self.channel.connect(comm, what)
        self.arrive(b"open", what, error)
        assert own is not None
        if self.channel is None:
            return own
        mine = [
            *map(LEAST_STRICT_FIRST.index, (own.strict, own.frozen)),
            -(own.timeout or math.inf),
        ]
        strict, frozen, timeout = self.channel.maximum(mine, what, patient=False)
        return self.ask_root(lambda: own, what)._replace(
            strict=LEAST_STRICT_FIRST[int(strict)],
            frozen=LEAST_STRICT_FIRST[int(frozen)],
            timeout=0.0 if math.isinf(timeout) else -timeout,
        )

    def close(self) -> None:
        for child in self._children:
            child.Free()
        if self.channel is not None:
            self.channel.close()

    def arrive(self, claim: bytes, what: object, error: BaseException | None = None) -> Claims:
        """Meet the other ranks, by the deadline. Returns the claims, padded, if they differ.

        If any rank brings an `error`, all ranks raise the first such.
        """
        if self.channel is not None:
            self._set_out(self.channel, what)
        return self._poll(_Step.ARRIVE, claim, error, what, patient=False)

    @staticmethod
    def _set_out(channel: Channel, what: object) -> None:
        channel.check(what)
        if channel.shield is not None:
            channel.shield.arm()
            channel.arriving = True

    def agree_at_once(self, claim: bytes, what: object) -> bool:
        """`arrive`, for a rank that expects agreement. If there is none, it must call `arrive`.

        It asks the other ranks, which may be in either method, to vote again.
        """
        channel = self.channel
        if channel is None:
            return True
        channel.check(what)
        if channel.unanimous(_ballot(_Step.ARRIVE, claim), what, veto=False, patient=False):
            return True
        channel.claims(_VOTE_AGAIN, what)
        return False

    def confirm(self, what: object) -> None:
        """Make sure, before waiting without a deadline, that no rank has already given up.

        A late rank can complete a step that the others have abandoned, but not a second one.
        """
        if self.channel is not None:
            self.channel.barrier(what)

    def report(
        self, claim: bytes, what: object, error: BaseException | None, *, together: bool = False
    ) -> Factions:
        """As `arrive`, after work that may take any time.

        If the work was done `together`, a rank that failed may have left the others stuck in
        a collective of the work's own, so that rank waits only until the deadline.
        """
        try:
            patient = not (together and error)
            return list(self._poll(_Step.REPORT, claim, error, what, patient=patient).values())
        except CollectiveTimeoutError as timeout:
            if together and timeout is not error:
                timeout.__cause__ = error
            raise

    def differ(self, claim: bytes, what: object) -> bool:
        """Whether any two ranks' claims differ, without the cost of learning whose."""
        ballot = claim.ljust(_CLAIM_BYTES)
        channel = self.channel
        return channel is not None and not channel.unanimous(ballot, what, veto=False, patient=True)

    def everywhere(self, work: Callable[[], T], what: object) -> T:
        """Run `work` on each rank. An exception on any is raised on all."""
        result, error = attempt(lambda: signals.interruptible(work))
        self.report(b"", what, error)
        return result  # type: ignore[return-value]

    def ask_root(self, work: Callable[[], T], what: object) -> T:
        """What `work` returns on rank 0, on all ranks."""
        value: T = self.from_rank(0, lambda: pack(work(), what), what).value
        return value

    def from_rank(
        self,
        source: int,
        work: Callable[[], PickledResult],
        what: object,
        accept: Callable[[PickledResult], None] = lambda result: None,
        stored_tag: int | None = None,
    ) -> PickledResult:
        """Run `work` on rank `source`. Then every rank unpickles its result, and runs `accept`.

        If a result with the `stored_tag` does not unpickle on some rank, all raise `Outdated`.
        """
        if self.channel is None:
            sent, error = work(), None
        else:
            self.channel.check(what)
            sent, error = self._send(source, work, what)

        def receive() -> PickledResult:
            accept(received := unpickled(sent, what))
            return received

        follows = sent.tag != _NOTHING_FOLLOWS
        result, error = attempt(receive) if follows else (None, error)
        try:
            self.report(b"", what, error, together=follows)
        except GenerationError as failure:
            if sent.tag == stored_tag:
                raise Outdated(failure) from None
            raise
        assert result is not None
        return result

    def _send(
        self, source: int, work: Callable[[], PickledResult], what: object
    ) -> tuple[PickledResult, BaseException | None]:
        assert self.channel is not None
        result, error = attempt(work) if self.rank == source else (None, None)
        payload, tag = (result.payload, result.tag) if result else (b"", _NOTHING_FOLLOWS)
        note: Bytes = pickle.dumps(result.note) if result and result.note is not None else b""
        payload, tag, note = self.channel.broadcast(source, what, payload, tag, note)
        noted = pickle.loads(note) if note and not result else None
        return result or PickledResult(UNREAD, payload, tag, noted), error

    def from_each(self, factions: Factions, work: Callable[[], T], what: object) -> list[T]:
        """What `work` gives on the first rank of each faction, on all ranks."""
        sources = (ranks[0] for ranks in factions)
        return [self.from_rank(rank, lambda: pack(work(), what), what).value for rank in sources]

    def to_root(self, factions: Factions, work: Callable[[], object], what: object) -> list[Any]:
        """As `from_each`, but only rank 0 keeps the values. Plain data goes to it alone."""
        sources = [ranks[0] for ranks in factions]
        own = self.everywhere(lambda: dumps(work(), what) if self.rank in sources else b"", what)
        has_objects = self.maximum([bool(own) and not is_plain(own)], what)[0]

        def fetch(source: int) -> Any:
            if has_objects or self.channel is None:  # unpickling them may take all ranks
                value = self.from_rank(source, lambda: PickledResult(UNREAD, own), what).value
                return None if self.rank else value
            data = self.channel.deliver(source, own, what)
            return None if self.rank else pickle.loads(data)

        return [fetch(source) for source in sources]

    def gather(self, data: bytes, what: object) -> list[Bytes]:
        """On rank 0, the data of the ranks that have any. They may take any time to come."""
        assert self.channel is not None
        mine = [bool(data) and rank == self.rank for rank in range(self.size)]
        sources = [rank for rank, has in enumerate(self.maximum(mine, what)) if has]
        gathered = [self.channel.deliver(source, data, what) for source in sources]
        return [] if self.rank else gathered

    def broadcast(self, data: bytes, what: object) -> Bytes:
        """Rank 0's data, with no vote afterwards."""
        assert self.channel is not None
        return self.channel.broadcast(0, what, data)[0]

    def maximum(self, numbers: Sequence[float], what: object) -> list[float]:
        if self.channel is None:
            return list(numbers)
        return self.channel.maximum(numbers, what, patient=True)

    def deal(
        self, items: Sequence[int], what: object
    ) -> contextlib.AbstractContextManager[Iterator[int]]:
        """Each item goes to one rank, the next to whichever is free."""
        if self.channel is None:
            return contextlib.nullcontext(iter(items))
        return self.channel.deal(items, what)

    def split(self, factions: Factions) -> Any:
        """A communicator of this rank's faction, which is freed with this one."""
        assert self.channel is not None
        colour = next(index for index, ranks in enumerate(factions) if self.rank in ranks)
        self._children.append(self.channel.comm.Split(colour, self.rank))
        return self._children[-1]

    def _poll(
        self, step: _Step, claim: bytes, error: BaseException | None, what: object, *, patient: bool
    ) -> Claims:
        if self.channel is None:
            if error is not None:
                raise error
            return {}
        self.channel.check(what)
        held = self.channel.shield.take() if self.channel.shield else None
        error = error if held is None else held
        failed = error is not None
        ballot = _ballot(step, (b"" if held is None else _SIGNAL) if failed else claim, failed)
        while not self.channel.unanimous(ballot, what, veto=failed, patient=patient):
            ballots = self.channel.claims(ballot, what)
            if _VOTE_AGAIN in ballots:
                continue
            reporting = [rank for rank, cast in enumerate(ballots) if cast[:1] == _Step.REPORT]
            if step is _Step.ARRIVE or len(reporting) == self.size:
                return self._count(ballots, reporting if step is _Step.ARRIVE else [], error, what)
            # The others are still inside a generate="all" generator, at a call of their own.
            # They get an error there, and come here next.
            with contextlib.suppress(BaseException):
                self._count(ballots, reporting, error, what)
        return {}

    def _count(
        self, ballots: list[bytes], gone: list[int], error: BaseException | None, what: object
    ) -> Claims:
        if failed := [rank for rank, ballot in enumerate(ballots) if ballot[1:2] == b"!"]:
            signalled = [rank for rank in failed if ballots[rank][2:3] == _SIGNAL]
            self._raise_from(signalled or failed, error, what)
        if gone:
            raise KeyMismatchError(f"{what}: {named(gone)} left the generator without this call")
        claims: Claims = {}
        for rank, ballot in enumerate(ballots):
            claims.setdefault(ballot[2:], []).append(rank)
        return claims

    def _raise_from(self, failed: list[int], error: BaseException | None, what: object) -> NoReturn:
        assert self.channel is not None
        source = failed[0]
        own = pickle.dumps(Failure.of(error)) if error is not None and self.rank == source else b""
        failure: Failure = pickle.loads(self.channel.broadcast(source, what, own)[0])
        copy = failure.rebuild()
        origin = f"raised on {named(failed)} of {self.description}"
        if not self.channel.unanimous(b"e", what, veto=copy is None, patient=True):
            raise GenerationError(
                f"{what}: {failure.summary} was {origin}, and does not pickle\n{failure.trace}"
            ) from error
        raised = error if self.rank == source else copy
        assert raised is not None
        leftovers.note(raised)
        trace = f"; rank {source}'s traceback:\n{failure.trace}" if failure.trace else ""
        with contextlib.suppress(Exception):  # its class may forbid new attributes
            raised.add_note(f"  {origin}{trace if self.rank != source else ''}")
        raise raised
