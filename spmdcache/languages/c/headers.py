"""Finds the macros of a user's headers that can tell two spellings of a source apart."""

from __future__ import annotations

import re
from collections.abc import Iterable

from spmdcache.languages.c.libraries import is_host_name
from spmdcache.languages.c.macros import Macros, Role
from spmdcache.languages.c.tokens import WORD, NotUnderstood
from spmdcache.languages.c.vocabulary import PURE_FUNCTIONS

_SPLICE = re.compile(r"\\[ \t]*\r?\n")
_COMMENT_OR_STRING = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_DEFINE = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)(\([^)\n]*\))?(.*)", re.MULTILINE)
_CALL = re.compile(r"(\w+)\s*\(")
_WHERE = frozenset(("__LINE__", "__COUNTER__", "__FILE__", "__FILE_NAME__"))
_HARMLESS = (Role.CONSTANT, Role.FUNCTION, Role.TYPE, Role.QUALIFIER, Role.ATTRIBUTE)


class HeaderMacros:
    """The macros that a source uses, from these headers. Every definition counts."""

    def __init__(self, headers: Iterable[str], source: str, more_names: Iterable[str]) -> None:
        self._definitions: dict[str, list[tuple[str, str]]] = {}
        for header in headers:
            code = _COMMENT_OR_STRING.sub(lambda m: m[1] or " ", _SPLICE.sub("", header))
            for name, parameters, body in _DEFINE.findall(code):
                if not is_host_name(name):
                    self._definitions.setdefault(name, []).append((parameters, body))
        self._used = self._definitions.keys() & {*WORD.findall(source), *more_names}

    def count_lines(self) -> bool:
        """Whether any depends on where it is used."""
        return not _WHERE.isdisjoint(self._reach(self._used))

    def unruly(self) -> set[str]:
        """Those that are more than a constant, a type or a function of their arguments."""
        return {name for name in self._used if self._role(name) not in _HARMLESS}

    def _role(self, name: str) -> Role:
        directives = [
            f"#define {word}{parameters} {_CALL.sub(_without_pure_name, body)}"
            for word in reversed(self._reach([name]))
            for parameters, body in self._definitions.get(word, ())
        ]
        try:
            return Macros(directives).roles[name]
        except NotUnderstood:
            return Role.OTHER

    def _reach(self, names: Iterable[str]) -> dict[str, None]:
        """These names, then the words that they expand to."""
        found = dict.fromkeys(pending := list(names))
        for name in pending:
            for _, body in self._definitions.get(name, ()):
                new = dict.fromkeys(word for word in WORD.findall(body) if word not in found)
                found |= new
                pending += new
        return found


def _without_pure_name(call: re.Match[str]) -> str:
    return "(" if call[1] in PURE_FUNCTIONS else call[0]
