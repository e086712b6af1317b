"""Says where a long generation is. It may be in a collective that C code has called."""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import faulthandler
import functools
import signal
import struct
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import Any

from spmdcache.engine import log
from spmdcache.mpi import waits

_FRAMES_SHOWN = 8


@contextlib.contextmanager
def watching(name: str, rank: int) -> Iterator[None]:
    """Report on this thread at doubling intervals, until the block ends."""
    running, timer = _thread.allocate_lock(), _Timer()
    generator, first = threading.get_ident(), waits.WARN_AFTER

    def report() -> None:
        waited, interval = 0.0, first
        while not running.acquire(timeout=interval):
            waited = interval = waited + interval
            timer.set(1.25 * interval)
            frames = traceback.format_stack(sys._current_frames().get(generator), _FRAMES_SHOWN)
            message = "%s: still generating on rank %d after %.0f s, at\n%s"
            log.logger.warning(message, name, rank, waited, "".join(frames).rstrip())
        timer.delete()

    with running:
        timer.set(1.25 * first)
        try:
            _thread.start_new_thread(report, ())
        except RuntimeError:  # no more threads, or the interpreter is shutting down
            timer.delete()
        yield


class _Timer:
    """Has `faulthandler` print the stacks if the report is overdue: C code then holds the GIL.

    Not `dump_traceback_later`, of which a process has one, and which the program may be using.
    """

    def __init__(self) -> None:
        self._id = ctypes.c_void_p()
        self._libc, event = _timers()
        if self._libc and self._libc.timer_create(1, event, ctypes.byref(self._id)):  # monotonic
            self._libc = None

    def set(self, seconds: float) -> None:
        if self._libc:
            once = struct.pack("4l", 0, 0, int(seconds), int(seconds % 1 * 1e9))
            self._libc.timer_settime(self._id, 0, once, None)

    def delete(self) -> None:
        if self._libc:
            self._libc.timer_delete(self._id)


@functools.cache
def _timers() -> tuple[Any, bytes]:
    """Linux's library of timers, and the `sigevent` that asks for a signal that nobody uses."""
    if sys.platform == "linux" and signal.getsignal(signal.SIGRTMAX - 5) == signal.SIG_DFL:
        with contextlib.suppress(OSError, RuntimeError):
            faulthandler.register(signal.SIGRTMAX - 5, file=2)
            event = struct.pack("Pii", 0, signal.SIGRTMAX - 5, 0).ljust(64, b"\0")
            return ctypes.PyDLL("librt.so.1"), event
    return None, b""
