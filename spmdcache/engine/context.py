"""What spmdcache keeps for each communicator."""

from __future__ import annotations

import atexit
import collections
import contextlib
import copy
import functools
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

from spmdcache import settings
from spmdcache.engine import log, scope, threads, waiting
from spmdcache.engine.memory import Memory
from spmdcache.engine.request import Request, all_counts
from spmdcache.errors import CollectiveTimeoutError
from spmdcache.mpi import communicators, pools, runtime, serialized, waits
from spmdcache.mpi.collectives import Collectives
from spmdcache.settings import Settings

_IN_A_POOL = "in a pool of mpi4py.futures"
_LOOK_AGAIN = 2e-3  # seconds
MOST_ANNOUNCED = 1024  # a warm run never looks at them, so the oldest must go


class Turn:
    """Lets one thread at a time make collective calls."""

    def __init__(self) -> None:
        self.lock = threading.RLock()


class Context:
    """Where calls are served: the ranks, their settings and their memory tier."""

    outer: scope.Scope | None = None
    lasting = True  # whether later calls on the communicator will be served here too
    is_shared = True  # whether all ranks of the communicator make the call

    def __init__(self, comm: Any) -> None:
        self.ranks = Collectives(comm)
        self.memory = Memory()
        self.memo: dict[Hashable, Any] = {}
        self.comm = comm
        self.announced: collections.deque[Callable[[], Request]]
        self.announced = collections.deque(maxlen=MOST_ANNOUNCED)
        self.settings = Settings()
        self._agreed: Settings | None = None
        self._overrides: Mapping[str, Any] | None = None
        self._renew_turns()

    def _renew_turns(self) -> None:
        self._turn = Turn()
        self.lock = self._turn.lock
        self._turns_by_key: weakref.WeakValueDictionary[Hashable, Turn]
        self._turns_by_key = weakref.WeakValueDictionary()

    def forked(self) -> None:
        """In the child: keep the results and the settings, and serve as one rank."""
        self.ranks.go_alone(runtime.WORKER)
        self.announced.clear()
        self._renew_turns()

    @property
    def uses_disk(self) -> bool:
        return self.outer.disk if self.outer else self.ranks.rank == 0

    @functools.cached_property
    def private(self) -> _PrivateContext:
        return _PrivateContext(self)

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
            return _Shared(self._turn, self.settings.timeout, what, self.ranks.shielded(2))
        with self._turn.lock:
            return _Taken(self._turns_by_key.setdefault(slot, Turn()), None, what)

    def forget(self, of: Callable[[Any], bool] | None = None) -> None:
        self.memory.clear(of)
        if of is None:
            self.announced.clear()
        if "private" in vars(self):
            self.private.memory.clear(of)

    def close(self, *, finalizing: bool) -> None:
        self.forget()
        self.memo.clear()
        if not finalizing:  # MPI frees everything itself then, and Open MPI crashes if helped
            self.ranks.close()


class LocalContext(Context):
    """Serves the calls inside a generator: no communication, and a memory tier of their own."""

    is_shared = False

    def __init__(self, outer: scope.Scope, cut_off: str | None = None) -> None:
        outer.memory = outer.memory or Memory()
        self.outer, self.settings, self.memory = outer, outer.settings, outer.memory
        self.ranks = Collectives(None)
        self.ranks.cut_off = cut_off
        self.announced = collections.deque(maxlen=0)
        self.memo = {}

    def turn(self, slot: Hashable, what: object) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()


class _PrivateContext(Context):
    """Serves a rank whose state is not the one that a shared result was made for."""

    is_shared = False

    def __init__(self, shared: Context) -> None:
        super().__init__(None)
        self._shared = shared

    @property
    def uses_disk(self) -> bool:
        return self._shared.uses_disk

    def follow(self) -> Context:
        self.settings = self._shared.settings
        return self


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
            message = _held(self._what, waited)
            if waited >= limit:
                raise CollectiveTimeoutError(message)
            log.logger.warning("%s", message)

    def __exit__(self, *exception: object) -> None:
        self._turn.lock.release()


class _Shared(_Taken):
    """A turn on a communicator of several ranks."""

    __slots__ = ("_shielded",)

    def __init__(self, turn: Turn, seconds: float, what: object, shielded: Any) -> None:
        self._turn, self._seconds, self._what, self._shielded = turn, seconds, what, shielded

    def __enter__(self) -> None:
        if not self._turn.lock.acquire(False):
            super().__enter__()
        self._shielded.__enter__()

    def __exit__(self, *exception: object) -> None:
        try:
            self._shielded.__exit__(*exception)
        finally:
            self._turn.lock.release()


