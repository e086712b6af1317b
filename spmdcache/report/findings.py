"""The findings about a set of variants: as `report.json`, and in words."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from spmdcache import formats
from spmdcache.languages.difference import Difference, Kind
from spmdcache.ranks import named
from spmdcache.report.classify import severity
from spmdcache.wording import clip, counted

_LINE_WIDTH = 160
MAX_VARIANTS = 32  # listed, besides later ones that differ more
PATIENCE = 10.0  # CPU seconds for one mismatch, after which no further variant is examined
STORED = "stored"
CAVEAT = "The same bits are promised only without FMA contraction and fast-math."


class Advice(NamedTuple):
    meaning: str
    cause: str
    step: str


_BLAME = "find the line: spmdcache blame {script}"
_SAME = "both compute the same values"
ADVICE = {
    Kind.IDENTICAL: Advice("there is no difference", "", ""),
    Kind.FORMATTING: Advice(
        _SAME, "a comment holds a counter, an address, a time or the items of a set", _BLAME
    ),
    Kind.RENAME: Advice(
        _SAME, "a set is iterated while names are chosen, or a counter leaks into them", _BLAME
    ),
    Kind.STATEMENT_ORDER: Advice(_SAME, "a set is iterated while code is emitted", _BLAME),
    Kind.OPERAND_ORDER: Advice(_SAME, "operands are ordered by hash, address or counter", _BLAME),
    Kind.SUMMATION_ORDER: Advice(
        "rounding may differ", "terms are collected in a set, or sorted by hash or counter", _BLAME
    ),
    Kind.LAST_DIGITS: Advice(
        "results may differ in their last digits",
        "numbers were tabulated by different CPUs or libraries, or summed in another order",
        "next: compare the nodes with `mpiexec spmdcache doctor`; outside strict mode, "
        "all ranks get rank 0's numbers",
    ),
    Kind.DIFFERENT: Advice(
        "they may compute different values",
        "the generator reads something that is not in its key: the rank, local data, "
        "a counter, or the order of a set",
        "next: read the diff; pass what varies as an argument (with comm=MPI.COMM_SELF if ranks "
        "need their own kernels); for a set, run spmdcache blame {script}",
    ),
}


@dataclass
class Finding:
    """One variant. `difference` is from the first variant, which itself has none."""

    name: str
    file: str
    ranks: list[int]
    difference: Difference | None
    environment: dict[str, str] = field(default_factory=dict)


@dataclass
class Report:
    """`variants` lists the first few of `variant_count`, and always the one that differs most."""

    variants: list[Finding]
    variant_count: int
    function: str = ""
    arguments: str = ""
    key: str = ""
    site: str = ""
    communicator: str = ""
    size: int = 0
    note: str = ""
    script: str = "SCRIPT"

    @property
    def worst(self) -> Finding:
        return max(self.variants, key=lambda v: severity(v.difference) if v.difference else -1)

    @property
    def difference(self) -> Difference:
        return self.worst.difference or Difference(Kind.IDENTICAL)

    def environment_differences(self) -> dict[str, dict[str, str]]:
        """Each fact that variants disagree on, with its value by variant."""
        facts: dict[str, dict[str, str]] = {}
        for variant in self.variants:
            for fact, value in variant.environment.items():
                facts.setdefault(fact, {})[variant.name] = value
        return {fact: values for fact, values in facts.items() if len(set(values.values())) > 1}

    def headline(self) -> str:
        fresh = self.variant_count - any(variant.name == STORED for variant in self.variants)
        if not self.function:
            ranks = f" on {counted(self.size, 'rank')}" if self.size else ""
            return counted(self.variant_count, "variant") + ranks
        call = f"{clip(self.function)}({clip(self.arguments, 200)})"
        ranks = counted(self.size, "rank")
        if fresh == 1:
            return f"{call} generated another kernel on {ranks} than an earlier run stored"
        return f"{call} generated {fresh:,} different kernels on {ranks}"

    def advice(self) -> list[str]:
        _, cause, step = ADVICE[self.difference.kind]
        return [f"likely cause: {cause}", step.format(script=self.script)] if cause else []

    def lines(self, most: int) -> Iterator[str]:
        """What goes under the headline, with at most `most` items in any list."""
        yield from self._holders(most)
        difference = self.difference
        evidence, lines = difference.evidence, [line.strip() for line in difference.lines or ()]
        if all(line in evidence for line in lines):
            lines = []
        elif evidence.endswith("`") and max(map(len, lines)) <= _LINE_WIDTH:  # they follow, whole
            evidence = evidence.partition(": `")[0]
        evidence = f" ({clip(evidence, 300)})" if evidence else ""
        whose = f", between variants 0 and {clip(self.worst.name)}" * (len(self.variants) > 2)
        yield f"kind: {difference.kind}{evidence}{whose}; {ADVICE[difference.kind].meaning}"
        for variant, line in zip((self.variants[0], self.worst), lines, strict=False):
            yield f"  {label(variant)}: {clip(line, _LINE_WIDTH)}"
        for fact, values in list(self.environment_differences().items())[:most]:
            shown = [f"{clip(value)} (variant {name})" for name, value in values.items()]
            yield f"{clip(fact)} differs: {', '.join(shown[:most])}{', ...' * (len(shown) > most)}"
        yield from self.note.splitlines()
        yield from self.advice()
        if self.site:
            yield f"called at {clip(self.site, 300)}, on {clip(self.communicator, 200)}"

    def _holders(self, most: int) -> Iterator[str]:
        listed = [v for n, v in enumerate(self.variants) if n < most or v is self.worst]
        held = [f"{holder(variant)}: {label(variant)}" for variant in listed]
        if self.variant_count > len(listed):
            held.append(f"and {counted(self.variant_count - len(listed), 'more variant')}")
        row = (" " * 8).join(held)
        yield from [row] if len(row) < 90 else held

    def as_data(self) -> dict[str, Any]:
        """The content of `report.json`."""
        variants = [
            vars(each) | {"difference": each.difference and difference_as_data(each.difference)}
            for each in self.variants
        ]
        return {
            "format": formats.DUMP,
            **difference_as_data(self.difference),
            **vars(self),
            "variants": variants,
            "environment_differences": self.environment_differences(),
        }

    @classmethod
    def from_data(cls, content: Mapping[str, Any]) -> Report:
        """Read `report.json`. Raises `LookupError`, `TypeError`, `AttributeError`, `ValueError`."""
        variants = [
            Finding(
                str(each["name"]),
                str(each["file"]),
                [int(rank) for rank in each["ranks"]],
                each["difference"] and _difference(each["difference"]),
                _strings(each["environment"]),
            )
            for each in content["variants"]
        ]
        if not variants:
            raise ValueError("no variants")
        facts: dict[str, Any] = {
            each.name: type(each.default)(content[each.name])
            for each in dataclasses.fields(cls)
            if each.default is not dataclasses.MISSING
        }
        return cls(variants, int(content["variant_count"]), **facts)


def worth_listing(
    count: int, classify: Callable[[int], Difference]
) -> tuple[dict[int, Difference | None], int]:
    """The first few variants, and any later one that is worse, each with its difference.

    With them comes the number of variants for which there was no time.
    """
    listed: dict[int, Difference | None] = {0: None}
    worst = Difference(Kind.IDENTICAL)
    deadline = time.thread_time() + PATIENCE
    for number in range(1, count):
        if number >= MAX_VARIANTS and worst.kind is Kind.DIFFERENT:
            break
        if number > 1 and time.thread_time() >= deadline:
            return listed, count - number
        difference = classify(number)
        if number < MAX_VARIANTS or severity(difference) > severity(worst):
            listed[number] = difference
        worst = max(worst, difference, key=severity)
    return listed, 0


def not_examined(count: int) -> str:
    return f"{count:,} of the variants were not examined" if count else ""


def label(variant: Finding) -> str:
    return f"variant {clip(variant.name)}"


def holder(variant: Finding) -> str:
    if variant.name == STORED:
        return "the cache"
    return named(variant.ranks) if variant.ranks else clip(variant.file, 200)


def difference_as_data(difference: Difference) -> dict[str, Any]:
    return vars(difference) | {"renames": dict(difference.renames)}


def _difference(content: Mapping[str, Any]) -> Difference:
    lines = content["lines"] and (str(content["lines"][0]), str(content["lines"][1]))
    renames = _strings(content["renames"])
    return Difference(Kind(content["kind"]), str(content["evidence"]), renames, lines)


def _strings(content: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(value) for name, value in content.items()}
