"""Reads expressions: their types, the places they touch, and which operands may swap."""

from __future__ import annotations

import re
from collections.abc import Callable

from pycparser import c_ast

from spmdcache.languages.c import tree, vocabulary
from spmdcache.languages.c.dialects import MEMBERS
from spmdcache.languages.c.macros import Role
from spmdcache.languages.c.operators import Operators, is_safe_divisor
from spmdcache.languages.c.scope import Scope
from spmdcache.languages.c.tokens import (
    FLOAT,
    NUMBER,
    NotUnderstood,
    compact_table,
    is_table,
    spread_table,
)
from spmdcache.languages.c.translator import VERBATIM
from spmdcache.languages.c.tree import (
    ARITHMETIC,
    ASSIGNMENT,
    POSTFIX,
    UNARY,
    UNKNOWN,
    KeepVerbatim,
    Literal,
    Node,
    Place,
    Symbol,
    enclose,
    listed,
    sequence,
)

_ANYWHERE = Place(None)
_COMPONENTS = re.compile(r"[xyzw]{1,4}|[sS][0-9a-fA-F]+|lo|hi|even|odd")  # of a vector
_AMBIGUOUS_AFTER_CAST = frozenset(("-", "+", "*", "&", "(", "++", "--", "&&"))
Located = tuple[Node, Place | None]


