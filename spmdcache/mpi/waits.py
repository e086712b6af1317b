"""Waiting for a collective: asleep, with a deadline, and able to say who is missing."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from spmdcache.errors import CollectiveTimeoutError
from spmdcache.mpi.runtime import library
from spmdcache.ranks import named

WARN_AFTER = 60.0

# Ranks in step finish within the spin. After it, a nap is a small share of the time waited.
_SPIN = 1e-3
_LONGEST_NAP = 5e-3
_ROLL_CALL_TAG = 1
_GRACE = 5.0  # past the deadline, for a rank that is inside MPI to come out

# Called with the waiting channel before each nap. One that raises ends the wait.
interrupts: list[Callable[[Any], None]] = []

# A request owns its message, which MPI may read after the wait that sent it has ended.
_unsent: list[Any] = []

_log = logging.getLogger("spmdcache")
_yield: Callable[[], None] = getattr(os, "sched_yield", lambda: None)


class Watch:
    """What a rank does while it waits for others to work: report, at doubling intervals."""

    def __init__(self, what: object, *, speaks: bool) -> None:
        self._what = what
        self._next = WARN_AFTER if speaks else math.inf

    def tick(self, waited: float) -> None:
        if waited >= self._next:
            self._next *= 2
            _log.warning(
                "%s: still being generated on another rank after %.0f s. If the generator "
                'itself communicates, it is waiting for this rank: pass generate="all"',
                self._what,
                waited,
            )


class Deadline:
    """What a rank does while it waits for others to arrive: ask who has, then give up.

    Waiting ranks report to rank 0, which answers with those it has not heard from. `comm` is
    the private communicator, or None during the first call, which makes it.
    """

    def __init__(
        self, what: object, where: str, seconds: float, comm: Any, rank: int, size: int, step: int
    ) -> None:
        self._what, self._where, self._seconds = what, where, seconds or math.inf
        self._comm, self._rank, self._size, self._step = comm, rank, size, step
        self._interval = min(WARN_AFTER / 2, self._seconds / 4)
        self._next_report = self._interval
        self._next_warning = WARN_AFTER
        self._present = {0}
        self._absent = "rank 0"

    def tick(self, waited: float) -> None:
        if self._comm is not None and self._size > 2 and waited >= self._interval:
            self._call_the_roll(waited)
        if waited >= self._seconds:
            raise CollectiveTimeoutError(self._message(waited) + self._advice())
        if waited >= self._next_warning:
            self._next_warning *= 2
            _log.warning("%s", self._message(waited))

    def _call_the_roll(self, waited: float) -> None:
        if self._rank != 0 and waited >= self._next_report:
            self._next_report += max(self._interval, waited / 4)
            with self._watchdog(waited):
                self._send(None, 0)
        reporters = []
        status = library().Status()
        while message := self._comm.improbe(tag=_ROLL_CALL_TAG, status=status):
            step, absent = message.recv()
            if step == self._step and self._rank == 0:
                reporters.append(status.Get_source())
            elif step == self._step:
                self._absent = absent
        if reporters:
            self._present.update(reporters)
            absent = self._who()
            for rank in reporters:
                self._send(absent, rank)

    @contextlib.contextmanager
    def _watchdog(self, waited: float) -> Iterator[None]:
        """End this process, and so the job, if the block is still inside MPI at the deadline.

        Between nodes, even a non-blocking send can spin for ever on a rank that is finalizing.
        """

        def give_up() -> None:
            text = f"spmdcache: aborting the job: {self._message(self._seconds)}{self._advice()}\n"
            with contextlib.suppress(OSError):
                os.write(2, text.encode(errors="replace"))
            os._exit(1)

        self._what = str(self._what)  # it names the caller's line, which only this thread can see
        seconds = max(self._seconds - waited, 0) + _GRACE
        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), give_up)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def _send(self, absent: str | None, rank: int) -> None:
        request = self._comm.isend((self._step, absent), rank, _ROLL_CALL_TAG)
        if not request.Test():
            _unsent.append(request)

    def _who(self) -> str:
        if self._size == 2:
            return named([1 - self._rank])
        if self._comm is not None and self._rank != 0:
            return self._absent
        silent = set(range(self._size)) - self._present
        return named(silent) if self._comm is not None and silent else "some ranks"

    def _message(self, waited: float) -> str:
        return (
            f"{self._what}: rank {self._rank} has waited {waited:.0f} s for {self._who()} "
            f"to join this call on {self._where}"
        )

    @staticmethod
    def _advice() -> str:
        return (
            "\n  a miss is collective: every rank must make the call (for one rank alone, pass"
            " comm=MPI.COMM_SELF)"
            "\n  if they all did, some had other arguments and hit memory: SPMD_STRICT=1 finds"
            " that at once"
            "\n  if they are only slow, raise SPMD_TIMEOUT"
        )


def spin(request: Any) -> bool:
    """Whether `request` completes in the time that ranks in step need."""
    test = request.Test
    for _ in range(20):
        if test():
            return True
    end = time.monotonic() + _SPIN
    while time.monotonic() < end:
        if test():
            return True
        _yield()
    return False


def sleep_until_done(request: Any, tick: Callable[[float], None], channel: object) -> None:
    start = time.monotonic()
    # Each Test advances a collective by one round at most.
    while not (request.Test() or request.Test() or request.Test()):
        waited = time.monotonic() - start
        tick(waited)
        for interrupt in interrupts:
            interrupt(channel)
        time.sleep(min(waited / 16, _LONGEST_NAP))
