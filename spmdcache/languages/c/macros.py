"""What a file's directives tell about its macros. Macros are never expanded."""

from __future__ import annotations

import bisect
import enum
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass

from spmdcache.languages.c import vocabulary
from spmdcache.languages.c.dialects import AXES, BARE_QUALIFIERS, CASTS, C, Dialect
from spmdcache.languages.c.tokens import NUMBER, WORD, NotUnderstood, is_word, split

_DIRECTIVE = re.compile(
    r"#(?:(?:define|undef|ifn?def|if|elifn?def|elif|else|endif|include|pragma|error|warning|line)\b"
    r"|\d|$)"
)
_DEFINE = re.compile(r"#define (\w+)(?:\(([^)]*)\))?(.*)")
_INCLUDE = re.compile(r'#include ?(?:<(.*)>|"(.*)")')
_ABSENT = re.compile(r"! ?\(? ?defined ?\(? ?(\w+)")
_OPERATORS = frozenset(split("( ) + - * / % < > <= >= == != && || ! ~ & | ^ << >> ? : ,"))
_TAGS = vocabulary.TAG_KEYWORDS
#: After these a word is not a variable.
_BEFORE_LITERAL = _TAGS | {"##", ".", "->", "goto", "offsetof"}
_OPENS_LABEL = frozenset(("(", ")", "{", "}", ",", ";", ":", "else", "do"))


class Role(enum.Enum):
    """How a use of a macro can be read without expanding it."""

    CONSTANT = enum.auto()  #: like a number
    FUNCTION = enum.auto()  #: like a pure function of its arguments
    INDEX = enum.auto()  #: arithmetic on integers and a thread's indices
    TYPE = enum.auto()  #: like the name of an arithmetic type
    QUALIFIER = enum.auto()  #: like `const` or `static`, or nothing at all
    ATTRIBUTE = enum.auto()
    OPERAND = enum.auto()  #: one operand, which may do anything
    STATEMENT = enum.auto()  #: whole statements, with their last `;` or `}`
    OTHER = enum.auto()  #: anything else: only a statement of its own can be read


@dataclass(frozen=True)
class _Definition:
    parameters: tuple[str, ...] | None
    body: list[str]


