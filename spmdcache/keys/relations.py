"""Which numbered objects the values in one key share.

A language may number the objects within each value afresh, such as the coefficients of a form.
Those keys alone cannot tell the arguments `(form, u)` from `(form, w)`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple


class Unordered(NamedTuple):
    """The related values inside a set: for each member, its digest and those that it holds."""

    members: list[tuple[bytes, list[Related]]]


# A value is noted as a function that returns its counters: a key with one value never asks.
Counters = Callable[[], Sequence[tuple[str, int]]]
Related = Counters | Unordered


def relations(related: list[Related]) -> bytes:
    """The values' objects, numbered jointly. Empty if fewer than two values hold any."""
    values = list(_flatten(related))
    if len(values) < 2:
        return b""
    held = [counters() for counters in values]
    if sum(map(bool, held)) < 2:
        return b""
    position = {counter: n for n, counter in enumerate(sorted(set().union(*held)))}
    return _write(related, ([position[counter] for counter in each] for each in held)).encode()


def _flatten(related: list[Related]) -> Iterator[Counters]:
    for item in related:
        if isinstance(item, Unordered):
            for _, inside in item.members:
                yield from _flatten(inside)
        else:
            yield item


def _write(related: list[Related], positions: Iterator[list[int]]) -> str:
    words = []
    for item in related:
        if isinstance(item, Unordered):
            members = [digest.hex() + _write(inside, positions) for digest, inside in item.members]
            words.append("{" + ",".join(sorted(members)) + "}")
        else:
            words.append(str(next(positions)))
    return "(" + "".join(words) + ")"
