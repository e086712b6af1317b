"""Keeps messages short and printable, whatever goes into them."""

from __future__ import annotations

import bisect
import json
import re
import sys
from collections.abc import Iterator, Sequence


def clip(text: str, width: int = 100) -> str:
    """`text` on one line of about `width` characters, with control characters spelled out."""
    shown = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text[:width])
    return shown + "..." if len(text) > width else shown


def head(text: str, count: int) -> Iterator[str]:
    """The first lines of `text`, and how many are left."""
    lines = text.removesuffix("\n").split("\n", count) if text else []
    yield from (clip(line[:201].expandtabs(4), 200) for line in lines[:count])
    if len(lines) > count:
        yield "... and " + counted(lines[count].count("\n") + 1, "more line")


def as_json(content: object) -> str:
    """Indented, but with each list of ranks on one line."""
    text = json.dumps(content, indent=2)  # its strings hold no raw newline, so none can match
    return re.sub(r"\[\n[\d,\s]+\]", lambda ranks: "".join(ranks[0].split()), text) + "\n"


def show(text: str) -> None:
    """Print `text`, ending its last line; also where a batch job's locale is ASCII."""
    encoding = sys.stdout.encoding or "utf-8"
    text = text.rstrip("\n").encode(encoding, errors="backslashreplace").decode(encoding)
    print(text, flush=True)


def common_length(a: Sequence[object], b: Sequence[object]) -> int:
    """The length of the longest common start, found without a loop over the items."""
    ends = range(1, min(len(a), len(b)) + 1)
    return bisect.bisect(ends, False, key=lambda end: a[:end] != b[:end])


def excerpts(a: str, b: str, width: int = 100) -> tuple[str, str]:
    """The stretch of two lines in which they part."""
    start = common_length(a, b)
    if start < width * 3 // 4:
        return clip(a, width), clip(b, width)
    start -= width // 3
    return "..." + clip(a[start:], width), "..." + clip(b[start:], width)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
