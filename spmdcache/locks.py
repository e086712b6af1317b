"""Locks that a forked child can take: the thread that held one at the fork is not in the child."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any

_all: weakref.WeakSet[Any] = weakref.WeakSet()


def new() -> threading.RLock:
    lock = threading.RLock()
    _all.add(lock)
    return lock


def _free() -> None:
    for lock in _all:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # as `logging` does for its own


os.register_at_fork(after_in_child=_free)
