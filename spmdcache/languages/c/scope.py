"""Names in scope, and the record of what the statement being read does."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator

from spmdcache.languages.c import vocabulary
from spmdcache.languages.c.dialects import AXES
from spmdcache.languages.c.parser import File
from spmdcache.languages.c.records import Records
from spmdcache.languages.c.tokens import WORD, NotUnderstood, gaps, is_table, is_word, spread_table
from spmdcache.languages.c.tree import (
    ARITHMETIC,
    Block,
    Caution,
    Index,
    KeepVerbatim,
    Node,
    Place,
    Rules,
    Statement,
    Symbol,
    sequence,
)


class Scope:
    def __init__(self, file: File, rules: Rules) -> None:
        self.file = file
        self.macros = file.macros
        self.dialect = file.tokens.dialect
        self.rules = rules
        self.root = Block("", "")
        self.statement = Statement(0)
        #: Running counts: a part of an expression has a side effect, or may fault, if they rise.
        self.side_effects = self.hazards = 0
        #: What may be a floating-point number, each time one is read. None is a constant.
        self.reals: list[object] = []
        #: Running counts of arithmetic on these, and of their comparisons by `<` and the like.
        self.real_operations = self.real_orderings = 0
        #: Those of the item being read.
        self.cautions: set[Caution] = set()
        #: The function may touch more than its own numbers.
        self.impure = False
        #: The function is launched from the host, so it is never inlined.
        self.is_kernel = False
        #: Under a pragma that prescribes the shape of its statement.
        self.keeps_shape = False
        #: The item may depend on any other, as through a macro, and so keeps its place.
        self.keeps_position = False
        #: Variables of these names keep them.
        self.kept = file.macros.mentioned | rules.keep
        #: Words in the result that are not renamed, and which new names must avoid.
        self.reserved = set(self.kept)
        #: The file's own types, and the fields of its structs.
        self.typedefs: dict[str, str] = {}
        self.fields: dict[str, str] = {}
        self.integer_fields: set[str] = set()
        self.records = Records()
        self._indices: dict[str, Index] = {}
        self._visible: dict[str, list[Symbol]] = {}
        self._open: list[tuple[Block, dict[str, Symbol]]] = [(self.root, {})]
        #: Locals that may have no value yet, and for each open block those that it gave one.
        self.unset: set[Symbol] = set()
        self._given: list[list[Symbol]] = [[]]
        self._serials = itertools.count()

    @property
    def at_file_scope(self) -> bool:
        return len(self._open) == 1

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        self._open.append((block, {}))
        self._given.append([])
        try:
            yield
        finally:
            self.unset.update(self._given.pop())
            for name in self._open.pop()[1]:
                self._visible[name].pop()

    def lookup(self, name: str) -> Symbol | None:
        symbols = self._visible.get(name)
        return symbols[-1] if symbols else None

    def declare(self, name: str, ctype: str, place: str) -> Symbol:
        if name in self.macros.roles or name in self.dialect.indices:
            raise NotUnderstood(f"{name} is both a macro and a variable")
        block, declared = self._open[-1]
        if symbol := declared.get(name):
            if not self.at_file_scope:
                raise KeepVerbatim
            if symbol.type != ctype:  # under `#if`, so either may hold
                symbol.type = "?v"
            symbol.constant = False
            symbol.pure &= not self.dialect.is_cpp  # an overload
            return symbol
        symbol = declared[name] = Symbol(name, ctype, place, next(self._serials))
        self._visible.setdefault(name, []).append(symbol)
        block.symbols.append(symbol)
        symbol.position = len(block.symbols) if place == "parameter" else 0
        symbol.pinned = name in self.kept
        return symbol

    def index(self, text: str) -> Index:
        if text not in self._indices:
            self._indices[text] = Index((text,), (), ARITHMETIC)
            self._indices[text].serial = next(self._serials)
        self.reserved.update(WORD.findall(text))
        self.impure = True
        return self._indices[text]

    def give_value(self, symbol: Symbol) -> None:
        """Record that a variable has a value from here to the end of the block."""
        if symbol in self.unset:
            self.unset.remove(symbol)
            self._given[-1].append(symbol)

    def use_name(self, name: str, *, declares: bool = False) -> None:
        """Record a word that is not renamed: a type, a tag, or something from a header."""
        self.reserved.add(name)
        self.statement.names.append((name, declares))

    def use_unknown(self, name: str) -> None:
        """Record a word that the file does not declare."""
        if self.macros.foreign:
            raise KeepVerbatim
        self.use_name(name)

    def may_be_macro(self, name: str) -> bool:
        """Whether a name that is no variable may be a macro whose body we cannot see."""
        if name in self.macros.roles and name not in self.macros.tested:
            return False
        if name == "I":
            return not self._is_complex
        return not (name in self.rules.defined or name in self.typedefs or self.dialect.knows(name))

    def check_name(self, name: str) -> None:
        """Have the item kept as it is written, if this name may be such a macro."""
        if self.may_be_macro(name):
            self.cautions.add(Caution.UNDECLARED)

    @functools.cached_property
    def _is_complex(self) -> bool:
        signs = ("complex", "Complex", "tgmath", "petsc", "Petsc", "creal", "cimag")
        return any(sign in text for text in set(self.file.tokens.texts) for sign in signs)

    def access(self, place: Place, *, write: bool) -> None:
        self.statement.accesses.append((place, write))
        self.side_effects += write
        symbol = place.symbol
        if symbol is None or place.pointee:
            self.impure = True
        elif symbol.place == "file":
            self.impure |= not (symbol.constant or symbol.pure)

    def barrier(self) -> None:
        """Mark the statement as having unknown effects, so that none moves past it."""
        self.statement.barrier = self.impure = True
        self.side_effects += 1

    def runs_code(self) -> None:
        """Keep an initializer at file scope in its place, since C++ runs them in order."""
        self.keeps_position |= self.at_file_scope and self.rules.orders_sets

    def name_barrier(self) -> None:
        """Mark the statement as one that may change what the names after it mean."""
        self.statement.name_barrier = self.statement.barrier = self.keeps_position = True

    def mark_escaped(self, symbol: Symbol) -> None:
        """Record that code that we cannot see may take this variable's address, or change it."""
        symbol.exposed = symbol.leaked = True

    def pin_words(self, texts: list[str]) -> None:
        """Keep the names of the variables that these verbatim tokens may refer to."""
        for word in texts:
            if is_word(word) and word not in vocabulary.KEYWORDS:
                self.use_name(word)
                if symbol := self.lookup(word):
                    symbol.pinned = True

    def macro_use(self, start: int) -> Node:
        """Read a macro's use. Its arguments stay as written, but variables are renamed."""
        texts = self.file.tokens.texts[start : self.file.verbatim[start]]
        if texts[0] not in self.macros.roles:
            raise NotUnderstood("an attribute in an expression")
        words = {text for text in texts if is_word(text)} - vocabulary.KEYWORDS
        reach = set().union(*map(self.macros.reach, words))
        self.barrier()
        self.keeps_position = True
        if (
            not reach.isdisjoint(vocabulary.TAG_KEYWORDS | {"typedef"})
            or start in self.file.statements
        ):
            self.records.doubt(words | reach)
        self.pin_words(self.macros.literal_words(texts))
        if "##" in reach:
            pasted = [n for n, found in self._visible.items() if found and self.macros.may_paste(n)]
            reach.update(pasted)
            self.pin_words(pasted)
        no_names = self.fields.keys() | set().union(*map(self.macros.parts_of_names, words))
        no_names |= AXES if self.dialect.fuses else set()
        for word in words | set(filter(is_word, reach)) - vocabulary.KEYWORDS:
            if symbol := self.lookup(word):
                self.mark_escaped(symbol)
                if start in self.file.statements and _may_declare(reach | set(texts), self):
                    symbol.type = "?v"  # from here on the name may mean another variable
                continue
            if word not in no_names:
                self.check_name(word)
            if word in self.macros.roles:
                self.use_name(word)
            else:
                self.use_unknown(word)
        parts: list[str | Node] = []
        for gap, text in zip(gaps(texts), texts, strict=True):
            parts += (gap, self.lookup(text) or (spread_table(text) if is_table(text) else text))
        return sequence(*parts)


def _may_declare(texts: set[str], scope: Scope) -> bool:
    """Whether a macro's tokens hold anything that could be a type."""
    return any(
        text in vocabulary.SPECIFIERS
        or (is_word(text) and text not in vocabulary.KEYWORDS and not scope.lookup(text))
        for text in texts - scope.macros.roles.keys()
    )
