"""Finds the first statement at which two programs part, whatever their names and order."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from spmdcache.canonical.c.program import Program
from spmdcache.canonical.c.tokens import NUMBER, Tokens, is_table
from spmdcache.canonical.c.tree import Block, Commutative, Node, Statement, Symbol, walk

_ENTRY_OR_COMMENT = re.compile(rf"//[^\n]*|/\*(?s:.*?)\*/|({NUMBER.pattern})")
_SIGNED_ENTRY = re.compile(r"[^{},]+")


class Spot(NamedTuple):
    """A place in a source, and the literal there if that is what differs."""

    source: str
    offset: int
    literal: str = ""

    @property
    def number(self) -> int:
        return self.source.count("\n", 0, self.offset) + 1

    def line(self, width: int | None = None) -> str:
        """The line, or about `width` characters of it from a little before the place."""
        start = self.source.rfind("\n", 0, self.offset) + 1
        line = self.source[start : self.source.index("\n", self.offset)]
        if width is None or len(line.strip()) <= width:
            return line.strip()
        margin, column = len(line) - len(line.lstrip()), self.offset - start
        is_near = column - margin < width * 2 // 3
        skipped = margin if is_near else min(column - width // 2, len(line) - width)
        shown = line[skipped : skipped + width].strip()
        return "..." * (skipped > margin) + shown + "..." * (skipped + width < len(line))


Spots = tuple[Spot | None, Spot | None]


def first_difference(a: Program, b: Program, *, operands_commute: bool) -> Spots:
    """On each side, the first statement that the other lacks; else the first out of place."""
    first, second = (list(_signatures(program, operands_commute)) for program in (a, b))
    at = _first_unmatched(first, second), _first_unmatched(second, first)
    if at == (None, None):
        pairs = zip(first, second, strict=True)
        at = next(((x[1], y[1]) for x, y in pairs if x[0] != y[0]), at)
    if at == (None, None):  # the same statements, nested or named otherwise
        at = _first_other_token(a.file.tokens, b.file.tokens)
    if at[0] is None or at[1] is None:
        return _spot(a.file.tokens, at[0]), _spot(b.file.tokens, at[1])
    return _narrowed(a.file.tokens, at[0], b.file.tokens, at[1])


def _narrowed(a: Tokens, at_a: int, b: Tokens, at_b: int) -> Spots:
    """Within two statements: where a literal differs, else where their first lines part."""
    for x, y in zip(_literals(a, at_a), _literals(b, at_b), strict=False):
        if x.literal != y.literal:
            return x, y
    x, y = Spot(a.source, a.offsets[at_a]), Spot(b.source, b.offsets[at_b])
    rests = [spot.source[spot.offset : spot.source.index("\n", spot.offset)] for spot in (x, y)]
    if rests[0] == rests[1] and a.texts != b.texts:  # its names mean other things
        at_a, at_b = _first_other_token(a, b)
        return _spot(a, at_a), _spot(b, at_b)
    shared = sum(1 for _ in itertools.takewhile(bool, map(str.__eq__, *rests)))
    return Spot(a.source, x.offset + shared), Spot(b.source, y.offset + shared)


def _spot(tokens: Tokens, index: int | None) -> Spot | None:
    return None if index is None else Spot(tokens.source, tokens.offsets[index])


def _first_unmatched(own: list[tuple[int, int]], other: list[tuple[int, int]]) -> int | None:
    available = Counter(signature for signature, _ in other)
    for signature, at in own:
        available[signature] -= 1
        if available[signature] < 0:
            return at
    return None


def _first_other_token(a: Tokens, b: Tokens) -> tuple[int, int]:
    """A difference in more than a name comes first."""
    pairs = enumerate(zip(a.texts, b.texts, strict=False))
    differing = [(x.isidentifier() and y.isidentifier(), n) for n, (x, y) in pairs if x != y]
    index = min(differing, default=(False, 0))[1]
    return index, index


def _signatures(program: Program, operands_commute: bool) -> Iterator[tuple[int, int]]:
    """A hash and a place for each statement, in the order of the source.

    A variable counts as the statement that last set it, so the first mismatch is a cause, not
    a consequence.
    """
    values: dict[Node, int] = {}
    statements = [node for node in walk(program.root) if isinstance(node, Statement)]
    for statement in sorted(statements, key=lambda statement: statement.at):
        if not any(statement.form):  # only holds the lines of an item that we did not read
            continue
        nodes = list(_outside_blocks(statement))
        new = dict.fromkeys(n for n in nodes if isinstance(n, Symbol) and n not in values)
        values.update((symbol, symbol.position) for symbol in new if symbol.position)
        signature = _signature(nodes, values, operands_commute)
        changed = [p.symbol for p, write in statement.accesses if write and not p.indices]
        for position, symbol in enumerate(dict.fromkeys([*new, *changed])):
            if symbol is not None and not (symbol in new and symbol.position):
                values[symbol] = hash((signature, position * (symbol in new)))
        yield signature, statement.at


def _outside_blocks(statement: Statement) -> Iterator[Node]:
    pending: list[Node] = [statement]
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, Block):
            pending += reversed(node.kids)


def _signature(nodes: list[Node], values: dict[Node, int], operands_commute: bool) -> int:
    hashes: dict[Node, int] = {}
    for node in reversed(nodes):  # kids before their parents
        if isinstance(node, Symbol):
            is_public = node.pinned and node.place == "file"
            hashes[node] = hash(node.name if is_public else (node.pinned, values.get(node, -1)))
        elif isinstance(node, Block):
            hashes[node] = 0
        else:
            kids = [hashes[kid] for kid in node.kids]
            if operands_commute and isinstance(node, Commutative):
                kids.sort()
            hashes[node] = hash((node.form, *kids))
    return hashes[nodes[0]]


def _literals(tokens: Tokens, start: int) -> Iterator[Spot]:
    """The numbers and strings of a statement, which may go on for many lines."""
    for index in range(start, len(tokens.texts)):
        text, offset = tokens.texts[index], tokens.offsets[index]
        if is_table(text):
            found = (m.start() for m in _ENTRY_OR_COMMENT.finditer(tokens.source, offset) if m[1])
            for entry, place in zip(_SIGNED_ENTRY.findall(text), found, strict=False):
                yield Spot(tokens.source, place, entry)
        elif text[0] == "#" or text == ";" or (text == "{" and tokens.texts[index - 1] == ")"):
            return
        elif NUMBER.fullmatch(text) or text[-1] == '"':
            yield Spot(tokens.source, offset, text)
