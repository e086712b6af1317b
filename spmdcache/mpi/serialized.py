"""Under `THREAD_SERIALIZED`, any thread may call MPI while no other does.

Nothing says when the program's other threads are in MPI, so they must all be waiting. Locking
would not do: two ranks could give the lock to threads that work on different communicators.
"""

from __future__ import annotations

import sys
import threading
import time
from types import FrameType

from spmdcache.mpi import runtime

_PATIENCE = 2.0  # seconds for the thread that handed over the work to start waiting for it
_LOOK_AGAIN = 0.01
_WAITING_IN = ("threading", "concurrent.futures.thread", "selectors")

# Once threads have overlapped, which of them is left alone is a race that ranks may end otherwise.
_overlapped = False


def is_only_caller() -> bool:
    """Whether this thread may call MPI because every other one is waiting."""
    global _overlapped
    if not runtime.is_serialized():
        return False
    deadline, was_quiet = time.monotonic() + _PATIENCE, False
    while not _overlapped:
        frames = sys._current_frames()
        del frames[threading.get_ident()]
        is_quiet = all(map(_is_waiting, frames.values()))
        if is_quiet and was_quiet:  # twice: a thread may have been about to take a task
            return not _overlapped
        if not is_quiet and time.monotonic() > deadline:
            _overlapped = True
        was_quiet = is_quiet
        time.sleep(_LOOK_AGAIN)
    return False


def _is_waiting(innermost: FrameType) -> bool:
    """One that waits for a new thread to start is about to go on."""
    frame: FrameType | None = innermost
    while frame is not None and frame.f_globals.get("__name__") in _WAITING_IN:
        if frame.f_code.co_name == "start":
            return False
        frame = frame.f_back
    return frame is not innermost
