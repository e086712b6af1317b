"""Classifies how two C files differ, by the mildest rewrite that makes them equal.

Each rewrite needs a tree, which takes some hundred times its source in memory. So long files are
first searched for a number that settles the matter, and the longest get no tree.
"""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from spmdcache.languages.c.directives import in_order
from spmdcache.languages.c.locate import (
    Location,
    Locations,
    first_difference,
    first_moved_directive,
    numbers,
)
from spmdcache.languages.c.ordering import arrange
from spmdcache.languages.c.parser import File, parse_tokens, tokenize
from spmdcache.languages.c.printer import choose_names, render
from spmdcache.languages.c.program import Program, build
from spmdcache.languages.c.spelling import local_renames
from spmdcache.languages.c.stack import deep_stack
from spmdcache.languages.c.tokens import FLOAT, NotUnderstood, TooLarge
from spmdcache.languages.c.tree import Rules, Symbol
from spmdcache.languages.data import compare_text
from spmdcache.languages.difference import Difference, Kind, last_digit_ulps, show_renames

MAX_TOKENS = 100_000  # of a file that is parsed; a table of numbers is one
MAX_CHARACTERS = 4 << 20
_MAX_STREAMED = 8 << 20  # characters that are compared token by token
_FORMATTING = Difference(Kind.FORMATTING, "only blanks, comments or needless brackets differ")
_LONG = 50_000  # characters; below it, trees are cheap, and tell a cause from its consequences

_FLOAT_LITERAL = re.compile(rf"(?<![\w.]){FLOAT.pattern}")
_SHOWN_WIDTH = 60

_HEADINGS = {
    Kind.STATEMENT_ORDER: "independent statements in another order, from ",
    Kind.OPERAND_ORDER: "operands in another order, first at ",
    Kind.SUMMATION_ORDER: "a sum or product taken in another order, first at ",
    Kind.LAST_DIGITS: "literals a few ulp apart, first at ",
    Kind.DIFFERENT: "",
}


class _Pair(NamedTuple):
    """Both sides, and the names that each would get in its present order."""

    programs: list[Program]
    names: list[dict[Symbol, str]]
    texts: list[str]

    @classmethod
    def of(cls, programs: list[Program]) -> _Pair:
        names = [choose_names(program) for program in programs]
        return cls(programs, names, [render(p, n) for p, n in zip(programs, names, strict=True)])

    @property
    def same(self) -> bool:
        return self.texts[0] == self.texts[1]

    def arranged(self, *, operands: bool = True) -> _Pair:
        """Put both programs in canonical order, in place."""
        for program in self.programs:
            arrange(program.root, operands=operands)
        return _Pair.of(self.programs)

    def locations(self, *, operands_commute: bool = True) -> Locations:
        return first_difference(*self.programs, operands_commute=operands_commute)

    def renames(self) -> dict[str, str]:
        """Map the first side's names to the second's; for a name in several scopes, the first."""
        renames: dict[str, str] = {}
        for old, new in zip(*self.names, strict=True):
            if old.name != new.name:
                renames.setdefault(old.name, new.name)
        return renames


def compare_c(a: str, b: str) -> Difference | None:
    """How two C files differ, or None if either is not C that we understand."""
    size = max(len(a), len(b))
    with deep_stack():
        try:
            tokens = [tokenize(text, MAX_TOKENS, dialects=True) for text in (a, b)]
        except TooLarge:
            tokens = []
        except NotUnderstood:
            return None
        found = _by_numbers(a, b) if _LONG < size <= MAX_CHARACTERS else None
        if isinstance(found, Difference):
            return found
        if not tokens or size > MAX_CHARACTERS:
            return _without_tree(a, b)
        try:
            files = [parse_tokens(in_order(each)) for each in tokens]
            return Difference(Kind.IDENTICAL) if a == b else _classify(files, found)
        except (NotUnderstood, RecursionError):
            return None


def is_parsed(text: str) -> bool:
    """Whether `text` starts as C, and is within the limits."""
    try:
        return len(text) <= MAX_CHARACTERS and bool(tokenize(text, MAX_TOKENS))
    except NotUnderstood:
        return False


def _by_numbers(a: str, b: str) -> Difference | Locations | None:
    """No rewrite makes a number appear, so one that each side alone has is a real difference.

    If such numbers differ only in their last digits, this gives the place of the first.
    """
    first, second = numbers(a), numbers(b)
    if first.keys() <= second.keys() or second.keys() <= first.keys():
        return None

    def lone(nearest: dict[str, str]) -> Locations:
        found = []
        for text, own, other in ((a, first, second), (b, second, first)):
            known = {nearest.get(number, number) for number in other}
            places = (at for number, at in own.items() if nearest.get(number, number) not in known)
            found.append(next((Location(text + "\n", at) for at in places), None))
        return found[0], found[1]

    far = lone(_near_literals(filter(FLOAT.fullmatch, first.keys() | second.keys())))
    return _difference(Kind.DIFFERENT, far, {}) if all(far) else lone({})


