"""`spmdcache compare`: the first step where two runs of one job differ. Needs no MPI."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path

from spmdcache import formats
from spmdcache.errors import SPMDError
from spmdcache.ranks import named
from spmdcache.tools.compare.divergence import Comparison
from spmdcache.tools.compare.drift import Tolerance
from spmdcache.tools.compare.journal_reader import RunJournal
from spmdcache.wording import as_json, counted, show

_HEADINGS = {
    "key": "the key differs",
    "code": "the code differs",
    "value": "the value differs",
    "steps": "the other run does not take this step",
    "cut-off": "the runs agree up to here",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="RUN_A", type=Path, help="a folder named by SPMD_JOURNAL")
    parser.add_argument("second", metavar="RUN_B", type=Path, help="that of another run")
    for name, meaning in (("rtol", "relative"), ("atol", "absolute")):
        parser.add_argument(
            f"--{name}", type=float, default=0.0, help=f"{meaning} tolerance for values (default 0)"
        )
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    parser.epilog = "Exit 0: the runs agree; 1: they differ; 2: bad usage or input."


def run(arguments: argparse.Namespace) -> int:
    tolerance = Tolerance(arguments.rtol, arguments.atol)
    for name, value in tolerance._asdict().items():
        if not value >= 0:
            raise SPMDError(f"--{name} {value} is not valid: use 0 or a positive number")
    comparison = Comparison(RunJournal(arguments.first), RunJournal(arguments.second), tolerance)
    if not comparison.steps:
        raise SPMDError("neither journal has a step, so there is nothing to compare")
    show(as_json(_as_data(comparison)) if arguments.json else "\n".join(_in_words(comparison)))
    return int(bool(comparison.divergences))


def _in_words(comparison: Comparison) -> Iterator[str]:
    if not comparison.divergences:
        ranks = "every rank" if comparison.whole else named(comparison.ranks)
        yield f"the runs agree on {ranks}, over {counted(comparison.steps, 'step')}"
    else:
        first, *others = comparison.divergences
        yield f"the runs part at step {first.step}, on rank {first.rank}"
        yield f"  {first.subject} at {first.site}"
        yield f"  {_HEADINGS[first.what]}: {first.evidence}"
        if same := [each.rank for each in others if each.step == first.step]:
            yield f"  at the same step: {named(sorted(same))}"
        if later := [each.rank for each in others if each.step != first.step]:
            yield f"  at other steps: {named(sorted(later))}"
    for note in comparison.notes:
        yield f"note: {note}"


def _as_data(comparison: Comparison) -> dict[str, object]:
    divergences = [each._asdict() for each in comparison.divergences]
    return {
        "format": formats.COMPARE_REPORT,
        "agree": not divergences,
        "steps": comparison.steps,
        "first": divergences[0] if divergences else None,
        "ranks": divergences,
        "notes": comparison.notes,
    }
