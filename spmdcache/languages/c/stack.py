"""Interpreter settings for building a large, deep tree."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator

from spmdcache.languages.c.tokens import MAX_NESTING
from spmdcache.languages.threads import shared_by_threads

# The parser takes about a dozen frames for each bracket. Calls between Python functions use
# no C stack, so this is safe in a thread too.
_FRAMES = 20 * MAX_NESTING


@shared_by_threads
def deep_stack() -> Iterator[None]:
    """Raise the recursion limit, and stop the garbage collector from walking the caller's heap."""
    limit, collects = sys.getrecursionlimit(), gc.isenabled()
    sys.setrecursionlimit(limit + _FRAMES)
    gc.disable()
    yield
    if collects:
        gc.enable()
    sys.setrecursionlimit(limit)
