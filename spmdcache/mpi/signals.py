"""Keeps a signal from taking one rank out of a miss while the others wait for it.

Python runs a handler between any two steps, and the handler may raise. During a miss it still runs
at once, but its exception is held, and put to the other ranks at the next vote. Only work whose
failure is voted on anyway, such as a generator, is interrupted.
"""

from __future__ import annotations

import ctypes
import gc
import importlib
import logging
import math
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from spmdcache.errors import CollectiveTimeoutError
from spmdcache.mpi import runtime

T = TypeVar("T")

# Seconds for which an interrupted rank goes on waiting for others to join a call. They may have
# got the signal before it, and be waiting for this rank to write a checkpoint.
_GRACE = 1.0

_raw: Any = importlib.import_module("_signal")  # `signal` converts to enums, at ten times the cost
_sigaction = ctypes.PyDLL(None).sigaction
_Action = ctypes.c_char * 256  # room for any platform's struct sigaction
_NUMBERS = [int(number) for number in signal.valid_signals()]

_armed: list[Shield] = []  # those of the main thread, where handlers run; the innermost is last
_last: tuple[list[Any], list[tuple[int, _Handler, Any]]] = [], []
_log = logging.getLogger("spmdcache")


class Shield:
    """Covers what `frame` calls, from `arm` to `close`."""

    error: BaseException | None = None
    _since = math.inf
    _told = False  # whether the error has been brought to a vote
    _warned = False
    _swapped: list[tuple[int, _Handler, Any]] | None = None

    def __init__(self, frame: FrameType) -> None:
        self.frame = frame

    def arm(self) -> None:
        if self._swapped is not None or threading.get_ident() != threading.main_thread().ident:
            return
        self._swapped = _swaps()
        _armed.append(self)
        for number, wrapper, action in self._swapped:
            _sigaction(number, None, action)  # C code may have put its own handler in front
            _raw.signal(number, wrapper)

    def hold(self, error: BaseException) -> None:
        if self.error is None:
            self.error, self._since = error, time.monotonic()

    def take(self) -> BaseException | None:
        """The held exception, once."""
        if self._told or (error := self.error) is None:
            return None
        self._told = True
        return error

    def tick(self, waited: float, seconds: float, what: object, *, arriving: bool) -> None:
        """Bound the wait of an interrupted rank, even for work that otherwise has no deadline."""
        waited = min(waited, time.monotonic() - self._since)
        if self.error is None or waited < min(_GRACE, seconds or math.inf):
            return
        if arriving:
            raise self.error
        interrupted = f"{what} was interrupted by {type(self.error).__name__}"
        if waited >= (seconds or math.inf):
            # Not raised: a script that caught it would leave the others waiting for ever.
            late = f"the other ranks have not left it after {waited:.0f} s (SPMD_TIMEOUT)"
            _log.error("CollectiveTimeoutError: %s, and %s", interrupted, late)
            runtime.abort_at_exit()
            runtime.abort_if_doomed()
        if not self._warned:
            self._warned = True
            _log.warning("%s, and ends on all ranks when the work on it does", interrupted)

    def close(self, raised: object) -> None:
        """Raise what is held, unless the exception that is being `raised` stands for it."""
        if self._swapped is None:
            return
        try:
            for number, wrapper, action in self._swapped:
                if _raw.getsignal(number) is wrapper:
                    _raw.signal(number, wrapper.handler)
                    _sigaction(number, action, None)
        finally:
            _armed.remove(self)
        if self.error is None or isinstance(raised, (type(self.error), CollectiveTimeoutError)):
            return
        # After this call's last vote, it may still be in time for the next one of a `map`.
        if self._told or not _hold(self.error):
            raise self.error


class _Handler:
    __slots__ = ("handler",)

    def __init__(self, handler: Callable[[int, FrameType | None], object]) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self.handler(number, frame)
        except BaseException as error:
            if not _hold(error):
                raise


def _swaps() -> list[tuple[int, _Handler, Any]]:
    """Each signal with a handler in Python, what is to wrap that, and room to save its action."""
    global _last
    handlers = list(map(_raw.getsignal, _NUMBERS))
    if handlers != _last[0]:
        own = (p for p in zip(_NUMBERS, handlers, strict=True) if type(p[1]) is not _Handler)
        _last = handlers, [(n, _Handler(each), _Action()) for n, each in own if callable(each)]
    return _last[1]


def _hold(error: BaseException) -> bool:
    """Hold `error` for the next vote. False if this is a place where it may be raised."""
    if not _armed:
        return False
    if _innermost(_armed[-1].frame, interruptible) is not _armed[-1].frame and not _is_collecting():
        return False
    _armed[-1].hold(error)
    return True


def _is_collecting() -> bool:
    """Whether this is a callback of the garbage collector, whose exceptions are dropped."""
    return any(_innermost(None, each) for each in gc.callbacks if hasattr(each, "__code__"))


def interruptible(work: Callable[[], T]) -> T:
    """Run `work`, whose failure the caller brings to a vote, where signals can interrupt it."""
    is_main = threading.current_thread() is threading.main_thread()
    if _armed and is_main and (error := _armed[-1].take()) is not None:
        raise error
    return work()


def is_handling() -> bool:
    """Whether this is a signal's handler, and not the code that it has interrupted."""
    return _innermost(None, _Handler.__call__) is not None


def is_interruption(error: BaseException) -> bool:
    """Whether `error` came from a signal's handler, and not from the work that it ended."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code is _Handler.__call__.__code__ for frame, _ in frames)


def _innermost(wanted: FrameType | None, function: Any) -> FrameType | None:
    """The nearest frame on the stack that is `wanted` or runs `function`.

    The stack tells where a signal has landed without a flag, which could not be set atomically.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not wanted and frame.f_code is not function.__code__:
        frame = frame.f_back
    return frame
