"""Options that say which rewrites a kernel may undergo."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


class NotUnderstood(ValueError):
    """The kernel has a part whose meaning might depend on what we would change."""


@dataclass(frozen=True)
class Style:
    """The defaults give the canonical form. `compare` varies them to classify a difference.

    Only `reassociate` and `number`, which rewrites each constant, can change a result.
    """

    keep: frozenset[str] = frozenset()
    entry_points: frozenset[str] | None = None
    reorder: bool = True
    commute: bool = True
    reassociate: bool = False
    number: Callable[[Any], Any] | None = None
