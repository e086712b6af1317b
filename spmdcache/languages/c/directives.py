"""Puts neighbouring directives in one order, where theirs cannot matter.

The standard lets its headers be included in any order. A macro's body is expanded where it is
used, so the definitions of different names commute even if one mentions the other.
"""

from __future__ import annotations

import dataclasses
import graphlib
import itertools
import re

from spmdcache.languages.c.tokens import WORD, Tokens

_DEFINITION = re.compile(r"#(?:define|undef) [^\W\d][\w]*+(?![$\\])")
_INCLUDE = re.compile(r'#include ?(<.*>|".*")')


def in_order(tokens: Tokens) -> Tokens:
    """The tokens with each such run sorted. They keep their offsets in the source."""
    texts, offsets = tokens.texts, tokens.offsets

    def run_of(numbered: tuple[int, int]) -> tuple[int, str]:
        number, index = numbered
        include = _INCLUDE.fullmatch(texts[index])
        if include and tokens.dialect.is_self_contained(include[1]):
            return index - number, "include"
        return index - number, "define" if _DEFINITION.match(texts[index]) else ""

    moves: dict[int, int] = {}
    directives = enumerate(index for index, text in enumerate(texts) if text[0] == "#")
    for (_, kind), run in itertools.groupby(directives, run_of):
        places = [index for _, index in run]
        if kind and len(places) > 1:
            order = (_includes if kind == "include" else _definitions)(places, texts)
            moves.update((new, old) for new, old in zip(places, order, strict=True) if new != old)
    if not moves:
        return tokens
    texts, offsets = [*texts], [*offsets]
    for new, old in moves.items():
        texts[new], offsets[new] = tokens.texts[old], tokens.offsets[old]
    return dataclasses.replace(tokens, texts=texts, offsets=offsets)


def _includes(places: list[int], texts: list[str]) -> list[int]:
    return sorted(places, key=lambda index: texts[index].removeprefix("#include").strip())


def _definitions(places: list[int], texts: list[str]) -> list[int]:
    """By name, but after the macros that they use. The lines about one name keep their order."""
    lines: dict[str, list[int]] = {}
    for index in places:
        lines.setdefault(WORD.findall(texts[index])[1], []).append(index)
    sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for name, own in lines.items():
        words = {word for index in own for word in WORD.findall(texts[index])[2:]}
        sorter.add(name, *(word for word in words - {name} if word in lines))
    try:
        sorter.prepare()
    except graphlib.CycleError:
        names = sorted(lines)
    else:
        names = []
        while ready := sorted(sorter.get_ready()):
            names += ready
            sorter.done(*ready)
    return [index for name in names for index in lines[name]]
