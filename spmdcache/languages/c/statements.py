"""Reads function bodies. Every branch and loop gets braces, and every variable its own line."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from pycparser import c_ast

from spmdcache.languages.c.declarations import Declarations, defines_type
from spmdcache.languages.c.pragmas import read_pragma
from spmdcache.languages.c.scope import Scope
from spmdcache.languages.c.translator import VERBATIM
from spmdcache.languages.c.tree import (
    CONDITIONAL,
    Block,
    KeepVerbatim,
    Node,
    Statement,
    Symbol,
    enclose,
    sequence,
)

Parts = list[str | Node]
_DECLARATIONS = (c_ast.Decl, c_ast.Typedef)
_LABELS = (c_ast.Label, c_ast.Case, c_ast.Default)


class Statements:
    def __init__(self, scope: Scope, declarations: Declarations) -> None:
        self._scope = scope
        self._declarations = declarations
        self._value = declarations.expressions.value
        self._readers: dict[type, Callable[[c_ast.Node], Parts]] = {
            c_ast.Break: lambda _: self._jump("break"),
            c_ast.Case: lambda ast: self._label(
                "case ", enclose(self._value(ast.expr), CONDITIONAL)
            ),
            c_ast.Compound: lambda ast: [self._body(ast), "\n"],
            c_ast.Continue: lambda _: self._jump("continue"),
            c_ast.Decl: self._declaration,
            c_ast.Default: lambda _: self._label("default"),
            c_ast.DoWhile: self._do,
            c_ast.EmptyStatement: lambda _: [";\n"],
            c_ast.For: self._for,
            c_ast.Goto: lambda ast: self._leave("goto ", self._label_name(ast.name)),
            c_ast.If: self._if,
            c_ast.Label: lambda ast: self._label(self._label_name(ast.name)),
            c_ast.Return: self._return,
            c_ast.Switch: lambda ast: self._headed("switch", ast, {"break"}),
            c_ast.Typedef: self._declaration,
            c_ast.While: lambda ast: self._headed("while", ast, {"break", "continue"}),
        }

    def fill(self, block: Block, ast: c_ast.Node) -> None:
        """Read a compound statement, or a single one, into the block whose scope is open."""
        scope = self._scope
        outer = scope.statement
        outer.blocks.append(block)
        items = (ast.block_items or ()) if isinstance(ast, c_ast.Compound) else (ast,)
        pragmas: list[c_ast.Pragma] = []
        # A dialect's form is never compiled, so it may repeat the type of `union {...} a, b;`.
        for item in _without_nested_labels(list(items), may_repeat=bool(scope.dialect)):
            if isinstance(item, c_ast.Pragma):
                pragmas.append(item)
            elif pragmas or not isinstance(item, c_ast.EmptyStatement):
                block.kids.append(self._statement(pragmas, item))
                pragmas = []
        if pragmas:
            block.kids.append(self._statement(pragmas, None))
        for statement in block.kids:
            outer.barrier |= statement.barrier
            outer.jumps |= statement.jumps
        scope.statement = outer

    def _statement(self, pragmas: list[c_ast.Pragma], ast: c_ast.Node | None) -> Statement:
        """Read one statement, together with the pragmas before it."""
        scope = self._scope
        first = pragmas[0] if pragmas else ast
        statement = scope.statement = Statement(_position(first))
        was_rigid = scope.keeps_shape
        parts: Parts = []
        for pragma in pragmas:
            if isinstance(ast, _LABELS):
                raise KeepVerbatim
            parts.append(read_pragma(pragma.string, scope))
            scope.keeps_shape |= "atomic" in pragma.string.split()
            statement.name_barrier = True
        statement.barrier = statement.name_barrier or scope.keeps_shape
        if ast is not None:
            parts += self._readers.get(type(ast), self._expression)(ast)
        scope.keeps_shape = was_rigid
        statement.name_barrier |= statement.barrier and scope.dialect.fuses
        whole = sequence(*parts)
        statement.form, statement.kids = whole.form, whole.kids
        statement.hoisted = type(ast) is c_ast.Decl and self._declarations.can_hoist(ast, whole)
        return statement

    def _body(self, ast: c_ast.Node) -> Block:
        block = Block()
        with self._scope.inside(block):
            self.fill(block, ast)
        return block

    def _expression(self, ast: c_ast.Node) -> Parts:
        if type(ast) is c_ast.ID and ast.coord.line in self._scope.file.statements:
            self._scope.name_barrier()
            return [self._value(ast), "\n"]
        if _may_declare(self._scope, _position(ast)):
            raise KeepVerbatim
        node = self._value(ast)
        if type(ast) is c_ast.Assignment and isinstance(node.kids[0], Symbol):
            self._scope.give_value(node.kids[0])
        return [node, ";\n"]

    def _declaration(self, ast: c_ast.Node) -> Parts:
        specifiers, *rest = self._declarations.declare(ast, "local")
        return [specifiers, " " if ast.name else "", *rest, ";\n"]

    def _if(self, ast: c_ast.If) -> Parts:
        parts: Parts = []
        while True:
            parts += ("if (", self._condition(ast.cond), ") ", self._body(ast.iftrue))
            rest = ast.iffalse
            if isinstance(rest, c_ast.Compound):
                rest = _lone_if(rest) or rest
            if rest is None:
                return [*parts, "\n"]
            parts.append(" else ")
            if not isinstance(rest, c_ast.If):
                return [*parts, self._body(rest), "\n"]
            ast = rest

    def _condition(self, ast: c_ast.Node) -> Node:
        return enclose(self._value(ast), CONDITIONAL)

    def _headed(self, keyword: str, ast: c_ast.Node, catches: set[str]) -> Parts:
        parts: Parts = [f"{keyword} (", self._condition(ast.cond), ") ", self._body(ast.stmt), "\n"]
        self._scope.statement.jumps -= catches
        return parts

    def _do(self, ast: c_ast.DoWhile) -> Parts:
        parts: Parts = ["do ", self._body(ast.stmt), " while (", self._condition(ast.cond), ");\n"]
        self._scope.statement.jumps = frozenset()
        return parts

    def _for(self, ast: c_ast.For) -> Parts:
        counters = Block()
        with self._scope.inside(counters):
            parts: Parts = ["for (", *self._first_clause(ast.init), ";"]
            if ast.cond is not None:
                parts += (" ", self._condition(ast.cond))
            parts.append(";")
            if ast.next is not None:
                parts += (" ", self._value(ast.next))
            parts += (") ", self._body(ast.stmt), "\n")
        self._scope.statement.blocks.append(counters)
        self._scope.statement.jumps = frozenset()
        return parts

    def _first_clause(self, ast: c_ast.Node | None) -> Parts:
        if not isinstance(ast, c_ast.DeclList):
            return [] if ast is None else [self._value(ast)]
        parts: Parts = []
        for declaration in ast.decls:
            if defines_type(declaration):
                raise KeepVerbatim
            specifiers, *rest = self._declarations.declare(declaration, "counter")
            parts += (", ", *rest) if parts else (specifiers, " ", *rest)
        return parts

    def _jump(self, keyword: str) -> Parts:
        self._scope.statement.jumps = frozenset([keyword])
        return [keyword + ";\n"]

    def _return(self, ast: c_ast.Return) -> Parts:
        if ast.expr is None:
            return self._leave("return")
        return self._leave("return ", self._value(ast.expr))

    def _leave(self, *parts: str | Node) -> Parts:
        self._scope.statement.barrier = True
        return [*parts, ";\n"]

    def _label(self, *parts: str | Node) -> Parts:
        """Read a label. It gets an empty statement, so that a declaration may come next."""
        self._scope.statement.barrier = True
        return [*parts, ":;\n"]

    def _label_name(self, name: str) -> str:
        if name == VERBATIM:
            raise KeepVerbatim
        return name


def _may_declare(scope: Scope, start: int) -> bool:
    """Whether a statement is a declaration if its first word is a type: `T (*p)[3] = q;`."""
    tokens = scope.file.tokens
    first, *following = tokens.texts[start : start + 3]
    if not first.isidentifier() or scope.lookup(first):
        return False
    if following == ["(", "*"]:
        return tokens.texts[tokens.closer[start + 1] + 1] in ("[", "(", "=")
    return following[0] == "*"


def _without_nested_labels(items: list[c_ast.Node], *, may_repeat: bool) -> Iterator[c_ast.Node]:
    """A label, then what it labels: the parser nests the one in the other."""
    pending = items[::-1]
    while pending:
        item = pending.pop()
        is_checked = isinstance(item, _DECLARATIONS) and not may_repeat
        if is_checked and pending and _share_a_definition(item, pending[-1]):
            raise KeepVerbatim
        yield item
        if isinstance(item, _LABELS):
            labelled = [item.stmt] if isinstance(item, c_ast.Label) else list(item.stmts or ())
            if labelled and _is_wrapped_pragma(labelled[0]):
                labelled[:1] = labelled[0].block_items
            pending += reversed(labelled)


def _share_a_definition(first: c_ast.Node, second: c_ast.Node) -> bool:
    return isinstance(second, _DECLARATIONS) and defines_type(first) and defines_type(second)


def _is_wrapped_pragma(ast: c_ast.Node) -> bool:
    """Whether the parser made up these braces, to hold a pragma and its statement."""
    if not isinstance(ast, c_ast.Compound) or not ast.block_items:
        return False
    first = ast.block_items[0]
    return isinstance(first, c_ast.Pragma) and ast.coord.line == first.coord.line


def _lone_if(ast: c_ast.Compound) -> c_ast.If | None:
    items = [item for item in ast.block_items or () if not isinstance(item, c_ast.EmptyStatement)]
    return items[0] if len(items) == 1 and isinstance(items[0], c_ast.If) else None


def _position(ast: c_ast.Node) -> int:
    return int(ast.coord.line) if ast.coord else 0