class Expressions:
    def __init__(self, scope: Scope, type_name: Callable[[c_ast.Typename], Node]) -> None:
        self._scope = scope
        self._type_name = type_name
        self._operators = Operators(scope, self.value)
        self._literals: dict[str, Literal] = {}
        self._watches_errno = (
            "errno" in scope.file.tokens.texts or "errno" in scope.macros.mentioned
        )
        self._values: dict[type, Callable[[c_ast.Node], Node]] = {
            c_ast.Assignment: self._assignment,
            c_ast.BinaryOp: self._operators.binary,
            c_ast.Cast: self._cast,
            c_ast.CompoundLiteral: self._compound_literal,
            c_ast.Constant: self._constant,
            c_ast.ExprList: self._comma,
            c_ast.FuncCall: self._call,
            c_ast.InitList: self._initializer_list,
            c_ast.NamedInitializer: self._designated,
            c_ast.TernaryOp: self._conditional,
            c_ast.UnaryOp: self._unary,
        }

    def value(self, ast: c_ast.Node) -> Node:
        if method := self._values.get(type(ast)):
            return method(ast)
        return self._load(*self._locate(ast))

    def argument(self, ast: c_ast.Node) -> Node:
        """Read a value in a position where a comma would end it."""
        return enclose(self.value(ast), ASSIGNMENT)

    def _constant(self, ast: c_ast.Constant) -> Node:
        if FLOAT.match(ast.value):
            self._scope.reals.append(None)
        return self.literal(ast.value)

    def literal(self, text: str) -> Literal:
        if text not in self._literals:
            digits = text.lstrip("-+")
            ctype = ARITHMETIC if NUMBER.fullmatch(digits) or text[-1] in "')" else UNKNOWN
            form = (spread_table(text) if is_table(text) else text,)
            self._literals[text] = Literal(form, (), ctype, POSTFIX if digits == text else UNARY)
        return self._literals[text]

    # Places

    def _locate(self, ast: c_ast.Node) -> Located:
        """An expression and the place that it names, if any, which is not yet read."""
        kind = type(ast)
        if kind is c_ast.ID:
            return self._identifier(ast)
        if kind is c_ast.ArrayRef:
            base = self._locate(ast.name)
            if isinstance(ast.name, c_ast.ID) and base[1] is None and base[0].type == ARITHMETIC:
                raise KeepVerbatim  # `(N)[p]` needs its parentheses if N is -1
            index = self.argument(ast.subscript)
            type_, place = self._element(*base, index)
            return _subscripted(base[0], index, type_), place
        if kind is c_ast.UnaryOp and ast.op == "*":
            base = self._locate(ast.expr)
            type_, place = self._element(*base, self.literal("0"))
            return Node(("*", ""), (enclose(base[0], UNARY),), type_, UNARY), place
        if kind is c_ast.StructRef:
            return self._member(ast)
        if kind not in self._values:
            raise KeepVerbatim
        return self.value(ast), None

    def _identifier(self, ast: c_ast.ID) -> Located:
        scope, name = self._scope, ast.name
        if ast.coord.line in scope.file.indices:
            return scope.index(name), None
        if symbol := scope.lookup(name):
            if symbol.type[-1] == "v":
                scope.barrier()
            scope.hazards += symbol in scope.unset
            if symbol.type == ARITHMETIC and not symbol.integer:
                scope.reals.append(symbol)
            return symbol, Place(symbol)
        if name == VERBATIM:
            return self._macro(ast.coord.line), None
        role = scope.macros.roles.get(name)
        scope.use_name(name)
        scope.check_name(name)
        is_known = name in vocabulary.CONSTANTS and not (name == "I" and scope.macros.foreign)
        if role is Role.CONSTANT or (role is None and is_known):
            tokens = scope.macros.reach(name) if role else {name}
            if any(map(_may_be_real, tokens - scope.macros.roles.keys())):
                scope.reals.append(name)
            return Node((name,), (), ARITHMETIC), None
        if name == "NULL":
            return Node((name,), (), "P?"), None
        return self._unknown(ast), None

    def _macro(self, start: int) -> Node:
        scope, texts = self._scope, self._scope.file.tokens.texts
        may_be_type = any(body[:1] != ["("] for body in scope.macros.meanings(texts[start]))
        if may_be_type and _may_be_cast(texts, start, scope.file.verbatim[start]):
            raise KeepVerbatim
        return scope.macro_use(start)

    def _unknown(self, ast: c_ast.ID) -> Node:
        """Read a name from a header, which may be a variable, a constant, a type or a macro."""
        self._scope.use_unknown(ast.name)
        self._scope.barrier()
        texts, at = self._scope.file.tokens.texts, ast.coord.line
        if _may_be_cast(texts, at, at + 1) or (self._scope.dialect.is_cpp and texts[at + 1] == "<"):
            raise KeepVerbatim  # in C++, `f<1>(x)` may be a template
        return Node((ast.name,))

    def _element(self, base: Node, place: Place | None, index: Node) -> tuple[str, Place]:
        self._scope.hazards += 1
        layer = base.type[0]
        if layer != "A":
            self._scope.runs_code()
        if place is not None and layer == "A":
            return base.type[1:], place._replace(indices=(*place.indices, index))
        if layer in "PR" and isinstance(base, Symbol):
            self._scope.access(Place(base), write=False)
            return base.type[1:], Place(base, True, (index,))
        if place is not None and layer not in "PR":  # a vector, or an array behind a typedef
            self._escape(place)
        self._load(base, place)
        return base.type[1:] if layer in "PRA" else UNKNOWN, _ANYWHERE

    def _member(self, ast: c_ast.StructRef) -> Located:
        base, place = self._locate(ast.name)
        if ast.type == "->":
            _, place = self._element(base, place, self.literal("0"))
        if place is not None:
            self._escape(place)  # the member may be an array
        if ast.field.name == VERBATIM:
            raise KeepVerbatim
        self._scope.use_name("." + ast.field.name)
        is_component = self._scope.dialect.fuses and _COMPONENTS.fullmatch(ast.field.name)
        is_known = is_component or (self._scope.dialect.fuses and ast.field.name in MEMBERS)
        if ast.field.name not in self._scope.fields and not is_known:
            self._scope.check_name(ast.field.name)
        if ast.field.name not in self._scope.integer_fields:
            self._scope.reals.append(object())
        ctype = self._scope.fields.get(ast.field.name, UNKNOWN if is_component else "?v")
        if ctype[-1] == "v":
            self._scope.barrier()
        ctype = ctype if ctype == ARITHMETIC and not is_component else UNKNOWN
        if place is not None and place.symbol is not None and self._scope.rules.orders_sets:
            path = (*place.fields, ast.field.name)
            if field := self._scope.records.field(place.symbol.record, path):
                place = place._replace(fields=path)
                ctype = "A" * field.bounds + (ARITHMETIC if field.is_number else UNKNOWN)
        return Node(("", ast.type + ast.field.name), (enclose(base, POSTFIX),), ctype), place

    def _load(self, node: Node, place: Place | None) -> Node:
        """Use what `_locate` found as a value."""
        if place is not None:
            layer = node.type[0]
            if layer in "A?":
                self._escape(place)
            elif layer in "PR" and isinstance(node, Symbol):
                node.leaked = True
            self._scope.access(place, write=False)
        return node

    def _escape(self, place: Place) -> None:
        if place.symbol is not None:
            place.symbol.leaked = True
            place.symbol.exposed |= not place.pointee

    def _store(self, ast: c_ast.Node) -> Located:
        if type(ast) in (c_ast.BinaryOp, c_ast.Constant, c_ast.TernaryOp):
            raise NotUnderstood("an assignment to a value")
        node, place = self._locate(ast)
        self._scope.runs_code()
        if place is None:
            self._scope.barrier()
            return node, None
        if isinstance(node, Symbol):
            node.reassigned = True
        self._scope.access(place, write=True)
        return node, place

    # Values

    def _assignment(self, ast: c_ast.Assignment) -> Node:
        target, place = self._store(ast.lvalue)
        value = self.argument(ast.rvalue)
        if self._scope.rules.reassociate and _adds_to(target, ast.op, value):
            self._scope.statement.total = place
        return Node(
            ("", f" {ast.op} ", ""), (enclose(target, UNARY), value), target.type, ASSIGNMENT
        )

    def _unary(self, ast: c_ast.UnaryOp) -> Node:
        op = ast.op
        if op == "*":
            return self._load(*self._locate(ast))
        if op in ("p++", "p--"):
            node, _ = self._store(ast.expr)
            return Node(("", op[1:]), (enclose(node, POSTFIX),), node.type)
        if op.isidentifier():
            return self._size(op, ast.expr)
        if op in ("++", "--"):
            node, _ = self._store(ast.expr)
            ctype = node.type
        elif op == "&":
            if isinstance(ast.expr, c_ast.FuncCall):
                raise KeepVerbatim  # a macro that stands for a place
            node, place = self._locate(ast.expr)
            if place is not None:
                self._escape(place)
                self._scope.access(place, write=False)
            elif self._scope.dialect.is_cpp:
                raise KeepVerbatim  # where `c ? a : b` and `++a` are places too
            ctype = "P" + node.type
        else:
            node = self.value(ast.expr)
            if op in "+-" and isinstance(node, Literal) and NUMBER.fullmatch(node.form[0]):
                return self.literal(op + node.form[0])
            ctype = ARITHMETIC if op == "!" and node.type != UNKNOWN else node.type
        return Node((op, ""), (enclose(node, POSTFIX),), ctype, UNARY)

    def _size(self, op: str, operand: c_ast.Node) -> Node:
        is_type = isinstance(operand, c_ast.Typename)
        node = self._type_name(operand) if is_type else self.value(operand)
        return Node((op + "(", ")"), (node,), ARITHMETIC, UNARY)

    def _cast(self, ast: c_ast.Cast) -> Node:
        name = self._type_name(ast.to_type)
        self._scope.hazards += name.form[0] != "double"  # `x < 1e9 && (int) x > 3`
        self._scope.reals.append(None)
        return Node(("(", ") ", ""), (name, enclose(self.value(ast.expr), UNARY)), name.type, UNARY)

    def _compound_literal(self, ast: c_ast.CompoundLiteral) -> Node:
        if getattr(ast, "storage", None):
            raise KeepVerbatim
        self._scope.barrier()  # an object with no name to track it by
        # Only parentheses hide its commas from a macro such as `assert`.
        return Node(("((", ")", ")"), (self._type_name(ast.type), self.value(ast.init)))

    def _conditional(self, ast: c_ast.TernaryOp) -> Node:
        condition = enclose(self.value(ast.cond), tree.OR)
        then = enclose(self.value(ast.iftrue), tree.OR)
        otherwise = enclose(self.value(ast.iffalse), tree.CONDITIONAL)
        ctype = ARITHMETIC if _are_numbers([then, otherwise]) else UNKNOWN
        return Node(("", " ? ", " : ", ""), (condition, then, otherwise), ctype, tree.CONDITIONAL)

    def _comma(self, ast: c_ast.ExprList) -> Node:
        node = listed("", [self.argument(part) for part in ast.exprs], "")
        node.precedence = tree.COMMA
        return node

    def _call(self, ast: c_ast.FuncCall) -> Node:
        scope = self._scope
        name = ast.name.name if isinstance(ast.name, c_ast.ID) else ""
        arguments = [self.argument(part) for part in (ast.args.exprs if ast.args else ())]
        symbol = scope.lookup(name)
        is_local = symbol is not None and symbol.place != "file"
        if name and not is_local and scope.file.tokens.texts[ast.name.coord.line + 1] == ")":
            raise KeepVerbatim  # `(sqrt)(x)` is the function even where `sqrt(x)` is a macro
        if symbol is None and self._is_pure(name, arguments):
            scope.use_name(name)
            scope.check_name(name)
            function, ctype = Node((name,)), ARITHMETIC if _are_numbers(arguments) else UNKNOWN
        else:
            function = self.value(ast.name)
            ctype = function.type[1:] if function.type[0] == "F" else UNKNOWN
            scope.hazards += 1
            if symbol is None or not symbol.pure:
                scope.barrier()
                scope.runs_code()
            for argument in arguments:
                if symbol is None and isinstance(argument, Symbol):
                    scope.mark_escaped(argument)  # to what may be a macro
        return Node(("", "", ""), (enclose(function, POSTFIX), listed("(", arguments, ")")), ctype)

    def _is_pure(self, name: str, arguments: list[Node]) -> bool:
        """Whether a function that the file does not declare is pure. Records if it may fault."""
        scope, roles = self._scope, self._scope.macros.roles
        if name in roles:
            scope.hazards += 1
            return roles[name] is Role.FUNCTION and _are_numbers(arguments)
        if name in vocabulary.LOOPY_DIVISIONS and vocabulary.LOOPY_MACRO in roles:
            scope.hazards += not (arguments and is_safe_divisor(arguments[-1]))
            return True
        scope.hazards += not name.startswith("fabs")  # `x > 0 && log(x) < 1` may run under traps
        is_pure = scope.dialect.is_pure(name) or name in scope.dialect.indices
        return is_pure and not self._watches_errno

    def _initializer_list(self, ast: c_ast.InitList) -> Node:
        entries = [self.argument(entry) for entry in ast.exprs]
        if entries and all(map(_is_tabular, entries)):
            return self.literal(compact_table("{" + ",".join([e.form[0] for e in entries]) + "}"))
        if any(isinstance(entry, c_ast.NamedInitializer) for entry in ast.exprs):
            return listed("{\n", entries, "\n}", ",\n")
        return listed("{", entries, "}")

    def _designated(self, ast: c_ast.NamedInitializer) -> Node:
        parts: list[str | Node] = []
        texts = self._scope.file.tokens.texts
        for key in ast.name:
            if isinstance(key, c_ast.ID) and texts[key.coord.line - 1] == ".":
                if key.name == VERBATIM:
                    raise KeepVerbatim
                parts.append("." + key.name)
            else:
                parts += ("[", enclose(self.value(key), tree.CONDITIONAL), "]")
        return sequence(*parts, " = ", self.argument(ast.expr))


