"""Room on the stack for deeply nested code, whatever the depth of our caller."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

from spmdcache.canonical.c.tokens import MAX_NESTING

# The parser takes about a dozen frames for each bracket. Calls between Python functions use
# no C stack, so this is safe in a thread too.
_FRAMES = 20 * MAX_NESTING

_lock = threading.Lock()
_users = 0


@contextlib.contextmanager
def headroom() -> Iterator[None]:
    """The limit belongs to the process, so the first to come raises it and the last lowers it."""
    global _users
    with _lock:
        if _users == 0:
            sys.setrecursionlimit(sys.getrecursionlimit() + _FRAMES)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0 and sys.getrecursionlimit() > _FRAMES:
                sys.setrecursionlimit(sys.getrecursionlimit() - _FRAMES)
