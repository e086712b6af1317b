"""Reads binary operators, and decides whose operands are free to change places."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from pycparser import c_ast

from spmdcache.languages.c import tree, vocabulary
from spmdcache.languages.c.scope import Scope
from spmdcache.languages.c.tokens import FLOAT
from spmdcache.languages.c.tree import (
    ARITHMETIC,
    UNKNOWN,
    Caution,
    Commutative,
    Index,
    Literal,
    Node,
    Relation,
    Symbol,
    enclose,
    listed,
    needs_parentheses,
)

_PRECEDENCE = {
    op: precedence
    for precedence, ops in enumerate(
        ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %"), tree.OR
    )
    for op in ops.split()
}
_COMMUTES = frozenset(("+", "*", "==", "!=", "&", "|", "^"))
_LOGICAL = ("&&", "||")


class _Condition(NamedTuple):
    """An operand of `&&` or `||`."""

    node: Node
    #: It has no effect, and cannot fault unless floating-point traps are on.
    safe: bool
    #: It does floating-point arithmetic.
    computes: bool
    #: Equal for conditions that trap on the same NaNs. None if it reads only integers.
    reals: Hashable


class Operators:
    def __init__(self, scope: Scope, value: Callable[[c_ast.Node], Node]) -> None:
        self._scope = scope
        self._value = value

    def binary(self, ast: c_ast.BinaryOp) -> Node:
        """Read a binary operator. A loop goes down the left side, as long sums are deep."""
        if ast.op in _LOGICAL:
            return self._logical(ast)
        chain = []
        while type(ast) is c_ast.BinaryOp and ast.op not in _LOGICAL:
            chain.append(ast)
            ast = ast.left
        scope = self._scope
        before, reals = scope.side_effects, len(scope.reals)
        left = self._value(ast)
        for link in reversed(chain):
            right = self._value(link.right)
            if len(scope.reals) > reals:
                scope.real_operations += link.op in ("+", "-", "*", "/")
                scope.real_orderings += _PRECEDENCE[link.op] == tree.RELATION
            # The order of evaluation is the compiler's choice, but it may follow the text.
            calm = scope.side_effects == before or Literal in (type(left), type(right))
            left = self._combine(link.op, left, right, free=calm and not scope.keeps_shape)
        return left

    def _combine(self, op: str, left: Node, right: Node, *, free: bool) -> Node:
        precedence = _PRECEDENCE[op]
        ctype = _result_type(precedence, left.type, right.type)
        if precedence == tree.SHIFT or (op in "/%" and not is_safe_divisor(right)):
            self._scope.hazards += 1
        free = free and left.type == right.type == ARITHMETIC
        if free:
            if self._scope.rules.reassociate and op in ("+", "-", "*"):
                return _regrouped(op, left, right, ctype)
            # Of two products, a compiler fuses the one on a certain side with the sum.
            fuses = op == "+" and self._scope.dialect.fuses
            fuses = fuses and all(_may_be_product(node, self._scope) for node in (left, right))
            if op in _COMMUTES and not fuses:
                return _commutative(op, [left, right], ctype)
        operands = (
            _operand(left, precedence, first=True),
            _operand(right, precedence, first=False),
        )
        kind = Relation if free and precedence == tree.RELATION else Node
        return kind(("", f" {op} ", ""), operands, ctype, precedence)

    def _logical(self, ast: c_ast.BinaryOp) -> Node:
        """Read `&&` or `||`. Only neighbours that cannot guard each other commute."""
        op, precedence = ast.op, _PRECEDENCE[ast.op]
        conditions = []
        pending = [ast]
        while pending:
            part = pending.pop()
            if isinstance(part, c_ast.BinaryOp) and part.op == op:
                pending += (part.right, part.left)
            else:
                conditions.append(self._condition(part))
        groups: list[list[Node]] = []
        for safe, members in itertools.groupby(conditions, key=lambda condition: condition.safe):
            run = list(members)
            groups += self._commuting(run) if safe else [[each.node] for each in run]
        parts = [
            _commutative(op, nodes, ARITHMETIC)
            if len(nodes) > 1
            else _operand(nodes[0], precedence, first=True)
            for nodes in groups
        ]
        result = listed("", parts, "", f" {op} ")
        result.type, result.precedence = ARITHMETIC, precedence
        return result

    def _condition(self, ast: c_ast.Node) -> _Condition:
        scope = self._scope
        before, first = scope.side_effects + scope.hazards, len(scope.reals)
        operations, orderings = scope.real_operations, scope.real_orderings
        node = self._value(ast)
        safe = scope.side_effects + scope.hazards == before and node.type != UNKNOWN
        read = frozenset(scope.reals[first:]) - {None}
        ordered = scope.real_orderings - orderings
        reals = (
            (node if ordered and not _is_one_relation(node) else (read, ordered)) if read else None
        )
        computes = scope.real_operations > operations
        return _Condition(node, safe and not scope.keeps_shape, computes, reals)

    def _commuting(self, run: list[_Condition]) -> list[list[Node]]:
        """Split safe neighbours into groups, so that under traps none passes its guard."""
        scope = self._scope
        if len(run) > 1 and any(each.computes for each in run):
            scope.cautions.add(Caution.ARITHMETIC)
        if len({each.reals for each in run}) > 1:
            scope.cautions.add(Caution.COMPARISON)
        if scope.rules.released:
            return [[each.node for each in run]]
        groups = []
        for computes, stretch in itertools.groupby(run, key=lambda each: each.computes):
            members = list(stretch)
            if computes:
                groups += [[each.node] for each in members]
                continue
            if not scope.rules.as_key:  # a test of integers cannot trap, so it may come earlier
                members.sort(key=lambda each: each.reals is not None)
            alike = itertools.groupby(members, key=lambda each: each.reals)
            groups += [[each.node for each in group] for _, group in alike]
        return groups


def _may_be_product(node: Node, scope: Scope) -> bool:
    """Whether it may be a floating-point product, also one that a variable of the thread holds."""
    while node.kids and (node.precedence == tree.UNARY or node.form == ("(", ")")):
        node = node.kids[-1]
    if node.kids and node.form[-1].endswith("]"):
        node = node.kids[0]
    if isinstance(node, Symbol):
        is_given = node.place == "parameter" and scope.is_kernel and not node.reassigned
        return not (node.integer or is_given or (node.constant and node.place == "file"))
    if isinstance(node, Literal) or node.precedence == tree.SUM:
        return False
    return not all(map(_keeps_to_integers, tree.walk(node)))


def _keeps_to_integers(node: Node) -> bool:
    if isinstance(node, Symbol):
        return node.integer
    if isinstance(node, Literal):
        return not FLOAT.match(node.form[0].lstrip("+-"))
    is_type = not node.kids and vocabulary.INTEGERS.issuperset(node.form[0].split())
    return is_type or isinstance(node, Index) or (bool(node.kids) and "." not in node.form[-1])


def _is_one_relation(node: Node) -> bool:
    """Whether it is `a < b` or the like, and always compares every variable that it mentions."""
    inner = itertools.islice(tree.walk(node), 1, None)
    return node.precedence == tree.RELATION and all(n.precedence > tree.RELATION for n in inner)


def _result_type(precedence: int, left: str, right: str) -> str:
    if precedence in (tree.EQUALITY, tree.RELATION):
        return UNKNOWN if UNKNOWN in (left, right) else ARITHMETIC
    if left == right == ARITHMETIC:
        return ARITHMETIC
    for pointer, offset in ((left, right), (right, left)):
        if pointer[0] in "PRA" and offset == ARITHMETIC:
            return "P" + pointer[1:]
    return UNKNOWN


def is_safe_divisor(node: Node) -> bool:
    return isinstance(node, Literal) and node.form[0][0] in "123456789"


def _operand(node: Node, precedence: int, *, first: bool) -> Node:
    if needs_parentheses(node.precedence, precedence, first=first):
        return enclose(node, tree.POSTFIX)
    return node


def _commutative(op: str, operands: Sequence[Node], ctype: str) -> Commutative:
    node = Commutative((f" {op} ",), operands, ctype, _PRECEDENCE[op])
    node.height = 1 + max([o.height if isinstance(o, Commutative) else 0 for o in operands])
    return node


def _regrouped(op: str, left: Node, right: Node, ctype: str) -> Node:
    """One sum or product of all the terms, however they were grouped."""
    if op == "-":
        op, right = "+", Node(("-", ""), (enclose(right, tree.POSTFIX),), ctype, tree.UNARY)
    form = (f" {op} ",)
    terms = right.kids if right.form == form else [right]
    if left.form == form and isinstance(left.kids, list):
        left.kids += terms
        left.type = ctype
        return left
    return _commutative(op, [left, *terms], ctype)
