"""`spmdcache diff`: how two kernels, or the kernels in a dump, differ. Needs no MPI."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

from spmdcache import formats
from spmdcache.cli.progress import status_line
from spmdcache.languages.c.compare import MAX_CHARACTERS, MAX_TOKENS
from spmdcache.languages.c.tokens import MAX_NESTING
from spmdcache.languages.difference import Difference, Kind
from spmdcache.report.classify import keeps_bits, severity
from spmdcache.report.findings import CAVEAT, difference_as_data
from spmdcache.report.linediff import unified
from spmdcache.tools import sources
from spmdcache.tools.diff.cases import Case, of_tree, of_two_files
from spmdcache.tools.diff.page import render_page
from spmdcache.wording import as_json, clip, head, show

_LISTED = 8
_DIFF_LINES = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "first",
        metavar="A",
        type=Path,
        help="a source file; or a dump, a folder of dumps or PyOP2's mismatching-kernels, "
        "as a folder or a tar or zip archive",
    )
    parser.add_argument("second", metavar="B", type=Path, nargs="?", help="a second source file")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    parser.add_argument("--html", metavar="FILE", type=Path, help="write a side-by-side page")
    parser.epilog = (
        f"Exit 0: identical; 1: they differ; 2: bad input, or a crash. "
        f"Limits: {sources.MAX_FILE >> 20} MiB "
        f"and brackets {MAX_NESTING:,} deep in a file; {sources.MAX_FILES:,} files, "
        f"{sources.MAX_TOTAL >> 30} GiB in all, {sources.MAX_DISTINCT >> 20} MiB of different "
        f"texts and folders {sources.MAX_FOLDER_DEPTH} deep in a folder or archive. "
        f"C of more than {MAX_TOKENS:,} tokens or {MAX_CHARACTERS >> 20} MiB is compared as text."
    )


def run(arguments: argparse.Namespace) -> int:
    first, second, page = arguments.first, arguments.second, arguments.html
    if page and page.exists() and any(page.samefile(given) for given in (first, second or first)):
        raise sources.InputError(f"--html would overwrite the input {page}: name another file")
    with status_line() as say:
        say("reading and comparing")
        cases = [of_two_files(first, second)] if second else of_tree(first, say)
        worst = max((case.report.difference for case in cases), key=severity)
        say("lining up the differences")
        if page:
            page.write_text(render_page(cases), encoding="utf-8", errors="backslashreplace")
        text = _in_json(cases, worst) if arguments.json else _in_words(cases, page)
    show(text)
    return int(worst.kind is not Kind.IDENTICAL)


def _in_json(cases: Sequence[Case], worst: Difference) -> str:
    mismatches = [{"path": case.where, **case.report.as_data()} for case in cases]
    return as_json({"format": formats.DUMP, **difference_as_data(worst), "mismatches": mismatches})


def _in_words(cases: Sequence[Case], page: Path | None) -> str:
    blocks = []
    for case in cases:
        title = f"{clip(case.where, 300)}: {case.report.headline()}"
        lines = list(case.report.lines(_LISTED))
        blocks.append("\n  ".join([title, *lines]) if case.where else "\n".join(lines))
    if len(cases) == 1:
        blocks.append("\n".join(head(_diff(cases[0]), _DIFF_LINES)))
    kinds = (case.report.difference for case in cases)
    if any(keeps_bits(each) and each.kind is not Kind.IDENTICAL for each in kinds):
        blocks.append(CAVEAT)
    if page:
        blocks.append(f"side by side: {page}")
    return "\n\n".join(filter(None, blocks))


def _diff(case: Case) -> str:
    a, b = case.report.variants[0], case.report.worst
    if canonical := case.canonical_pair(b):
        return unified(*canonical, (f"{a.file} (canonical)", f"{b.file} (canonical)"))
    return unified(*case.pair(b), (a.file, b.file))
