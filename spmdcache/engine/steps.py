"""Steps of the protocol for our own tools. Inside a generator they are all local."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

from spmdcache.engine import scope, strict
from spmdcache.engine.agreement import agree
from spmdcache.engine.context import Context, context_of
from spmdcache.engine.options import is_exempt
from spmdcache.engine.scope import Scope
from spmdcache.engine.site import call_site
from spmdcache.keys import content_digest
from spmdcache.keys.parts import text_part
from spmdcache.languages import canonical
from spmdcache.mpi import communicators
from spmdcache.mpi.pickling import attempt, pack
from spmdcache.settings import Settings, Strictness

T = TypeVar("T")


class _Step:
    def __init__(self, name: str) -> None:
        self.name = name

    def __str__(self) -> str:
        return f"{self.name} at {call_site()}"


@contextlib.contextmanager
def _meeting(comm: Any, name: str, kind: bytes) -> Iterator[tuple[Context, _Step]]:
    what, part = _Step(name), text_part(name)
    context = context_of(comm, what)
    with context.turn(what, what):
        agree(context.group, bytes.fromhex(part.digest) + kind, lambda: {"function": part}, what)
        context.group.confirm(what)
        yield context, what


def settings_of(comm: Any) -> Settings:
    """The agreed settings. It communicates only at a communicator's first use."""
    inside = scope.current()
    return inside.settings if inside else context_of(comm, _Step("spmdcache")).settings


def strictness(comm: Any, name: str) -> Strictness:
    """The mode in which the code of the function `name` is compared."""
    settings = settings_of(comm)
    return not is_exempt(name, settings) and settings.strict


def memo_of(comm: Any) -> dict[Hashable, Any]:
    """A dict that is freed with the communicator."""
    return {} if scope.current() else context_of(comm, _Step("spmdcache")).memo


def may_use_disk() -> bool:
    """Inside a generator: whether this is the rank that uses the store."""
    inside = scope.current()
    return inside is not None and inside.disk


def from_root(comm: Any, name: str, fn: Callable[[], T]) -> T:
    """Run `fn` on rank 0, as a generator whose result is not kept."""
    if scope.current():
        return fn()
    with _meeting(comm, name, b"root") as (context, what):
        inside = Scope(context.settings, disk=True)
        result: T = context.group.from_root(lambda: pack(inside.run(fn), what), what).value
        return result


def on_every_rank(comm: Any, name: str, fn: Callable[[], T]) -> T:
    """Run `fn` locally. An exception on any rank is raised on all."""
    if scope.current():
        return fn()
    with _meeting(comm, name, b"each") as (context, what):
        return context.group.everywhere(fn, what)


def distinct(comm: Any, name: str, value: T) -> list[tuple[T, list[int]]]:
    """Each distinct `value`, with the ranks that hold it."""
    if scope.current():
        return [(value, [0])]
    with _meeting(comm, name, b"kinds") as (context, what):
        group = context.group
        digest, error = attempt(lambda: content_digest(value))
        factions = group.report(bytes.fromhex(digest or ""), what, error)
        if not factions:
            return [(value, list(range(group.size)))]
        return list(zip(group.from_each(factions, lambda: value, what), factions, strict=True))


def split_by(comm: Any, label: str) -> Any:
    """The communicator of the ranks that gave this label. It is freed with `comm`."""
    if scope.current():
        return communicators.alone()
    with _meeting(comm, "a split", b"split") as (context, what):
        factions = context.group.report(bytes.fromhex(text_part(label).digest), what, None)
        if not factions:
            return comm
        layout = (split_by, tuple(map(tuple, factions)))
        if layout not in context.memo:
            context.memo[layout] = context.group.split(factions)
            # The new ranks 0 may not have been given the variables that the old one agreed on.
            context_of(context.memo[layout], what).adopt(context)
        return context.memo[layout]


def compare_across(comm: Any, name: str, value: T) -> T:
    """Rank 0's `value`, after strict mode's comparison with the other ranks'."""
    if scope.current():
        return value
    with _meeting(comm, name, b"same") as (context, what):
        group, settings = context.group, context.settings
        subject = strict.Subject(name, "...", content_digest(name), settings)
        _, mismatch = strict.compare_ranks(
            group, lambda: strict.Output(value, value, canonical.canonicalize(value)), subject, what
        )
        roots: T = group.from_root(lambda: pack(value, what), what).value
    if mismatch is not None:
        strict.object_to(mismatch, settings.strict)
    return roots
