"""Finds the first step where the journals of two runs differ."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from spmdcache.keys import Part, changed_parts
from spmdcache.languages.difference import Kind
from spmdcache.ranks import named
from spmdcache.report.classify import compare
from spmdcache.tools.compare import drift
from spmdcache.tools.compare.journal_reader import JournalError, Line, RankJournal, RunJournal
from spmdcache.tools.trials.samples import quoted_evidence
from spmdcache.wording import counted


class Divergence(NamedTuple):
    """Where one rank's two journals first differ. Steps count from 1."""

    step: int
    rank: int
    what: Literal["key", "code", "value", "steps", "cut-off"]
    subject: str
    site: str
    evidence: str
    kind: Kind | None = None
    absolute: float | None = None
    relative: float | None = None
    position: tuple[int, ...] | None = None


class Comparison:
    """Compares two runs. `divergences` has one for each rank that differs, earliest first."""

    def __init__(self, a: RunJournal, b: RunJournal, tolerance: drift.Tolerance) -> None:
        self._runs = a, b
        self._tolerance = tolerance
        self.steps = 0
        self.ranks = sorted(a.ranks.keys() | b.ranks.keys())  # those that have a journal
        self.whole = len(self.ranks) == max(a.size, b.size)
        found = filter(None, map(self._first_divergence, self.ranks))
        # When a job is killed its ranks stop at odd places, which says less than a difference.
        self.divergences = sorted(found, key=lambda each: (each.what == "cut-off", *each[:2]))
        self.notes = [*self._run_notes(), *self._environment_notes()]

    def _first_divergence(self, rank: int) -> Divergence | None:
        a, b = journals = [run.ranks.get(rank) for run in self._runs]
        pairs = itertools.zip_longest(*(each.steps() if each else () for each in journals))
        divergence = None
        for step, (x, y) in enumerate(pairs, 1):  # read to the end, which has the environment
            self.steps = max(self.steps, step)
            if divergence is not None:
                continue
            if a and b and x and y:
                fields = self._difference(a, x, b, y)
            else:
                fields = self._absence(self._runs[bool(x)], rank, step)
            if fields is not None:
                divergence = Divergence(
                    step, rank, subject=_subject(x or y), site=(x or y)["site"], **fields
                )
        return divergence

    @staticmethod
    def _absence(run: RunJournal, rank: int, step: int) -> dict[str, Any]:
        if rank >= run.size:
            return {"what": "steps", "evidence": f"{run.folder} has {counted(run.size, 'rank')}"}
        if rank not in run.ranks:
            return {"what": "steps", "evidence": f"{run.folder} has no file of rank {rank}"}
        steps = counted(step - 1, "step")
        if run.ranks[rank].ended:
            return {"what": "steps", "evidence": f"{run.folder} ends after {steps}"}
        return {"what": "cut-off", "evidence": f"{run.folder} is cut off after {steps}"}

    def _difference(
        self, a: RankJournal, x: Line, b: RankJournal, y: Line
    ) -> dict[str, Any] | None:
        if any(x.get(name) != y.get(name) for name in ("type", "label", "function")):
            return {"what": "steps", "evidence": f"{self._runs[1].folder} has {_subject(y)} here"}
        if x["type"] == "value":
            found = drift.between(_value(a, x), _value(b, y), self._tolerance)
            return None if found is None else {"what": "value", **found._asdict()}
        if x["key"] != y["key"] and not _are_one_call(a, x, b, y):
            return {"what": "key", "evidence": "; ".join(changed_parts(_parts(a, x), _parts(b, y)))}
        if x["code"] == y["code"]:
            return None
        old, new = a.data(x).decode(errors="replace"), b.data(y).decode(errors="replace")
        if a.keys != b.keys and old != new and _as_released(old) == _as_released(new):
            return None
        difference = compare(old, new)
        kind = Kind.DIFFERENT if difference.kind is Kind.IDENTICAL else difference.kind
        return {"what": "code", "kind": kind, "evidence": f"{kind} ({quoted_evidence(difference)})"}

    def _run_notes(self) -> Iterator[str]:
        a, b = self._runs
        if a.size != b.size:
            yield f"{a.folder} has {counted(a.size, 'rank')} and {b.folder} has {b.size}"
        for run in self._runs:
            if run.runs > 1:
                yield f"{run.folder} was used by {run.runs} runs; only the latest is compared"
            if absent := [rank for rank in range(run.size) if rank not in run.ranks]:
                yield (
                    f"{run.folder} has no file of {named(absent)}: no step was taken there,"
                    " or the files are on another node"
                )
            if ranks := [rank for rank, journal in run.ranks.items() if not journal.ended]:
                yield f"{run.folder} is cut off on {named(ranks)}: killed, or still running"

    def _environment_notes(self) -> Iterator[str]:
        a, b = self._runs
        changes: dict[str, dict[int, str]] = defaultdict(dict)
        for rank in sorted(a.ranks.keys() & b.ranks.keys()):
            old, new = a.ranks[rank].environment, b.ranks[rank].environment
            for name in old:  # a warm run loads fewer packages, which is no difference
                if new.get(name, old[name]) != old[name]:
                    changes[name][rank] = f"{old[name]} against {new[name]}"
        for name, by_rank in changes.items():
            rank, change = next(iter(by_rank.items()))
            example = f"on rank {rank}, " if len(set(by_rank.values())) > 1 else ""
            yield f"{name} differs on {named(list(by_rank))}: {example}{change}"


def _subject(entry: Line) -> str:
    if entry["type"] == "value":
        return f"record({entry['label']!r})"
    return f"{entry['function']}({entry['arguments']})"


def _are_one_call(a: RankJournal, x: Line, b: RankJournal, y: Line) -> bool:
    """Keys of two schemes have other digests, so they go by what their common parts show."""
    old, new = _parts(a, x), _parts(b, y)
    return a.keys != b.keys and all(old[name].shown == new[name].shown for name in old.keys() & new)


def _as_released(text: str) -> str:
    """The first release's journals hold its canonical form, which was another."""
    from spmdcache.languages.c import RELEASED, canonicalize_c, comparable_dialect, form_of

    return comparable_dialect(canonicalize_c(form_of(text, RELEASED).text))


def _parts(journal: RankJournal, entry: Line) -> dict[str, Part]:
    return {name: Part(*part) for name, part in journal.parts.get(entry["key"], {}).items()}


def _value(journal: RankJournal, entry: Line) -> Any:
    try:
        if "number" in entry:
            return _number(entry["number"])
        import numpy

        return numpy.frombuffer(journal.data(entry), entry["dtype"]).reshape(entry["shape"])
    except (KeyError, TypeError, ValueError):
        raise JournalError(f"{journal.path} is damaged at {_subject(entry)}") from None


def _number(text: str) -> drift.Number:
    if "j" in text:
        return complex(text)
    return int(text) if text.lstrip("-").isdigit() else float(text)
