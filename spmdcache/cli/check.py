"""`spmdcache check`: does a script generate the same under every hash seed and heap layout?"""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from spmdcache import formats
from spmdcache.cli import rerun
from spmdcache.tools import check
from spmdcache.tools.check import Finding, Stability
from spmdcache.tools.trials.runner import Script, Trial
from spmdcache.wording import as_json, counted, show

_EXIT_STATUS = {"stable": 0, "unstable": 1, "failed": 2, "no-calls": 2}
_LISTED = 20
_RARE = 0.001


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--raw", action="store_true", help="fail on differences that canonicalization repairs, too"
    )
    rerun.add_arguments(parser)
    parser.epilog = (
        "Exit 0: stable; 1: unstable, or some runs failed; "
        "2: bad usage, every run failed, or no cached call was made."
    )


def run(arguments: argparse.Namespace) -> int:
    script, seeds = rerun.script_of(arguments), rerun.seeds_of(arguments)
    with rerun.runner_for(script, arguments) as runner:
        runs = runner.run(map(Trial, seeds))
    verdict = Stability(runs, raw=arguments.raw)
    if arguments.json:
        show(as_json(_as_data(verdict, script)))
    else:
        show("\n".join(_in_words(verdict, script)))
    return _EXIT_STATUS[verdict.status]


def _in_words(verdict: Stability, script: Script) -> Iterator[str]:
    for finding in verdict.unstable[:_LISTED]:
        yield from finding.lines()
        yield f"  reproduce: {_reproduce(finding, script)}\n"
    if len(verdict.unstable) > _LISTED:
        yield f"... and {len(verdict.unstable) - _LISTED} more, which --json lists\n"
    yield from verdict.failure_lines()
    if seeds := _good_and_failed(verdict):
        yield f"  reproduce: {rerun.command('check', script, seeds)}\n"
    yield from _summary(verdict, script)
    if verdict.repaired:
        yield (
            f"canonicalization repaired {counted(len(verdict.repaired), 'call')} whose raw output"
            f" differs; to see them: {rerun.command('check', script, raw=True)}"
        )


def _summary(verdict: Stability, script: Script) -> Iterator[str]:
    runs, calls = len(verdict.runs), counted(verdict.calls, "cached call")
    if verdict.status == "stable":
        yield f"stable: {calls} gave the same keys and code in {runs} runs"
        yield (
            f"this does not rule out a fault in up to {check.hidden_rate(runs):.2%} of runs"
            f" ({check.CONFIDENCE:.0%} confidence); ruling out {_RARE:.1%} takes"
            f" --seeds {check.runs_to_rule_out(_RARE)}"
        )
    elif verdict.status == "no-calls":
        yield (
            "nothing was checked: the script made no cached call. Decorate its generator with"
            " spmdcache.cached; calls made in a subprocess are not seen"
        )
    elif verdict.status == "failed":
        where = (
            f"{script.ranks} ranks" if script.ranks > 1 else "one rank, or on those that -n gives"
        )
        yield f"nothing was checked: the script must run to its end, on {where}"
    else:
        if verdict.unstable:
            yield f"unstable: {counted(len(verdict.unstable), 'finding')} in {runs} runs"
        else:
            yield "unstable: the script fails under some seeds and not under others"
        # A rare fault may not show under the seeds that blame tries by itself.
        seeds = verdict.unstable[0].seeds if verdict.unstable else _good_and_failed(verdict)
        usual = all(1 <= seed <= rerun.DEFAULT_SEEDS for seed in seeds)
        yield f"find the line: {rerun.command('blame', script, () if usual else seeds)}"


def _good_and_failed(verdict: Stability) -> tuple[int, ...]:
    """A seed that passed and one that failed, if there are both."""
    good = [run.seed for run in verdict.runs if not run.failure]
    return (good[0], verdict.failed[0].seed) if good and verdict.failed else ()


def _as_data(verdict: Stability, script: Script) -> dict[str, object]:
    stable = verdict.status == "stable"
    return {
        "format": formats.CHECK_REPORT,
        "status": verdict.status,
        "seeds": [run.seed for run in verdict.runs],
        "calls": verdict.calls,
        "rate_not_ruled_out": check.hidden_rate(len(verdict.runs)) if stable else None,
        "unstable": [_finding_as_data(each, script) for each in verdict.unstable],
        "repaired": [_finding_as_data(each, script) for each in verdict.repaired],
        "failed": [
            {"seed": run.seed, "reason": run.failure, "output": run.output}
            for run in verdict.failed
        ],
    }


def _finding_as_data(finding: Finding, script: Script) -> dict[str, object]:
    rate = finding.odd_runs / finding.runs
    return {**vars(finding), "failure_rate": rate, "reproduce": _reproduce(finding, script)}


def _reproduce(finding: Finding, script: Script) -> str:
    return rerun.command("check", script, finding.seeds, raw=finding.what == "raw")
