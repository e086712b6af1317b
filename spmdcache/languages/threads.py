"""Temporary changes to the whole process, for blocks that may overlap in several threads."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from spmdcache import locks


def shared_by_threads(
    change: Callable[[], Iterator[None]],
) -> Callable[[], contextlib.AbstractContextManager[None]]:
    """Like `contextmanager`, but only the first block enters `change` and only the last exits."""
    lock, undo, users = locks.new(), contextlib.ExitStack(), 0

    @contextlib.contextmanager
    def block() -> Iterator[None]:
        nonlocal users
        with lock:
            if users == 0:
                undo.enter_context(contextlib.contextmanager(change)())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if users == 0:
                    undo.close()

    return block
