"""Splits a file into its items and has pycparser read them."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pycparser import c_ast, c_parser

from spmdcache.languages.c import vocabulary
from spmdcache.languages.c.dialects import SCOPE
from spmdcache.languages.c.directives import in_order
from spmdcache.languages.c.macros import Macros, Role
from spmdcache.languages.c.tokens import MAX_TOKENS, NotUnderstood, Tokens, is_word, scan
from spmdcache.languages.c.translator import Item, Token, Translator
from spmdcache.languages.c.tree import Rules
from spmdcache.languages.c.typenames import find_types

_OPENS_LIKE_C = re.compile(r"\ufeff?\s*+(?:[#;\\]|/[/*]|[^\W\d])")
_MAY_DEFINE_FUNCTION = re.compile(r"\)\s*+[{/\\#]")
_ASKS_WHERE = re.compile(r"\b__(?:builtin_(?:FILE|LINE|source_location)|(?:BASE_)?FILE_)")
_IMPORT = re.compile(
    rf"using (?:namespace std|std{SCOPE}\w+) ;|namespace cg = cooperative_groups ;"
)
MAX_STATEMENTS = 200_000  # counted by semicolons, which is far quicker than counting tokens

_SEPARATOR = Token("PPPRAGMA", "", 0)


@dataclass(frozen=True)
class File:
    tokens: Tokens
    macros: Macros
    items: list[Item]
    #: Where each verbatim run of tokens ends, by where it starts, and which are statements.
    verbatim: dict[int, int]
    statements: set[int]
    #: Where a thread's index starts.
    indices: set[int]
    #: Then any call may take a variable's address, and any name may be another's.
    has_references: bool

    @property
    def has_public_function(self) -> bool:
        """Whether its `static` names can be internal to it."""
        nodes = (node for item in self.items for node in item.nodes)
        heads = (node.decl for node in nodes if isinstance(node, c_ast.FuncDef))
        return not all("static" in h.storage or self.macros.surely_static(h.quals) for h in heads)


def parse(text: str, rules: Rules, *, dialects: bool = False) -> File:
    """Raises `NotUnderstood` unless the text is complete C that defines a function."""
    if text.count(";") > MAX_STATEMENTS:
        raise NotUnderstood("too many statements")
    is_key = rules.as_key and rules.is_whole
    line_marks = not is_key or any(map(_ASKS_WHERE.search, (text, *rules.keep)))
    tokens = tokenize(text, dialects=dialects, line_marks=line_marks)
    return parse_tokens(in_order(tokens) if rules.orders_sets else tokens)


def tokenize(text: str, most: int = MAX_TOKENS, **options: bool) -> Tokens:
    """The cheap first half of `parse`."""
    if not (_OPENS_LIKE_C.match(text) and _MAY_DEFINE_FUNCTION.search(text)):
        raise NotUnderstood("defines no function")
    return scan(text, most, **options)


def parse_tokens(tokens: Tokens) -> File:
    macros = Macros(tokens.texts, tokens.dialect)
    translator = Translator(tokens, macros)
    items = list(_items(tokens, macros, translator))
    known = vocabulary.NUMBER_TYPES | {n for n, role in macros.roles.items() if role is Role.TYPE}
    _read(items, find_types([item.plain for item in items], known | tokens.dialect.vectors))
    functions = [n for item in items for n in item.nodes if isinstance(n, c_ast.FuncDef)]
    if not functions or not all(map(_is_modern, functions)):
        raise NotUnderstood("defines no function")
    found = translator.verbatim, translator.statements, translator.indices
    return File(tokens, macros, items, *found, translator.has_references)


def _items(tokens: Tokens, macros: Macros, translator: Translator) -> Iterator[Item]:
    texts = tokens.texts
    start, after_macro = 0, False
    linkages: set[int] = set()  # where the braces of `extern "C"` close
    while start < len(texts):
        first = texts[start]
        is_macro = macros.roles.get(first) in (Role.STATEMENT, Role.OTHER)
        if first[0] == "#" or first == ";" or start in linkages:
            item = Item(start, start + 1, verbatim=True)
        elif tokens.dialect.is_cpp and texts[start : start + 3] == ["extern", '"C"', "{"]:
            item = Item(start, start + 3, verbatim=True)
            linkages.add(tokens.closer[start + 2])
        elif tokens.dialect.is_cpp and (end := _end_of_import(texts, start)):
            item = Item(start, end, verbatim=True)
            macros.standard = False  # a static function may now overload any of the library's
        elif is_macro or first in ("_Static_assert", "static_assert", "_Pragma"):
            item = Item(start, translator.end_of_use(start), verbatim=True)
            macros.note_arguments(texts[start : item.end])
            item.end += texts[item.end : item.end + 1] == [";"]
        else:
            # A macro or a pragma just before may be about this item, which then stays with it.
            item = Item(start, _end_of_item(tokens, start), verbatim=after_macro)
            translator.translate(item)
            if [token.type for token in item.plain[:2]] == ["ID", "LPAREN"]:
                raise NotUnderstood("a declaration with no type")
        yield item
        start = item.end
        after_macro = not item.plain and first[0] != "#" and texts[start - 1] not in (";", "{", "}")


def _end_of_import(texts: list[str], start: int) -> int | None:
    """The end of `using namespace std;` or the like, if it starts here."""
    if texts[start] not in ("using", "namespace"):
        return None
    found = _IMPORT.match(" ".join(texts[start : start + 5]))
    return start + len(found[0].split()) if found else None


def _end_of_item(tokens: Tokens, index: int) -> int:
    texts = tokens.texts
    if not is_word(texts[index]):
        raise NotUnderstood("not a declaration")
    may_be_function, previous = True, ""
    while index < len(texts):
        token = texts[index]
        if token == ";":
            return index + 1
        if token == "{" and previous == ")" and may_be_function:
            return tokens.closer[index] + 1
        if token == "=" or (token in vocabulary.ATTRIBUTES and previous in vocabulary.TAG_KEYWORDS):
            may_be_function = False
        index = tokens.closer.get(index, index)
        previous = previous if token[0] == "#" else texts[index]
        index += 1
    raise NotUnderstood("an unfinished declaration")


class _Feed:
    """Stands in for pycparser's lexer."""

    filename = ""

    def __init__(self, tokens: list[Token], **hooks: Callable[..., object]) -> None:
        stream = _with_scopes(tokens, hooks) if "type_lookup_func" in hooks else iter(tokens)
        self.token: Callable[[], Token | None] = functools.partial(next, stream, None)

    def input(self, text: str, filename: str = "") -> None:
        """Do nothing: the text is already split into tokens."""


