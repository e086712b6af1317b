"""Explains a strict-mode mismatch, and leaves its sources on disk."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from spmdcache.languages.difference import Difference, Kind
from spmdcache.report.classify import compare
from spmdcache.report.findings import CAVEAT, STORED, Finding, Report, not_examined, worth_listing
from spmdcache.report.linediff import unified
from spmdcache.report.render import as_text
from spmdcache.wording import as_json, clip, head

_IN_MESSAGE = 4
_DIFF_LINES_IN_MESSAGE = 60


@dataclass
class Variant:
    """One distinct result, with the environment of a rank that has it.

    `ranks` is empty for the result that an earlier run stored.
    """

    ranks: list[int]
    raw: object
    canonical: object
    environment: dict[str, str]


class Mismatch(NamedTuple):
    message: str
    kind: Kind
    dump_dir: Path | None
    groups: list[list[int]]


def report_mismatch(
    *,
    function: str,
    arguments: str,
    key: str,
    site: str,
    communicator: str,
    size: int,
    variants: list[Variant],
    dump_dir: Path,
    note: str = "",
    unseen: int = 0,
) -> Mismatch:
    """Classify two or more variants and dump them. Never raises: other ranks are waiting.

    `unseen` counts further variants, which were not fetched from their ranks.
    """
    variants = sorted(variants, key=lambda variant: not variant.ranks)
    listed, left = worth_listing(len(variants), lambda n: _classify(variants[0], variants[n]))
    chosen = list(_examine(variants, listed))
    report = Report(
        [finding for finding, _, _ in chosen],
        len(variants) + unseen,
        function=function,
        arguments=arguments,
        key=key,
        site=site,
        communicator=communicator,
        size=size,
        note=f"{note}\n{not_examined(unseen + left)}".strip(),
        script=script_words(),
    )
    lines = list(report.lines(_IN_MESSAGE))
    folder: Path | None
    try:
        folder = _new_folder(dump_dir, function, key)
        for name, text in _files(report, chosen):
            (folder / name).write_bytes(text.encode(errors="backslashreplace"))
        lines.append(f"sources and diff: {folder}{os.sep}")
    except (OSError, ValueError, MemoryError) as error:
        folder = None
        lines.append(f"the dump could not be written ({error}); set SPMD_DUMP_DIR. The diff:")
        lines += _short_diff(chosen[0], next(each for each in chosen if each[0] is report.worst))
    groups = [list(variant.ranks) for variant in variants if variant.ranks]
    return Mismatch(
        "\n  ".join([report.headline(), *lines]), report.difference.kind, folder, groups
    )


class _Examined(NamedTuple):
    finding: Finding
    variant: Variant
    text: str


def _examine(variants: list[Variant], listed: dict[int, Difference | None]) -> Iterator[_Examined]:
    for number, difference in listed.items():
        variant = variants[number]
        name = str(number) if variant.ranks else STORED
        text, suffix = _text(variant.raw)
        file = f"variant-{name}{suffix}"
        finding = Finding(name, file, list(variant.ranks), difference, variant.environment)
        yield _Examined(finding, variant, text)


def _classify(first: Variant, other: Variant) -> Difference:
    """Compare two variants, as generated if possible, so that evidence has the user's names.

    The canonical forms decide if they are closer: `canonical=` may drop a date, say.
    """
    try:
        found = compare(first.raw, other.raw) if other.ranks else Difference(Kind.IDENTICAL)
        if found.kind in (Kind.IDENTICAL, Kind.DIFFERENT) and not _are_canonical(first, other):
            closer = compare(first.canonical, other.canonical)
            if found.kind is Kind.IDENTICAL or closer.kind not in (Kind.IDENTICAL, Kind.DIFFERENT):
                found = closer
    except Exception as error:
        return Difference(Kind.DIFFERENT, f"comparing them failed with {type(error).__name__}")
    if found.kind is Kind.IDENTICAL:
        return Difference(Kind.DIFFERENT, "their digests differ, in a part that cannot be shown")
    return found


def _are_canonical(*variants: Variant) -> bool:
    """Whether these were generated as texts that are their own canonical forms."""
    return all(v.ranks and type(v.raw) is str and v.raw == v.canonical for v in variants)


def _text(value: object) -> tuple[str, str]:
    try:
        return as_text(value)
    except Exception as error:
        return f"printing this {type(value).__name__} failed with {type(error).__name__}\n", ".txt"


def script_words() -> str:
    """What follows `spmdcache blame` to run this program again."""
    script = sys.argv[0] if sys.argv else ""
    if script.endswith(".py") and os.path.basename(script) != "__main__.py":
        return clip(shlex.join(sys.argv), 200)
    if test := os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]:
        return clip(shlex.join(["-m", "pytest", "--assert=plain", test]), 300)
    return "SCRIPT"


def _new_folder(parent: Path, function: str, key: str) -> Path:
    """`mkdir` is atomic, on NFS too, so concurrent jobs never share a folder."""
    name = re.sub(r"[^\w.]+", "_", function, flags=re.ASCII)[-80:].lstrip(".") or "function"
    parent = parent.absolute()
    parent.mkdir(parents=True, exist_ok=True)
    attempts = (f"-{number}" if number > 1 else "" for number in itertools.count(1))
    while True:
        with contextlib.suppress(FileExistsError):
            (folder := parent / f"{name}-{key[:8]}{next(attempts)}").mkdir()
            return folder


def _files(report: Report, chosen: list[_Examined]) -> Iterator[tuple[str, str]]:
    first = chosen[0]
    yield first.finding.file, first.text
    for other in chosen[1:]:
        yield other.finding.file, other.text
        raw = _raw_diff(first, other)
        yield f"0-{other.finding.name}.diff", raw
        same = _are_canonical(first.variant, other.variant)
        canonical = raw if same else _canonical_diff(first, other)
        if canonical.split("\n", 2)[2:] != raw.split("\n", 2)[2:]:
            yield f"0-{other.finding.name}.canonical.diff", canonical
    yield (
        "report.txt",
        "\n  ".join([report.headline(), *report.lines(len(chosen))])
        + (f"\n\n{CAVEAT}\nHost, CPU and the like are those of one rank of each variant.\n"),
    )
    yield "report.json", as_json(report.as_data())  # last, so that it marks a complete dump


def _raw_diff(first: _Examined, other: _Examined) -> str:
    return unified(first.text, other.text, (first.finding.file, other.finding.file))


def _canonical_diff(first: _Examined, other: _Examined) -> str:
    a, b = (_text(each.variant.canonical)[0] for each in (first, other))
    return unified(a, b, (f"{first.finding.file} (canonical)", f"{other.finding.file} (canonical)"))


def _short_diff(first: _Examined, other: _Examined) -> list[str]:
    """The start of the raw or the canonical diff, whichever is shorter."""
    diffs = filter(None, [_raw_diff(first, other), _canonical_diff(first, other)])
    shorter = min(diffs, key=lambda diff: diff.count("\n"), default="")
    return ["  " + line for line in head(shorter, _DIFF_LINES_IN_MESSAGE)]
