"""Mismatches as one HTML page that runs no script and loads nothing."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from html import escape
from importlib import resources

from spmdcache.languages.difference import Difference, Kind
from spmdcache.report.classify import severity
from spmdcache.report.findings import ADVICE, CAVEAT, PATIENCE, Finding, Report, holder, label
from spmdcache.tools.diff.cases import Case
from spmdcache.tools.diff.sidebyside import SideBySide
from spmdcache.wording import clip, counted

_MAX_ROWS = 12_000  # shared by all the comparisons on a page
_MIN_ROWS = 100
_MAX_RENAMES = 500


def render_page(cases: Sequence[Case]) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    pairs = sum(len(case.report.variants) - 1 for case in cases)
    rows = max(_MIN_ROWS, _MAX_ROWS // max(1, pairs))
    articles = (_article(case, f"m{number}", rows) for number, case in enumerate(cases))
    title = _title(cases[0]) if len(cases) == 1 else f"{len(cases):,} mismatches"
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>spmdcache diff: {escape(title)}</title>
<style>{style}</style>
{_contents(cases, title) if len(cases) > 1 else ""}
{"".join(articles)}
<footer>{CAVEAT}</footer>
</html>
"""


def _title(case: Case) -> str:
    if not case.where:
        return " against ".join(clip(variant.file) for variant in case.report.variants)
    return case.report.headline()


def _badge(kind: Kind) -> str:
    return f'<span class="kind {kind}">{kind}</span>'


def _contents(cases: Sequence[Case], title: str) -> str:
    items = (
        f'<li><a href="#m{number}">{escape(_title(case))}</a> {_badge(case.report.difference.kind)}'
        for number, case in enumerate(cases)
    )
    return f"<nav><h1>{title}</h1><ol>{''.join(items)}</ol></nav>"


def _article(case: Case, anchor: str, rows: int) -> str:
    report = case.report
    kind = report.difference.kind
    facts = "".join(f"<dt>{escape(name)}<dd>{escape(value)}" for name, value in _facts(report))
    others = [(each, each.difference) for each in report.variants if each.difference]
    others.sort(key=lambda other: -severity(other[1]))
    deadline = time.thread_time() + PATIENCE
    sections = (
        _section(case, *other, f"{anchor}-{n}", rows, parse=time.thread_time() < deadline)
        for n, other in enumerate(others)
    )
    return f"""<article id="{anchor}">
<h1>{escape(_title(case))}</h1>
<p class="faint">{escape(case.where)}</p>
<p>{_badge(kind)} {ADVICE[kind].meaning}</p>
<dl>{facts}</dl>
{"".join(sections)}
</article>"""


def _facts(report: Report) -> Iterator[tuple[str, str]]:
    yield from ((label(variant), holder(variant)) for variant in report.variants)
    if unlisted := report.variant_count - len(report.variants):
        yield "not shown", counted(unlisted, "more variant")
    for fact, values in report.environment_differences().items():
        yield fact, ", ".join(f"{value} (variant {name})" for name, value in values.items())
    if report.note:
        yield "note", report.note
    for line in report.advice():
        name, _, text = line.partition(": ")
        yield name, text
    if report.site:
        yield "called at", f"{report.site}, on {report.communicator}"


def _section(
    case: Case, other: Finding, difference: Difference, anchor: str, rows: int, *, parse: bool
) -> str:
    first = case.report.variants[0]
    titles = [f"{label(each)} · {holder(each)}" for each in (first, other)]
    raw = SideBySide(*case.pair(other), difference, anchor)
    parts = []
    if len(case.report.variants) > 2:
        names = escape(f"{label(first)} against {label(other)}")
        parts.append(f"<h2>{names} {_badge(difference.kind)}</h2>")
    link = "" if raw.evidence_row is None else f' <a href="#{anchor}">Go to the line</a>'
    evidence = re.sub("`([^`]*)`", r"<code>\1</code>", escape(clip(difference.evidence, 500)))
    parts.append(f"<p>{evidence}{link}</p>")
    if difference.renames:
        parts.append(_renames(difference))
    if parse and (canonical := case.canonical_pair(other)):
        parts.append(
            '<details class="aside" open><summary>What remains with names and order made '
            f"canonical</summary>{SideBySide(*canonical).html(titles, rows // 4)}</details>"
            "<p>As generated:</p>"
        )
    return f"<section>{''.join(parts)}{raw.html(titles, rows)}</section>"


def _renames(difference: Difference) -> str:
    pairs = [f"<code>{escape(a)} → {escape(b)}</code>" for a, b in difference.renames.items()]
    listed = ", ".join(pairs[:_MAX_RENAMES]) + ", …" * (len(pairs) > _MAX_RENAMES)
    summary = f"{counted(len(pairs), 'name')} changed; lines that differ only in these are blue"
    return f'<details class="aside"><summary>{summary}</summary>{listed}</details>'
