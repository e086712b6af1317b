"""Shows progress if stderr is a terminal."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """Gives a function that rewrites one line in place. The line is erased at the end."""
    shown = ""

    def say(text: str) -> None:
        nonlocal shown
        if text != shown and sys.stderr.isatty():
            shown = text
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)

    try:
        yield say
    finally:
        say("")
