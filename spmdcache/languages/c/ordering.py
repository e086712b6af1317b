"""Puts statements and operands in their canonical order."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Iterator

from spmdcache.languages.c.dependence import is_barrier
from spmdcache.languages.c.refinement import assign_colours
from spmdcache.languages.c.tree import (
    Block,
    Commutative,
    Literal,
    Node,
    Relation,
    Statement,
    Symbol,
    walk,
)

_MIRROR = str.maketrans("<>", "><")


def arrange(root: Block, *, operands: bool = True) -> bool:
    """Reorder the tree in place. True if the position in the old text had to break a tie."""
    nodes = list(walk(root))
    for node in nodes if operands else ():
        if type(node) is Relation:
            _orient(node)
    tied = assign_colours(root, operands=operands)
    for node in nodes:
        if type(node) is Block:
            node.kids = _ordered(node.kids)
        elif operands and type(node) is Commutative:
            node.kids = sorted(node.kids, key=functools.partial(_operand_key, node))
    return tied


def _orient(relation: Relation) -> None:
    """Turn a comparison so that a literal is on the right, or else so that it uses `<`."""
    left, right = (isinstance(kid, Literal) for kid in relation.kids)
    if left if left != right else ">" in relation.form[1]:
        relation.form = ("", relation.form[1].translate(_MIRROR), "")
        relation.kids = relation.kids[::-1]


def _operand_key(parent: Commutative, operand: Node) -> tuple[int, bool, int]:
    """Sort key: the longest chain first, to need no parentheses; literals as in `2 * i + 1`."""
    height = 0
    if operand.precedence == parent.precedence:
        height = operand.height if isinstance(operand, Commutative) else _ALWAYS_FIRST
    return -height, isinstance(operand, Literal) != (parent.form == (" * ",)), operand.colour


_ALWAYS_FIRST = 2**62


def _ordered(statements: list[Statement]) -> list[Statement]:
    if len(statements) < 2:
        return statements
    by_level = sorted(statements, key=lambda s: (s.level, s.hoisted, s.cell, s.colour))
    runs = [
        (hoisted, list(run) if hoisted or fixed else list(_by_demand(list(run))))
        for (hoisted, fixed), run in itertools.groupby(
            by_level, lambda s: (s.hoisted, is_barrier(s))
        )
    ]
    first_use: dict[Hashable, int] = {}
    if any(hoisted for hoisted, _ in runs):
        running = (statement for hoisted, run in runs if not hoisted for statement in run)
        for position, statement in enumerate(running):
            for key in statement.effects:
                first_use.setdefault(key, position)
    result: list[Statement] = []
    for hoisted, run in runs:
        if hoisted:
            run.sort(key=lambda s: first_use.get(_declared(s), len(statements)))
        result += run
    return result


def _declared(declaration: Statement) -> Symbol | None:
    return declaration.accesses[0][0].symbol


def _by_demand(statements: list[Statement]) -> Iterator[Statement]:
    """Put each value just before its first use, which reads well and keeps few values live.

    The statements come in a canonical order that is also legal, so any fixed rule that keeps
    the conflicting ones in that order gives another.
    """
    needs = _needs(statements)
    needed = set().union(*needs)
    pending = [n for n in reversed(range(len(statements))) if n not in needed]
    started, done = set(), set()
    while pending:
        number = pending[-1]
        if number not in started:
            started.add(number)
            pending += sorted(needs[number] - started, key=lambda n: (statements[n].level, -n))
        elif pending.pop() not in done:
            done.add(number)
            yield statements[number]


def _needs(statements: list[Statement]) -> list[set[int]]:
    """For each statement, earlier ones from which all its conflicts follow."""
    writer: dict[Hashable, int] = {}
    readers: dict[Hashable, list[int]] = {}
    result = []
    for number, statement in enumerate(statements):
        needs = set()
        for key, (write, _) in statement.effects.items():
            if key in writer:
                needs.add(writer[key])
            if write:
                needs.update(readers.pop(key, ()))
                writer[key] = number
            else:
                readers.setdefault(key, []).append(number)
        result.append(needs)
    return result
