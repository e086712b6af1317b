"""Reads binary operators, and decides whose operands are free to change places."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from pycparser import c_ast

from spmdcache.languages.c import tree
from spmdcache.languages.c.scope import Scope
from spmdcache.languages.c.tree import (
    ARITHMETIC,
    UNKNOWN,
    Commutative,
    Literal,
    Node,
    Relation,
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
        before = scope.side_effects
        left = self._value(ast)
        for link in reversed(chain):
            right = self._value(link.right)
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
            if op in _COMMUTES:
                return _commutative(op, [left, right], ctype)
        operands = (
            _operand(left, precedence, first=True),
            _operand(right, precedence, first=False),
        )
        kind = Relation if free and precedence == tree.RELATION else Node
        return kind(("", f" {op} ", ""), operands, ctype, precedence)

    def _logical(self, ast: c_ast.BinaryOp) -> Node:
        """Read `&&` or `||`. Only neighbours that neither fault nor have effects commute."""
        scope, op, precedence = self._scope, ast.op, _PRECEDENCE[ast.op]
        conditions = []
        pending = [ast]
        while pending:
            part = pending.pop()
            if isinstance(part, c_ast.BinaryOp) and part.op == op:
                pending += (part.right, part.left)
                continue
            before = scope.side_effects + scope.hazards
            node = self._value(part)
            safe = scope.side_effects + scope.hazards == before and node.type != UNKNOWN
            conditions.append((safe and not scope.keeps_shape, node))
        parts: list[Node] = []
        for safe, group in itertools.groupby(conditions, key=lambda condition: condition[0]):
            nodes = [node for _, node in group]
            if safe and len(nodes) > 1:
                parts.append(_commutative(op, nodes, ARITHMETIC))
            else:
                parts += [_operand(node, precedence, first=True) for node in nodes]
        result = listed("", parts, "", f" {op} ")
        result.type, result.precedence = ARITHMETIC, precedence
        return result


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
