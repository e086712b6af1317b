"""What differs between trials of one program: keys, the order of calls, and code."""

from __future__ import annotations

import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from spmdcache.keys import changed_parts
from spmdcache.ranks import spans
from spmdcache.report.classify import severity
from spmdcache.tools.trials.recorder import Result, Step
from spmdcache.tools.trials.runner import Run
from spmdcache.tools.trials.samples import classify
from spmdcache.wording import clip

CONFIDENCE = 0.95
_VARIANTS_CLASSIFIED = 8

Status = Literal["stable", "unstable", "failed", "no-calls"]


@dataclass(frozen=True)
class Finding:
    """One unstable call. `variants` holds the seeds that gave each, the commonest first."""

    function: str
    arguments: str
    site: str
    what: Literal["key", "calls", "code", "raw"]  # "raw": the canonical code agrees
    kind: str
    evidence: str
    variants: list[list[int]]
    seeds: tuple[int, int]  # two that show it

    @property
    def runs(self) -> int:
        return sum(map(len, self.variants))

    @property
    def odd_runs(self) -> int:
        return self.runs - len(self.variants[0])

    def lines(self) -> list[str]:
        subject = {
            "key": "the key differs, so ranks would raise KeyMismatchError",
            "calls": "the runs make different calls here, so ranks would fail or wait",
            "code": "the code differs",
            "raw": "the generator's output differs; canonicalization repairs it",
        }[self.what]
        return [
            f"{self.function}({clip(self.arguments)}) at {self.site}",
            f"  {subject}",
            f"  kind: {self.kind}" + (f" ({self.evidence})" if self.evidence else ""),
            f"  failure rate: {self.odd_runs / self.runs:.1%}: {self.odd_runs} of {self.runs} runs"
            f" differ from the commonest of {len(self.variants)} variants",
            "  seeds by variant: " + clip(" | ".join(map(spans, self.variants)), 200),
        ]


class Stability:
    """The verdict on some runs. With `raw`, repaired differences count against it too."""

    def __init__(self, runs: Sequence[Run], *, raw: bool) -> None:
        self.runs = runs
        self.failed = [run for run in runs if run.failure]
        self.calls = len({key for run in runs for key in run.results})
        found = [*_step_findings([run for run in runs if not run.failure]), *_code_findings(runs)]
        self.unstable = [each for each in found if raw or each.what != "raw"]
        self.repaired = [each for each in found if not raw and each.what == "raw"]

    @property
    def status(self) -> Status:
        if self.unstable or 0 < len(self.failed) < len(self.runs):
            return "unstable"
        if self.failed:
            return "failed"
        return "stable" if self.calls else "no-calls"

    def failure_lines(self) -> list[str]:
        """Describe each kind of failure, with the end of one such run's output."""
        lines = []
        for failure in dict.fromkeys(run.failure for run in self.failed):
            runs = [run for run in self.failed if run.failure == failure]
            seeds = clip(spans([run.seed for run in runs]), 200)
            lines.append(f"{len(runs)} of {len(self.runs)} runs failed: {failure} (seeds {seeds})")
            if runs[0].output:
                lines.append(textwrap.indent(runs[0].output, "  | ", lambda line: True))
        return lines


def hidden_rate(runs: int) -> float:
    """The highest failure rate that this many runs, all alike, do not rule out."""
    return 1 - math.pow(1 - CONFIDENCE, 1 / runs)


def runs_to_rule_out(rate: float) -> int:
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(1 - rate))


def keys_by_call(run: Run) -> dict[tuple[str, str, int], str]:
    """The key of each step, by its function, site and how often that site came before."""
    counts: Counter[tuple[str, str]] = Counter()
    keys = {}
    for function, site, key in run.steps:
        keys[function, site, counts[function, site]] = key
        counts[function, site] += 1
    return keys


def _variants(seen: Mapping[int, Hashable]) -> list[list[int]]:
    seeds = defaultdict(list)
    for seed, variant in seen.items():
        seeds[variant].append(seed)
    return sorted(seeds.values(), key=len, reverse=True)


def _step_findings(runs: Sequence[Run]) -> Iterator[Finding]:
    """Find where runs differ in their calls, keys or order, as ranks must not."""
    by_seed = {run.seed: run for run in runs}
    reported: set[tuple[str, str]] = set()
    for index in range(max((len(run.steps) for run in runs), default=0)):
        steps = {run.seed: run.steps[index] for run in runs if index < len(run.steps)}
        variants = _variants({seed: seed in steps and steps[seed].key for seed in by_seed})
        sites = {(step.function, step.site) for step in steps.values()}
        if len(variants) == 1 or sites <= reported:  # once for a loop, not at each turn
            continue
        reported |= sites
        a, b = by_seed[variants[0][0]], by_seed[variants[1][0]]
        yield (finding := _step_finding(a, b, steps, variants))
        if finding.what == "calls":  # later steps are out of line, and would all differ
            return


def _step_finding(a: Run, b: Run, steps: Mapping[int, Step], variants: list[list[int]]) -> Finding:
    made = [
        run.results[steps[run.seed].key]._replace(site=steps[run.seed].site)
        for run in (a, b)
        if run.seed in steps
    ]
    first, second, seeds = made[0], made[-1], (a.seed, b.seed)
    call = first.function, first.arguments, first.site
    if len(made) == 1:
        evidence = f"not made with seed {b.seed if a.seed in steps else a.seed}"
        return Finding(*call, "calls", "call-count", evidence, variants, seeds)
    if first.function != second.function or Counter(a.steps) == Counter(b.steps):
        evidence = f"seed {b.seed} calls {second.function}({second.arguments}) at this point"
        return Finding(*call, "calls", "call-order", evidence, variants, seeds)
    return Finding(*call, "key", "key", key_evidence(first, second), variants, seeds)


def key_evidence(a: Result, b: Result) -> str:
    """The parts of the key that differ. They may be mere digests, so the code is quoted too."""
    phrases = changed_parts(a.parts, b.parts)
    if a.raw and b.raw and a.raw.digest != b.raw.digest:
        difference = classify(a.raw, b.raw)
        phrases.append(f"in the code: {difference.kind}, {difference.evidence}")
    return "; ".join(phrases)


def _code_findings(runs: Sequence[Run]) -> Iterator[Finding]:
    results: dict[str, dict[int, Result]] = defaultdict(dict)
    for run in runs:
        for key, result in run.results.items():
            results[key][run.seed] = result
    for by_seed in results.values():
        if finding := _code_finding(by_seed, "code") or _code_finding(by_seed, "raw"):
            yield finding


def _code_finding(results: Mapping[int, Result], what: Literal["code", "raw"]) -> Finding | None:
    samples = {seed: each for seed, result in results.items() if (each := getattr(result, what))}
    variants = _variants({seed: samples[seed].digest for seed in samples})
    if len(variants) < 2:
        return None
    usual, *others = (seeds[0] for seeds in variants[:_VARIANTS_CLASSIFIED])
    found = {seed: classify(samples[usual], samples[seed]) for seed in others}
    odd = max(found, key=lambda seed: severity(found[seed]))
    call = results[usual].function, results[usual].arguments, results[usual].site
    return Finding(*call, what, found[odd].kind, found[odd].evidence, variants, (usual, odd))
