"""Two texts as HTML rows, side by side. Everything taken from them is escaped here."""

from __future__ import annotations

import itertools
import re
import string
from collections.abc import Iterator, Mapping, Sequence
from html import escape

from spmdcache.languages.difference import Difference
from spmdcache.report.linediff import Alignment, differing_part
from spmdcache.wording import common_length, counted

_CONTEXT = 3
_MAX_FOLDED = 300  # unchanged lines that can be unfolded in one place
_MAX_LINES = 50_000  # that are lined up, from the first difference on
_ROW_SIZE = 1000  # characters of HTML that a row may take on average
_MAX_WIDTH = 1500  # characters shown of one line
_NO_BLANKS = str.maketrans("", "", string.whitespace)
_NAME = re.compile(r"\b[A-Za-z_]\w*")
_TOKEN = re.compile(r"\d[\w.]*|\w+|\s+|.", re.DOTALL)


class SideBySide:
    """`anchor` becomes the id of the row that `difference` gives as its evidence."""

    def __init__(self, a: str, b: str, difference: Difference | None = None, anchor: str = ""):
        self._skipped, *texts = differing_part(a, b)
        sides = [text.removesuffix("\n").split("\n", _MAX_LINES) if text else [] for text in texts]
        self._a, self._b = (lines[:_MAX_LINES] for lines in sides)
        self._is_whole = texts == [a, b] and max(map(len, sides)) <= _MAX_LINES
        self._renames: Mapping[str, str] = difference.renames if difference else {}
        self._anchor = anchor
        # Renamed lines belong beside each other, so they are aligned under their new names.
        self._renamed = [self._rename(line) for line in self._a] if self._renames else self._a
        ways = (self._renamed, self._a) if self._renames else (self._a,)
        self._opcodes = min(
            (Alignment(lines, self._b).get_opcodes() for lines in ways),
            key=lambda opcodes: sum(i2 - i1 for tag, i1, i2, _, _ in opcodes if tag != "equal"),
        )
        self._pairs = list(self._pair_up())
        self.evidence_row = (
            self._find(difference.lines[0]) if difference and difference.lines else None
        )

    def html(self, titles: Sequence[str], max_rows: int) -> str:
        head = "".join(f"<span>{escape(title)}</span>" for title in titles)
        blocks = self._blocks(unfoldable=_MAX_FOLDED if len(self._pairs) <= max_rows else 0)
        out, room = [], max_rows * _ROW_SIZE
        for block in itertools.islice(blocks, max_rows):
            out.append(block)
            if (room := room - len(block)) < 0:
                break
        if next(blocks, None) or not self._is_whole:
            out.append('<div class="gap">The rest is left out, to keep this page small.</div>')
        return f'<div class="diff"><div class="row head">{head}</div>\n{"".join(out)}</div>'

    def _rename(self, line: str) -> str:
        return _NAME.sub(lambda word: self._renames.get(word[0], word[0]), line)

    def _pair_up(self) -> Iterator[tuple[int | None, int | None]]:
        for tag, i1, i2, j1, j2 in self._opcodes:
            if tag == "equal":
                yield from zip(range(i1, i2), range(j1, j2), strict=True)
                continue
            # Within a change, lines that are alike but for their names go beside each other.
            sides = self._a[i1:i2], self._b[j1:j2]
            a, b = ([_NAME.sub("", line[:_MAX_WIDTH]) for line in lines] for lines in sides)
            for _, p1, p2, q1, q2 in Alignment(a, b).get_opcodes():
                yield from itertools.zip_longest(range(i1 + p1, i1 + p2), range(j1 + q1, j1 + q2))

    def _is_same(self, i: int | None, j: int | None) -> bool:
        return i is not None and j is not None and self._a[i] == self._b[j]

    def _find(self, evidence: str) -> int | None:
        wanted = evidence.strip().removeprefix("...").removesuffix("...").translate(_NO_BLANKS)
        for row, (i, j) in enumerate(self._pairs):
            line = "" if i is None or self._is_same(i, j) else self._a[i]
            if wanted and wanted in line.translate(_NO_BLANKS):
                return row
        return None

    def _blocks(self, unfoldable: int) -> Iterator[str]:
        runs = itertools.groupby(
            range(len(self._pairs)), lambda row: self._is_same(*self._pairs[row])
        )
        for same, run in runs:
            rows = list(run)
            before = _CONTEXT if rows[0] else 0
            after = _CONTEXT if rows[-1] < len(self._pairs) - 1 else 0
            if not same or len(rows) <= before + after + 4:
                yield from map(self._row, rows)
                continue
            yield from map(self._row, rows[:before])
            yield from self._fold(rows[before : len(rows) - after], unfoldable)
            yield from map(self._row, rows[len(rows) - after :])

    def _fold(self, rows: list[int], unfoldable: int) -> Iterator[str]:
        words = counted(len(rows), "unchanged line")
        if len(rows) > unfoldable:
            yield f'<div class="gap">{words}</div>'
        else:
            body = "".join(map(self._row, rows))
            yield f'<details><summary class="gap">{words}</summary>{body}</details>'

    def _row(self, row: int) -> str:
        i, j = self._pairs[row]
        left, right = _marked("" if i is None else self._a[i], "" if j is None else self._b[j])
        if self._is_same(i, j):
            style = "row"
        elif i is not None and j is not None and self._renamed[i] == self._b[j]:
            style = "row renamed"
        else:
            style = "row changed"
        cells = self._cells(i, left) + self._cells(j, right)
        marker = f' first" id="{self._anchor}' if row == self.evidence_row else ""
        return f'<div class="{style}{marker}">{cells}</div>\n'

    def _cells(self, index: int | None, content: str) -> str:
        if index is None:
            return '<span class="absent"></span><span class="absent"></span>'
        return f'<span data-line="{self._skipped + index + 1}"></span><span>{content}</span>'


def _marked(a: str, b: str) -> tuple[str, str]:
    """Both lines as HTML, with the tokens that differ marked."""
    if max(len(a), len(b)) > _MAX_WIDTH:
        start = 0 if a == b else max(0, common_length(a, b) - _MAX_WIDTH // 4)
        a, b = _window(a, start), _window(b, start)
    if a == b or not a or not b:
        return escape(a), escape(b)
    x, y = _TOKEN.findall(a), _TOKEN.findall(b)
    left = right = ""
    for tag, i1, i2, j1, j2 in _token_opcodes(x, y):
        left += _span("".join(x[i1:i2]), tag)
        right += _span("".join(y[j1:j2]), tag)
    return left, right


def _token_opcodes(x: list[str], y: list[str]) -> Sequence[tuple[str, int, int, int, int]]:
    same = [p == q for p, q in zip(x, y, strict=False)]
    if len(x) == len(y) and 2 * sum(same) > len(x):  # one shape: swapped names are no move
        return [("equal" if eq else "replace", n, n + 1, n, n + 1) for n, eq in enumerate(same)]
    return Alignment(x, y, spare=4000).get_opcodes()  # a page has thousands of rows


def _window(line: str, start: int) -> str:
    end = start + _MAX_WIDTH
    return "…" * bool(start) + line[start:end] + "…" * (len(line) > end)


def _span(text: str, tag: str) -> str:
    return escape(text) if tag == "equal" or not text else f"<mark>{escape(text)}</mark>"
