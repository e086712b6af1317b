"""What `spmdcache run` tells its user: progress on a terminal, and one line at exit."""

from __future__ import annotations

import _thread
import contextlib
import os
import sys
import time
from collections.abc import Iterator, Sequence

from spmdcache import settings
from spmdcache.engine import log, tally
from spmdcache.engine.site import call_site
from spmdcache.errors import SPMDError
from spmdcache.mpi import launch
from spmdcache.tools import launcher
from spmdcache.wording import clip, counted

_TICK = 1.0  # seconds of generating, in all, before the first line of progress and between lines


class Narrator:
    def __init__(self, hosts: Sequence[str]) -> None:
        self._hosts = hosts
        self._process = os.getpid()
        self._seconds = 0.0  # that this rank has spent generating
        self._busy = _thread.allocate_lock()
        self._shows_progress = launch.this_launch().rank == 0

    @contextlib.contextmanager
    def generating(self) -> Iterator[None]:
        """A block in which this rank generates. Only the outermost of them counts."""
        if os.getpid() != self._process or not self._busy.acquire(False):
            yield
            return
        start = time.monotonic()
        try:
            with self._progress(start) if self._wants_progress() else contextlib.nullcontext():
                yield
        finally:
            self._seconds += time.monotonic() - start
            self._busy.release()

    def _wants_progress(self) -> bool:
        self._shows_progress = self._shows_progress and launcher.stderr_reaches_terminal()
        return self._shows_progress and not _is_silenced()

    @contextlib.contextmanager
    def _progress(self, start: float) -> Iterator[None]:
        """The line is erased before the script goes on, so it never mixes with its output."""
        running, ticking = _thread.allocate_lock(), _thread.allocate_lock()
        site, before = clip(os.path.basename(call_site()), 24), self._seconds

        def tick() -> None:
            wait, shown = max(0, _TICK - before), False
            while not running.acquire(timeout=wait):
                done, seconds = tally.totals["generated"], before + time.monotonic() - start
                _rewrite(f"spmdcache: generating for {site} ({done} done, {seconds:.0f} s)")
                wait, shown = _TICK, True
            if shown:
                _rewrite("")
            ticking.release()

        running.acquire()
        ticking.acquire()
        try:
            _thread.start_new_thread(tick, ())
        except RuntimeError:  # no more threads
            ticking.release()
        try:
            yield
        finally:
            running.release()
            ticking.acquire(timeout=_TICK)

    def sum_up(self, *, ended_well: bool) -> None:
        with contextlib.suppress(SPMDError, OSError, ValueError):
            rank, size = launch.place()
            line = "" if _is_silenced() else self._line(rank, ended_well)
            if line and (size == 1 or launcher.is_first_to_ask()):
                sys.stderr.write(f"spmdcache: {line}\n")

    def _line(self, rank: int, ended_well: bool) -> str:
        generated, loaded = tally.totals["generated"], tally.totals["loaded"]
        if generated:
            return (
                f"generated {counted(generated, 'result')}"
                + f" on world rank {rank}'s communicators" * (rank > 0)
                + f", and loaded {loaded:,} from the cache"
            )
        frozen = settings.current().frozen
        if rank > 0 or (loaded and not tally.totals["frozen"]):
            return ""
        has_host = any(host in sys.modules for host in self._hosts)
        if loaded or (frozen and has_host):
            mode = "with SPMD_FROZEN=warn" if frozen == "warn" else "frozen"
            return f"ran {mode}: loaded {counted(loaded, 'result')} from the cache"
        if has_host or not ended_well:
            return ""
        hosts = ", ".join(self._hosts)  # children and other ranks are not seen from here
        return f"no supported host ({hosts}) was imported, so this process cached nothing"


def _is_silenced() -> bool:
    return not {log.level(), settings.current().log}.isdisjoint({"error", "critical"})


def _rewrite(text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"\x1b[K{text}\r".encode(errors="replace"))
