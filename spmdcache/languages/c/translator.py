"""Turns the tokens of C as it is written into those of the plain C that pycparser reads.

Nothing is lost: a token that stands for several keeps their text, or the place where they are.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

from pycparser import c_ast

from spmdcache.languages.c import vocabulary
from spmdcache.languages.c.dialects import AXES, BARE_QUALIFIERS, CASTS, DIM3
from spmdcache.languages.c.macros import Macros, Role
from spmdcache.languages.c.tokens import NUMBER, NotUnderstood, Tokens, is_table, is_word, join

#: The name that the parser sees in place of a macro's use, or of an attribute after a name.
VERBATIM = "$"

_PUNCTUATION = """
    ... ELLIPSIS  <<= LSHIFTEQUAL  >>= RSHIFTEQUAL  ++ PLUSPLUS  -- MINUSMINUS  -> ARROW  && LAND
    || LOR  << LSHIFT  >> RSHIFT  <= LE  >= GE  == EQ  != NE  *= TIMESEQUAL  /= DIVEQUAL
    %= MODEQUAL  += PLUSEQUAL  -= MINUSEQUAL  &= ANDEQUAL  |= OREQUAL  ^= XOREQUAL  = EQUALS
    + PLUS  - MINUS  * TIMES  / DIVIDE  % MOD  | OR  & AND  ~ NOT  ^ XOR  ! LNOT  < LT  > GT
    ? CONDOP  ( LPAREN  ) RPAREN  [ LBRACKET  ] RBRACKET  { LBRACE  } RBRACE  , COMMA  . PERIOD
    ; SEMI  : COLON"""
_FIXED = {
    **dict(zip(*[iter(_PUNCTUATION.split())] * 2, strict=True)),
    **{word: word.upper() for word in vocabulary.KEYWORDS},
    # The parser keeps a qualifier's text, so any qualifier can pass for `const`.
    **dict.fromkeys(vocabulary.RESTRICT | vocabulary.VOLATILE, "CONST"),
    **dict.fromkeys(("__inline", "__inline__"), "INLINE"),
    **dict.fromkeys(("_Alignof", "alignof", "__alignof__"), "SIZEOF"),
    "__thread": "_THREAD_LOCAL",
}
_LITERAL = "FLOAT_CONST"  # the parser treats all constants alike, and keeps their text
_SPECIAL = vocabulary.ATTRIBUTES | vocabulary.LITERAL_MACROS | {"_Pragma", "complex"}
_STARTS_STATEMENT = ("SEMI", "LBRACE", "RBRACE", "PPPRAGMASTR")
_BEFORE_PRAGMA = (*_STARTS_STATEMENT, "RPAREN", "ELSE", "DO", "COLON")


@dataclass(slots=True)
class Token:
    """A token for pycparser. `lineno` holds our token's index, which its nodes then carry."""

    type: str
    value: str
    lineno: int
    column: int = 0
    filename: str = ""


@dataclass
class Item:
    """A directive, declaration or function at file scope: the tokens `start` to `end`."""

    start: int
    end: int
    #: Its tokens must stay as they are, because the parser's tree does not tell all.
    verbatim: bool = False
    plain: list[Token] = field(default_factory=list)
    nodes: list[c_ast.Node] = field(default_factory=list)


