"""Finds the types and qualifiers that headers or the command line define, by where they stand.

Only places where a name can be nothing else count. What stays ambiguous, such as `(T) -b`,
is left for the reader of the tree to refuse.
"""

from __future__ import annotations

from collections.abc import Iterator

from spmdcache.languages.c import vocabulary
from spmdcache.languages.c.tokens import NotUnderstood
from spmdcache.languages.c.translator import VERBATIM, Token

_TAGS = frozenset(word.upper() for word in vocabulary.TAG_KEYWORDS)
_TYPES = frozenset(word.upper() for word in vocabulary.TYPE_KEYWORDS) | _TAGS
_WORDS = frozenset(word.upper() for word in vocabulary.SPECIFIERS) | {"ID"}
_BEFORE_STATEMENT = ("SEMI", "LBRACE", "RBRACE", "PPPRAGMASTR")
_TAKE_PARENTHESES = ("ID", "IF", "WHILE", "SWITCH", "SIZEOF", "RBRACKET")
_ONLY_AFTER_CAST = ("ID", "FLOAT_CONST", "LBRACE", "SIZEOF", "NOT", "LNOT")
_EDGE = Token("SEMI", ";", 0)


def find_types(items: list[list[Token]], known: frozenset[str]) -> set[str]:
    """The names used as types. Names used as qualifiers are turned into qualifiers."""
    types: set[str] = set()
    qualifiers: set[str] = set()
    for item in items:
        tokens = [_EDGE, _EDGE, *item, _EDGE, _EDGE, _EDGE]
        body = next((i for i, t in enumerate(tokens) if t.type in ("LBRACE", "EQUALS")), None)
        for start, end in _runs(tokens):
            if end - start > 1:
                types.update(_specifiers(tokens, start, end, known, qualifiers))
            elif tokens[start].type == "ID" and (
                tokens[start].value in known
                or _is_lone_type(tokens, start, in_head=body is None or start < body)
            ):
                types.add(tokens[start].value)
    if qualifiers and any(t.type == "ID" and t.value in qualifiers for i in items for t in i):
        raise NotUnderstood("a name is both a qualifier and a variable")
    if VERBATIM in types or not vocabulary.NOT_TYPES.isdisjoint(types):
        raise NotUnderstood("not a type of C")
    return types


def _runs(tokens: list[Token]) -> Iterator[tuple[int, int]]:
    """The ranges of adjacent names and specifiers."""
    start = 0
    for index, token in enumerate(tokens):
        if token.type not in _WORDS:
            if start < index:
                yield start, index
            start = index + 1


def _specifiers(
    tokens: list[Token], start: int, end: int, known: frozenset[str], qualifiers: set[str]
) -> list[str]:
    """The type's name, if any, among words such as `FUNC_PREFIX const real x`."""
    names = [
        tokens[i]
        for i in range(start, end)
        if tokens[i].type == "ID" and tokens[i - 1].type not in _TAGS
    ]
    has_type = tokens[start - 1].type == "TIMES" or any(t.type in _TYPES for t in tokens[start:end])
    last = tokens[end - 1]
    declares = last.type == "ID" and tokens[end].type != "TIMES" and (has_type or len(names) > 1)
    if declares and names and names[-1] is last:
        names.pop()
    found = []
    if names and not has_type:
        likely = [t for t in names if t.value in known] or [t for t in names if t.value.islower()]
        found = [(likely or names)[-1].value]
    for token in names:
        if token.value not in found:
            _check_qualifier(token, last if token is tokens[end - 2] else None)
            token.type = "CONST"
            qualifiers.add(token.value)
    return found


def _check_qualifier(token: Token, following: Token | None) -> None:
    if "restrict" in token.value.lower():
        return
    if not token.value.isupper() or (following is not None and following.value.isupper()):
        raise NotUnderstood(f"cannot tell what {token.value} is")


def _is_lone_type(tokens: list[Token], index: int, *, in_head: bool) -> bool:
    """Whether a name with no word beside it is a type: `T *x;`, `(T *)`, `(T) x`."""
    before, after = tokens[index - 1].type, tokens[index + 1].type
    if after == "RPAREN":
        is_cast = before == "LPAREN" and tokens[index - 2].type not in _TAKE_PARENTHESES
        return is_cast and tokens[index + 2].type in _ONLY_AFTER_CAST
    if after != "TIMES":
        return False
    end = index + 1
    while tokens[end].type == "TIMES":
        end += 1
    if tokens[end].type in ("RPAREN", "COMMA", "CONST"):
        return True
    if tokens[end].type != "ID":
        return False
    if before in _BEFORE_STATEMENT or tokens[index - 2].type == "FOR":
        # A product can open an initializer list, but never be assigned to or stand alone.
        in_list = before == "LBRACE" and tokens[index - 2].type in ("EQUALS", "COMMA", "LBRACE")
        ends = ("EQUALS", "SEMI", "ID") if in_list else ("EQUALS", "SEMI", "ID", "COMMA")
        return in_head or tokens[end + 1].type in ends or _is_array(tokens, end + 1)
    return in_head and before in ("LPAREN", "COMMA") and _in_parameters(tokens, index)


def _is_array(tokens: list[Token], index: int) -> bool:
    return tokens[index].type == "LBRACKET" and tokens[index + 3].type in ("SEMI", "EQUALS")


def _in_parameters(tokens: list[Token], index: int) -> bool:
    """Whether a place in a declaration's head is outside array bounds."""
    depth = 0
    for token in reversed(tokens[max(index - 30, 0) : index]):
        depth += (token.type == "RBRACKET") - (token.type == "LBRACKET")
        if depth < 0:
            return False
    return True