def _without_tree(a: str, b: str) -> Difference:
    if a == b:
        return Difference(Kind.IDENTICAL)
    if max(len(a), len(b)) <= _MAX_STREAMED and (renames := local_renames(a, b)) is not None:
        return Difference(Kind.RENAME, show_renames(renames), renames) if renames else _FORMATTING
    found = compare_text(a, b)
    return dataclasses.replace(found, evidence=f"{found.evidence}; too large to parse")


def _classify(files: list[File], lone_numbers: Locations | None) -> Difference:
    # A static name is internal only to a file that has a public function.
    rules = Rules(entry_points=frozenset() if all(f.has_public_function for f in files) else None)
    if any(file.tokens.dialect for file in files):
        rules = Rules(is_whole=True)
    # Each step is a call, so that the trees of one are freed before the next builds its own.
    found = lone_numbers or _by_bits(files, rules)
    rules = dataclasses.replace(rules, reassociate=True)
    if not isinstance(found, Difference) and not lone_numbers:
        found = _by_values(Kind.SUMMATION_ORDER, files, rules, found)
    if not isinstance(found, Difference) and (nearest := _near_literals(_literals(files))):
        files[:] = [_with_literals(file, nearest) for file in files]
        found = _by_values(Kind.LAST_DIGITS, files, rules, found)
    return found if isinstance(found, Difference) else _difference(Kind.DIFFERENT, found, {})


def _by_bits(files: list[File], rules: Rules) -> Difference | Locations:
    """The kind, if it is one that keeps the bits; else where the files still differ."""
    programs = [build(file, rules) for file in files]
    moved = first_moved_directive(files[0].tokens, files[1].tokens)
    if render(programs[0]) == render(programs[1]):
        return _difference(Kind.STATEMENT_ORDER, moved, {}) if moved else _FORMATTING
    pair = _Pair.of(programs)
    if pair.same and moved:
        return _difference(Kind.STATEMENT_ORDER, moved, pair.renames())
    if pair.same:
        return Difference(Kind.RENAME, show_renames(pair.renames()), pair.renames())
    locations = pair.locations(operands_commute=False)
    pair = pair.arranged(operands=False)
    if pair.same:
        return _difference(Kind.STATEMENT_ORDER, locations, pair.renames())
    pair = pair.arranged()
    if pair.same:
        return _difference(Kind.OPERAND_ORDER, locations, pair.renames())
    return pair.locations()


def _by_values(
    kind: Kind, files: list[File], rules: Rules, locations: Locations
) -> Difference | Locations:
    """The same for a kind that may change results."""
    programs = [build(file, rules) for file in files]
    for program in programs:
        arrange(program.root)
    pair = _Pair.of(programs)
    return _difference(kind, locations, pair.renames()) if pair.same else pair.locations()


def _literals(files: list[File]) -> set[str]:
    texts = filter(_holds_numbers, {text for file in files for text in file.tokens.texts})
    return {literal for text in texts for literal in _FLOAT_LITERAL.findall(text)}


def _near_literals(literals: Iterable[str]) -> dict[str, str]:
    """Map each literal that is a few ulp above another of its type to the lowest in its chain."""
    nearest = {}
    lowest, last_suffix, limit = "", "", -1.0
    for suffix, value, literal in sorted((*_value(literal), literal) for literal in literals):
        if suffix == last_suffix and value <= limit < math.inf:
            nearest[literal] = lowest
        else:
            lowest, last_suffix = literal, suffix
        ulps = last_digit_ulps(4) * 2**29 if suffix == "f" else last_digit_ulps(8)  # of a double
        limit = value + math.ulp(value) * ulps
    return nearest


def _holds_numbers(token: str) -> bool:
    return token[0] in "{.0123456789" or (token.startswith("#define") and '"' not in token)


def _value(literal: str) -> tuple[str, float]:
    digits = literal.lower().rstrip("fl")
    try:
        value = float.fromhex(digits) if digits.startswith("0x") else float(digits)
    except (OverflowError, ValueError):
        value = math.inf
    return literal[len(digits) :].lower(), value


def _with_literals(file: File, nearest: dict[str, str]) -> File:
    texts = [
        _FLOAT_LITERAL.sub(lambda m: nearest.get(m[0], m[0]), t) if _holds_numbers(t) else t
        for t in file.tokens.texts
    ]
    return parse_tokens(dataclasses.replace(file.tokens, texts=texts))


def _difference(kind: Kind, locations: Locations, renames: dict[str, str]) -> Difference:
    first, second = locations
    if first and second:
        where = f"line {first.number}"
        where += "" if first.number == second.number else f" and line {second.number}"
        evidence = f"{where}: `{first.line(_SHOWN_WIDTH)}` against `{second.line(_SHOWN_WIDTH)}`"
    else:
        location, side = (first, "first") if first else (second, "second")
        assert location is not None
        evidence = f"line {location.number}: `{location.line(_SHOWN_WIDTH)}` is only in the {side}"
    if renames:
        evidence += f"; renamed: {show_renames(renames)}"
    lines = first.line() if first else "", second.line() if second else ""
    return Difference(kind, _HEADINGS[kind] + evidence, renames, lines)
