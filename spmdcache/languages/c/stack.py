"""What building a large, deep tree needs from the interpreter."""

from __future__ import annotations

import contextlib
import gc
import sys
import threading
from collections.abc import Iterator

from spmdcache.languages.c.tokens import MAX_NESTING

# The parser takes about a dozen frames for each bracket. Calls between Python functions use
# no C stack, so this is safe in a thread too.
_FRAMES = 20 * MAX_NESTING

_lock = threading.Lock()
_users = 0
_undo = contextlib.ExitStack()


@contextlib.contextmanager
def headroom() -> Iterator[None]:
    """A deep stack, whatever the caller's depth, and no collector walking the caller's heap.

    Both belong to the process, so the first thread to come sets them and the last resets them.
    """
    global _users
    with _lock:
        if _users == 0:
            _undo.callback(sys.setrecursionlimit, sys.getrecursionlimit())
            sys.setrecursionlimit(sys.getrecursionlimit() + _FRAMES)
            if gc.isenabled():
                _undo.callback(gc.enable)
                gc.disable()
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _undo.close()
