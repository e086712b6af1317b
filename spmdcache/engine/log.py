"""What spmdcache says through `logging`. For each communicator, rank 0 speaks."""

from __future__ import annotations

import atexit
import logging
import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spmdcache.engine.request import Counts

logger = logging.getLogger("spmdcache")

_level = "warning"
_served: dict[Counts, None] = {}


class _Fallback(logging.Handler):
    """Writes to stderr for as long as the program has set up no logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if logger.handlers == [self] and not (logger.propagate and logging.root.handlers):
            try:
                sys.stderr.write(f"spmdcache: {self.format(record)}\n")
            except (OSError, ValueError):
                self.handleError(record)


logger.addHandler(_Fallback())


def set_level(level: str) -> None:
    """Apply `SPMD_LOG`. Its default leaves the level to the program."""
    global _level
    if level != _level:
        _level = level
        logger.setLevel(logging.NOTSET if level == "warning" else level.upper())


def level() -> str:
    """The `SPMD_LOG` that was last agreed on."""
    return _level


def is_verbose() -> bool:
    return logger.isEnabledFor(logging.INFO)


def include_in_summary(counts: Counts) -> None:
    if is_verbose():
        _served[counts] = None


os.register_at_fork(after_in_child=_served.clear)  # the summary is the parent's


@atexit.register
def _summarize() -> None:
    for counts in _served:
        line = "summary: %s: %d hits, %d from disk, %d generated, %d repaired"
        logger.info(line, counts.name, *counts.info())
