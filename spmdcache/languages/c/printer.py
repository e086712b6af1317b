"""Prints the tree, naming variables in the order in which they appear."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator

from spmdcache.languages.c.program import Program
from spmdcache.languages.c.tokens import NotUnderstood, indent
from spmdcache.languages.c.tree import (
    Block,
    Commutative,
    Node,
    Symbol,
    needs_parentheses,
    walk,
)

_PREFIXES = {"file": "s", "parameter": "p", "counter": "i", "local": "t"}


def choose_names(program: Program) -> dict[Symbol, str]:
    """Give variables new names. Each function counts from 0, so a change stays within it."""
    items = [[n for n in walk(item) if type(n) is Symbol] for item in program.root.kids]
    names = {s: s.name for symbols in items for s in symbols if s.pinned}
    taken = program.reserved | set(names.values())
    statics = itertools.count()
    for symbols in items:
        counters: dict[str, Iterator[int]] = defaultdict(itertools.count, file=statics)
        for symbol in symbols:
            if symbol not in names:
                names[symbol] = _fresh(symbol.place, counters[symbol.place], taken, program)
    return names


def _fresh(place: str, numbers: Iterator[int], taken: set[str], program: Program) -> str:
    name = next(n for number in numbers if (n := f"{_PREFIXES[place]}{number}") not in taken)
    for candidate in (name, name + "_", "v_" + name):
        if candidate not in taken and not program.file.macros.may_paste(candidate):
            return candidate
    raise NotUnderstood("macros can paste any name that we might choose")


def render(program: Program, names: dict[Symbol, str] | None = None) -> str:
    """Print the program. Variables that are not in `names` keep their own."""
    chunks: list[str] = []
    previous = ""
    for item in program.root.kids:
        text = "".join(_pieces(item, names or {}))
        if previous and _is_set_apart(previous, text):
            chunks.append("\n")
        chunks.append(text)
        previous = text
    return indent("".join(chunks))


def _is_set_apart(first: str, second: str) -> bool:
    several_lines = first.count("\n") > 1 or second.count("\n") > 1
    return several_lines or (first[0] == "#") != (second[0] == "#")


def _pieces(root: Node, names: dict[Symbol, str]) -> Iterator[str]:
    pending: list[str | Node] = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, str):
            yield node
        elif type(node) is Symbol:
            yield names.get(node, node.name)
        elif type(node) is Commutative:
            pending += reversed(_operands(node))
        elif type(node) is Block:
            pending += (node.form[1], *reversed(node.kids), node.form[0])
        else:
            form, kids = node.form, node.kids
            for index in range(len(kids), 0, -1):
                pending += (form[index], kids[index - 1])
            yield form[0]


def _operands(node: Commutative) -> list[str | Node]:
    parts: list[str | Node] = []
    for kid in node.kids:
        if needs_parentheses(kid.precedence, node.precedence, first=not parts):
            parts += ("(", kid, ")", node.form[0])
        else:
            parts += (kid, node.form[0])
    return parts[:-1]