class Macros:
    """All definitions of a name count, wherever they stand and under whatever `#if`."""

    def __init__(self, texts: list[str], dialect: Dialect = C) -> None:
        self._dialect = dialect
        self._definitions: dict[str, list[_Definition]] = {}
        #: Macros that do not hold in all of the file.
        self._undefined: set[str] = set()
        self._seen: set[str] = set()
        #: Macros' names and the names that their bodies mention.
        self.mentioned: set[str] = set()
        #: Whether a header that we know nothing of may define more.
        self.foreign = False
        #: Whether all headers, quoted or not, are standard ones.
        self.standard = True
        self.conditional = False
        #: Macros that the file may leave to a definition before it, as with `#ifndef`.
        self.tested: set[str] = set()
        #: The tokens at which an outermost `#if` opens or closes, and the macros defined within.
        self._guards: list[int] = []
        self._guarded: set[str] = set()
        for directive in dialect.macros:
            self._read(directive)
        self._built_in = set(self._definitions)
        start = depth = 0
        for index, token in enumerate(texts):
            if token[0] == "#":
                self._seen.update(texts[start:index])
                self._read(token)
                start, step = index, token.startswith("#if") - token.startswith("#endif")
                if step and 0 in (depth, depth + step):
                    self._guards.append(index)
                if (depth := depth + step) and (define := _DEFINE.match(token)):
                    self._guarded.add(define[1])
        bodies = [d.body for found in self._definitions.values() for d in found]
        self.stringify = self.foreign or any("#" in body for body in bodies)
        self._pieces = {t for body in bodies for t in body if t.isalnum() or is_word(t)}
        self._pastes = any("##" in body for body in bodies)
        self.roles: dict[str, Role] = {}
        for name, found in self._definitions.items():
            roles = {(self._role(d), d.parameters is None) for d in found}
            role = roles.pop()[0] if len(roles) == 1 else Role.OTHER
            # Where the definition does not hold, the name is some header's function or variable.
            lapses = name in self._undefined or (self.conditional and role is Role.FUNCTION)
            lapses |= role is Role.INDEX and name in self._guarded
            computes = role in (Role.CONSTANT, Role.FUNCTION, Role.INDEX)
            self.roles[name] = Role.OPERAND if lapses and computes else role

    def _read(self, directive: str) -> None:
        if not _DIRECTIVE.match(directive):
            raise NotUnderstood("not a directive")
        if define := _DEFINE.match(directive):
            self._define(*define.groups())
        elif directive.startswith("#include"):
            include = _INCLUDE.fullmatch(directive)
            system, quoted = include.groups() if include else (None, "")
            if self._dialect and include:
                if self._dialect.is_self_contained(directive.removeprefix("#include").strip()):
                    return
            elif system is not None and not system.endswith(".h"):
                raise NotUnderstood("a C++ header")
            self.foreign |= system is None and quoted not in vocabulary.SYSTEM_HEADERS
            self.standard &= (system or quoted) in vocabulary.SYSTEM_HEADERS
        elif directive.startswith("#undef "):
            self._undefined.add(directive.split()[1])
        elif directive.startswith(("#ifndef", "#elifndef")):
            self.tested.update(WORD.findall(directive)[1:])
        elif directive.startswith(("#if", "#elif")):
            self.tested.update(_ABSENT.findall(directive))
        self.conditional |= directive.startswith("#if")

    def _define(self, name: str, parameters: str | None, text: str) -> None:
        names = None if parameters is None else (*WORD.findall(parameters), "__VA_ARGS__")
        body = split(text)
        if not _balanced(body) or not self._dialect.refused.isdisjoint(body):
            raise NotUnderstood("a macro that changes the shape of the code")
        if name in self._seen:
            self._undefined.add(name)
        self._definitions.setdefault(name, []).append(_Definition(names, body))
        self.mentioned |= {name, *WORD.findall(text)}.difference(names or ())

    def _role(self, definition: _Definition) -> Role:
        body, parameters = definition.body, definition.parameters
        words = {token for token in body if is_word(token)}
        if "#" in body or "_Pragma" in body:
            return Role.OTHER
        if body[-1:] in ([";"], ["}"]):
            return Role.STATEMENT
        if body and body[0] in vocabulary.ATTRIBUTES and _groups(body[1:]) == 1:
            return Role.ATTRIBUTE
        if parameters is None:
            if self.without_keywords(body) <= vocabulary.HARMLESS | vocabulary.VOLATILE:
                return Role.QUALIFIER
            if set(body) <= vocabulary.NUMBERS or (len(body) == 1 and self._is_own_type(body[0])):
                return Role.TYPE
        if not self._is_operand(body, parameters or ()):
            return Role.OTHER
        if self._is_index(body, parameters or ()):
            return Role.INDEX
        unknown = {w for w in words.difference(parameters or ()) if not self._is_pure(w)}
        if unknown or not _only_computes(body, parameters or ()):
            return Role.OPERAND
        return Role.CONSTANT if parameters is None else Role.FUNCTION

    def _is_own_type(self, word: str) -> bool:
        """Whether a word is a type of the dialect, such as `uint` or `float4`."""
        if word in self._definitions:
            return bool(self._dialect) and self.roles.get(word) is Role.TYPE
        return word in self._dialect.vectors

    def surely_static(self, qualifiers: Iterable[str]) -> bool:
        """Whether one of these is a macro of the file that always holds `static`."""
        own = set(qualifiers) - self._built_in - self._guarded - self._undefined
        return any(all("static" in body for body in self.meanings(word)) for word in own)

    def without_keywords(self, texts: Iterable[str]) -> set[str]:
        """These tokens, less the qualifiers that a dialect has and that change no access."""
        if not self._dialect:
            return set(texts)
        qualifiers = (text for text in texts if self.roles.get(text) is Role.QUALIFIER)
        harmless = {text for text in qualifiers if vocabulary.VOLATILE.isdisjoint(self.reach(text))}
        return set(texts) - harmless - BARE_QUALIFIERS - CASTS - {'"C"'}

    def _is_index(self, body: list[str], parameters: tuple[str, ...]) -> bool:
        """Whether a body is like `((int) blockIdx.N)` or `(4 * get_group_id(N))`."""
        indices = self._dialect.indices
        plain = indices | vocabulary.INTEGERS & vocabulary.KEYWORDS | {*parameters, *"()+-*."}
        return not indices.isdisjoint(body) and all(
            token in plain or token.isdecimal() or (before == "." and token in AXES)
            for before, token in itertools.pairwise(["", *body])
        )

    def is_axis(self, name: str) -> bool:
        """Whether a macro's parameters only name a field, as in `blockIdx.N`."""
        return all(
            before == "."
            for each in self._definitions[name]
            for before, token in itertools.pairwise(["", *each.body])
            if token in (each.parameters or ())
        )

    def is_guarded(self, index: int) -> bool:
        """Whether this token stands under an `#if`."""
        return bisect.bisect(self._guards, index) % 2 == 1

    def _is_pure(self, name: str) -> bool:
        if name in self._definitions:
            return self.roles.get(name) in (Role.CONSTANT, Role.FUNCTION)
        return name in vocabulary.CONSTANTS

    def _is_operand(self, body: list[str], parameters: tuple[str, ...]) -> bool:
        """Whether the body binds as tightly as a name: `(...)`, `-1`, `f(...)` or `a[...]`."""
        if not body:
            return False
        if body[0] == "(":
            return _groups(body) == 1
        if NUMBER.fullmatch(body[-1]):
            return body[:-1] in ([], ["-"])
        head = body[0]
        if head in self._dialect.indices and len(body) == 3:
            return body[1] == "."
        if head in self._definitions:
            return self._is_pure(head) and _groups(body[1:]) is not None
        plain = head[0] == '"' or (is_word(head) and head not in vocabulary.KEYWORDS)
        return plain and head not in parameters and _groups(body[1:]) is not None

    def is_attribute(self, word: str) -> bool:
        return word in vocabulary.ATTRIBUTES or self.roles.get(word) is Role.ATTRIBUTE

    def takes_arguments(self, name: str) -> bool:
        return any(d.parameters is not None for d in self._definitions[name])

    def meanings(self, word: str) -> list[list[str]]:
        """The tokens that a word may stand for: itself, unless it is a macro."""
        return [d.body for d in self._definitions.get(word, ())] or [[word]]

    def reach(self, name: str) -> set[str]:
        """Every token of a macro's bodies, and of the macros that these use."""
        found: set[str] = set()
        pending = [name]
        while pending:
            for definition in self._definitions.get(pending.pop(), ()):
                new = set(definition.body).difference(definition.parameters or (), found)
                found |= new
                pending += new
        return found

    def literal_words(self, use: list[str]) -> list[str]:
        """The words in a macro's use that may be other than variables: fields, labels, parts."""
        name, arguments = use[0], _arguments(use[1:])
        others = {word for word in (*use[1:], *self.reach(name)) if word in self._definitions}
        if not _BEFORE_LITERAL.isdisjoint(set(use).union(*map(self.reach, others))):
            return use
        triples = zip(use, use[1:], use[2:], strict=False)
        words = [word for before, word, after in triples if after == ":" and before in _OPENS_LABEL]
        for definition in self._definitions[name]:
            body, parameters = ["", *definition.body, ""], definition.parameters or ()
            all_literal = "offsetof" in body or ("{" in body and not _TAGS.isdisjoint(body))
            for before, token, after in zip(body, body[1:], body[2:], strict=False):
                if token in parameters and (
                    all_literal or before in _BEFORE_LITERAL or after in ("##", ":")
                ):
                    if len(parameters) != len(arguments) + 1 or token == "__VA_ARGS__":
                        return use
                    words += arguments[parameters.index(token)]
        return words

    def parts_of_names(self, name: str) -> set[str]:
        """The words that a macro, or one that it uses, has beside a `##`."""
        found = [d for word in (name, *self.reach(name)) for d in self._definitions.get(word, ())]
        pairs = (pair for d in found for pair in itertools.pairwise(d.body))
        return {word for pair in pairs if "##" in pair for word in pair}

    def note_arguments(self, texts: Iterable[str]) -> None:
        """Tokens given to a macro that may paste them into new names."""
        self._pieces.update(texts)

    def may_paste(self, name: str) -> bool:
        """Whether `##` could make this name from the tokens that macros see."""
        if not self._pastes:
            return False
        ends = [0]
        for end in range(1, len(name) + 1):
            if any(name[start:end] in self._pieces and end - start < len(name) for start in ends):
                ends.append(end)
        return ends[-1] == len(name)


