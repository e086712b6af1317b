"""Collective steps for hosts and tools, with a deadline. Inside a generator all are local."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

from spmdcache.engine import disk, prefetch, scope
from spmdcache.engine.agreement import check_same
from spmdcache.engine.context import Context, context_for, context_of
from spmdcache.engine.observers import sees_hits
from spmdcache.engine.options import is_exempt
from spmdcache.engine.site import call_site
from spmdcache.errors import CollectiveTimeoutError
from spmdcache.keys import content_digest, fingerprint
from spmdcache.keys.parts import text_part
from spmdcache.mpi import communicators, runtime, signals
from spmdcache.mpi.pickling import attempt
from spmdcache.settings import Settings, Strictness
from spmdcache.store import Entry

T = TypeVar("T")


class _Step:
    def __init__(self, name: str) -> None:
        self.name = name

    def __str__(self) -> str:
        return f"{self.name} at {call_site()}"


@contextlib.contextmanager
def _meeting(comm: Any, name: str, kind: bytes) -> Iterator[tuple[Context, _Step]]:
    what, part = _Step(name), text_part(str(name))
    context = context_for(comm, what)
    with context.turn(what, what):
        claim = bytes.fromhex(part.digest) + kind
        check_same(context.ranks, claim, lambda: {"function": part}, what)
        context.ranks.confirm(what)
        yield context, what


def settings_of(comm: Any) -> Settings:
    """The agreed settings. It communicates only at a communicator's first use."""
    return context_for(comm, _Step("spmdcache")).settings


def strictness(comm: Any, name: str) -> Strictness:
    """The mode in which the code of the function `name` is compared."""
    settings = settings_of(comm)
    return not is_exempt(name, settings) and settings.strict


def is_recorded(comm: Any) -> bool:
    """Whether the keys and code of calls are recorded, for `compare`, `check` or `blame`."""
    return sees_hits(settings_of(comm))


def memo_of(comm: Any = None) -> dict[Hashable, Any]:
    """A dict that is freed with the communicator. Without one, it is this rank's own."""
    comm = runtime.running().COMM_SELF if comm is None else comm
    return context_for(comm, _Step("spmdcache")).memo


def last_known(name: str, subject: object, ask: Callable[[], T | None]) -> T | None:
    """Inside a step: what `ask` learns of this machine, such as its compiler's version.

    The answer, which must be JSON, is stored. That stands in for `ask` in a frozen run, and
    where `ask` returns None: compute nodes may have nothing to ask.
    """
    inside = scope.current()
    if inside is None or not inside.disk:
        return ask()
    key = fingerprint(((name, 1), subject))
    payload = disk.read(inside.settings, key)
    last: T | None = None if payload is None else json.loads(bytes(payload))
    answer = None if inside.settings.frozen and last is not None else ask()
    if answer not in (None, last) and inside.settings.frozen is not True:
        disk.write(inside.settings, Entry(key, name, {}, json.dumps(answer).encode()))
    return last if answer is None else answer


def from_root(comm: Any, name: str, fn: Callable[[], T]) -> T:
    """Run `fn` on rank 0, as a generator whose result is not kept."""
    if scope.current():
        return fn()
    with _meeting(comm, name, b"root") as (context, what):
        inside = scope.Scope(context.settings, name, context.ranks, disk=True, host=True)
        return context.ranks.ask_root(lambda: inside.run(fn), what)


def on_every_rank(comm: Any, name: str, fn: Callable[[], T]) -> T:
    """Run `fn` locally. An exception on any rank is raised on all."""
    with _meeting(comm, name, b"each") as (context, what):
        return context.ranks.everywhere(fn, what)


def tentatively(comm: Any, name: str, fn: Callable[[], T]) -> T | None:
    """What `fn` returns here, or None on all ranks if it fails on any. It may be collective.

    This is for work done ahead of time, whose errors belong to the call that will need it.
    Signals and timeouts are still raised, on all ranks.
    """
    with _meeting(comm, name, b"try") as (context, what):
        result, error = ahead_of_time(fn)
        factions = context.ranks.report(bytes([result is None]), what, error, together=True)
        return None if factions or result is None else result[0]


def ahead_of_time(fn: Callable[[], T]) -> tuple[tuple[T] | None, BaseException | None]:
    """What `fn` returns, if it does, and any error that cannot wait for the real call."""
    shield = signals.Shield(sys._getframe())
    shield.arm()  # on one rank too, to tell a handler's exception from the work's own
    result, error = attempt(lambda: (fn(),))
    _, held = attempt(lambda: shield.close(error))
    del shield.frame  # or this frame would hold itself, and the caller's objects with it
    if isinstance(error, Exception) and not isinstance(error, CollectiveTimeoutError):
        error = error if prefetch.is_interruption(error) else None
    return result, held or error


def distinct(comm: Any, name: str, value: T) -> list[tuple[T, list[int]]]:
    """Each distinct `value`, with the ranks that hold it."""
    with _meeting(comm, name, b"kinds") as (context, what):
        ranks = context.ranks
        factions = _factions(context, value, what)
        if not factions:
            return [(value, list(range(ranks.size)))]
        return list(zip(ranks.from_each(factions, lambda: value, what), factions, strict=True))


def _factions(context: Context, value: object, what: _Step) -> list[list[int]]:
    digest, error = attempt(lambda: content_digest(value))
    return context.ranks.report(bytes.fromhex(digest or ""), what, error)


def split_by(comm: Any, label: object) -> Any:
    """The communicator of the ranks that gave this label. It is freed with `comm`."""
    if scope.current():
        return communicators.alone()
    with _meeting(comm, "a split", b"split") as (context, what):
        factions = _factions(context, label, what)
        if not factions:
            return comm
        layout = (split_by, tuple(map(tuple, factions)))
        if layout not in context.memo:
            context.memo[layout] = context.ranks.split(factions)
            # The new ranks 0 may not have been given the variables that the old one agreed on.
            context_of(context.memo[layout], what).adopt(context)
        return context.memo[layout]
