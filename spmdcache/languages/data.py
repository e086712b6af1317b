"""How two numbers, two arrays, or two texts that are not C differ."""

from __future__ import annotations

import ast
import itertools
import math
import re
import warnings
from collections.abc import Iterator
from typing import Any

from spmdcache.languages.difference import Difference, Kind, last_digit_ulps
from spmdcache.wording import common_length, excerpts

_MAX_PYTHON = 1 << 19  # characters; a syntax tree takes some hundred times its source
_MAX_HINTED = 4 << 20

_ENDED = "(the text has ended)"
_FLOAT = re.compile(r"(?<![\w.])(?:(?:\d++\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d++[eE][-+]?\d+)")
_LINE = re.compile(r"^.*", re.MULTILINE)
_NAME = re.compile(r"\b([A-Za-z_]\w*)")


def compare_numbers(a: complex, b: complex) -> Difference:
    """Compare floats or complex numbers. NaN equals NaN; the two zeros are not identical."""
    if repr(a) == repr(b):
        return Difference(Kind.IDENTICAL)
    close = _close(a.real, b.real) and _close(a.imag, b.imag)
    return Difference(Kind.LAST_DIGITS if close else Kind.DIFFERENT, f"{a!r} against {b!r}")


def _close(a: float, b: float) -> bool:
    return a == b or abs(a - b) <= last_digit_ulps(8) * math.ulp(min(abs(a), abs(b)))


def compare_bytes(a: bytes, b: bytes) -> Difference:
    if a == b:
        return Difference(Kind.IDENTICAL)
    step = 1 << 16
    start = next(at for at in itertools.count(0, step) if a[at : at + step] != b[at : at + step])
    start += common_length(a[start : start + step], b[start : start + step])
    evidence = f"{len(a):,} and {len(b):,} bytes that part at offset {start:,}"
    return Difference(Kind.DIFFERENT, evidence)


def compare_arrays(a: Any, b: Any) -> Difference:
    import numpy

    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return Difference(Kind.DIFFERENT, f"{a.dtype}{a.shape} against {b.dtype}{b.shape}")
    x, y = numpy.ravel(a), numpy.ravel(b)
    if a.dtype.kind in "fc":
        changed, far = _float_changes(x.real, y.real)
        if a.dtype.kind == "c":
            also_changed, also_far = _float_changes(x.imag, y.imag)
            changed, far = changed | also_changed, far | also_far
    else:
        changed = far = (x != y) & ((x == x) | (y == y))  # NaT equals NaT
    if not changed.any():
        return Difference(Kind.IDENTICAL)
    first = (far if far.any() else changed).argmax()
    evidence = f"{x[first]!s} against {y[first]!s}"
    if a.ndim:
        index = [int(each) for each in numpy.unravel_index(first, a.shape)]
        evidence += f" at {index}; {changed.sum():,} of {x.size:,} entries changed"
    return Difference(Kind.DIFFERENT if far.any() else Kind.LAST_DIGITS, evidence)


def _float_changes(x: Any, y: Any) -> tuple[Any, Any]:
    """Masks of the entries that differ at all, and of those that differ beyond rounding."""
    import numpy

    ulps = last_digit_ulps(x.dtype.itemsize)
    with numpy.errstate(all="ignore"):
        same = (x == y) & (numpy.signbit(x) == numpy.signbit(y))
        changed = ~(same | (numpy.isnan(x) & numpy.isnan(y)))
        close = abs(x - y) <= ulps * numpy.spacing(numpy.minimum(abs(x), abs(y)))
        # A tabulated zero comes out as 1e-17 on one CPU and as -2e-17 on another.
        scale = min(1, abs(x[numpy.isfinite(x)]).max(initial=0))
        noise = numpy.maximum(abs(x), abs(y)) <= ulps * numpy.finfo(x.dtype).eps * scale
    return changed, changed & ~(close | noise)


def compare_text(a: str, b: str) -> Difference:
    """Compare unequal texts. Only a language that we parse can be said to keep its meaning."""
    tree = _python_tree(a)
    if tree is not None and tree == _python_tree(b):
        return Difference(Kind.FORMATTING, "Python that differs only in layout and comments")
    start = a.rfind("\n", 0, common_length(a, b)) + 1
    pairs = itertools.zip_longest(*((m[0] for m in _LINE.finditer(text, start)) for text in (a, b)))
    numbered = enumerate(pairs, a.count("\n", 0, start) + 1)
    changed = ((number, x, y) for number, (x, y) in numbered if x != y)
    first = next(changed)
    for number, x, y in itertools.chain([first], changed):
        if x is None or y is None or not _only_last_digits(x, y):
            lines = excerpts(_ENDED if x is None else x, _ENDED if y is None else y)
            return Difference(Kind.DIFFERENT, f"line {number}{_hint(a, b)}", lines=lines)
    number, x, y = first
    return Difference(Kind.LAST_DIGITS, f"a number on line {number}", lines=excerpts(x, y))


def _python_tree(text: str) -> str | None:
    """The syntax of Python source that defines a function.

    Less would not do: `#define N 1` is valid Python, too.
    """
    if len(text) > _MAX_PYTHON or not re.search(r"^[ \t]*(async )?def \w", text, re.MULTILINE):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.dump(ast.parse(text))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _only_last_digits(a: str, b: str) -> bool:
    for (before, p), (other, q) in zip(_floats(a), _floats(b), strict=False):
        if before != other or bool(p) != bool(q):
            return False
        # "1.1" and "1.10" are one float, but may be two version numbers.
        if p != q and (float(p) == float(q) or not _close(float(p), float(q))):
            return False
    return True


def _floats(line: str) -> Iterator[tuple[str, str]]:
    """Each float with the text before it, and then the rest. A line may be megabytes long."""
    end = 0
    for match in _FLOAT.finditer(line):
        yield line[end : match.start()], match[0]
        end = match.end()
    yield line[end:], ""


def _hint(a: str, b: str) -> str:
    """A guess at what the texts differ in, for the evidence."""
    if max(len(a), len(b)) > _MAX_HINTED:
        return ""
    if a.split() == b.split():
        what = "blanks"
    elif sorted(a.split("\n")) == sorted(b.split("\n")):
        what = "the order of lines"
    elif _numbered_words(a) == _numbered_words(b):
        what = "words or names"
    else:
        return ""
    return f"; only {what} changed, which may matter in text that is not parsed as C"


def _numbered_words(text: str) -> tuple[list[str], list[int]]:
    pieces = _NAME.split(text)
    numbers: dict[str, int] = {}
    return pieces[::2], [numbers.setdefault(name, len(numbers)) for name in pieces[1::2]]
