"""What a running generator allows the cached calls inside it to do."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from spmdcache.settings import Settings

if TYPE_CHECKING:
    from spmdcache.engine.memory import Memory

T = TypeVar("T")


class Scope:
    """Other ranks may not be in the generator, so calls inside it are served locally.

    `disk`: this is the rank that may use the store. `fresh`: the output is about to be
    compared, so nothing is read from the store, and what is to be written waits in `pending`.
    `collective`: all ranks are here, in a `generate="all"` generator.
    """

    def __init__(
        self, settings: Settings, *, disk: bool, fresh: bool = False, collective: bool = False
    ) -> None:
        self.settings = settings
        self.disk = disk
        self.fresh = fresh
        self.collective = collective
        self.memory: Memory | None = None  # of the calls inside, made when there is one
        self.pending: list[Callable[[], None]] = []

    def local(self) -> Scope:
        """The same scope, for a generator that the other ranks may not be running."""
        inner = Scope(self.settings, disk=self.disk, fresh=self.fresh)
        inner.memory, inner.pending = self.memory, self.pending
        return inner

    def run(self, work: Callable[[], T]) -> T:
        token = _current.set(self)
        try:
            return work()
        finally:
            _current.reset(token)


_current: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("scope", default=None)

current = _current.get
