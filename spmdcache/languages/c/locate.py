"""Finds the first statement where two programs differ, whatever their names and order."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from spmdcache.languages.c.program import Program
from spmdcache.languages.c.tokens import NUMBER, Tokens, is_table, is_word
from spmdcache.languages.c.tree import Block, Commutative, Node, Statement, Symbol, walk
from spmdcache.languages.difference import first_extra

_ENTRY_OR_COMMENT = re.compile(rf"//[^\n]*|/\*(?s:.*?)\*/|({NUMBER.pattern})")
_ANY_NUMBER = re.compile(
    r"""//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?"""
    r"|(?<![\w.])(\.?[0-9](?:[eEpP][-+]|[\w.])*+)"
)
_SIGNED_ENTRY = re.compile(r"[^{},]+")


class Location(NamedTuple):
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


Locations = tuple[Location | None, Location | None]


def numbers(source: str) -> dict[str, int]:
    """Each number outside comments and strings, and its first offset, in the order of those."""
    found: dict[str, int] = {}
    for match in _ANY_NUMBER.finditer(source):
        if match[1]:
            found.setdefault(match[1], match.start())
    return found


def first_difference(a: Program, b: Program, *, operands_commute: bool) -> Locations:
    """On each side, the first statement that the other lacks; else the first out of place."""
    first, second = (list(_signatures(program, operands_commute)) for program in (a, b))
    at = _first_unmatched(first, second), _first_unmatched(second, first)
    if at == (None, None):
        pairs = zip(first, second, strict=True)
        at = next(((p[1], q[1]) for p, q in pairs if p[0] != q[0]), at)
    if at == (None, None):  # the same statements, nested or named otherwise
        x, y = a.file.tokens, b.file.tokens
        i, j = _first_other_token(x, _all(x), y, _all(y)) or (0, 0)
        return _location(x, i), _location(y, j)
    if at[0] is None or at[1] is None:
        return _location(a.file.tokens, at[0]), _location(b.file.tokens, at[1])
    return _narrowed(a.file.tokens, at[0], b.file.tokens, at[1])


def first_moved_directive(a: Tokens, b: Tokens) -> Locations | None:
    """Where the sources first have their `#include`s and `#define`s in different orders."""

    def written(tokens: Tokens) -> list[tuple[int, str]]:
        pairs = zip(tokens.offsets, tokens.texts, strict=True)
        return sorted(pair for pair in pairs if pair[1].startswith(("#include", "#def", "#undef")))

    pairs = zip(written(a), written(b), strict=False)
    found = ((Location(a.source, i), Location(b.source, j)) for (i, x), (j, y) in pairs if x != y)
    return next(found, None)


def _narrowed(a: Tokens, at_a: int, b: Tokens, at_b: int) -> Locations:
    """Locate the difference within two statements: at a literal if possible, else a token."""
    first, second = _extent(a, at_a), _extent(b, at_b)
    for x, y in zip(_literals(a, first), _literals(b, second), strict=False):
        if x.literal != y.literal:
            return x, y
    # Equal tokens with another meaning: an earlier declaration is to blame.
    at = _first_other_token(a, first, b, second) or _first_other_token(a, _all(a), b, _all(b))
    at_a, at_b = at or (at_a, at_b)
    return _location(a, at_a), _location(b, at_b)


def _all(tokens: Tokens) -> range:
    return range(len(tokens.texts))


def _extent(tokens: Tokens, start: int) -> range:
    """A statement's tokens up to its end or its body; they may go on for many lines."""
    texts = tokens.texts
    for index in range(start, len(texts)):
        text = texts[index]
        if text[0] == "#" or text == ";" or (text == "{" and texts[index - 1] == ")"):
            return range(start, index + 1)
        if text == "(" and texts[index - 1] == "for":
            return range(start, tokens.closer[index])
    return range(start, len(texts))


def _location(tokens: Tokens, index: int | None) -> Location | None:
    return None if index is None else Location(tokens.source, tokens.offsets[index])


def _first_unmatched(own: list[tuple[int, int]], other: list[tuple[int, int]]) -> int | None:
    index = first_extra([each for each, _ in own], [each for each, _ in other])
    return None if index is None else own[index][1]


def _first_other_token(a: Tokens, first: range, b: Tokens, second: range) -> tuple[int, int] | None:
    """The first pair of unequal tokens, preferring one that is not just two names."""
    pairs = [(i, j) for i, j in zip(first, second, strict=False) if a.texts[i] != b.texts[j]]
    return min(pairs, key=lambda p: is_word(a.texts[p[0]]) and is_word(b.texts[p[1]]), default=None)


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


def _literals(tokens: Tokens, extent: range) -> Iterator[Location]:
    for index in extent:
        text, offset = tokens.texts[index], tokens.offsets[index]
        if is_table(text):
            found = (m.start() for m in _ENTRY_OR_COMMENT.finditer(tokens.source, offset) if m[1])
            for entry, place in zip(_SIGNED_ENTRY.findall(text), found, strict=False):
                yield Location(tokens.source, place, entry)
        elif NUMBER.fullmatch(text) or text[-1] == '"':
            yield Location(tokens.source, offset, text)
