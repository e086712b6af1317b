"""Keeps a call's exceptions from keeping the caller's objects alive.

An exception that waits in a variable for the next vote is in a cycle with that frame, and a frame
holds those of its callers, with their variables. The garbage collector would free them, but at
another moment on each rank, and a solver's destructor may be collective.
"""

from __future__ import annotations

import contextlib
import inspect
import threading
import traceback
from types import FrameType


class _Thread(threading.local):
    depth = 0

    def __init__(self) -> None:
        self.errors: list[BaseException] = []


_thread = _Thread()


def enter() -> None:
    _thread.depth += 1


def note(error: BaseException) -> None:
    """Have the cycles of `error` broken when the outermost call is left."""
    if _thread.depth:
        _thread.errors.append(error)


def leave() -> None:
    _thread.depth -= 1
    if _thread.errors and not _thread.depth:
        errors, _thread.errors = _thread.errors, []
        for frame in _frames(errors):
            _clear(frame)


def _frames(errors: list[BaseException]) -> set[FrameType]:
    """Those that the errors passed through, and their callers."""
    found: set[FrameType] = set()
    frame: FrameType | None
    for error in errors:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            while frame is not None and frame not in found:
                found.add(frame)
                frame = frame.f_back
    return found


def _clear(frame: FrameType) -> None:
    """Drop the variables of a finished frame of ours. The user's are left for a debugger."""
    is_ours = str(frame.f_globals.get("__name__")).startswith("spmdcache.")
    if is_ours and not frame.f_code.co_flags & inspect.CO_GENERATOR:  # that would close it
        with contextlib.suppress(RuntimeError):  # still running
            frame.clear()
