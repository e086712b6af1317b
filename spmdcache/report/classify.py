"""`compare`: the kind of difference between any two results."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from spmdcache.languages import data, languages_with
from spmdcache.languages.difference import Difference, Kind
from spmdcache.report.structure import Members, any_members, brief, descend, is_array
from spmdcache.wording import clip, excerpts

_IDENTICAL = Difference(Kind.IDENTICAL)
_MILDEST_FIRST = list(Kind)


def compare(a: object, b: object) -> Difference:
    """How two generated results differ: the worst kind that applies, with its evidence.

    Takes C source, loopy kernels, other text, numbers and arrays, and containers and objects
    that hold these; the evidence then starts with the path to the part it is about.
    """
    worst = _IDENTICAL
    for path, found in _differences(a, b):
        if severity(found) > severity(worst):
            worst = within(clip(path, 160), found)
        if worst.kind is Kind.DIFFERENT:
            break
    return worst


def within(path: str, difference: Difference) -> Difference:
    """`difference`, as found at this path into a result."""
    evidence = f"in result{path}: {difference.evidence}"
    return dataclasses.replace(difference, evidence=evidence) if path else difference


def severity(difference: Difference) -> int:
    return _MILDEST_FIRST.index(difference.kind)


def keeps_bits(difference: Difference) -> bool:
    return severity(difference) <= _MILDEST_FIRST.index(Kind.OPERAND_ORDER)


def _differences(a: object, b: object) -> Iterator[tuple[str, Difference]]:
    pending = [("", a, b)]
    seen: dict[tuple[int, int], object] = {}  # holds the pairs, so that no address is reused
    while pending:
        path, x, y = pending.pop()
        if x is y or (id(x), id(y)) in seen:
            continue
        seen[id(x), id(y)] = x, y
        if found := _compare_by_language(x, y):
            yield path, found
        elif type(x) is not type(y):
            names = excerpts(type(x).__qualname__, type(y).__qualname__)
            yield path, Difference(Kind.DIFFERENT, "type {} against type {}".format(*names))
        elif (left := any_members(x)) is None or (right := any_members(y)) is None:
            yield path, _compare_leaves(x, y)
        elif [step for step, _ in left] != [step for step, _ in right]:
            yield path, Difference(Kind.DIFFERENT, _unmatched(x, left, right))
        else:
            pairs = zip(reversed(left), reversed(right), strict=True)
            pending += [(descend(path, step), p, q) for (step, p), (_, q) in pairs]


def _compare_by_language(a: object, b: object) -> Difference | None:
    for language in languages_with("compare", a):
        if language in languages_with("compare", b):
            found: Difference = language.call("compare", a, b)
            if found is not NotImplemented:
                return found
    return None


def _unmatched(container: object, left: Members, right: Members) -> str:
    lone = {step for step, _ in left} ^ {step for step, _ in right}
    if lone and not isinstance(container, (list, tuple, set, frozenset)):
        return f"only one of them has {clip(min(lone))}"
    if len(left) != len(right):
        return f"length {len(left):,} against {len(right):,}"
    return "other keys, or the same in another order"


def _compare_leaves(a: Any, b: Any) -> Difference:
    if type(a) is str and a != b:
        return data.compare_text(a, b)
    if is_array(a):
        return data.compare_arrays(a, b)
    if type(a) in (float, complex):
        return data.compare_numbers(a, b)
    if type(a) in (bytes, bytearray):
        return data.compare_bytes(a, b)
    if (a == b) is True:
        return _IDENTICAL
    return Difference(Kind.DIFFERENT, "{} against {}".format(*excerpts(brief(a), brief(b))))
