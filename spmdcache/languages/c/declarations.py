"""Reads declarations and the names of types."""

from __future__ import annotations

from typing import NamedTuple

from pycparser import c_ast

from spmdcache.languages.c import vocabulary
from spmdcache.languages.c.expressions import Expressions
from spmdcache.languages.c.macros import Role
from spmdcache.languages.c.records import Field
from spmdcache.languages.c.scope import Scope
from spmdcache.languages.c.tokens import WORD, NotUnderstood, is_word, join, lay_out, split
from spmdcache.languages.c.translator import VERBATIM
from spmdcache.languages.c.tree import (
    ARITHMETIC,
    UNKNOWN,
    Block,
    Caution,
    KeepVerbatim,
    Literal,
    Node,
    Place,
    Symbol,
    listed,
    sequence,
    walk,
)

_TAGS = {c_ast.Struct: "struct", c_ast.Union: "union", c_ast.Enum: "enum"}


class Declarator(NamedTuple):
    """What stands left and right of a declared name."""

    specifiers: str
    left: str
    right: list[str | Node]
    type: str

    def around(self, name: str | Node) -> list[str | Node]:
        return [self.left, name, *self.right]


class Declarations:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.expressions = Expressions(scope, self._type_name)
        self._defined_tags: set[str] = set()
        self._prototypes: set[str] = set()
        #: Whether each of the file's own types is surely an integer.
        self._integers: dict[str, bool] = {}
        self._has_volatile = not vocabulary.VOLATILE.isdisjoint(
            [*scope.file.tokens.texts, *scope.macros.mentioned]
        )
        #: The type of a struct, or of a typedef that we cannot follow.
        self._opaque = "?v" if self._has_volatile else UNKNOWN
        if scope.dialect.is_cpp and "__kernel" not in scope.dialect.allowed:  # no swizzles
            for name in scope.dialect.vectors:
                scope.records.alias(name, name)
                scope.records.define(name, dict.fromkeys("xyzw", Field(0, None, is_number=False)))

    def declare(self, ast: c_ast.Decl, place: str, body: Block | None = None) -> list[str | Node]:
        """Declare a name; return its specifiers, then the rest. Parameters wait for `body`."""
        if ast.name == VERBATIM:
            raise KeepVerbatim
        if ast.name is None:  # only a struct or an enum
            if ast.quals or ast.storage:
                raise KeepVerbatim
            if place != "file":
                self._scope.name_barrier()
            return [self._base(ast.type)[0], ""]
        if isinstance(ast, c_ast.Typedef):
            return self._typedef(ast)
        declarator = self._declarator(ast, with_parameters=body is None)
        ctype = declarator.type
        if place == "parameter" and ctype[0] in "AF":
            bound = getattr(ast.type, "dim_quals", None) or ()
            ctype = self._pointer(bound) + (ctype[1:] if ctype[0] == "A" else ctype)
        meant = {*ast.quals, *ast.storage}.union(*map(self._scope.macros.reach, ast.quals))
        if meant >= {"extern", "__shared__"}:
            ctype = ctype.removesuffix("v") + "v"  # all such arrays are one, whatever their names
        elif place in ("local", "counter") and ("extern" in self._storage(ast) or ctype[0] == "F"):
            raise KeepVerbatim  # another name for something at file scope
        if self._scope.file.has_references:
            ctype = ctype.removesuffix("v") + "v"
        if place == "local":
            self._check_first_words(ast)
        symbol = self._symbol(ast, ctype, place)
        parts = [declarator.specifiers, *declarator.around(symbol)]
        if ast.init is not None:
            parts += (" = ", self.expressions.argument(ast.init))
        elif place in ("local", "counter"):
            self._scope.unset.add(symbol)
        return parts

    def parameters(self, ast: c_ast.FuncDecl) -> Node:
        nodes = []
        for parameter in ast.args.params if ast.args else ():
            if isinstance(parameter, c_ast.EllipsisParam):
                nodes.append(Node(("...",)))
            elif isinstance(parameter, c_ast.Typename):
                nodes.append(self._type_name(parameter))
            elif isinstance(parameter, c_ast.Decl):
                specifiers, *rest = self.declare(parameter, "parameter")
                nodes.append(sequence(specifiers, " ", *rest))
            else:
                raise KeepVerbatim
        return listed("(", nodes, ")")

    def can_hoist(self, ast: c_ast.Node, node: Node) -> bool:
        """Whether a local declaration does nothing when it is reached, and needs no other."""
        statement = self._scope.statement
        if statement.barrier or len(statement.accesses) != 1:
            return False
        if ast.init is not None and not ("static" in ast.storage and "const" in ast.quals):
            return False
        return all(isinstance(n, (Symbol, Literal)) or n.kids for n in walk(node))

    def _check_first_words(self, ast: c_ast.Decl) -> None:
        """`FOR_ALL x = 0;` reads as a declaration, but may be a macro and an assignment."""
        layer = ast.type
        while not isinstance(layer, c_ast.TypeDecl):
            layer = layer.type
        scope, hides = self._scope, self._scope.lookup(ast.name) is not None
        for word in (*ast.quals, *getattr(layer.type, "names", ())):
            unknown = is_word(word) and word not in scope.macros.roles and scope.may_be_macro(word)
            if unknown and (hides or word.isupper()):
                scope.cautions.add(Caution.UNDECLARED)

    def _is_integer(self, ast: c_ast.Node) -> bool:
        """Whether what a declaration declares is surely an integer."""
        base = ast.type.type if isinstance(getattr(ast, "type", None), c_ast.TypeDecl) else None
        meanings = self._scope.macros.meanings
        names = getattr(base, "names", ())
        words = [word for name in names for meaning in meanings(name) for word in meaning]
        known = [self._integers.get(word, word in vocabulary.INTEGERS) for word in words]
        return isinstance(base, c_ast.Enum) or (bool(known) and all(known))

    def _symbol(self, ast: c_ast.Decl, ctype: str, place: str) -> Symbol:
        scope = self._scope
        earlier = scope.lookup(ast.name) if place == "file" else None
        symbol = scope.declare(ast.name, ctype, place)
        if earlier is None:
            symbol.constant = "const" in ast.quals and ctype.lstrip("A") == ARITHMETIC
            symbol.constant &= "const" not in scope.macros.roles
        symbol.integer = self._is_integer(ast) and (earlier is None or earlier.integer)
        record = self._record_of(ast)
        symbol.record = record if earlier is None or earlier.record == record else None
        symbol.exposed |= ctype[0] == UNKNOWN
        if ctype[-1] == "v" and place in ("local", "counter"):
            scope.barrier()
        scope.impure |= bool(self._storage(ast)) and not symbol.constant
        if place != "file":
            scope.access(Place(symbol), write=True)
            return symbol
        if scope.dialect.is_cpp and ctype.lstrip("A") == "?v":
            scope.runs_code()
        entry_points = scope.rules.entry_points
        is_private = "static" in ast.storage or (earlier is not None and not earlier.pinned)
        is_private |= scope.rules.orders_sets and scope.macros.surely_static(ast.quals)
        symbol.pinned |= entry_points is None or ast.name in entry_points or not is_private
        if scope.rules.is_whole:  # the compiler itself may call `memset`, and a kernel is looked up
            symbol.pinned |= scope.dialect.may_declare(ast.name) or "__global__" in ast.quals
        # After a full prototype, callers need not wait for the definition.
        scope.statement.names.append((ast.name, ast.name not in self._prototypes))
        is_full = isinstance(ast.type, c_ast.FuncDecl) and ast.type.args is not None
        if is_full and not scope.dialect.is_cpp:  # where a later one may be an overload
            self._prototypes.add(ast.name)
        return symbol

    def _storage(self, ast: c_ast.Decl) -> set[str]:
        """The storage classes that a declaration may have, also through macros."""
        macros, found = self._scope.macros, set(ast.storage)
        for word in ast.quals:
            if word in macros.roles:
                found |= macros.reach(word) & vocabulary.STORAGE
            elif word.isupper() and is_word(word) and "RESTRICT" not in word and ast.init is None:
                found.add("extern")
        return found

    def _typedef(self, ast: c_ast.Typedef) -> list[str | Node]:
        scope = self._scope
        declarator = self._declarator(ast)
        same = scope.typedefs.get(ast.name, declarator.type) == declarator.type
        scope.typedefs[ast.name] = declarator.type if same else UNKNOWN
        self._integers[ast.name] = self._integers.get(ast.name, True) and self._is_integer(ast)
        scope.use_name(ast.name, declares=True)
        scope.records.alias(ast.name, self._record_of(ast) if self._is_final(ast) else None)
        if not scope.at_file_scope:
            if declarator.type[0] == "F":
                raise KeepVerbatim  # what it declares is no variable
            scope.name_barrier()
            scope.typedefs[ast.name] = UNKNOWN  # it may hide another, and only for a while
        return [declarator.specifiers, *declarator.around(ast.name)]

    def _is_final(self, ast: c_ast.Node) -> bool:
        """Whether a definition surely holds, and in all that follows."""
        return self._scope.at_file_scope and not self._scope.macros.is_guarded(ast.coord.line)

    def _record_of(self, ast: c_ast.Node) -> str | None:
        """The name of the struct at the bottom of a declaration, if there is one."""
        ast = base_type(ast)
        if isinstance(ast, c_ast.Struct):
            return _record_name(ast)
        if isinstance(ast, c_ast.IdentifierType) and ast.names[0] not in self._scope.macros.roles:
            return self._scope.records.resolve(ast.names[0])
        return None

    def _fields_of(self, ast: c_ast.Struct, texts: list[str]) -> dict[str, Field] | None:
        roles = self._scope.macros.roles
        harmless = (None, Role.TYPE, Role.CONSTANT, Role.QUALIFIER, Role.ATTRIBUTE)
        is_plain = all(roles.get(text) in harmless for text in texts)
        if not (is_plain and self._is_final(ast)) or any(text[0] == "#" for text in texts):
            return None
        fields = {}
        for member in ast.decls:
            if not getattr(member, "name", None):
                return None
            layer, bounds = member.type, 0
            while isinstance(layer, c_ast.ArrayDecl):
                bounds += not self._attribute(layer)
                layer = layer.type
            is_value = isinstance(layer, c_ast.TypeDecl)
            names = getattr(layer.type, "names", None) if is_value else None
            is_number = names is not None and self._named_type(names) == ARITHMETIC
            base = self._record_of(layer) if is_value else None
            fields[member.name] = Field(bounds, base, is_number)
        return fields

    def _type_name(self, ast: c_ast.Typename) -> Node:
        declarator = self._declarator(ast)
        gap = " " if declarator.left or declarator.right else ""
        node = sequence(declarator.specifiers + gap + declarator.left.rstrip(), *declarator.right)
        node.type = declarator.type
        if node.type[-1] == "v":
            self._scope.barrier()
        return node

    def _declarator(self, ast: c_ast.Node, *, with_parameters: bool = True) -> Declarator:
        """Read a declarator. Without `with_parameters`, leave out the function's own list."""
        left, layers = "", ""
        right: list[str | Node] = []
        qualifiers = list(ast.quals or ())
        layer = ast.type
        while not isinstance(layer, c_ast.TypeDecl):
            if isinstance(layer, c_ast.PtrDecl):
                left = "*" + "".join(f"{word} " for word in layer.quals) + left
                qualifiers += layer.quals
                layers += self._pointer(layer.quals)
            elif attribute := self._attribute(layer):
                qualifiers.append(attribute)
                right.append(" " + attribute)
            else:
                if layers[-1:] in ("P", "R"):
                    left, right = "(" + left, [*right, ")"]
                if with_parameters or layer is not ast.type:
                    right += self._suffix(layer)
                qualifiers += getattr(layer, "dim_quals", ())
                layers += "A" if isinstance(layer, c_ast.ArrayDecl) else "F"
            layer = layer.type
        base, ctype = self._base(layer.type)
        for qualifier in qualifiers:
            if self._may_be_volatile(qualifier):
                ctype = ctype.removesuffix("v") + "v"
        return Declarator(self._specifiers(ast, base), left, right, layers + ctype)

    def _attribute(self, layer: c_ast.Node) -> str:
        """The attributes after a declarator, if this is the array bound that stands for them."""
        bound, file = getattr(layer, "dim", None), self._scope.file
        if not isinstance(bound, c_ast.ID):
            return ""
        start = bound.coord.line
        if not file.macros.is_attribute(file.tokens.texts[start]):
            return ""
        return join(file.tokens.texts[start : file.verbatim[start]])

    def _suffix(self, ast: c_ast.Node) -> list[str | Node]:
        """A list of parameters, or an array's bound."""
        if isinstance(ast, c_ast.FuncDecl):
            if self._scope.dialect.is_cpp and ast.args and any(map(self._may_be_value, ast.args)):
                raise KeepVerbatim
            with self._scope.inside(Block()):
                return [self.parameters(ast)]
        if not isinstance(ast, c_ast.ArrayDecl):
            raise KeepVerbatim
        words = " ".join(ast.dim_quals)
        if ast.dim is None:
            return [f"[{words}]"]
        if isinstance(ast.dim, c_ast.ID) and ast.dim.name == "*":
            raise KeepVerbatim
        bound = self.expressions.argument(ast.dim)
        opening = f"[{words} " if words else "["
        return [opening, bound.form[0] if isinstance(bound, Literal) else bound, "]"]

    def _may_be_value(self, parameter: c_ast.Node) -> bool:
        """Whether this may be no parameter, but the product in `int y(N * x);`."""
        layer = getattr(parameter, "type", None)
        if not (isinstance(layer, c_ast.PtrDecl) and self._scope.lookup(parameter.name or "")):
            return False
        return self._may_be_class(layer.type.type)

    def _specifiers(self, ast: c_ast.Node, base: str) -> str:
        """Sort specifiers: macros and attributes, storage, qualifiers, type."""
        qualifiers = ast.quals or ()
        return " ".join(
            [word for word in qualifiers if word not in vocabulary.KEYWORDS]
            + [*getattr(ast, "storage", ()), *getattr(ast, "funcspec", ())]
            + sorted(word for word in qualifiers if word in vocabulary.KEYWORDS)
            + [base]
        )

    def _pointer(self, qualifiers: list[str] | tuple[()]) -> str:
        for word in qualifiers:
            meanings = self._scope.macros.meanings(word)
            if all(not vocabulary.RESTRICT.isdisjoint(meaning) for meaning in meanings):
                return "R"
        return "P"

    def _may_be_volatile(self, qualifier: str) -> bool:
        """Whether a qualifier or attribute may mean volatile. Records the names it mentions."""
        scope = self._scope
        if qualifier in vocabulary.HARMLESS and qualifier not in scope.macros.roles:
            return False
        if scope.dialect and not scope.macros.without_keywords(split(qualifier)) - {"extern"}:
            return False
        words = WORD.findall(qualifier)
        meant = {t for word in words for meaning in scope.macros.meanings(word) for t in meaning}
        meant.update(*map(scope.macros.reach, words))
        if meant & {"cleanup", "__cleanup__"}:
            raise KeepVerbatim  # a hidden call, in the order of the declarations
        scope.pin_words(words + [word for token in meant for word in WORD.findall(token)])
        if meant & vocabulary.ATTRIBUTES:
            is_plain = scope.rules.orders_sets and vocabulary.PLAIN_ATTRIBUTES.issuperset(
                word for word in meant if is_word(word) and word not in scope.macros.roles
            )
            if scope.at_file_scope and not is_plain:  # constructors and sections go by position
                scope.use_name("__attribute__", declares=True)
            if any(scope.lookup(word) for word in meant):
                scope.barrier()
            return bool(meant & {"alias", "__alias__", "weakref", "__weakref__"})
        if qualifier not in scope.macros.roles and qualifier not in vocabulary.VOLATILE:
            scope.use_unknown(qualifier)
        return not all(word in vocabulary.HARMLESS or "restrict" in word.lower() for word in meant)

    def _base(self, ast: c_ast.Node) -> tuple[str, str]:
        """The text and the type of `unsigned int`, `real` or `struct s`."""
        if type(ast) in _TAGS:
            return self._tagged(ast), ARITHMETIC if isinstance(ast, c_ast.Enum) else self._opaque
        if not isinstance(ast, c_ast.IdentifierType):
            raise KeepVerbatim
        for word in ast.names:
            if word not in vocabulary.KEYWORDS:
                self._scope.use_name(word)
        ctype = self._named_type(ast.names)
        if ctype is None:
            self._scope.use_unknown(ast.names[0])
            ctype = "?v" if self._may_be_class(ast) else None
        return " ".join(ast.names), ctype or ("?v" if "atomic" in ast.names[0] else self._opaque)

    def _may_be_class(self, ast: c_ast.Node) -> bool:
        """Whether a type may have a constructor and operators, which may do anything."""
        dialect = self._scope.dialect
        if not (dialect.is_cpp and isinstance(ast, c_ast.IdentifierType)):
            return False
        return self._named_type(ast.names) in (None, "?v") and ast.names[0] not in dialect.vectors

    def _named_type(self, words: list[str]) -> str | None:
        scope, first = self._scope, words[0]
        if first in scope.typedefs:
            return self._opaque if scope.typedefs[first] == UNKNOWN else scope.typedefs[first]
        if not scope.dialect.vectors.isdisjoint(scope.macros.reach(first)):
            return UNKNOWN
        if first in scope.macros.roles or first in vocabulary.NUMBERS:
            return ARITHMETIC
        return UNKNOWN if first == "void" else None

    def _tagged(self, ast: c_ast.Node) -> str:
        """Read a struct, union or enum. Its definition is printed as it is written."""
        scope, tokens, keyword = self._scope, self._scope.file.tokens, _TAGS[type(ast)]
        if ast.name == VERBATIM:
            raise KeepVerbatim
        members = ast.values if keyword == "enum" else ast.decls
        if ast.name is not None:
            tag = ast.name
            is_known = tag in scope.reserved or not scope.macros.standard
            scope.use_name(tag, declares=tag not in self._defined_tags or members is not None)
            if members is None:
                return f"{keyword} {tag}"
            if scope.at_file_scope:
                self._defined_tags.add(tag)
                # It may complete a type that later items use through a typedef or a variable.
                scope.keeps_position |= is_known
        start = ast.coord.line
        while tokens.texts[start] != keyword:
            start -= 1
        end = tokens.closer[tokens.texts.index("{", start)] + 1
        self._note_members(keyword, members)
        texts = tokens.texts[start:end]
        if keyword == "struct":
            scope.records.define(_record_name(ast), self._fields_of(ast, texts))
        if scope.dialect.is_cpp and ast.name:  # where a tag is a type's name by itself
            scope.typedefs[ast.name] = UNKNOWN
            scope.records.alias(ast.name, self._record_of(ast) if self._is_final(ast) else None)
        scope.pin_words([word for text in texts if text[0] != "#" for word in split(text)])
        scope.keeps_position |= any(word in scope.macros.roles for word in filter(is_word, texts))
        if not scope.at_file_scope:
            scope.name_barrier()
        lines = lay_out(tokens, start, end, exact=False)
        return "".join(line for _, line in lines).rstrip()

    def _note_members(self, keyword: str, members: c_ast.Node) -> None:
        scope = self._scope
        if keyword == "enum":
            for member in members.enumerators:
                if member.name == VERBATIM:
                    raise NotUnderstood("an enumerator from a macro")
                symbol = scope.declare(member.name, ARITHMETIC, "file")
                symbol.pinned = symbol.constant = symbol.integer = True
                scope.use_name(member.name, declares=True)
            return
        for member in members:
            base = getattr(member, "type", None)
            plain = isinstance(base, c_ast.TypeDecl) and isinstance(base.type, c_ast.IdentifierType)
            ctype = (self._named_type(member.type.type.names) if plain else None) or UNKNOWN
            name = getattr(member, "name", "")
            scope.use_name(f".{name}", declares=True)
            if not self._is_integer(member):
                scope.integer_fields.discard(name)
            elif name not in scope.fields:
                scope.integer_fields.add(name)
            same = scope.fields.get(name, ctype) == ctype
            scope.fields[name] = "?v" if self._has_volatile else ctype if same else UNKNOWN
            while base is not None and type(base) not in _TAGS:
                if self._may_be_class(base):
                    self._opaque = "?v"
                base = getattr(base, "type", None)
            if base is not None:
                self._tagged(base)


def base_type(ast: c_ast.Node) -> c_ast.Node:
    """What is left of a declaration without its pointers, bounds and parameters."""
    while isinstance(inner := getattr(ast, "type", None), c_ast.Node):
        ast = inner
    return ast


def _record_name(ast: c_ast.Struct) -> str:
    """A struct without a tag goes by its place."""
    return f"struct {ast.name or ast.coord.line}"


def defines_type(ast: c_ast.Node) -> bool:
    """Whether a declaration has a struct's or an enum's body, which must not be repeated."""
    ast = base_type(ast)
    return getattr(ast, "decls", None) is not None or getattr(ast, "values", None) is not None
