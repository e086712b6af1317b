"""Where in the user's program the current cached call was made."""

from __future__ import annotations

import sys

from spmdcache.keys.origin import host_packages, package_of

_WRAPPERS = frozenset({"spmdcache", "contextlib", "decorator", "functools", "logging", "mpi4py"})


def frames_to_caller() -> int:
    """How far up from here the innermost frame of the user's code is."""
    frame, depth = sys._getframe(), 0
    skipped = _WRAPPERS | host_packages
    while frame.f_back and package_of(frame.f_globals.get("__name__")) in skipped:
        frame, depth = frame.f_back, depth + 1
    return depth


def call_site() -> str:
    frame = sys._getframe(frames_to_caller() - 1)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
