"""Emptying caches that would keep the user's short-lived classes and closures alive."""

from __future__ import annotations

import functools
import gc
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_ALL_ARE_FULL = "t" in sys.abiflags  # the free-threaded build has one generation

_clearers: list[Callable[[], None]] = []


def clear_before_full_collections(clear: Callable[[], None]) -> None:
    """For caches that only save work: ranks collect at different times."""
    if not _clearers:
        gc.callbacks.append(_on_collection)
    _clearers.append(clear)


def cache_by_class(function: Callable[P, T]) -> functools._lru_cache_wrapper[T]:
    """`lru_cache` for a function of a class."""
    cached = functools.lru_cache(maxsize=4096)(function)
    clear_before_full_collections(cached.cache_clear)
    return cached


def _on_collection(phase: str, info: dict[str, int]) -> None:
    if phase == "start" and (info["generation"] == 2 or _ALL_ARE_FULL):
        for clear in _clearers:
            clear()
