"""What the UFL objects in one key share.

Each is numbered on its own, which cannot tell `(form, u)` from `(form, w)`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple


class Unordered(NamedTuple):
    """The objects met inside a set: for each member, its digest and those that it holds."""

    members: list[tuple[bytes, list[object]]]


def relations(met: list[object]) -> bytes:
    """Empty if there is nothing to relate."""
    objects = list(_flatten(met))
    if len(objects) < 2:
        return b""
    from spmdcache.languages.ufl import joint_ranks

    ranks = joint_ranks(objects)
    return b"" if ranks is None else _spell(met, iter(ranks)).encode()


def _flatten(met: list[object]) -> Iterator[object]:
    for item in met:
        if isinstance(item, Unordered):
            for _, inside in item.members:
                yield from _flatten(inside)
        else:
            yield item


def _spell(met: list[object], ranks: Iterator[list[int]]) -> str:
    words = []
    for item in met:
        if isinstance(item, Unordered):
            members = [digest.hex() + _spell(inside, ranks) for digest, inside in item.members]
            words.append("{" + ",".join(sorted(members)) + "}")
        else:
            words.append(str(next(ranks)))
    return "(" + "".join(words) + ")"
