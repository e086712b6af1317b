"""C text to tokens and back. Comments go; a directive or a table of numbers is one token."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from spmdcache.languages.c.dialects import SCOPE, C, Dialect, dialect_of
from spmdcache.languages.c.vocabulary import KEYWORDS

MAX_NESTING = 1000
MAX_TOKENS = 3_000_000  # the trees take about 700 bytes for each

_STRING = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)++\'"""
_DECIMAL = r"(?:[0-9]++\.[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?|[0-9]++[eE][-+]?[0-9]++"
_FLOAT = rf"(?:{_DECIMAL}|0[xX][0-9a-fA-F.]++[pP][-+]?[0-9]++)[fFlL]?"
_INTEGER = r"(?:0[xX][0-9a-fA-F]++|0[bB][01]++|[0-9]++)(?:[uU](?:ll?|LL?)?|(?:ll?|LL?)[uU]?)?"
_ENTRY = rf"[-+]?+\s*+(?:{_FLOAT}|{_INTEGER})"
_TOKEN = (
    rf"[;,()\[\]{{}}]|(?:u8|[uUL])?(?:{_STRING})|[^\W\d]\w*+|\.?[0-9](?:[eEpP][-+]|[\w.])*+"
    r"|\.\.\.|<<=|>>=|->|\+\+|--|<[<:%]|%:|>>|&&|\|\||\#\#"
    r"|[-+*/%&|^<>=!]=?|[~?:.\#]"
)

FLOAT = re.compile(_FLOAT)
NUMBER = re.compile(rf"(?:{_FLOAT})[ij]?|{_INTEGER}")
WORD = re.compile(r"(?<!\w)[^\W\d]\w*")
_ONE_TOKEN = re.compile(_TOKEN)
_NEXT = re.compile(rf"\s*+(?:({_TOKEN})|\Z)")
_TABLE = re.compile(rf"\{{(?:[{{\s]*+{_ENTRY}\s*+(?:,?\s*+\}}\s*+)*+(?:,|(?=;)))++")
_COMMENT_OR_STRING = re.compile(rf"//[^\n]*+|/\*(?s:.*?)(?:\*/|\Z)|{_STRING}")
_BLANKS_OR_STRING = re.compile(rf"({_STRING})|\s+")
_SPLICED_LINE = re.compile(r"^(?:[^\n]*\\[ \t]*\n)+[^\n]*", re.MULTILINE)
_SPLICE = re.compile(r"\\[ \t]*\n")
_TRIGRAPH = re.compile(r"\?\?[=/'()!<>-]")
_LINE_MARK = re.compile(r'#(?:line )?\d+(?: ?"[^"]*")?')
_SCOPE_OR_STRING = re.compile(rf"({_STRING})|(?<=\w)::(?=[^\W\d])")
_RAW_STRING = re.compile(r'\b(?:u8|[uUL])?R"[^\s()]{0,16}\(')
_TABLE_LINE = re.compile(r"\S.{0,94}(?= |$)|\S+", re.MULTILINE)
_CLOSER = {"(": ")", "[": "]", "{": "}"}
_LONGEST_RUN_OF_WORDS = 24


class NotUnderstood(Exception):
    """The text is not C that we can read; it is returned as it is."""


class TooLarge(NotUnderstood):
    """The text starts as C, and has more tokens than may be parsed."""


@dataclass(frozen=True)
class Tokens:
    """`source` is the text with its lines joined; `closer` maps a bracket to its partner."""

    source: str
    texts: list[str]
    offsets: list[int]
    closer: dict[int, int]
    dialect: Dialect = C


def is_word(token: str) -> bool:
    return token.isidentifier()


def is_table(token: str) -> bool:
    return token[0] == "{" and len(token) > 1


def split(text: str) -> list[str]:
    """The tokens of a piece of one line, such as a macro's body."""
    return _ONE_TOKEN.findall(text)


def scan(
    text: str, most: int = MAX_TOKENS, *, dialects: bool = False, line_marks: bool = True
) -> Tokens:
    """Split a file into tokens. Raises at the first one that is not C, so other text is cheap."""
    source = _join_lines(text)
    code = _COMMENT_OR_STRING.sub(_blank_comment, source) if "/" in source else source
    tokens = Tokens(source, [], [], {}, dialect_of(code) if dialects else C)
    if tokens.dialect and SCOPE[0] in code:
        raise NotUnderstood("a letter that stands for a colon here")
    if tokens.dialect.is_cpp and 'R"' in source and _RAW_STRING.search(source):
        raise NotUnderstood("a raw string")
    if tokens.dialect.is_cpp and "::" in code:
        code = _SCOPE_OR_STRING.sub(lambda match: match[1] or SCOPE, code)
    texts, offsets = tokens.texts, tokens.offsets
    opened: list[int] = []
    position = words = 0
    while match := _NEXT.match(code, position):
        token, position = match[1], match.end()
        if token is None:
            if opened or not tokens.dialect.refused.isdisjoint(texts):
                break
            return tokens
        if len(texts) == most:
            raise TooLarge
        start = position - len(token)
        words = words + 1 if token.isidentifier() else 0
        if token[0] not in "()[]{}#:":
            if words > _LONGEST_RUN_OF_WORDS:
                break
        elif token == "{" and texts[-1:] == ["="] and (table := _table_at(code, start)):
            token, position = compact_table(table), start + len(table)
        elif token in _CLOSER:
            opened.append(len(texts))
            if len(opened) > MAX_NESTING or not texts:
                break
        elif token in ")]}":
            if not opened or _CLOSER[texts[opened[-1]]] != token:
                break
            tokens.closer[opened.pop()] = len(texts)
        elif token[0] == "#":
            position = code.index("\n", start)
            token = _directive(code, start, position)
            if not line_marks and _LINE_MARK.fullmatch(token):
                continue
        elif token == ":" and not opened and "?" not in texts[-100:]:
            break
        texts.append(token)
        offsets.append(start)
    raise NotUnderstood("not made of C's tokens")


