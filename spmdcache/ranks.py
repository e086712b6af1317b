"""Writing sets of ranks for people."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable

_MOST_SPANS = 12


def spans(ranks: Iterable[int]) -> str:
    """`[0, 1, 2, 5]` as `0-2, 5`. The text stays short however many ranks there are."""
    ordered = sorted(ranks)
    runs = [
        [rank for _, rank in run]
        for _, run in itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])
    ]
    words = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:_MOST_SPANS]]
    rest = sum(map(len, runs[_MOST_SPANS:]))
    return ", ".join(words) + (f" and {rest} more" if rest else "")


def named(ranks: Collection[int]) -> str:
    """`rank 3`, or `ranks 0-2, 5`."""
    return f"rank{'' if len(ranks) == 1 else 's'} {spans(ranks)}"
