"""Whether two runs generated the same, leaving aside what varies though sets are sorted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from spmdcache.tools.check import keys_by_call
from spmdcache.tools.trials.recorder import Result
from spmdcache.tools.trials.runner import Run
from spmdcache.tools.trials.samples import Sample

_SEQUENCE = "the sequence of calls"


class Change(NamedTuple):
    """One call as two runs made it. Both are `None` if the runs made different calls."""

    before: Result | None
    after: Result | None


class Outputs:
    """Compares runs, ignoring noise such as a time stamp, for which every line would be blamed."""

    def __init__(self) -> None:
        self._noisy: set[object] = set()  # keys, calls, or the sequence
        self._noisy_lines: dict[str, set[int]] = defaultdict(set)
        self.noise: Change | None = None

    def learn(self, a: Run, b: Run) -> bool:
        """Ignore from now on what differs between `a` and `b`. Was there anything new?"""
        found = list(self._changes(a, b))
        for subject, change in found:
            self.noise = self.noise or change
            before, after = change
            if before and after and subject == before.key and before.raw and after.raw:
                lines = _differing_lines(before.raw, after.raw)
                self._noisy_lines[before.key] |= lines
                if lines:
                    continue
            self._noisy.add(subject)
        return bool(found)

    def change(self, a: Run, b: Run) -> Change | None:
        return next((change for _, change in self._changes(a, b)), None)

    def _changes(self, a: Run, b: Run) -> Iterator[tuple[object, Change]]:
        for key, before in a.results.items():
            after = b.results.get(key)
            if after is not None and key not in self._noisy and self._differs(before, after):
                yield key, Change(before, after)
        keys_a, keys_b = keys_by_call(a), keys_by_call(b)
        for call, key in keys_a.items():
            if keys_b.get(call, key) != key and call not in self._noisy:
                yield call, Change(a.results[key], b.results[keys_b[call]])
        if list(keys_a) != list(keys_b) and _SEQUENCE not in self._noisy:
            yield _SEQUENCE, Change(None, None)

    def _differs(self, a: Result, b: Result) -> bool:
        if a.raw is None or b.raw is None or a.raw.digest == b.raw.digest:
            return False
        lines = _differing_lines(a.raw, b.raw)
        return not lines or not lines <= self._noisy_lines[a.key]


def _differing_lines(a: Sample, b: Sample) -> set[int]:
    """The indices of the lines that differ; empty if the number of lines does."""
    left, right = a.text.split("\n"), b.text.split("\n")
    if len(left) != len(right):
        return set()
    return {index for index, line in enumerate(left) if line != right[index]}
