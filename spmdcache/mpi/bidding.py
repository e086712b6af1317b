"""Sharing out tasks with no dealer, by messages that a rank at work need not answer.

A free rank tells the others that it wants the first task that no one has wanted, and listens for a
moment. It takes the task unless another has taken it, or a lower rank wants it too.

Whatever the timing, a task that is wanted is taken. It is taken once if a message arrives within
that moment. If not, two ranks may both do it, which only costs time.
"""

from __future__ import annotations

import enum
import os
import time

from spmdcache.mpi.mailbox import Mailbox

_MOMENT = 1e-3  # seconds: many times a cluster's latency, and little beside a generator's run
_ANSWER = 1.0  # seconds for a rival, which is not at work, to make up its mind
_QUIET = 8  # polls in a row that find nothing: one poll may move a message only part of its way


class _Word(enum.IntEnum):
    WANT = 0
    TAKE = 1
    LEAVE = 2  # the task, to a rival
    DONE = 3


class Bidding:
    """One rank's part in sharing out `count` tasks. Its first is the one of its own number."""

    def __init__(self, mail: Mailbox, count: int) -> None:
        self._mail, self._count, self._next = mail, count, mail.size
        self._others = [rank for rank in range(mail.size) if rank != mail.rank]
        self._working = len(self._others)
        self._last: dict[int, tuple[int, int]] = {}  # each rank's latest word, and its task
        self._taken: set[int] = set()
        self._drawn = False
        # Hear from everyone before working: to make a connection, MPI needs both of its ends.
        mail.send(self._others, _Word.TAKE, mail.rank)
        while len(self._last) < len(self._others):
            self._hear()

    def draw(self) -> int:
        if not self._drawn:
            self._drawn = True
            return self._mail.rank
        self._listen(0)
        while (task := self._next) < self._count:
            self._next += 1
            self._mail.send(self._others, _Word.WANT, task)
            won = self._wins(task)
            self._mail.send(self._others, _Word.TAKE if won else _Word.LEAVE, task)
            if won:
                break
        return task

    def finish(self) -> None:
        """After each rank's last word, no message is left behind."""
        self._mail.send(self._others, _Word.DONE, 0)
        while self._working:
            self._hear()

    def _wins(self, task: int) -> bool:
        end = time.monotonic() + _ANSWER
        while True:
            self._listen(_MOMENT)
            rivals = [rank for rank, last in self._last.items() if last == (_Word.WANT, task)]
            if task in self._taken or any(rank < self._mail.rank for rank in rivals):
                return False
            # A higher rank gives way, unless it stopped listening before our word came.
            if not rivals or time.monotonic() > end:
                return True

    def _listen(self, seconds: float) -> None:
        """Take in all that has arrived by `seconds` from now."""
        end, quiet = time.monotonic() + seconds, 0
        while quiet < _QUIET:
            if self._mail.Test():
                self._hear()
                quiet = 0
            elif time.monotonic() < end:
                os.sched_yield()
            else:
                quiet += 1

    def _hear(self) -> None:
        rank, word, task = self._mail.receive()
        self._last[rank] = (word, task)
        self._next = max(self._next, task + 1)
        if word == _Word.TAKE:
            self._taken.add(task)
        elif word == _Word.DONE:
            self._working -= 1