def _subscripted(base: Node, index: Node, ctype: str) -> Node:
    """Read `table[0][0][i]` as one node, since every later step costs by the node."""
    form, kids = base.form, base.kids
    if not (kids and base.precedence == POSTFIX and form[-1].endswith("]")):
        form, kids = ("", ""), (enclose(base, POSTFIX),)
    if isinstance(index, Literal):
        return Node((*form[:-1], f"{form[-1]}[{index.form[0]}]"), kids, ctype)
    return Node((*form[:-1], form[-1] + "[", "]"), (*kids, index), ctype)


def _may_be_real(token: str) -> bool:
    is_name = token.isidentifier() and token not in vocabulary.INTEGER_CONSTANTS
    return is_name or FLOAT.match(token) is not None


def _are_numbers(nodes: list[Node]) -> bool:
    return all(node.type == ARITHMETIC for node in nodes)


def _may_be_cast(texts: list[str], start: int, end: int) -> bool:
    """Whether a name stands as in `(T) -b`, which is a cast if it is a type, else a difference."""
    if (texts[start - 1], texts[end]) != ("(", ")"):
        return False
    before = texts[start - 2]
    is_argument = before.isidentifier() and before not in ("return", "case", "else", "do")
    return texts[end + 1] in _AMBIGUOUS_AFTER_CAST and not is_argument


def _is_tabular(node: Node) -> bool:
    text = node.form[0]
    return isinstance(node, Literal) and bool(is_table(text) or NUMBER.fullmatch(text.lstrip("-+")))


def _adds_to(target: Node, op: str, value: Node) -> bool:
    """Whether an assignment is `x += ...` or `x = x + ...`."""
    if op != "=" or value.form != (" + ",):
        return op in ("+=", "-=")
    outline = _outline(target)
    return any(_outline(term) == outline for term in value.kids)


def _outline(node: Node) -> list[object]:
    return [part if isinstance(part, Symbol) else part.form for part in tree.walk(node)]
