"""What spmdcache keeps for each communicator."""

from __future__ import annotations

import atexit
import contextlib
import math
import threading
import weakref
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from spmdcache import settings
from spmdcache.engine import log, scope
from spmdcache.engine.memory import Memory
from spmdcache.engine.request import all_counts
from spmdcache.errors import CollectiveTimeoutError
from spmdcache.mpi import communicators, waits
from spmdcache.mpi.collectives import Collectives
from spmdcache.settings import Settings


class Turn:
    """Lets one thread at a time make collective calls."""

    def __init__(self) -> None:
        self.lock = threading.RLock()


class Context:
    """Where calls are served: the ranks, their settings and their memory tier."""

    outer: scope.Scope | None = None

    def __init__(self, comm: Any) -> None:
        self.ranks = Collectives(comm)
        self.memory = Memory()
        self.memo: dict[Hashable, Any] = {}
        self.settings = Settings()
        self._agreed: Settings | None = None
        self._overrides: Mapping[str, Any] | None = None
        self._turn = Turn()
        self.lock = self._turn.lock
        self._turns_by_key: weakref.WeakValueDictionary[Hashable, Turn]
        self._turns_by_key = weakref.WeakValueDictionary()

    def refresh(self, comm: Any, what: object) -> None:
        """Agree on the variables at the first call, and follow `configure` after it."""
        if self._overrides is settings.overrides:
            return
        with self.turn(None, what):
            overrides = settings.overrides
            if self._agreed is None:
                self._agreed = self.ranks.open(
                    comm, settings.from_outside, overrides.get("timeout"), what
                )
            self.settings = self._agreed._replace(**overrides)
            if self.ranks.channel is not None:
                self.ranks.channel.timeout = self.settings.timeout
            log.set_level(self.settings.log)
            self._overrides = overrides

    def adopt(self, parent: Context) -> None:
        """Use the variables that the ranks of a larger communicator agreed on."""
        self._agreed, self._overrides = parent._agreed, None

    def turn(self, slot: Hashable, what: object) -> contextlib.AbstractContextManager[None]:
        """Threads share a communicator one call at a time; on one rank, one call per key."""
        if self.ranks.size > 1:
            return _Taken(self._turn, self.settings.timeout, what)
        with self._turn.lock:
            return _Taken(self._turns_by_key.setdefault(slot, Turn()), None, what)

    def close(self, *, finalizing: bool) -> None:
        self.memory.clear()
        self.memo.clear()
        if not finalizing:  # MPI frees everything itself then, and Open MPI crashes if helped
            self.ranks.close()


class LocalContext(Context):
    """Serves the calls inside a generator: no communication, and a memory tier of their own."""

    def __init__(self, outer: scope.Scope) -> None:
        outer.memory = outer.memory or Memory()
        self.outer, self.settings, self.memory = outer, outer.settings, outer.memory
        self.ranks = Collectives(None)
        self.memo = {}

    def turn(self, slot: Hashable, what: object) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()


class _Taken:
    __slots__ = ("_seconds", "_turn", "_what")

    def __init__(self, turn: Turn, seconds: float | None, what: object) -> None:
        self._turn, self._seconds, self._what = turn, seconds, what

    def __enter__(self) -> None:
        if self._turn.lock.acquire(blocking=self._seconds is None):
            return
        waited, limit = 0.0, self._seconds or math.inf
        while not self._turn.lock.acquire(timeout=min(waits.WARN_AFTER, limit)):
            waited += min(waits.WARN_AFTER, limit)
            message = (
                f"{self._what}: another thread's call has held this communicator for "
                f"{waited:.0f} s. Give each thread its own communicator; threads that "
                "a generator starts should use MPI.COMM_SELF"
            )
            if waited >= limit:
                raise CollectiveTimeoutError(message)
            log.logger.warning("%s", message)

    def __exit__(self, *exception: object) -> None:
        self._turn.lock.release()


_contexts = communicators.Attribute(Context)


def context_for(source: Any, what: object) -> Context:
    """Where to serve a call that need not communicate if it is made inside a generator."""
    outer = scope.current()
    return LocalContext(outer) if outer else context_of(source, what)


def context_of(source: Any, what: object) -> Context:
    """The context of the communicator that `source` stands for. Collective the first time."""
    comm = communicators.usable(source, what)
    context = _contexts.of(comm)
    context.refresh(comm, what)
    return context


def all_contexts() -> list[Context]:
    return _contexts.states()


@atexit.register
def _release() -> None:
    """MPI attributes outlive the interpreter, and would keep all that results refer to."""
    for context in all_contexts():
        context.memory.clear()


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """A block in which every communicator and count starts afresh. It does not start MPI."""
    global _contexts
    for counts in all_counts:
        counts.reset()
    outer, _contexts = _contexts, communicators.Attribute(Context)
    try:
        with settings.configure():  # new overrides: functions forget their last communicator
            yield
    finally:
        inner, _contexts = _contexts, outer
        inner.discard_all()
