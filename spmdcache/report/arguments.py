"""Shows how ranks' arguments differ, for those that a language can write as the user did."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Literal

from spmdcache.keys.parts import show
from spmdcache.languages import languages_with
from spmdcache.wording import clip, excerpts

Cause = Literal["numbers", "order", "other"]

_NUMBER = re.compile(r"(?<![\w#.])-?\d+\.?\d*(?:e[-+]?\d+)?j?(?![\w.])")
_WORD = re.compile(r"[^\W\d]\w*|\*+|[+/]")  # a name or an operator
_LINES_QUOTED = 3
_WIDTH = 160


def written(values: Collection[object], names: Callable[[], Mapping[int, str]]) -> str:
    """Those of `values`, and of the items of tuples and lists among them, that have a notation.

    If there are any, the entries of dicts follow: they are the options that go with a form.
    """
    texts = []
    for value in values:
        for item in value if isinstance(value, (tuple, list)) else [value]:
            for language in languages_with("notation", item):
                if (text := language.call("notation", item, names())) is not NotImplemented:
                    texts.append(text)
                    break
    for options in values if texts else ():
        entries = options.items() if type(options) is dict else ()
        texts += sorted(f"option {show(name)} is {show(value)}\n" for name, value in entries)
    return "".join(texts)


def cause_of(texts: Sequence[str]) -> Cause:
    if len({frozenset(_WORD.findall(_NUMBER.sub("", text))) for text in texts}) > 1:
        return "other"
    numbers = [Counter(_NUMBER.findall(text)) for text in texts]
    if all(each == numbers[0] for each in numbers):
        return "order"
    return "numbers" if len({each.total() for each in numbers}) == 1 else "other"


def quotes(texts: Sequence[str]) -> Iterator[list[str]]:
    """For each text, the stretches in which it parts from the first, or the first from the next."""
    by_number = cause_of(texts) == "numbers"
    for text in texts:
        other = next(each for each in texts if each != text)
        yield (by_number and _own_numbers(text, other)) or _own_lines(text, other)


def _own_numbers(text: str, other: str) -> list[str]:
    """A line that has a number, or has it more often, and that the other text lacks."""
    own = Counter(_NUMBER.findall(text)) - Counter(_NUMBER.findall(other))
    others, found = set(other.splitlines()), []
    for line in text.splitlines():
        at = next((each.start() for each in _NUMBER.finditer(line) if each[0] in own), None)
        if at is not None and line not in others:
            start = max(0, at - _WIDTH // 3) if len(line) > _WIDTH else 0
            found.append("..." * bool(start) + clip(line[start:], _WIDTH))
    return found[:_LINES_QUOTED]


def _own_lines(text: str, other: str) -> list[str]:
    lines, others = text.splitlines(), other.splitlines()
    pairs = zip(lines, others + [""] * len(lines), strict=False)
    if len(lines) == len(others):
        differing = [(line, theirs) for line, theirs in pairs if line != theirs]
    else:
        known = set(others)
        differing = [(line, theirs) for line, theirs in pairs if line not in known]
    shown = [excerpts(line, theirs, _WIDTH)[0] for line, theirs in differing[:_LINES_QUOTED]]
    return shown or ["(fewer terms)" if len(lines) < len(others) else "(a term more often)"]
