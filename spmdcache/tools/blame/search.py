"""Bisects over the lines that iterate sets, to those whose order reaches the output."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

from spmdcache.errors import SPMDError
from spmdcache.tools.blame.orders import Line, Orders, Stack
from spmdcache.tools.blame.outputs import Change, Outputs
from spmdcache.tools.trials.runner import Run, Runner, Trial

Place = TypeVar("Place", Line, Stack)


class Disorder(NamedTuple):
    """One way to unsettle sets. Reversal flips every pair; real seeds find what that misses."""

    seed: int
    order: Literal["reversed", "natural"]


@dataclass(frozen=True)
class Cause:
    """A line, and what happens when it alone sees another order."""

    line: Line
    stack: Stack
    origin: Line | None
    change: Change | None
    failure: str


@dataclass(frozen=True)
class Verdict:
    causes: list[Cause]
    lines_tried: int
    unexplained: Change | None  # differs between seeds although every set is sorted


class _Noise(Exception):
    """Something varies that is no set's doing, so what was concluded so far is void."""


class Search:
    def __init__(self, runner: Runner, seeds: Sequence[int], scratch: str) -> None:
        self._runner = runner
        self._seeds = seeds
        self._sorted = Orders(scratch=scratch)
        self._outputs = Outputs()
        self._runs: dict[Trial, Run] = {}
        self._sets: dict[Line, set[int]] = defaultdict(set)  # the sets each line iterated

    def verdict(self) -> Verdict:
        self._choose_direction()
        self._spare_steady_sets()
        while True:
            try:
                self._require_quiet(self._seeds[:2])
                guilty = self._guilty_lines()
            except _Noise:
                continue
            # Side by side here; `_cause` would ask for them one at a time.
            self._run(self._trial(guilty[line], [line], frozenset([line])) for line in guilty)
            causes = [self._cause(line, guilty[line], guilty) for line in sorted(guilty)]
            return Verdict(causes, len(self._sets), self._outputs.noise)

    def _choose_direction(self) -> None:
        """Ascending may be just the order in which the script fails."""
        runs = self._run(Trial(seed, self._sorted) for seed in self._seeds[:2])
        if any(run.failure and run.other_events for run in runs):
            self._sorted = self._sorted._replace(descending=True)

    def _spare_steady_sets(self) -> None:
        """A set whose elements hash alike under two seeds has one order: it is no cause."""
        a, b = ({each.set_hash for each in run.other_events} for run in self._baselines(2))
        self._sorted = self._sorted._replace(steady=frozenset(a & b))
        for line, hashes in list(self._sets.items()):
            if hashes <= self._sorted.steady:
                del self._sets[line]

    def _baselines(self, count: int | None = None) -> list[Run]:
        runs = self._run(Trial(seed, self._sorted) for seed in self._seeds[:count])
        for run in runs:
            if run.failure:
                raise SPMDError(f"the script failed: {run.failure}\n{run.output}".rstrip())
        if not any(run.results for run in runs):
            raise SPMDError("the script made no cached call, so there is no code to compare")
        return runs

    def _require_quiet(self, seeds: Sequence[int]) -> None:
        first, *others = self._baselines(len(seeds))
        if sum(self._outputs.learn(first, other) for other in others):
            raise _Noise

    def _guilty_lines(self) -> dict[Line, Disorder]:
        """Lines such that, with just those sorted, every seed gives the baseline's output."""
        guilty: dict[Line, Disorder] = {}
        while self._convict(Disorder(self._seeds[0], "reversed"), guilty):
            pass
        while odd_seeds := self._odd_seeds(guilty):
            self._require_quiet(self._seeds)
            if not any(self._convict(Disorder(seed, "natural"), guilty) for seed in odd_seeds):
                # No line accounts for it, so it is chance that the baselines happened to miss.
                (run,) = self._run([self._all_but(odd_seeds[0], guilty)])
                if run.failure:
                    raise SPMDError(f"the script fails at times: {run.failure}\n{run.output}")
                self._outputs.learn(self._baselines(1)[0], run)
                raise _Noise
        return guilty

    def _all_but(self, seed: int, lines: Iterable[Line]) -> Trial:
        loose = frozenset(lines)
        return Trial(seed, self._sorted._replace(other="natural", loose=loose, inverted=True))

    def _odd_seeds(self, guilty: Iterable[Line]) -> list[int]:
        changed = self._changed([self._all_but(seed, guilty) for seed in self._seeds])
        return list(itertools.compress(self._seeds, changed))

    def _convict(self, disorder: Disorder, guilty: dict[Line, Disorder]) -> bool:
        """Add to `guilty` the lines that `disorder` exposes. Were there any?"""
        suspects = sorted(self._sets.keys() - guilty.keys())
        if not suspects or not self._changed([self._trial(disorder, suspects)])[0]:
            return False
        found = self._bisect(disorder, suspects)
        found = sorted(set(found) - self._only_keeping_step(disorder, found))
        guilty.update(dict.fromkeys(found, disorder))
        return bool(found)

    def _bisect(self, disorder: Disorder, suspects: list[Line]) -> list[Line]:
        """All the halves of one level run side by side."""
        found = []
        # Loosening `group` changes the output; loosening `context` alone does not.
        level: list[tuple[list[Line], list[Line]]] = [([], suspects)]
        while level:
            found += [group[0] for _, group in level if len(group) == 1]
            split = [(context, *_halves(group)) for context, group in level if len(group) > 1]
            halves = [context + half for context, *both in split for half in both]
            changed = iter(self._changed([self._trial(disorder, half) for half in halves]))
            level = []
            for context, left, right in split:
                alone = [(context, half) for half in (left, right) if next(changed)]
                level += alone or [(context + left, right)]  # it takes lines from both
        return found

    def _only_keeping_step(self, disorder: Disorder, lines: list[Line]) -> set[Line]:
        """Lines that rely only on one set's giving them all the same order, as it does."""
        groups: list[tuple[Line, ...]] = []
        for line in lines:
            peers = [other for other in lines if self._sets[line] & self._sets[other]]
            pairs = itertools.combinations(peers, 2)
            groups += [pair for pair in pairs if self._may_cancel(disorder, pair)]
            for size in {len(peers) - 1, len(peers)} - {0, 1, 2}:
                groups += itertools.combinations(peers, size)
        changed = self._changed([self._trial(disorder, group) for group in groups])
        harmless = (group for group, differs in zip(groups, changed, strict=True) if not differs)
        return set(itertools.chain.from_iterable(harmless))

    def _may_cancel(self, disorder: Disorder, pair: Iterable[Line]) -> bool:
        """If only their relative order matters, reversing either of two lines does the same."""
        a, b = self._run(self._trial(disorder, [line]) for line in pair)
        may_be_alike = bool(a.failure or b.failure) or not self._outputs.change(a, b)
        return may_be_alike or disorder.order != "reversed"

    def _cause(self, line: Line, disorder: Disorder, guilty: Iterable[Line]) -> Cause:
        """Of the stacks that lead to `line`, finds one on which the order matters."""
        traced, context = frozenset([line]), []
        trial = self._trial(disorder, [line], traced)
        if not self._changed([trial])[0]:  # it needs the help of other lines
            context = sorted(self._sets.keys() - set(guilty))
            trial = self._trial(disorder, [*context, line], traced)
        (run,) = self._run([trial])
        origins = {each.stack: each.origin for each in run.other_events if each.stack}
        stacks = list(origins) or [(line,)]
        while len(stacks) > 1:
            left, right = _halves(stacks)
            (changed,) = self._changed([self._trial(disorder, [*context, *left], traced)])
            stacks = left if changed else right
        change = self._outputs.change(self._baselines(1)[0], run)
        return Cause(line, stacks[0], origins.get(stacks[0]), change, run.failure)

    def _trial(
        self,
        disorder: Disorder,
        loose: Iterable[Line | Stack],
        traced: frozenset[Line] = frozenset(),
    ) -> Trial:
        orders = self._sorted._replace(other=disorder.order, loose=frozenset(loose), traced=traced)
        return Trial(disorder.seed, orders)

    def _changed(self, trials: Sequence[Trial]) -> list[bool]:
        (baseline,) = self._baselines(1)
        runs = self._run(trials)
        return [bool(run.failure or self._outputs.change(baseline, run)) for run in runs]

    def _run(self, trials: Iterable[Trial]) -> list[Run]:
        trials = list(trials)
        new = [trial for trial in dict.fromkeys(trials) if trial not in self._runs]
        for trial, run in zip(new, self._runner.run(new), strict=True):
            self._runs[trial] = run
            for each in run.other_events:
                self._sets[each.line].add(each.set_hash)
        return [self._runs[trial] for trial in trials]


def _halves(items: list[Place]) -> tuple[list[Place], list[Place]]:
    return items[: len(items) // 2], items[len(items) // 2 :]