def stream(text: str) -> Iterator[str]:
    """The tokens one by one, in little memory. Unlike `scan`, it does not check that they are C."""
    code = _COMMENT_OR_STRING.sub(_blank_comment, _join_lines(text))
    position, refused = 0, dialect_of(code).refused
    while match := _NEXT.match(code, position):
        token, position = match[1], match.end()
        if token is None:
            return
        if token[0] == "#":
            start, position = match.start(1), code.index("\n", position)
            token = _directive(code, start, position)
        elif token in refused:
            break
        yield token
    raise NotUnderstood("not made of C's tokens")


def _join_lines(text: str) -> str:
    """Undo line continuations, keeping the numbers of the lines that follow."""
    text = text.removeprefix("\ufeff")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "?" in text and _TRIGRAPH.search(text):
        raise NotUnderstood("a trigraph, which only some compilers read")
    if "\\" in text and _SPLICE.search(text):
        text = _SPLICED_LINE.sub(lambda m: _SPLICE.sub("", m[0]) + "\n" * m[0].count("\n"), text)
    return text + "\n"


def _blank_comment(match: re.Match[str]) -> str:
    found = match[0]
    if found[0] != "/":
        return found
    if found[1] == "*" and (len(found) < 4 or not found.endswith("*/")):
        raise NotUnderstood("an unfinished comment")
    return " " * len(found)


def _directive(code: str, start: int, end: int) -> str:
    if code[code.rfind("\n", 0, start) + 1 : start].strip():
        raise NotUnderstood("a stray #")
    line = _BLANKS_OR_STRING.sub(lambda m: m[1] or " ", code[start + 1 : end].strip())
    if line.endswith("\\"):
        raise NotUnderstood("a backslash that would join two lines")
    return "#" + line


def _table_at(code: str, start: int) -> str | None:
    """The initializer at `start`, if it holds only numbers: matched whole, as it can be huge."""
    match = _TABLE.match(code, start)
    if match is None:
        return None
    table = match[0].removesuffix(",").rstrip()
    return table if table[-1] == "}" and table.count("{") == table.count("}") else None


def compact_table(table: str) -> str:
    return "".join(table.split()).replace(",}", "}")


def spread_table(table: str) -> str:
    """A compact table on one line if it is short, else a row to a line."""
    if len(table) <= 60:
        return table.replace(",", ", ")
    rows = table[1:-1].replace(",", ", ").replace("}, ", "},\n")
    return "{\n" + "\n".join(_TABLE_LINE.findall(rows)) + "\n}"


def indent(text: str) -> str:
    """Indent lines by their braces. Directives stay at the margin."""
    lines = text.split("\n")
    depth = 0
    for number, line in enumerate(lines):
        if line and line[0] != "#":
            depth -= line[0] == "}"
            lines[number] = "  " * min(depth, 40) + line
            depth += line[-1] == "{"
    return "\n".join(lines)


def gaps(texts: Iterable[str]) -> list[str]:
    """The blank, or nothing, that reads best before each token. No two tokens fuse."""
    result = []
    previous, is_prefix = "(", False
    for token in texts:
        ends_operand = previous in ")]" or (previous[-1].isalnum() or previous[-1] in "_\"'")
        ends_operand = ends_operand and previous not in KEYWORDS
        tight = (
            is_prefix
            or previous in ("(", "[", ".", "->")
            or token in (",", ";", ")", "]")
            or (ends_operand and token in ("(", "[", ".", "->", "++", "--"))
        )
        result.append("" if tight and not _fuses(previous, token) else " ")
        is_prefix = not ends_operand and token in ("-", "+", "*", "&", "!", "~", "++", "--")
        previous = token
    return result


def _fuses(left: str, right: str) -> bool:
    match = _ONE_TOKEN.match(left + right[:2])
    return match is not None and match.end() > len(left)


def join(texts: list[str]) -> str:
    """Tokens on one line."""
    return "".join(gap + token for gap, token in zip(gaps(texts), texts, strict=True))


def lay_out(tokens: Tokens, start: int, end: int, *, exact: bool) -> list[tuple[int, str]]:
    """The same tokens, a statement to a line, each line with its first token's index.

    With `exact`, blanks within parentheses are kept, since a macro may make a string of them.
    """
    texts, offsets = tokens.texts, tokens.offsets
    lines: list[tuple[int, list[str]]] = []
    line_is_over, parentheses_end = True, -1
    for index, gap in enumerate(gaps(texts[start:end]), start):
        token, inside = texts[index], index <= parentheses_end
        if inside and exact:
            if is_table(token):
                raise NotUnderstood("a table that a macro may make a string of")
            gap = " " * (offsets[index] > offsets[index - 1] + len(texts[index - 1]))
        if line_is_over or token[0] == "#" or (token == "}" and not inside):
            lines.append((index, []))
            gap = ""
        lines[-1][1].append(gap + (spread_table(token) if is_table(token) else token))
        if token == "(" and not inside:
            parentheses_end = tokens.closer[index]
        following = texts[index + 1] if index + 1 < end else ""
        line_is_over = token[0] == "#" or (
            not inside and token in (";", "{", "}") and following not in (";", ",", "else")
        )
    return [(index, "".join(pieces) + "\n") for index, pieces in lines]
