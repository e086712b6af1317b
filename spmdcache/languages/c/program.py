"""Builds our tree of a whole file, item by item."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from pycparser import c_ast

from spmdcache.languages.c import vocabulary
from spmdcache.languages.c.declarations import Declarations, base_type, defines_type
from spmdcache.languages.c.dependence import assign_levels, summarize
from spmdcache.languages.c.dialects import KERNELS
from spmdcache.languages.c.parser import File
from spmdcache.languages.c.pragmas import unread_pragma
from spmdcache.languages.c.scope import Scope
from spmdcache.languages.c.statements import Statements
from spmdcache.languages.c.tokens import WORD, NotUnderstood, is_table, is_word, lay_out
from spmdcache.languages.c.translator import VERBATIM, Item
from spmdcache.languages.c.tree import (
    Block,
    Caution,
    KeepVerbatim,
    Node,
    Rules,
    Statement,
    Symbol,
    sequence,
)

_OWN_NAME = frozenset(("__func__", "__FUNCTION__", "__PRETTY_FUNCTION__", "__builtin_FUNCTION"))
_OWN_LINE = frozenset(("__builtin_LINE", "__builtin_COLUMN", "__builtin_source_location"))


@dataclass(frozen=True)
class Program:
    file: File
    root: Block
    #: Words that stay in the text, so no variable may be renamed to one.
    reserved: set[str]
    cautions: set[Caution]
    #: The items that are not kept as they are written.
    rewritten: list[Item]


def build(file: File, rules: Rules) -> Program:
    words = (file.tokens.texts, file.macros.mentioned)
    if rules.orders_sets and not all(map(_OWN_LINE.isdisjoint, words)):
        raise NotUnderstood("its layout is part of its meaning")
    # A header that we do not know may mention any name, and `-Dstatic=` makes them all public.
    if rules.is_whole and file.macros.standard and file.has_public_function:
        rules = dataclasses.replace(
            rules, entry_points=None if "static" in rules.keep else frozenset()
        )
    return _Builder(file, rules).build()


class _Builder:
    def __init__(self, file: File, rules: Rules) -> None:
        self._file = file
        self._scope = Scope(file, rules)
        self._declarations = Declarations(self._scope)
        self._statements = Statements(self._scope, self._declarations)
        self._cautions: set[Caution] = set()
        self._rewritten: list[Item] = []

    def build(self) -> Program:
        scope, root, texts = self._scope, self._scope.root, self._file.tokens.texts
        after_pragma = False
        for item in self._file.items:
            statements = self._item(item)
            statements[0].barrier |= after_pragma  # which may be about this item
            root.kids += statements
            after_pragma = texts[item.start].startswith("#pragma")
            if after_pragma:  # `omp declare simd` names the parameters of the next function
                scope.kept.update(WORD.findall(texts[item.start].partition("(")[2]))
        all_public = self._file.macros.foreign or not _OWN_NAME.isdisjoint(scope.reserved)
        all_public |= Caution.UNDECLARED in self._cautions and not scope.rules.released
        for symbol in root.symbols:
            symbol.pinned |= all_public or symbol.name in scope.reserved
            symbol.pinned |= self._file.macros.may_paste(symbol.name)
        self._schedule()
        return Program(self._file, root, scope.reserved, self._cautions, self._rewritten)

    def _schedule(self) -> None:
        """Set the levels at file scope, where only declarations and their uses have an order."""
        root = self._scope.root
        for item in root.kids:
            declared = {name for name, declares in item.names if declares}
            names = [key for key in summarize(item) if isinstance(key, str)]
            item.effects = {name: (name in declared, None) for name in names}
        assign_levels(root.kids)

    def _item(self, item: Item) -> list[Statement]:
        scope = self._scope
        scope.cautions.clear()
        scope.reals.clear()
        if not item.verbatim and not (len(item.nodes) > 1 and defines_type(item.nodes[0])):
            try:
                statements = [self._external(item, node) for node in item.nodes]
            except KeepVerbatim:
                scope.keeps_shape = False
            else:
                self._cautions |= scope.cautions
                if Caution.UNDECLARED in scope.cautions and not scope.rules.released:
                    return [self._verbatim(item)]
                self._rewritten.append(item)
                return statements or [self._verbatim(item)]
        for node in item.nodes:
            self._declare_unread(node.decl if isinstance(node, c_ast.FuncDef) else node)
        return [self._verbatim(item)]

    def _declare_unread(self, ast: c_ast.Node) -> None:
        """Declare a name from an item that is kept verbatim. Nothing is assumed about it."""
        if self._scope.rules.orders_sets:
            self._declare_unread_members(ast)
        name = getattr(ast, "name", None)
        if name is None or name == VERBATIM or name in self._file.macros.roles:
            return
        if isinstance(ast, c_ast.Typedef):
            self._scope.typedefs[name] = "?v"
            self._scope.records.doubt([name])
        else:
            self._scope.declare(name, "?v", "file").pinned = True

    def _declare_unread_members(self, ast: c_ast.Node) -> None:
        """A struct with an attribute stays as it is written, yet its names are no macros."""
        scope = self._scope
        ast = base_type(ast)
        if isinstance(ast, (c_ast.Struct, c_ast.Union)) and ast.decls:
            names = (getattr(member, "name", None) for member in ast.decls)
            scope.fields.update(dict.fromkeys(filter(None, names), "?v"))
            scope.integer_fields.difference_update(getattr(m, "name", "") for m in ast.decls)
            if scope.dialect.is_cpp and ast.name:
                scope.typedefs[ast.name] = "?v"

    def _external(self, item: Item, ast: c_ast.Node) -> Statement:
        scope = self._scope
        statement = scope.statement = Statement(item.start)
        scope.keeps_position = False
        if isinstance(ast, c_ast.FuncDef):
            whole = self._function(ast)
        elif isinstance(ast, (c_ast.Decl, c_ast.Typedef)):
            specifiers, *rest = self._declarations.declare(ast, "file")
            whole = sequence(specifiers, " " if ast.name else "", *rest, ";\n")
        else:
            raise KeepVerbatim
        statement.form, statement.kids = whole.form, whole.kids
        statement.barrier = scope.keeps_position
        return statement

    def _function(self, ast: c_ast.FuncDef) -> Node:
        scope, body = self._scope, Block()
        is_new = scope.lookup(ast.decl.name) is None
        specifiers, left, symbol, *right = self._declarations.declare(ast.decl, "file", body)
        with scope.inside(body):
            scope.impure = False
            scope.is_kernel = not KERNELS.isdisjoint(
                set(ast.decl.quals).union(*map(scope.macros.reach, ast.decl.quals))
            )
            parameters = self._declarations.parameters(ast.decl.type)
            self._statements.fill(body, ast.body)
        assert isinstance(symbol, Symbol)
        # Only what is known at a name's first mention holds however the items are ordered.
        if is_new and "static" in ast.decl.storage and not scope.macros.conditional:
            symbol.pure = not scope.impure
            symbol.constant = symbol.pure and scope.rules.orders_sets  # so a call reads no memory
        return sequence(specifiers, " ", left, symbol, parameters, *right, "\n", body, "\n")

    def _verbatim(self, item: Item) -> Statement:
        tokens, macros = self._file.tokens, self._file.macros
        for text in tokens.texts[item.start : item.end]:
            # What a macro mentions is reserved already, and the `h` of `math.h` is no name.
            is_read = self._scope.rules.orders_sets and text.startswith(("#define", "#include"))
            if not (is_read or is_table(text)):
                self._scope.reserved.update(WORD.findall(text))
        lines = []
        exact = macros.stringify or (not self._scope.rules.released and self._may_stringify(item))
        for index, text in lay_out(tokens, item.start, item.end, exact=exact):
            lines.append(Statement(index))
            is_pragma = text.startswith("#pragma omp ") and self._scope.rules.orders_sets
            line = unread_pragma(text.rstrip(), self._scope) if is_pragma else Node((text,))
            lines[-1].form, lines[-1].kids = line.form, line.kids
        statement = Statement(item.start)
        statement.form, statement.kids = ("",) * (len(lines) + 1), lines
        statement.barrier = True
        return statement

    def _may_stringify(self, item: Item) -> bool:
        """Whether the item gives arguments to what may be a macro that we cannot see."""
        scope, tokens = self._scope, self._file.tokens
        index = item.start
        while index < item.end - 1:
            word = tokens.texts[index]
            if tokens.texts[index + 1] == "(" and is_word(word):
                if word in vocabulary.ATTRIBUTES:
                    index = tokens.closer[index + 1]
                elif not scope.lookup(word) and scope.may_be_macro(word):
                    return True
            index += 1
        return Caution.UNDECLARED in scope.cautions
