"""A generated result, in a form that a process without the script's classes can compare."""

from __future__ import annotations

import contextlib
import dataclasses
import pickle
from collections.abc import Iterator
from types import FunctionType
from typing import NamedTuple

from spmdcache.keys import content_digest, fingerprint
from spmdcache.languages.canonical import is_loopy
from spmdcache.languages.difference import Difference, Kind
from spmdcache.report.classify import compare, severity, within
from spmdcache.report.render import as_text
from spmdcache.report.structure import brief, descend, is_array, members
from spmdcache.wording import excerpts

_MAX_PIECES = 10_000


class Sample(NamedTuple):
    digest: str
    text: str
    pieces: bytes  # a pickled list of (path, source, kernel, array or number)


class _TooLarge(Exception):
    """A result has too many pieces, or a cycle."""


def sample(value: object) -> Sample:
    text = as_text(value)[0]
    try:
        pieces = pickle.dumps(
            [(at, x if _is_comparable(x) else brief(x)) for at, x in _leaves(value)]
        )
    except Exception:  # the text still tells the kind, if less exactly
        pieces = pickle.dumps([("", text)])
    return Sample(content_digest(value), text, pieces)


def sample_uncached(value: object) -> Sample:
    """Sample a result that need not pickle: functions in it count by their code, not by name."""
    functions = []
    with contextlib.suppress(_TooLarge):
        for _, leaf in _leaves(value):
            if isinstance(leaf, FunctionType):
                functions.append(fingerprint(leaf))
    plain = sample(value)
    return plain._replace(digest=content_digest((plain.digest, functions)))


def classify(a: Sample, b: Sample) -> Difference:
    """How two samples with different digests differ."""
    try:
        left, right = pickle.loads(a.pieces), pickle.loads(b.pieces)
    except Exception:  # a kernel that refers to the script's own classes
        left = right = []
    found = []
    if [path for path, _ in left] == [path for path, _ in right]:
        pairs = zip(left, right, strict=True)
        found = [within(path, compare(x, y)) for (path, x), (_, y) in pairs]
    worst = max(found, key=severity, default=None)
    if worst is None or worst.kind is Kind.IDENTICAL:
        worst = compare(a.text, b.text)
    if worst.kind is Kind.IDENTICAL:
        return Difference(Kind.DIFFERENT, "in a part that cannot be shown as text")
    return dataclasses.replace(worst, evidence=quoted_evidence(worst))


def quoted_evidence(difference: Difference) -> str:
    """The evidence, with the two lines that differ unless it quotes them itself."""
    if difference.lines is None or "`" in difference.evidence:
        return difference.evidence
    a, b = excerpts(difference.lines[0].strip(), difference.lines[1].strip(), width=60)
    return f"{difference.evidence}: `{a}` against `{b}`"


def _is_comparable(leaf: object) -> bool:
    return type(leaf) in (str, bytes, float, complex) or is_loopy(leaf) or is_array(leaf)


def _leaves(root: object) -> Iterator[tuple[str, object]]:
    pending = [("", root)]
    for _ in range(_MAX_PIECES):
        if not pending:
            return
        path, value = pending.pop()
        if (held := members(value)) is None:
            yield path, value
        else:
            pending += [(descend(path, step), item) for step, item in reversed(held)]
    raise _TooLarge