def _balanced(body: list[str]) -> bool:
    depth = 0
    for token in body:
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if depth < 0:
            return False
    return depth == 0


def _arguments(tokens: list[str]) -> list[list[str]]:
    """`( a , f ( b , c ) )` as the preprocessor splits it."""
    arguments: list[list[str]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token == "(") - (token == ")")
        if token == "," and depth == 1:
            arguments.append([])
        else:
            arguments[-1].append(token)
    return arguments


def _groups(body: list[str]) -> int | None:
    """How many `(...)` or `[...]` the tokens are, or None if there is more than these."""
    depth = count = 0
    for token in body:
        if depth == 0 and token not in ("(", "["):
            return None
        count += depth == 0
        depth += (token in ("(", "[")) - (token in (")", "]"))
    return count


def _only_computes(body: list[str], parameters: tuple[str, ...]) -> bool:
    """Whether a body is arithmetic on parameters that each have their own parentheses."""
    for before, token, after in zip(["(", *body], body, [*body[1:], ")"], strict=False):
        if token in parameters:
            fine = (before, after) == ("(", ")") and token != "__VA_ARGS__"
        elif token in ("*", "&"):
            fine = before == ")" or before not in _OPERATORS
        else:
            known = token in _OPERATORS or is_word(token) or NUMBER.fullmatch(token)
            fine = bool(known) and (before, token) != (")", "(")
        if not fine:
            return False
    return True
