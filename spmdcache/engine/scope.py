"""What a running generator allows the cached calls and the collectives inside it to do."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from spmdcache import locks
from spmdcache.engine import log, threads, watchdog
from spmdcache.engine.site import call_site
from spmdcache.errors import KeyMismatchError, SPMDError
from spmdcache.keys.parts import text_part
from spmdcache.mpi import interception, runtime, signals
from spmdcache.mpi.collectives import Collectives
from spmdcache.settings import Settings
from spmdcache.store import claims

if TYPE_CHECKING:
    from spmdcache.engine.memory import Memory
    from spmdcache.engine.outbox import Outbox

T = TypeVar("T")


class Scope:
    """Other ranks may not be in the generator, so calls inside it are served locally.

    `name`, `ranks`: of the outermost call. `disk`: this is the rank that may use the store.
    `fresh`: the output is about to be compared, so nothing is read from the store, and what is to
    be written waits in `pending`. `collective`: all ranks are here, in a `generate="all"`
    generator. `host`: it is a host's step, whose many calls are not looked at.
    """

    def __init__(
        self,
        settings: Settings,
        name: str,
        ranks: Collectives,
        *,
        disk: bool,
        fresh: bool = False,
        collective: bool = False,
        host: bool = False,
    ) -> None:
        self.settings, self.name, self.ranks = settings, name, ranks
        self.disk, self.fresh, self.collective, self.host = disk, fresh, collective, host
        self.memory: Memory | None = None  # of the calls inside, made when there is one
        self.pending: list[Callable[[], None]] = []
        self.outbox: Outbox | None = None  # for their results, if the generator was dealt
        self.outermost = self
        self.thread: int | None = None  # that runs the outermost generator, while it does
        self._refusals: list[SPMDError] = []
        self._meeting = locks.new()  # the generator's threads share one channel

    def local(self) -> Scope:
        """The same scope, for a generator that the other ranks may not be running."""
        inner = Scope(self.settings, self.name, self.ranks, disk=self.disk, fresh=self.fresh)
        inner.memory, inner.pending, inner.outermost = self.memory, self.pending, self.outermost
        return inner

    def run(self, work: Callable[[], T], confined_to: Iterable[str] | None = None) -> T:
        """`confined_to`: the work computes with its arguments, by no methods but these."""
        refusals = self.outermost._refusals
        earlier, stack = len(refusals), contextlib.ExitStack()
        try:
            if self.outermost is self:
                self._watch(stack, confined_to is None or interception.names_one(confined_to))
            result: T = threads.within(self, signals.interruptible, work)
            if len(refusals) == earlier:
                return result
        except Exception:
            if len(refusals) == earlier:
                raise
        finally:
            stack.close()
        # Also if the generator swallowed it: it has gone on without what the collective gives.
        raise refusals[earlier]

    def _watch(self, stack: contextlib.ExitStack, may_communicate: bool) -> None:
        ranks = self.ranks
        self.thread = threading.get_ident()
        stack.callback(self._end)
        if ranks.size > 1:
            if running.setdefault(ranks, self) is self:
                stack.callback(running.pop, ranks, None)
            if ranks.rank == 0 or not (self.fresh or self.collective):
                stack.enter_context(watchdog.watching(self.name, ranks.rank))
        if not may_communicate:
            return
        stack.enter_context(threads.inheriting())
        if ranks.size > 1 or (runtime.is_worker() and runtime.is_started()):
            stack.enter_context(interception.wrapping())
            if not (self.host or self.collective):
                stack.enter_context(interception.monitoring())
        elif claims.any_held() and runtime.is_started() and runtime.world()[1] > 1:
            stack.enter_context(interception.wrapping())

    def _end(self) -> None:
        with self._meeting:
            self.thread = None

    def before_collective(self, name: str, subject: Any) -> None:
        """Raise if a collective over `subject` needs a rank that will not come to it."""
        outermost, channel = self.outermost, self.ranks.channel
        if runtime.is_worker():
            if interception.size_of(subject) > 1:
                self._refuse(name, f"{runtime.WORKER}, where MPI cannot be used")
            return
        if claims.any_held():
            own = interception.overlap(subject, channel.comm) if channel else 1
            if interception.size_of(subject) > own:  # another group, which must not wait for this
                for request in claims.purposes():
                    claims.release(request)
        if self.collective or channel is None or outermost.thread is None:
            return
        needed = interception.overlap(subject, channel.comm)
        if needed <= 1 or signals.is_handling():
            return
        if not (outermost.fresh or outermost.collective):
            self._refuse(name, f"which runs on one rank of {self.ranks.description}")
        # All ranks are here, this time. It works, provided that they all make the call.
        if self.ranks.rank == 0 and (site := call_site()) not in _warned:
            _warned.add(site)
            log.logger.warning("%s", self._about(name, "which all ranks run only this time"))
        if needed == self.ranks.size:
            if not runtime.may_call():
                self._refuse(name, "from a thread that MPI's thread level does not allow")
            try:
                threads.within(None, outermost._meet, name)
            except KeyMismatchError:
                self._refuse(name, "but not on all ranks")

    def _meet(self, name: str) -> None:
        from spmdcache.engine.agreement import check_same

        what = f"{name} at {call_site()}"
        with self._meeting, self.ranks.shielded():
            if self.thread is not None:
                check_same(self.ranks, b"collective", lambda: {"function": text_part(name)}, what)

    def _refuse(self, name: str, why: str) -> None:
        self.outermost._refusals.append(error := SPMDError(self._about(name, why)))
        raise error

    def _about(self, name: str, why: str) -> str:
        return (
            f"the collective {name} is called at {call_site()}, inside {self.name}, {why}\n"
            '  pass generate="all" to the cached function that makes it, and to any that calls '
            "that; or make it before the call, and pass in its result"
        )


def _before_collective(name: str, subject: Any) -> None:
    if (scope := current()) is not None:
        scope.before_collective(name, subject)


current: Callable[[], Scope | None] = threads.variable.get

running: dict[Collectives, Scope] = {}  # the generators that other ranks are waiting for
_warned: set[str] = set()

interception.listeners.append(_before_collective)
os.register_at_fork(after_in_child=running.clear)
