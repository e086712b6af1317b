"""`spmdcache blame`: the lines whose iteration of a set changes a script's generated code."""

from __future__ import annotations

import argparse
import itertools
import linecache
import tempfile
from collections.abc import Iterator

from spmdcache import formats
from spmdcache.cli import rerun
from spmdcache.tools.blame.orders import Line
from spmdcache.tools.blame.outputs import Change
from spmdcache.tools.blame.search import Cause, Search, Verdict
from spmdcache.tools.check import key_evidence
from spmdcache.tools.trials.samples import classify
from spmdcache.wording import as_json, clip, counted, show

_STATEMENT_LINES = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    rerun.add_arguments(parser)
    parser.epilog = (
        "Exit 0: the output is stable; 1: it is not, whether or not a line was found; "
        "2: bad usage, the script failed, or no cached call was made."
    )


def run(arguments: argparse.Namespace) -> int:
    script, seeds = rerun.script_of(arguments), rerun.seeds_of(arguments)
    with (
        rerun.runner_for(script, arguments) as runner,
        tempfile.TemporaryDirectory(prefix="spmdcache-") as scratch,
    ):
        verdict = Search(runner, seeds, scratch).verdict()
    if arguments.json:
        show(as_json(_as_data(verdict, seeds, runner.count)))
    else:
        show("\n".join(_in_words(verdict, len(seeds), runner.count)))
    return int(bool(verdict.causes or verdict.unexplained))


def _in_words(verdict: Verdict, seeds: int, runs: int) -> Iterator[str]:
    for cause in verdict.causes:
        yield from _cause_in_words(cause)
    tried = f"({counted(verdict.lines_tried, 'line')} tried, in {runs} runs)"
    if verdict.causes:
        lines = counted(len(verdict.causes), "line")
        yield f"the order of a set reaches the output at {lines} {tried}"
        yield "fix: iterate sorted(...) there, by a key without ties, or collect in a dict"
    elif verdict.unexplained:
        yield f"none found in Python source {tried}"
    else:
        yield f"none found in Python source: no set iteration changes the generated code {tried}"
    if verdict.unexplained:
        yield f"with every set sorted, this still differs: {_describe(verdict.unexplained)}"
        yield (
            "look for hash(), id(), a default repr, the time, random numbers, a folder's listing,"
            " or an unordered container in compiled code"
        )
        yield "that part of the output was left out of the search: once it is steady, blame again"
    elif verdict.causes:
        yield f"with just those sorted, {seeds} seeds give the same output"
    else:
        yield f"{seeds} seeds give the same output"


def _cause_in_words(cause: Cause) -> Iterator[str]:
    yield _location(cause.line)
    yield from _statement(cause.line)
    if cause.origin:
        yield f"  the set is passed in from {_location(cause.origin)}"
        yield from _statement(cause.origin)
    if cause.change:
        yield f"  changes {_describe(cause.change)}"
    if cause.failure:
        yield f"  in another order the script fails: {cause.failure}"
    yield "  call stack (most recent call last):"
    for line, repeats in itertools.groupby(cause.stack):
        count = len(list(repeats))
        yield f"    {_location(line)}" + (f" ({count} times)" if count > 1 else "")
    yield ""


def _location(line: Line) -> str:
    return f"{line.file}:{line.number} in {line.function}"


def _source(line: Line) -> str:
    return clip(linecache.getline(line.file, line.number).strip(), 200) or "(no source file)"


def _statement(line: Line) -> Iterator[str]:
    """The line, and a few more while a bracket is open."""
    depth = 0
    for offset in range(_STATEMENT_LINES):
        text = _source(line._replace(number=line.number + offset))
        yield f"    {text}"
        depth += sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))
        if depth <= 0:
            return


def _effect(change: Change) -> dict[str, str | None]:
    """Describe a change with the fields of a `check` finding."""
    before, after = change
    if before is None or after is None:
        return {"call": None, "what": "calls", "kind": "call-order", "evidence": ""}
    call = f"{before.function}({clip(before.arguments)})"
    if before.key != after.key:
        return {"call": call, "what": "key", "kind": "key", "evidence": key_evidence(before, after)}
    assert before.raw and after.raw and before.code and after.code
    difference = classify(before.raw, after.raw)
    what = "raw" if before.code.digest == after.code.digest else "code"
    return {"call": call, "what": what, "kind": difference.kind, "evidence": difference.evidence}


def _describe(change: Change) -> str:
    effect = _effect(change)
    return {
        "calls": "the order or number of cached calls",
        "key": "the key of {call}: {evidence}",
        "code": "the code of {call}: {kind} ({evidence})",
        "raw": "the raw output of {call}, which canonicalization repairs: {kind} ({evidence})",
    }[str(effect["what"])].format_map(effect)


def _as_data(verdict: Verdict, seeds: list[int], runs: int) -> dict[str, object]:
    return {
        "format": formats.BLAME_REPORT,
        "causes": [
            {
                **_line_as_data(cause.line),
                "passed_from": _line_as_data(cause.origin) if cause.origin else None,
                "stack": [_line_as_data(line) for line in cause.stack],
                "effect": _effect(cause.change) if cause.change else None,
                "failure": cause.failure or None,
            }
            for cause in verdict.causes
        ],
        "unexplained": _effect(verdict.unexplained) if verdict.unexplained else None,
        "lines_tried": verdict.lines_tried,
        "seeds": seeds,
        "runs": runs,
    }


def _line_as_data(line: Line) -> dict[str, object]:
    place = {"file": line.file, "line": line.number, "function": line.function}
    return {**place, "source": _source(line)}