def _held(what: object, seconds: float) -> str:
    return (
        f"{what}: another thread's call has held this communicator for {seconds:.0f} s. Give "
        "each thread its own communicator; one that works for a generator can use MPI.COMM_SELF"
    )


_contexts = communicators.Attribute(Context)
_stand_ins: dict[str | None, Context] = {}  # for calls served without MPI, by where they are made


def context_for(source: Any, what: object) -> Context:
    """Where to serve a call that need not communicate if it is made inside a generator."""
    outer = scope.current()
    return LocalContext(outer) if outer else context_of(source, what)


def context_of(source: Any, what: object) -> Context:
    """The context of the communicator that `source` stands for. Collective the first time."""
    comm, context = None, None if runtime.may_call() else _without_mpi(source, what)
    if context is None:
        comm = communicators.usable(source, what)
        if pools.divides_world(by_default=source is None) and comm == communicators.unwrap(None):
            comm, context = None, _stand_in(_IN_A_POOL)
        else:
            context = _contexts.of(comm)
    if scope.running and (outer := _waiting_generator(context, what)):
        return LocalContext(outer, "in a thread that works for a generator")
    context.refresh(comm, what)
    return context


def _without_mpi(source: Any, what: object) -> Context | None:
    """For a worker process, or a thread that MPI's thread level shuts out. None if it is let in."""
    if runtime.is_worker() and not runtime.is_started():
        return _stand_in(runtime.WORKER)
    comm = communicators.peek(source)
    if (known := _contexts.known(comm)) and known._agreed is not None:  # or only announced on
        return known
    if runtime.is_worker():
        return _stand_in(runtime.WORKER)
    if comm != communicators.alone() and communicators.usable(comm, what).Get_size() > 1:
        if serialized.is_only_caller():
            return None
        raise runtime.refuse_thread(what)
    return _stand_in(None)


def _stand_in(where: str | None) -> Context:
    if where not in _stand_ins:
        context = Context(None)
        context.ranks.cut_off, context.lasting = where, where != _IN_A_POOL
        for parent in _contexts.states()[:1] if where == runtime.WORKER else ():
            context.adopt(parent)
        _stand_ins.setdefault(where, context)
    return _stand_ins[where]


def _waiting_generator(context: Context, what: object) -> scope.Scope | None:
    """The generator that holds the communicator while it waits for other threads.

    This thread is then taken to be working for it, as one that reads a queue does. It cannot have
    its turn before the generator ends, which would be never.
    """
    start = time.monotonic()
    while (outer := scope.running.get(context.ranks)) is not None:
        if (thread := outer.thread) is None or thread == threading.get_ident():
            break
        if threads.is_waiting(thread):
            return outer
        if (waited := time.monotonic() - start) >= (context.settings.timeout or math.inf):
            raise CollectiveTimeoutError(_held(what, waited))
        time.sleep(_LOOK_AGAIN)
    return None


def announce(source: Any, what: object, request: Callable[[], Request]) -> None:
    """Note a call, if there are other ranks that could make it. It does not communicate."""
    if scope.current() is None and runtime.may_call():
        context = _contexts.of(communicators.usable(source, what))
        if context.ranks.size > 1:
            context.announced.append(request)


def withdraw(requests: Iterable[Callable[[], Request]]) -> None:
    """Take back the latest announcements, unless they have been dealt."""
    own = set(requests)
    for context in all_contexts():
        while context.announced and context.announced[-1] in own:
            context.announced.pop()


def known_context(source: Any, what: object) -> Context:
    """The context of a communicator as far as it is known here, without communicating."""
    comm = communicators.usable(source, what)
    context = _contexts.of(comm)
    if context._agreed is None or context._overrides is not settings.overrides:
        agreed = context._agreed or settings.from_outside()
        context = copy.copy(context)
        context.settings = agreed._replace(**settings.overrides)
    return context


def all_contexts() -> list[Context]:
    return [*_contexts.states(), *_stand_ins.values()]


def _forked() -> None:
    for context in all_contexts():
        context.forked()


os.register_at_fork(after_in_child=_forked)


@atexit.register
def _release() -> None:
    """MPI attributes outlive the interpreter, and would keep all that results refer to."""
    for context in all_contexts():
        context.forget()


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """A block in which every communicator and count starts afresh. It does not start MPI."""
    global _contexts, _stand_ins
    for counts in all_counts:
        counts.reset()
    waiting.forget()
    outer, _contexts = _contexts, communicators.Attribute(Context)
    outer_stand_ins, _stand_ins = _stand_ins, {}
    try:
        with settings.configure():  # new overrides: functions forget their last communicator
            yield
    finally:
        inner, _contexts = _contexts, outer
        _stand_ins = outer_stand_ins
        inner.discard_all()
