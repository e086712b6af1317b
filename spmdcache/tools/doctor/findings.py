"""The doctor's report: the data that `--json` prints, read back, and put in words."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from spmdcache import formats
from spmdcache.ranks import named
from spmdcache.tools.sources import InputError, read_file
from spmdcache.wording import clip, counted, excerpts

_LISTED = 6
_WIDTH = 160


def saved_groups(path: Path) -> list[dict[str, Any]]:
    """The groups of a report that `doctor --json` printed."""
    try:
        content = json.loads(read_file(path))
        if content["format"] != formats.DOCTOR_REPORT:
            raise ValueError(f"its format is {content['format']!r}, not {formats.DOCTOR_REPORT}")
        if not content["groups"]:
            raise ValueError("it describes no rank")
        return [
            {"facts": {fact: str(value) for fact, value in group["facts"].items()}}
            for group in content["groups"]
        ]
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not a report that this doctor reads ({error}): "
            "save one with `spmdcache doctor --json > FILE`"
        ) from None


def in_words(report: Mapping[str, Any]) -> Iterator[str]:
    hosts = [clip(each["host"]) for each in report["hosts"]]
    yield f"{counted(report['size'], 'rank')} on {_some(hosts)}"
    facts = report["groups"][0]["facts"]
    for fact, value in facts.items():
        if not fact.startswith("package ") and fact not in report["differences"]:
            yield f"  {clip(fact)}: {clip(value, _WIDTH)}"
    yield f"  packages: {sum(fact.startswith('package ') for fact in facts):,}"
    if cache := report["cache"]:
        yield (
            f"  cache: {clip(cache['path'], _WIDTH)}, {counted(cache['entries'], 'file')}, "
            f"{cache['bytes'] / 2**20:,.1f} of {cache['cap'] / 2**20:,.0f} MiB"
        )
    for status in report["integrations"].values():
        yield f"  host: {clip(status, 800)}"
    yield from _differences(report)
    yield from _changes(report)
    for fault in report["faults"]:
        yield ""
        yield from fault_in_words(fault)
    if report["ok"]:
        yield "\nNo fault found" + ("; all ranks are alike." if report["size"] > 1 else ".")
    if report["size"] == 1 and not report["faults"]:
        yield "To compare the ranks of a job, launch this command as you launch the job."


def fault_in_words(fault: Mapping[str, Any]) -> Iterator[str]:
    yield f"FAULT on {named(fault['ranks'])}: {clip(fault['problem'], 800)}"
    yield f"  fix: {clip(fault['fix'], 800)}"


def _differences(report: Mapping[str, Any]) -> Iterator[str]:
    """Facts that split the ranks in the same way are shown together, under those ranks."""
    splits: dict[tuple[tuple[int, ...], ...], list[str]] = {}
    for fact, values in report["differences"].items():
        splits.setdefault(tuple(tuple(each["ranks"]) for each in values), []).append(fact)
    for split, facts in splits.items():
        yield f"\nDIFFERENT between ranks: {_some([clip(fact) for fact in facts])}"
        for number, ranks in enumerate(split[:_LISTED]):
            members = set(ranks)
            hosts = [clip(h["host"]) for h in report["hosts"] if not members.isdisjoint(h["ranks"])]
            yield f"  {named(ranks)} (on {_some(hosts)})"
            for fact in facts[: 4 * _LISTED]:
                values = [each["value"] for each in report["differences"][fact]]
                yield f"    {clip(fact)}: {_shown(values[number], values[0 if number else 1])}"
        if len(split) > _LISTED:
            yield f"  and {counted(len(split) - _LISTED, 'more group')}"
        yield f"  fix: {_remedy(facts)}"


def _remedy(facts: list[str]) -> str:
    if facts == ["CPU"]:
        return "ask the scheduler for one kind of node, or expect tables to differ in last digits"
    return (
        "load the same modules and environment on every node, and have the launcher forward "
        "variables (Open MPI: -x NAME; MPICH: -genvall; Slurm: --export=ALL)"
    )


def _changes(report: Mapping[str, Any]) -> Iterator[str]:
    if report["against"] is None:
        return
    path, changes = clip(report["against"]["path"], _WIDTH), report["against"]["changes"]
    yield f"\nDIFFERENT from {path} (saved -> here):" if changes else f"\nThe same as in {path}."
    # A package that only one side has rarely matters, and there are many.
    lone: dict[str, list[str]] = {"saved": [], "here": []}
    for fact, values in changes.items():
        saved, here = values["saved"], values["here"]
        if fact.startswith("package ") and [None] in (saved, here):
            lone["here" if saved == [None] else "saved"].append(clip(fact.removeprefix("package ")))
        else:
            before = _some([_shown(value, here[0]) for value in saved])
            yield f"  {clip(fact)}: {before} -> {_some([_shown(v, saved[0]) for v in here])}"
    for side, packages in lone.items():
        if packages:
            yield f"  packages only {side}: {_some(packages, 5 * _LISTED)}"


def _shown(value: str | None, other: str | None) -> str:
    return "(absent)" if value is None else excerpts(value, other or "", _WIDTH)[0] or "(empty)"


def _some(items: list[str], most: int = _LISTED) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" * (len(items) > most))
