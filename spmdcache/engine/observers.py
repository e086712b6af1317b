"""Those who watch the pipeline: counters, the log, the journal, profilers and listeners."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from spmdcache import settings
from spmdcache.engine import log, scope, tally
from spmdcache.engine.site import call_site
from spmdcache.mpi import runtime, world

if TYPE_CHECKING:
    from spmdcache.engine.request import Origin, Request
    from spmdcache.report.journal import CallEvent

PHASES = ("agree", "load", "generate", "canonicalize", "store", "broadcast", "compare")


class Profiler(Protocol):
    """A host's timers."""

    def is_active(self) -> bool:
        """Whether anything is being timed now. It is asked often, and must be quick."""

    def phase(self, name: str) -> contextlib.AbstractContextManager[object]:
        """A block that times one of `PHASES` on this rank."""


# Told of every call that returns, hits included. Add one before the first cached call.
listeners: list[Callable[[CallEvent], None]] = []

# Gives a block to generate in, for whoever shows progress.
while_generating: Callable[[], contextlib.AbstractContextManager[None]] | None = None

_profilers: list[Profiler] = []
_UNTIMED = contextlib.nullcontext()
# The folder that the ranks agreed on, which this rank's own variable may not name.
_agreed_journal: Path | None = None


def register_profiler(profiler: Profiler) -> None:
    """Show the phases of cached calls in a host's profile."""
    if not all(callable(getattr(profiler, name, None)) for name in ("is_active", "phase")):
        raise TypeError("register_profiler takes an object with is_active() and phase(name)")
    _profilers.append(profiler)


def is_timed() -> bool:
    for profiler in _profilers:  # noqa: SIM110 - on the path of every strict hit
        if profiler.is_active():
            return True
    return False


def phase(name: str) -> contextlib.AbstractContextManager[object]:
    """A block that the active profilers time."""
    progress = while_generating if name == "generate" else None
    if not (progress or is_timed()):
        return _UNTIMED
    with contextlib.ExitStack() as stack:
        if progress:
            stack.enter_context(progress())
        for profiler in _profilers:
            if profiler.is_active():
                stack.enter_context(profiler.phase(name))
        return stack.pop_all()


def sees_hits(agreed: settings.Settings) -> bool:
    """Whether every call is recorded, so that none may take the short way."""
    return agreed.journal is not None or bool(listeners)


def served(request: Request, origin: Origin | None) -> None:
    """Count and record a call that is about to return. No `origin` is a memory hit."""
    counts = request.producer.counts
    if origin is None:
        next(counts.hits)
        outcome = "hit"
    elif origin is origin.DISK:
        next(counts.disk_hits)
        outcome = "disk"
    else:
        next(counts.misses)
        outcome = "generated" if request.produced else "received"
    if origin is not None:
        tally.count(request, generated=origin not in (origin.DISK, origin.CONFIRMED))
        if request.uses_disk and not request.outer:
            log.include_in_summary(counts)
    if sees_hits(request.policy.settings):
        _record(request, outcome)


def _record(request: Request, outcome: str) -> None:
    from spmdcache.report.journal import CallEvent, open_journal

    global _agreed_journal
    key, parts, code = request.recorded()
    event = CallEvent(
        function=request.producer.name,
        arguments=request.arguments,
        site=call_site(),
        key=key,
        parts=parts,
        outcome=outcome,
        nested=request.outer is not None,
        value=code,
        raw=request.produced[0] if outcome == "generated" else None,
        comparable=request.comparable,
    )
    for listener in listeners:
        listener(event)
    if (folder := request.policy.settings.journal) is not None and not runtime.is_worker():
        if "journal" not in settings.overrides:  # an override may end with its block
            _agreed_journal = folder
        open_journal(folder, world).call(event)


def record(label: str, value: object) -> None:
    """Put this rank's number or array in the run's journal, if there is one.

    It does not communicate, so ranks may record different things. Inside a generator it
    does nothing, since a warm run would not be there.
    """
    folder = settings.overrides.get("journal") or _agreed_journal or settings.current().journal
    if folder is not None and scope.current() is None and not runtime.is_worker():
        from spmdcache.report.journal import open_journal

        caller = sys._getframe(1)
        site = f"{caller.f_code.co_filename}:{caller.f_lineno}"
        open_journal(folder, world).value(str(label), value, site)