def _with_scopes(tokens: list[Token], hooks: dict[str, Callable[..., object]]) -> Iterator[Token]:
    """Before 3.12, pycparser has its lexer follow scopes and tell types from other names."""
    for token in tokens:
        if token.type == "LBRACE":
            hooks["on_lbrace_func"]()
        elif token.type == "RBRACE":
            hooks["on_rbrace_func"]()
        elif token.type == "ID" and hooks["type_lookup_func"](token.value):
            token.type = "TYPEID"
        yield token


def _read(items: list[Item], types: set[str]) -> None:
    stream = []
    for name in sorted(types):
        typedef = (("TYPEDEF", "typedef"), ("INT", "int"), ("ID", name), ("SEMI", ";"))
        stream += [Token(kind, text, 0) for kind, text in typedef]
    for item in items:
        stream += [_SEPARATOR, *item.plain]
        item.plain = []
    try:
        tree = c_parser.CParser(lexer=functools.partial(_Feed, stream)).parse("")
    except (c_parser.ParseError, AssertionError, AttributeError, IndexError, ValueError) as error:
        # pycparser trips over some malformed declarations instead of reporting them.
        raise NotUnderstood(str(error)) from None
    groups: list[list[c_ast.Node]] = [[]]
    for node in tree.ext:
        if isinstance(node, c_ast.Pragma):
            groups.append([])
        else:
            groups[-1].append(node)
    if len(groups) != len(items) + 1:
        raise NotUnderstood("the items are not those that the parser sees")
    for item, nodes in zip(items, groups[1:], strict=True):
        item.nodes = nodes


def _is_modern(function: c_ast.FuncDef) -> bool:
    """Whether the parameters have types, which those of most other languages lack."""
    if not isinstance(function.decl.type, c_ast.FuncDecl) or function.param_decls:
        return False
    parameters = function.decl.type.args
    return parameters is None or not any(isinstance(p, c_ast.ID) for p in parameters.params)
