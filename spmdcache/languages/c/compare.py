"""Classifies how two C files differ, by the mildest rewrite that makes them equal."""

from __future__ import annotations

import dataclasses
import math
import re
from typing import NamedTuple

from pycparser import c_ast

from spmdcache.languages.c.locate import Locations, first_difference
from spmdcache.languages.c.ordering import arrange
from spmdcache.languages.c.parser import File, parse, parse_tokens
from spmdcache.languages.c.printer import choose_names, render
from spmdcache.languages.c.program import Program, build
from spmdcache.languages.c.stack import deep_stack
from spmdcache.languages.c.tokens import FLOAT, NotUnderstood
from spmdcache.languages.c.tree import Rules, Symbol
from spmdcache.languages.difference import Difference, Kind, last_digit_ulps, show_renames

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
    with deep_stack():
        try:
            first = parse(a)
            return Difference(Kind.IDENTICAL) if a == b else _classify([first, parse(b)])
        except (NotUnderstood, RecursionError):
            return None


def _classify(files: list[File]) -> Difference:
    # A static name is internal only to a file that has a public function.
    rules = Rules(entry_points=frozenset() if all(map(_has_public_function, files)) else None)
    programs = [build(file, rules) for file in files]
    if render(programs[0]) == render(programs[1]):
        return Difference(Kind.FORMATTING, "only blanks, comments or needless brackets differ")
    pair = _Pair.of(programs)
    if pair.same:
        return Difference(Kind.RENAME, show_renames(pair.renames()), pair.renames())
    locations = pair.locations(operands_commute=False)
    pair = pair.arranged(operands=False)
    if pair.same:
        return _difference(Kind.STATEMENT_ORDER, locations, pair.renames())
    pair = pair.arranged()
    if pair.same:
        return _difference(Kind.OPERAND_ORDER, locations, pair.renames())
    return _by_values(files, dataclasses.replace(rules, reassociate=True), pair.locations())


def _by_values(files: list[File], rules: Rules, locations: Locations) -> Difference:
    """Try the kinds that may change results: summation order, then last digits."""
    pair = _Pair.of([build(file, rules) for file in files]).arranged()
    if pair.same:
        return _difference(Kind.SUMMATION_ORDER, locations, pair.renames())
    locations = pair.locations()
    if nearest := _near_literals(files):
        pair = _Pair.of([build(_with_literals(file, nearest), rules) for file in files]).arranged()
        if pair.same:
            return _difference(Kind.LAST_DIGITS, locations, pair.renames())
        locations = pair.locations()
    return _difference(Kind.DIFFERENT, locations, {})


def _has_public_function(file: File) -> bool:
    nodes = (node for item in file.items for node in item.nodes)
    return any(isinstance(n, c_ast.FuncDef) and "static" not in n.decl.storage for n in nodes)


def _near_literals(files: list[File]) -> dict[str, str]:
    """Map each literal that is a few ulp above another of its type to the lowest in its chain."""
    literals = {
        literal
        for file in files
        for text in set(file.tokens.texts)
        if _holds_numbers(text)
        for literal in _FLOAT_LITERAL.findall(text)
    }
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
