"""Finds the mismatches in what `diff` is given: two files, our dumps, or PyOP2's."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from spmdcache import formats
from spmdcache.languages.c.compare import is_parsed
from spmdcache.languages.canonical import canonicalize
from spmdcache.languages.difference import Difference
from spmdcache.report.classify import compare, keeps_bits
from spmdcache.report.findings import Finding, Report, not_examined, worth_listing
from spmdcache.report.linediff import changed_lines
from spmdcache.tools.sources import InputError, read_file, read_tree

_REPORT = "report.json"
_SOURCES = {".c", ".cc", ".cl", ".cpp", ".cu", ".cxx", ".loopy"}
_OUR_VARIANT = re.compile(r"variant-(\d+|stored)\.\w+")
_PYOP2_RANK = re.compile(r"src-rank(\d{1,9})\.\w+")


class Case(NamedTuple):
    """One mismatch. `texts` maps each listed variant's file name to its content."""

    where: str
    report: Report
    texts: Mapping[str, str]

    def pair(self, other: Finding) -> tuple[str, str]:
        return self.texts[self.report.variants[0].file], self.texts[other.file]

    def canonical_pair(self, other: Finding) -> tuple[str, str] | None:
        """Both canonical texts, if they show a real difference in at most half as many lines."""
        if other.difference is None or keeps_bits(other.difference):
            return None
        raw = self.pair(other)
        if not all(map(is_parsed, raw)) or (changed := changed_lines(*raw)) < 2:
            return None
        canonical = canonicalize(raw)
        return canonical if 0 < 2 * changed_lines(*canonical) <= changed else None


def of_two_files(a: Path, b: Path) -> Case:
    for path in (a, b):
        if path.is_dir():
            raise InputError(f"{path} is a folder: name two files, or one folder or archive")
    first, second = read_file(a), read_file(b)
    variants = [
        Finding("A", str(a), [], None),
        Finding("B", str(b), [], compare(first, second)),
    ]
    return Case("", Report(variants, 2), {str(a): first, str(b): second})


def of_tree(path: Path, say: Callable[[str], None]) -> list[Case]:
    """A case for each folder in `path` that holds a dump, or else several kernels."""
    folders: dict[PurePosixPath, dict[str, str]] = {}
    for name, text in read_tree(path, _is_wanted).items():
        folders.setdefault(name.parent, {})[name.name] = text
    cases = []
    for folder in sorted(folders, key=lambda folder: _natural(str(folder))):
        files, where = folders[folder], str(path / str(folder).lstrip("/"))
        per_rank = [name for name in files if _PYOP2_RANK.fullmatch(name)]
        kernels = per_rank or [name for name in files if name != _REPORT]
        if _REPORT in files and any(map(_OUR_VARIANT.fullmatch, files)):
            cases.append(_of_report(where, files))
        elif len(kernels) > 1:
            cases.append(_of_kernels(where, files, kernels, say))
    if not cases:
        raise InputError(
            f"{path} has no folder with two kernels to compare: expected a dump's {_REPORT} or "
            "PyOP2's src-rank<N>.c (collect them from every node; archives inside are not opened)"
        )
    return cases


def _is_wanted(path: PurePosixPath) -> bool:
    known = _OUR_VARIANT.fullmatch(path.name) or _PYOP2_RANK.fullmatch(path.name)
    return bool(known) or path.name == _REPORT or path.suffix.lower() in _SOURCES


def _natural(name: str) -> list[str]:
    """Sorts rank 9 before rank 10."""
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", name)]


def _of_report(where: str, files: Mapping[str, str]) -> Case:
    """Read a dump, trusting its report: the job compared the results, not just their listings."""
    try:
        content = json.loads(files[_REPORT])
        if content["format"] != formats.DUMP:
            raise InputError(
                f"{where}/{_REPORT} has format {content['format']!r}, and this spmdcache reads "
                f"format {formats.DUMP}: upgrade it, or name two of the variants' files"
            )
        report = Report.from_data(content)
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{where}/{_REPORT} is damaged ({error!r}): delete it, or name two of the files"
        ) from None
    for variant in report.variants:
        if variant.file not in files:
            raise InputError(f"{where} lacks {variant.file!r}, which its {_REPORT} lists")
    return Case(where, report, files)


def _of_kernels(
    where: str, files: Mapping[str, str], names: Sequence[str], say: Callable[[str], None]
) -> Case:
    holders: dict[str, list[str]] = {}
    for name in sorted(names, key=_natural):
        holders.setdefault(files[name], []).append(name)
    texts = list(holders)

    def classify(number: int) -> Difference:
        say(f"comparing variant {number + 1} of {len(texts)}")
        return compare(texts[0], texts[number])

    listed, left = worth_listing(len(texts), classify)
    variants = [
        Finding(str(number), holders[texts[number]][0], _ranks(holders[texts[number]]), difference)
        for number, difference in listed.items()
    ]
    report = Report(variants, len(texts), size=len(_ranks(names)), note=not_examined(left))
    return Case(where, report, files)


def _ranks(names: Sequence[str]) -> list[int]:
    return sorted({int(match[1]) for match in map(_PYOP2_RANK.fullmatch, names) if match})
