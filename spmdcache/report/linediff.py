"""Line diffs in near-linear time; `difflib` alone takes minutes on a long kernel."""

from __future__ import annotations

import bisect
import difflib
from collections import Counter
from collections.abc import Iterator, Sequence

from spmdcache.wording import common_length

_SMALL = 40_000  # the product of two lengths that `difflib` may be given
_EFFORT = 20  # and the sum of all those products, for each line, besides what is `spare`
_WHOLE = 20_000  # lines; of longer texts, the common start and end are not aligned
_MAX_LINES = 200_000  # that are aligned, on each side
_CONTEXT = 3
_UNENDED = "\n\\ No newline at end of file\n"


class Alignment(difflib.SequenceMatcher[str]):
    """Anchors on lines that occur once on each side, and matches the gaps between them."""

    def __init__(self, a: Sequence[str], b: Sequence[str], spare: int = 10 * _SMALL) -> None:
        super().__init__(None, (), ())  # it would index `b`, for a search that is never made
        self._a, self._b = a, b
        self._effort = spare + _EFFORT * (len(a) + len(b))

    def get_matching_blocks(self) -> list[difflib.Match]:
        blocks: list[difflib.Match] = []
        for i, j in _equal_lines(self._a, self._b, self._effort):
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


def differing_part(a: str, b: str) -> tuple[int, str, str]:
    """Long texts without their common start and end, and how many lines that start had.

    A few common lines stay on both ends, as context.
    """
    if max(a.count("\n"), b.count("\n")) <= _WHOLE:
        return 0, a, b
    start = common_length(a, b) + 1
    for _ in range(_CONTEXT + 1):
        start = a.rfind("\n", 0, max(start - 1, 0)) + 1
    skipped, a, b = a.count("\n", 0, start), a[start:], b[start:]
    end = len(a) - common_length(a[::-1], b[::-1])
    for _ in range(2 * _CONTEXT + 1):  # the common end may reach back into the leading context
        end = a.find("\n", end) + 1 or len(a)
    return skipped, a[:end], b[: end + len(b) - len(a)]


def changed_lines(a: str, b: str) -> int:
    _, a, b = differing_part(a, b)
    if (longer := max(a.count("\n"), b.count("\n"))) > _MAX_LINES:
        return longer
    opcodes = Alignment(_split_lines(a), _split_lines(b)).get_opcodes()
    return sum(max(i2 - i1, j2 - j1) for tag, i1, i2, j1, j2 in opcodes if tag != "equal")


def unified(a: str, b: str, names: tuple[str, str]) -> str:
    """A diff that `patch` applies; empty for equal texts."""
    if a == b:
        return ""
    return "".join([f"--- {names[0]}\n+++ {names[1]}\n", *_hunks(*differing_part(a, b))])


def _hunks(skipped: int, a: str, b: str) -> Iterator[str]:
    def span(start: int, end: int) -> str:
        return f"{skipped + start + (end > start)},{end - start}"

    counts = [text.count("\n") + (text[-1:] not in "\n") for text in (a, b)]
    if max(counts) > _MAX_LINES:  # one hunk, which replaces it all
        yield f"@@ -{span(0, counts[0])} +{span(0, counts[1])} @@\n"
        yield from (_marked("-", a), _marked("+", b))
        return
    old, new = _split_lines(a), _split_lines(b)
    for hunk in Alignment(old, new).get_grouped_opcodes(_CONTEXT):
        (_, i1, _, j1, _), (_, _, i2, _, j2) = hunk[0], hunk[-1]
        yield f"@@ -{span(i1, i2)} +{span(j1, j2)} @@\n"
        for tag, i1, i2, j1, j2 in hunk:
            yield _marked(" " if tag == "equal" else "-", "".join(old[i1:i2]))
            yield _marked("+", "" if tag == "equal" else "".join(new[j1:j2]))


def _marked(mark: str, lines: str) -> str:
    body = lines.removesuffix("\n").replace("\n", "\n" + mark)
    return lines and mark + body + ("\n" if lines.endswith("\n") else _UNENDED)


def _equal_lines(a: Sequence[str], b: Sequence[str], effort: int) -> Iterator[tuple[int, int]]:
    # Common lines at both ends stay together: `patch` takes a lack of context for the file's end.
    head = common_length(a[:_CONTEXT], b[:_CONTEXT])
    tail = common_length(a[head:][::-1][:_CONTEXT], b[head:][::-1][:_CONTEXT])
    inner = _anchors(a[head : len(a) - tail], b[head : len(b) - tail])
    anchors = [(n, n) for n in range(head)] + [(head + i, head + j) for i, j in inner]
    anchors += [(len(a) - n, len(b) - n) for n in range(tail, -1, -1)]
    i = j = 0
    for next_i, next_j in anchors:
        if product := (next_i - i) * (next_j - j):
            search = product <= min(_SMALL, effort)
            effort -= product * search
            pairs = (_searched if search else _lined_up)(a[i:next_i], b[j:next_j])
            yield from ((i + x, j + y) for x, y in pairs)
        if next_i < len(a):
            yield next_i, next_j
        i, j = next_i + 1, next_j + 1


def _searched(a: Sequence[str], b: Sequence[str]) -> Iterator[tuple[int, int]]:
    if not set(a).isdisjoint(b):
        for i, j, size in difflib.SequenceMatcher(None, a, b).get_matching_blocks():
            yield from zip(range(i, i + size), range(j, j + size), strict=True)


def _lined_up(a: Sequence[str], b: Sequence[str]) -> Iterator[tuple[int, int]]:
    """For a gap too long to search: the common end from behind, and the rest from the front."""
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