class Translator:
    def __init__(self, tokens: Tokens, macros: Macros) -> None:
        self._texts = tokens.texts
        self._closer = tokens.closer
        self._macros = macros
        self._dialect = tokens.dialect
        self._types = {t: kind for t, kind in _FIXED.items() if t not in macros.roles}
        #: Where each verbatim run of tokens ends, by where it starts.
        self.verbatim: dict[int, int] = {}
        #: The runs that are whole statements.
        self.statements: set[int] = set()
        #: Where a thread's index starts, such as `threadIdx.x`.
        self.indices: set[int] = set()
        self._number_types = {*vocabulary.NUMBER_KEYWORDS, *vocabulary.NUMBER_TYPES}
        self._after_dim3 = -1
        self.has_references = False

    def translate(self, item: Item) -> None:
        self._translate(item, item.start, item.end)

    def _translate(self, item: Item, index: int, end: int) -> None:
        texts, types, plain, dialect = self._texts, self._types, item.plain, bool(self._dialect)
        while index < end:
            text = texts[index]
            if dialect and (after := self._extension(item, index)):
                index = after
            elif kind := types.get(text):
                plain.append(Token(kind, text, index))
                index += 1
            else:
                index = self._unusual(item, index)

    def _extension(self, item: Item, index: int) -> int | None:
        """Translate what only a dialect has, if it starts here. Returns where it ends."""
        text, following, dialect = self._texts[index], self._text(index + 1), self._dialect

        def emit(*texts: str, kind: str = "") -> None:
            item.plain += [Token(kind or _FIXED[each], each, index) for each in texts]

        if end := self._end_of_index(index):
            self.indices.add(index)
            emit(join(self._texts[index:end]), kind="ID")
            return end
        if following == "(" and dialect.is_cpp and self._is_cast(item, index):
            return self._cast(item, [], index, index + 1, index + 1)
        if text in self._macros.roles:
            return None
        if text in BARE_QUALIFIERS and "__kernel" in dialect.allowed:
            before = self._text(index - 1)
            is_typed = self._is_number_type(before) or before in dialect.vectors | {"const"}
            if is_word(following) or (following == "*" and is_typed):
                emit(text, kind="CONST")
                return index + 1
        if (self._text(index - 1), text, following) == (")", "(", "(") and dialect.fuses:
            # `(int2)((a, b))` is not `(int2)(a, b)`.
            is_lone = self._closer[index + 1] + 1 == self._closer[index]
            item.verbatim |= is_lone and self._is_list(index + 1)
        if not dialect.is_cpp:
            return None
        if (text, following) == ("extern", '"C"'):
            emit('extern "C"', kind="CONST")
        elif (text, following) == ("<<", "<"):  # a launch reads as two calls: `f(<<<, 1, 32)(x)`
            emit("(")
            emit("<<<", kind=_LITERAL)
            emit(",")
        elif (text, following) == (">>", ">"):
            emit(")")
        elif (text, following) == ("dim3", "("):
            emit(DIM3, kind="ID")
            return index + 1
        elif following == "(" and self._starts_dim3(index) and self._has_open_body(item):
            self._after_dim3 = self._closer[index + 1] + 1
            emit(text, kind="ID")
            emit("=")
            emit(DIM3, kind="ID")
            return index + 1
        elif following == "<" and text in CASTS:
            bracket = next((n for n in range(index, item.end) if self._texts[n] == ">"), item.end)
            return self._cast(item, [text], index + 2, bracket, bracket + 1)
        elif text == "&" and self._is_reference(item, index):  # read as a pointer, qualified `&`
            self.has_references = True
            emit("*")
            emit("&", kind="CONST")
            return index + 1
        elif text in ("typedef", "using"):
            return self._alias(item, index)
        else:
            return None
        return index + 2

    def _is_list(self, index: int) -> bool:
        """Whether the parentheses that open here hold a comma of their own."""
        end = self._closer[index]
        while (index := index + 1) < end and self._texts[index] != ",":
            index = self._closer.get(index, index)
        return index < end

    def _end_of_index(self, index: int) -> int | None:
        name, macros = self._texts[index], self._macros
        is_macro = macros.roles.get(name) is Role.INDEX
        is_built_in = name in self._dialect.indices and name not in macros.roles
        if not (is_macro or is_built_in) or self._text(index - 1) in (".", "->"):
            return None
        if is_macro and not macros.takes_arguments(name):
            return index + 1
        opening, argument, closing = (self._text(index + step) for step in (1, 2, 3))
        is_axis = argument in AXES and argument not in macros.roles
        if (opening, closing) == ("(", ")"):
            is_fixed = argument.isdecimal() or (is_axis and is_macro and macros.is_axis(name))
            return index + 4 if is_fixed else None
        return index + 3 if is_built_in and opening == "." and is_axis else None

    def _cast(self, item: Item, words: list[str], start: int, end: int, operand: int) -> int:
        """Translate `static_cast<T>(x)` or `T(x)` as `((static_cast T) (x))` or `((T) (x))`."""
        if self._text(operand) != "(":
            raise NotUnderstood("a cast to a template")
        item.plain += [Token("LPAREN", "(", operand), Token("LPAREN", "(", operand)]
        item.plain += [Token("CONST", word, start) for word in words]
        if words:
            self._translate(item, start, end)
        else:
            name = self._texts[start]
            item.plain.append(Token(self._types.get(name, "ID"), name, start))
        item.plain.append(Token("RPAREN", ")", end))
        self._translate(item, operand, self._closer[operand] + 1)
        item.plain.append(Token("RPAREN", ")", end))
        return self._closer[operand] + 1

    def _alias(self, item: Item, index: int) -> int | None:
        """Note a new name for a type of numbers. Translate `using T = U *;` as `typedef U *T;`."""
        texts, is_using = self._texts, self._text(index + 2) == "="
        start = end = index + (3 if is_using else 1)
        while is_word(self._text(end)) or self._text(end) == "*":
            end += 1
        if self._text(end) != ";" or start == end or is_using != (texts[index] == "using"):
            return None
        name = index + 1 if is_using else end - 1
        if all(map(self._is_number_type, texts[start : end if is_using else name])):
            self._number_types.add(texts[name])
        if not is_using:
            return None
        item.plain.append(Token("TYPEDEF", "typedef", index))
        self._translate(item, start, end)
        self._translate(item, name, name + 1)
        return end

    def _is_number_type(self, word: str) -> bool:
        if word in self._macros.roles:
            is_vector = not self._dialect.vectors.isdisjoint(self._macros.reach(word))
            return self._macros.roles[word] is Role.TYPE and not is_vector
        return word in self._number_types

    def _is_reference(self, item: Item, index: int) -> bool:
        """Whether this `&` declares a parameter, or is that of a statement `T &name = ...`."""
        start = index
        while is_word(self._text(start - 1)) or self._text(start - 1) == "*":
            start -= 1
        if not (is_word(self._text(start)) and is_word(self._text(index + 1))):
            return False
        before, after = self._text(start - 1), self._text(index + 2)
        if after == "=":
            return before in (";", "{", "}") and start > item.start
        if before not in ("(", ",") or after not in (",", ")"):
            return False
        if any(token.type in ("LBRACE", "EQUALS") for token in item.plain):
            return False
        return sum((t.value in ("(", "[")) - (t.value in (")", "]")) for t in item.plain) == 1

    def _starts_dim3(self, index: int) -> bool:
        """Whether this is a name in `dim3 grid(1, 2), block(3, 4);`."""
        before = self._text(index - 1)
        return before == "dim3" or (before == "," and index - 1 == self._after_dim3)

    @staticmethod
    def _has_open_body(item: Item) -> bool:
        return any(token.type == "LBRACE" for token in item.plain)

    def _is_cast(self, item: Item, index: int) -> bool:
        """Whether a type here starts a cast, and not a declaration such as `double (*p)[3]`."""
        if not (item.plain and self._is_number_type(self._texts[index])) or self._is_list(
            index + 1
        ):
            return False
        before = item.plain[-1]
        if before.type == "LBRACE":  # of an initializer, or of a block
            opener = next((t.type for t in reversed(item.plain) if t.type != "LBRACE"), "")
            return opener in ("EQUALS", "COMMA")
        if before.type in (*_STARTS_STATEMENT, "PERIOD", "ARROW"):
            return False
        is_operator = before.type == "RETURN" or not is_word(before.value[0])
        return is_operator and self._text(index + 2) not in ("*", "&")

    def end_of_use(self, index: int) -> int:
        """The index after a macro's or an attribute's name and arguments."""
        name = self._texts[index]
        has_arguments = name not in self._macros.roles or self._macros.takes_arguments(name)
        if has_arguments and self._text(index + 1) == "(":
            return self._closer[index + 1] + 1
        return index + 1

    def _text(self, index: int) -> str:
        return self._texts[index] if 0 <= index < len(self._texts) else ""

    def _unusual(self, item: Item, index: int) -> int:
        text = self._texts[index]
        if text in self._macros.roles:
            return self._macro(item, index)
        if text in _SPECIAL:
            return self._special(item, index)
        if text[0] == "#":
            return self._directives(item, index)
        if text[-1] in "\"'":
            end = index + 1
            while self._text(end).endswith('"') and self._text(end)[0] != "#":
                end += 1
            item.plain.append(Token(_LITERAL, " ".join(self._texts[index:end]), index))
            return end
        if not (is_word(text) or is_table(text) or NUMBER.fullmatch(text)):
            raise NotUnderstood(f"{text} is no number")
        self._types[text] = "ID" if is_word(text) else _LITERAL
        return index

    def _directives(self, item: Item, start: int) -> int:
        """Pragmas go with their statement, and so does an `#if` that holds nothing else."""
        end = start
        while self._text(end).startswith("#"):
            end += 1
        lines = self._texts[start:end]
        if item.plain and item.plain[-1].type in _BEFORE_PRAGMA and _are_pragmas(lines):
            for index, line in enumerate(lines, start):
                item.plain += [Token("PPPRAGMA", "", index), Token("PPPRAGMASTR", line, index)]
        else:
            item.verbatim = True
        return end

    def _special(self, item: Item, index: int) -> int:
        text, end = self._texts[index], self.end_of_use(index)
        if text == "complex":
            is_keyword = not {"float", "double"}.isdisjoint(self._texts[index - 1 : index + 2])
            item.plain.append(Token("_COMPLEX" if is_keyword else "ID", text, index))
            return index + 1
        if end == index + 1:
            raise NotUnderstood(f"{text} as a name")
        if text in vocabulary.ATTRIBUTES:
            return self._attribute(item, index)
        if text in vocabulary.LITERAL_MACROS:
            item.plain.append(Token(_LITERAL, join(self._texts[index:end]), index))
        item.verbatim |= text == "_Pragma" or any(map(is_word, self._texts[index + 1 : end]))
        return end

    def _attribute(self, item: Item, index: int) -> int:
        end = index
        while self._macros.is_attribute(self._text(end)):
            end = self.end_of_use(end)
        before = item.plain[-1].type if item.plain else "SEMI"
        trails = self._text(end) in ("=", ";", ",", ")")
        misplaced = before in ("STRUCT", "UNION", "ENUM", "RBRACE") or (
            trails and before not in ("ID", "RPAREN", "RBRACKET")
        )
        if misplaced and not (before == "RBRACE" and self._text(end) in vocabulary.TYPE_KEYWORDS):
            item.verbatim = True
        elif trails:  # as a last array bound it keeps its place in the declarator
            self.verbatim[index] = end
            item.plain += [
                Token("LBRACKET", "[", index),
                Token("ID", VERBATIM, index),
                Token("RBRACKET", "]", index),
            ]
        else:
            item.plain.append(Token("CONST", join(self._texts[index:end]), index))
        return end

    def _macro(self, item: Item, index: int) -> int:
        name, end = self._texts[index], self.end_of_use(index)
        role = self._macros.roles[name]
        reach = self._macros.reach(name)
        arguments = self._texts[index + 1 : end]
        for word in {*arguments} & self._macros.roles.keys():
            reach |= self._macros.reach(word)
        if "##" in reach:
            self._macros.note_arguments(arguments)
        item.verbatim |= "#" in reach or "_Pragma" in reach or any(t[0] == "#" for t in arguments)
        if role is Role.ATTRIBUTE:
            return self._attribute(item, index)
        role = Role.OPERAND if role is Role.INDEX else role
        if self._macros.takes_arguments(name) and not arguments:
            role, item.verbatim = Role.FUNCTION, True
        if role in (Role.CONSTANT, Role.FUNCTION, Role.TYPE, Role.QUALIFIER):
            item.plain.append(Token("CONST" if role is Role.QUALIFIER else "ID", name, index))
            return index + 1
        item.plain.append(Token("ID", VERBATIM, index))
        if role is not Role.OPERAND:
            end = self._statement(item, index, end, whole=role is Role.STATEMENT)
        self.verbatim[index] = end
        return end

    def _statement(self, item: Item, index: int, end: int, *, whole: bool) -> int:
        """Translate a macro that is more than an operand. It must stand between statements."""
        before = item.plain[-2].type if len(item.plain) > 1 else ""
        has_semicolon = self._text(end) == ";"
        stands_alone = before in _STARTS_STATEMENT and index not in self._in_loop_heads
        if not (stands_alone and (whole or has_semicolon)):
            item.verbatim = True
            if not whole:
                return end
        self.statements.add(index)
        item.plain.append(Token("SEMI", ";", index))
        return end + has_semicolon

    @functools.cached_property
    def _in_loop_heads(self) -> set[int]:
        """Find the heads of loops, in which a semicolon ends no statement."""
        heads = (start for start in self._closer if self._texts[start - 1] == "for")
        return {index for start in heads for index in range(start, self._closer[start])}


def _are_pragmas(lines: list[str]) -> bool:
    depth = 0
    for line in lines:
        if not line.startswith(("#pragma", "#if", *(("#el", "#endif") if depth else ()))):
            return False
        depth += line.startswith("#if") - line.startswith("#endif")
    return depth == 0
