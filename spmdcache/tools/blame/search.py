"""Bisects over the lines that iterate sets, to those whose order reaches the output."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, TypeVar

from spmdcache.errors import SPMDError
from spmdcache.tools.blame.orders import Line, Orders, Stack
from spmdcache.tools.blame.outputs import Change, Outputs
from spmdcache.tools.trials.runner import Run, Runner, Trial

Suspect = TypeVar("Suspect", Line, Stack)


class Reorder(NamedTuple):
    """One way to reorder sets. Reversal flips every pair; real seeds find what that misses."""

    seed: int
    order: Literal["reversed", "natural"]


class Cause(NamedTuple):
    """A line, and what happens when it alone sees another order."""

    line: Line
    stack: Stack
    origin: Line | None
    change: Change | None
    failure: str


class Verdict(NamedTuple):
    causes: list[Cause]
    lines_tried: int
    unexplained: Change | None  # differs between seeds although every set is sorted


class _Noise(Exception):
    """The output varies although every set is sorted, so the search must start again."""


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
        self._exclude_fixed_sets()
        while True:
            try:
                self._check_for_noise(self._seeds[:2])
                culprits = self._find_culprits()
            except _Noise:
                continue
            # In parallel here; `_cause` would ask for them one at a time.
            self._run(self._trial(culprits[line], [line], frozenset([line])) for line in culprits)
            causes = [self._cause(line, culprits[line], culprits) for line in sorted(culprits)]
            return Verdict(causes, len(self._sets), self._outputs.noise)

    def _choose_direction(self) -> None:
        """Sort sets in descending order if the script fails when they are ascending."""
        runs = self._run(Trial(seed, self._sorted) for seed in self._seeds[:2])
        if any(run.failure and run.other_events for run in runs):
            self._sorted = self._sorted._replace(descending=True)

    def _exclude_fixed_sets(self) -> None:
        """Leave alone the sets whose elements hash alike under two seeds: they have one order."""
        a, b = ({each.set_hash for each in run.other_events} for run in self._baselines(2))
        self._sorted = self._sorted._replace(fixed_order=frozenset(a & b))
        for line, hashes in list(self._sets.items()):
            if hashes <= self._sorted.fixed_order:
                del self._sets[line]

    def _baselines(self, count: int | None = None) -> list[Run]:
        runs = self._run(Trial(seed, self._sorted) for seed in self._seeds[:count])
        for run in runs:
            if run.failure:
                raise SPMDError(f"the script failed: {run.failure}\n{run.output}".rstrip())
        if not any(run.results for run in runs):
            raise SPMDError("the script made no cached call, so there is no code to compare")
        return runs

    def _check_for_noise(self, seeds: Sequence[int]) -> None:
        first, *others = self._baselines(len(seeds))
        if sum(self._outputs.learn(first, other) for other in others):
            raise _Noise

    def _find_culprits(self) -> dict[Line, Reorder]:
        """Lines such that, with just those sorted, every seed gives the baseline's output."""
        culprits: dict[Line, Reorder] = {}
        while self._add_culprits(Reorder(self._seeds[0], "reversed"), culprits):
            pass
        while seeds := self._differing_seeds(culprits):
            self._check_for_noise(self._seeds)
            if not any(self._add_culprits(Reorder(seed, "natural"), culprits) for seed in seeds):
                # No line accounts for it, so it is chance that the baselines happened to miss.
                (run,) = self._run([self._all_but(seeds[0], culprits)])
                if run.failure:
                    raise SPMDError(f"the script fails at times: {run.failure}\n{run.output}")
                self._outputs.learn(self._baselines(1)[0], run)
                raise _Noise
        return culprits

    def _all_but(self, seed: int, lines: Iterable[Line]) -> Trial:
        varied = frozenset(lines)
        return Trial(seed, self._sorted._replace(other="natural", varied=varied, inverted=True))

    def _differing_seeds(self, culprits: Iterable[Line]) -> list[int]:
        changed = self._changed([self._all_but(seed, culprits) for seed in self._seeds])
        return list(itertools.compress(self._seeds, changed))

    def _add_culprits(self, reorder: Reorder, culprits: dict[Line, Reorder]) -> bool:
        """Add to `culprits` the lines that `reorder` exposes. Were there any?"""
        suspects = sorted(self._sets.keys() - culprits.keys())
        if not suspects or not self._changed([self._trial(reorder, suspects)])[0]:
            return False
        found = self._bisect(reorder, suspects)
        found = sorted(set(found) - self._harmless_together(reorder, found))
        culprits.update(dict.fromkeys(found, reorder))
        return bool(found)

    def _bisect(self, reorder: Reorder, suspects: list[Line]) -> list[Line]:
        """Narrow `suspects` to the lines that matter. Each level's trials run in parallel."""
        found = []
        # Reordering `group` changes the output; reorder `context` alone does not.
        level: list[tuple[list[Line], list[Line]]] = [([], suspects)]
        while level:
            found += [group[0] for _, group in level if len(group) == 1]
            split = [(context, *_halves(group)) for context, group in level if len(group) > 1]
            halves = [context + half for context, *both in split for half in both]
            changed = iter(self._changed([self._trial(reorder, half) for half in halves]))
            level = []
            for context, left, right in split:
                alone = [(context, half) for half in (left, right) if next(changed)]
                level += alone or [(context + left, right)]  # it takes lines from both
        return found

    def _harmless_together(self, reorder: Reorder, lines: list[Line]) -> set[Line]:
        """Lines that only need to see one set in the same order, which they always do."""
        groups: list[tuple[Line, ...]] = []
        for line in lines:
            peers = [other for other in lines if self._sets[line] & self._sets[other]]
            pairs = itertools.combinations(peers, 2)
            groups += [pair for pair in pairs if self._may_cancel(reorder, pair)]
            for size in {len(peers) - 1, len(peers)} - {0, 1, 2}:
                groups += itertools.combinations(peers, size)
        changed = self._changed([self._trial(reorder, group) for group in groups])
        harmless = (group for group, differs in zip(groups, changed, strict=True) if not differs)
        return set(itertools.chain.from_iterable(harmless))

    def _may_cancel(self, reorder: Reorder, pair: Iterable[Line]) -> bool:
        """If only their relative order matters, reversing either of two lines does the same."""
        a, b = self._run(self._trial(reorder, [line]) for line in pair)
        may_be_alike = bool(a.failure or b.failure) or not self._outputs.change(a, b)
        return may_be_alike or reorder.order != "reversed"

    def _cause(self, line: Line, reorder: Reorder, culprits: Iterable[Line]) -> Cause:
        """Of the stacks that lead to `line`, finds one on which the order matters."""
        traced, context = frozenset([line]), []
        trial = self._trial(reorder, [line], traced)
        if not self._changed([trial])[0]:  # it needs the help of other lines
            context = sorted(self._sets.keys() - set(culprits))
            trial = self._trial(reorder, [*context, line], traced)
        (run,) = self._run([trial])
        origins = {each.stack: each.origin for each in run.other_events if each.stack}
        stacks = list(origins) or [(line,)]
        while len(stacks) > 1:
            left, right = _halves(stacks)
            (changed,) = self._changed([self._trial(reorder, [*context, *left], traced)])
            stacks = left if changed else right
        change = self._outputs.change(self._baselines(1)[0], run)
        return Cause(line, stacks[0], origins.get(stacks[0]), change, run.failure)

    def _trial(
        self,
        reorder: Reorder,
        varied: Iterable[Line | Stack],
        traced: frozenset[Line] = frozenset(),
    ) -> Trial:
        orders = self._sorted._replace(other=reorder.order, varied=frozenset(varied), traced=traced)
        return Trial(reorder.seed, orders)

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


def _halves(items: list[Suspect]) -> tuple[list[Suspect], list[Suspect]]:
    return items[: len(items) // 2], items[len(items) // 2 :]
