"""Line diffs in near-linear time; `difflib` alone takes minutes on a long kernel."""

from __future__ import annotations

import bisect
import difflib
from collections import Counter
from collections.abc import Iterator, Sequence

_SMALL = 40_000  # the product of two lengths that `difflib` may be given


class Alignment(difflib.SequenceMatcher[str]):
    """Anchors on lines that occur once on each side, and matches the gaps between them."""

    def __init__(self, a: Sequence[str], b: Sequence[str]) -> None:
        super().__init__(None, a, b)
        self._a, self._b = a, b

    def get_matching_blocks(self) -> list[difflib.Match]:
        blocks: list[difflib.Match] = []
        for i, j in _equal_lines(self._a, self._b):
            last = blocks[-1] if blocks else None
            if last and (last.a + last.size, last.b + last.size) == (i, j):
                blocks[-1] = difflib.Match(last.a, last.b, last.size + 1)
            else:
                blocks.append(difflib.Match(i, j, 1))
        return [*blocks, difflib.Match(len(self._a), len(self._b), 0)]


def _split_lines(text: str) -> list[str]:
    """Lines with their ends. Unlike `str.splitlines`, it counts them as a compiler does."""
    *lines, last = text.split("\n")
    return [line + "\n" for line in lines] + ([last] if last else [])


def changed_lines(a: str, b: str) -> int:
    opcodes = Alignment(_split_lines(a), _split_lines(b)).get_opcodes()
    return sum(max(i2 - i1, j2 - j1) for tag, i1, i2, j1, j2 in opcodes if tag != "equal")


def unified(a: str, b: str, names: tuple[str, str]) -> str:
    """A diff that `patch` applies; empty for equal texts."""
    if a == b:
        return ""
    old, new = _split_lines(a), _split_lines(b)
    out = [f"--- {names[0]}\n", f"+++ {names[1]}\n"]
    for hunk in Alignment(old, new).get_grouped_opcodes():
        (_, i1, _, j1, _), (_, _, i2, _, j2) = hunk[0], hunk[-1]
        out.append(f"@@ -{i1 + (i2 > i1)},{i2 - i1} +{j1 + (j2 > j1)},{j2 - j1} @@\n")
        for tag, i1, i2, j1, j2 in hunk:
            out += [(" " if tag == "equal" else "-") + line for line in old[i1:i2]]
            out += ["+" + line for line in new[j1:j2] if tag != "equal"]
    unended = "\n\\ No newline at end of file\n"
    return "".join(line if line.endswith("\n") else line + unended for line in out)


def _equal_lines(a: Sequence[str], b: Sequence[str]) -> Iterator[tuple[int, int]]:
    i = j = 0
    for next_i, next_j in [*_anchors(a, b), (len(a), len(b))]:
        if next_i > i and next_j > j:
            yield from ((i + x, j + y) for x, y in _in_gap(a[i:next_i], b[j:next_j]))
        if next_i < len(a):
            yield next_i, next_j
        i, j = next_i + 1, next_j + 1


def _in_gap(a: Sequence[str], b: Sequence[str]) -> Iterator[tuple[int, int]]:
    if len(a) * len(b) <= _SMALL:
        for i, j, size in difflib.SequenceMatcher(None, a, b).get_matching_blocks():
            yield from zip(range(i, i + size), range(j, j + size), strict=True)
        return
    # Too long to search: line up the common end from behind, and the rest from the front.
    shorter = min(len(a), len(b))
    tail = next((n for n in range(shorter) if a[-1 - n] != b[-1 - n]), shorter)
    yield from ((n, n) for n in range(shorter - tail) if a[n] == b[n])
    yield from ((len(a) - n, len(b) - n) for n in range(tail, 0, -1))


def _anchors(a: Sequence[str], b: Sequence[str]) -> list[tuple[int, int]]:
    """The longest run of unique lines that both sides have in one order (patience sorting)."""
    in_a, in_b = Counter(a), Counter(b)
    place = {line: j for j, line in enumerate(b) if in_a[line] == in_b[line] == 1}
    tops: list[int] = []
    before: dict[int, tuple[int, int]] = {}  # line in b: its line in a, and the anchor before
    for i, line in enumerate(a):
        if (j := place.get(line)) is not None:
            pile = bisect.bisect(tops, j)
            before[j] = i, tops[pile - 1] if pile else -1
            tops[pile : pile + 1] = [j]
    anchors = []
    j = tops[-1] if tops else -1
    while j >= 0:
        anchors.append((before[j][0], j))
        j = before[j][1]
    return anchors[::-1]
